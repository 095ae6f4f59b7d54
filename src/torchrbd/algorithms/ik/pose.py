"""Inverse kinematics for one configuration, by Levenberg-Marquardt steps within its bounds.

The constraints (closed loops and collisions) and the hard targets are met first, by lowering the
length of their weighted rows. Soft tasks then use the freedom that is left: each step lowers their
cost along the hard rows' null space, and is followed by meeting those again.

Where the hard targets cannot be met, only the constraints stay hard, and the cost is

    |w r| + ½ |w_soft r_soft|²

The first term has no square, so that soft tasks lose their say as a target comes within reach.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.collision.primitives import clip, root
from torchrbd.algorithms.ik.bounds import Bounds
from torchrbd.algorithms.ik.steps import Springs, bounded_step, gram, quadratic_program
from torchrbd.algorithms.ik.tasks import Posture, Tasks, stepped, with_diagonal
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.loop_rows import redundancy_of
from torchrbd.control import Tensors, control_for
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, dot, join, transpose
from torchrbd.spatial.factors import by_precision

MAX_STEPS = 50_000
REACH, ALLOWED_INTRUSION = 5e-4, 3.5e-4
"""In m: how far beyond a margin spheres intrude, and how deep they may, with a tolerance more."""
_INTRUSION_TOLERANCE = 1e-4
_COLLISION_WEIGHT = 1.0

_FIRST_DAMPING, _LEAST_FACTOR, _STALLED_FACTOR, _LEAST_DAMPING = 0.1, 2e-9, 1.6e5, 1e-12
# Stopping well inside the tolerances keeps a solution within them when it is rounded or rechecked.
_TOLERANCE_SHARE, _ROUGH_SHARE = 0.1, 0.5
_NUDGE, _NUDGE_DAMPING, _LEAST_NUDGE_GAIN = 0.05, 1e-3, 2e-6
_LONGEST_SOFT_STEP, _STEPS_BACK, _GUESSES, _STIFFENINGS = 0.5, 6, 6, 2
_LAST_STEP = 10  # in tolerances
_MEET, _RESTORE, _REFINE, _DONE = range(4)


class Settings(NamedTuple):
    """Each is `(B,)`. Without `soft_steps`, the search ends with the best hard rows."""

    position_tolerance: Tensor
    rotation_tolerance: Tensor
    steps: Tensor
    soft_steps: Tensor


class PoseSearch:
    """`weights (target rows, B)` are scaled, with the posture's, to a largest hard one of 1."""

    def __init__(
        self,
        data: KinematicsCache,
        tasks: Tasks,
        weights: Tensor,
        posture: Posture | None,
        bounds: Bounds,
        settings: Settings,
    ) -> None:
        self.data, self.tasks, self.bounds, self._settings = data, tasks, bounds, settings
        self._control, self._posture, tables = control_for(data.q), posture, data.tables
        self._one, self._tables = torch.ones_like(tables.zeros()), tables
        self._positive = 1 + settings.steps
        rest = tasks.rows - tasks.target_rows
        self._given = join([weights, tables.zeros(rest)], 0)
        is_soft, is_target = tables.constant(tasks.is_soft), np.arange(tasks.rows) < len(weights)
        hard = torch.where(is_soft, 0.0, self._given)
        largest = join([hard, tables.zeros(1)], 0).amax(0)
        scale = torch.where(largest > 0, largest, 1.0).reciprocal()
        self._hard, self._soft = scale * hard, scale * torch.where(is_soft, self._given, 0.0)
        self._pull = scale * posture.weights if posture else tables.zeros(data.model.constants.nv)
        self._constraints = tables.constant(
            ~is_target * np.where(tasks.is_inequality, _COLLISION_WEIGHT, 1.0)
        )
        self.has_soft_tasks = bool(posture or tasks.is_soft.any())

    def solve(self, q: Tensor) -> Tensors:
        """The answer that is found from `q (nq, B)`, which is within the bounds, and its `r`."""
        settings, one, tasks = self._settings, self._one, self.tasks
        if not self.data.model.constants.nv:
            return q, tasks.residual(q)
        if not self.has_soft_tasks and tasks.rows == tasks.target_rows:
            q, residual, _ = self._meet(q, self._hard, settings.steps, _TOLERANCE_SHARE * one)
            return self.bounds.unwound(q, False), residual
        start = q

        def improve(values: Tensors) -> Tensors:
            q, kept, stage, missed, damping, count, to_beat = values
            is_refining = stage == _REFINE
            tried, forces, before, expected, length = self._control.when(
                torch.where(is_refining, one, 0.0),
                lambda _: self._soft_step(q, missed, damping),
                (q, 0 * self._hard, 0 * one, 0 * one, 0 * one),
            )
            hard = self.hard_weights(missed)
            steps = torch.where(is_refining, _STEPS_BACK, settings.steps)
            is_rough = (stage == _MEET) & self.has_soft_tasks
            share = torch.where(is_rough, _ROUGH_SHARE * one, _TOLERANCE_SHARE)
            tried, residual, earlier = self._meet(tried, hard, steps, share)
            tried = torch.where(stage == _MEET, self.bounds.unwound(tried, tasks.has_loops), tried)
            is_met = self.is_met(residual, hard, torch.where(is_refining, _ROUGH_SHARE * one, one))

            # With the forces' work, what is left of the hard rows does not pass for a gain.
            cost = self._soft_cost(tried, residual, missed)
            gain = torch.where(is_met, before - cost - dot(forces, residual), -one)
            is_last = length < _LAST_STEP * torch.minimum(*settings[:2])
            is_last = is_last | (expected.abs() <= self._rounding(4e-7, 1e-15) * before.abs())
            is_last = torch.where(
                is_refining, is_last | (count + 1 >= settings.soft_steps), ~is_met
            )
            after_meeting = torch.where(
                is_met, (_REFINE if self.has_soft_tasks else _DONE) * one, _RESTORE
            )
            following = torch.where(
                stage == _MEET,
                torch.where(settings.soft_steps > 0, after_meeting, _DONE),
                torch.where(is_last, _DONE * one, _REFINE),
            )
            is_kept = ~is_refining | (gain > 0)

            # A miss is never worse than a start that keeps the constraints, or tracking chatters.
            is_fallback = (stage == _MEET) & self.is_feasible(earlier)
            goes_back = (stage == _RESTORE) & (to_beat > 0) & (~is_met | (cost > to_beat))
            return (
                torch.where(goes_back, start, torch.where(is_kept, tried, q)),
                torch.where(is_kept, residual, kept),
                torch.where(goes_back, stage, following),
                torch.where(following == _RESTORE, 1.0, missed),
                torch.where(is_refining, _adapted(damping, gain, expected), damping),
                torch.where(is_refining, count + 1, count),
                torch.where(is_fallback, self._soft_cost(start, earlier, one), 0.0),
            )

        first = (q, 0 * self._hard, _MEET * one, 0 * one, _FIRST_DAMPING * one, 0 * one, 0 * one)
        q, residual, *_ = self._control.while_loop(
            lambda x: x[2] < _DONE, improve, first, MAX_STEPS
        )
        return q if self._posture else self.bounds.unwound(q, tasks.has_loops), residual

    def hard_weights(self, missed: Tensor) -> Tensor:
        """`(rows, B)`, without the targets of the samples that have `missed (B,)` them."""
        return (1 - missed) * self._hard + self._constraints

    def is_met(self, residual: Tensor, weights: Tensor, share: Tensor | float = 1.0) -> Tensor:
        """Flags `(B,)`: whether all rows that have `weights` are within a `share` of tolerance."""
        tasks, tables = self.tasks, self._tables
        counted = torch.where(weights > 0, tasks.violation(residual), 0.0)
        tolerances = share * join([x[None] for x in self._settings[:2]], 0)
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
        hard = self.hard_weights(0 * self._one)
        counted, weighted = torch.where(self._given > 0, residual, 0.0), self._given * residual
        misses = self.tasks.squared_misses(counted, [True] * len(self.tasks.targets))
        success = torch.where(self.is_met(residual, hard), self._one, 0.0)
        rest = hard * self.tasks.violation(residual)
        return success, root(dot(weighted, weighted)), *root(misses), root(dot(rest, rest))

    def unmet_rows(self, q: Tensor) -> Tensor:
        """`(target rows, B)`: 1 for the hard rows of positions and rotations that are not met."""
        tasks, tolerances = self.tasks, self._settings[:2]
        lengths = tasks.lengths(torch.where(self._hard > 0, tasks.residual(q), 0.0))
        allowed = torch.where(self._tables.constant(tasks.is_angular), tolerances[1], tolerances[0])
        return ((lengths > allowed) & (self._hard > 0))[: tasks.target_rows].to(q.dtype)

    def soft_descent(self, q: Tensor, residual: Tensor, matrix: Tensor, missed: Tensor) -> Tensor:
        """Minus the soft cost's gradient `(nv, B)`."""
        descent = self._pull * self._pull * self._posture_error(q)
        if len(residual):
            weights = self._soft_weights(residual, missed)
            descent = descent + apply(transpose(matrix), weights * weights * residual)
        return descent

    def _meet(self, q: Tensor, weights: Tensor, steps: Tensor, share: Tensor) -> Tensors:
        """Lower the rows that have `weights` to a `share` of their tolerances.

        It gives `q`, its `r`, and `r` before. The damping is a factor times the rows' length.
        """
        tasks, tables, one = self.tasks, self._tables, self._one
        rows, columns = np.flatnonzero(~tasks.is_soft), tasks.moving_columns(self.data)
        start = tasks.residual(q)
        if not (len(rows) and len(columns)):
            return q, start, start
        own, is_equality = tables.take(weights, rows), tables.constant(~tasks.is_inequality[rows])

        def violation(weighted: Tensor) -> Tensor:
            return torch.where(is_equality | (weighted > 0), weighted, 0.0)

        def is_unmet(residual: Tensor) -> Tensor:
            return ~self.is_met(residual, weights, share)

        def iterate(values: Tensors) -> Tensors:
            q, kept, factor, is_stalled, left = values
            residual, matrix = tasks.linearised(q)
            residual = own * tables.take(residual, rows)
            matrix = own[:, None] * tables.take(tables.take(matrix, rows), columns, 1)
            lower, upper = (tables.take(x, columns) for x in self.bounds.room(q))
            error = violation(residual)
            cost = dot(error, error)

            # A straight arm has no gradient towards a target that comes nearer. So where the steps
            # stall, try a nudge that the rows do not feel at first order.
            aim = tables.take(self.bounds.to_the_middle(q), columns)
            aim = aim + tables.constant(0.5 * np.cos(columns**2))
            is_nudged = (is_stalled > 0) & (matrix.abs().sum(0) > 1e-6)
            nudge = torch.where(is_nudged, clip(_NUDGE * aim, lower, upper), 0.0)
            wanted = residual - is_stalled * error - apply(matrix, nudge)
            damping = torch.where(is_stalled > 0, _NUDGE_DAMPING, factor) * cost.sqrt()
            step = nudge + bounded_step(
                matrix, wanted, is_equality, damping + _LEAST_DAMPING, lower - nudge, upper - nudge
            )

            moved = self._stepped(q, tables.add_up(step, columns, self.data.model.constants.nv))
            after = tasks.residual(moved)
            reached = violation(own * tables.take(after, rows))
            predicted = violation(residual - apply(matrix, step))
            gain, expected = (dot(error - x, error + x) for x in (reached, predicted))
            # A step that is NaN compares as false, so it is dropped and the damping rises.
            is_kept = gain > 2 * _LEAST_NUDGE_GAIN * is_stalled * cost.sqrt()
            factor = torch.where(is_stalled > 0, _FIRST_DAMPING, _adapted(factor, gain, expected))
            stalls = expected.abs() <= self._rounding(1e-7, 1e-16) * cost
            stalls = (stalls | (factor > _STALLED_FACTOR)) & (is_stalled == 0)
            goes_on = torch.where(is_kept, is_unmet(after), is_stalled == 0)
            return (
                torch.where(is_kept, moved, q),
                torch.where(is_kept, after, kept),
                factor,
                torch.where(stalls, one, 0.0),
                torch.where(goes_on, left - 1, 0.0),
            )

        first = (q, start, _FIRST_DAMPING * one, 0 * one, torch.where(is_unmet(start), steps, 0.0))
        return *self._control.while_loop(lambda x: x[4] > 0, iterate, first, MAX_STEPS)[:2], start

    def _soft_step(self, q: Tensor, missed: Tensor, damping: Tensor) -> Tensors:
        """The next `q`, the hard rows' forces, the cost now, the gain expected, and the length."""
        tasks, tables = self.tasks, self._tables
        residual, matrix = tasks.linearised(q)
        weights, hessian = (
            self._soft_weights(residual, missed),
            tables.zeros(*[len(self._pull)] * 2),
        )
        if tasks.target_rows:
            hessian = gram((weights[:, None] * matrix)[: tasks.target_rows])
        hessian = with_diagonal(hessian, self._pull * self._pull)
        descent = self.soft_descent(q, residual, matrix, missed)
        largest = join([weights, self._pull, self._one[None] * 1e-6], 0).amax(0)
        stiffness = self._rounding(50.0, 3e3) * largest * self.hard_weights(missed)
        rows = np.flatnonzero(~tasks.is_soft)
        springs = Springs(
            tables.take(stiffness[:, None] * matrix, rows),
            tables.take(stiffness * residual, rows),
            tasks.is_inequality[rows],
        )
        damping = damping * dot(descent, descent).sqrt() + _LEAST_DAMPING * largest * largest
        step, forces = quadratic_program(
            tables,
            with_diagonal(hessian, damping),
            descent,
            springs,
            self.bounds.room(q),
            _GUESSES,
            _STIFFENINGS,
        )
        length = step.abs().amax(0)
        step = step * (_LONGEST_SOFT_STEP / length).clamp(max=1)
        forces = stiffness * tables.add_up(forces, rows, tasks.rows)
        before = self._soft_cost(q, residual, missed) + dot(forces, residual)
        expected = dot(step, descent - 0.5 * apply(hessian, step)) + dot(
            forces, apply(matrix, step)
        )
        return self._stepped(q, step), forces, before, expected, length

    def _soft_weights(self, residual: Tensor, missed: Tensor) -> Tensor:
        """With these, least squares has the soft cost's gradient."""
        weighted = self._hard * residual
        length = torch.where(missed > 0, dot(weighted, weighted), 1.0).clamp(min=1e-24).sqrt()
        return self._soft + missed * self._hard * length.rsqrt()

    def _soft_cost(self, q: Tensor, residual: Tensor, missed: Tensor) -> Tensor:
        hard = self._hard * residual
        soft = join([self._soft * residual, self._pull * self._posture_error(q)], 0)
        return missed * root(dot(hard, hard)) + 0.5 * dot(soft, soft)

    def _posture_error(self, q: Tensor) -> Tensor:
        return self._posture.error(q) if self._posture else self._pull

    def _stepped(self, q: Tensor, step: Tensor) -> Tensor:
        return self.bounds.within(stepped(self.data, q, step))

    def _rounding(self, single: float, double: float) -> Tensor:
        return by_precision(self._positive, single, double)


def _adapted(factor: Tensor, gain: Tensor, expected: Tensor) -> Tensor:
    """Less damping after a step that gained what was expected, and more after a poor one."""
    is_fair, is_good = (gain > 0) & (gain > 0.25 * expected), gain > 0.75 * expected
    lowered = (0.25 * factor).clamp(min=_LEAST_FACTOR)
    return torch.where(is_fair, torch.where(is_good, lowered, factor), 4 * factor)
