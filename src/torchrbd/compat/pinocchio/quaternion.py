"""Rotations as quaternions, and as an angle about an axis."""

from typing import Any

import numpy as np
from typing_extensions import Self

from torchrbd.compat.pinocchio.arrays import (
    Values,
    cloned,
    cross,
    hat,
    joined,
    lift,
    shaped,
    times,
)
from torchrbd.compat.pinocchio.free_body import AT_ORIGIN, quaternion_of, rotation_vector
from torchrbd.compat.pinocchio.value import Value
from torchrbd.compat.uncovered import StandIn

_EYE = np.eye(3)


def _coefficient(place: int) -> Any:
    return property(
        lambda self: self._array[..., place][()], lambda self, x: self._write((place,), x)
    )


class Quaternion(Value):
    """Eigen's quaternion. Its `coeffs` are xyzw, but four separate numbers start with w."""

    _SHAPE = (4,)
    x, y, z, w = map(_coefficient, range(4))

    def __init__(self, *given: Any, **named: Any) -> None:
        """From `w, x, y, z`, a vector of four, a rotation matrix, an `AngleAxis` or two vectors."""
        given += tuple(named[x] for x in "wxyz" if x in named) or tuple(named.values())
        if len(given) == 4:
            self._hold(
                joined([shaped("A coefficient", x)[..., None] for x in (*given[1:], given[0])], -1)
            )
        elif len(given) == 2:
            self._hold(self.FromTwoVectors(*given))
        elif not given:
            self._hold(AT_ORIGIN[3:])
        elif hasattr(value := given[0], "coeffs"):  # ours, or eigenpy's
            self._hold(value.coeffs())
        elif hasattr(value, "angle") and hasattr(value, "axis"):
            xp, (half, axis) = lift(
                shaped("angle", value.angle)[..., None] / 2, shaped("axis", value.axis, 3)
            )
            self._hold(joined([xp.sin(half) * axis, xp.cos(half)], -1))
        else:
            self._hold(
                _from_matrix(shaped("R", value, 3, 3)) if np.shape(value)[-1:] == (3,) else value
            )

    @classmethod
    def Identity(cls) -> Self:
        """No rotation."""
        return cls()

    @classmethod
    def FromTwoVectors(cls, a: Values, b: Values) -> Self:
        """The shortest rotation from the direction of `a` to that of `b`."""
        xp, pair = lift(shaped("a", a, 3), shaped("b", b, 3))
        a, b = (x / _length(x) for x in pair)
        # Between opposite directions, any axis at a right angle serves.
        first, second = (cross(a, x) for x in _EYE[:2])
        middle = xp.where(
            _length(a + b) > 1e-8, a + b, xp.where(_length(first) > 0.5, first, second)
        )
        middle = middle / _length(middle)
        return cls._of(joined([cross(a, middle), (a * middle).sum(-1)[..., None]], -1))

    def setFromTwoVectors(self, a: Values, b: Values) -> Self:
        """Become `FromTwoVectors`, in place."""
        return self.assign(self.FromTwoVectors(a, b))

    def setIdentity(self) -> Self:
        """Become `Identity`, in place."""
        return self.assign(self.Identity())

    def assign(self, other: Any) -> Self:
        """Become another rotation, in place."""
        self._write((slice(4),), Quaternion(other)._array, 4)
        return self

    def coeffs(self) -> Values:
        """`(..., 4)`: x, y, z and w, as a view."""
        return self._array

    def vec(self) -> Values:
        """`(..., 3)`: x, y and z."""
        return cloned(self._array[..., :3])

    def matrix(self) -> Values:
        """The rotation matrix `(..., 3, 3)` of a unit quaternion."""
        _, (turn, w, eye) = lift(hat(self._array[..., :3]), self._array[..., 3:, None], _EYE)
        return eye + 2 * (w * turn + turn @ turn)

    toRotationMatrix = matrix

    def dot(self, other: Self) -> Values:
        """The sum of the products of the coefficients."""
        _, (a, b) = lift(self._array, self._like(other))
        return (a * b).sum(-1)

    def squaredNorm(self) -> Values:
        """The sum of the squares of the coefficients."""
        return self.dot(self)

    def norm(self) -> Values:
        """The root of `squaredNorm`."""
        return self.squaredNorm() ** 0.5

    def normalized(self) -> Self:
        """A copy of unit length."""
        return self._of(self._array / _length(self._array))

    def normalize(self) -> Self:
        """Become `normalized`, in place."""
        return self.assign(self.normalized())

    def conjugate(self) -> Self:
        """With x, y and z negated."""
        return self._of(joined([-self._array[..., :3], self._array[..., 3:]], -1))

    def inverse(self) -> Self:
        """The opposite rotation."""
        return self._of(self.conjugate()._array / _length(self._array) ** 2)

    def angularDistance(self, other: Self) -> Values:
        """The angle between two rotations, in rad."""
        xp, (between,) = lift((self * other.conjugate())._array)
        return 2 * xp.arctan2(_length(between[..., :3])[..., 0], abs(between[..., 3]))

    def slerp(self, t: Values, other: Self) -> Self:
        """The rotation a share `t` of the short way to `other`."""
        _, (way, share) = lift(rotation_vector((self.inverse() * other).matrix()), shaped("t", t))
        result: Self = self * self._of(quaternion_of(share[..., None] * way))
        return result

    def __mul__(self, other: Any) -> Any:
        """After another rotation, or applied to a vector `(..., 3)`."""
        if not isinstance(other, Quaternion):
            return times(self.matrix(), shaped("A vector", other, 3))
        _, (p, q) = lift(self._array, other._array)
        (a, s), (b, t) = (p[..., :3], p[..., 3:]), (q[..., :3], q[..., 3:])
        return self._of(
            joined([s * b + t * a + cross(a, b), s * t - (a * b).sum(-1)[..., None]], -1)
        )

    def __len__(self) -> int:
        return 4

    def __getitem__(self, place: int) -> Values:
        return self._array[..., range(4)[place]][()]

    def __setitem__(self, place: int, value: Values) -> None:
        self._write((place,), value)

    __abs__ = norm
    np = property(coeffs)


