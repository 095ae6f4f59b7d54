"""The Coriolis matrix, in the factorisation of Echeandia and Wensing (2021), as in Pinocchio.

Add a velocity `x` to a whole subtree, and an acceleration `y + x × v` to each of its bodies. The
force across its joint then changes by `Ic y + B x`, where `Ic` is the composite inertia and
`B x = İc x + x ×* h`, with `h` the subtree's momentum. For the Coriolis matrix, `x = S / 2` and
`y = Ṡ`. The derivatives of RNEA use other `x` and `y`.

All of it stays in the bodies' own frames. In a common frame, float32 would lose the inertia of a
light, distant link against its mass times its distance squared.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.crba import axis_pairs, composite_inertias, on_ancestors
from torchrbd.algorithms.joints import world_fixed_axes
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import inwards, joint_motions, outwards
from torchrbd.model.tree import Tree
from torchrbd.spatial.algebra import apply, compose, cross, dot, join, mirror, skew, transpose
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.vectors import cross_halves, cross_motion, halves, spatial


def coriolis_matrix(data: KinematicsCache, v: Tensor) -> Tensor:
    """`(nv, nv, B)`: the sum over bodies of `Jᵀ (I J̇ + ½ B J)`."""
    if not data.tree.size:
        return data.tables.zeros(0, 0)
    take, rows, S = data.tables.take, data.tree.axis_rows, data.axes
    vJ = joint_motions(data, v)
    velocity = outwards(data, vJ)
    S_dot = cross_motion(take(velocity, rows), S)
    if data.tree.coordinates.convention.linear_in_world:
        S_dot = S_dot - cross_world_parts(data, take(vJ, rows), S)
    subtrees = Subtrees(data, velocity)
    F = subtrees.force_change(0.5 * S, S_dot)
    return joint_space_matrix(data, F, F, subtrees.on_descendants(0.5 * S, S_dot))


class Subtrees:
    """`Ic` and `B` of the subtree that each axis moves, at the bodies' `velocity (rows, 6, B)`."""

    def __init__(self, data: KinematicsCache, velocity: Tensor) -> None:
        self._data, take, rows = data, data.tables.take, data.tree.axis_rows
        self._Ic = Inertia.join(composite_inertias(data))
        linear, angular = halves(inwards(data, data.model.inertias.momentum(velocity)))
        # B reads only the angular part ω of x: B x = (ω × B_linear, B_angular ω).
        self._B_linear = take(2 * linear, rows)
        self._B_angular = take(_inertia_rates(data, velocity, linear) - skew(angular), rows)

    def force_change(self, x: Tensor, y: Tensor) -> Tensor:
        """`Ic y + B x`, where each axis has its own `x` and `y`. All are `(..., axes, 6, B)`."""
        omega = halves(x)[1]
        B_x = spatial(cross(omega, self._B_linear), apply(self._B_angular, omega))
        return self._Ic.momentum(y) + B_x

    def on_descendants(self, x: Tensor, y: Tensor) -> Tensor:
        """`S_jᵀ (Ic_j y_i + B_j x_i)` for each axis `j` and ancestor `i`, as `(..., pairs, B)`."""
        data = self._data
        linear, angular = halves(data.axes)
        torque = cross(self._B_linear, linear) + apply(transpose(self._B_angular), angular)
        by_x = on_ancestors(data, spatial(data.tables.zeros(1, 3), torque), x)
        return on_ancestors(data, self._Ic.momentum(data.axes), y) + by_x


def joint_space_matrix(
    data: KinematicsCache, own: Tensor, inward: Tensor, descendants: Tensor
) -> Tensor:
    """A matrix `(..., nv, nv, B)` in which each axis's column is the change that it makes in `τ`.

    The axes of its own joint take `Sᵀ own`, and its ancestors `Sᵀ Xᵀ inward`; both forces are
    `(..., axes, 6, B)`. The entries of its `descendants` are given, as `(..., pairs, B)`.
    """
    tables, pairs, nv = data.tables, data.tree.table(axis_pairs), data.tree.coordinates.nv
    i, j = pairs.same_joint
    same_joint = dot(tables.take(data.axes, i), tables.take(own, j, -3))
    entries = join([same_joint, on_ancestors(data, inward, data.axes), descendants], -2)
    axes = np.hstack([pairs.same_joint, pairs.ancestors, pairs.ancestors[::-1]])
    row, column = data.tree.axis_columns[axes]
    return torch.unflatten(tables.add_up(entries, row * nv + column, nv * nv, -2), -2, (nv, nv))


def cross_world_parts(data: KinematicsCache, motion: Tensor, vector: Tensor) -> Tensor:
    """`ω ×` the halves of `vector` that each axis's joint measures in world axes, else zero.

    Both are `(..., axes, 6, B)`. While a body turns by the `ω` of `motion`, it sees a vector that
    is fixed in the world change by the opposite of this.
    """
    in_world = data.tables.constant(data.tree.table(_world_parts))
    return torch.where(in_world, cross_halves(halves(motion)[1], vector), 0.0)


def _world_parts(tree: Tree) -> NDArray[np.bool_]:
    parts = np.zeros((tree.size, 6), dtype=bool)
    for axis in world_fixed_axes(tree):
        parts[tree.axis_rows[axis]] |= tree.axes[axis] != 0
    return parts[tree.axis_rows]


def _inertia_rates(data: KinematicsCache, velocity: Tensor, linear_momentum: Tensor) -> Tensor:
    """The rotational block `(rows, 3, 3, B)` of each subtree's `İc = Σ v ×* I - I v ×`."""
    (linear, angular), inertia = halves(velocity), data.model.inertias
    half = compose(skew(angular), inertia.rotational) - compose(skew(linear), skew(inertia.moment))
    rates = list((half + transpose(half)).split(data.tree.level_sizes))
    momenta, massless = linear_momentum.split(data.tree.level_sizes), data.tables.zeros(1, 1)
    for depth in reversed(range(1, len(rates))):
        # It changes frames like an inertia with no mass, whose first moment is the momentum.
        rate = Inertia(massless, momenta[depth], rates[depth]).to_parent(data.local[depth])
        data.add_to_parents(rates, depth, rate.rotational)
    return mirror(join(rates, 0))
