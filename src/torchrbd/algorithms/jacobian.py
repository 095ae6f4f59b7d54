"""Frame Jacobians, column by column from world poses. No spatial adjoint is built."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.forward_kinematics import frame_poses, frames_and_observer, separation
from torchrbd.algorithms.tiers import Tiers, WorldPoses
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import transpose
from torchrbd.spatial.vectors import motion_at, rotate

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
    tiers = tiers.along(frames)
    tables, tree, pairs = tiers.tables, tiers.tree, supports_of(tiers, frames)

    joint = tiers.poses_at(tree.axis_rows)
    columns = rotate(joint.rotation, tiers.axes)
    if reference == "world":
        columns = tables.take(motion_at(-(joint.base + joint.offset), columns), pairs.axes)
    else:
        # A joint that turns shares its base with all that it carries, so the base cancels.
        frame = frame_poses(tiers, frames)
        arm = tables.take(frame.offset, pairs.frames) - tables.take(joint.offset, pairs.axes)
        columns = motion_at(arm, tables.take(columns, pairs.axes))
        if reference == "local":
            columns = rotate(transpose(tables.take(frame.rotation, pairs.frames)), columns)
    return as_matrices(tiers, columns, pairs, len(frames))


def relative_jacobian(
    tiers: Tiers, frames: tuple[int, ...], reference: str, observer: int
) -> Tensor:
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


def as_matrices(tiers: Tiers, columns: Tensor, pairs: Supports, count: int) -> Tensor:
    """`(count, 6, nv, B)` from one column per pair. A mimic joint's adds to its leader's."""
    nv = tiers.rig.skeleton.nv
    places = pairs.frames * nv + tiers.tree.axis_columns[pairs.axes]
    return transpose(tiers.tables.add_up(columns, places, count * nv).unflatten(0, (count, nv)))


def _bodies(tiers: Tiers, frames: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(tiers.rig.skeleton.assembly.mounts[frame].body for frame in frames)


def _separating(tree: Tree, observer: int, *bodies: int) -> tuple[Supports, NDArray[np.float64]]:
    """The axes that move only the frame, with a sign of 1, or only the observer, with -1."""
    moved = np.zeros((len(bodies) + 1, len(tree.axes)))
    moved[supports(tree, (*bodies, observer))] = 1
    signs = moved[:-1] - moved[-1]
    frames, axes = np.nonzero(signs)
    return Supports(index(frames), index(axes)), signs[frames, axes, None]
