"""Pinocchio's enumerations, with its values."""

from enum import IntEnum, IntFlag
from typing import Any

from torchrbd.errors import ArgumentTypeError


class ReferenceFrame(IntEnum):
    WORLD = 0
    LOCAL = 1
    LOCAL_WORLD_ALIGNED = 2


class FrameType(IntFlag):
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
    POSITION = 0
    VELOCITY = 1
    ACCELERATION = 2


def reference_name(reference: Any) -> str:
    """torchrbd's name for a `ReferenceFrame`."""
    if not isinstance(reference, ReferenceFrame):
        raise ArgumentTypeError(f"reference_frame must be a ReferenceFrame, not {reference!r}.")
    return ("world", "local", "world_aligned")[reference]
