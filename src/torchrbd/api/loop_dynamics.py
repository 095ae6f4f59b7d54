"""The dynamics of closed loops."""

import math
from collections.abc import Mapping
from typing import Any, overload

import numpy as np
from torch import Tensor

from torchrbd.algorithms import loop_dynamics as dynamics
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.loop_rows import least_operations
from torchrbd.api.binding import Binding, operation
from torchrbd.api.closed_loops import check_loops, joint_columns, joint_option
from torchrbd.api.contacts import ContactSlots, Names, contact_options, mask_input
from torchrbd.api.evaluate import Array, evaluate, evaluate_all, scalar_input
from torchrbd.api.frames import WrenchSlots, wrench_inputs
from torchrbd.api.robot_checks import check_invertible
from torchrbd.compiler.listing import Shape
from torchrbd.errors import ArgumentError
from torchrbd.model.constants import ModelConstants
from torchrbd.model.model import Model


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
    check_loops(constants, "loop_dynamics", "inertia")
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
    options = (joint_option("motors", motors), pushed)
    return evaluate(
        _loop_inverse_dynamics, model, options, {"q": q, "v": v, "a": a, **external}, out
    )


@operation
def _loop_inverse_dynamics(
    constants: ModelConstants, motors: tuple[str, ...], pushed: tuple[str, ...]
) -> Binding:
    check_loops(constants, "loop_inverse_dynamics", "inertia")
    slots, driven = WrenchSlots(constants, pushed), joint_columns(constants, "motors", motors)
    return Binding(
        {"v": (constants.nv,), "a": (constants.nv,), **slots.arguments},
        lambda data, v, a, *external: dynamics.loop_inverse_dynamics(
            data, v, a, driven, slots.gather(external)
        ),
        least_operations=least_operations(constants, ()),
    )


def _gain(name: str, value: Any, q: Any) -> Any:
    if value is not None and not isinstance(value, (float, int, np.floating, np.integer)):
        return value
    if not 0 <= (value or 0) < math.inf:
        raise ArgumentError(f"{name} must be finite and at least zero, not {value}.")
    return scalar_input(float(value or 0), "q", q)
