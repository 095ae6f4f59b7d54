"""Frame Jacobians, column by column from world poses. No spatial adjoint is built."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.forward_kinematics import frame_poses, frames_and_observer, separation
from torchrbd.algorithms.patterned import ZERO, Patterned
from torchrbd.algorithms.tiers import Tiers, WorldPoses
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


def supports_of(tiers: Tiers, frames: tuple[int, ...]) -> Supports:
    return tiers.tree.table(supports, _bodies(tiers, frames))


def jacobian(tiers: Tiers, frames: tuple[int, ...], reference: str) -> Tensor:
    """`(frames, 6, nv, B)`, which maps `v` to each mount's velocity in `reference`."""
    return jacobian_entries(tiers, frames, reference).dense(tiers.tables)


def jacobian_entries(tiers: Tiers, frames: tuple[int, ...], reference: str) -> Patterned:
    tiers = tiers.along(frames)
    tables, tree, pairs = tiers.tables, tiers.tree, supports_of(tiers, frames)

    direction, origin = (tables.take(x, pairs.axes) for x in _axes_in_the_world(tiers))
    if reference == "world":
        arm = -(tiers.poses_at(tree.axis_rows[pairs.axes]).base + origin)
    else:
        # A joint that turns shares its base with all that it carries, so the base cancels.
        frame = frame_poses(tiers, frames)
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
    return as_matrices(tiers, columns, pairs, len(frames))


def _axes_in_the_world(tiers: Tiers) -> tuple[Tensor, Tensor]:
    """`(axes, 3, B)`: the direction in which each axis slides or turns, and its body's offset."""
    take, tree = tiers.tables.take, tiers.tree
    local = torch.add(*halves(tiers.axes))
    directions, offsets = [local[:0]], [local[:0]]
    for level, pose in zip(tree.levels, tiers.poses[:-1], strict=True):
        axes = tree.axes_in(level)
        rows = tree.axis_rows[axes] - level.rows.start
        rotation = pose.rotation if len(level.rows) == 1 else take(pose.rotation, rows)
        directions.append(apply(rotation, take(local, axes)))
        offsets.append(take(pose.offset, rows))
    return join(directions, 0), join(offsets, 0)


def relative_jacobian(
    tiers: Tiers, frames: tuple[int, ...], reference: str, observer: int
) -> Patterned:
    """`jacobian`, with the mount `observer` in the place of the world."""
    tiers = tiers.along((*frames, observer))
    tables, tree = tiers.tables, tiers.tree
    pairs, signs = tree.table(_separating, *_bodies(tiers, (observer, *frames)))
    poses, origin = frames_and_observer(tiers, frames, observer)
    frame = WorldPoses(*(tables.take(part, pairs.frames) for part in poses))
    joint = tiers.poses_at(tree.axis_rows[pairs.axes])
    columns = rotate(joint.rotation, tables.take(tiers.axes, pairs.axes) * tables.constant(signs))
    columns = motion_at(separation(joint, origin if reference == "world" else frame), columns)
    columns = rotate(transpose((frame if reference == "local" else origin).rotation), columns)
    return as_matrices(tiers, columns, pairs, len(frames))


def as_matrices(tiers: Tiers, columns: Tensor, pairs: Supports, count: int) -> Patterned:
    """`(count, 6, nv, B)` from one column per pair. A mimic joint's adds to its leader's."""
    nv = tiers.rig.skeleton.nv
    places = pairs.frames * nv + tiers.tree.axis_columns[pairs.axes]
    filled, targets = np.unique(places, return_inverse=True)
    layout = np.full((count, 6, nv), ZERO)
    layout[filled // nv, :, filled % nv] = np.arange(6 * len(filled)).reshape(-1, 6)
    return Patterned(tiers.tables.add_up(columns, targets, len(filled)).flatten(0, 1), layout)


def _bodies(tiers: Tiers, frames: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(tiers.rig.skeleton.assembly.mounts[frame].body for frame in frames)


def _separating(tree: Tree, observer: int, *bodies: int) -> tuple[Supports, NDArray[np.float64]]:
    """The axes that move only the frame, with a sign of 1, or only the observer, with -1."""
    moved = np.zeros((len(bodies) + 1, len(tree.axes)))
    moved[supports(tree, (*bodies, observer))] = 1
    signs = moved[:-1] - moved[-1]
    frames, axes = np.nonzero(signs)
    return Supports(index(frames), index(axes)), signs[frames, axes, None]
