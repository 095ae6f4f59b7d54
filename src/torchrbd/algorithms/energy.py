"""Kinetic and potential energy."""

from torch import Tensor

from torchrbd.algorithms.centroidal import mass_layout
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.propagation import joint_motions, outwards
from torchrbd.spatial.algebra import dot


def kinetic_energy(data: KinematicsCache, v: Tensor) -> Tensor:
    """`½ vᵀ M v` as `(B,)`, summed body by body."""
    velocity = outwards(data, joint_motions(data, v))
    links = dot(velocity, data.model.inertias.momentum(velocity)).sum(0)
    return 0.5 * (links + dot(v, data.model.parameter("armature") * v))


def potential_energy(data: KinematicsCache) -> Tensor:
    """`(B,)`, which is zero with the centre of mass at the world's origin."""
    if not data.tree.size:
        return data.tables.zeros()
    layout = mass_layout(data)
    return -dot(data.model.parameter("gravity"), layout.mass * layout.base + layout.moment)
