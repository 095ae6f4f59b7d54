"""Closed loops: their errors, their assembly and their dynamics."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, overload

import numpy as np
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.algorithms import assembly
from torchrbd.algorithms import loop_dynamics as dynamics
from torchrbd.algorithms.closed_loops import ClosedLoops, loop_layout
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.loop_rows import least_operations, redundancy_of
from torchrbd.api.binding import Binding, operation, simple_operation
from torchrbd.api.contacts import ContactSlots, Names, contact_options, mask_input
from torchrbd.api.evaluate import Array, evaluate, evaluate_all, scalar_input
from torchrbd.api.forces import check_modelled, needs
from torchrbd.api.frames import WrenchSlots, wrench_inputs
from torchrbd.api.operation_program import check_invertible
from torchrbd.compiler.listing import Shape
from torchrbd.errors import ArgumentError, ArgumentTypeError, ModelWarning, quoted, suggest, warn
from torchrbd.model.constants import ModelConstants
from torchrbd.model.description import Part
from torchrbd.model.model import Model

MAX_CLOSING_STEPS = 1_000
_NUMBERS = (float, int, np.floating, np.integer)


def loop_error(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """How far the loops are open at `q (..., nq)`, as `(..., rows)` in m and rad.

    A point loop has three rows: its second frame's position in its first. A 6-D loop adds the
    rotation vector. A coupling of joints or tendons has one. See `model.loop_rows`.
    """
    return evaluate(_loop_error, model, (), {"q": q}, out)


_loop_error = simple_operation(
    "loop_error", lambda data: ClosedLoops(data).error, check=needs("loop_error", "loops")
)


def loop_jacobian(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """`(..., rows, nv)`, which maps `v` to the rate of `loop_error`. Rows may be redundant."""
    return evaluate(_loop_jacobian, model, (), {"q": q}, out)


_loop_jacobian = simple_operation(
    "loop_jacobian",
    lambda data: ClosedLoops(data).jacobian(),
    check=needs("loop_jacobian", "loops"),
)


@dataclass(frozen=True)
class Assembly(Generic[Array]):
    """What `close_loops` found, for each sample."""

    q: Array
    """`(..., nq)`: the closed configuration, or else where the search ended."""
    success: Array
    """`(...)`: whether `error` is within the tolerance."""
    error: Array
    """`(...)`: the largest entry of `loop_error` by size, in m or rad. Its gradient is zero."""


torch_internals.register_pytree(Assembly, lambda x: (vars(x), None), lambda x, _: Assembly(*x))


def close_loops(
    model: Model,
    q0: Array,
    fixed: Names = (),
    *,
    tolerance: float | None = None,
    iterations: int = 50,
) -> Assembly[Array]:
    """Assemble the mechanism: move `q0 (..., nq)` as little as closes its loops.

    The search is local, so it stays on the branch that `q0` is near. It ignores joint limits.
    First and second derivatives reach `q0` and a replaced `origin`. They are implicit, and zero for
    the joints that moved in a sample that failed.

    Args:
        fixed: The joints that keep their positions in `q0`, such as the motors.
        tolerance: The largest error, in m or rad, that counts as closed. The default is 1e-10 in
            float64 and 1e-5 in float32, or else what the file's rounding can leave. The search
            goes on to the least error that it can reach.
        iterations: The most steps, each of at most 0.5 rad or m.
    """
    if tolerance is not None and not (isinstance(tolerance, _NUMBERS) and 0 < tolerance < math.inf):
        raise ArgumentError(f"tolerance must be a positive number, not {tolerance!r}.")
    if not isinstance(iterations, (int, np.integer)) or not 1 <= iterations <= MAX_CLOSING_STEPS:
        raise ArgumentError(
            f"iterations must be a whole number from 1 to {MAX_CLOSING_STEPS:,}, "
            f"not {iterations!r}."
        )
    options = (_joint_option("fixed", fixed), tolerance and float(tolerance), int(iterations))
    q, closed, error = evaluate_all(_close_loops, model, options, {"q0": q0})
    return Assembly(q, closed > 0, error)


@operation
def _close_loops(
    constants: ModelConstants, fixed: tuple[str, ...], tolerance: float | None, iterations: int
) -> Binding:
    _check_loops(constants, "close_loops")
    held = _columns(constants, "fixed", fixed)
    return Binding(
        {},
        lambda data: assembly.close_loops(data, held, tolerance, iterations),
        first=("q0", (constants.nq,)),
        # The search and its derivatives take as much as four such projections, or more.
        least_operations=4 * least_operations(constants, held),
    )


def project_velocity(
    model: Model, q: Array, v: Array, fixed: Names = (), *, out: Array | None = None
) -> Array:
    """The velocity `(..., nv)` nearest to `v` that opens no loop at `q (..., nq)`.

    The `fixed` joints keep their speeds. A sample in which the loops do not allow that is NaN.
    """
    return evaluate(
        _project_velocity, model, (_joint_option("fixed", fixed),), {"q": q, "v": v}, out
    )


@operation
def _project_velocity(constants: ModelConstants, fixed: tuple[str, ...]) -> Binding:
    _check_loops(constants, "project_velocity")
    held = _columns(constants, "fixed", fixed)
    return Binding(
        {"v": (constants.nv,)},
        lambda data, v: dynamics.project_motion(data, v, held),
        least_operations=least_operations(constants),
    )


def project_acceleration(
    model: Model, q: Array, v: Array, a: Array, fixed: Names = (), *, out: Array | None = None
) -> Array:
    """The acceleration `(..., nv)` nearest to `a` that opens no loop at `q (..., nq)` and `v`.

    `q` and `v` must keep the loops closed. The `fixed` joints keep their accelerations. A sample in
    which the loops do not allow that is NaN.
    """
    options = (_joint_option("fixed", fixed),)
    return evaluate(_project_acceleration, model, options, {"q": q, "v": v, "a": a}, out)


@operation
def _project_acceleration(constants: ModelConstants, fixed: tuple[str, ...]) -> Binding:
    _check_loops(constants, "project_acceleration")
    held = _columns(constants, "fixed", fixed)
    return Binding(
        {"v": (constants.nv,), "a": (constants.nv,)},
        lambda data, v, a: dynamics.project_motion(data, a, held, v),
        least_operations=least_operations(constants),
    )


@overload
def loop_dynamics(
    model: Model,
    q: Array,
    v: Array,
    tau: Array,
    *,
    kp: float | Array = ...,
    kd: float | Array = ...,
    wrenches: Mapping[str, Array] | None = ...,
) -> tuple[Array, Array]: ...


@overload
def loop_dynamics(
    model: Model,
    q: Array,
    v: Array,
    tau: Array,
    frames: Names,
    kind: Names = ...,
    *,
    kp: float | Array = ...,
    kd: float | Array = ...,
    active: Array | None = ...,
    acceleration: Array | None = ...,
    wrenches: Mapping[str, Array] | None = ...,
) -> tuple[Array, Array, Array]: ...


def loop_dynamics(
    model: Model,
    q: Array,
    v: Array,
    tau: Array,
    frames: Names | None = None,
    kind: Names = "point",
    *,
    kp: float | Array | None = None,
    kd: float | Array | None = None,
    active: Array | None = None,
    acceleration: Array | None = None,
    wrenches: Mapping[str, Array] | None = None,
) -> tuple[Array, ...]:
    """Forward dynamics with rigid loops: `M a + bias_forces = tau + loop_jacobianᵀ forces`.

    Redundant rows share their load with the least norm. A sample whose constraints cannot all hold
    is NaN.

    Args:
        q, v, tau: `(..., nq)` and `(..., nv)`, as for `aba`.
        frames, kind, active, acceleration: Rigid contacts, as for `constrained_dynamics`.
        kp, kd: Baumgarte's gains in 1/s² and 1/s, as numbers or one per sample `(...)`. The loops'
            error `c` then follows `c̈ = -kp c - kd ċ`. They do not act on contacts.
        wrenches: Known external wrenches, as for `aba`.

    Returns:
        The acceleration `(..., nv)` and the forces `(..., rows)`, in N and N m. Those of a loop act
        on its second frame, in its first frame's axes. With `frames`, the contacts' wrenches follow
        as a third result.
    """
    pushed, external = wrench_inputs(wrenches)
    inputs = {"q": q, "v": v, "tau": tau, **external}
    if is_stabilised := kp is not None or kd is not None:
        inputs |= {"kp": _gain("kp", kp, q), "kd": _gain("kd", kd, q)}
    if frames is None and (active is not None or acceleration is not None):
        raise ArgumentError("active and acceleration are about contacts, so they need frames.")
    inputs |= mask_input(active, q) | (
        {} if acceleration is None else {"acceleration": acceleration}
    )
    contacts = None if frames is None else contact_options(frames, kind, active)
    options = (pushed, is_stabilised, contacts, acceleration is not None)
    return evaluate_all(_loop_dynamics, model, options, inputs)


@operation
def _loop_dynamics(
    constants: ModelConstants,
    pushed: tuple[str, ...],
    is_stabilised: bool,
    contacts: tuple[Any, ...] | None,
    steered: bool,
) -> Binding:
    _check_loops(constants, "loop_dynamics", "inertia")
    slots, held = (
        WrenchSlots(constants, pushed),
        ContactSlots(constants, *contacts) if contacts else None,
    )
    arguments: dict[str, Shape] = {"v": (constants.nv,), "tau": (constants.nv,), **slots.arguments}
    if is_stabilised:
        arguments |= {"kp": (), "kd": ()}
    if held:
        arguments |= held.arguments | ({"acceleration": (*held.shape, 6)} if steered else {})

    def compute(data: KinematicsCache, *values: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(arguments, values, strict=True))
        a, forces, *on_frames = dynamics.loop_dynamics(
            data,
            given["v"],
            given["tau"],
            (given["kp"], given["kd"]) if is_stabilised else None,
            held.gather(given.get("active")) if held else None,
            held.listed(given["acceleration"]) if held and steered else None,
            slots.gather([given[name] for name in slots.arguments]),
        )
        return (a, forces, held.chosen.shaped(*on_frames)) if held else (a, forces)

    return Binding(
        arguments, compute, check_invertible, least_operations=least_operations(constants)
    )


def loop_inverse_dynamics(
    model: Model,
    q: Array,
    v: Array,
    a: Array,
    motors: Names,
    wrenches: Mapping[str, Array] | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """The torques `(..., nv)`, in N m and N, with which the joints in `motors` give a motion.

    `q (..., nq)`, `v` and `a (..., nv)` must keep the loops closed. A sample whose `a` does not is
    NaN: `project_acceleration` completes one from the motors'. `loop_dynamics` with the result
    gives `a`. Redundant motors share the load with the least norm. The other joints' entries are
    zero if the motors can give the motion, and otherwise hold what is lacking, as those of a
    floating base do for `rnea`. `wrenches` are as for `rnea`.
    """
    pushed, external = wrench_inputs(wrenches)
    options = (_joint_option("motors", motors), pushed)
    return evaluate(
        _loop_inverse_dynamics, model, options, {"q": q, "v": v, "a": a, **external}, out
    )


@operation
def _loop_inverse_dynamics(
    constants: ModelConstants, motors: tuple[str, ...], pushed: tuple[str, ...]
) -> Binding:
    _check_loops(constants, "loop_inverse_dynamics", "inertia")
    slots, driven = WrenchSlots(constants, pushed), _columns(constants, "motors", motors)
    return Binding(
        {"v": (constants.nv,), "a": (constants.nv,), **slots.arguments},
        lambda data, v, a, *external: dynamics.loop_inverse_dynamics(
            data, v, a, driven, slots.gather(external)
        ),
        least_operations=least_operations(constants, ()),
    )


def _check_loops(constants: ModelConstants, function: str, *parts: Part) -> None:
    check_modelled(constants, function, "loops", *parts)
    if not constants.nv:
        raise ArgumentError(f"{function} needs a robot with a joint that moves.")
    groups = constants.tree.table(loop_layout, constants).groups[redundancy_of(constants).jammed]
    if names := [constants.description.loops[k].name for k in np.unique(groups // 2)]:
        warn(
            f"The loops {quoted(names)} are almost redundant, but by more than is taken for "
            "rounding, so the mechanism jams. The usual cause is a hinge that is tilted out of a "
            "linkage's plane. Correct its angle, or give the tilt to model.with_loop_rounding.",
            ModelWarning,
        )


def _gain(name: str, value: Any, q: Any) -> Any:
    if value is not None and not isinstance(value, _NUMBERS):
        return value
    if not 0 <= (value or 0) < math.inf:
        raise ArgumentError(f"{name} must be finite and at least zero, not {value}.")
    return scalar_input(float(value or 0), "q", q)


def _joint_option(label: str, names: Any) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise ArgumentTypeError(
            f"{label} must be a joint's name or a list of names, not {names!r}."
        )
    return listed


def _columns(constants: ModelConstants, label: str, names: tuple[str, ...]) -> tuple[int, ...]:
    """Some joints' columns of `v`. A mimic joint has its leader's, and a locked one none."""
    coordinates, columns = constants.coordinates, set[int]()
    locked = {joint.name for joint in constants.description.joints if joint.locked}
    for name in names:
        if name in coordinates.drives:
            slot = coordinates.slots[coordinates.drives[name].leader]
            columns.update(range(slot.v, slot.v + slot.joint.nv))
        elif name not in locked:
            hint = _as_actuator(constants, name) or suggest(name, coordinates.slots)
            raise ArgumentError(f"{label}: no moving joint is named {name!r}. {hint}")
    return tuple(sorted(columns))


def _as_actuator(constants: ModelConstants, name: str) -> str:
    for x in constants.actuators:
        if x.name == name:
            if x.transmission in ("joint", "jointinparent"):
                return f"That is an actuator: give its joint, {x.target!r}."
            return "That is an actuator, and it does not act on a joint."
    return ""
