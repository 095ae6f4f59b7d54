"""One configuration's problem: the weights of its rows, their cost, and when they count as met.

The *hard* rows are the constraints (closed loops and collisions) and the targets that are not soft.
The *soft cost* is `½ |w_soft r_soft|²`, over the soft targets and the posture.

Where the hard targets are `missed`, only the constraints stay hard, and the soft cost is

    |w r| + ½ |w_soft r_soft|²

The first term has no square, so that soft tasks count ever less as a target comes within reach.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.ik.bounds import Bounds
from torchrbd.algorithms.ik.tasks import Posture, Tasks, stepped
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.loop_rows import redundancy_of
from torchrbd.control import Tensors
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, dot, join, transpose
from torchrbd.spatial.choices import root
from torchrbd.spatial.factors import by_precision

REACH, ALLOWED_INTRUSION = 5e-4, 3.5e-4
"""In m. An intrusion is measured from `REACH` outside the margin, and may be `ALLOWED_INTRUSION`
deep. With `_INTRUSION_TOLERANCE` on top that is still less than `REACH`, so the margin is kept."""
_INTRUSION_TOLERANCE = 1e-4
_COLLISION_WEIGHT = 1.0


class Settings(NamedTuple):
    """Each is `(B,)`. Without `soft_steps`, the search ends with the best hard rows."""

    position_tolerance: Tensor
    rotation_tolerance: Tensor
    steps: Tensor
    soft_steps: Tensor


class PoseProblem:
    """`weights (target rows, B)` are scaled, with the posture's, to a largest hard one of 1.

    After that, `hard (rows, B)` has those of the hard targets, and `pull (nv, B)` the posture's.
    """

    def __init__(
        self,
        data: KinematicsCache,
        tasks: Tasks,
        weights: Tensor,
        posture: Posture | None,
        bounds: Bounds,
        settings: Settings,
    ) -> None:
        self.data, self.tasks, self.bounds, self.settings = data, tasks, bounds, settings
        self.posture, tables = posture, data.tables
        self.one, self._tables = torch.ones_like(tables.zeros()), tables
        self._positive = 1 + settings.steps  # any positive input shows `by_precision` the dtype
        rest = tasks.rows - tasks.target_rows
        self._given = join([weights, tables.zeros(rest)], 0)
        is_soft, is_target = tables.constant(tasks.is_soft), np.arange(tasks.rows) < len(weights)
        hard = torch.where(is_soft, 0.0, self._given)
        largest = join([hard, tables.zeros(1)], 0).amax(0)
        scale = torch.where(largest > 0, largest, 1.0).reciprocal()
        self.hard, self._soft = scale * hard, scale * torch.where(is_soft, self._given, 0.0)
        self.pull = scale * posture.weights if posture else tables.zeros(data.model.constants.nv)
        self._constraints = tables.constant(
            ~is_target * np.where(tasks.is_inequality, _COLLISION_WEIGHT, 1.0)
        )
        self.has_soft_tasks = bool(posture or tasks.is_soft.any())

    def hard_weights(self, missed: Tensor) -> Tensor:
        """`(rows, B)`, without the targets of the samples that have `missed (B,)` them."""
        return (1 - missed) * self.hard + self._constraints

    def is_met(self, residual: Tensor, weights: Tensor, share: Tensor | float = 1.0) -> Tensor:
        """Flags `(B,)`: whether all rows that have `weights` are within a `share` of tolerance."""
        tasks, tables = self.tasks, self._tables
        counted = torch.where(weights > 0, tasks.violation(residual), 0.0)
        tolerances = share * join([x[None] for x in self.settings[:2]], 0)
        squares = tasks.squared_misses(counted, [not x.is_soft for x in tasks.targets])
        is_met: Tensor = (squares <= tolerances * tolerances).all(0)
        loops, intrusions = (
            tables.take(counted, index(tasks.loop_rows)),
            counted[tasks.loop_rows.stop :],
        )
        if len(loops):
            allowed = tables.take(tolerances, tasks.is_angular[tasks.loop_rows].astype(np.int64))
            gap = redundancy_of(self.data.model.constants).gap
            is_met = is_met & (loops.abs() <= allowed.clamp(min=gap)).all(0)
        return is_met & (intrusions <= share * _INTRUSION_TOLERANCE).all(0)

    def is_feasible(self, residual: Tensor) -> Tensor:
        """Flags `(B,)`: whether the constraints hold."""
        return self.is_met(residual, self._constraints)

    def verdict(self, residual: Tensor) -> Tensors:
        """Each `(B,)`: 1 for success, the weighted error, the largest distance and angle, and the
        length of the hard rows, which tells the better of two failures."""
        hard = self.hard_weights(0 * self.one)
        counted, weighted = torch.where(self._given > 0, residual, 0.0), self._given * residual
        misses = self.tasks.squared_misses(counted, [True] * len(self.tasks.targets))
        success = torch.where(self.is_met(residual, hard), self.one, 0.0)
        rest = hard * self.tasks.violation(residual)
        return success, root(dot(weighted, weighted)), *root(misses), root(dot(rest, rest))

    def unmet_rows(self, q: Tensor) -> Tensor:
        """`(target rows, B)`: 1 for the hard rows of positions and rotations that are not met."""
        tasks, tolerances = self.tasks, self.settings[:2]
        lengths = tasks.lengths(torch.where(self.hard > 0, tasks.residual(q), 0.0))
        allowed = torch.where(self._tables.constant(tasks.is_angular), tolerances[1], tolerances[0])
        return ((lengths > allowed) & (self.hard > 0))[: tasks.target_rows].to(q.dtype)

    def soft_descent(self, q: Tensor, residual: Tensor, matrix: Tensor, missed: Tensor) -> Tensor:
        """Minus the soft cost's gradient `(nv, B)`."""
        descent = self.pull * self.pull * self._posture_error(q)
        if len(residual):
            weights = self.soft_weights(residual, missed)
            descent = descent + apply(transpose(matrix), weights * weights * residual)
        return descent

    def soft_weights(self, residual: Tensor, missed: Tensor) -> Tensor:
        """With these, least squares has the soft cost's gradient."""
        weighted = self.hard * residual
        length = torch.where(missed > 0, dot(weighted, weighted), 1.0).clamp(min=1e-24).sqrt()
        return self._soft + missed * self.hard * length.rsqrt()

    def soft_cost(self, q: Tensor, residual: Tensor, missed: Tensor) -> Tensor:
        hard = self.hard * residual
        soft = join([self._soft * residual, self.pull * self._posture_error(q)], 0)
        return missed * root(dot(hard, hard)) + 0.5 * dot(soft, soft)

    def _posture_error(self, q: Tensor) -> Tensor:
        return self.posture.error(q) if self.posture else self.pull

    def stepped(self, q: Tensor, step: Tensor) -> Tensor:
        return self.bounds.within(stepped(self.data, q, step))

    def rounding(self, single: float, double: float) -> Tensor:
        """`single` in float32, and `double` in float64."""
        return by_precision(self._positive, single, double)
