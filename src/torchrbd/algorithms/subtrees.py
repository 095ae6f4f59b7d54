"""How the force across a joint answers to a change in the motion of all that it carries.

Add a velocity `x` to a whole subtree, and an acceleration `y + x × v` to each of its bodies. The
force across its joint then changes by `I y + B x`, where `I` is the composite inertia and
`B x = İ x + x ×* h`, with `h` the momentum (Echeandia and Wensing, 2021). The Coriolis matrix and
the derivatives of RNEA are this one response, to different `x` and `y`.

All of it stays in the bodies' own frames. In a common frame, float32 would lose the inertia of a
light, distant link against its mass times its distance squared.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.crba import composite_inertias
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.propagation import inwards, sum_by_parent
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import apply, compose, cross, dot, join, mirror, skew, transpose
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.vectors import Adjoint, halves, spatial


class Subtrees:
    """For each axis, the subtree that it carries, at the bodies' `velocity (rows, 6, B)`."""

    def __init__(self, data: KinematicsCache, velocity: Tensor) -> None:
        self._data, take, rows = data, data.tables.take, data.tree.axis_rows
        levels = zip(*composite_inertias(data), strict=True)
        self._inertia = Inertia(*(take(join(parts, 0), rows) for parts in levels))
        momentum = inwards(data, data.model.inertias.momentum(velocity))
        linear, angular = halves(momentum)
        # B reads only the angular part of x, and these are its two blocks.
        self._linear = take(2 * linear, rows)
        self._angular = take(_inertia_rates(data, velocity, linear) - skew(angular), rows)

    def response(self, x: Tensor, y: Tensor) -> Tensor:
        """`I y + B x`, each axis with its own `x` and `y` of `(..., axes, 6, B)`."""
        turn = halves(x)[1]
        coriolis = spatial(cross(turn, self._linear), apply(self._angular, turn))
        return self._inertia.momentum(y) + coriolis

    def felt_beyond(self, x: Tensor, y: Tensor) -> Tensor:
        """`(..., pairs, B)`: the response at each outer axis, to the inner one's `x` and `y`."""
        data = self._data
        linear, angular = halves(data.axes)
        torque = cross(self._linear, linear) + apply(transpose(self._angular), angular)
        by_x = along_pairs(data, spatial(data.tables.zeros(1, 3), torque), x)
        return along_pairs(data, self._inertia.momentum(data.axes), y) + by_x


def _inertia_rates(data: KinematicsCache, velocity: Tensor, linear_momentum: Tensor) -> Tensor:
    """The rotational block `(rows, 3, 3, B)` of each subtree's `İ = Σ v ×* I - I v ×`."""
    (linear, angular), inertia = halves(velocity), data.model.inertias
    half = compose(skew(angular), inertia.rotational) - compose(skew(linear), skew(inertia.moment))
    rates = list((half + transpose(half)).split(data.tree.level_sizes))
    momenta, massless = linear_momentum.split(data.tree.level_sizes), data.tables.zeros(1, 1)
    for depth in reversed(range(1, len(rates))):
        # It changes frames like an inertia with no mass, whose first moment is the momentum.
        passed = Inertia(massless, momenta[depth], rates[depth]).to_parent(data.local[depth])
        rates[depth - 1] = rates[depth - 1] + sum_by_parent(data, depth, passed.rotational)
    return mirror(join(rates, 0))


def along_pairs(data: KinematicsCache, forces: Tensor, motions: Tensor) -> Tensor:
    """`(..., pairs, B)`: the power of each outer axis's force on the inner axis's motion.

    A pair is an axis, and an axis of any joint between it and the world. Both arguments are
    `(..., axes, 6, B)`. The forces travel inwards together, as in CRBA.
    """
    tables = data.tables
    travelling, powers = forces[..., :0, :, :], []
    for step in data.tree.table(_pairs).steps:
        travelling = join([tables.take(forces, step.starting, -3), travelling], -3)
        crossing = Adjoint(tables.take_pose(data.local[step.depth], step.holders))
        travelling = crossing.force_to_parent(travelling)
        met = tables.take(motions, step.met_axes, -3)
        powers.append(dot(met, tables.take(travelling, step.meeting_forces, -3)))
    return join(powers, -2) if powers else dot(travelling, motions[..., :0, :, :])


def joint_matrix(data: KinematicsCache, own: Tensor, passed: Tensor, beyond: Tensor) -> Tensor:
    """A matrix `(..., nv, nv, B)`, from what a change in each axis does.

    It changes the force across its joint by `own`, as that joint's axes feel it, and by `passed`
    as the joints nearer the world do; both are `(..., axes, 6, B)`. The joints further out feel
    `beyond (..., pairs, B)`.
    """
    tables, pairs, nv = data.tables, data.tree.table(_pairs), data.tree.coordinates.nv
    within = dot(tables.take(data.axes, pairs.feeling), tables.take(own, pairs.changed, -3))
    entries = join([within, along_pairs(data, passed, data.axes), beyond], -2)
    return torch.unflatten(tables.add_up(entries, pairs.places, nv * nv, -2), -2, (nv, nv))


class _Step(NamedTuple):
    """Forces leave the `holders` at one depth, and meet the axes of those bodies' parents."""

    depth: int
    starting: Index
    holders: Index
    met_axes: Index
    meeting_forces: Index


class _Pairs(NamedTuple):
    """`feeling` and `changed` pair the axes within each joint. `places` are in the flat matrix."""

    steps: list[_Step]
    feeling: Index
    changed: Index
    places: Index


def _pairs(tree: Tree) -> _Pairs:
    def met_at(holders: Index) -> tuple[Index, Index]:
        force, offset = np.nonzero(np.arange(6) < tree.widths[holders, None])
        return tree.first_axes[holders[force]] + offset, force

    feeling, changed = met_at(tree.axis_rows)
    steps, sources, holders, inner, outer = [], index(()), index(()), index(()), index(())
    for depth, level in reversed(list(enumerate(tree.levels))[1:]):
        starting = np.flatnonzero(np.isin(tree.axis_rows, level.rows))
        sources = np.concatenate([starting, sources])
        holders = np.concatenate([tree.axis_rows[starting], holders])
        axes, forces = met_at(tree.parents[holders])
        steps.append(_Step(depth, starting, holders - level.rows.start, axes, forces))
        inner, outer = np.concatenate([inner, axes]), np.concatenate([outer, sources[forces]])
        holders = tree.parents[holders]
    rows = tree.axis_columns[np.concatenate([feeling, inner, outer])]
    columns = tree.axis_columns[np.concatenate([changed, outer, inner])]
    return _Pairs(steps, feeling, changed, rows * tree.coordinates.nv + columns)
