"""Bounding-sphere hierarchies: which tests one cheaper test can rule out. All of it is constant."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.model.constants import ModelConstants
from torchrbd.model.tree import WORLD, Index, index

Floats = NDArray[np.float64]

# Fewer tests than these are quicker to make than to rule out in two halves.
_SPHERES_PER_LEAF, _PAIRS_PER_LEAF = 6, 32
_FEWEST_PAIRS_WORTH_A_BOUND = 4
_PARTS_PER_GROUP = 3
_STEPS_TO_THE_CENTER = 200


class Node(NamedTuple):
    """Some `tests`, a row each: a sphere to hold against an obstacle, or a pair of spheres.

    `bound`, if any, is one more such test, of bounding spheres, which comes out no further apart
    than any of them. The `children`, if any, share the tests among them.
    """

    tests: Index
    bound: tuple[int, ...] = ()
    children: Sequence["Node"] = ()


class Hierarchy:
    """A table of spheres, and two trees of tests on it: `spheres` and `pairs`.

    `each_pair` has the latter's branch for each pair of parts, in the order given. `trees` and
    `bodies` have each part's own tree and its body.

    The robot's own `count` spheres come first, and then bounding spheres, each fixed to a frame.
    Last come those of the `groups`, which enclose rows on several bodies, and so change with `q`.
    """

    def __init__(
        self,
        constants: ModelConstants,
        links: Sequence[str],
        centers: Sequence[Sequence[float]],
        radii: Sequence[float],
        pairs: Sequence[Sequence[str]],
        parts: Sequence[str],
    ) -> None:
        self.count, self.frames = len(links), list(map(constants.frame_id, links))
        self.centers, self.radii = np.array(centers), np.array(radii)
        members = {part: index(k for k, x in enumerate(parts) if x == part) for part in parts}
        trees = {part: self._tree(spheres) for part, spheres in members.items()}
        self.trees, self.part_pairs = trees, pairs
        self.bodies = dict(zip(parts, map(constants.body_of, links), strict=True))

        groups = _neighbours(constants, self.bodies)
        self.groups = [index(trees[part].bound[0] for part in group) for group in groups]
        row = {part: k for k, group in enumerate(groups, len(self.frames)) for part in group}
        alone, together = (defaultdict[tuple[int, ...], list[Node]](list) for _ in range(2))
        for part, tree in trees.items():
            alone[row[part],].append(_pruned(tree))
        self.each_pair = [self._paired(trees[a], trees[b]) for a, b in pairs]
        for (a, b), node in zip(pairs, self.each_pair, strict=True):
            together[min(row[a], row[b]), max(row[a], row[b])].append(node)
        self.spheres, self.pairs = _root(alone, 1), _root(together, 2)

    def _tree(self, spheres: Index) -> Node:
        """Halved again and again, across the direction in which the spheres spread most."""
        if len(spheres) == 1:
            return Node(spheres[:, None], (int(spheres[0]),))
        centers = self.centers[spheres]
        center, radius = _enclosing(centers, self.radii[spheres])
        bound = (len(self.frames),)
        self.frames.append(self.frames[spheres[0]])
        self.centers, self.radii = np.vstack([self.centers, center]), np.append(self.radii, radius)
        spread = centers - centers.mean(0)
        order = spheres[np.argsort(spread @ np.linalg.svd(spread)[2][0], kind="stable")]
        return Node(spheres[:, None], bound, list(map(self._tree, np.array_split(order, 2))))

    def _paired(self, a: Node, b: Node) -> Node:
        tests = np.array([(i, j) for i in a.tests[:, 0] for j in b.tests[:, 0]])
        bound = a.bound + b.bound
        if len(tests) <= _PAIRS_PER_LEAF:
            return Node(tests, bound if len(tests) >= _FEWEST_PAIRS_WORTH_A_BOUND else ())
        if not a.children or (b.children and self.radii[b.bound] > self.radii[a.bound]):
            a, b = b, a
        return Node(tests, bound, [self._paired(half, b) for half in a.children])


def _pruned(node: Node) -> Node:
    if len(node.tests) <= _SPHERES_PER_LEAF:
        return Node(node.tests, node.bound if len(node.tests) > 1 else ())
    return node._replace(children=list(map(_pruned, node.children)))


def _root(groups: Mapping[tuple[int, ...], list[Node]], width: int) -> Node:
    def above(children: list[Node], bound: tuple[int, ...] = ()) -> Node:
        tests = np.concatenate([np.zeros((0, width), np.int64), *(x.tests for x in children)])
        is_useful = len(children) >= _PARTS_PER_GROUP and len(set(bound)) == width
        return Node(tests, bound if is_useful else (), children)

    return above([above(children, bound) for bound, children in groups.items()])


def _neighbours(constants: ModelConstants, bodies: Mapping[str, int]) -> list[list[str]]:
    """The parts in groups of a few that follow each other in the tree, from its tips inwards."""
    groups, waiting = [], defaultdict(list)
    for part, body in bodies.items():
        waiting[body].append(part)
    for body in reversed(range(len(constants.bodies))):
        if len(waiting[body]) >= _PARTS_PER_GROUP:
            groups.append(waiting[body])
        else:
            waiting[constants.bodies[body].parent] += waiting[body]
    return [group for group in (*groups, waiting[WORLD]) if group]


def _enclosing(centers: Floats, radii: Floats) -> tuple[Floats, float]:
    """Nearly the smallest sphere around some others (Bădoiu and Clarkson, 2003)."""
    center = centers.mean(0)
    for step in range(_STEPS_TO_THE_CENTER):
        distances = np.linalg.norm(centers - center, axis=1)
        k = np.argmax(distances + radii)
        if distances[k]:
            center = center + (centers[k] - center) * (1 + radii[k] / distances[k]) / (step + 2)
    return center, float(np.max(np.linalg.norm(centers - center, axis=1) + radii))
