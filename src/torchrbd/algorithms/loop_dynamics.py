"""Velocities, accelerations and motor torques of a robot with closed loops."""

import numpy as np
from torch import Tensor

from torchrbd.algorithms.closed_loops import ClosedLoops, independent_parts
from torchrbd.algorithms.constraints import ConstraintSystem, one_or_nan
from torchrbd.algorithms.contacts import ContactRows, Contacts
from torchrbd.algorithms.crba import MassFactor
from torchrbd.algorithms.joints import with_rows
from torchrbd.algorithms.kinematics_cache import KinematicsCache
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
    (places, rows), size = loops.holding_rows(), len(loops.error)
    count, wanted = len(places), -tables.take(loops.drift(v), places)
    free, slack = mass.solve(tau - rnea(data, v, None, wrenches)), tables.zeros(count)
    if gains is not None:
        pull = gains[0] * tables.take(loops.error, places) + gains[1] * apply(rows.jacobian, v)
        # No joint may be able to mend an error, as out of a linkage's plane. That is no conflict.
        wanted, slack = wanted - pull, slack + pull.detach().abs().sum(0)
    if held := contacts and ContactRows(data, contacts):
        rows = rows.followed_by(tables, held.rows)
        wanted = join([wanted, held.wanted(v, target)], 0)
        slack = join([slack, tables.zeros(len(wanted) - count)], 0)
    if not len(wanted):
        return free, tables.zeros(size)
    a, forces = ConstraintSystem(tables, rows, mass).correct(free, wanted, slack)
    on_loops = tables.add_up(forces[:count], places, size) * one_or_nan(~a[0].isnan(), a)
    return (a, on_loops, held.wrenches(forces[count:])) if held else (a, on_loops)


def project_velocity(data: KinematicsCache, v: Tensor, held: tuple[int, ...]) -> Tensor:
    """The nearest velocity `(nv, B)` that opens no loop and keeps the `held` columns, or NaN."""
    tables, rows = data.tables, ClosedLoops(data).holding_rows()[1]
    if not len(rows.groups):
        return v
    free = ~np.isin(np.arange(len(v)), held)
    system = ConstraintSystem(
        tables, rows._replace(jacobian=rows.jacobian * tables.constant(free * 1.0))
    )
    return v + system.correct(tables.zeros(len(v)), -apply(rows.jacobian, v))[0]


def loop_inverse_dynamics(
    data: KinematicsCache, v: Tensor, a: Tensor, motors: tuple[int, ...], wrenches: Wrenches | None
) -> Tensor:
    """Generalised forces `(nv, B)` that give the acceleration `a`, in the columns of the `motors`.

    With `P` the projector on the motions that the loops allow, any `τ` with `P τ = P rnea` does.
    The motors take the least `τ` that comes nearest, and what is left stands in the other columns.
    """
    tables, rows, tau = data.tables, ClosedLoops(data).rows(), rnea(data, v, a, wrenches)
    for chosen, columns in independent_parts(data, ()):
        P = ConstraintSystem(tables, rows.part(tables, chosen, columns)).projector()
        needed = apply(P, tables.take(tau, columns))
        if len(driven := np.flatnonzero(np.isin(columns, motors))):
            block = tables.take(tables.take(P, driven), driven, 1)
            factor = SemidefiniteFactor(block, 1 + diagonal(block), len(driven))
            supplied = tables.add_up(
                factor.solve(tables.take(needed, driven)), driven, len(columns)
            )
            needed = supplied + needed - apply(P, supplied)
        tau = with_rows(tables, tau, columns, needed)
    return tau
