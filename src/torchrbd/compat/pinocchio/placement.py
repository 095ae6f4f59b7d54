"""Rigid transforms."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from torchrbd.compat.pinocchio import arrays
from torchrbd.compat.pinocchio.arrays import Medium, Values, blocks, hat, joined, lift, times
from torchrbd.compat.pinocchio.value import PRECISION, Value, part
from torchrbd.compat.pinocchio.vectors import Force, Motion
from torchrbd.spatial.pose import matrix_from_xyzw


class SE3(Value):
    """The pose of a child frame in its parent: a matrix `(..., 4, 4)`, with translations in m."""

    _SHAPE = (4, 4)
    rotation = part(slice(3), slice(3), shape=(3, 3), doc="`(..., 3, 3)`: child to parent axes.")
    translation = part(slice(3), 3, shape=(3,), doc="`(..., 3)`: the origin in the parent, in m.")

    def __init__(self, rotation: Any = 1, translation: Any = None) -> None:
        """From both parts, or from one homogeneous matrix. A lone integer gives the identity."""
        if translation is None:
            self._hold(np.eye(4) if isinstance(rotation, int) else rotation)
        else:
            medium = Medium([rotation, translation])
            turn = medium.copy("rotation", rotation, 3, 3)
            self._hold(medium.result(_matrix(turn, medium.copy("translation", translation, 3))))

    @classmethod
    def Identity(cls) -> Self:
        """The pose of a frame that coincides with its parent."""
        return cls()

    @classmethod
    def Random(cls) -> Self:
        """A uniform rotation, and a translation within ±1 m along each axis."""
        rotation = matrix_from_xyzw(torch.from_numpy(arrays.RANDOM.normal(size=(4, 1))))
        return cls(rotation[..., 0].numpy(), arrays.RANDOM.uniform(-1, 1, 3))

    def setIdentity(self) -> None:
        """Become `Identity`, in place."""
        self._write((), np.eye(4), 4, 4)

    def setRandom(self) -> None:
        """Become a `Random` pose, in place."""
        self._write((), self.Random()._array, 4, 4)

    def isIdentity(self, prec: float = PRECISION) -> bool:
        """Whether every entry of every sample is within `prec` of the identity's."""
        _, (matrix, identity) = lift(self._array, np.eye(4))
        return bool(((matrix - identity).abs() <= prec).all())

    @property
    def homogeneous(self) -> Values:
        """A copy of the matrix `(..., 4, 4)`."""
        return self.copy()._array

    def toActionMatrix(self) -> Values:
        """The matrix `(..., 6, 6)` of `act` on motions."""
        medium, (rotation, shift) = lift(self.rotation, self.translation)
        zero = torch.zeros_like(rotation)
        return medium.result(blocks(rotation, hat(shift) @ rotation, zero, rotation))

    def toActionMatrixInverse(self) -> Values:
        """The matrix `(..., 6, 6)` of `actInv` on motions."""
        return self.inverse().toActionMatrix()

    def toDualActionMatrix(self) -> Values:
        """The matrix `(..., 6, 6)` of `act` on forces."""
        return self.toActionMatrixInverse().swapaxes(-1, -2)

    def inverse(self) -> Self:
        """The pose of the parent in the child frame."""
        medium, (rotation, shift) = lift(self.rotation, self.translation)
        return self._of(medium.result(_matrix(rotation.mT, -times(rotation.mT, shift))))

    def act(self, other: Any) -> Any:
        """An `SE3`, `Motion`, `Force` or point `(..., 3)` of the child frame, in the parent."""
        if isinstance(other, SE3):
            medium, (left, right) = lift(self._array, other._array)
            return self._of(medium.result(left @ right))
        if isinstance(other, (Motion, Force)):
            matrix = self.action if isinstance(other, Motion) else self.dualAction
            medium, operands = lift(matrix, other._array)
            return other._of(medium.result(times(*operands)))
        medium = Medium([self._array, other])
        pose, point = medium.tensor(self._array), medium.copy("A point", other, 3)
        return medium.result(times(pose[..., :3, :3], point) + pose[..., :3, 3])

    def actInv(self, other: Any) -> Any:
        """An `SE3`, `Motion`, `Force` or point `(..., 3)` of the parent, in the child frame."""
        return self.inverse().act(other)

    __mul__ = act
    __invert__ = inverse
    action = property(toActionMatrix)
    actionInverse = property(toActionMatrixInverse)
    dualAction = property(toDualActionMatrix)
    np = homogeneous


def _matrix(rotation: Tensor, translation: Tensor) -> Tensor:
    last_row = torch.eye(4, dtype=rotation.dtype, device=rotation.device)[3]
    rows = [joined([rotation[..., i, :], translation[..., i, None]], -1) for i in range(3)]
    return torch.stack(torch.broadcast_tensors(*rows, last_row), -2)
