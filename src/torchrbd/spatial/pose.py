"""Rigid transforms of points, and rotations from quaternions."""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from torchrbd.spatial.algebra import apply, compose, identity, join, transpose

Scalar = TypeVar("Scalar", float, Tensor)


class Pose(NamedTuple):
    """A child frame in a parent frame: `rotation (..., 3, 3, B)` and `translation (..., 3, B)`."""

    rotation: Tensor
    translation: Tensor

    @staticmethod
    def from_matrix(matrix: Tensor) -> "Pose":
        """From `(..., 4, 4, B)`. The last row is not read."""
        return Pose(matrix[..., :3, :3, :], matrix[..., :3, 3, :])

    def matrix(self) -> Tensor:
        """The homogeneous matrix `(..., 4, 4, B)`."""
        top = join([self.rotation, self.translation.unsqueeze(-2)], -2)
        return join([top, identity(4, top)[3:].expand(*top.shape[:-3], 1, 4, 1)], -3)

    def then(self, child: "Pose") -> "Pose":
        """The pose of `child`, which is given in this frame, in this frame's parent."""
        return Pose(compose(self.rotation, child.rotation), self.point(child.translation))

    def point(self, position: Tensor) -> Tensor:
        """A point `(..., 3, B)` of this frame, in the parent's coordinates."""
        return self.translation + apply(self.rotation, position)

    def inverse(self) -> "Pose":
        back = transpose(self.rotation)
        return Pose(back, -apply(back, self.translation))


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
