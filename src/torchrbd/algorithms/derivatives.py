"""Dense derivatives of inverse and forward dynamics (Singh, Russell and Wensing, 2022).

A change in one coordinate alters the motion of the subtree beyond its joint, in just the way that
`Subtrees` answers for. A step in `q` moves a body along its axis `S`, which makes the tangent
that of the model's convention.
"""

import torch
from torch import Tensor

from torchrbd.algorithms.coriolis import turn_world_parts
from torchrbd.algorithms.crba import crba
from torchrbd.algorithms.inverse_mass import MassFactor
from torchrbd.algorithms.joints import FLOATING
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.motion import body_motions
from torchrbd.algorithms.propagation import inwards, joint_motions, sum_by_parent
from torchrbd.algorithms.rnea import Wrenches, body_forces, rnea
from torchrbd.algorithms.subtrees import Subtrees, along_pairs, joint_matrix
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, compose, cross, identity, join, transpose
from torchrbd.spatial.moments import Moments
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.vectors import (
    Adjoint,
    cross_force,
    cross_motion,
    force_from,
    halves,
    rotate,
    spatial,
)

Matrices = tuple[Tensor, Tensor, Tensor]


def rnea_derivatives(
    data: KinematicsCache, v: Tensor, a: Tensor, wrenches: Wrenches | None
) -> Matrices:
    """The derivatives `(nv, nv, B)` of `tau` by `q`, `v` and `a`."""
    if not data.tree.size:
        return (data.tables.zeros(0, 0),) * 3
    by_q, by_v = _force_derivatives(data, v, a, wrenches)
    return by_q, by_v, crba(data)


def aba_derivatives(
    data: KinematicsCache, v: Tensor, tau: Tensor, wrenches: Wrenches | None
) -> Matrices:
    """The derivatives `(nv, nv, B)` of `a` by `q`, `v` and `tau`, from those of its inverse."""
    if not data.tree.size:
        return (data.tables.zeros(0, 0),) * 3
    mass = MassFactor(data)
    a = mass.solve(tau - rnea(data, v, None, wrenches))
    by_q, by_v = transpose(mass.solve(-transpose(_force_derivatives(data, v, a, wrenches))))
    return by_q, by_v, mass.inverse()


def _force_derivatives(
    data: KinematicsCache, v: Tensor, a: Tensor, wrenches: Wrenches | None
) -> Tensor:
    """`(2, nv, nv, B)`: by `q`, then by `v`. The same leading axis runs through the work."""
    tables, rows, axes = data.tables, data.tree.axis_rows, data.axes
    still = tables.zeros(1, 6)
    lift = spatial(-data.model.parameter("gravity"), tables.zeros(3))[None]
    velocities, accelerations = body_motions(data, v, a, -data.model.parameter("gravity"))
    velocity, carrier = tables.take(velocities, rows), _of_parents(data, velocities, still)
    net = body_forces(data, v, a, wrenches, Moments.of(data.model.inertias))
    force = tables.take(inwards(data, net), rows)

    # The changes in the velocity and the acceleration across the joint itself.
    slip, gain, own_turn = _both(still, axes), still, still
    if data.tree.coordinates.convention.linear_in_world:
        slip, gain = _across_world_axes(data, v, a)
        own_turn = turn_world_parts(data, axes, force)
    x = slip + _both(cross_motion(carrier, axes), still)
    tilt = cross_motion(_of_parents(data, accelerations, lift), axes)
    y = gain + _both(tilt, still) + cross_motion(carrier, x) + cross_motion(velocity, slip)

    subtrees = Subtrees(data, velocities)
    change, beyond = subtrees.response(x, y), subtrees.felt_beyond(x, y)
    if wrenches is not None:
        stiffness = tables.take(_wrench_stiffness(data, wrenches), rows)
        change = change + _both(apply(transpose(stiffness), halves(axes)[1]), still)
        felt = along_pairs(data, spatial(tables.zeros(1, 3), apply(stiffness, axes)), axes)
        beyond = beyond + _both(felt, tables.zeros(1))
    passed = change + _both(cross_force(axes, force), still)
    return joint_matrix(data, change + _both(own_turn, still), passed, beyond)


def _both(by_q: Tensor, by_v: Tensor) -> Tensor:
    return join([by_q[None], by_v[None]], 0)


def _of_parents(data: KinematicsCache, motions: Tensor, world: Tensor) -> Tensor:
    """For each axis `(axes, 6, B)`, the motion of its body's parent, in its body's frame."""
    take, tree = data.tables.take, data.tree
    poses = Pose(*(join(parts, 0) for parts in zip(*data.local, strict=True)))
    seen = Adjoint(poses).motion_to_child(take(join([motions, world], 0), tree.parents))
    return take(seen, tree.axis_rows)


def _across_world_axes(data: KinematicsCache, v: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """The changes in `S v` and in `S a + Ṡ v`, where `S` turns with a floating body."""
    tables, tree, axes = data.tables, data.tree, data.axes
    relative, rate = (tables.take(joint_motions(data, x), tree.axis_rows) for x in (v, a))
    slip = _both(-turn_world_parts(data, axes, relative), axes)
    (linear, angular), (more_linear, more_angular) = halves(relative), halves(slip)
    drift = cross(more_linear, angular) + cross(linear, more_angular)
    floating = tables.constant((tree.widths[tree.axis_rows] == FLOATING)[:, None])
    gain = spatial(torch.where(floating, drift, 0.0), tables.zeros(1, 1, 3))
    return slip, gain - _both(turn_world_parts(data, axes, rate), tables.zeros(1, 6))


def _wrench_stiffness(data: KinematicsCache, wrenches: Wrenches) -> Tensor:
    """`(rows, 3, 6, B)`: the force that a subtree needs per turn about its x, y and z axes.

    Wrenches keep their directions in the world, so a body that turns sees them turn back.
    """
    tables, tree, rows = data.tables, data.tree, data.rows_of(wrenches.frames)
    seen = rotate(transpose(data.poses_at(rows).rotation), wrenches.values)
    turned = cross(identity(3, seen)[:, None], seen.unflatten(-2, (2, 3))[:, None]).flatten(-3, -2)
    points = tables.take(data.model.placements.translation, index(wrenches.frames))
    own = data.on_bodies(force_from(points[:, None], turned), rows)
    levels = list(own.split(tree.level_sizes))
    for depth in reversed(range(1, len(levels))):
        forces = data.adjoints[depth].force_to_parent(levels[depth].transpose(0, 1))
        passed = compose(data.local[depth].rotation, forces.transpose(0, 1))
        levels[depth - 1] = levels[depth - 1] + sum_by_parent(data, depth, passed)
    return join(levels, 0)
