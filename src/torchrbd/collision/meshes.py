"""A mesh that a user passes, as a file or as a `trimesh.Trimesh`."""

import os
import re
from typing import Any

import numpy as np

from torchrbd.errors import ArgumentError
from torchrbd.io.geometry import read_mesh
from torchrbd.io.geometry.meshes import check_triangles


def as_mesh(given: object) -> Any:
    """The checked `trimesh.Trimesh`, or None if `given` is neither a mesh nor a path."""
    if isinstance(given, str) and re.match(r"[a-zA-Z][\w+.-]+://", given):
        raise ArgumentError(
            f"{given!r} is an address, and those are looked up only in a robot's file. Pass the "
            "mesh's path."
        )
    if isinstance(given, str | os.PathLike):
        return read_mesh(given)
    triangles = getattr(given, "triangles", None)
    if not isinstance(triangles, np.ndarray) or not hasattr(given, "faces"):
        return None
    check_triangles(len(triangles), "The mesh")
    if not len(triangles) or not np.isfinite(triangles).all():
        raise ArgumentError("The mesh must have triangles, and their corners must be finite.")
    return given
