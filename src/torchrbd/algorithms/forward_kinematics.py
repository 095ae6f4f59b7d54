"""Poses of frames."""

from collections.abc import Sequence

from torch import Tensor

from torchrbd.algorithms.tiers import Tiers, WorldPoses
from torchrbd.model.tree import index
from torchrbd.spatial.pose import Pose


def frame_poses(tiers: Tiers, frames: Sequence[int]) -> WorldPoses:
    """The world poses of some mounts."""
    tiers = tiers.along(frames)
    rotation, offset, base = tiers.poses_at(tiers.rows_of(frames))
    mounts = tiers.tables.take_pose(tiers.rig.mounts, index(frames))
    return WorldPoses(*Pose(rotation, offset).then(mounts), base)


def forward_kinematics(tiers: Tiers, frames: Sequence[int]) -> Tensor:
    """Homogeneous world poses `(frames, 4, 4, B)`."""
    rotation, offset, base = frame_poses(tiers, frames)
    return Pose(rotation, base + offset).matrix()
