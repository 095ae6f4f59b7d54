"""Factors of small symmetric matrices: definite ones, and those whose rank differs by sample."""

import torch
from torch import Tensor

from torchrbd.spatial.algebra import apply, compose, dot, identity, join, mirror, outer, transpose


class SymmetricFactor:
    """`Lᵀ D L` of a positive-definite matrix `(..., n, n, B)`, without pivoting.

    The last coordinate is eliminated first, which fills in none of the zeros that a tree's
    branches leave in its mass matrix (Featherstone, section 6.5).
    """

    def __init__(self, matrix: Tensor) -> None:
        self._rows: list[Tensor] = []
        pivots: list[Tensor] = []
        for last in reversed(range(matrix.shape[-2])):
            column, pivot = matrix[..., :last, last, :], matrix[..., last : last + 1, last, :]
            row = column * pivot.reciprocal()
            matrix = matrix[..., :last, :last, :] - outer(row, column)
            self._rows.insert(0, row)
            pivots.insert(0, pivot)
        self.pivots = torch.cat(pivots, -2)
        """The diagonal of `D`, `(..., n, B)`."""

    def solve(self, vector: Tensor) -> Tensor:
        """`matrix⁻¹ vector` for `(..., n, B)`; extra leading axes are more right-hand sides."""
        reduced: list[Tensor] = []
        for row in reversed(self._rows):
            last = vector[..., -1:, :]
            vector = vector[..., :-1, :] - row * last
            reduced.insert(0, last)
        solution = vector
        inverses = self.pivots.reciprocal().split(1, -2)
        for row, value, inverse in zip(self._rows, reduced, inverses, strict=True):
            solution = join([solution, value * inverse - dot(row, solution).unsqueeze(-2)], -2)
        return solution


SINGLE_RESOLUTION, DOUBLE_RESOLUTION = 2e-6, 1e-12
"""In float32 and float64, the share of its scale below which a pivot is taken for rounding."""


class SemidefiniteFactor:
    """`L D Lᵀ` of a positive-semidefinite `(..., n, n, B)`, by diagonal pivoting (Higham, 1990).

    Each sample picks the largest diagonal entry relative to `scale (..., n, B)` as its next pivot,
    and stops at its own rank, which is at most `max_rank`, from 1 to `n`. A pivot below the share
    `floor` of its scale is taken for rounding in any dtype.
    """

    def __init__(self, matrix: Tensor, scale: Tensor, max_rank: int, floor: float = 0.0) -> None:
        self._matrix, scale = matrix, scale.detach()
        weights = torch.where(scale > 0, scale, 1.0).reciprocal()
        least = resolution(weights[..., :1, :], floor)
        columns, inverses, found_pivots = [], [], []
        for _ in range(max_rank):
            pick = _largest(diagonal(matrix).detach() * weights, least).to(matrix.dtype)
            column, found = apply(matrix, pick), pick.sum(-2, keepdim=True)
            inverse = found * (dot(pick, column).unsqueeze(-2) + (1 - found)).reciprocal()
            matrix = mirror(matrix - outer(column * inverse, column))
            columns.append((column * inverse).unsqueeze(-2))
            inverses.append(inverse)
            found_pivots.append(found)
        self._lower, self._inverses = join(columns, -2), join(inverses, -2)
        found = join(found_pivots, -2)
        self.rank = found.sum(-2)
        """`(..., B)`."""
        padding = identity(max_rank, matrix) * (1 - found).unsqueeze(-2)
        self._gram = SymmetricFactor(compose(transpose(self._lower), self._lower) + padding)

    def solve(self, vector: Tensor) -> Tensor:
        """The pseudo-inverse times `(..., n, B)`; extra leading axes are more right-hand sides."""
        first = self._estimate(vector)
        # LᵀL squares the spread of the scales. One refinement wins back the digits that costs.
        return first + self._estimate(vector - apply(self._matrix, first))

    def _estimate(self, vector: Tensor) -> Tensor:
        reduced = self._gram.solve(apply(transpose(self._lower), vector))
        return apply(self._lower, self._gram.solve(reduced * self._inverses))


def diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -3, -2).transpose(-2, -1)


def _largest(sizes: Tensor, least: Tensor) -> Tensor:
    """Flags `(..., n, B)`: the first of the largest sizes, or none unless it exceeds `least`."""
    best, wins = least, []
    for size in sizes.split(1, -2):
        wins.append(size > best)
        best = torch.where(wins[-1], size, best)
    flags, taken = [wins[-1]], wins[-1]
    for win in reversed(wins[:-1]):
        flags.insert(0, win & ~taken)
        taken = taken | win
    return join(flags, -2)


def resolution(positive: Tensor, floor: float = 0.0) -> Tensor:
    return by_precision(positive, max(SINGLE_RESOLUTION, floor), max(DOUBLE_RESOLUTION, floor))


def by_precision(positive: Tensor, single: float, double: float) -> Tensor:
    """One of two numbers, by the dtype of `positive`, which must be no constant."""
    # One graph serves both dtypes, so it has to find its precision by arithmetic.
    is_single = positive * (1 + 2.0**-30) == positive
    return torch.where(is_single, single, torch.full_like(positive, double))
