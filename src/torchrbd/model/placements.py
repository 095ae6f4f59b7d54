"""Constant 4×4 transforms, worked out once at load."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torchrbd.model.description import ZERO, Joint, Matrix, Vector
from torchrbd.spatial.pose import rows_from_xyzw

_ROUNDING_NOISE, _ROTATION_TOLERANCE = 1e-15, 1e-5


def snapped(rotation: NDArray[np.float64]) -> NDArray[np.float64]:
    """A rotation with `cos(π/2) = 6e-17` as zero, so that it folds. `cos(1.5708)` is kept."""
    whole = np.round(rotation)
    return np.where(np.abs(rotation - whole) < _ROUNDING_NOISE, whole, rotation) + 0.0


def translation(shift: ArrayLike) -> NDArray[np.float64]:
    pose = np.eye(4)
    pose[:3, 3] = shift
    return pose


def unit(direction: Vector) -> Vector:
    length = math.hypot(*direction)
    return tuple(entry / length + 0.0 for entry in direction)


def as_tuples(matrix: NDArray[np.float64]) -> Matrix:
    return tuple(map(tuple, matrix.tolist()))


def pose_from_rpy(shift: Vector, rpy: Vector) -> NDArray[np.float64]:
    """The transform that turns by roll, pitch and yaw (radians) about the fixed x, y and z axes."""
    sr, sp, sy = map(math.sin, rpy)
    cr, cp, cy = map(math.cos, rpy)
    rows = (
        (cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr),
        (sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr),
        (-sp, cp * sr, cp * cr),
    )
    pose = translation(shift)
    pose[:3, :3] = snapped(np.array(rows))
    return pose


def rpy_of(pose: NDArray[np.float64]) -> Vector:
    """The inverse of `pose_from_rpy`. Undoing the yaw first keeps it exact at a pitch of ±π/2."""
    yaw = math.atan2(pose[1, 0], pose[0, 0])
    rest = pose_from_rpy(ZERO, (0.0, 0.0, yaw)).T @ pose
    return math.atan2(-rest[1, 2], rest[1, 1]), math.atan2(-rest[2, 0], rest[0, 0]), yaw


def is_rigid(pose: NDArray[np.float64]) -> bool:
    """Whether a 4×4 matrix is a rotation and a translation, to single precision."""
    rotation = pose[:3, :3]
    faults = (np.abs(rotation @ rotation.T - np.eye(3)), np.abs(pose[3] - (0, 0, 0, 1)))
    return bool(max(x.max() for x in faults) <= _ROTATION_TOLERANCE and np.linalg.det(rotation) > 0)


def pose_from_xyzw(shift: Vector, xyzw: Vector) -> NDArray[np.float64]:
    """The transform that turns by a quaternion of any length but zero."""
    pose, (x, y, z, w) = translation(shift), unit(xyzw)
    pose[:3, :3] = snapped(np.array(rows_from_xyzw(x, y, z, w, 2.0)))
    return pose


def joint_motion(joint: Joint, position: Vector) -> NDArray[np.float64]:
    """The transform across a joint at a position, with any quaternion as xyzw."""
    if joint.nq > 1:
        return pose_from_xyzw(position[:-4] or ZERO, position[-4:])
    travel, axis = position[0] - joint.neutral[0], np.array(joint.axis)
    if joint.kind == "prismatic":
        return translation(travel * axis)
    return pose_from_xyzw(ZERO, (*(np.sin(travel / 2) * axis), np.cos(travel / 2)))


def axis_alignment(axis: Vector) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A frame in which a unit axis lies along a coordinate axis, and the axis in that frame."""
    turn, z = np.eye(4), snapped(np.array(axis, dtype=float))
    if np.count_nonzero(z) == 1:
        return turn, np.sign(z)
    y = np.cross(z, np.eye(3)[np.argmin(np.abs(z))])
    y /= np.linalg.norm(y)
    turn[:3, :3] = np.column_stack([np.cross(y, z), y, z])
    return turn, np.array([0.0, 0.0, 1.0])
