"""The immutable robot that the public functions take."""

import hashlib
import weakref
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.errors import ArgumentError, ArgumentTypeError, check_shape, suggest
from torchrbd.isolation import isolated
from torchrbd.model.constants import ModelConstants
from torchrbd.model.description import Description, from_json, to_json
from torchrbd.model.exposed import Exposed, exposed_of
from torchrbd.model.options import with_loop, with_loop_rounding, with_site
from torchrbd.model.sampling import sample_configurations
from torchrbd.model.tensors import folded

Device = torch.device | str | int | None


def _shown(name: str, doc: str) -> property:
    return property(lambda model: model._value(name), doc=doc)


class Model:
    """A robot, as returned by `load`. It has no dtype or device: results follow the inputs.

    A model is immutable. Its parameters read as float64 tensors, and `replace` gives a model with
    other values. It is a pytree whose leaves are its replaced parameters.
    """

    __slots__ = ("_constants", "_exposed", "_replaced")

    def __init__(
        self, constants: ModelConstants, exposed: Exposed, replaced: dict[str, Tensor]
    ) -> None:
        self._constants, self._exposed, self._replaced = constants, exposed, replaced

    mass = _shown("mass", "`(links,)` in kg.")
    com = _shown("com", "`(links, 3)`: each centre of mass in its link's frame, in m.")
    inertia = _shown("inertia", "`(links, 3, 3)` about the centre of mass, in link axes, in kg m².")
    origin = _shown("origin", "`(links, 4, 4)`: each link's pose in its parent, joints at rest.")
    armature = _shown("armature", "`(nv,)`: rotor inertia, added to the mass matrix's diagonal.")
    damping = _shown("damping", "`(nv,)`: viscous friction, in N m s/rad or N s/m.")
    friction = _shown("friction", "`(nv,)`: Coulomb friction, in N m or N.")
    gravity = _shown("gravity", "`(3,)` in world axes, in m/s².")
    stiffness = _shown("stiffness", "`(nv,)`: the joints' springs, in N m/rad or N/m.")
    rest_position = _shown("rest_position", "`(nq,)`: the `q` at which those springs are slack.")
    gravity_compensation = _shown(
        "gravity_compensation", "`(links,)`: the share of each link's weight that is held up."
    )
    tendon_stiffness = _shown("tendon_stiffness", "`(tendons,)` in N/m.")
    tendon_damping = _shown("tendon_damping", "`(tendons,)` in N s/m.")
    tendon_rest_length = _shown(
        "tendon_rest_length", "`(tendons, 2)` in m: a tendon's spring is slack between these two."
    )
    actuator_gain = _shown(
        "actuator_gain", "`(actuators, 3)`: force per control, as factors of 1, length and speed."
    )
    actuator_bias = _shown(
        "actuator_bias", "`(actuators, 3)`: force at no control, as factors of 1, length and speed."
    )
    control_range = _shown("control_range", "`(actuators, 2)`: the least and greatest control.")
    tendon_range = _shown("tendon_range", "`(tendons, 2)`: limits on length, which exert no force.")
    lower_limit = _shown("lower_limit", "`(nq,)` in rad or m; `-inf` where there is none.")
    upper_limit = _shown("upper_limit", "`(nq,)` in rad or m; `inf` where there is none.")
    velocity_limit = _shown("velocity_limit", "`(nv,)` in rad/s or m/s; `inf` where there is none.")
    effort_limit = _shown("effort_limit", "`(nv,)` in N m or N; `inf` where there is none.")

    @property
    def name(self) -> str:
        """The robot's name in its file."""
        return self._constants.description.name

    @property
    def nq(self) -> int:
        """The width of `q`."""
        return self._constants.nq

    @property
    def nv(self) -> int:
        """The width of `v`, `a` and `tau`."""
        return self._constants.nv

    @property
    def convention(self) -> str:
        """The layout of every input and output, as given to `load`."""
        return self._constants.description.convention

    @property
    def floating_base(self) -> bool:
        """Whether `q` starts with the base's position and quaternion."""
        return self._constants.coordinates.base is not None

    @property
    def joint_names(self) -> list[str]:
        """The independent joints in the order of `q` and `v`, without the floating base."""
        return list(self._constants.coordinates.joint_names)

    @property
    def link_names(self) -> list[str]:
        """Every link of the file, in the order of `mass`, `com`, `inertia` and `origin`."""
        return [link.name for link in self._constants.description.links]

    @property
    def frame_names(self) -> list[str]:
        """Links, then joints, then sites. A name already taken is listed as `joint:NAME`."""
        return list(self._constants.frame_names)

    @property
    def loop_names(self) -> list[str]:
        """The closed loops, and the couplings of joints or tendons, in the order of their rows."""
        return [loop.name for loop in self._constants.description.loops]

    @property
    def loop_rows(self) -> dict[str, slice]:
        """Each loop's rows in `loop_error`, `loop_jacobian` and the forces of `loop_dynamics`."""
        loops = self._constants.description.loops
        ends = accumulate(loop.rows for loop in loops)
        return {x.name: slice(end - x.rows, end) for x, end in zip(loops, ends, strict=True)}

    @property
    def tendon_names(self) -> list[str]:
        """The tendons, in the order of their lengths and parameters."""
        return [tendon.name for tendon in self._constants.description.tendons]

    @property
    def actuator_names(self) -> list[str]:
        """The actuators, in the order of `ctrl`. A URDF has one for each one-axis joint in `v`."""
        return [actuator.name for actuator in self._constants.actuators]

    def neutral(
        self, *batch: int | Sequence[int], dtype: torch.dtype | None = None, device: Device = None
    ) -> Tensor:
        """The reference configuration `(*batch, nq)`. It need not lie within the limits."""
        q = torch.tensor(self._constants.neutral, dtype=float_dtype(dtype), device=device)
        return q.repeat(*_batch_shape(batch), 1)

    def sample(
        self,
        *batch: int | Sequence[int],
        dtype: torch.dtype | None = None,
        device: Device = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Random configurations `(*batch, nq)`, uniform within the limits and over rotations.

        Without limits, angles lie within ±π and positions within ±1 m.
        """
        self._exposed.check(self._replaced)
        target = torch.empty(0, device=device).device
        shape = _batch_shape(batch)
        return sample_configurations(self._constants, shape, float_dtype(dtype), target, generator)

    def replace(self, **parameters: Any) -> "Model":
        """A model with other values of `mass`, `com`, `inertia`, `origin`, `armature`, `damping`,
        `friction`, `gravity`, `stiffness`, `rest_position`, `gravity_compensation`,
        `tendon_stiffness`, `tendon_damping`, `tendon_rest_length`, `actuator_gain` or
        `actuator_bias`.

        Each has its usual shape, after any leading dimensions, which broadcast against the
        state's. Tensors are kept by reference, read at every call, and receive gradients. Only
        shapes are checked, and only what is given changes: a new `mass` leaves `inertia` alone.
        """
        shapes, replaced = self._constants.shapes, dict(self._replaced)
        for name, value in parameters.items():
            if name not in shapes:
                raise ArgumentTypeError(f"No parameter is named {name!r}. {suggest(name, shapes)}")
            replaced[name] = as_parameter(name, value, shapes[name])
        return Model(
            self._constants, self._exposed, {n: replaced[n] for n in shapes if n in replaced}
        )

    def with_frame(self, name: str, parent: str, pose: Any = None) -> "Model":
        """A model with one more frame, at a constant `pose` in the frame `parent`.

        `pose` is a 4×4 transform, or a shift `(3,)` in m.
        """
        if not isinstance(name, str) or not name:
            raise ArgumentTypeError(f"A frame's name is a non-empty string, not {name!r}.")
        if name in self._constants.frame_ids:
            raise ArgumentError(f"A frame named {name!r} exists already.")
        self._constants.frame_id(parent)
        self._exposed.check(self._replaced)
        return model_of(with_site(self._constants.description, name, parent, pose), self._replaced)

    def with_loop(
        self, first: str, second: str, kind: str = "point", *, name: str | None = None
    ) -> "Model":
        """A model in which two frames are joined, which closes a loop.

        `"point"` joins their origins, and `"6d"` their axes too. `"revolute"` leaves them free to
        turn about their z axes, and `"prismatic"` to slide along them. The default `name` is
        `first/second`.
        """
        if self._constants.body_of(first) == self._constants.body_of(second):
            raise ArgumentError(
                f"No joint moves {second!r} against {first!r}, so they form no loop."
            )
        self._exposed.check(self._replaced)
        description = with_loop(self._constants.description, first, second, kind, name)
        return model_of(description, self._replaced)

    def with_loop_rounding(self, angle: float) -> "Model":
        """A model whose loops take tilts of up to `angle`, from 0 to 0.02 rad, for rounding.

        Rows that only such tilts make independent stay redundant, so they jam nothing. Without
        this, the rounding is found from the file. Zero takes every number as exact.
        """
        self._exposed.check(self._replaced)
        return model_of(with_loop_rounding(self._constants.description, angle), self._replaced)

    def __repr__(self) -> str:
        base = "floating" if self.floating_base else "fixed"
        replaced = f", replaced {', '.join(self._replaced)}" if self._replaced else ""
        return f"<Model {self.name!r}: nq={self.nq}, nv={self.nv}, {base} base{replaced}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._exposed.check(self._replaced)
        return restore, (to_json(self._constants.description), self._replaced)

    def _value(self, name: str) -> Tensor:
        if name in self._replaced:
            return self._replaced[name]
        return self._exposed.show(name, self._replaced)


class Parameters:
    """An immutable object whose `_replaced` tensors are shared, or differ per environment."""

    __slots__ = ()  # torch.compile in 2.7 cannot read an inherited slot
    _replaced: dict[str, Tensor]

    def _rank(self, name: str) -> int:
        """How many dimensions a tensor has for one environment."""
        return 0


CONSTANTS_BY_KEY: weakref.WeakValueDictionary[str, ModelConstants] = weakref.WeakValueDictionary()
"""The constants of all living models. A compiled graph can name a robot only by a string."""


def constants_for(description: Description) -> ModelConstants:
    key = hashlib.sha256(to_json(description).encode()).hexdigest()
    return CONSTANTS_BY_KEY.get(key) or CONSTANTS_BY_KEY.setdefault(
        key, isolated(lambda: folded(ModelConstants(description, key)))
    )


def model_of(description: Description, replaced: dict[str, Tensor] | None = None) -> Model:
    constants = constants_for(description)
    return Model(constants, exposed_of(constants), replaced or {})


def without_replaced(model: Model) -> Model:
    """The same robot, with its file's own parameters."""
    return Model(model._constants, model._exposed, {})


def with_replaced(model: Model, replaced: dict[str, Tensor]) -> Model:
    """The same robot, with just these parameters replaced. They are not checked."""
    return Model(model._constants, model._exposed, replaced)


def restore(stored: str, replaced: dict[str, Tensor]) -> Model:
    """Rebuild a pickled model. Users' files name this function, so it must stay here."""
    return model_of(from_json(stored), replaced)


def as_parameter(name: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(value, Tensor):
        try:
            shareable = (
                isinstance(value, np.ndarray) and value.flags.writeable and value.flags.c_contiguous
            )
            value = torch.from_numpy(value if shareable else np.array(value, dtype=np.float64))
        except (TypeError, ValueError, RuntimeError):
            raise ArgumentTypeError(f"{name} must be a tensor or numbers, not {value!r}.") from None
    if value.is_complex() or value.dtype == torch.bool:
        raise ArgumentTypeError(f"{name} must hold real numbers, not {value.dtype}.")
    check_shape(name, value, *shape)
    tensor: Tensor = value
    return tensor


def float_dtype(dtype: torch.dtype | None) -> torch.dtype:
    dtype = dtype or torch.get_default_dtype()
    if dtype not in (torch.float32, torch.float64):
        raise ArgumentTypeError(f"dtype must be torch.float32 or torch.float64, not {dtype}.")
    return dtype


def _batch_shape(batch: tuple[Any, ...]) -> tuple[int, ...]:
    shape = tuple(batch[0]) if len(batch) == 1 and isinstance(batch[0], Sequence) else batch
    if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
        raise ArgumentError(f"A batch's sizes are whole numbers from 0 up, not {shape!r}.")
    return shape


def _flatten(model: Model) -> tuple[dict[str, Tensor], Any]:
    return model._replaced, (model._constants, model._exposed, tuple(model._replaced))


def _unflatten(leaves: Iterable[Tensor], context: Any) -> Model:
    constants, exposed, names = context
    return Model(constants, exposed, dict(zip(names, leaves, strict=True)))


torch_internals.register_pytree(Model, _flatten, _unflatten)
