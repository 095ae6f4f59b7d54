"""The robot in world axes. Positions count from an `origin` on it, which keeps float32 precise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.forward_kinematics import frame_poses
from torchrbd.algorithms.frame_motion import frame_acceleration, frame_velocity
from torchrbd.algorithms.joints import with_rows, world_fixed_axes
from torchrbd.algorithms.kinematics_cache import KinematicsCache, WorldPoses
from torchrbd.lazy import lazy
from torchrbd.model.constants import ModelConstants
from torchrbd.model.scene import NO_LINK, Place
from torchrbd.model.tree import Index, index
from torchrbd.spatial.algebra import cross
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.vectors import halves, motion_at, rotate, spatial


class Bodies:
    def __init__(self, data: KinematicsCache) -> None:
        self.data, self.tables = data, data.tables
        turning = np.append(data.tree.axis_rows[data.tree.axes[:, 3:].any(1)], 0)
        self.origin = data.poses_at(turning[:1]).base[0]
        """`(3, B)`: where the first body that can turn is."""

    @lazy
    def axes(self) -> Tensor:
        """`(axes, 6, B)`: the motion that each axis gives, measured at `origin`."""
        data, tree = self.data, self.data.tree
        rotation, position = self._relative(data.poses_at(tree.axis_rows))
        motions = motion_at(-position, rotate(rotation, data.axes))
        fixed = tree.table(world_fixed_axes)
        return with_rows(self.tables, motions, fixed, self.tables.constant(tree.axes[fixed]))

    def frames(self, frames: Sequence[int]) -> Pose:
        return self._relative(frame_poses(self.data, frames))

    def poses(self, places: Sequence[Place]) -> Pose:
        model, tables = self.data.model, self.tables
        own = Pose.from_matrix(tables.constant(np.array([x.pose for x in places])))
        if any(x.at_com for x in places):
            centres = tables.take(model.parameter("com"), index(max(x.link, 0) for x in places))
            shares = tables.constant(np.array([[float(x.at_com)] for x in places]))
            own = Pose(own.rotation, own.translation + shares * centres)
        return self.frames(self._frames_of(places)).then(own)

    def velocities(self, places: Sequence[Place], v: Tensor) -> Tensor:
        """`(places, 6, B)`."""
        frames = self._frames_of(places)
        return motion_at(self._arms(places), frame_velocity(self.data, v, frames, "world_aligned"))

    def accelerations(self, places: Sequence[Place], v: Tensor, a: Tensor) -> Tensor:
        """The classical ones `(places, 6, B)`, without gravity."""
        frames, arms = self._frames_of(places), self._arms(places)
        at_links = frame_acceleration(self.data, v, a, frames, "world_aligned", True)
        spin = halves(self.velocities(places, v))[1]
        linear, angular = halves(motion_at(arms, at_links))
        return spatial(linear + cross(spin, cross(spin, arms)), angular)

    def _arms(self, places: Sequence[Place]) -> Tensor:
        return self.poses(places).translation - self.frames(self._frames_of(places)).translation

    def _frames_of(self, places: Sequence[Place]) -> tuple[int, ...]:
        return tuple(frame_of(self.data.model.constants, x.link) for x in places)

    def _relative(self, poses: WorldPoses) -> Pose:
        return Pose(poses.rotation, (poses.base - self.origin) + poses.offset)


def frame_of(constants: ModelConstants, link: int) -> int:
    return 0 if link == NO_LINK else constants.link_frames[link]


def row_of(constants: ModelConstants, link: int) -> int:
    """The row of the tree that carries a link."""
    return constants.tree.row[constants.frames[frame_of(constants, link)].body]


def padded(flags: NDArray[np.bool_]) -> tuple[Index, NDArray[np.bool_]]:
    """The places `(n, k)` of each row's flags, filled up with others, and which are real."""
    places = np.argsort(~flags, 1, kind="stable")[:, : max(flags.sum(1).max(initial=0), 1)]
    return places, np.take_along_axis(flags, places, 1)
