"""Pinocchio's enumerations, with its values."""

from enum import IntEnum, IntFlag
from typing import Any

from torchrbd.errors import ArgumentTypeError


class ReferenceFrame(IntEnum):
    """Where a spatial vector is measured, and in which axes.

    `WORLD` is at the world's origin in its axes, and `LOCAL` at the frame's origin in its own.
    `LOCAL_WORLD_ALIGNED` is at the frame's origin in world axes.
    """

    WORLD = 0
    LOCAL = 1
    LOCAL_WORLD_ALIGNED = 2


class FrameType(IntFlag):
    """What a frame stands for. Types combine with `|`, to search among several."""

    OP_FRAME = 1
    JOINT = 2
    FIXED_JOINT = 4
    BODY = 8
    SENSOR = 16


class Convention(IntEnum):
    """The axes that Pinocchio computes in. Results are the same, but other fields are updated."""

    WORLD = 0
    LOCAL = 1


class KinematicLevel(IntEnum):
    """Up to which derivative `centerOfMass` reuses the last kinematics."""

    POSITION = 0
    VELOCITY = 1
    ACCELERATION = 2


class ArgumentPosition(IntEnum):
    """The argument by which a derivative is taken."""

    ARG0 = 0
    ARG1 = 1


class GeometryType(IntEnum):
    """Which of a file's shapes a `GeometryModel` holds."""

    VISUAL = 0
    COLLISION = 1


class ContactType(IntEnum):
    """Whether a constraint holds a point, or a whole frame."""

    CONTACT_3D = 0
    CONTACT_6D = 1


def reference_name(reference: Any) -> str:
    """torchrbd's name for a `ReferenceFrame`."""
    if not isinstance(reference, ReferenceFrame):
        raise ArgumentTypeError(f"reference_frame must be a ReferenceFrame, not {reference!r}.")
    return ("world", "local", "world_aligned")[reference]
