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
    (x, y, z), zero = vector.unbind(-2), torch.zeros_like(vector.select(-2, 0))
    return torch.unflatten(torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -2), -2, (3, 3))


def mirror(matrix: Tensor) -> Tensor:
    """A symmetric matrix from its upper triangle, so that a kernel computes only that half."""
    size = matrix.shape[-2]
    upper = torch.ones(size, size, dtype=torch.bool, device=matrix.device).triu()
    return torch.where(upper.unsqueeze(-1), matrix, transpose(matrix))


def join(parts: Sequence[Tensor], dim: int) -> Tensor:
    """Concatenate tensors of one rank along `dim`, broadcasting their other axes."""
    if len(parts) == 1:
        return parts[0]
    shapes = [list(part.shape) for part in parts]
    for shape in shapes:
        shape[dim] = -1
    common = shapes[0]
    for shape in shapes[1:]:
        common = [new if old == 1 else old for old, new in zip(common, shape, strict=True)]
    pairs = zip(parts, shapes, strict=True)
    return torch.cat([x if shape == common else x.expand(common) for x, shape in pairs], dim)
