"""The two moves of the search for one configuration: meet the hard rows, and lower the soft cost.

Both take Levenberg-Marquardt steps within the bounds.
"""

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.ik.pose_problem import PoseProblem
from torchrbd.algorithms.ik.steps import Springs, bounded_step, gram, quadratic_program
from torchrbd.algorithms.ik.tasks import with_diagonal
from torchrbd.control import Tensors, control_for
from torchrbd.spatial.algebra import apply, dot, join
from torchrbd.spatial.choices import clip

MAX_STEPS = 50_000
FIRST_DAMPING, _LEAST_FACTOR, _STALLED_FACTOR, _LEAST_DAMPING = 0.1, 2e-9, 1.6e5, 1e-12
_NUDGE, _NUDGE_DAMPING, _LEAST_NUDGE_GAIN = 0.05, 1e-3, 2e-6
_LONGEST_SOFT_STEP, _GUESSES, _STIFFENINGS = 0.5, 6, 2


def meet(problem: PoseProblem, q: Tensor, weights: Tensor, steps: Tensor, share: Tensor) -> Tensors:
    """Lower the rows that have `weights` to a `share` of their tolerances.

    It gives `q`, its `r`, and `r` before. The damping is a factor times the rows' length.
    """
    tasks, tables, one = problem.tasks, problem.data.tables, problem.one
    rows, columns = np.flatnonzero(~tasks.is_soft), tasks.moving_columns(problem.data)
    start = tasks.residual(q)
    if not (len(rows) and len(columns)):
        return q, start, start
    own, is_equality = tables.take(weights, rows), tables.constant(~tasks.is_inequality[rows])

    def violation(weighted: Tensor) -> Tensor:
        return torch.where(is_equality | (weighted > 0), weighted, 0.0)

    def is_unmet(residual: Tensor) -> Tensor:
        return ~problem.is_met(residual, weights, share)

    def iterate(values: Tensors) -> Tensors:
        q, kept, factor, is_stalled, left = values
        residual, matrix = tasks.linearised(q)
        residual = own * tables.take(residual, rows)
        matrix = own[:, None] * tables.take(tables.take(matrix, rows), columns, 1)
        lower, upper = (tables.take(x, columns) for x in problem.bounds.room(q))
        error = violation(residual)
        cost = dot(error, error)

        # A straight arm has no gradient towards a target that comes nearer. So where the steps
        # stall, try a nudge that the rows do not feel at first order.
        aim = tables.take(problem.bounds.to_the_middle(q), columns)
        aim = aim + tables.constant(0.5 * np.cos(columns**2))
        is_nudged = (is_stalled > 0) & (matrix.abs().sum(0) > 1e-6)
        nudge = torch.where(is_nudged, clip(_NUDGE * aim, lower, upper), 0.0)
        wanted = residual - is_stalled * error - apply(matrix, nudge)
        damping = torch.where(is_stalled > 0, _NUDGE_DAMPING, factor) * cost.sqrt()
        step = nudge + bounded_step(
            matrix, wanted, is_equality, damping + _LEAST_DAMPING, lower - nudge, upper - nudge
        )

        moved = problem.stepped(q, tables.add_up(step, columns, problem.data.model.constants.nv))
        after = tasks.residual(moved)
        reached = violation(own * tables.take(after, rows))
        predicted = violation(residual - apply(matrix, step))
        gain, expected = (dot(error - x, error + x) for x in (reached, predicted))
        # A step that is NaN compares as false, so it is dropped and the damping rises.
        is_kept = gain > 2 * _LEAST_NUDGE_GAIN * is_stalled * cost.sqrt()
        factor = torch.where(is_stalled > 0, FIRST_DAMPING, adapted(factor, gain, expected))
        stalls = expected.abs() <= problem.rounding(1e-7, 1e-16) * cost
        stalls = (stalls | (factor > _STALLED_FACTOR)) & (is_stalled == 0)
        goes_on = torch.where(is_kept, is_unmet(after), is_stalled == 0)
        return (
            torch.where(is_kept, moved, q),
            torch.where(is_kept, after, kept),
            factor,
            torch.where(stalls, one, 0.0),
            torch.where(goes_on, left - 1, 0.0),
        )

    first = (q, start, FIRST_DAMPING * one, 0 * one, torch.where(is_unmet(start), steps, 0.0))
    control = control_for(problem.data.q)
    q, residual, *_ = control.while_loop(lambda x: x[4] > 0, iterate, first, MAX_STEPS)
    return q, residual, start


def soft_step(problem: PoseProblem, q: Tensor, missed: Tensor, damping: Tensor) -> Tensors:
    """The next `q`, the hard rows' multipliers, the cost now, the gain expected, and the length.

    The hard rows act as stiff springs, so the code calls their multipliers `forces`.
    """
    tasks, tables = problem.tasks, problem.data.tables
    residual, matrix = tasks.linearised(q)
    weights, nv = problem.soft_weights(residual, missed), len(problem.pull)
    hessian = tables.zeros(nv, nv)
    if tasks.target_rows:
        hessian = gram((weights[:, None] * matrix)[: tasks.target_rows])
    hessian = with_diagonal(hessian, problem.pull * problem.pull)
    descent = problem.soft_descent(q, residual, matrix, missed)
    largest = join([weights, problem.pull, problem.one[None] * 1e-6], 0).amax(0)
    stiffness = problem.rounding(50.0, 3e3) * largest * problem.hard_weights(missed)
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
        problem.bounds.room(q),
        _GUESSES,
        _STIFFENINGS,
    )
    length = step.abs().amax(0)
    step = step * (_LONGEST_SOFT_STEP / length).clamp(max=1)
    forces = stiffness * tables.add_up(forces, rows, tasks.rows)
    before = problem.soft_cost(q, residual, missed) + dot(forces, residual)
    expected = dot(step, descent - 0.5 * apply(hessian, step)) + dot(forces, apply(matrix, step))
    return problem.stepped(q, step), forces, before, expected, length


def adapted(factor: Tensor, gain: Tensor, expected: Tensor) -> Tensor:
    """Less damping after a step that gained what was expected, and more after a poor one."""
    is_fair, is_good = (gain > 0) & (gain > 0.25 * expected), gain > 0.75 * expected
    lowered = (0.25 * factor).clamp(min=_LEAST_FACTOR)
    return torch.where(is_fair, torch.where(is_good, lowered, factor), 4 * factor)
