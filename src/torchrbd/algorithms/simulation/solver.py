"""The acceleration that minimises `½ aᵀ M a - τᵀ a + Σ cost(J a - reference)`.

The cost is convex, and Newton's method with a line search finds its minimum. Where the cost is one
quadratic along a whole Newton step, that step is exact and the last. The derivatives of the answer
come from its gradient being zero.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.simulation.laws import Law
from torchrbd.control import Tensors, Terms, control_for
from torchrbd.implicit import root
from torchrbd.model.tree import Index
from torchrbd.spatial.algebra import apply, compose, dot, join, mirror, transpose
from torchrbd.spatial.factors import SymmetricFactor, by_precision, diagonal

_SINGLE_DECREMENT, _DOUBLE_DECREMENT = 1e-10, 1e-22
"""The search ends where a step gains less than this share of the cost's scale."""
_FLAT = 0.1  # the share of its first slope at which a line search ends
_MOST_SEARCHES = 30


class Rows(NamedTuple):
    """`n` constraints of `d` rows, which follow one `law` with its `D` and `bound (n, ..., B)`.

    `jacobian (n, d, k, B)` is for the `columns (n, k)` of `v`, and `reference` is `(n, d, B)`. With
    some `used` they are a list, whose rows have the same `columns (1, k)`. A list that `couples`
    branches of the tree makes the Hessian dense, though only for the samples that use it.
    """

    law: Law
    columns: Index
    jacobian: Tensor
    reference: Tensor
    D: Tensor
    bound: Tensor
    used: Tensor | None = None
    couples: bool = False


