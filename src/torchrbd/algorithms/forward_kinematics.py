"""Poses of frames."""

from collections.abc import Sequence

from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache, WorldPoses
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, compose, transpose
from torchrbd.spatial.pose import Pose


def frame_poses(data: KinematicsCache, frames: Sequence[int]) -> WorldPoses:
    """The world poses of some frames."""
    data = data.along(frames)
    rotation, offset, base = data.poses_at(data.rows_of(frames))
    if data.model.are_at_origin(index(frames)):
        return WorldPoses(rotation, offset, base)
    placements = data.tables.take_pose(data.model.placements, index(frames))
    return WorldPoses(*Pose(rotation, offset).then(placements), base)


def forward_kinematics(data: KinematicsCache, frames: Sequence[int]) -> Tensor:
    """Homogeneous world poses `(frames, 4, 4, B)`."""
    rotation, offset, base = frame_poses(data, frames)
    return Pose(rotation, base + offset).matrix()


def relative_poses(data: KinematicsCache, frames: Sequence[int], observer: int) -> Tensor:
    """Homogeneous poses `(frames, 4, 4, B)` in the frame `observer`."""
    poses, origin = frames_and_observer(data, frames, observer)
    back = transpose(origin.rotation)
    return Pose(compose(back, poses.rotation), apply(back, separation(origin, poses))).matrix()


def frames_and_observer(
    data: KinematicsCache, frames: Sequence[int], observer: int
) -> tuple[WorldPoses, WorldPoses]:
    """`frame_poses` of both, from one sweep."""
    both = frame_poses(data, (*frames, observer))
    return WorldPoses(*(part[:-1] for part in both)), WorldPoses(*(part[-1:] for part in both))


def separation(start: WorldPoses, end: WorldPoses) -> Tensor:
    """The vector between two origins, in world axes. A base that they share cancels exactly."""
    return (end.base - start.base) + (end.offset - start.offset)
