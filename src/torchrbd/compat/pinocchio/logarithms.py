"""Exponentials and logarithms, with their Jacobians."""

import math
from numbers import Real
from typing import Any

import numpy as np

from torchrbd.api.kinematic_derivatives import integrate_derivatives
from torchrbd.compat.pinocchio.arrays import (
    Values,
    hat,
    inverted,
    joined,
    lift,
    product,
    shaped,
    transposed,
)
from torchrbd.compat.pinocchio.free_body import (
    AT_ORIGIN,
    FREE_BODY,
    exponential,
    logarithm,
    quaternion_of,
    rotation_vector,
)
from torchrbd.compat.pinocchio.placement import SE3, XYZQUATToSE3
from torchrbd.compat.pinocchio.quaternion import Quaternion
from torchrbd.compat.pinocchio.vectors import Motion


def skew(u: Values) -> Values:
    """The matrix `(..., 3, 3)` of the cross product with `u`."""
    return hat(shaped("u", u, 3))


def unSkew(M: Values) -> Values:
    """The vector `(..., 3)` whose `skew` is the antisymmetric part of `M`."""
    matrix = shaped("M", M, 3, 3)
    return 0.5 * (matrix - transposed(matrix))[..., [2, 0, 1], [1, 2, 0]]


def skewSquare(u: Values, v: Values) -> Values:
    """`skew(u) @ skew(v)`."""
    return product(skew(u), skew(v))


def exp6_quat(v: Motion | Values) -> Values:
    """`exp6` as `(..., 7)`: a translation, then a quaternion as xyzw."""
    return exponential(Motion(v).vector)


def exp6(v: Motion | Values) -> SE3:
    """The pose that a velocity leads to in unit time."""
    return XYZQUATToSE3(exp6_quat(v))


def exp3(w: Values) -> Values:
    """The matrix `(..., 3, 3)` of a rotation vector in rad."""
    return exp6(_spin(w)).rotation


def exp3_quat(w: Values) -> Values:
    """`exp3` as `(..., 4)`, in the order xyzw."""
    return quaternion_of(shaped("w", w, 3))


def log6(M: SE3 | Values) -> Motion:
    """The velocity that leads to a pose in unit time, turning by at most π."""
    return Motion._of(logarithm((M if isinstance(M, SE3) else SE3(M))._array))


def log6_quat(q: Values) -> Motion:
    """`log6` of `(..., 7)`: a translation, then a quaternion as xyzw."""
    return log6(XYZQUATToSE3(q))


def log3(R: Values) -> Values:
    """The rotation vector `(..., 3)` in rad of a matrix, a `Quaternion` or its four numbers."""
    is_matrix = not hasattr(R, "coeffs") and np.shape(R)[-1:] == (3,)
    return rotation_vector(shaped("R", R, 3, 3) if is_matrix else Quaternion(R).matrix())


def Jexp6(v: Motion | Values) -> Values:
    """The right Jacobian `(..., 6, 6)`: `exp6(v + d)` is about `exp6(v) * exp6(J d)`."""
    return integrate_derivatives(FREE_BODY, *lift(AT_ORIGIN, Motion(v).vector)[1])[1]


def Jexp3(w: Values) -> Values:
    """The same `(..., 3, 3)` for `exp3`."""
    return Jexp6(_spin(w))[..., 3:, 3:]


def Jlog6(M: SE3) -> Values:
    """The derivative `(..., 6, 6)` of `log6(M * exp6(v))` by `v`, at zero."""
    return inverted(Jexp6(log6(M)))


def Jlog3(R: Values) -> Values:
    """The same `(..., 3, 3)` for `log3`."""
    return Jlog6(SE3(R, np.zeros(3)))[..., 3:, 3:]


def exp(x: Any) -> Any:
    """`exp6` of a `Motion` or six numbers, `exp3` of three, and `math.exp` of one."""
    if isinstance(x, Real):
        return math.exp(x)
    return (
        exp6(x)
        if isinstance(x, Motion) or np.shape(x) == (6, 1) or np.shape(x)[-1:] == (6,)
        else exp3(x)
    )


def log(x: Any) -> Any:
    """`log6` of an `SE3` or a 4×4 matrix, `log3` of a 3×3 one, and `math.log` of a number."""
    if isinstance(x, Real):
        return math.log(x)
    return log6(x) if isinstance(x, SE3) or np.shape(x)[-2:] == (4, 4) else log3(x)


def _spin(w: Values) -> Values:
    return joined([np.zeros(3), shaped("w", w, 3)], -1)
