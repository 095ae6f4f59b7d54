"""Close the loops: the nearest configuration to `q0` at which `c(q) = 0`.

With `d = q - q0` in the columns that may move, the answer and some forces `λ` satisfy

    c = 0        d + Jᵀ λ = 0

Levenberg-Marquardt steps of bounded length close the loops. Where that leaves the mechanism free
to move, Newton steps along its motions bring it nearer, each followed by closing the loops again.
Derivatives come from the two equations, and not from the steps.
"""

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.closed_loops import ClosedLoops
from torchrbd.algorithms.configuration import difference, integrate, joint_layout
from torchrbd.algorithms.constraints import ConstraintSystem, row_scales
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.loop_rows import independent_parts, loop_rows, part_of, redundancy_of
from torchrbd.control import Tensors, control_for
from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import Index
from torchrbd.spatial.algebra import apply, compose, dot, identity, join, mirror, transpose
from torchrbd.spatial.factors import SymmetricFactor, by_precision, resolution
from torchrbd.spatial.lie import RotationVector

SINGLE_TOLERANCE, DOUBLE_TOLERANCE = 1e-5, 1e-10
"""The default error, in m or rad, within which a loop is closed, in float32 and in float64."""

_LONGEST_STEP = 0.5  # in rad or m: too short to jump to another branch
_SINGLE_LAST_STEP, _DOUBLE_LAST_STEP = 3e-5, 1e-9
_SURE_STEP = 1e-3  # a Newton step this short gains less than the rounding of the distance
_NUDGE = 0.01


