"""Exponentials and logarithms of rotations and rigid motions. Quaternions are xyzw.

Near zero rotation every ratio is a series in the squared angle, so values keep their precision in
float32 and derivatives of any order are finite. The branch that is not taken gets a harmless
argument, since its NaN would reach the gradient.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchrbd.spatial.algebra import cross, dot, join

# Each series is exact in float64 up to its limit, beyond which the closed form cancels little.
_HALF_ANGLE_SQUARED_LIMIT = 0.25
_COSINE_REST = [(-1) ** k / math.factorial(2 * k + 2) for k in range(7)]
_SINE_REST = [(-1) ** k / math.factorial(2 * k + 3) for k in range(7)]
_TANGENT_SQUARED_LIMIT = 0.01
_DRIFT_SQUARED_LIMIT = 1e-3
_ARCTANGENT = [(-1) ** k / (2 * k + 1) for k in range(9)]


class RotationVector:
    """Axis times angle, `vector (..., 3, B)` in rad, with its exponential and its Jacobians."""

    def __init__(self, vector: Tensor) -> None:
        self.vector = vector
        square = 0.25 * _squared(vector)
        small = square < _HALF_ANGLE_SQUARED_LIMIT
        near, far = torch.where(small, square, 0.0), torch.where(small, 1.0, square)
        half = far.sqrt()
        cos, sinc = half.cos(), half.sin() / half
        # Of the half angle h: (1 - cos h) / h², (h - sin h) / h³, cos h and sin h / h.
        self._cos_rest = torch.where(small, _polynomial(_COSINE_REST, near), (1 - cos) / far)
        self._sin_rest = torch.where(small, _polynomial(_SINE_REST, near), (1 - sinc) / far)
        self._cos = torch.where(small, 1 - near * self._cos_rest, cos)
        self._sinc = torch.where(small, 1 - near * self._sin_rest, sinc)

    def quaternion(self) -> Tensor:
        """The unit quaternion `(..., 4, B)`."""
        return join([0.5 * self._sinc * self.vector, self._cos], -2)

    def jacobian(self, x: Tensor) -> Tensor:
        """SO(3)'s left Jacobian times `x`: the translation of the screw `exp(x, vector)`."""
        once = cross(self.vector, x)
        second = 0.25 * (self._cos_rest + self._sin_rest * self._cos)
        return x + 0.5 * self._sinc * self._sinc * once + second * cross(self.vector, once)

    def inverse_jacobian(self, x: Tensor) -> Tensor:
        """The inverse of `jacobian`, for less than a full turn."""
        once = cross(self.vector, x)
        return x - 0.5 * once + self._inverse_second() * cross(self.vector, once)

    def drift(self, spin: Tensor) -> Tensor:
        """The second derivative of `vector` at the constant angular velocity `spin`."""
        vector, rate, second = self.vector, self.inverse_jacobian(spin), self._inverse_second()
        square = _squared(vector)
        small = square < _DRIFT_SQUARED_LIMIT
        # Twice the derivative of `second` by the squared angle.
        slope = (0.25 - 3 * second + square * second * second) / torch.where(small, 1.0, square)
        slope = torch.where(small, 1 / 360 + square / 7560, slope)
        once, once_rate = cross(vector, spin), cross(rate, spin)
        return (
            second * (cross(rate, once) + cross(vector, once_rate))
            + slope * dot(vector, spin).unsqueeze(-2) * cross(vector, once)
            - 0.5 * once_rate
        )

    def _inverse_second(self) -> Tensor:
        return 0.25 * (self._cos_rest - self._sin_rest) / self._sinc


def log_quaternion(quaternion: Tensor) -> Tensor:
    """The rotation vector, at most π long, of a quaternion of any length but zero."""
    vector, w = with_positive_w(quaternion).split(3, -2)
    square = _squared(vector)
    small = square < _TANGENT_SQUARED_LIMIT * w * w
    inverse_w = torch.where(small, w, 1.0).reciprocal()
    tangent_squared = torch.where(small, square, 0.0) * inverse_w * inverse_w
    length = torch.where(small, 1.0, square).sqrt()
    series = inverse_w * _polynomial(_ARCTANGENT, tangent_squared)
    half_vector: Tensor = torch.where(small, series, torch.atan2(length, w) / length) * vector
    return 2 * half_vector


def log_rotation(rotation: Tensor) -> Tensor:
    """The rotation vector, at most π long, of a matrix `(..., 3, 3, B)`.

    Every row of `4 q qᵀ` is a multiple of the quaternion `q` and is linear in the matrix. The row
    with the largest diagonal is well conditioned at any angle (Shepperd's method).
    """
    xx, xy, xz, yx, yy, yz, zx, zy, zz = rotation.flatten(-3, -2).split(1, -2)
    rows = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    best, largest = torch.cat(rows[0], -2), rows[0][0]
    for place, row in enumerate(rows[1:], 1):
        better = row[place] > largest
        best = torch.where(better, torch.cat(row, -2), best)
        largest = torch.where(better, row[place], largest)
    return log_quaternion(best)


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """The product of two quaternions."""
    (a, s), (b, t) = left.split(3, -2), right.split(3, -2)
    return join([s * b + t * a + cross(a, b), s * t - dot(a, b).unsqueeze(-2)], -2)


def between(start: Tensor, end: Tensor) -> Tensor:
    """A quaternion, of no particular length, for the rotation `start⁻¹ end`."""
    w = dot(start, end).unsqueeze(-2)
    # `start⁻¹ start` has no vector part. Subtracting it first keeps small rotations accurate.
    change = end - torch.where(w < 0, -start, start)
    return join([multiply(conjugate(start), change)[..., :3, :], w], -2)


def conjugate(quaternion: Tensor) -> Tensor:
    vector, w = quaternion.split(3, -2)
    return join([-vector, w], -2)


def normalised(quaternion: Tensor) -> Tensor:
    return quaternion * _squared(quaternion).rsqrt()


def with_positive_w(quaternion: Tensor) -> Tensor:
    return torch.where(quaternion[..., 3:, :] < 0, -quaternion, quaternion)


def _squared(vector: Tensor) -> Tensor:
    return dot(vector, vector).unsqueeze(-2)


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    total = coefficients[-1] * x
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]
