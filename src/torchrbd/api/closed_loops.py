"""Closed loops: their errors, and the states that keep them closed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from torchrbd import torch_internals
from torchrbd.algorithms import assembly
from torchrbd.algorithms import loop_dynamics as dynamics
from torchrbd.algorithms.closed_loops import ClosedLoops, loop_layout
from torchrbd.algorithms.loop_rows import least_operations, redundancy_of
from torchrbd.api.binding import Binding, operation, simple_operation
from torchrbd.api.contacts import Names
from torchrbd.api.evaluate import Array, evaluate, evaluate_all
from torchrbd.api.robot_checks import check_modelled, needs
from torchrbd.errors import ArgumentError, ArgumentTypeError, ModelWarning, quoted, suggest, warn
from torchrbd.model.constants import ModelConstants
from torchrbd.model.description import Part
from torchrbd.model.model import Model

MAX_CLOSING_STEPS = 1_000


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
    is_number = isinstance(tolerance, (float, int, np.floating, np.integer))
    if tolerance is not None and not (is_number and 0 < tolerance < math.inf):
        raise ArgumentError(f"tolerance must be a positive number, not {tolerance!r}.")
    if not isinstance(iterations, (int, np.integer)) or not 1 <= iterations <= MAX_CLOSING_STEPS:
        raise ArgumentError(
            f"iterations must be a whole number from 1 to {MAX_CLOSING_STEPS:,}, "
            f"not {iterations!r}."
        )
    options = (joint_option("fixed", fixed), tolerance and float(tolerance), int(iterations))
    q, closed, error = evaluate_all(_close_loops, model, options, {"q0": q0})
    return Assembly(q, closed > 0, error)


@operation
def _close_loops(
    constants: ModelConstants, fixed: tuple[str, ...], tolerance: float | None, iterations: int
) -> Binding:
    check_loops(constants, "close_loops")
    held = joint_columns(constants, "fixed", fixed)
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
        _project_velocity, model, (joint_option("fixed", fixed),), {"q": q, "v": v}, out
    )


@operation
def _project_velocity(constants: ModelConstants, fixed: tuple[str, ...]) -> Binding:
    check_loops(constants, "project_velocity")
    held = joint_columns(constants, "fixed", fixed)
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
    options = (joint_option("fixed", fixed),)
    return evaluate(_project_acceleration, model, options, {"q": q, "v": v, "a": a}, out)


@operation
def _project_acceleration(constants: ModelConstants, fixed: tuple[str, ...]) -> Binding:
    check_loops(constants, "project_acceleration")
    held = joint_columns(constants, "fixed", fixed)
    return Binding(
        {"v": (constants.nv,), "a": (constants.nv,)},
        lambda data, v, a: dynamics.project_motion(data, a, held, v),
        least_operations=least_operations(constants),
    )


def check_loops(constants: ModelConstants, function: str, *parts: Part) -> None:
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


def joint_option(label: str, names: Any) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise ArgumentTypeError(
            f"{label} must be a joint's name or a list of names, not {names!r}."
        )
    return listed


def joint_columns(constants: ModelConstants, label: str, names: tuple[str, ...]) -> tuple[int, ...]:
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
