"""Rigid contacts and impacts, and the inertia that a frame presents to them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms import contacts
from torchrbd.algorithms.jacobian import supports
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api.binding import Binding, operation
from torchrbd.api.evaluate import Array, as_tensor, evaluate, evaluate_all, scalar_input
from torchrbd.api.frames import Selection, WrenchSlots, frame_option, select_frames, wrench_inputs
from torchrbd.api.robot_checks import check_invertible
from torchrbd.compiler.listing import Shape
from torchrbd.errors import ArgumentError, ArgumentTypeError, check_choice
from torchrbd.model.constants import ModelConstants
from torchrbd.model.model import Model

Names = str | Sequence[str]
WIDTHS = {"point": 3, "6d": 6}


def constrained_dynamics(
    model: Model,
    q: Array,
    v: Array,
    tau: Array,
    frames: Names,
    kind: Names = "point",
    *,
    active: Array | None = None,
    acceleration: Array | None = None,
    wrenches: Mapping[str, Array] | None = None,
) -> tuple[Array, Array]:
    """Forward dynamics while rigid contacts hold some frames. Contacts can pull, and never slip.

    Redundant contacts share their load with the least norm. A sample whose contacts cannot all
    hold is NaN.

    Args:
        q, v, tau: `(..., nq)` and `(..., nv)`, as for `aba`.
        frames: One name, or a list. With one name, nothing below has an axis of frames.
        kind: `"point"` holds a frame's origin and `"6d"` its orientation too; or one per frame.
        active: Booleans `(..., frames)`: which contacts hold. The default is all.
        acceleration: `(..., frames, 6)`: the classical acceleration, in world axes, to give the
            frames in place of zero, in m/s² and rad/s². A point contact reads only the linear part.
        wrenches: Known external wrenches, as for `aba`.

    Returns:
        The acceleration `(..., nv)`, and the `(force, torque)` that each contact applies to the
        robot, `(..., frames, 6)` in N and N m, in world axes at the frame's origin.
    """
    pushed, external = wrench_inputs(wrenches)
    inputs = {"q": q, "v": v, "tau": tau, **mask_input(active, q), **external}
    if acceleration is not None:
        inputs["acceleration"] = acceleration
    options = (*contact_options(frames, kind, active), pushed, acceleration is not None)
    return evaluate_all(_constrained_dynamics, model, options, inputs)


@operation
def _constrained_dynamics(
    constants: ModelConstants,
    frames: Names,
    kind: Names,
    masked: bool,
    pushed: tuple[str, ...],
    steered: bool,
) -> Binding:
    held, slots = ContactSlots(constants, frames, kind, masked), WrenchSlots(constants, pushed)
    arguments = {"v": (constants.nv,), "tau": (constants.nv,), **held.arguments, **slots.arguments}
    if steered:
        arguments["acceleration"] = (*held.shape, 6)

    def compute(data: KinematicsCache, *values: Tensor) -> tuple[Tensor, Tensor]:
        given = dict(zip(arguments, values, strict=True))
        target = held.listed(given["acceleration"]) if steered else None
        external = slots.gather([given[name] for name in slots.arguments])
        a, forces = contacts.constrained_dynamics(
            data, given["v"], given["tau"], held.gather(given.get("active")), target, external
        )
        return a, held.chosen.shaped(forces)

    return Binding(arguments, compute, check_invertible)


def impulse_dynamics(
    model: Model,
    q: Array,
    v: Array,
    frames: Names,
    kind: Names = "point",
    *,
    active: Array | None = None,
    restitution: float | Array = 0.0,
) -> tuple[Array, Array]:
    """An impact, after which the active frames move at `-restitution` times their velocity.

    `q (..., nq)` and `v (..., nv)` are the state just before. `frames`, `kind` and `active` are as
    for `constrained_dynamics`. `restitution` is a number from 0 to 1, or one per sample `(...)`.

    Returns:
        The velocity `(..., nv)` just after, and the impulse that each contact applies to the
        robot, `(..., frames, 6)` in N s and N m s, in world axes at the frame's origin.
    """
    inputs = {"q": q, "v": v, "restitution": _restitution(restitution, q), **mask_input(active, q)}
    options = contact_options(frames, kind, active)
    return evaluate_all(_impulse_dynamics, model, options, inputs)


@operation
def _impulse_dynamics(
    constants: ModelConstants, frames: Names, kind: Names, masked: bool
) -> Binding:
    held = ContactSlots(constants, frames, kind, masked)

    def compute(
        data: KinematicsCache, v: Tensor, restitution: Tensor, active: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        after, impulses = contacts.impulse_dynamics(data, v, held.gather(active), restitution)
        return after, held.chosen.shaped(impulses)

    arguments: dict[str, Shape] = {"v": (constants.nv,), "restitution": (), **held.arguments}
    return Binding(arguments, compute, check_invertible)


def operational_space_inertia(
    model: Model,
    q: Array,
    frames: Names,
    reference: str = "world_aligned",
    *,
    kind: str = "6d",
    out: Array | None = None,
) -> Array:
    """`(J M⁻¹ Jᵀ)⁻¹`: the inertia that each frame presents while every joint is free.

    `q` is `(..., nq)`. The result is `(..., 6, 6)` for one name, else `(..., frames, 6, 6)`, with
    kg in its linear block and kg m² in its angular one. With `kind="point"`, `J` has only its
    linear rows and the matrices are 3×3. `reference` is as for `jacobian`. At a singular
    configuration the inertia is infinite, and that frame's matrix is NaN.
    """
    options = (frame_option(frames), reference, kind)
    return evaluate(_operational_space_inertia, model, options, {"q": q}, out)


@operation
def _operational_space_inertia(
    constants: ModelConstants, frames: Names, reference: str, kind: str
) -> Binding:
    chosen, width, tree = select_some(constants, frames, reference), width_of(kind), constants.tree
    for name, frame in zip([frames] if chosen.single else frames, chosen.ids, strict=True):
        axes = supports(tree, (constants.frames[frame].body,)).axes
        if (freedom := len(set(tree.axis_columns[axes]))) < width:
            advice = ' Use kind="point" for its origin alone.' if freedom >= 3 else ""
            raise ArgumentError(
                f"Frame {name!r} has {freedom} of the {width} degrees of freedom that a finite "
                f"inertia needs.{advice}"
            )
    return Binding(
        {},
        lambda data: chosen.shaped(
            contacts.operational_space_inertia(data, chosen.ids, reference, width)
        ),
        check_invertible,
    )


def _restitution(value: Any, q: Any) -> Any:
    if not isinstance(value, (float, int, np.floating)):
        return value
    if not 0 <= value <= 1:
        raise ArgumentError(f"restitution must be from 0 to 1, not {value}.")
    return scalar_input(float(value), "q", q)


class ContactSlots:
    """Turns the options from `contact_options` into a binding's arguments, and its `Contacts`."""

    def __init__(self, constants: ModelConstants, frames: Names, kind: Names, masked: bool) -> None:
        self.chosen = select_some(constants, frames)
        count = len(self.chosen.ids)
        self._widths = tuple(map(width_of, [kind] * count if isinstance(kind, str) else kind))
        if len(self._widths) != count:
            raise ArgumentError(f"kind has {len(kind)} entries, but frames has {count}.")
        self.shape: Shape = () if self.chosen.single else (count,)
        self.arguments = {"active": self.shape} if masked else {}

    def listed(self, value: Tensor) -> Tensor:
        return value[None] if self.chosen.single else value

    def gather(self, active: Tensor | None) -> contacts.Contacts:
        mask = None if active is None else self.listed(active)
        return contacts.Contacts(self.chosen.ids, self._widths, mask)


