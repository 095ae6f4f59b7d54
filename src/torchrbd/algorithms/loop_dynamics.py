"""Velocities, accelerations and motor torques of a robot with closed loops."""

import numpy as np
from torch import Tensor

from torchrbd.algorithms.closed_loops import ClosedLoops
from torchrbd.algorithms.constraints import ConstraintSystem, is_satisfied, one_or_nan
from torchrbd.algorithms.contacts import ContactRows, Contacts
from torchrbd.algorithms.crba import MassFactor
from torchrbd.algorithms.joints import with_rows
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.loop_rows import (
    holding_rows,
    independent_parts,
    loop_rows,
    part_of,
    redundancy_of,
    rounding_slack,
)
from torchrbd.algorithms.redundancy import USUAL_CUTOFF
from torchrbd.algorithms.rnea import Wrenches, rnea
from torchrbd.spatial.algebra import apply, join
from torchrbd.spatial.factors import SemidefiniteFactor, diagonal


def loop_dynamics(
    data: KinematicsCache,
    v: Tensor,
    tau: Tensor,
    gains: tuple[Tensor, Tensor] | None = None,
    contacts: Contacts | None = None,
    target: Tensor | None = None,
    wrenches: Wrenches | None = None,
) -> tuple[Tensor, ...]:
    """The acceleration `(nv, B)`, the loops' forces `(rows, B)`, and any contacts' wrenches.

    With Baumgarte's `gains`, each `(B,)`, the loops' error follows `c̈ = -kp c - kd ċ`. The contacts
    and their `target` are as for `constrained_dynamics`.
    """
    tables, loops, mass = data.tables, ClosedLoops(data), MassFactor(data)
    (places, rows), size = holding_rows(loops), len(loops.error)
    count, wanted = len(places), -tables.take(loops.drift(v), places)
    free, slack = mass.solve(tau - rnea(data, v, None, wrenches)), tables.zeros(count)
    if gains is not None:
        pull = gains[0] * tables.take(loops.error, places) + gains[1] * apply(rows.jacobian, v)
        # No joint may be able to mend an error, as out of a linkage's plane. That is no conflict.
        wanted, slack = wanted - pull, slack + pull.detach().abs().sum(0)
    if held := contacts and ContactRows(data, contacts):
        rows = rows.followed_by(tables, held.rows)
        wanted = join([wanted, held.wanted(v, target)], 0)
    elif redundancy_of(data.model.constants).rounding:
        # The known rank keeps weak rows out, and a coarse cutoff would drop those of heavy links.
        rows = rows._replace(cutoff=min(rows.cutoff, 0.1 * USUAL_CUTOFF))
    if not len(wanted):
        return free, tables.zeros(size)

    def allowed(a: Tensor) -> Tensor:
        own = slack + rounding_slack(data, places, a, v)
        return join([own, tables.zeros(len(wanted) - count)], 0)

    a, forces = ConstraintSystem(tables, rows, mass).correct(free, wanted, allowed)
    on_loops = tables.add_up(forces[:count], places, size) * one_or_nan(~a[0].isnan(), a)
    return (a, on_loops, held.wrenches(forces[count:])) if held else (a, on_loops)


def project_motion(
    data: KinematicsCache, motion: Tensor, held: tuple[int, ...], v: Tensor | None = None
) -> Tensor:
    """The nearest `motion (nv, B)` that opens no loop and keeps the `held` columns, or NaN.

    It is an acceleration at the velocity `v`, or without that a velocity.
    """
    tables, loops = data.tables, ClosedLoops(data)
    places, rows = holding_rows(loops)
    if not len(places):
        return motion
    opening = apply(rows.jacobian, motion)
    if v is not None:
        opening = opening + tables.take(loops.drift(v), places)
    free = ~np.isin(np.arange(len(motion)), held)
    system = ConstraintSystem(
        tables, rows._replace(jacobian=rows.jacobian * tables.constant(free * 1.0))
    )
    change, _ = system.correct(
        tables.zeros(len(motion)), -opening, lambda x: rounding_slack(data, places, motion + x, v)
    )
    return motion + change


def loop_inverse_dynamics(
    data: KinematicsCache, v: Tensor, a: Tensor, motors: tuple[int, ...], wrenches: Wrenches | None
) -> Tensor:
    """Generalised forces `(nv, B)` that give the acceleration `a`, in the columns of the `motors`.

    With `P` the projector on the motions that the loops allow, any `τ` with `P τ = P rnea` does.
    The motors take the least `τ` that comes nearest, and what is left stands in the other columns.
    A sample whose `a` opens the loops is NaN.
    """
    tables, loops, tau = data.tables, ClosedLoops(data), rnea(data, v, a, wrenches)
    rows = loop_rows(loops)
    floor = min(rows.cutoff, USUAL_CUTOFF) ** 2
    for chosen, columns in independent_parts(data, ()):
        P = ConstraintSystem(tables, part_of(data, rows, chosen, columns)).projector()
        needed = apply(P, tables.take(tau, columns))
        if len(driven := np.flatnonzero(np.isin(columns, motors))):
            block = tables.take(tables.take(P, driven), driven, 1)
            factor = SemidefiniteFactor(block, 1 + diagonal(block), len(driven), floor)
            supplied = tables.add_up(
                factor.solve(tables.take(needed, driven)), driven, len(columns)
            )
            needed = supplied + needed - apply(P, supplied)
        tau = with_rows(tables, tau, columns, needed)
    if not len(rows.groups):
        return tau
    terms, drift = rows.jacobian * a, loops.drift(v)
    left = (terms.sum(1) + drift).abs() - rounding_slack(data, np.arange(len(drift)), a, v)
    return tau * one_or_nan(is_satisfied(tables, rows, terms.abs().sum(1) + drift.abs(), left), tau)
