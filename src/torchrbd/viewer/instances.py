"""Copies of one surface, which a browser draws in one go."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import ArgumentError, require

Floats = NDArray[np.float64]
Rgb = tuple[int, ...]
WORLD_FRAME = -1
MAX_COPIES = 500_000


@dataclass(frozen=True)
class Instances:
    """`n` copies of a mesh in each environment. Leading dimensions broadcast against the batch.

    Attributes:
        mesh: A `trimesh.Trimesh`.
        frames: `(n,)`, the number of the frame that carries each, or `WORLD_FRAME`.
        poses: `(..., n, 4, 4)` in those frames.
        scales: `(..., n, 3)`. A copy whose scales are all zero is left out.
    """

    mesh: Any
    frames: NDArray[np.intp]
    poses: Floats
    scales: Floats
    color: Rgb
    opacity: float = 1.0
    smooth: bool = False

    def placed(self, frames: Floats) -> tuple[Floats, Floats]:
        """The poses `(m, 4, 4)` and scales `(m, 3)` of all copies, given the frames' poses."""
        count = math.prod(np.broadcast_shapes((*frames.shape[:-3], 1), self.poses.shape[:-2]))
        if count > MAX_COPIES:
            raise ArgumentError(
                f"{count:,} copies of a shape are more than the limit of {MAX_COPIES:,}. "
                "Show fewer environments."
            )
        poses = frames[..., self.frames, :, :] @ self.poses
        scales = np.broadcast_to(self.scales, (*poses.shape[:-2], 3))
        shown = scales.any(-1)
        return poses[shown], scales[shown]

    def bounds(self, frames: Floats) -> Floats:
        """`(2, 3)`: opposite corners of a box around all copies, or `(0, 3)` if there are none."""
        poses, scales = self.placed(frames)
        box = np.stack(np.meshgrid(*self.mesh.bounds.T), -1).reshape(8, 3)
        turned = np.einsum("mij,mcj->mci", poses[:, :3, :3], scales[:, None] * box)
        corners = np.reshape(turned + poses[:, None, :3, 3], (-1, 3))
        return np.stack([corners.min(0), corners.max(0)]) if len(corners) else corners


def primitives(
    kind: str, frames: Any, poses: Floats, sizes: Floats, color: Rgb, opacity: float = 1.0
) -> Instances:
    """Boxes, spheres or cylinders along z, whose `sizes` are their bounding boxes' whole edges."""
    creation = require("trimesh", "viewer", "The viewer").creation
    if kind == "sphere":
        mesh = creation.icosphere(subdivisions=3, radius=0.5)
    else:
        mesh = creation.box() if kind == "box" else creation.cylinder(0.5, 1.0, sections=48)
    frames = np.broadcast_to(frames, poses.shape[-3])
    return Instances(mesh, frames, poses, sizes, color, opacity, smooth=kind == "sphere")


def poses_at(positions: Floats, rotations: Floats | None = None) -> Floats:
    """`(..., 4, 4)` from `(..., 3)` and `(..., 3, 3)`."""
    rotations = np.eye(3) if rotations is None else rotations
    batch = np.broadcast_shapes(positions.shape[:-1], rotations.shape[:-2])
    poses = np.zeros((*batch, 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = rotations, positions, 1.0
    return poses


def as_floats(tensor: Any) -> Floats:
    return np.array(tensor.detach().cpu().double().numpy())
