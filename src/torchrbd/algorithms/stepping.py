"""One step of semi-implicit Euler: first the velocity, then the position at that new velocity.

With the viscosities `C` of `compliance`, the step solves `(M + dt C) a = tau + f - bias`.
A contact's `C` has the form of a body's inertia and a joint's that of armature, so ABA solves it.
"""

import numpy as np
from torch import Tensor

from torchrbd.algorithms import compliance
from torchrbd.algorithms.aba import AddedInertia, ArticulatedBodies
from torchrbd.algorithms.compliance import Spheres
from torchrbd.algorithms.configuration import integrate
from torchrbd.algorithms.crba import crba
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.propagation import inwards, joint_forces, joint_motions, outwards
from torchrbd.algorithms.rnea import body_forces
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial import lie
from torchrbd.spatial.algebra import apply, cross, identity, join
from torchrbd.spatial.factors import SymmetricFactor
from torchrbd.spatial.rotation import matrix_from_xyzw
from torchrbd.spatial.vectors import halves


def step(
    data: KinematicsCache, v: Tensor, tau: Tensor, dt: Tensor, spheres: Spheres | None
) -> tuple[Tensor, Tensor]:
    """`q (nq, B)` and `v (nv, B)` after `dt (B,)`.

    A linear velocity that the convention keeps in a link's axes is stepped in the axes that the
    link has now, held still, and turned into its new axes afterwards. Stepping it in turning axes
    would speed up a spinning body.
    """
    tables, tree = data.tables, data.tree
    if not tree.size:
        return data.q, v
    force, viscosity = compliance.joint_resistance(data, v, dt)
    tau, coasting = tau + force, None
    if len(tree.table(_turning_columns)):
        linear, angular = _twists(data, v)
        coasting = _with_linear(data, tables.zeros(len(v)), cross(linear, angular))
        tau = tau - data.model.parameter("armature") * coasting
    bias = body_forces(data, v, coasting, None)

    bodies = tables.zeros(tree.size, 6, 6)
    if spheres is not None:
        contacts = compliance.ground_contacts(data, v, spheres, dt)
        contacts = contacts._replace(viscosity=dt * contacts.viscosity)
        pushes, bodies = (
            data.on_bodies(part, contacts.rows)
            for part in (
                compliance.force_at(contacts.point, contacts.force),
                compliance.spatial_viscosity(contacts),
            )
        )
        bias = bias - pushes
    added = AddedInertia(bodies, dt * viscosity, compliance.resisted_columns(data))
    a = _solve(data, added, tau, bias)
    if compliance.has_joint_friction(data):
        relief, thinning = compliance.friction_relief(data, v, v + dt * a)
        a = _solve(data, added._replace(joints=dt * (viscosity + thinning)), tau + relief, bias)
    v = v + dt * a

    q = integrate(data, data.q, dt * v, straight=True)
    if coasting is not None:
        linear, angular = _twists(data, v)
        back = matrix_from_xyzw(lie.conjugate(lie.Turn(dt * angular).quaternion()))
        v = _with_linear(data, v, apply(back, linear))
    return q, v


def _solve(data: KinematicsCache, added: AddedInertia, tau: Tensor, bias: Tensor) -> Tensor:
    if not data.tree.has_mimics:
        return ArticulatedBodies(data, added).solve(tau, bias)
    # The recursion does not hold, so build the added matrix a column at a time.
    units = identity(len(tau), tau)
    forces = apply(added.bodies, outwards(data, joint_motions(data, units)))
    matrix = crba(data) + joint_forces(data, inwards(data, forces)) + units * added.joints
    return SymmetricFactor(matrix).solve(tau - joint_forces(data, inwards(data, bias)))


def _turning_columns(tree: Tree) -> Index:
    """The columns `(n, 6)` of the floating joints whose linear velocity is in the link's axes."""
    coordinates = tree.coordinates
    slots = [] if coordinates.convention.linear_in_world else coordinates.slots.values()
    return index(slot.v for slot in slots if slot.joint.nv == 6)[:, None] + np.arange(6)


def _twists(data: KinematicsCache, v: Tensor) -> tuple[Tensor, Tensor]:
    columns = data.tree.table(_turning_columns)
    return halves(data.tables.take(v, columns.ravel()).unflatten(0, columns.shape))


def _with_linear(data: KinematicsCache, v: Tensor, linear: Tensor) -> Tensor:
    """`v`, with `linear (n, 3, B)` as the linear velocities of `_turning_columns`."""
    columns, order = data.tree.table(_turning_columns)[:, :3].ravel(), np.arange(len(v))
    order[columns] = len(v) + np.arange(len(columns))
    return data.tables.take(join([v, linear.flatten(0, 1)], 0), order)
