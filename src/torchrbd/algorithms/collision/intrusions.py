"""How far a robot comes within some reach of the world and of itself: a few rows for a solver.

Each row is for the spheres of a few neighbouring links. It is the norm of how far their distances
fall short of the reach, and so is smooth where a least distance would not be. A solver evaluates
the rows in several places, so they are loops over tables, and not unrolled as the queries are.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.collision.fields import FIELDS
from torchrbd.algorithms.collision.hierarchy import Hierarchy, Node
from torchrbd.algorithms.collision.primitives import SOLIDS, Separation
from torchrbd.algorithms.collision.queries import Obstacles, PlacedSpheres
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.control import Tensors, Terms, control_for
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import dot
from torchrbd.spatial.choices import look_up, positive_part, root

_MOST_ROWS, _SPHERES_PER_LEAF = 6, 4
_ABSENT = -1e6  # the radius of the spheres that fill up a leaf


class Leaves(NamedTuple):
    """A hierarchy's `spheres (leaves, 5)` and their `radii`: a bound, then the spheres within it.

    Each row has the first `counts (rows, 2)` of its `own (rows, n)` leaves, and of its `pairs
    (rows, m, 2)` of leaves.
    """

    spheres: Index
    radii: NDArray[np.float64]
    own: Index
    pairs: Index
    counts: Index


def leaves_of(tree: Tree, hierarchy: Hierarchy) -> Leaves:
    def split(node: Node) -> Iterator[Node]:
        if len(node.tests) <= _SPHERES_PER_LEAF:
            yield node
        else:
            for child in node.children:
                yield from split(child)

    parts = sorted(hierarchy.trees, key=hierarchy.bodies.__getitem__)
    leaves = [(part, node) for part in parts for node in split(hierarchy.trees[part])]
    spheres = np.zeros((len(leaves), 1 + _SPHERES_PER_LEAF), np.int64)
    radii = np.full(spheres.shape, _ABSENT)
    for k, (_, node) in enumerate(leaves):
        members = [*node.bound, *node.tests[:, 0]]
        spheres[k], radii[k, : len(members)] = members[0], hierarchy.radii[members]
        spheres[k, : len(members)] = members
    tested = {frozenset(pair) for pair in hierarchy.part_pairs}
    own = np.array_split(np.arange(len(leaves)), min(_MOST_ROWS, len(leaves)))
    pairs = [
        [(a, b) for a in row for b in range(a) if {leaves[a][0], leaves[b][0]} in tested]
        for row in own
    ]
    counts = np.array([(len(x), len(y)) for x, y in zip(own, pairs, strict=True)])
    longest = counts.max(0).clip(1)
    return Leaves(
        spheres,
        radii,
        np.array([np.resize(x, longest[0]) for x in own]),
        np.array([np.resize(index(np.ravel(x)), (longest[1], 2)) for x in pairs]),
        counts,
    )


class Intrusions:
    """`reaches (2, B)`, in m, are from the `world` and between the robot's own spheres."""

    def __init__(
        self,
        data: KinematicsCache,
        hierarchy: Hierarchy,
        world: Sequence[Obstacles],
        reaches: Tensor,
    ) -> None:
        self._hierarchy, self._world, (self._reach, self._own_reach) = hierarchy, world, reaches
        self._tables, self._control = data.tables, control_for(data.q)
        self._leaves = leaves = data.tree.table(leaves_of, hierarchy)
        self._lists = [
            self._control.table(data.tables.constant(x.astype(float))) for x in leaves[2:]
        ]
        self._radii = self._control.table(data.tables.constant(leaves.radii))
        self.rows = len(leaves.counts)

    def depths(self, data: KinematicsCache) -> Tensor:
        """`(rows, B)` in m."""
        placed = self._placed(data)
        return self._control.scan(lambda _, x: ((), [self._depth(placed, x)]), (), self._lists)[1][
            0
        ]

    def linearised(
        self, data: KinematicsCache, moved: Callable[[Tensor], KinematicsCache]
    ) -> Tensors:
        """`depths`, and their Jacobian `(rows, nv, B)` by the step that is given to `moved`."""
        placed, zero = self._placed(data), self._tables.zeros(data.tree.coordinates.nv)

        def row(_: Tensors, lists: Tensors) -> tuple[Tensors, Tensors]:
            def depth_after(step: Tensor) -> Tensor:
                return self._depth(self._placed(moved(step)), lists)[None]

            depth = self._depth(placed, lists)
            (slope,) = self._control.when(
                depth, lambda _: [self._control.linearise(depth_after, zero)[1][0]], [zero]
            )
            return (), [depth, slope]

        return self._control.scan(row, (), self._lists)[1]

    def _placed(self, data: KinematicsCache) -> tuple[Tensor, Tensor]:
        """The base's position, and a table `(leaves, 5, 3, B)` of centres relative to it."""
        placed, spheres = PlacedSpheres(data, self._hierarchy), self._leaves.spheres
        centers = self._tables.take(placed.centers, spheres.ravel()).unflatten(0, spheres.shape)
        return placed.origin, self._control.table(centers)

    def _depth(self, placed: tuple[Tensor, Tensor], lists: Tensors) -> Tensor:
        (origin, centers), (own, pairs, counts), control = placed, lists, self._control

        def bound(leaves: Tensor) -> tuple[Tensor, Tensor]:
            return look_up(centers[:, 0], leaves), look_up(self._radii[:, 0], leaves)

        def members(leaves: Tensor) -> tuple[Tensor, Tensor]:
            return look_up(centers[:, 1:], leaves), look_up(self._radii[:, 1:], leaves)

        def total(count: Tensor, xs: Tensor, squares: Callable[[Tensor], Tensor]) -> Tensor:
            terms = Terms(count, lambda x: squares(x)[:, None], [xs], np.zeros((1, 1), np.int64))
            return control.add_up(1, [terms])[0]

        def if_near(outcomes: Separation, reach: Tensor, squares: Callable[[], Tensor]) -> Tensor:
            flag = torch.where(outcomes.exceeds(reach), 0.0, torch.ones_like(outcomes.square))
            flag = flag.flatten(1, -2).sum(1) if flag.dim() > 2 else flag
            return control.when(flag, lambda _: [squares()], [0 * flag])[0]

        def within(bounds: Separation, reach: Tensor, tests: Callable[[], Separation]) -> Tensor:
            def squares() -> Tensor:
                return _squares(reach, tests().distance().flatten(1, -2))

            # Roots, and their derivatives, are taken only where two spheres are near.
            return if_near(bounds, reach, lambda: if_near(tests(), reach, squares))

        def between(pairs: Tensor) -> Tensor:
            def tests() -> Separation:
                (a, radii), (b, others) = map(members, pairs.unbind(1))
                apart, sums = a[:, :, None] - b[:, None], radii[:, :, None] + others[:, None]
                return Separation(dot(apart, apart), sums)

            (a, radius), (b, other) = map(bound, pairs.unbind(1))
            return within(Separation(dot(a - b, a - b), radius + other), self._own_reach, tests)

        def to_solid(kind: str, values: Tensors, row: Tensors) -> Tensors:
            def squares(leaves: Tensor) -> Tensor:
                def outcome(center: Tensor, radius: Tensor) -> Separation:
                    return solid(center).of_spheres(radius)

                return within(
                    outcome(*bound(leaves)), self._reach, lambda: outcome(*members(leaves))
                )

            solid = SOLIDS[kind](origin, *row[1:])
            return control.when(row[0], lambda x: [x[0] + total(counts[0], own, squares)], values)

        def to_field(obstacles: Obstacles, leaves: Tensor) -> Tensor:
            field = FIELDS[obstacles.kind](control, origin, *obstacles.tensors)
            points, radii = (x.flatten(0, 1) for x in members(leaves))
            distances = field.distances(points, radii, self._reach.detach(), False)
            squares = _squares(self._reach, distances.unflatten(0, (-1, _SPHERES_PER_LEAF)))
            return torch.where(obstacles.enabled > 0, squares, 0.0)

        square = total(counts[1], pairs, between)
        for x in self._world:
            if x.kind in SOLIDS:
                (square,) = control.fold(
                    partial(to_solid, x.kind), [square], [x.enabled, *x.tensors]
                )
            else:
                square = square + total(counts[0], own, partial(to_field, x))
        return root(square)


def _squares(reach: Tensor, distances: Tensor) -> Tensor:
    return positive_part(reach - distances).square().sum(-2)
