"""Frame Jacobians, column by column from world poses. No spatial adjoint is built."""

from typing import NamedTuple

from torch import Tensor

from torchrbd.algorithms.forward_kinematics import frame_poses
from torchrbd.algorithms.tiers import Tiers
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


def jacobian(tiers: Tiers, frames: tuple[int, ...], reference: str) -> Tensor:
    """`(frames, 6, nv, B)`, which maps `v` to each mount's velocity in `reference`."""
    tiers = tiers.along(frames)
    tables, tree, nv = tiers.tables, tiers.tree, tiers.rig.skeleton.nv
    mounts = tiers.rig.skeleton.assembly.mounts
    pairs = tree.table(supports, tuple(mounts[frame].body for frame in frames))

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

    places = pairs.frames * nv + tree.axis_columns[pairs.axes]
    return transpose(
        tables.add_up(columns, places, len(frames) * nv).unflatten(0, (len(frames), nv))
    )
