"""Exponentials and logarithms, which scripts need for the error between two poses."""

from typing import Any

import numpy as np
import torch

from torchrbd.api.configuration import pose_error
from torchrbd.compat.pinocchio.arrays import Values, blocks, hat, lift, shaped
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.vectors import Motion


def skew(u: Values) -> Values:
    """The matrix `(..., 3, 3)` of the cross product with `u`."""
    medium, (vector,) = lift(shaped("u", u, 3))
    return medium.result(hat(vector))


def exp6(v: Motion | Values) -> SE3:
    """The pose that a velocity leads to in unit time."""
    medium, (twist,) = lift(Motion(v).vector)
    top = torch.cat([hat(twist[..., 3:]), twist[..., :3, None]], -1)
    generator = torch.nn.functional.pad(top, (0, 0, 0, 1)).contiguous()
    return SE3(medium.result(torch.linalg.matrix_exp(generator)))


def exp3(w: Values) -> Values:
    """The matrix `(..., 3, 3)` of a rotation vector in rad."""
    return exp6(Motion(np.zeros(3), w)).rotation


def log6(M: SE3 | Values) -> Motion:
    """The velocity that leads to a pose in unit time, turning by at most π."""
    medium, (pose, identity) = lift(SE3(M).homogeneous, np.eye(4))
    return Motion(medium.result(pose_error(identity, pose, "local")))


def log3(R: Values) -> Values:
    """The rotation vector `(..., 3)` of a matrix, in rad."""
    return log6(SE3(R, np.zeros(3))).angular


def Jlog6(M: SE3) -> Values:
    """The derivative `(..., 6, 6)` of `log6(M * exp6(v))` by `v`, at zero."""
    medium, (action, identity) = lift(log6(M).action, np.eye(6))
    # The corner of this exponential is the series of the right Jacobian, exact near zero too.
    zero = torch.zeros_like(identity)
    series = torch.linalg.matrix_exp(blocks(-action, identity, zero, zero))
    return medium.result(torch.linalg.inv(series[..., :6, 6:]))


def exp(x: Any) -> Any:
    """`exp6` of a `Motion` or six numbers, and `exp3` of three."""
    return exp6(x) if isinstance(x, Motion) or np.shape(x)[-1:] == (6,) else exp3(x)


def log(x: Any) -> Any:
    """`log6` of an `SE3` or a 4×4 matrix, and `log3` of a 3×3 one."""
    return log6(x) if isinstance(x, SE3) or np.shape(x)[-1:] == (4,) else log3(x)
