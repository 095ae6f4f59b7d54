"""The accelerations of the bodies, in their own frames."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.propagation import joint_motions, outwards
from torchrbd.model.tree import Tree
from torchrbd.spatial.algebra import apply, cross, join, transpose
from torchrbd.spatial.vectors import halves, spatial


class Accelerations(NamedTuple):
    """Of each body: its origin's `linear` and its `angular` one, each `(rows, 3, B)`.

    Its point `r` accelerates by `linear + gradient r`, with `gradient (rows, 3, 3, B)`.
    """

    linear: Tensor
    angular: Tensor
    gradient: Tensor


def body_accelerations(
    data: KinematicsCache, v: Tensor, a: Tensor | None, world: Tensor | None = None
) -> Accelerations:
    """The classical recursion (Luh, Walker and Paul, 1980), which needs no linear velocity.

    `a` is zero if None, and `world (3, B)` is the world's own linear acceleration.
    """
    tables, tree = data.tables, data.tree
    relative = joint_motions(data, v)
    rates = tables.zeros(tree.size, 6) if a is None else joint_motions(data, a)
    if not tree.size:
        return Accelerations(*halves(rates), tables.zeros(0, 3, 3))
    spin = tables.zeros(1, 3)
    levels = [Accelerations(spin if world is None else world[None], spin, tables.zeros(1, 3, 3))]
    steps = (*(x.split(tree.level_sizes) for x in (relative, rates)), tree.table(_sliding_levels))
    for level, local, motion, rate, slides in zip(tree.levels, data.local, *steps, strict=True):
        parent = Accelerations(*(tables.take(part, level.parents) for part in levels[-1]))
        (slide, turn), (slide_rate, turn_rate) = halves(motion), halves(rate)
        to_child = transpose(local.rotation)
        carried = apply(to_child, tables.take(spin, level.parents))
        spin = carried + turn
        angular = apply(to_child, parent.angular) + cross(carried, turn) + turn_rate
        linear = apply(to_child, parent.linear + apply(parent.gradient, local.translation))
        if slides:
            # A velocity in the joint's own axes turns with them. One in world axes does not.
            twice = 2 * carried if tree.coordinates.convention.linear_in_world else carried + spin
            linear = linear + slide_rate + cross(twice, slide)
        levels.append(Accelerations(linear, angular, _gradient(spin, angular)))
    return Accelerations(*(join(parts, 0) for parts in zip(*levels[1:], strict=True)))


def body_motions(
    data: KinematicsCache, v: Tensor, a: Tensor | None, world: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Spatial velocities and accelerations `(rows, 6, B)` (Featherstone, eq. 2.47)."""
    velocity = outwards(data, joint_motions(data, v))
    (linear, angular), classical = halves(velocity), body_accelerations(data, v, a, world)
    return velocity, spatial(classical.linear - cross(angular, linear), classical.angular)


def _sliding_levels(tree: Tree) -> list[bool]:
    rows = tree.axis_rows[tree.axes[:, :3].any(1)]
    return [bool(np.isin(level.rows, rows).any()) for level in tree.levels]


def _gradient(spin: Tensor, angular: Tensor) -> Tensor:
    """`[α]× + [ω]×²`."""
    (x, y, z), (ax, ay, az) = spin.unbind(-2), angular.unbind(-2)
    xx, yy, zz, xy, xz, yz = x * x, y * y, z * z, x * y, x * z, y * z
    rows = (
        (-(yy + zz), xy - az, xz + ay),
        (xy + az, -(xx + zz), yz - ax),
        (xz - ay, yz + ax, -(xx + yy)),
    )
    entries = [entry.unsqueeze(-2) for row in rows for entry in row]
    return torch.unflatten(join(entries, -2), -2, (3, 3))
