"""The motion of one frame against another, through the chain of joints between the two.

The chain runs from the first frame up to the ancestor that they share, and down to the second. Each
of its axes has a column `(v, ω)`: the motion that it gives the second frame's origin, in the first
frame's axes. An axis carries all that come after it, so the second derivative of the position by
the axes `i` and then `j` is `ω_i × v_j`, and that of the rotation is `½ ω_i × ω_j`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.forward_kinematics import frame_poses, separation
from torchrbd.algorithms.jacobian import Supports, as_matrices, axis_motions
from torchrbd.algorithms.kinematics_cache import KinematicsCache, WorldPoses
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import apply, compose, cross, dot, transpose
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.vectors import cross_halves, halves, rotate, spatial

Pairs = tuple[tuple[int, int], ...]


class Chains(NamedTuple):
    """The `axes` between some pairs of bodies, in order, with the `pairs` to which they belong.

    `signs` are -1 on the way up. `places` count the joints along each chain.
    """

    pairs: Index
    axes: Index
    signs: Index
    places: Index


def chains(tree: Tree, bodies: Pairs) -> Chains:
    entries = []
    for pair, (first, second) in enumerate(bodies):
        up, down = tree.path(first), tree.path(second)
        joints = [(x, -1) for x in up if x not in down] + [
            (x, 1) for x in down[::-1] if x not in up
        ]
        for place, (body, sign) in enumerate(joints):
            entries += [(pair, axis, sign, place) for axis in tree.axes_of(tree.row[body])]
    return Chains(*(index(entry[k] for entry in entries) for k in range(4)))


class RelativeMotion:
    """For one or more `pairs` of frames, the second one as the first sees it."""

    def __init__(self, data: KinematicsCache, pairs: Sequence[tuple[int, int]]) -> None:
        self._data, self._count = data, len(pairs)
        firsts, seconds = zip(*pairs, strict=True)
        self._bodies = tuple(zip(data.bodies_of(firsts), data.bodies_of(seconds), strict=True))
        self.chains = chain = data.tree.table(chains, self._bodies)
        self._v_columns, take = data.tree.axis_columns[chain.axes], data.tables.take

        joints = data.poses_at(data.tree.axis_rows[chain.axes])
        first, second = frame_poses(data, firsts), frame_poses(data, seconds)
        back = transpose(first.rotation)
        self.pose = Pose(compose(back, second.rotation), apply(back, separation(first, second)))
        """`(pairs, ...)`."""
        points = WorldPoses(*(take(part, chain.pairs) for part in second))
        in_world = axis_motions(data, chain.axes, chain.signs[:, None], joints, points)
        self.columns = rotate(take(back, chain.pairs), in_world)
        """`(axes, 6, B)`, for the axes of `chains`."""

    def matrices(self, columns: Tensor) -> Tensor:
        """The Jacobians `(pairs, 6, nv, B)` that have these `columns`."""
        pairs = Supports(self.chains.pairs, self.chains.axes)
        return as_matrices(self._data, columns, pairs, self._count).dense(self._data.tables)

    def velocity(self, v: Tensor) -> Tensor:
        """`J v` as `(pairs, 6, B)`."""
        return self._data.tables.add_up(self._motions(v), self.chains.pairs, self._count)

    def drift(self, v: Tensor) -> Tensor:
        """`J̇ v` as `(pairs, 6, B)`: the linear and angular acceleration at constant `v`."""
        tables, tree = self._data.tables, self._data.tree
        i, j, weights = tree.table(
            _carried, self._bodies, tree.coordinates.convention.linear_in_world
        )
        motions = self._motions(v)
        spins = tables.take(halves(motions)[1], i) * tables.constant(weights[:, None])
        rates = cross_halves(tables.add_up(spins, j, len(motions)), motions)
        linear, angular = halves(tables.add_up(rates, self.chains.pairs, self._count))
        return spatial(2 * linear, angular)

    def hessian(self, wrenches: Tensor) -> Tensor:
        """The second derivative `(nv, nv, B)` of the work of `wrenches (pairs, 6, B)`.

        It is taken along the `straight` steps of `integrate`.
        """
        tables, nv = self._data.tables, self._data.tree.coordinates.nv
        i, j, weights = self._data.tree.table(_carried, self._bodies, True)
        force, torque = halves(tables.take(wrenches, self.chains.pairs))
        linear, angular = halves(self.columns)
        moments = cross(linear, force) + 0.5 * cross(angular, torque)
        terms = dot(tables.take(angular, i), tables.take(moments, j)) * tables.constant(weights)
        places = self._v_columns[i] * nv + self._v_columns[j]
        half: Tensor = tables.add_up(terms, places, nv * nv).unflatten(0, (nv, nv))
        return half + transpose(half)

    def _motions(self, v: Tensor) -> Tensor:
        return self.columns * self._data.tables.take(v, self._v_columns)[:, None]


def _carried(tree: Tree, bodies: Pairs, straight: bool) -> tuple[Index, Index, NDArray[np.float64]]:
    """The axes `i` of `chains` that turn the axes `j`, and a weight: ½ where both move as one.

    The axes of a joint move as one, except that a `straight` floating joint slides before it turns.
    """
    chain = tree.table(chains, bodies)
    turns = tree.axes[chain.axes, 3:].any(1)
    order = 3 * chain.places + chain.signs * turns * straight
    same_chain = chain.pairs[:, None] == chain.pairs
    j, i = np.nonzero(same_chain & turns & (order <= order[:, None]))
    return index(i), index(j), np.where(order[i] == order[j], 0.5, 1.0)
