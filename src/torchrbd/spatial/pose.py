"""Rigid transforms of points."""

from typing import NamedTuple

from torch import Tensor

from torchrbd.spatial.algebra import apply, compose, identity, join, transpose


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
