"""The linear problems that give one step `d`, with `lower ≤ d ≤ upper` in each column."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.ik.tasks import with_diagonal
from torchrbd.control import Tensors, control_for
from torchrbd.model.tables import Tables
from torchrbd.spatial.algebra import apply, compose, mirror, transpose
from torchrbd.spatial.choices import clip
from torchrbd.spatial.factors import SymmetricFactor, diagonal, resolution

_RIGID = 1e18  # a spring that holds a column at its bound, and keeps the matrix's zeros in place


def damped_solve(matrix: Tensor, residual: Tensor, damping: Tensor) -> Tensor:
    """`(JᵀJ + λ)⁻¹ Jᵀ r`, which is also `Jᵀ (J Jᵀ + λ)⁻¹ r`: whichever system is smaller."""
    back, (rows, columns) = transpose(matrix), matrix.shape[:2]
    if rows < columns:
        return apply(back, SymmetricFactor(with_diagonal(gram(back), damping)).solve(residual))
    return SymmetricFactor(with_diagonal(gram(matrix), damping)).solve(apply(back, residual))


def gram(matrix: Tensor) -> Tensor:
    """`JᵀJ`."""
    return mirror(compose(transpose(matrix), matrix))


def bounded_step(
    matrix: Tensor,
    residual: Tensor,
    is_equality: Tensor,
    damping: Tensor,
    lower: Tensor,
    upper: Tensor,
) -> Tensor:
    """A quick step that lowers `|r - J d|`, from one or two `damped_solve`s.

    Joints that press on a bound stay there. If the first step carries others past theirs, or
    breaks an inequality, the second stops there, and lets the rest make up for it.
    """

    def solve(values: Tensors) -> Tensors:
        step, is_held, is_violated, _ = values
        held, rows = is_held > 0, is_equality | (is_violated > 0)
        fixed = torch.where(held, clip(step, lower, upper), 0.0)
        free = torch.where(rows[:, None], torch.where(held, 0.0, matrix), 0.0)
        left = torch.where(rows, residual - apply(matrix, fixed), 0.0)
        step = fixed + damped_solve(free, left, damping)
        crosses = ~held & ((step < lower) | (step > upper))
        breaks = ~rows & (residual > apply(matrix, step))
        again = crosses.any(0) | breaks.any(0)
        return step, *(x.to(step.dtype) for x in (held | crosses, rows | breaks, again))

    rows = is_equality | (residual > 0)
    descent = apply(transpose(matrix), torch.where(rows, residual, 0.0))
    held = ((lower >= 0) & (descent < 0)) | ((upper <= 0) & (descent > 0))
    first = (0 * descent, held.to(lower.dtype), rows.to(lower.dtype), torch.ones_like(damping))
    return clip(
        control_for(matrix).while_loop(lambda x: x[3] > 0, solve, first, 2)[0], lower, upper
    )


class Springs(NamedTuple):
    """Rows that add `½ |r - J d|²` to a cost. An inequality adds it only while it is positive."""

    matrix: Tensor
    residual: Tensor
    is_inequality: NDArray[np.bool_]


def quadratic_program(
    tables: Tables,
    hessian: Tensor,
    descent: Tensor,
    springs: Springs,
    bounds: tuple[Tensor, Tensor],
    guesses: int,
    stiffenings: int,
) -> tuple[Tensor, Tensor]:
    """The `d` that minimises `½ dᵀ H d - gᵀ d` with the `springs`, and their forces `(rows, B)`.

    It makes up to some `guesses` at the active bounds and inequalities (Hintermüller, Ito and
    Kunisch, 2002). Each of the `stiffenings` is a step of the method of multipliers, which
    turns the springs into constraints.
    """
    (J, residual, is_inequality), (lower, upper) = springs, bounds
    equal, unequal = np.flatnonzero(~is_inequality), np.flatnonzero(is_inequality)
    is_equality, one = tables.constant(~is_inequality), torch.ones_like(tables.zeros())
    hessian = hessian + gram(tables.take(J, equal)) if len(equal) else hessian

    def pull(forces: Tensor) -> Tensor:
        return descent + apply(transpose(J), forces) if len(J) else descent

    def solve(values: Tensors) -> Tensors:
        _, forces, side, _ = values
        active, matrix = is_equality | (forces > 0), hessian
        if len(unequal):
            matrix = matrix + gram(tables.take(torch.where(active[:, None], J, 0.0), unequal))
        # Rounding must not make a pivot negative.
        size = diagonal(matrix)
        matrix = with_diagonal(matrix, 0.25 * resolution(1 + size.sum(0)) * size)
        holds = torch.where(side != 0, _RIGID * one, 0.0)
        held_at = torch.where(side < 0, lower, torch.where(side > 0, upper, 0.0))
        factor, forces = SymmetricFactor(with_diagonal(matrix, holds)), 0 * residual
        for _ in range(1 + stiffenings):
            stretch = residual + torch.where(active, forces, 0.0)
            load = pull(torch.where(active, stretch, 0.0))
            step = factor.solve(load + holds * held_at)
            forces = stretch - apply(J, step)
        stays = side * (load - apply(matrix, step)) >= 0
        crossed = torch.where(step < lower, -one, torch.where(step > upper, one, 0.0))
        next_side = torch.where(side == 0, crossed, torch.where(stays, side, 0.0))
        changes = (next_side != side).any(0) | ((is_equality | (forces > 0)) != active).any(0)
        return step, forces, next_side, torch.where(changes, one, 0.0)

    load = pull(torch.where(is_equality | (residual > 0), residual, 0.0))
    side = torch.where((upper <= 0) & (load > 0), one, 0.0)
    side = torch.where((lower >= 0) & (load < 0), -one, side)
    step, forces, *_ = control_for(descent).while_loop(
        lambda x: x[3] > 0, solve, (0 * descent, residual, side, one), guesses
    )
    return clip(step, lower, upper), torch.where(is_equality | (forces > 0), forces, 0.0)
