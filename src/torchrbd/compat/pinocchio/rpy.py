"""`pinocchio.rpy`: roll, pitch and yaw in rad, about the fixed x, y and z axes in that order."""

from typing import Any

import numpy as np

from torchrbd.compat.pinocchio.arrays import (
    Values,
    cross,
    inverted,
    lift,
    shaped,
    stacked,
    times,
    transposed,
)
from torchrbd.compat.pinocchio.enums import ReferenceFrame, reference_name
from torchrbd.compat.pinocchio.quaternion import AngleAxis
from torchrbd.errors import check_choice

__all__ = [
    "computeRpyJacobian",
    "computeRpyJacobianInverse",
    "computeRpyJacobianTimeDerivative",
    "matrixToRpy",
    "rotate",
    "rpyToMatrix",
]
_EYE = np.eye(3)


def rotate(axis: str, ang: Values) -> Values:
    """The rotation `(..., 3, 3)` about `"x"`, `"y"` or `"z"`."""
    check_choice("axis", axis, ("x", "y", "z"))
    return AngleAxis(ang, _EYE["xyz".index(axis)]).matrix()


def rpyToMatrix(roll: Values, pitch: Values = None, yaw: Values = None) -> Values:
    """The rotation `(..., 3, 3)`, from three angles or from one vector of them."""
    angles = _split(roll) if pitch is None else (roll, pitch, yaw)
    _, (x, y, z) = lift(*map(rotate, "xyz", angles))
    return z @ y @ x


def matrixToRpy(R: Values) -> Values:
    """`(..., 3)`, with a pitch within ±π/2."""
    xp, (matrix,) = lift(shaped("R", R, 3, 3))
    yaw = xp.arctan2(matrix[..., 1, 0], matrix[..., 0, 0])
    rest = rotate("z", -yaw) @ matrix
    # Away from gimbal lock, the matrix's own zeros decide between π and -π.
    is_free = (abs(matrix[..., 2, 0]) < 0.5)[..., None]
    row = xp.where(is_free, matrix[..., 2, 1:], xp.stack([-rest[..., 1, 2], rest[..., 1, 1]], -1))
    roll = xp.arctan2(row[..., 0] + 1e-30 * yaw, row[..., 1])  # Pinocchio's ±π has the yaw's sign
    pitch = xp.arctan2(-rest[..., 2, 0], rest[..., 0, 0])
    return xp.stack([roll, pitch, yaw], -1)


def computeRpyJacobian(rpy: Values, reference_frame: Any = ReferenceFrame.LOCAL) -> Values:
    """The matrix `(..., 3, 3)` from the angles' rates to the angular velocity."""
    _, pitch, yaw = _split(rpy)
    matrix = transposed(
        stacked([rpyToMatrix(0.0, pitch, yaw)[..., 0], rotate("z", yaw)[..., 1], _EYE[2]], 1)
    )
    return (
        transposed(rpyToMatrix(rpy)) @ matrix
        if reference_name(reference_frame) == "local"
        else matrix
    )


def computeRpyJacobianInverse(rpy: Values, reference_frame: Any = ReferenceFrame.LOCAL) -> Values:
    """The inverse of `computeRpyJacobian`."""
    return inverted(computeRpyJacobian(rpy, reference_frame))


def computeRpyJacobianTimeDerivative(
    rpy: Values, rpydot: Values, reference_frame: Any = ReferenceFrame.LOCAL
) -> Values:
    """The rate of `computeRpyJacobian`. Each axis turns with the rotations that carry it."""
    _, (matrix, rates) = lift(computeRpyJacobian(rpy, reference_frame), shaped("rpydot", rpydot, 3))
    carriers = np.triu(np.ones((3, 3)), 1) - (reference_name(reference_frame) == "local")
    spins = times(matrix[..., None, :, :], lift(carriers, rates)[1][0] * rates[..., None, :])
    return transposed(cross(spins, transposed(matrix)))


def _split(rpy: Values) -> list[Values]:
    angles = shaped("rpy", rpy, 3)
    return [angles[..., k] for k in range(3)]
