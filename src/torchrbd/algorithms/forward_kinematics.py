"""Poses of frames."""

from collections.abc import Sequence

from torch import Tensor

from torchrbd.algorithms.tiers import Tiers, WorldPoses
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, compose, transpose
from torchrbd.spatial.pose import Pose


def frame_poses(tiers: Tiers, frames: Sequence[int]) -> WorldPoses:
    """The world poses of some mounts."""
    tiers = tiers.along(frames)
    rotation, offset, base = tiers.poses_at(tiers.rows_of(frames))
    if tiers.rig.are_at_origin(index(frames)):
        return WorldPoses(rotation, offset, base)
    mounts = tiers.tables.take_pose(tiers.rig.mounts, index(frames))
    return WorldPoses(*Pose(rotation, offset).then(mounts), base)


def forward_kinematics(tiers: Tiers, frames: Sequence[int]) -> Tensor:
    """Homogeneous world poses `(frames, 4, 4, B)`."""
    rotation, offset, base = frame_poses(tiers, frames)
    return Pose(rotation, base + offset).matrix()


def relative_poses(tiers: Tiers, frames: Sequence[int], observer: int) -> Tensor:
    """Homogeneous poses `(frames, 4, 4, B)` in the mount `observer`."""
    poses, origin = frames_and_observer(tiers, frames, observer)
    back = transpose(origin.rotation)
    return Pose(compose(back, poses.rotation), apply(back, separation(origin, poses))).matrix()


def frames_and_observer(
    tiers: Tiers, frames: Sequence[int], observer: int
) -> tuple[WorldPoses, WorldPoses]:
    """`frame_poses` of both, from one sweep."""
    both = frame_poses(tiers, (*frames, observer))
    return WorldPoses(*(part[:-1] for part in both)), WorldPoses(*(part[-1:] for part in both))


def separation(start: WorldPoses, end: WorldPoses) -> Tensor:
    """The vector between two origins, in world axes. A base that they share cancels exactly."""
    return (end.base - start.base) + (end.offset - start.offset)