class AngleAxis(StandIn):
    """A rotation by `angle` in rad about the unit `axis`."""

    def __init__(self, angle: Any = 0.0, axis: Values = None) -> None:
        """From both, or from a rotation matrix or a `Quaternion`."""
        if axis is None and np.ndim(angle):
            vector = rotation_vector(Quaternion(angle).matrix())
            xp, (length, first) = lift(_length(vector), _EYE[0])
            angle, axis = (
                length[..., 0][()],
                xp.where(length > 0, vector / (length + (length == 0)), first),
            )
        self.angle, self.axis = angle, shaped("axis", _EYE[0] if axis is None else axis, 3)

    def matrix(self) -> Values:
        """The rotation matrix `(..., 3, 3)`."""
        return Quaternion(self).matrix()

    toRotationMatrix = matrix

    def inverse(self) -> "AngleAxis":
        """The opposite rotation."""
        return AngleAxis(-self.angle, self.axis)


def _length(vector: Values) -> Values:
    return (vector * vector).sum(-1)[..., None] ** 0.5


def _from_matrix(rotation: Values) -> Values:
    """With Eigen's sign: w is positive if the trace is, else the first largest diagonal's axis."""
    xp, (q, matrix) = lift(quaternion_of(rotation_vector(rotation)), rotation)
    x, y, z = (matrix[..., k, k] for k in range(3))
    axis = xp.where(z > xp.maximum(x, y), q[..., 2], xp.where(y > x, q[..., 1], q[..., 0]))
    return xp.where(((x + y + z <= 0) & (axis < 0))[..., None], -q, q)
