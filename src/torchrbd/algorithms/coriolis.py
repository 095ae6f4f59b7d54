"""The Coriolis matrix, in the factorisation of Echeandia and Wensing (2021), as in Pinocchio."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.joints import world_fixed_axes
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.propagation import joint_motions, outwards
from torchrbd.algorithms.subtrees import Subtrees, joint_matrix
from torchrbd.model.tree import Tree
from torchrbd.spatial.algebra import cross
from torchrbd.spatial.vectors import cross_motion, halves


def coriolis_matrix(data: KinematicsCache, v: Tensor) -> Tensor:
    """`(nv, nv, B)`: the sum over bodies of `Jᵀ (I J̇ + ½ B J)`."""
    if not data.tree.size:
        return data.tables.zeros(0, 0)
    take, rows, axes = data.tables.take, data.tree.axis_rows, data.axes
    relative = joint_motions(data, v)
    velocity = outwards(data, relative)
    rates = cross_motion(take(velocity, rows), axes)
    if data.tree.coordinates.convention.linear_in_world:
        rates = rates - turn_world_parts(data, take(relative, rows), axes)
    subtrees = Subtrees(data, velocity)
    forces = subtrees.response(0.5 * axes, rates)
    return joint_matrix(data, forces, forces, subtrees.felt_beyond(0.5 * axes, rates))


def turn_world_parts(data: KinematicsCache, motion: Tensor, vector: Tensor) -> Tensor:
    """`ω ×` the halves of `vector` that each axis's joint measures in world axes, else zero.

    Both are `(..., axes, 6, B)`. While a body turns by the `ω` of `motion`, it sees a vector that
    is fixed in the world change by the opposite of this.
    """
    turned = cross(halves(motion)[1].unsqueeze(-3), vector.unflatten(-2, (2, 3))).flatten(-3, -2)
    return torch.where(data.tables.constant(data.tree.table(_world_parts)), turned, 0.0)


def _world_parts(tree: Tree) -> NDArray[np.bool_]:
    parts = np.zeros((tree.size, 6), dtype=bool)
    for axis in world_fixed_axes(tree):
        parts[tree.axis_rows[axis]] |= tree.axes[axis] != 0
    return parts[tree.axis_rows]
