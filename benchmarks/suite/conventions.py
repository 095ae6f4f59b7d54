"""Pinocchio's states and answers, as another library writes them."""

from typing import NamedTuple

import numpy as np


class Convention(NamedTuple):
    joints: list  # in the library's order; it may model only some
    wxyz: bool = False
    world_linear: bool = False  # the base's linear velocity is in world axes, not its own
    world_angular: bool = False

    def state(self, robot, samples):
        """`q`, `v`, `a` and `tau` by name."""
        base = ([0, 1, 2, 6, 3, 4, 5] if self.wxyz else list(range(7))) * robot.floating
        joints = [len(base) + robot.joints.index(name) for name in self.joints]
        basis = self._basis(robot, samples)
        return {
            "q": samples.q[:, base + joints],
            "v": _times(basis, samples.v),
            "a": self._acceleration(robot, samples, samples.a),
            "tau": _times(basis, samples.tau),
        }

    def answer(self, robot, samples, algorithm):
        answer = samples.answers[algorithm]
        if algorithm == "fk":
            return answer
        if algorithm == "aba":
            return self._acceleration(robot, samples, answer)
        basis = self._basis(robot, samples)
        if algorithm == "rnea":
            return _times(basis, answer)
        return (answer if algorithm == "jacobian" else basis @ answer) @ basis.swapaxes(1, 2)

    def _basis(self, robot, samples):
        """(batch, n, nv), with orthonormal rows: from Pinocchio's velocities to the library's."""
        base = 6 * robot.floating
        rows = [*range(base), *(base + robot.joints.index(name) for name in self.joints)]
        basis = np.tile(np.eye(robot.nv)[rows], (len(samples.q), 1, 1))
        if robot.floating and self.world_linear:
            basis[:, :3, :3] = base_pose(samples.q)[:, :3, :3]
        if robot.floating and self.world_angular:
            basis[:, 3:6, 3:6] = base_pose(samples.q)[:, :3, :3]
        return basis

    def _acceleration(self, robot, samples, a):
        if robot.floating and self.world_linear:
            a = a.copy()
            a[:, :3] += np.cross(samples.v[:, 3:6], samples.v[:, :3])
        return _times(self._basis(robot, samples), a)


def pose_of(position, rotation):
    """(batch, 4, 4) from three and from nine numbers per sample."""
    pose = np.tile(np.eye(4), (len(position), 1, 1))
    pose[:, :3, 3], pose[:, :3, :3] = position, np.reshape(rotation, (-1, 3, 3))
    return pose


def base_pose(q):
    """(batch, 4, 4) from a position and a unit quaternion, xyzw."""
    skew = np.cross(np.eye(3), q[:, None, 3:6])
    return pose_of(q[:, :3], np.eye(3) + 2 * q[:, 6, None, None] * skew + 2 * skew @ skew)


def _times(matrices, vectors):
    return np.einsum("bij,bj->bi", matrices, vectors)
