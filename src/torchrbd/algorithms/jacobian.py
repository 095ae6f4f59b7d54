"""Frame Jacobians, column by column from world poses. No spatial adjoint is built.

With `z` an axis's direction and `arm` the vector from its joint to the reference point, the column
is `(z × arm, z)` for a rotation and `(z, 0)` for a translation.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.forward_kinematics import frame_poses, frames_and_observer, separation
from torchrbd.algorithms.kinematics_cache import KinematicsCache, WorldPoses
from torchrbd.algorithms.sparse_result import ZERO, SparseResult
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import apply, cross, join, transpose
from torchrbd.spatial.vectors import halves, motion_at, rotate, spatial

REFERENCES = ("world_aligned", "local", "world")


class Supports(NamedTuple):
    """Every pair of a frame and an axis that moves it."""

    frames: Index
    axes: Index


def supports(tree: Tree, bodies: tuple[int, ...]) -> Supports:
    pairs = [
        (frame, axis)
        for frame, body in enumerate(bodies)
        for ancestor in reversed(tree.path(body))
        for axis in tree.axes_of(tree.row[ancestor])
    ]
    return Supports(index(frame for frame, _ in pairs), index(axis for _, axis in pairs))


def supports_of(data: KinematicsCache, frames: tuple[int, ...]) -> Supports:
    return data.tree.table(supports, data.bodies_of(frames))


def jacobian(data: KinematicsCache, frames: tuple[int, ...], reference: str) -> Tensor:
    """`(frames, 6, nv, B)`, which maps `v` to each frame's velocity in `reference`."""
    return jacobian_entries(data, frames, reference).dense(data.tables)


def jacobian_entries(
    data: KinematicsCache, frames: tuple[int, ...], reference: str
) -> SparseResult:
    data = data.along(frames)
    tables, tree, pairs = data.tables, data.tree, supports_of(data, frames)

    direction, origin = (tables.take(x, pairs.axes) for x in _axes_in_the_world(data))
    if reference == "world":
        arm = -(data.poses_at(tree.axis_rows[pairs.axes]).base + origin)
    else:
        # A joint that turns shares its base with all that it carries, so the base cancels.
        frame = frame_poses(data, frames)
        arm = tables.take(frame.offset, pairs.frames) - origin
    slides = tree.axes[pairs.axes, :3] != 0
    linear, angular = cross(direction, arm), direction
    if slides.any():
        sliding = tables.constant(np.array(slides.any(1))[:, None])
        linear = torch.where(sliding, direction, linear)
        angular = torch.where(sliding, 0.0, direction)
    columns = spatial(linear, angular)
    if reference == "local":
        columns = rotate(transpose(tables.take(frame.rotation, pairs.frames)), columns)
    return as_matrices(data, columns, pairs, len(frames))


def _axes_in_the_world(data: KinematicsCache) -> tuple[Tensor, Tensor]:
    """`(axes, 3, B)`: the direction in which each axis slides or turns, and its body's offset."""
    take, tree = data.tables.take, data.tree
    local = torch.add(*halves(data.axes))
    directions, offsets = [local[:0]], [local[:0]]
    for level, pose in zip(tree.levels, data.poses[:-1], strict=True):
        axes = tree.axes_in(level)
        rows = tree.axis_rows[axes] - level.rows.start
        rotation = pose.rotation if len(level.rows) == 1 else take(pose.rotation, rows)
        directions.append(apply(rotation, take(local, axes)))
        offsets.append(take(pose.offset, rows))
    return join(directions, 0), join(offsets, 0)


def relative_jacobian(
    data: KinematicsCache, frames: tuple[int, ...], reference: str, observer: int
) -> SparseResult:
    """`jacobian`, with the frame `observer` in the place of the world."""
    data = data.along((*frames, observer))
    tables, tree = data.tables, data.tree
    pairs, signs = tree.table(_separating, *data.bodies_of((observer, *frames)))
    poses, origin = frames_and_observer(data, frames, observer)
    frame = WorldPoses(*(tables.take(part, pairs.frames) for part in poses))
    joint = data.poses_at(tree.axis_rows[pairs.axes])
    columns = axis_motions(
        data, pairs.axes, signs, joint, origin if reference == "world" else frame
    )
    columns = rotate(transpose((frame if reference == "local" else origin).rotation), columns)
    return as_matrices(data, columns, pairs, len(frames))


def axis_motions(
    data: KinematicsCache, axes: Index, signs: NDArray[Any], joints: WorldPoses, points: WorldPoses
) -> Tensor:
    """`(n, 6, B)` in world axes: what `axes` at `joints`, times `signs (n, 1)`, do to `points`."""
    own = data.tables.take(data.axes, axes) * data.tables.constant(signs)
    return motion_at(separation(joints, points), rotate(joints.rotation, own))


def as_matrices(
    data: KinematicsCache, columns: Tensor, pairs: Supports, count: int
) -> SparseResult:
    """`(count, 6, nv, B)` from one column per pair. A mimic joint's adds to its leader's."""
    nv = data.model.constants.nv
    places = pairs.frames * nv + data.tree.axis_columns[pairs.axes]
    filled, targets = np.unique(places, return_inverse=True)
    layout = np.full((count, 6, nv), ZERO)
    layout[filled // nv, :, filled % nv] = np.arange(6 * len(filled)).reshape(-1, 6)
    return SparseResult(data.tables.add_up(columns, targets, len(filled)).flatten(0, 1), layout)


def _separating(tree: Tree, observer: int, *bodies: int) -> tuple[Supports, NDArray[np.float64]]:
    """The axes that move only the frame, with a sign of 1, or only the observer, with -1."""
    moved = np.zeros((len(bodies) + 1, len(tree.axes)))
    moved[supports(tree, (*bodies, observer))] = 1
    signs = moved[:-1] - moved[-1]
    frames, axes = np.nonzero(signs)
    return Supports(index(frames), index(axes)), signs[frames, axes, None]