def close_loops(
    data: KinematicsCache, held: tuple[int, ...], tolerance: float | None, iterations: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`q (nq, B)` with the `held` columns kept, 1 where it is closed, and its error `(B,)`."""
    search = _Search(data, held, tolerance, iterations)
    q = search.nearest() if search.parts else search.start
    loops = search.loops_at(q)
    error = _largest(loops.error)
    closed = error <= search.tolerance
    q = search.with_derivatives(data, loops, q, closed) if search.parts else data.q
    return q, closed.to(q.dtype), error


class _Search:
    """The problem without its derivatives."""

    def __init__(
        self, data: KinematicsCache, held: tuple[int, ...], tolerance: float | None, iterations: int
    ) -> None:
        constants, self.tables = data.model.constants, data.tables
        replaced = {name: value.detach() for name, value in data.model.replaced.items()}
        self.model, self.start = ModelTensors(constants, data.tables, replaced), data.q.detach()
        self.data, self.nv = KinematicsCache(self.model, self.start), constants.nv
        self.parts = independent_parts(data, held)
        self._iterations, self._control = iterations, control_for(data.q)
        like = 1 + self.start[0].abs()
        self._resolution = resolution(like)
        self._gap = gap = redundancy_of(constants).gap
        self._last_step = by_precision(like, _SINGLE_LAST_STEP, _DOUBLE_LAST_STEP)
        self.tolerance = tolerance or by_precision(
            like, max(SINGLE_TOLERANCE, gap), max(DOUBLE_TOLERANCE, gap)
        )
        self._one = torch.ones_like(like)

    def nearest(self) -> Tensor:
        def improve(values: Tensors) -> Tensors:
            q, step, distance = values
            tried = self._closed(self._stepped(q, step))
            loops, d = self.loops_at(tried), self.away(tried, self.start)
            closed = _largest(loops.error) <= self.tolerance
            is_nearer = (dot(d, d) < distance) | (dot(step, step) < _SURE_STEP**2)
            kept = (distance < 0) | (closed & is_nearer)
            along = _Newton(self, loops, d).solve(torch.zeros_like(loops.error), d)[0]
            along = along * (_LONGEST_STEP * dot(along, along).rsqrt()).clamp(max=1)
            step = torch.where(kept, torch.where(closed, along, 0.0), 0.25 * step)
            return torch.where(kept, tried, q), step, torch.where(kept, dot(d, d), distance)

        def is_unfinished(values: Tensors) -> Tensor:
            _, step, distance = values
            return (distance < 0) | (dot(step, step) > self._last_step**2)

        first = (self.start, self.tables.zeros(self.nv), -self._one)
        return self._control.while_loop(is_unfinished, improve, first, self._iterations)[0]

    def _closed(self, q: Tensor) -> Tensor:
        """The damping `|Jᵀ c| / radius` bounds a step by `radius`, and vanishes with the error."""

        def iterate(values: Tensors) -> Tensors:
            q, radius, before, _ = values
            loops, steps, cost = self.loops_at(q), [], 0 * before
            rows = loop_rows(loops)
            for chosen, columns in self.parts:
                part, c = (
                    part_of(self.data, rows, chosen, columns),
                    self.tables.take(loops.error, chosen),
                )
                J = part.jacobian
                weights = row_scales(self.tables, dot(J, J), part.groups, part.reach).reciprocal()
                weighted = transpose(weights[:, None] * J)
                gradient, own_cost = apply(weighted, c), dot(weights * c, c)
                damping = dot(gradient, gradient).sqrt() / radius + self._resolution
                normal = mirror(compose(weighted, J)) + damping * identity(len(columns), J)
                # With its links in line a linkage has no gradient, and both branches are as near.
                is_flat = dot(gradient, gradient) <= self._resolution * own_cost
                is_stuck = (before < 0) & is_flat & (_largest(c) > self.tolerance)
                nudge = self.tables.constant(_NUDGE * np.cos(columns**2))
                if self._gap:
                    # Rows that only rounding makes independent would pull the mechanism along.
                    P = ConstraintSystem(self.tables, part).projector()
                    normal, gradient = normal + P, gradient - apply(P, gradient)
                steps.append(torch.where(is_stuck, nudge, -SymmetricFactor(normal).solve(gradient)))
                cost = cost + own_cost
            step = self.on_columns(steps)
            length = dot(step, step).sqrt()
            has_risen = (before >= 0) & (cost > before)
            radius = torch.where(has_risen, 0.5 * radius, (1.2 * radius).clamp(max=_LONGEST_STEP))
            return self._stepped(q, torch.where(length.isfinite(), step, 0.0)), radius, cost, length

        first = (q, _LONGEST_STEP * self._one, -self._one, self._one)
        return self._control.while_loop(
            lambda values: values[3] > self._last_step, iterate, first, self._iterations
        )[0]

    def with_derivatives(
        self, data: KinematicsCache, loops: ClosedLoops, q: Tensor, closed: Tensor
    ) -> Tensor:
        """`q` as a function of `data`. Each Newton step of length zero adds one derivative."""
        newton, moves = _Newton(self, loops, self.away(q, self.start)), self._moving_entries()
        q, forces = torch.where(moves, q, data.q), newton.forces
        for _ in range(2):
            loops = ClosedLoops(KinematicsCache(data.model, q))
            balance = self.away(q, data.q) + apply(transpose(loops.jacobian()), forces)
            step, change = newton.solve(*(x - x.detach() for x in (loops.error, balance)))
            q = torch.where(moves, self._stepped(q, torch.where(closed, step, 0.0)), data.q)
            forces = forces + change
        return q

    def loops_at(self, q: Tensor) -> ClosedLoops:
        return ClosedLoops(KinematicsCache(self.model, q))

    def away(self, q: Tensor, start: Tensor) -> Tensor:
        """`d (nv, B)`: the gradient of half the squared distance from `start`."""
        d = difference(self.data, q, start, straight=True)
        return -self.on_columns([self.tables.take(d, columns) for _, columns in self.parts])

    def on_columns(self, values: list[Tensor]) -> Tensor:
        """`(nv, B)` from the values in each part's columns."""
        columns = np.concatenate([columns for _, columns in self.parts])
        return self.tables.add_up(join(values, 0), columns, self.nv)

    def _stepped(self, q: Tensor, step: Tensor) -> Tensor:
        return integrate(self.data, q, step, straight=True)

    def _moving_entries(self) -> Tensor:
        columns, slots = (
            np.concatenate([x for _, x in self.parts]),
            self.data.tree.coordinates.slots,
        )
        flags = [slot.v in columns for slot in slots.values() for _ in range(slot.joint.nq)]
        return self.tables.constant(np.array(flags))


class _Newton:
    """The two equations, linearised at a closed configuration and factored.

    `W` is the Hessian of `½ |d|² + λ · c`, and `P` the projector on the mechanism's motions.
    """

    def __init__(self, search: _Search, loops: ClosedLoops, d: Tensor) -> None:
        self._search, tables, rows = search, search.tables, loop_rows(loops)
        self._rows = [part_of(search.data, rows, *part) for part in search.parts]
        self._systems = [ConstraintSystem(tables, part) for part in self._rows]
        self._count = len(loops.error)
        self.forces = self._balancing([tables.take(d, columns) for _, columns in search.parts])
        """`λ (rows, B)`."""
        hessian = loops.hessian(self.forces) + _distance_hessian(search.data, d)
        self._factors = []
        for system, (_, columns) in zip(self._systems, search.parts, strict=True):
            W, P = tables.take(tables.take(hessian, columns), columns, 1), system.projector()
            unit = identity(len(columns), P)
            reduced = unit + mirror(compose(P, compose(W - unit, P)))
            # Away from a minimum, Newton's step can lead uphill. The gradient's does not.
            is_convex = (SymmetricFactor(reduced).pivots > 0).all(0)
            self._factors.append((W, P, SymmetricFactor(torch.where(is_convex, reduced, unit))))

    def solve(self, error: Tensor, balance: Tensor) -> tuple[Tensor, Tensor]:
        """The changes of `q` and `λ` that cancel the equations' residuals."""
        take, steps, left = self._search.tables.take, [], []
        parts = zip(self._search.parts, self._systems, self._factors, strict=True)
        for (rows, columns), system, (W, P, factor) in parts:
            across, own = -system.motion(system.forces(take(error, rows))), take(balance, columns)
            steps.append(across - apply(P, factor.solve(apply(P, own + apply(W, across)))))
            left.append(own + apply(W, steps[-1]))
        return self._search.on_columns(steps), self._balancing(left)

    def _balancing(self, loads: list[Tensor]) -> Tensor:
        """The forces `(rows, B)` that come nearest to cancelling a load on each part."""
        parts = zip(self._systems, self._rows, loads, strict=True)
        forces = [-system.forces(apply(rows.jacobian, load)) for system, rows, load in parts]
        places = np.concatenate([rows for rows, _ in self._search.parts])
        return self._search.tables.add_up(join(forces, 0), places, self._count)


def _distance_hessian(data: KinematicsCache, d: Tensor) -> Tensor:
    """That of `½ |d|²`, as `(nv, nv, B)`. It is the identity but for rotations in space."""
    tables, nv = data.tables, len(d)
    _, ball, floating = data.tree.table(joint_layout)[1]
    triples: Index = np.concatenate([ball, floating[:, 3:]])
    if not len(triples):
        return identity(nv, d)
    turns, unit = tables.take(d, triples.ravel()).unflatten(0, (-1, 1, 3)), identity(3, d)
    blocks = RotationVector(turns).inverse_jacobian(unit)
    excess = (0.5 * (blocks + transpose(blocks)) - unit).flatten(0, 2)
    places = (triples[:, :, None] * nv + triples[:, None]).ravel()
    return identity(nv, d) + torch.unflatten(tables.add_up(excess, places, nv * nv), 0, (nv, nv))


def _largest(error: Tensor) -> Tensor:
    return error.abs().amax(0) if len(error) else error.sum(0)
