"""Rotations and poses from the numbers in a file, as plain tuples."""

import math

from torchrbd.model.description import Matrix, Vector

# Wide enough for the rounding in sin(pi), and far too narrow to turn 1.5708 into pi / 2.
_ROUNDING = 1e-15


def from_rpy(rpy: Vector) -> Matrix:
    """The 3x3 rotation by roll, pitch and yaw (radians) about the fixed x, y and z axes."""
    sr, sp, sy = map(math.sin, rpy)
    cr, cp, cy = map(math.cos, rpy)
    return _snapped(
        (cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr),
        (sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr),
        (-sp, cp * sr, cp * cr),
    )


def from_xyzw(quaternion: Vector) -> Matrix:
    """The 3x3 rotation of a quaternion of any length but zero."""
    x, y, z, w = unit(quaternion)
    return _snapped(
        (1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    )


def pose(rotation: Matrix, position: Vector) -> Matrix:
    """The 4x4 transform with this rotation and position."""
    rows = ((*row, entry) for row, entry in zip(rotation, position, strict=True))
    return (*rows, (0.0, 0.0, 0.0, 1.0))


def unit(direction: Vector) -> Vector:
    length = math.hypot(*direction)
    return tuple(entry / length + 0.0 for entry in direction)


def plane_axes(normal: Vector) -> tuple[Vector, Vector]:
    """Where the shortest turn from z to the unit `normal` takes x and y, as in MuJoCo."""
    x, y, z = normal
    half_way = (-y, x, 0.0, 1.0 + z) if x or y or z > 0 else (1.0, 0.0, 0.0, 0.0)
    first, second, _ = zip(*from_xyzw(half_way), strict=True)
    return first, second


def _snapped(*rows: Vector) -> Matrix:
    return tuple(
        tuple(float(round(x)) if abs(x - round(x)) <= _ROUNDING else x for x in row) for row in rows
    )
