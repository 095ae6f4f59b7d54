"""Readers that turn a robot's file into a `Description`."""

from torchrbd.io.reader import read
from torchrbd.io.source import RobotSource

__all__ = ["RobotSource", "read"]