def select_some(constants: ModelConstants, frames: Names, reference: str = "local") -> Selection:
    if not frames:
        raise ArgumentError("frames must name at least one frame.")
    chosen = select_frames(constants, frames, reference)
    if not constants.nv:
        raise ArgumentError("This robot has no joint that moves. floating_base=True sets it free.")
    return chosen


def width_of(kind: str) -> int:
    check_choice("kind", kind, WIDTHS)
    return WIDTHS[kind]


def contact_options(frames: Names, kind: Names, active: object) -> tuple[Any, ...]:
    if not isinstance(kind, (str, list, tuple)):
        raise ArgumentTypeError(f'kind must be "point", "6d" or a list of those, not {kind!r}.')
    return frame_option(frames), kind if isinstance(kind, str) else tuple(kind), active is not None


def mask_input(active: Any, q: Any) -> dict[str, Any]:
    """The mask as numbers of the state's dtype, which is all that a kernel reads."""
    if active is None:
        return {}
    mask = as_tensor("active", active)
    if mask.dtype != torch.bool:
        raise ArgumentTypeError(f"active has dtype {mask.dtype}; expected bool.")
    numbers = mask.to(as_tensor("q", q).dtype)
    return {"active": numbers if isinstance(active, Tensor) else numbers.numpy()}
