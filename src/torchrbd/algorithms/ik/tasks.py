"""What inverse kinematics is asked for, as rows of a residual `r` and its Jacobian `J`.

A step `d` leaves `r - J d`. The targets' rows come first, then those of the closed loops, then
those of collisions. A row is met at zero, and an inequality at zero or below.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.centroidal import com_jacobian, mass_distribution
from torchrbd.algorithms.closed_loops import ClosedLoops, loop_layout
from torchrbd.algorithms.collision.intrusions import Intrusions
from torchrbd.algorithms.configuration import difference, integrate, joint_layout, pose_error
from torchrbd.algorithms.forward_kinematics import frame_poses, relative_poses
from torchrbd.algorithms.jacobian import jacobian, relative_jacobian, supports_of
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import Index, index
from torchrbd.spatial.algebra import dot, identity, join, transpose
from torchrbd.spatial.choices import positive_part, root
from torchrbd.spatial.lie import RotationVector
from torchrbd.spatial.pose import Pose

POSE, POSITION, HEIGHT = (4, 4), (3,), ()
ROWS: dict[tuple[int, ...], int] = {POSE: 6, POSITION: 3, HEIGHT: 1}


class Target(NamedTuple):
    """The pose, position or least height of a `frame`, in the world or in that of an `observer`.

    Without a frame, it is the position of the centre of mass.
    """

    frame: int | None
    shape: tuple[int, ...]
    observer: int | None = None
    is_soft: bool = False


class Avoidance(NamedTuple):
    """The `intrusions` may be as deep as `allowed`, in m."""

    intrusions: Intrusions
    allowed: float


class Tasks:
    """`values` has a tensor for each of the `targets`. `q` and results have their samples last."""

    def __init__(
        self,
        model: ModelTensors,
        targets: Sequence[Target],
        values: Sequence[Tensor],
        has_loops: bool = False,
        avoidance: Avoidance | None = None,
    ) -> None:
        self.model, self.targets, self.values = model, targets, values
        self.has_loops, self.avoidance, constants = has_loops, avoidance, model.constants
        self._loops = constants.tree.table(loop_layout, constants) if has_loops else None
        sizes = index(ROWS[x.shape] for x in targets)
        self._starts, self.target_rows = np.cumsum(sizes) - sizes, int(sizes.sum())
        turns = self._loops.angular.tolist() if self._loops else []
        self.loop_rows = range(self.target_rows, self.target_rows + len(turns))
        self.rows = self.loop_rows.stop + (avoidance.intrusions.rows if avoidance else 0)
        rows = [(x, k) for x in targets for k in range(ROWS[x.shape])]
        self.is_soft = self._flags([x.is_soft for x, _ in rows])
        self.is_angular = self._flags([k >= 3 for _, k in rows] + turns)
        self.is_inequality = self._flags([x.shape == HEIGHT for x, _ in rows])
        self.is_inequality[self.loop_rows.stop :] = True

    def residual(self, q: Tensor) -> Tensor:
        """`r (rows, B)`, in m and rad."""
        data = KinematicsCache(self.model, q)
        parts = self._errors(data)
        parts += [-ClosedLoops(data).error] if self.has_loops else []
        if self.avoidance:
            parts.append(self.avoidance.intrusions.depths(data) - self.avoidance.allowed)
        return join([self.model.tables.zeros(0), *parts], 0)

    def linearised(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """`r`, and `J (rows, nv, B)` for the steps of `stepped`."""
        data, tables, nv = (
            KinematicsCache(self.model, q),
            self.model.tables,
            self.model.constants.nv,
        )
        parts = self._errors(data)
        blocks = self._jacobians(data, parts)
        if self.has_loops:
            loops = ClosedLoops(data)
            parts, blocks = [*parts, -loops.error], [*blocks, loops.jacobian()]
        if self.avoidance:
            depths, slopes = self.avoidance.intrusions.linearised(
                data, lambda step: KinematicsCache(self.model, stepped(data, q, step))
            )
            parts, blocks = [*parts, depths - self.avoidance.allowed], [*blocks, -slopes]
        return join([tables.zeros(0), *parts], 0), join([tables.zeros(0, nv), *blocks], 0)

    def violation(self, residual: Tensor) -> Tensor:
        """`residual`, with a zero for each inequality that holds."""
        if not self.is_inequality.any():
            return residual
        flags = self.model.tables.constant(self.is_inequality)
        return torch.where(flags, positive_part(residual), residual)

    def squared_misses(self, residual: Tensor, chosen: Sequence[bool]) -> Tensor:
        """`(2, B)`: the largest squared distance and angle, among the `chosen` targets."""
        worst = [self.model.tables.zeros()] * 2
        for target, start, is_chosen in zip(self.targets, self._starts, chosen, strict=True):
            for k in range(ROWS[target.shape] // 3 * is_chosen):
                error = residual[start + 3 * k :][:3]
                worst[k] = torch.maximum(worst[k], dot(error, error))
        return join([x[None] for x in worst], 0)

    def lengths(self, residual: Tensor) -> Tensor:
        """`(rows, B)`: for each row, the length of the position or rotation that it is part of."""
        vectors = np.arange(self.rows)
        for target, start in zip(self.targets, self._starts, strict=True):
            size = ROWS[target.shape]
            vectors[start : start + size] = start + np.arange(size) // 3
        tables = self.model.tables
        return tables.take(root(tables.add_up(residual * residual, vectors, self.rows)), vectors)

    def moving_columns(self, data: KinematicsCache) -> Index:
        """The columns of `v` on which some row may depend."""
        frames = tuple(y for x in self.targets for y in (x.frame, x.observer) if y is not None)
        moves = np.isin(
            np.arange(self.model.constants.nv),
            data.tree.axis_columns[supports_of(data, frames).axes],
        )
        moves |= bool(self.avoidance) or any(x.frame is None for x in self.targets)
        return np.flatnonzero(moves | self._loops.moved.any(0) if self._loops else moves)

    def _flags(self, first: list[bool]) -> NDArray[np.bool_]:
        return np.array(first + [False] * (self.rows - len(first)), dtype=bool)

    def _in_the_world(self) -> tuple[int, ...]:
        return tuple(x.frame for x in self.targets if x.frame is not None and x.observer is None)

    def _errors(self, data: KinematicsCache) -> list[Tensor]:
        frames, errors = self._in_the_world(), []
        poses = zip(*frame_poses(data, frames), strict=True) if frames else iter(())
        for target, value in zip(self.targets, self.values, strict=True):
            if target.frame is None:
                bodies = mass_distribution(data)
                errors.append(value - bodies.base - bodies.moment * bodies.mass.reciprocal())
                continue
            if target.observer is None:
                rotation, offset, base = next(poses)
            else:
                matrix = relative_poses(data, (target.frame,), target.observer)[0]
                (rotation, offset), base = Pose.from_matrix(matrix), data.tables.zeros(3)
            if target.shape == POSE:
                wanted = Pose.from_matrix(value)
                from_base = Pose(wanted.rotation, wanted.translation - base)
                errors.append(pose_error(Pose(rotation, offset), from_base, "world_aligned"))
            else:
                errors.append((value - base - offset)[-ROWS[target.shape] :])
        return errors

    def _jacobians(self, data: KinematicsCache, errors: list[Tensor]) -> list[Tensor]:
        frames, blocks = self._in_the_world(), []
        matrices = iter(jacobian(data, frames, "world_aligned") if frames else ())
        for target, error in zip(self.targets, errors, strict=True):
            if target.frame is None:
                matrix = com_jacobian(data)
            elif target.observer is None:
                matrix = next(matrices)
            else:
                entries = relative_jacobian(data, (target.frame,), "world_aligned", target.observer)
                matrix = entries.dense(data.tables)[0]
            blocks.append(matrix[2:3] if target.shape == HEIGHT else matrix[:3])
            if target.shape == POSE:
                columns = RotationVector(-error[3:]).inverse_jacobian(transpose(matrix[3:]))
                blocks.append(transpose(columns))
        return blocks


class Posture:
    """A pull towards `q (nq, B)`, with `weights (nv, B)`. Floating joints feel none."""

    def __init__(self, data: KinematicsCache, q: Tensor, weights: Tensor) -> None:
        self._data, self._q, tables = data, q, data.tables
        _, ball, floating = data.tree.table(joint_layout)[1]
        # With one weight for its three axes, a ball joint's error is its cost's own gradient.
        columns = np.arange(len(weights))
        columns[ball] = ball[:, :1]
        is_pulled = tables.constant(~np.isin(columns, floating))
        self.weights = torch.where(is_pulled, tables.take(weights, columns), 0.0)

    def error(self, q: Tensor) -> Tensor:
        """`(nv, B)`: the step from `q` to the posture."""
        return difference(self._data, q, self._q, straight=True)


def stepped(data: KinematicsCache, q: Tensor, step: Tensor) -> Tensor:
    # A screw would curve a long step of the base away from where the Jacobian aimed it.
    return integrate(data, q, step, straight=True)


def with_diagonal(matrix: Tensor, diagonal: Tensor) -> Tensor:
    """`matrix (n, n, B)`, plus a `diagonal (n, B)` or `(B,)`."""
    return matrix + diagonal * identity(len(matrix), matrix)
