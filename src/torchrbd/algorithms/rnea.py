"""Inverse dynamics: the recursive Newton-Euler algorithm (Featherstone, table 5.1).

The outward pass uses classical accelerations (Luh, Walker and Paul, 1980), so it needs no linear
velocity. Body `i` has the parent `λ`, lies at `r` in it, and `E` rotates from the parent's axes to
its own. Its joint gives it the velocity `(vJ, ωJ) = S q̇` and the acceleration `(aJ, αJ) = S q̈`.

    outwards    ω_i = E ω_λ + ωJ                                  ω_0 = α_0 = 0, a_0 = -gravity
                α_i = E α_λ + E ω_λ × ωJ + αJ
                a_i = E (a_λ + K_λ r) + aJ + (E ω_λ + ω_i) × vJ
                K_i = α_i× + ω_i× ω_i×                            its point x has a_i + K_i x
    each body   f_i = ∫ (a_i + K_i x, x × (a_i + K_i x)) dm - f_ext
    inwards     f_λ += Xᵀ f_i
                τ_i = Sᵀ f_i + armature q̈_i

Each body's vectors are in its own frame, and all bodies at one depth move in one step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.model.tree import Tree, index
from torchrbd.spatial.algebra import apply, compose, cross, dot, join, outer, transpose
from torchrbd.spatial.inertia import Moments
from torchrbd.spatial.vectors import force_from, halves, rotate, spatial


class Wrenches(NamedTuple):
    """External `(force, torque)` pairs `(frames, 6, B)`, in world axes, at some frames."""

    frames: Sequence[int]
    values: Tensor


def rnea(
    data: KinematicsCache, qd: Tensor, qdd: Tensor | None, wrenches: Wrenches | None = None
) -> Tensor:
    """The generalised forces `(nv, B)` that give the acceleration `qdd`, which is zero if None."""
    tau = joint_forces(data, inwards(data, body_forces(data, qd, qdd, wrenches)))
    return tau if qdd is None else tau + data.model.parameter("armature") * qdd


def body_accelerations(
    data: KinematicsCache, qd: Tensor, qdd: Tensor | None, a0: Tensor | None = None
) -> Sequence[Tensor]:
    """The outward pass: `a` and `α (rows, 3, B)`, and `K (rows, 3, 3, B)`. `a0` is `(3, B)`."""
    tables, tree = data.tables, data.tree
    S_qd = joint_motions(data, qd)
    S_qdd = tables.zeros(tree.size, 6) if qdd is None else joint_motions(data, qdd)
    if not tree.size:
        return *halves(S_qdd), tables.zeros(0, 3, 3)
    omega = alpha = tables.zeros(1, 3)
    a, K, results = omega if a0 is None else a0[None], tables.zeros(1, 3, 3), []
    joints = zip(S_qd.split(tree.level_sizes), S_qdd.split(tree.level_sizes), strict=True)
    for depth, (velocity, acceleration) in enumerate(joints):
        a, alpha, K, omega = (
            tables.take(x, tree.levels[depth].parents) for x in (a, alpha, K, omega)
        )
        (vJ, omegaJ), (aJ, alphaJ) = halves(velocity), halves(acceleration)
        E, r = transpose(data.local[depth].rotation), data.local[depth].translation
        E_omega = apply(E, omega)
        omega = E_omega + omegaJ
        alpha = apply(E, alpha) + cross(E_omega, omegaJ) + alphaJ
        a = apply(E, a + apply(K, r))
        if tree.table(_sliding_levels)[depth]:
            # A `vJ` that the convention measures in world axes does not turn with its own joint.
            in_world = tree.coordinates.convention.linear_in_world
            a = a + aJ + cross(2 * E_omega if in_world else E_omega + omega, vJ)
        K = _acceleration_gradient(omega, alpha)
        results.append((a, alpha, K))
    return [join(levels, 0) for levels in zip(*results, strict=True)]


def body_forces(
    data: KinematicsCache,
    qd: Tensor,
    qdd: Tensor | None,
    wrenches: Wrenches | None,
    bodies: Moments | None = None,
) -> Tensor:
    """Newton's and Euler's equations: the net force `f (rows, 6, B)` that each body needs.

    `bodies` default to the regrouped ones, which are cheaper. They give the right `Sᵀ f` after
    the inward pass, but not the right `f`.
    """
    a, _, K = body_accelerations(data, qd, qdd, -data.model.parameter("gravity"))
    mass, first_moment, second_moment = bodies or data.model.regrouped
    force = apply(K, first_moment) + mass * a
    # The torque is the antisymmetric part of ∫ (a + K x) xᵀ dm.
    W = compose(K, second_moment) + outer(a, first_moment)
    torque = [W[..., i, j, :] - W[..., j, i, :] for i, j in ((2, 1), (0, 2), (1, 0))]
    f = spatial(force, torch.stack(torque, -2))
    return f if wrenches is None else f - _external_forces(data, wrenches)


def inwards(data: KinematicsCache, forces: Tensor) -> Tensor:
    """The inward pass: the force `(..., rows, 6, B)` across each joint, from the bodies' own."""
    if not data.tree.size:
        return forces
    f, X = list(forces.split(data.tree.level_sizes, -3)), data.adjoints
    for depth in reversed(range(1, len(f))):
        data.add_to_parents(f, depth, X[depth].force_to_parent(f[depth]), -3)
    return join(f, -3)


