"""Small vectors `(..., n, B)` and matrices `(..., n, m, B)`, with samples last."""

from collections.abc import Sequence

import torch
from torch import Tensor


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-2)


def cross(a: Tensor, b: Tensor) -> Tensor:
    # By components, because torch.linalg.cross is not vectorised on a CPU.
    (ax, ay, az), (bx, by, bz) = a.unbind(-2), b.unbind(-2)
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -2)


def outer(a: Tensor, b: Tensor) -> Tensor:
    return a.unsqueeze(-2) * b.unsqueeze(-3)


def transpose(matrix: Tensor) -> Tensor:
    return matrix.transpose(-3, -2)


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    """The matrix-vector product."""
    return _sum_of_products(matrix.unbind(-2), vector.unsqueeze(-2).unbind(-3))


def compose(left: Tensor, right: Tensor) -> Tensor:
    """The matrix-matrix product."""
    return _sum_of_products(left.unsqueeze(-2).unbind(-3), right.unsqueeze(-4).unbind(-3))


def _sum_of_products(lefts: Sequence[Tensor], rights: Sequence[Tensor]) -> Tensor:
    total = lefts[0] * rights[0]
    for left, right in zip(lefts[1:], rights[1:], strict=True):
        total = torch.addcmul(total, left, right)
    return total


def identity(size: int, like: Tensor) -> Tensor:
    """The identity `(size, size, 1)`, with the dtype and device of `like`."""
    return torch.eye(size, dtype=like.dtype, device=like.device).unsqueeze(-1)


def skew(vector: Tensor) -> Tensor:
    """The matrix that takes the cross product with `vector` from the left."""
    return cross(identity(3, vector), vector.unsqueeze(-3))


def mirror(matrix: Tensor) -> Tensor:
    """A symmetric matrix from its upper triangle, so that a kernel computes only that half."""
    size = matrix.shape[-2]
    upper = torch.ones(size, size, dtype=torch.bool, device=matrix.device).triu()
    return torch.where(upper.unsqueeze(-1), matrix, transpose(matrix))


def join(parts: Sequence[Tensor], dim: int) -> Tensor:
    """Concatenate tensors of one rank along `dim`, broadcasting their other axes."""
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    for part in parts[1:]:
        shape = [new if old == 1 else old for old, new in zip(shape, part.shape, strict=True)]
    shape[dim] = -1
    return torch.cat([part.expand(shape) for part in parts], dim)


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
