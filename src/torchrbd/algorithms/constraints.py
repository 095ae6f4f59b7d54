"""Rigid constraints, solved for their forces first (Featherstone, section 3.2).

From the acceleration `a_free` without them, rows `J` whose acceleration is to be `wanted` give

    (J M⁻¹ Jᵀ) forces = wanted - J a_free        a = a_free + M⁻¹ Jᵀ forces

Contacts and closed loops both come as such rows. They may be redundant, and then share their load
with the least norm.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.crba import MassFactor
from torchrbd.model.tables import Tables
from torchrbd.model.tree import Index
from torchrbd.spatial.algebra import apply, compose, dot, identity, join, mirror, transpose
from torchrbd.spatial.factors import SemidefiniteFactor, diagonal

CONFLICT_TOLERANCE = 1e-4
"""The error allowed in a row, relative to 1 + the largest in its unit without constraints."""
REACH_SHARE = 1e-6
"""How much of a row's reach is added to its scale."""


class Rows(NamedTuple):
    """The `jacobian (n, nv, B)` of some constraints, whose rank is at most `max_rank`.

    Rows in one of the `groups (n,)` are the components of one vector, and `angular (n,)` tells
    their unit. `reach (n, nv, B)` is about the square of the most that each column could do to a
    row. Rows that are not `active (n, B)` hold nothing. A row that is independent of the others
    by less than the share `cutoff` of its size is redundant.
    """

    jacobian: Tensor
    groups: Index
    angular: NDArray[np.bool_]
    reach: Tensor
    max_rank: int
    active: Tensor | None = None
    cutoff: float = 0.0

    def part(self, tables: Tables, rows: Index, columns: Index) -> "Rows":
        """Some rows, in which only some columns may move. All rows must be active."""
        jacobian, reach = (
            tables.take(tables.take(x, rows), columns, 1) for x in (self.jacobian, self.reach)
        )
        rank = min(self.max_rank, len(rows), len(columns))
        return Rows(jacobian, self.groups[rows], self.angular[rows], reach, rank, None, self.cutoff)

    def followed_by(self, tables: Tables, other: "Rows") -> "Rows":
        """These rows, which must all be active, and then the `other` ones."""
        always = tables.constant(np.ones(len(self.groups), dtype=bool))
        return Rows(
            join([self.jacobian, other.jacobian], 0),
            np.concatenate([self.groups, other.groups + self.groups.max(initial=0) + 1]),
            np.concatenate([self.angular, other.angular]),
            join([self.reach, other.reach], 0),
            min(self.max_rank + other.max_rank, self.jacobian.shape[1]),
            None if other.active is None else join([always, other.active], 0),
            self.cutoff,
        )


class ConstraintSystem:
    """`J M⁻¹ Jᵀ`, factored. Without a `mass`, `M` is the identity, and motions have the least norm.

    An inactive row is a row of zeros, like a redundant one.
    """

    def __init__(self, tables: Tables, rows: Rows, mass: MassFactor | None = None) -> None:
        self._tables, self._rows, self._mass = tables, rows, mass
        matrix, active = delassus(mass, rows.jacobian), rows.active
        scales = row_scales(tables, diagonal(matrix), rows.groups, rows.reach, mass)
        if active is not None:
            matrix = torch.where(active[:, None] & active, matrix, 0.0)
        self._factor = SemidefiniteFactor(matrix, scales, max(rows.max_rank, 1), rows.cutoff**2)

    def forces(self, residual: Tensor) -> Tensor:
        """The forces `(..., n, B)` that change the rows' motion by `residual`, or come nearest."""
        return self._factor.solve(residual)

    def motion(self, forces: Tensor) -> Tensor:
        """`M⁻¹ Jᵀ forces` as `(..., nv, B)`."""
        tau = apply(transpose(self._rows.jacobian), forces)
        return tau if self._mass is None else self._mass.solve(tau)

    def projector(self) -> Tensor:
        """`(nv, nv, B)`: the projector on the motions that the rows allow. Only without a mass."""
        removed = self.motion(self.forces(transpose(self._rows.jacobian)))
        return identity(len(removed), removed) - mirror(removed)

    def correct(
        self, free: Tensor, wanted: Tensor, slack: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The motion nearest `free` that gives the active rows `wanted`, and the forces for it.

        Both are NaN where the rows conflict, by more than any `slack(motion) (n, B)`.
        """
        residual = self._residual(free, wanted)
        forces = self.forces(residual)
        motion = free + self.motion(forces)
        left = self._residual(motion, wanted).abs()
        left = left if slack is None else left - slack(motion.detach())
        valid = one_or_nan(is_satisfied(self._tables, self._rows, residual, left), motion)
        return motion * valid, forces * valid

    def _residual(self, motion: Tensor, wanted: Tensor) -> Tensor:
        residual, active = wanted - apply(self._rows.jacobian, motion), self._rows.active
        return residual if active is None else torch.where(active, residual, 0.0)


def is_satisfied(tables: Tables, rows: Rows, before: Tensor, left: Tensor) -> Tensor:
    """`(B,)`: whether the errors that are `left (n, B)` are negligible beside those `before`."""
    angular, sizes = tables.constant(rows.angular), before.detach().abs()
    most_angular = torch.where(angular, sizes, 0.0).amax(0)
    most = torch.where(angular, most_angular, torch.where(angular, 0.0, sizes).amax(0))
    return (left <= CONFLICT_TOLERANCE * (1 + most)).all(0)


def delassus(mass: MassFactor | None, rows: Tensor) -> Tensor:
    """The Delassus matrix `J M⁻¹ Jᵀ`, for `(..., n, nv, B)`."""
    return mirror(compose(rows, transpose(rows if mass is None else mass.solve(rows))))


def row_scales(
    tables: Tables, diagonal: Tensor, groups: Index, reach: Tensor, mass: MassFactor | None = None
) -> Tensor:
    """What each pivot is compared with: the sum of the `diagonal (..., n, B)` over its group.

    A row's own entry would not do: out of a mechanism's plane, it is nothing but rounding. So can a
    whole group be, as for a point on a hinge's axis or the rotation of a parallelogram's coupler.
    Hence a little of the `reach` is added.
    """
    traces = tables.take(tables.add_up(diagonal, groups, int(groups.max()) + 1, -2), groups, -2)
    most = reach.sum(-2) if mass is None else dot(reach, mass.pivots.reciprocal())
    return traces + REACH_SHARE * most


def one_or_nan(valid: Tensor, like: Tensor) -> Tensor:
    """A factor that spoils an invalid sample's gradients along with its values."""
    return torch.where(valid, like.new_ones(()), math.nan)
