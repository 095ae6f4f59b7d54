"""Velocities and accelerations of frames, and the rate of their Jacobians."""

import numpy as np
from torch import Tensor

from torchrbd.algorithms.forward_kinematics import frame_poses
from torchrbd.algorithms.jacobian import as_matrices, supports_of
from torchrbd.algorithms.joints import world_fixed_axes
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import body_motions, joint_motions, outwards
from torchrbd.algorithms.sparse_result import SparseResult
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import cross, transpose
from torchrbd.spatial.vectors import (
    Adjoint,
    cross_halves,
    cross_motion,
    halves,
    motion_at,
    rotate,
    spatial,
)


def frame_velocity(
    data: KinematicsCache, v: Tensor, frames: tuple[int, ...], reference: str
) -> Tensor:
    """The velocity `(frames, 6, B)` of some frames in `reference`."""
    data = data.along(frames)
    return _at_frames(data, outwards(data, joint_motions(data, v)), frames, reference)


def frame_acceleration(
    data: KinematicsCache,
    v: Tensor,
    a: Tensor,
    frames: tuple[int, ...],
    reference: str,
    classical: bool,
) -> Tensor:
    """The spatial or `classical` acceleration `(frames, 6, B)`, without gravity.

    The classical one is that of a point fixed in the body (Featherstone, eq. 2.47).
    """
    data = data.along(frames)
    velocity, acceleration = body_motions(data, v, a)
    acceleration = _at_frames(data, acceleration, frames, reference)
    if not classical:
        return acceleration
    linear, angular = halves(_at_frames(data, velocity, frames, reference))
    return acceleration + spatial(cross(angular, linear), data.tables.zeros(1, 3))


def jacobian_dot(
    data: KinematicsCache, v: Tensor, frames: tuple[int, ...], reference: str
) -> SparseResult:
    """The time derivative `(frames, 6, nv, B)` of `jacobian`.

    A column is `(v + ω × arm, ω)`, with `(v, ω)` an axis in world axes and `arm` the vector from
    its joint to the reference point. The product rule gives a term for each of the two.
    """
    data = data.along(frames)
    take, tree, pairs = data.tables.take, data.tree, supports_of(data, frames)
    in_bodies = data.with_world(outwards(data, joint_motions(data, v)))
    to_world = data.poses_at(np.arange(tree.size + 1)).rotation
    origin_velocity, omega = halves(rotate(to_world, in_bodies))

    joint = data.poses_at(tree.axis_rows)
    axes = rotate(joint.rotation, data.axes)
    rates = cross_halves(take(omega, tree.table(_rotating_with)), axes)
    axes, rates = take(axes, pairs.axes), take(rates, pairs.axes)
    arm = -take(joint.offset, pairs.axes)
    arm_rate = -take(origin_velocity, tree.axis_rows[pairs.axes])
    if reference == "world":
        arm = arm - take(joint.base, pairs.axes)
    else:
        frame = frame_poses(data, frames)
        moving = halves(frame_velocity(data, v, frames, "world_aligned"))
        arm = arm + take(frame.offset, pairs.frames)
        arm_rate = arm_rate + take(moving[0], pairs.frames)
    stretch = spatial(cross(halves(axes)[1], arm_rate), data.tables.zeros(1, 3))
    rates = motion_at(arm, rates) + stretch
    if reference == "local":
        rates = rates - cross_halves(take(moving[1], pairs.frames), motion_at(arm, axes))
        rates = rotate(transpose(take(frame.rotation, pairs.frames)), rates)
    return as_matrices(data, rates, pairs, len(frames))


def world_axes(data: KinematicsCache, v: Tensor | None = None) -> Tensor:
    """`(axes, 6, B)`: each axis's motion at the world's origin, or with `v` the rate of that.

    The rate holds for axes that are fixed in their bodies, as all are in Pinocchio's convention.
    """
    body = data.poses_at(data.tree.axis_rows)

    def in_the_world(motions: Tensor) -> Tensor:
        return motion_at(-(body.base + body.offset), rotate(body.rotation, motions))

    if v is None:
        return in_the_world(data.axes)
    velocity = data.tables.take(outwards(data, joint_motions(data, v)), data.tree.axis_rows)
    return in_the_world(cross_motion(velocity, data.axes))


def _at_frames(
    data: KinematicsCache, motions: Tensor, frames: tuple[int, ...], reference: str
) -> Tensor:
    """The bodies' own `motions (rows, 6, B)`, measured at some frames in `reference`."""
    rows = data.rows_of(frames)
    motions = data.tables.take(data.with_world(motions), rows)
    placements = data.tables.take_pose(data.model.placements, index(frames))
    if reference == "local":
        return Adjoint(placements).motion_to_child(motions)
    body = data.poses_at(rows)
    if reference == "world":
        return motion_at(-(body.base + body.offset), rotate(body.rotation, motions))
    return rotate(body.rotation, motion_at(placements.translation, motions))


def _rotating_with(tree: Tree) -> Index:
    """The row that each axis turns with: its body's, or the parent's if the convention says so."""
    rows, fixed = tree.axis_rows.copy(), world_fixed_axes(tree)
    rows[fixed] = tree.parents[rows[fixed]]
    return rows
