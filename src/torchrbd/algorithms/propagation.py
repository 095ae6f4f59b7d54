"""Sweeps over the tree. All bodies at one depth move in one step.

Motions and forces are `(..., rows, 6, B)`, each in its own body's frame. Joint-space vectors are
`(..., nv, B)`.
"""

from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.spatial.algebra import dot, join


def joint_motions(data: KinematicsCache, rates: Tensor) -> Tensor:
    """`S q̇`: each body's motion relative to its parent."""
    tables, tree = data.tables, data.tree
    motions = data.axes * tables.take(rates, tree.axis_columns, -2).unsqueeze(-2)
    return tables.add_up(motions, tree.axis_rows, tree.size, -3)


def joint_forces(data: KinematicsCache, forces: Tensor) -> Tensor:
    """`Sᵀ f`: the generalised forces, from the force that crosses each joint."""
    tables, tree = data.tables, data.tree
    efforts = dot(data.axes, tables.take(forces, tree.axis_rows, -3))
    return tables.add_up(efforts, tree.axis_columns, tree.coordinates.nv, -2)


def outwards(data: KinematicsCache, relative: Tensor, world: Tensor | None = None) -> Tensor:
    """Each body's motion: its parent's plus its `relative` one. `world` is `(1, 6, B)`."""
    if not data.tree.size:
        return relative
    motions, above = [], world
    steps = relative.split(data.tree.level_sizes, -3)
    for level, adjoint, motion in zip(data.tree.levels, data.adjoints, steps, strict=True):
        if above is not None:
            motion = motion + adjoint.motion_to_child(data.tables.take(above, level.parents, -3))
        motions.append(above := motion)
    return join(motions, -3)


def inwards(data: KinematicsCache, own: Tensor) -> Tensor:
    """The force that crosses each joint: its body's `own` plus those of all its descendants."""
    if not data.tree.size:
        return own
    forces = list(own.split(data.tree.level_sizes, -3))
    for depth in reversed(range(1, len(forces))):
        passed = data.adjoints[depth].force_to_parent(forces[depth])
        forces[depth - 1] = forces[depth - 1] + sum_by_parent(data, depth, passed, -3)
    return join(forces, -3)


def sum_by_parent(data: KinematicsCache, depth: int, values: Tensor, dim: int = 0) -> Tensor:
    """Add up one level's values into the rows of the level above."""
    tree = data.tree
    return data.tables.add_up(values, tree.levels[depth].parents, tree.level_sizes[depth - 1], dim)
