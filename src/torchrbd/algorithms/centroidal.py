"""The centre of mass, momentum about it (Orin, Goswami and Lee, 2013), and energy.

Links welded to the world belong to no body, and so are left out.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrbd.algorithms.crba import composite_inertias
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import body_motions, joint_motions, outwards
from torchrbd.model.tree import Index
from torchrbd.spatial.algebra import apply, dot, transpose
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.vectors import cross_force, force_from, rotate


class MassDistribution(NamedTuple):
    """The bodies' `origins (rows, 3, B)` and their first `moment (3, B)`, in world axes.

    Both are measured from `base (3, B)`, a point on the robot, so that they keep their precision
    far from the world's origin.
    """

    base: Tensor
    origins: Tensor
    mass: Tensor
    moment: Tensor


def mass_distribution(data: KinematicsCache) -> MassDistribution:
    rotation, offset, base = data.poses_at(np.arange(data.tree.size))
    inertia, origins = data.model.inertias, (base - base[-1]) + offset
    moments = inertia.mass * origins + apply(rotation, inertia.moment)
    return MassDistribution(base[-1], origins, inertia.mass.sum(0), moments.sum(0))


def center_of_mass(data: KinematicsCache) -> Tensor:
    """`(3, B)` in the world."""
    bodies = mass_distribution(data)
    return bodies.base + bodies.moment * bodies.mass.reciprocal()


def com_jacobian(data: KinematicsCache) -> Tensor:
    """`(3, nv, B)`, which maps `v` to the velocity of the centre of mass."""
    return centroidal_map(data)[:3] * data.model.inertias.mass.sum(0).reciprocal()


def centroidal_map(data: KinematicsCache) -> Tensor:
    """`(6, nv, B)`: each column is `Ic S`, the momentum of the subtree that its axis moves."""
    tables, tree = data.tables, data.tree
    momenta = Inertia.join(composite_inertias(data)).momentum(data.axes)
    columns = _about_the_centre(data, momenta, tree.axis_rows)
    return transpose(tables.add_up(columns, tree.axis_columns, tree.coordinates.nv))


def centroidal_momentum(data: KinematicsCache, v: Tensor) -> Tensor:
    """`(6, B)`: linear momentum, then angular momentum about the centre of mass."""
    momenta = data.model.inertias.momentum(outwards(data, joint_motions(data, v)))
    return _about_the_centre(data, momenta, np.arange(data.tree.size)).sum(0)


def centroidal_momentum_rate(data: KinematicsCache, v: Tensor, a: Tensor) -> Tensor:
    """`(6, B)`: the sum of `I a + v ×* I v` over the bodies, about the centre of mass."""
    (velocity, acceleration), momentum = body_motions(data, v, a), data.model.inertias.momentum
    rates = momentum(acceleration) + cross_force(velocity, momentum(velocity))
    return _about_the_centre(data, rates, np.arange(data.tree.size)).sum(0)


def kinetic_energy(data: KinematicsCache, v: Tensor) -> Tensor:
    """`½ vᵀ M v` as `(B,)`, summed body by body."""
    velocity = outwards(data, joint_motions(data, v))
    links = dot(velocity, data.model.inertias.momentum(velocity)).sum(0)
    return 0.5 * (links + dot(v, data.model.parameter("armature") * v))


def potential_energy(data: KinematicsCache) -> Tensor:
    """`(B,)`, which is zero with the centre of mass at the world's origin."""
    if not data.tree.size:
        return data.tables.zeros()
    bodies = mass_distribution(data)
    return -dot(data.model.parameter("gravity"), bodies.mass * bodies.base + bodies.moment)


def _about_the_centre(data: KinematicsCache, momenta: Tensor, rows: Index) -> Tensor:
    """From the frames of the bodies in `rows`, to world axes at the centre of mass."""
    take, bodies = data.tables.take, mass_distribution(data)
    arms = bodies.origins - bodies.moment * bodies.mass.reciprocal()
    return force_from(take(arms, rows), rotate(data.poses_at(rows).rotation, momenta))
