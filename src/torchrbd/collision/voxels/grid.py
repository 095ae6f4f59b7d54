"""A grid of distances from a mesh or a point cloud."""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch

from torchrbd.algorithms.collision.fields import MAX_ENTRIES
from torchrbd.collision.meshes import as_mesh
from torchrbd.collision.obstacles import Grid
from torchrbd.collision.triangles import Floats
from torchrbd.errors import ArgumentError, ArgumentTypeError, ModelWarning, require, warn


def distance_grid(source: Any, spacing: float, padding: float = 0.1, *, pose: Any = None) -> Grid:
    """The distances to a mesh or to points, as an obstacle.

    Distances are negative inside the closed pieces of a mesh. Points have no inside, and nor has
    a piece with a hole, which gives a warning. A node's distance is never too small in magnitude,
    and too large by less than `2.3 * spacing`, though usually by under a tenth of `spacing`.

    Args:
        source: A mesh's file, a `trimesh.Trimesh`, or points `(..., 3)` in m, such as a depth
            camera's. Those that are not finite are left out. No gradient reaches them.
        spacing: The distance between nodes in m.
        padding: How far in m the grid reaches beyond the source, at least. Further out, the
            distance is a lower bound, but no less than that to the source's bounding box.
        pose: `(..., 4, 4)`, the source's frame in the world, which it is by default. It is read
            once. With leading dimensions, the environments share one table of distances.

    Returns:
        A float32 `Grid`, on the device of the points or else of `pose`, if either is a tensor.
    """
    if not isinstance(spacing, Real) or not 0 < float(spacing) < math.inf:
        raise ArgumentError(f"spacing must be a positive number of metres, not {spacing!r}.")
    if not isinstance(padding, Real) or not 0 <= float(padding) < math.inf:
        raise ArgumentError(f"padding must be a number of metres from zero up, not {padding!r}.")
    for package in ("scipy", "trimesh"):
        require(package, "collision", "Making a distance grid")
    from torchrbd.collision.voxels import crossings, distance_transform

    device = next((x.device for x in (source, pose) if isinstance(x, torch.Tensor)), "cpu")
    # This checks the pose before the long work.
    placed = Grid(torch.zeros(2, 2, 2), 1.0, pose).pose.to(device, torch.float32)
    mesh = as_mesh(source)
    points = _points(source) if mesh is None else mesh.triangles.reshape(-1, 3)
    low, high = points.min(0), points.max(0)
    counts = np.ceil((high - low + 2 * max(padding, spacing)) / spacing) + 1
    if counts.prod() > MAX_ENTRIES:
        extent, nodes = (" × ".join(f"{x:.4g}" for x in each) for each in (high - low, counts))
        raise ArgumentError(
            f"The source spans {extent} m, which takes {nodes} nodes, and the limit is "
            f"{MAX_ENTRIES:,}. Use a larger spacing or crop it, and check that it is in metres."
        )
    origin, shape = (low + high - spacing * (counts - 1)) / 2, tuple(map(int, counts))
    points = (points - origin) / spacing
    if mesh is None:
        distances = distance_transform.to_points(points, shape)
    else:
        distances = distance_transform.to_triangles(points.reshape(-1, 3, 3), shape)
        enclosed, is_closed = crossings.inside(points.reshape(-1, 3, 3), shape)
        distances[enclosed] *= -1
        if not is_closed:
            warn(
                "The mesh is not closed. Its open pieces count as thin shells, so what lies "
                "wholly within one is free.",
                ModelWarning,
            )
    corner = np.eye(4)
    corner[:3, 3] = origin
    table = torch.from_numpy(distances * np.float32(spacing))
    grid = Grid(table, spacing, placed @ placed.new_tensor(corner), padding=low - origin)
    return grid.to(device, torch.float32)


def _points(given: Any) -> Floats:
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu().double().numpy()
    try:
        points = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise ArgumentTypeError(
            f"source must be a mesh's file, a Trimesh or points, not {type(given).__name__}."
        ) from None
    if points.shape[-1:] != (3,):
        raise ArgumentError(f"The points have shape {points.shape}; expected (..., 3).")
    finite: Floats = points[np.isfinite(points).all(-1)]
    if not len(finite):
        raise ArgumentError("There is no finite point to measure distances to.")
    return finite
