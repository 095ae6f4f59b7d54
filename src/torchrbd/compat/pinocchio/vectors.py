"""Spatial motions and forces `(..., 6)`, linear part first."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from typing_extensions import Self

from torchrbd.compat.pinocchio.arrays import (
    RANDOM,
    Values,
    blocks,
    hat,
    joined,
    lift,
    shaped,
    times,
)
from torchrbd.compat.pinocchio.value import PRECISION, Value, part
from torchrbd.errors import ArgumentTypeError


class _Vector(Value):
    _SHAPE = (6,)
    linear = part(slice(3), shape=(3,), doc="`(..., 3)`, at the frame's origin: in m/s, m/s² or N.")
    angular = part(slice(3, 6), shape=(3,), doc="`(..., 3)` in rad/s, rad/s² or N m.")
    vector = part(slice(6), shape=(6,), doc="`(..., 6)`: `linear`, then `angular`.")

    def __init__(self, linear: Any = None, angular: Any = None) -> None:
        """From both parts, or from one vector of six."""
        if angular is None:
            self._hold(np.zeros(6) if linear is None else linear)
        else:
            self._hold(joined([shaped("linear", linear, 3), shaped("angular", angular, 3)], -1))

    @classmethod
    def Zero(cls) -> Self:
        """Six zeros."""
        return cls()

    @classmethod
    def Random(cls) -> Self:
        """Six numbers, uniform within ±1."""
        return cls(RANDOM.uniform(-1, 1, 6))

    def setZero(self) -> None:
        """Become `Zero`, in place."""
        self.vector = np.zeros(6)

    def setRandom(self) -> None:
        """Become `Random`, in place."""
        self.vector = self.Random().vector

    def isZero(self, prec: float = PRECISION) -> bool:
        """Whether every entry of every sample is within `prec` of zero."""
        return bool((abs(self._array) <= prec).all())

    def dot(self, other: "_Vector") -> Values:
        """The power `(...)` of a force and a motion, in W."""
        if not isinstance(other, _Vector) or type(other) is type(self):
            raise ArgumentTypeError("dot goes between a Motion and a Force.")
        _, (a, b) = lift(self._array, other._array)
        return (a * b).sum(-1)

    def se3Action(self, placement: Any) -> Any:
        """This vector of the child frame of the `SE3` `placement`, in its parent."""
        matrix = placement.action if isinstance(self, Motion) else placement.dualAction
        return self._of(times(matrix, self._array))

    def se3ActionInverse(self, placement: Any) -> Any:
        """This vector of the parent of the `SE3` `placement`, in its child frame."""
        return placement.actInv(self)

    def __add__(self, other: Self) -> Self:
        _, (a, b) = lift(self._array, self._like(other))
        return self._of(a + b)

    def __iadd__(self, other: Self) -> Self:
        self.vector = (self + other).vector
        return self

    def __neg__(self) -> Self:
        return self._of(-self._array)

    def __sub__(self, other: Self) -> Self:
        return self + -other

    def __isub__(self, other: Self) -> Self:
        return self.__iadd__(-other)

    def __mul__(self, scale: Any) -> Self:
        """Times a number, or a tensor `(...)` with one per sample."""
        if isinstance(scale, Value) or (isinstance(scale, np.ndarray) and scale.ndim):
            raise ArgumentTypeError(f"A {type(self).__name__} scales by a number; see .vector.")
        _, (vector, factor) = lift(self._array, shaped("A factor", scale))
        return self._of(vector * factor[..., None])

    __rmul__ = __mul__

    def __truediv__(self, scale: Any) -> Self:
        return self.__mul__(1 / scale)

    np = vector


class Force(_Vector):
    """A force in N, and a torque in N m."""


class Motion(_Vector):
    """A velocity in m/s and rad/s, or an acceleration."""

    @property
    def action(self) -> Values:
        """The matrix `(..., 6, 6)` of `cross` on motions."""
        angular = hat(self.angular)
        return blocks(angular, hat(self.linear), np.zeros((3, 3)), angular)

    @property
    def dualAction(self) -> Values:
        """The matrix `(..., 6, 6)` of `cross` on forces."""
        return -self.action.swapaxes(-1, -2)

    def cross(self, other: Any) -> Any:
        """The rate of a `Motion` or a `Force` that is carried along at this velocity."""
        if not isinstance(other, _Vector):
            raise ArgumentTypeError(f"Expected a Motion or a Force, not {type(other).__name__}.")
        matrix = self.action if isinstance(other, Motion) else self.dualAction
        return other._of(times(matrix, other._array))

    __xor__ = cross


class StdVec_Force(list[Force]):
    """A list of forces that, like a C++ vector, keeps copies of what it is given."""

    def __init__(self, forces: Iterable[Force] = ()) -> None:
        super().__init__(map(Force, forces))

    def append(self, force: Force) -> None:
        """Add a copy of a force."""
        super().append(Force(force))

    def extend(self, forces: Iterable[Force]) -> None:
        """Add copies of some forces."""
        super().extend([Force(force) for force in forces])

    def __setitem__(self, index: Any, value: Any) -> None:
        copied: Any = StdVec_Force(value) if isinstance(index, slice) else Force(value)
        super().__setitem__(index, copied)

    def tolist(self) -> list[Force]:
        """The same forces in a plain list."""
        return list(self)
