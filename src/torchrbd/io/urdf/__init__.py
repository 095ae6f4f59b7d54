"""The URDF reader."""

from torchrbd.io.urdf.robot import read

__all__ = ["read"]
