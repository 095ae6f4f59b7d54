"""Spatial velocities and accelerations of the bodies, `(rows, 6, B)` in their own frames."""

import torch
from torch import Tensor

from torchrbd.algorithms.joints import FLOATING
from torchrbd.algorithms.propagation import joint_motions, outwards
from torchrbd.algorithms.tiers import Tiers
from torchrbd.spatial.algebra import cross
from torchrbd.spatial.vectors import cross_motion, halves, spatial


def body_motions(
    tiers: Tiers, v: Tensor, a: Tensor | None, world: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Velocities and accelerations (Featherstone, eqs. 5.14 and 5.15).

    `a` is zero if None, and `world (1, 6, B)` is the world's own acceleration.
    """
    relative = joint_motions(tiers, v)
    velocity = outwards(tiers, relative)
    gained = cross_motion(velocity, relative)
    if tiers.tree.coordinates.convention.linear_in_world:
        gained = gained + axis_drift(tiers, relative)
    if a is not None:
        gained = gained + joint_motions(tiers, a)
    return velocity, outwards(tiers, gained, world)


def axis_drift(tiers: Tiers, relative: Tensor) -> Tensor:
    """`Ṡ q̇`: seen from a turning body, a velocity in world axes changes by `-ω × v`."""
    linear, angular = halves(relative)
    floating = tiers.tables.constant((tiers.tree.widths == FLOATING)[:, None])
    return spatial(torch.where(floating, cross(linear, angular), 0.0), tiers.tables.zeros(1, 3))
