"""Steps and differences between configurations `(nq, B)`, and between poses.

A floating joint moves as a constant velocity of its convention would move it: along a screw, on
SE(3), if the linear velocity is in the link's axes, and otherwise on R³×SO(3).
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial import lie
from torchrbd.spatial.algebra import apply, compose, join, transpose
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.rotation import matrix_from_xyzw
from torchrbd.spatial.vectors import halves, motion_at, spatial


class _Layout(NamedTuple):
    """Entries of `q` and columns of `v`, one row per joint: one-axis, ball and floating joints."""

    entries: tuple[Index, Index, Index]
    columns: tuple[Index, Index, Index]


def integrate(data: KinematicsCache, q: Tensor, v: Tensor, straight: bool = False) -> Tensor:
    """The configuration after moving at `v (nv, B)` for unit time, with unit quaternions.

    `straight` moves floating joints on R³×SO(3) in any convention.
    """
    layout = data.tree.table(_layout)
    position, ball, floating = _gather(data, q, layout.entries)
    rate, spin, twist = _gather(data, v, layout.columns)
    parts = [position + rate]
    if len(ball):
        parts.append(lie.normalised(lie.multiply(ball, lie.Turn(spin).quaternion())))
    if len(floating):
        parts.append(_floating_step(data, floating, twist, straight))
    return _scatter(data, parts, layout.entries)


def difference(data: KinematicsCache, start: Tensor, end: Tensor) -> Tensor:
    """The velocity `(nv, B)` that `integrate` needs, turning quaternions the short way."""
    layout = data.tree.table(_layout)
    position, ball, floating = zip(
        _gather(data, start, layout.entries), _gather(data, end, layout.entries), strict=True
    )
    parts = [position[1] - position[0]]
    if len(ball[0]):
        parts.append(lie.log_quaternion(lie.between(*ball)))
    if len(floating[0]):
        parts.append(_floating_difference(data, *floating))
    return _scatter(data, parts, layout.columns)


def interpolate(data: KinematicsCache, start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
    """The configuration a `fraction (B,)` of the way along `difference`."""
    return integrate(data, start, fraction * difference(data, start, end))


def pose_error(pose: Pose, target: Pose, reference: str) -> Tensor:
    """The constant velocity `(..., 6, B)` in `reference` that takes `pose` to `target`."""
    shift, back = target.translation - pose.translation, transpose(pose.rotation)
    if reference == "local":
        turn = lie.Turn(lie.log_rotation(compose(back, target.rotation)))
        return spatial(turn.inverse_jacobian(apply(back, shift)), turn.vector)
    angular = lie.log_rotation(compose(target.rotation, back))
    if reference == "world_aligned":
        return spatial(shift, angular)
    return motion_at(-pose.translation, spatial(lie.Turn(angular).inverse_jacobian(shift), angular))


def _floating_step(
    data: KinematicsCache, placement: Tensor, twist: Tensor, straight: bool
) -> Tensor:
    convention = data.tree.coordinates.convention
    position, quaternion = placement.split([3, 4], -2)
    linear, angular = halves(twist)
    turn = lie.Turn(angular)
    step = turn.quaternion()
    if not convention.linear_in_world:
        linear = apply(matrix_from_xyzw(quaternion), linear if straight else turn.jacobian(linear))
        step = lie.with_positive_w(step)  # Pinocchio picks the sign nearer to the start's
    factors = (step, quaternion) if convention.angular_in_world else (quaternion, step)
    return join([position + linear, lie.normalised(lie.multiply(*factors))], -2)


def _floating_difference(data: KinematicsCache, start: Tensor, end: Tensor) -> Tensor:
    convention = data.tree.coordinates.convention
    linear, first, last = end[:, :3] - start[:, :3], start[:, 3:], end[:, 3:]
    angular = lie.log_quaternion(lie.between(first, last))
    if convention.angular_in_world:
        angular = apply(matrix_from_xyzw(first), angular)
    if not convention.linear_in_world:
        in_link = apply(transpose(matrix_from_xyzw(first)), linear)
        linear = lie.Turn(angular).inverse_jacobian(in_link)
    return spatial(linear, angular)


def _gather(data: KinematicsCache, x: Tensor, groups: tuple[Index, ...]) -> list[Tensor]:
    return [data.tables.take(x, group.ravel()).unflatten(0, group.shape) for group in groups]


def _scatter(data: KinematicsCache, parts: list[Tensor], groups: tuple[Index, ...]) -> Tensor:
    order = np.argsort(np.concatenate([group.ravel() for group in groups]))
    return data.tables.take(join([part.flatten(0, 1) for part in parts], 0), order)


def _layout(tree: Tree) -> _Layout:
    coordinates = tree.coordinates

    def entries(nq: int) -> Index:
        found: list[int] = []
        for slot in (slot for slot in coordinates.slots.values() if slot.joint.nq == nq):
            found += range(slot.q, slot.q + (1 if nq == 1 else nq - 4))
            found += [] if nq == 1 else coordinates.quaternion(slot)
        return index(found).reshape(-1, nq)

    def columns(nv: int) -> Index:
        starts = index(slot.v for slot in coordinates.slots.values() if slot.joint.nv == nv)
        return starts[:, None] + np.arange(nv)

    return _Layout((entries(1), entries(4), entries(7)), (columns(1), columns(3), columns(6)))
