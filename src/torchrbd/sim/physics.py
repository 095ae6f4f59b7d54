"""A scene that can be stepped."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from torchrbd.algorithms.simulation.sensors import READERS
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Model
from torchrbd.collision.batched import Batched, assemble, contents
from torchrbd.collision.world import World
from torchrbd.errors import (
    ArgumentError,
    ArgumentTypeError,
    NotModelledError,
    check_choice,
    check_shape,
    suggest,
)
from torchrbd.sim import operations
from torchrbd.sim.launching import Launcher, Loaded, Wrenches
from torchrbd.sim.readings import Readings
from torchrbd.sim.scenery import as_world, check_same_layout
from torchrbd.sim.state import State, check_state, like_given, new_state

MAX_STEPS = 1_000_000


class Physics(Batched):
    """A robot in its surroundings, as returned by `sim.load`.

    It is immutable, and a pytree whose leaves are its terrain and its replaced parameters. Indexing
    picks environments, and `to` converts all of those tensors.
    """

    _kinds: tuple[Any, ...]

    @property
    def model(self) -> Model:
        """The robot, with the replaced parameters."""
        model: Model = self._kinds[0].model
        shapes = toolkit.constants_of(model).shapes
        return toolkit.with_replaced(
            model, {k: self._replaced[k] for k in shapes if k in self._replaced}
        )

    @property
    def terrain(self) -> World:
        """The terrain that was given, and the file's height fields."""
        shapes = {k: x for k, x in self._shapes.items() if k.startswith("obstacles[")}
        world = assemble(World, shapes, [self._replaced[k] for k in shapes])
        world._kinds = self._loaded.kinds
        return world

    @property
    def dt(self) -> float:
        """The time of one step, in s."""
        return self._loaded.scene.options.timestep

    @property
    def geom_names(self) -> list[str]:
        """In the order of `geom_friction`, which for an MJCF is MuJoCo's."""
        return list(self._loaded.geom_names)

    @property
    def geom_friction(self) -> Tensor:
        """`(geoms, 3)`: each one's sliding, spinning and rolling friction."""
        if "geom_friction" in self._replaced:
            return self._replaced["geom_friction"]
        if not torch.compiler.is_compiling() and toolkit.active_recording():
            return self._loaded.exposed.copy("geom_friction")  # a constant of the kernel
        return self._loaded.exposed.show("geom_friction", ())

    @property
    def sensor_names(self) -> list[str]:
        """Those that `sensors` can read."""
        return [x.name for x in self._loaded.scene.sensors if x.kind in READERS]

    @property
    def key_names(self) -> list[str]:
        """The file's keyframes."""
        return list(self._loaded.keys)

    @property
    def _loaded(self) -> Loaded:
        loaded: Loaded = self._kinds[0]
        return loaded

    def replace(self, **parameters: Any) -> "Physics":
        """The same with other values of `geom_friction`, of any parameter of `Model.replace`, or
        of the `terrain`, which must keep its kinds and its numbers of solids.

        Leading dimensions give each environment its own. Tensors are kept by reference, read at
        every call, and receive gradients.
        """
        tensors, shapes, loaded = dict(self._replaced), dict(self._shapes), self._loaded
        known = {
            **toolkit.constants_of(loaded.model).shapes,
            "geom_friction": (len(self.geom_names), 3),
        }
        for name, value in parameters.items():
            if name == "terrain":
                check_same_layout(world := as_world(value), self.terrain, loaded.own_groups)
                new_shapes, new_tensors = contents(world)
                tensors, shapes = {**tensors, **new_tensors}, {**shapes, **new_shapes}
            elif name in known:
                tensors[name], shapes[name] = (
                    toolkit.as_parameter(name, value, known[name]),
                    known[name],
                )
            else:
                raise ArgumentTypeError(
                    f"No parameter is named {name!r}. {suggest(name, [*known, 'terrain'])}"
                )
        return physics_of(loaded, shapes, tensors)

    def reset(
        self,
        *batch: int | Sequence[int],
        key: str | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | int | None = None,
    ) -> State:
        """`batch` environments at the keyframe `key`, or at rest in the neutral configuration."""
        q = self._loaded.model.neutral(*batch, dtype=dtype, device=device)
        if key is None:
            return self.state(q)
        check_choice("keyframe", key, self._loaded.keys)
        rows = (q.new_tensor(x).repeat(*q.shape[:-1], 1) for x in self._loaded.keys[key])
        return self.state(*rows)

    def state(self, q: Tensor, v: Tensor | None = None, ctrl: Tensor | None = None) -> State:
        """The state at `q (..., nq)` and `v (..., nv)`, under `ctrl`. Those two default to zero.

        They are copied, and NumPy arrays give a state of arrays.
        """
        return new_state(self._loaded.model, q, v, ctrl)

    def step(
        self, state: State, ctrl: Tensor | None = None, steps: int = 1, wrenches: Wrenches = None
    ) -> State:
        """The state after `steps` steps of `dt`, which are one kernel.

        `ctrl (..., actuators)` is by default the state's. `wrenches` maps frames to `(force,
        torque)` pairs `(..., 6)`, in world axes at the frame's origin. Both are held throughout.
        """
        steps = checked_count("steps", steps, MAX_STEPS)
        check_state(state)
        state = state if ctrl is None else state._replace(ctrl=ctrl)
        return State(*like_given(state.q, self._run(operations.STEP, state, wrenches, None, steps)))

    def sensors(
        self, state: State, names: Iterable[str] | None = None, wrenches: Wrenches = None
    ) -> dict[str, Tensor]:
        """Each sensor's reading `(..., width)`, as `mj_forward` gives it at this state.

        Asking for some `names` only is quicker, above all if none of them depends on a force.
        """
        check_state(state)
        kinds = {x.name: x for x in self._loaded.scene.sensors}
        chosen = tuple(
            self.sensor_names if names is None else [names] if isinstance(names, str) else names
        )
        for name in chosen:
            check_choice("sensor", name, kinds)
            if kinds[name].kind not in READERS:
                raise NotModelledError(
                    f"The sensor {name!r} is a {kinds[name].kind}, which is not modelled."
                )
        if not chosen:
            return Readings()
        values = self._run(operations.SENSORS, state, wrenches, chosen).split(
            [kinds[x].width for x in chosen], -1
        )
        return Readings(dict(zip(chosen, like_given(state.q, values), strict=True)))

    def contact_forces(
        self, state: State, links: str | Iterable[str], wrenches: Wrenches = None
    ) -> Tensor:
        """The net contact force on each of some links, `(..., links, 3)` in N in world axes.

        One name gives `(..., 3)`. Only a link's own geoms count, not those of links fixed to it.
        """
        check_state(state)
        names, known = (
            [links] if isinstance(links, str) else list(links),
            self._loaded.model.link_names,
        )
        for name in names or [""]:
            check_choice("link", name, known)
        forces = self._run(
            operations.CONTACT_FORCES, state, wrenches, tuple(map(known.index, names))
        )
        return like_given(state.q, [forces[..., 0, :] if isinstance(links, str) else forces])[0]

    def height(self, points: Tensor) -> Tensor:
        """The ground's z `(...)` at the world's x and y `(..., 2)`, in m, or -inf over nothing."""
        like = toolkit.as_tensor("points", points)
        check_shape("points", like, 2)
        # Only `origin` moves fixed geoms. Other parameters would add their leading dimensions.
        moved = {"origin": self._replaced["origin"]} if "origin" in self._replaced else {}
        model = toolkit.with_replaced(self._loaded.model, moved)
        q = self._loaded.model.neutral(dtype=like.dtype, device=like.device)
        heights = self._launcher(model).heights(q, None, like[..., None, :])
        return like_given(points, [heights[..., 0]])[0]

    def height_scan(self, state: State, frame: str, points: Tensor) -> Tensor:
        """The ground's z `(..., n)` at `points (..., n, 2)`, in m, or -inf over nothing.

        The points count from the origin of `frame`, and turn with its heading: that of its x axis.
        """
        check_state(state)
        q, places = toolkit.as_tensor("q", state.q), toolkit.as_tensor("points", points)
        if places.dim() < 2 or places.shape[-1] != 2 or not places.shape[-2]:
            raise ArgumentError(f"points has shape {tuple(places.shape)}; expected (..., n, 2).")
        toolkit.constants_of(self._loaded.model).frame_id(frame)
        return like_given(state.q, [self._launcher(self.model).heights(q, frame, places.to(q))])[0]

    def __repr__(self) -> str:
        scene, replaced = self._loaded.scene, [k for k in self._replaced if "[" not in k]
        listed = f", replaced {', '.join(replaced)}" if replaced else ""
        return (
            f"<Physics {self._loaded.model.name!r}: {scene.options.integrator} at {self.dt} s, "
            f"{len(scene.pairs)} pairs of geoms{listed}>"
        )

    def _run(self, name: str, state: State, wrenches: Wrenches, choice: Any, steps: int = 1) -> Any:
        if not torch.compiler.is_compiling():
            self._loaded.exposed.check(self._replaced)
        return self._launcher(self.model).on_state(name, state, wrenches, choice, steps)

    def _launcher(self, model: Model) -> Launcher:
        terrain = self.terrain if self._loaded.kinds else None
        return Launcher(self._loaded, model, terrain, self._replaced.get("geom_friction"))


def checked_count(name: str, value: Any, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise ArgumentError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)


def physics_of(loaded: Loaded, shapes: dict[str, Any], tensors: Mapping[str, Tensor]) -> Physics:
    physics = assemble(Physics, shapes, map(tensors.__getitem__, shapes))
    physics._kinds = (loaded,)
    physics._batch()
    return physics
