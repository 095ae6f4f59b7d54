"""Dense derivatives of inverse and forward dynamics (Singh, Russell and Wensing, 2022).

A change in one coordinate gives the subtree of its joint an extra velocity `x` and acceleration
`y`, and `coriolis.Subtrees` turns those into changes of force. With `λ` the parent:

    by q    x = v_λ × S     y = a_λ × S + v_λ × x
    by v    x = S           y = (v_λ + v) × S

A step in `q` moves a body along its axis `S`, so the tangent is that of the model's convention.
"""

import torch
from torch import Tensor

from torchrbd.algorithms.coriolis import Subtrees, cross_world_parts, joint_space_matrix
from torchrbd.algorithms.crba import MassFactor, crba, on_ancestors
from torchrbd.algorithms.joints import FLOATING
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import (
    Wrenches,
    body_forces,
    body_motions,
    inwards,
    joint_motions,
    rnea,
)
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, compose, cross, identity, join, transpose
from torchrbd.spatial.inertia import Moments
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.vectors import (
    Adjoint,
    cross_force,
    cross_halves,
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
    """`(2, nv, nv, B)`: by `q`, then by `v`. `x`, `y` and `df` have that first axis too."""
    tables, rows, S = data.tables, data.tree.axis_rows, data.axes
    zero, a0 = tables.zeros(1, 6), -data.model.parameter("gravity")
    velocities, accelerations = body_motions(data, v, a, a0)
    v_body, v_parent = tables.take(velocities, rows), _of_parents(data, velocities, zero)
    net = body_forces(data, v, a, wrenches, Moments.of(data.model.inertias))
    f = tables.take(inwards(data, net), rows)

    # The changes in the joint's own `vJ` and `aJ`, and in `Sᵀ f` where `S` depends on `q`.
    dvJ, daJ, by_S = _both(zero, S), zero, zero
    if data.tree.coordinates.convention.linear_in_world:
        dvJ, daJ = _across_world_axes(data, v, a)
        by_S = cross_world_parts(data, S, f)
    x = dvJ + _both(cross_motion(v_parent, S), zero)
    a_parent = _of_parents(data, accelerations, spatial(a0, tables.zeros(3))[None])
    y = daJ + _both(cross_motion(a_parent, S), zero)
    y = y + cross_motion(v_parent, x) + cross_motion(v_body, dvJ)

    subtrees = Subtrees(data, velocities)
    df, descendants = subtrees.force_change(x, y), subtrees.on_descendants(x, y)
    if wrenches is not None:
        stiffness = tables.take(_wrench_stiffness(data, wrenches), rows)
        df = df + _both(apply(transpose(stiffness), halves(S)[1]), zero)
        by_wrenches = on_ancestors(data, spatial(tables.zeros(1, 3), apply(stiffness, S)), S)
        descendants = descendants + _both(by_wrenches, tables.zeros(1))
    inward = df + _both(cross_force(S, f), zero)
    return joint_space_matrix(data, df + _both(by_S, zero), inward, descendants)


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
    vJ, aJ = (tables.take(joint_motions(data, x), tree.axis_rows) for x in (v, a))
    dvJ = _both(-cross_world_parts(data, axes, vJ), axes)
    (linear, angular), (d_linear, d_angular) = halves(vJ), halves(dvJ)
    drift = cross(d_linear, angular) + cross(linear, d_angular)
    floating = tables.constant((tree.widths[tree.axis_rows] == FLOATING)[:, None])
    daJ = spatial(torch.where(floating, drift, 0.0), tables.zeros(1, 1, 3))
    return dvJ, daJ - _both(cross_world_parts(data, axes, aJ), tables.zeros(1, 6))


def _wrench_stiffness(data: KinematicsCache, wrenches: Wrenches) -> Tensor:
    """`(rows, 3, 6, B)`: the change in a subtree's force per radian about its x, y and z axes.

    Wrenches keep their directions in the world, so a body that turns sees them turn back.
    """
    tables, tree, rows = data.tables, data.tree, data.rows_of(wrenches.frames)
    seen = rotate(transpose(data.poses_at(rows).rotation), wrenches.values)
    turned = cross_halves(identity(3, seen), seen[:, None])
    points = tables.take(data.model.placements.translation, index(wrenches.frames))
    own = data.on_bodies(force_from(points[:, None], turned), rows)
    levels = list(own.split(tree.level_sizes))
    for depth in reversed(range(1, len(levels))):
        forces = data.adjoints[depth].force_to_parent(levels[depth].transpose(0, 1))
        in_parent = compose(data.local[depth].rotation, forces.transpose(0, 1))
        data.add_to_parents(levels, depth, in_parent)
    return join(levels, 0)
