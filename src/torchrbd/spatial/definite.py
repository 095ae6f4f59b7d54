"""Solve with a small positive-definite matrix."""

import torch
from torch import Tensor

from torchrbd.spatial.algebra import dot, join, outer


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