def joint_forces(data: KinematicsCache, f: Tensor) -> Tensor:
    """`Sᵀ f` as `(..., nv, B)`, from the force `(..., rows, 6, B)` across each joint."""
    tables, tree = data.tables, data.tree
    per_axis = dot(data.axes, tables.take(f, tree.axis_rows, -3))
    return tables.add_up(per_axis, tree.axis_columns, tree.coordinates.nv, -2)


def joint_motions(data: KinematicsCache, qd: Tensor) -> Tensor:
    """`S q̇` as `(..., rows, 6, B)`: each body's motion relative to its parent."""
    tables, tree = data.tables, data.tree
    per_axis = data.axes * tables.take(qd, tree.axis_columns, -2).unsqueeze(-2)
    return tables.add_up(per_axis, tree.axis_rows, tree.size, -3)


def outwards(data: KinematicsCache, vJ: Tensor) -> Tensor:
    """The bodies' spatial velocities `v_i = X v_λ + vJ`, from their `joint_motions`."""
    if not data.tree.size:
        return vJ
    v, X = list(vJ.split(data.tree.level_sizes, -3)), data.adjoints
    for depth, level in enumerate(data.tree.levels[1:], 1):
        v_parent = data.tables.take(v[depth - 1], level.parents, -3)
        v[depth] = v[depth] + X[depth].motion_to_child(v_parent)
    return join(v, -3)


def body_motions(
    data: KinematicsCache, qd: Tensor, qdd: Tensor | None, a0: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Spatial velocities and spatial accelerations `(rows, 6, B)` (Featherstone, eq. 2.47)."""
    velocity = outwards(data, joint_motions(data, qd))
    (v, omega), (a, alpha, _) = halves(velocity), body_accelerations(data, qd, qdd, a0)
    return velocity, spatial(a - cross(omega, v), alpha)


def _external_forces(data: KinematicsCache, wrenches: Wrenches) -> Tensor:
    """`f_ext (rows, 6, B)`. Wrenches on the world have no effect."""
    tables, frames, path = data.tables, wrenches.frames, data.along(wrenches.frames)
    to_body = transpose(path.poses_at(path.rows_of(frames)).rotation)
    points = tables.take(data.model.placements.translation, index(frames))
    forces = force_from(points, rotate(to_body, wrenches.values))
    return data.on_bodies(forces, data.rows_of(frames))


def _acceleration_gradient(omega: Tensor, alpha: Tensor) -> Tensor:
    """`K = α× + ω× ω×`, entry by entry."""
    (x, y, z), (ax, ay, az) = omega.unbind(-2), alpha.unbind(-2)
    xx, yy, zz, xy, xz, yz = x * x, y * y, z * z, x * y, x * z, y * z
    rows = (
        (-(yy + zz), xy - az, xz + ay),
        (xy + az, -(xx + zz), yz - ax),
        (xz - ay, yz + ax, -(xx + yy)),
    )
    entries = [entry.unsqueeze(-2) for row in rows for entry in row]
    return torch.unflatten(join(entries, -2), -2, (3, 3))


def _sliding_levels(tree: Tree) -> list[bool]:
    """Whether `vJ` and `aJ` can be other than zero at each depth."""
    rows = tree.axis_rows[tree.axes[:, :3].any(1)]
    return [bool(np.isin(level.rows, rows).any()) for level in tree.levels]
