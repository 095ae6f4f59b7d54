"""Rigid transforms."""

from typing import Any

import numpy as np
from typing_extensions import Self

from torchrbd.api.configuration import pose_error
from torchrbd.compat.pinocchio.arrays import (
    RANDOM,
    Values,
    blocks,
    cloned,
    hat,
    joined,
    lift,
    product,
    shaped,
    times,
    transposed,
)
from torchrbd.compat.pinocchio.free_body import exponential
from torchrbd.compat.pinocchio.quaternion import Quaternion
from torchrbd.compat.pinocchio.value import PRECISION, Value, part

_IDENTITY, _ZERO = np.eye(4), np.zeros((3, 3))


class SE3(Value):
    """The pose of a child frame in its parent: a matrix `(..., 4, 4)`, with translations in m."""

    _SHAPE = (4, 4)
    rotation = part(slice(3), slice(3), shape=(3, 3), doc="`(..., 3, 3)`: child to parent axes.")
    translation = part(slice(3), 3, shape=(3,), doc="`(..., 3)`: the origin in the parent, in m.")

    def __init__(self, rotation: Any = 1, translation: Any = None) -> None:
        """From a matrix or a `Quaternion` and a translation, or from one homogeneous matrix.

        A lone integer gives the identity.
        """
        if translation is None:
            self._hold(_IDENTITY if isinstance(rotation, int) else rotation)
        else:
            is_quaternion = hasattr(rotation, "coeffs")
            turn = shaped("rotation", rotation.matrix() if is_quaternion else rotation, 3, 3)
            self._hold(_matrix(turn, shaped("translation", translation, 3)))

    @classmethod
    def Identity(cls) -> Self:
        """The pose of a frame that coincides with its parent."""
        return cls()

    @classmethod
    def Random(cls) -> Self:
        """A uniform rotation, and a translation within ±1 m along each axis."""
        return cls(Quaternion(RANDOM.normal(size=4)).normalized(), RANDOM.uniform(-1, 1, 3))

    @classmethod
    def Interpolate(cls, A: Self, B: Self, alpha: Values) -> Self:
        """The pose a share `alpha` of the way from `A` to `B`, along a screw."""
        _, (start, end, share) = lift(A._array, B._array, shaped("alpha", alpha))
        step = share[..., None] * pose_error(start, end, "local")
        return cls._of(product(start, XYZQUATToSE3(exponential(step))._array))

    def setIdentity(self) -> None:
        """Become `Identity`, in place."""
        self._write((), _IDENTITY, 4, 4)

    def setRandom(self) -> None:
        """Become a `Random` pose, in place."""
        self._write((), self.Random()._array, 4, 4)

    def isIdentity(self, prec: float = PRECISION) -> bool:
        """Whether every entry of every sample is within `prec` of the identity's."""
        _, (matrix, identity) = lift(self._array, _IDENTITY)
        return bool((abs(matrix - identity) <= prec).all())

    def toHomogeneousMatrix(self) -> Values:
        """A copy of the matrix `(..., 4, 4)`."""
        return cloned(self._array)

    def toActionMatrix(self) -> Values:
        """The matrix `(..., 6, 6)` of `act` on motions."""
        rotation = self.rotation
        return blocks(rotation, hat(self.translation) @ rotation, _ZERO, rotation)

    def toActionMatrixInverse(self) -> Values:
        """The matrix `(..., 6, 6)` of `actInv` on motions."""
        back = transposed(self.rotation)
        return blocks(back, -back @ hat(self.translation), _ZERO, back)

    def toDualActionMatrix(self) -> Values:
        """The matrix `(..., 6, 6)` of `act` on forces."""
        return transposed(self.toActionMatrixInverse())

    def inverse(self) -> Self:
        """The pose of the parent in the child frame."""
        back = transposed((matrix := self._array)[..., :3, :3])
        return self._of(_matrix(back, -times(back, matrix[..., :3, 3])))

    def act(self, other: Any) -> Any:
        """An `SE3`, `Motion`, `Force`, `Inertia` or point of the child frame, in the parent."""
        if isinstance(other, SE3):
            return self._of(product(self._array, other._array))
        if isinstance(other, Value):
            return other.se3Action(self)  # type: ignore[attr-defined]
        _, (pose, point) = lift(self._array, shaped("A point", other, 3))
        return times(pose[..., :3, :3], point) + pose[..., :3, 3]

    def actInv(self, other: Any) -> Any:
        """The same of the parent, in the child frame."""
        return self.inverse().act(other)

    __mul__ = act
    __invert__ = inverse
    action = property(toActionMatrix)
    actionInverse = property(toActionMatrixInverse)
    dualAction = property(toDualActionMatrix)
    homogeneous = np = property(toHomogeneousMatrix)


def SE3ToXYZQUAT(M: SE3) -> Values:
    """`(..., 7)`: the translation, then the quaternion as xyzw."""
    return joined([M.translation, Quaternion(M.rotation).coeffs()], -1)


def SE3ToXYZQUATtuple(M: SE3) -> tuple[float, ...]:
    """`SE3ToXYZQUAT` of one pose, as seven numbers."""
    return tuple(SE3ToXYZQUAT(M).tolist())


def XYZQUATToSE3(xyzquat: Values) -> SE3:
    """The inverse of `SE3ToXYZQUAT`."""
    numbers = shaped("xyzquat", xyzquat, 7)
    return SE3._of(_matrix(Quaternion._of(numbers[..., 3:]).matrix(), numbers[..., :3]))


def _matrix(rotation: Values, translation: Values) -> Values:
    if type(rotation) is type(translation) is np.ndarray and rotation.ndim + translation.ndim == 3:
        matrix = _IDENTITY.copy()  # much quicker for one pose
        matrix[:3, :3], matrix[:3, 3] = rotation, translation
        return matrix
    return blocks(rotation, translation[..., None], _IDENTITY[3:, :3], _IDENTITY[3:, 3:])