class Solver:
    def __init__(self, data: KinematicsCache, M: Tensor, tau: Tensor, rows: Sequence[Rows]) -> None:
        self._tables, self._control, self._nv = data.tables, control_for(data.q), len(tau)
        self._M, self._tau, self._rows = M, tau, rows

    def solve(self, start: Tensor, iterations: int) -> Tensor:
        """`a (nv, B)`, searched for from `start`."""
        if not self._rows:
            return SymmetricFactor(self._M).solve(self._tau)
        with torch.no_grad():
            inertia = diagonal(self._M)
            scale = dot(self._tau, self._tau / inertia) + dot(start, start * inertia)
            least = scale * by_precision(inertia[0] + scale, _SINGLE_DECREMENT, _DOUBLE_DECREMENT)
            first = start, apply(self._M, start) - self._tau, torch.ones_like(least)
            iterate = partial(self._iterate, least)
            a = self._control.while_loop(lambda x: x[2] > 0, iterate, first, iterations)[0]
        return root(a, self._gradient, self._newton)

    def forces(self, rows: Rows, a: Tensor) -> Tensor:
        """`(n, d, B)`."""

        def force(*row: Tensor) -> Tensors:
            return [-self._derivatives(rows, a, *row)[0]]

        return self._control.map_list(rows.used, force, *_tensors(rows))[0]

    def _gradient(self, a: Tensor) -> Tensor:
        return apply(self._M, a) - self._tau + self._totals(self._rows, a)[0]

    def _newton(self, a: Tensor, y: Tensor) -> Tensor:
        return SymmetricFactor(self._M + self._totals(self._rows, a)[1]).solve(y)

    def _iterate(self, least: Tensor, values: Tensors) -> Tensors:
        """`smooth` is the gradient without the constraints."""
        a, smooth, _ = values
        step, decrement = self._direction(a, smooth)
        push = apply(self._M, step)
        lines = [self._line(rows, a, step) for rows in self._rows]
        along = partial(self._along, lines, dot(smooth, step), dot(push, step))

        one = torch.ones_like(decrement)
        slope, curvature, change = along(one)
        goes_on = (change > 0) & (decrement > least)

        def search(state: Tensors) -> Tensors:
            t, short, long, _ = state
            slope, curvature, _ = along(t)
            return _bracketed(t, short, long, slope, curvature, decrement)

        first = _bracketed(
            one, 0 * one, -one, torch.where(goes_on, slope, 0.0), curvature, decrement
        )
        t = self._control.while_loop(lambda x: x[3] > 0, search, first, _MOST_SEARCHES)[0]
        return a + t * step, smooth + t * push, goes_on.to(a.dtype)

    def _direction(self, a: Tensor, smooth: Tensor) -> tuple[Tensor, Tensor]:
        """Newton's step, and minus the cost's slope along it."""

        def solved(gradient: Tensor, H: Tensor) -> Tensors:
            step = -SymmetricFactor(H).solve(gradient)
            return step, -dot(gradient, step)

        gradient, H = self._totals([x for x in self._rows if not x.couples], a)
        gradient, H = gradient + smooth, H + self._M
        found = solved(gradient, H)
        for rows in (x for x in self._rows if x.couples):

            def dense(_: Tensors, rows: Rows = rows) -> Tensors:
                more, stiffer = self._totals([rows], a)
                return solved(gradient + more, H + stiffer)

            assert rows.used is not None
            found = self._control.when(rows.used, dense, found)
        return found[0], found[1]

    def _totals(self, every: Sequence[Rows], a: Tensor) -> tuple[Tensor, Tensor]:
        """The constraints' part of the gradient `(nv, B)` and of the Hessian `(nv, nv, B)`."""
        nv = self._nv
        if not every:
            return self._tables.zeros(nv), self._tables.zeros(nv, nv)
        totals = self._control.add_up(nv + nv * nv, [self._terms(rows, a) for rows in every])
        return totals[:nv], mirror(totals[nv:].unflatten(0, (nv, nv)))

    def _terms(self, rows: Rows, a: Tensor) -> Terms:
        size, tables = rows.columns.shape[1], self._tables
        i, j = np.triu_indices(size)
        low, high = np.sort([rows.columns[:, i], rows.columns[:, j]], 0)
        # Where one column drives two axes, both of their entries land on the diagonal.
        repeats = tables.constant(1.0 + ((low == high) & (i != j)))

        def terms(J: Tensor, *others: Tensor) -> Tensor:
            gradient, hessian = self._derivatives(rows, a, J, *others)
            upper = tables.take(
                compose(transpose(J), compose(hessian, J)).flatten(1, 2), i * size + j, 1
            )
            return join([apply(transpose(J), gradient), repeats * upper], 1)

        places = np.hstack([rows.columns, self._nv * (1 + low) + high])
        return Terms(rows.used, terms, _tensors(rows), places)

    def _derivatives(
        self, rows: Rows, a: Tensor, J: Tensor, reference: Tensor, D: Tensor, bound: Tensor
    ) -> tuple[Tensor, Tensor]:
        return rows.law.derivatives(self._times(rows, J, a) - reference, D, bound)

    def _times(self, rows: Rows, J: Tensor, x: Tensor) -> Tensor:
        return apply(J, self._tables.take(x, rows.columns.ravel()).unflatten(0, rows.columns.shape))

    def _line(self, rows: Rows, a: Tensor, step: Tensor) -> Tensors:
        def line(J: Tensor, reference: Tensor, D: Tensor) -> Tensors:
            return rows.law.line(self._times(rows, J, a) - reference, self._times(rows, J, step), D)

        return self._control.map_list(rows.used, line, *_tensors(rows)[:3])

    def _along(self, lines: list[Tensors], slope: Tensor, curvature: Tensor, t: Tensor) -> Tensors:
        """The whole cost's `Along`, from the `slope` and `curvature` of its smooth part."""

        def terms(law: Law, *row: Tensor) -> Tensor:
            return join([x[:, None] for x in law.along(t, *row)], 1)

        parts = [
            Terms(rows.used, partial(terms, rows.law), (rows.bound, *line), np.arange(3)[None])
            for rows, line in zip(self._rows, lines, strict=True)
        ]
        totals = self._control.add_up(3, parts)
        return totals[0] + slope + t * curvature, totals[1] + curvature, totals[2]


def _tensors(rows: Rows) -> Tensors:
    return rows.jacobian, rows.reference, rows.D, rows.bound


def _bracketed(
    t: Tensor, short: Tensor, long: Tensor, slope: Tensor, curvature: Tensor, decrement: Tensor
) -> Tensors:
    """Newton's method on a step's length `t`, kept strictly between a `short` and a `long` one.

    `long` is negative until one is known. Returns the three anew, and whether to go on.
    """
    is_short = slope < 0
    short, long = torch.where(is_short, t, short), torch.where(is_short, long, t)
    goes_on = slope.abs() > _FLAT * decrement
    guess = t - slope / torch.where(goes_on, curvature, 1.0)
    is_inside = (guess > short) & ((guess < long) | (long < 0))
    following = torch.where(is_inside, guess, 0.5 * (short + long))
    return torch.where(goes_on, following, t), short, long, goes_on.to(t.dtype)
