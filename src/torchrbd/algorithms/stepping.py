"""One step of semi-implicit Euler: first the velocity, then the position at that new velocity.

With the viscosities `C` of `passive`, the step solves `(M + dt C) a = tau + f - bias`.
A contact's `C` has the form of a body's inertia and a joint's that of armature, so ABA solves it.
"""

import numpy as np
from torch import Tensor

from torchrbd.algorithms import passive
from torchrbd.algorithms.aba import AddedInertia, solve
from torchrbd.algorithms.configuration import integrate
from torchrbd.algorithms.joints import with_rows
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import body_forces
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial import lie
from torchrbd.spatial.algebra import apply, cross
from torchrbd.spatial.pose import matrix_from_xyzw
from torchrbd.spatial.vectors import halves


def step(
    data: KinematicsCache, v: Tensor, tau: Tensor, dt: Tensor, spheres: passive.Spheres | None
) -> tuple[Tensor, Tensor]:
    """`q (nq, B)` and `v (nv, B)` after `dt (B,)`.

    Where the convention measures a linear velocity in a link's axes, it is integrated in the axes
    that the link has at the start of the step, and then rotated into its new ones. Integrating
    it in rotating axes would speed up a spinning body.
    """
    tables, tree = data.tables, data.tree
    if not tree.size:
        return data.q, v
    force, viscosity = passive.joint_resistance(data, v, dt)
    tau, a_straight = tau + force, None
    if len(tree.table(_body_twist_columns)):
        linear, angular = _twists(data, v)
        # `-ω × v`: the acceleration, in the link's axes, of flight in a straight line.
        a_straight = _with_linear(data, tables.zeros(len(v)), cross(linear, angular))
        tau = tau - data.model.parameter("armature") * a_straight
    bias = body_forces(data, v, a_straight, None)

    bodies = tables.zeros(tree.size, 6, 6)
    if spheres is not None:
        contact_forces, bodies = passive.ground_contacts(data, v, spheres, dt)
        bias = bias - contact_forces
    added = AddedInertia(bodies, dt * viscosity, passive.resisted_columns(data))
    a = solve(data, tau, bias, added)
    if data.may_be_nonzero("friction").any():
        d_force, d_viscosity = passive.saturate_friction(data, v, v + dt * a)
        added = added._replace(armature=dt * (viscosity + d_viscosity))
        a = solve(data, tau + d_force, bias, added)
    v = v + dt * a

    q = integrate(data, data.q, dt * v, straight=True)
    if a_straight is not None:
        linear, angular = _twists(data, v)
        back = matrix_from_xyzw(lie.conjugate(lie.RotationVector(dt * angular).quaternion()))
        v = _with_linear(data, v, apply(back, linear))
    return q, v


def _body_twist_columns(tree: Tree) -> Index:
    """The columns `(n, 6)` of the floating joints whose linear velocity is in the link's axes."""
    coordinates = tree.coordinates
    slots = [] if coordinates.convention.linear_in_world else coordinates.slots.values()
    return index(slot.v for slot in slots if slot.joint.nv == 6)[:, None] + np.arange(6)


def _twists(data: KinematicsCache, v: Tensor) -> tuple[Tensor, Tensor]:
    columns = data.tree.table(_body_twist_columns)
    return halves(data.tables.take(v, columns.ravel()).unflatten(0, columns.shape))


def _with_linear(data: KinematicsCache, v: Tensor, linear: Tensor) -> Tensor:
    """`v`, with `linear (n, 3, B)` as the linear velocities of `_body_twist_columns`."""
    columns = data.tree.table(_body_twist_columns)[:, :3].ravel()
    return with_rows(data.tables, v, columns, linear.flatten(0, 1))
