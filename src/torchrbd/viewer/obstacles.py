"""How each kind of obstacle is drawn."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torchrbd import collision
from torchrbd.errors import ArgumentError, require
from torchrbd.viewer.instances import (
    WORLD_FRAME,
    Floats,
    Instances,
    as_floats,
    poses_at,
    primitives,
)

_COLOR = (120, 170, 150)
# Beyond this many, over all environments, a height field or a grid is thinned.
_MOST_POINTS = 2**20
MAX_TABLES = 64


def instances(world: collision.World) -> list[Instances]:
    """A copy of the world as it is now. What is switched off has the size zero."""
    return [each for obstacle in world.obstacles for each in _drawn(obstacle)]


def _drawn(obstacle: Any) -> Iterator[Instances]:
    on = as_floats(obstacle.enabled)[..., None]
    if isinstance(obstacle, collision.HeightField | collision.Grid):
        yield from _tables(obstacle, on)
        return
    if isinstance(obstacle, collision.Spheres):
        poses = poses_at(as_floats(obstacle.center))
    else:
        poses = as_floats(obstacle.pose)
    poses = np.broadcast_to(poses, np.broadcast_shapes(poses.shape, (len(obstacle), 4, 4)))
    if isinstance(obstacle, collision.Boxes):
        yield primitives("box", WORLD_FRAME, poses, on * as_floats(obstacle.size), _COLOR)
        return
    diameter, ends = 2 * as_floats(obstacle.radius)[..., None], [poses]
    if not isinstance(obstacle, collision.Spheres):
        along = as_floats(obstacle.length)[..., None] * [0, 0, 1]
        yield primitives(
            "cylinder", WORLD_FRAME, poses, on * (diameter * [1, 1, 0] + along), _COLOR
        )
        caps = (-0.5, 0.5) if isinstance(obstacle, collision.Capsules) else ()
        ends = [poses @ poses_at(side * along) for side in caps]
    for end in ends:
        yield primitives("sphere", WORLD_FRAME, end, on * diameter, _COLOR)


def _tables(obstacle: Any, on: Floats) -> Iterator[Instances]:
    """A surface for each table, which shows only in the environments that have it."""
    is_grid = isinstance(obstacle, collision.Grid)
    tables, axes = (obstacle.distances, 3) if is_grid else (obstacle.heights, 2)
    spacing = as_floats(obstacle.spacing) * np.ones(axes)
    if not is_grid:
        spacing = np.concatenate([spacing, np.ones_like(spacing[..., :1])], -1)
    poses, batch = as_floats(obstacle.pose)[..., None, :, :], tuple(tables.shape[:-axes])
    if (count := int(np.prod(batch))) > MAX_TABLES:
        raise ArgumentError(
            f"{count:,} different height fields or grids are more than the limit of {MAX_TABLES}. "
            "Show fewer environments."
        )
    stride = int(np.ceil((tables.numel() / _MOST_POINTS) ** (1 / axes)))
    for index in np.ndindex(*batch):
        table, here = as_floats(tables[index]), np.zeros(batch)
        here[index] = 1
        mesh = _voxels(table, spacing.min(), stride) if is_grid else _terrain(table, stride)
        if len(mesh.faces):
            scales = (on * here[..., None] * spacing)[..., None, :]
            yield Instances(mesh, np.array([WORLD_FRAME]), poses, scales, _COLOR)


def _terrain(heights: Floats, stride: int) -> Any:
    """The surface, in units of the spacing along x and y."""
    rows, columns = (np.unique([*range(0, n, stride), n - 1]) for n in heights.shape)
    i, j = np.meshgrid(rows, columns, indexing="ij")
    n = np.arange(i.size).reshape(i.shape)
    a, b, c, d = n[:-1, :-1], n[1:, :-1], n[1:, 1:], n[:-1, 1:]
    return _mesh(np.stack([i, j, heights[i, j]], -1), np.stack([a, b, c, a, c, d], -1))


def _voxels(distances: Floats, spacing: float, stride: int) -> Any:
    """The outer faces of the voxels that the obstacle reaches into, in units of the spacing."""
    filled = np.pad(distances[::stride, ::stride, ::stride] < stride * spacing / 2, 1)
    squares = []
    for axis in range(3):
        normal, u, v = np.roll(np.eye(3), -axis, 0)
        centres = np.argwhere(np.diff(filled, axis=axis)) - 1 + normal / 2
        squares.append(centres[:, None] + np.array([-u - v, u - v, u + v, v - u]) / 2)
    corners = stride * np.concatenate(squares)
    return _mesh(corners, 4 * np.arange(len(corners))[:, None] + [0, 1, 2, 0, 2, 3])


def _mesh(vertices: Any, faces: Any) -> Any:
    trimesh = require("trimesh", "viewer", "The viewer")
    return trimesh.Trimesh(vertices.reshape(-1, 3), faces.reshape(-1, 3), process=False)
