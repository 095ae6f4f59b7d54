"""Kinetic and potential energy."""

from torch import Tensor

from torchrbd.algorithms.centroidal import mass_layout
from torchrbd.algorithms.propagation import joint_motions, outwards
from torchrbd.algorithms.tiers import Tiers
from torchrbd.spatial.algebra import dot


def kinetic_energy(tiers: Tiers, v: Tensor) -> Tensor:
    """`½ vᵀ M v` as `(B,)`, summed body by body."""
    velocity = outwards(tiers, joint_motions(tiers, v))
    links = dot(velocity, tiers.rig.inertias.momentum(velocity)).sum(0)
    return 0.5 * (links + dot(v, tiers.rig.parameter("armature") * v))


def potential_energy(tiers: Tiers) -> Tensor:
    """`(B,)`, which is zero with the centre of mass at the world's origin."""
    if not tiers.tree.size:
        return tiers.tables.zeros()
    layout = mass_layout(tiers)
    return -dot(tiers.rig.parameter("gravity"), layout.mass * layout.base + layout.moment)
