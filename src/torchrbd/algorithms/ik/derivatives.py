"""What the derivatives of an answer are made from: the conditions that it meets."""

import torch
from torch import Tensor

from torchrbd.algorithms.ik.pose_problem import ALLOWED_INTRUSION, PoseProblem
from torchrbd.algorithms.ik.steps import damped_solve
from torchrbd.algorithms.ik.tasks import stepped
from torchrbd.spatial.algebra import apply, dot, transpose
from torchrbd.spatial.factors import resolution

_AT_A_BOUND = 1e-6  # a float32 answer may be judged in float64
_REFINEMENTS = 3


def conditions(
    problem: PoseProblem, q: Tensor, missed: Tensor, forces: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The active hard rows `c` and their `J`, the `balance`, and 1 for columns within their bounds.

    At an answer `c = 0`. With the right `forces (rows, B)`, so is the balance `(nv, B)` in those
    columns: the soft cost's descent, plus `Jᵀ forces`.
    """
    tasks, tables = problem.tasks, problem.data.tables
    residual, matrix = tasks.linearised(q)
    is_active = tables.constant(~tasks.is_inequality) | (residual > -0.25 * ALLOWED_INTRUSION)
    weights = torch.where(is_active, problem.hard_weights(missed), 0.0).detach()
    balance, rows = problem.soft_descent(q, residual, matrix, missed), weights[:, None] * matrix
    balance = balance + apply(transpose(rows), forces) if len(rows) else balance
    lower, upper = problem.bounds.room(q)
    is_free = (lower < -_AT_A_BOUND) & (upper > _AT_A_BOUND)
    return weights * residual, rows, balance, is_free.to(q.dtype)


def with_derivatives(problem: PoseProblem, q: Tensor, success: Tensor) -> Tensor:
    """The same `q`, whose derivative is the least change that keeps the hard rows met.

    It is zero without `success`. Soft tasks would need the exact Hessian, so they make it NaN.
    """
    tables = problem.data.tables
    residual, matrix, balance, free = conditions(
        problem, q, tables.zeros(), tables.zeros(problem.tasks.rows)
    )
    if problem.has_soft_tasks:
        total = residual.sum(0) + balance.sum(0)
        return q + (total - total.detach()).square().sqrt()
    matrix, change = (matrix * free).detach(), residual - residual.detach()
    size = dot(matrix, matrix).sum(0)
    damping, step = resolution(1 + size) * size + 1e-30, 0 * free
    for _ in range(_REFINEMENTS):
        step = step + damped_solve(matrix, change - apply(matrix, step), damping)
    moved = stepped(problem.data, q, torch.where(success > 0, step, 0.0))
    return q + (moved - moved.detach())
