"""Tendons: weighted sums of joint positions, and of distances between frames."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.relative_motion import Pairs, RelativeMotion
from torchrbd.model.constants import ModelConstants
from torchrbd.model.description import Tendon
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import apply, compose, dot, join, outer, transpose
from torchrbd.spatial.vectors import halves, spatial

_LEAST_SQUARE = 1e-30  # of a segment's length, below which it has no direction


class AxisJacobian(NamedTuple):
    """The Jacobian of `size` lengths, as `values (n, B)` at some `rows` and `axes` of the tree.

    A mimic joint keeps its own axis, so that limits on a joint's force can apply to it alone.
    """

    data: KinematicsCache
    size: int
    rows: Index
    axes: Index
    values: Tensor

    def speeds(self, v: Tensor) -> Tensor:
        """`J v` as `(size, B)`."""
        tables, columns = self.data.tables, self.data.tree.axis_columns[self.axes]
        return tables.add_up(self.values * tables.take(v, columns), self.rows, self.size)

    def on_axes(self, forces: Tensor) -> Tensor:
        """`Jᵀ forces` as `(axes, B)`, before `on_columns`."""
        tables, size = self.data.tables, len(self.data.tree.axes)
        return tables.add_up(self.values * tables.take(forces, self.rows), self.axes, size)

    def plus(self, other: "AxisJacobian") -> "AxisJacobian":
        return self._replace(
            rows=np.concatenate([self.rows, other.rows]),
            axes=np.concatenate([self.axes, other.axes]),
            values=join([self.values, other.values], 0),
        )

    def dense(self) -> Tensor:
        """`(size, nv, B)`."""
        tree, nv = self.data.tree, self.data.tree.coordinates.nv
        places = self.rows * nv + tree.axis_columns[self.axes]
        entries = self.data.tables.add_up(self.values, places, self.size * nv)
        return entries.reshape(self.size, nv, entries.shape[-1])


def on_columns(data: KinematicsCache, per_axis: Tensor) -> Tensor:
    """Generalised forces `(nv, B)`, from those on each axis `(axes, B)`."""
    return data.tables.add_up(per_axis, data.tree.axis_columns, data.tree.coordinates.nv)


def joint_as_tendon(name: str) -> Tendon:
    """The tendon whose length is the position of a one-axis joint."""
    return Tendon(name, ((name, 1.0),))


class Tendons:
    """The `length (tendons, B)` and the `jacobian` of some tendons, by default the robot's."""

    def __init__(self, data: KinematicsCache, tendons: tuple[Tendon, ...] | None = None) -> None:
        constants, tables = data.model.constants, data.tables
        tendons = constants.description.tendons if tendons is None else tendons
        self._data, self._count = data, len(tendons)
        self._paths = paths = data.tree.table(tendon_paths, constants, tendons)
        factors = tables.constant(paths.factors)
        self.jacobian = AxisJacobian(data, self._count, paths.rows, paths.axes, factors)
        travel = tables.add_up(
            factors * tables.take(data.q, paths.entries), paths.rows, self._count
        )
        self.length = tables.constant(paths.offsets) + travel
        if paths.ends:
            self._motion = motion = RelativeMotion(data, paths.ends)
            square = dot(motion.pose.translation, motion.pose.translation)
            has_length = square > _LEAST_SQUARE
            inverse = torch.where(has_length, torch.where(has_length, square, 1.0).rsqrt(), 0.0)
            self._direction = motion.pose.translation * inverse[:, None]
            self._weights = tables.constant(paths.weights)
            self._curvature = self._weights * inverse
            self.length = self.length + self._summed(self._curvature * square)
            pull = tables.take(self._weights[:, None] * self._direction, motion.chains.pairs)
            rows, values = paths.owners[motion.chains.pairs], dot(pull, halves(motion.columns)[0])
            segments = AxisJacobian(data, self._count, rows, motion.chains.axes, values)
            self.jacobian = self.jacobian.plus(segments)

    def drift(self, v: Tensor) -> Tensor:
        """`J̇ v` as `(tendons, B)`."""
        if not self._paths.ends:
            return self._data.tables.zeros(self._count)
        along = dot(self._direction, halves(self._motion.drift(v))[0])
        across = apply(self._across(), v)
        return self._summed(self._weights * along + self._curvature * dot(across, across))

    def hessian(self, forces: Tensor) -> Tensor:
        """The second derivative `(nv, nv, B)` of `forces · length`, as for `RelativeMotion`."""
        tables, nv = self._data.tables, self._data.tree.coordinates.nv
        if not self._paths.ends:
            return tables.zeros(nv, nv)
        forces, across = tables.take(forces, self._paths.owners), self._across()
        pull = (forces * self._weights)[:, None] * self._direction
        bending = (forces * self._curvature)[:, None, None] * across
        bending = compose(transpose(bending.flatten(0, 1)), across.flatten(0, 1))
        return self._motion.hessian(spatial(pull, torch.zeros_like(pull))) + bending

    def _across(self) -> Tensor:
        """`(segments, 3, nv, B)`: the Jacobian of each segment's end, across the segment."""
        linear = self._motion.matrices(self._motion.columns)[:, :3]
        return linear - outer(self._direction, apply(transpose(linear), self._direction))

    def _summed(self, per_segment: Tensor) -> Tensor:
        return self._data.tables.add_up(per_segment, self._paths.owners, self._count)


class TendonPaths(NamedTuple):
    """Each moving joint adds `factors * q[entries]` to the `offsets` of the tendon in `rows`.

    Each segment adds `weights` times the distance between its `ends` to the tendon in `owners`.
    """

    offsets: NDArray[np.float64]
    rows: Index
    axes: Index
    entries: Index
    factors: NDArray[np.float64]
    owners: Index
    ends: Pairs
    weights: NDArray[np.float64]


def tendon_paths(tree: Tree, constants: ModelConstants, tendons: tuple[Tendon, ...]) -> TendonPaths:
    locked = {x.name: x.locked[0] for x in constants.description.joints if x.locked}
    row_of = {body.joint.name: row for row, body in enumerate(tree.bodies)}
    offsets, terms = np.zeros(len(tendons)), []
    for k, tendon in enumerate(tendons):
        for name, weight in tendon.joints:
            if name in locked:
                offsets[k] += weight * locked[name]
            else:
                drive = tree.drives[row_of[name]]
                offsets[k] += weight * drive.offset
                terms.append((k, row_of[name], weight * drive.multiplier))
    segments = [(k, *segment) for k, tendon in enumerate(tendons) for segment in tendon.segments]
    return TendonPaths(
        offsets,
        index(k for k, _, _ in terms),
        index(tree.first_axes[row] for _, row, _ in terms),
        index(tree.slots[row].q for _, row, _ in terms),
        np.array([factor for *_, factor in terms], dtype=np.float64),
        index(k for k, *_ in segments),
        tuple((constants.frame_id(a), constants.frame_id(b)) for _, a, b, _ in segments),
        np.array([weight for *_, weight in segments], dtype=np.float64),
    )
