"""Steps and differences between configurations `(nq, B)`, and between poses.

A floating joint moves as a constant velocity of its convention would move it: along a screw, on
SE(3), if the linear velocity is in the link's axes, and otherwise on R³×SO(3).
"""

import numpy as np
from torch import Tensor

from torchrbd.algorithms.joints import BALL, FLOATING, ONE_AXIS, q_entries
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial import lie
from torchrbd.spatial.algebra import apply, compose, join, transpose
from torchrbd.spatial.pose import Pose, matrix_from_xyzw
from torchrbd.spatial.vectors import halves, motion_at, spatial


def integrate(data: KinematicsCache, q: Tensor, v: Tensor, straight: bool = False) -> Tensor:
    """The configuration after moving at `v (nv, B)` for unit time, with unit quaternions.

    `straight` moves floating joints on R³×SO(3) in any convention.
    """
    entries, columns = data.tree.table(joint_layout)
    position, ball, floating = by_joint(data, q, entries)
    rate, spin, twist = by_joint(data, v, columns)
    parts = [position + rate]
    if len(ball):
        parts.append(lie.normalised(lie.multiply(ball, lie.RotationVector(spin).quaternion())))
    if len(floating):
        parts.append(_floating_step(data, floating, twist, straight))
    return from_joints(data, parts, entries)


def difference(data: KinematicsCache, start: Tensor, end: Tensor, straight: bool = False) -> Tensor:
    """The velocity `(nv, B)` that `integrate` needs, turning quaternions the short way."""
    entries, columns = data.tree.table(joint_layout)
    position, ball, floating = zip(
        by_joint(data, start, entries), by_joint(data, end, entries), strict=True
    )
    parts = [position[1] - position[0]]
    if len(ball[0]):
        parts.append(lie.log_quaternion(lie.between(*ball)))
    if len(floating[0]):
        parts.append(_floating_difference(data, floating[0], floating[1], straight))
    return from_joints(data, parts, columns)


def interpolate(data: KinematicsCache, start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
    """The configuration a `fraction (B,)` of the way along `difference`."""
    return integrate(data, start, fraction * difference(data, start, end))


def pose_error(pose: Pose, target: Pose, reference: str) -> Tensor:
    """The constant velocity `(..., 6, B)` in `reference` that takes `pose` to `target`."""
    shift, back = target.translation - pose.translation, transpose(pose.rotation)
    if reference == "local":
        rotation = lie.RotationVector(lie.log_rotation(compose(back, target.rotation)))
        return spatial(rotation.inverse_jacobian(apply(back, shift)), rotation.vector)
    angular = lie.log_rotation(compose(target.rotation, back))
    if reference == "world_aligned":
        return spatial(shift, angular)
    linear = lie.RotationVector(angular).inverse_jacobian(shift)
    return motion_at(-pose.translation, spatial(linear, angular))


def _floating_step(
    data: KinematicsCache, placement: Tensor, twist: Tensor, straight: bool
) -> Tensor:
    convention = data.tree.coordinates.convention
    position, quaternion = placement.split([3, 4], -2)
    linear, angular = halves(twist)
    rotation = lie.RotationVector(angular)
    step = rotation.quaternion()
    if not convention.linear_in_world:
        in_link = linear if straight else rotation.jacobian(linear)
        linear = apply(matrix_from_xyzw(quaternion), in_link)
        step = lie.with_positive_w(step)  # Pinocchio picks the sign nearer to the start's
    factors = (step, quaternion) if convention.angular_in_world else (quaternion, step)
    return join([position + linear, lie.normalised(lie.multiply(*factors))], -2)


def _floating_difference(
    data: KinematicsCache, start: Tensor, end: Tensor, straight: bool
) -> Tensor:
    convention = data.tree.coordinates.convention
    linear, first, last = end[:, :3] - start[:, :3], start[:, 3:], end[:, 3:]
    angular = lie.log_quaternion(lie.between(first, last))
    if convention.angular_in_world:
        angular = apply(matrix_from_xyzw(first), angular)
    if not convention.linear_in_world:
        in_link = apply(transpose(matrix_from_xyzw(first)), linear)
        linear = in_link if straight else lie.RotationVector(angular).inverse_jacobian(in_link)
    return spatial(linear, angular)


def by_joint(data: KinematicsCache, x: Tensor, groups: list[Index]) -> list[Tensor]:
    """`x` as `(joints, width, B)` for each kind of joint in a `joint_layout`."""
    return [data.tables.take(x, group.ravel()).unflatten(0, group.shape) for group in groups]


def from_joints(data: KinematicsCache, parts: list[Tensor], groups: list[Index]) -> Tensor:
    """The inverse of `by_joint`. Kinds without joints may be left out."""
    order = np.argsort(np.concatenate([group.ravel() for group in groups]))
    return data.tables.take(join([part.flatten(0, 1) for part in parts], 0), order)


def joint_layout(tree: Tree) -> tuple[list[Index], list[Index]]:
    """Entries of `q` and columns of `v`, a row per joint: one-axis, ball and floating joints."""
    entries, columns = [], []
    for nq, nv in ((1, ONE_AXIS), (4, BALL), (7, FLOATING)):
        slots = [slot for slot in tree.coordinates.slots.values() if slot.joint.nv == nv]
        entries.append(index(k for slot in slots for k in q_entries(tree, slot)).reshape(-1, nq))
        columns.append(index(slot.v for slot in slots)[:, None] + np.arange(nv))
    return entries, columns
