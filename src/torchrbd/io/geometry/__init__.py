"""The visual and collision geometry of a robot's file, which no `Model` holds."""

from torchrbd.io.geometry.meshes import read_mesh
from torchrbd.io.geometry.reader import read_geometry
from torchrbd.io.geometry.records import Geometry, RobotGeometry

__all__ = ["Geometry", "RobotGeometry", "read_geometry", "read_mesh"]
