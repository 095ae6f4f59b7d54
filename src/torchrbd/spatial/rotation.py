"""Rotations."""

from typing import TypeVar

import torch
from torch import Tensor

Scalar = TypeVar("Scalar", float, Tensor)


def matrix_from_xyzw(quaternion: Tensor) -> Tensor:
    """The rotation `(..., 3, 3, B)` of a quaternion `(..., 4, B)` of any length but zero."""
    x, y, z, w = quaternion.unbind(-2)
    rows = rows_from_xyzw(x, y, z, w, 2 * (quaternion * quaternion).sum(-2).reciprocal())
    return torch.unflatten(torch.stack([entry for row in rows for entry in row], -2), -2, (3, 3))


def rows_from_xyzw(
    x: Scalar, y: Scalar, z: Scalar, w: Scalar, scale: Scalar
) -> tuple[tuple[Scalar, ...], ...]:
    """The rows of a quaternion's rotation. `scale` is 2 over its squared length."""
    sx, sy, sz = scale * x, scale * y, scale * z
    xx, yy, zz = sx * x, sy * y, sz * z
    xy, xz, yz = sx * y, sx * z, sy * z
    wx, wy, wz = sx * w, sy * w, sz * w
    return (
        (1 - yy - zz, xy - wz, xz + wy),
        (xy + wz, 1 - xx - zz, yz - wx),
        (xz - wy, yz + wx, 1 - xx - yy),
    )
