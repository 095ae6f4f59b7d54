"""Bounding-sphere hierarchies: which tests one cheaper test can rule out. All of it is constant."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.model.tree import Index, index

Floats = NDArray[np.float64]

# Fewer tests than these are quicker to make than to rule out in two halves.
_SPHERES_PER_LEAF, _PAIRS_PER_LEAF = 6, 32
_FEWEST_PAIRS_WORTH_A_BOUND = 4
_STEPS_TO_THE_CENTER = 200


class Node(NamedTuple):
    """Some `tests`, a row each: a sphere to hold against an obstacle, or a pair of spheres.

    `bound` is one more such test, of bounding spheres, which comes out no further apart than any of
    them. The `children`, if any, share the tests among them.
    """

    tests: Index
    bound: Index | None = None
    children: Sequence["Node"] = ()


class Hierarchy:
    """The robot's `count` spheres, followed by bounding spheres. Each is fixed to a frame."""

    def __init__(
        self,
        frames: Sequence[int],
        centers: Sequence[Sequence[float]],
        radii: Sequence[float],
        parts: Sequence[str],
        pairs: Sequence[Sequence[str]],
    ) -> None:
        self.count, self.frames = len(frames), list(frames)
        self.centers, self.radii = np.array(centers), np.array(radii)
        members = {part: index(k for k, x in enumerate(parts) if x == part) for part in parts}
        trees = {part: self._tree(spheres) for part, spheres in members.items()}
        self.spheres = _root([_pruned(tree) for tree in trees.values()], 1)
        self.pairs = _root([self._paired(trees[a], trees[b]) for a, b in pairs], 2)

    def _tree(self, spheres: Index) -> Node:
        """Halved again and again, across the direction in which the spheres spread most."""
        if len(spheres) == 1:
            return Node(spheres[:, None], spheres[:, None])
        centers = self.centers[spheres]
        center, radius = _enclosing(centers, self.radii[spheres])
        bound = np.array([[len(self.frames)]])
        self.frames.append(self.frames[spheres[0]])
        self.centers, self.radii = np.vstack([self.centers, center]), np.append(self.radii, radius)
        spread = centers - centers.mean(0)
        order = spheres[np.argsort(spread @ np.linalg.svd(spread)[2][0], kind="stable")]
        return Node(spheres[:, None], bound, list(map(self._tree, np.array_split(order, 2))))

    def _paired(self, a: Node, b: Node) -> Node:
        assert a.bound is not None and b.bound is not None
        tests = np.array([(i, j) for i in a.tests[:, 0] for j in b.tests[:, 0]])
        bound = np.hstack([a.bound, b.bound])
        if len(tests) <= _PAIRS_PER_LEAF:
            return Node(tests, bound if len(tests) >= _FEWEST_PAIRS_WORTH_A_BOUND else None)
        if not a.children or (b.children and self.radii[b.bound] > self.radii[a.bound]):
            a, b = b, a
        return Node(tests, bound, [self._paired(half, b) for half in a.children])


def _pruned(node: Node) -> Node:
    if len(node.tests) <= _SPHERES_PER_LEAF:
        return Node(node.tests, node.bound if len(node.tests) > 1 else None)
    return node._replace(children=list(map(_pruned, node.children)))


def _root(children: Sequence[Node], width: int) -> Node:
    none = np.zeros((0, width), np.int64)
    return Node(np.concatenate([none, *(x.tests for x in children)]), None, children)


def _enclosing(centers: Floats, radii: Floats) -> tuple[Floats, float]:
    """Nearly the smallest sphere around some others (Bădoiu and Clarkson, 2003)."""
    center = centers.mean(0)
    for step in range(_STEPS_TO_THE_CENTER):
        distances = np.linalg.norm(centers - center, axis=1)
        k = np.argmax(distances + radii)
        if distances[k]:
            center = center + (centers[k] - center) * (1 + radii[k] / distances[k]) / (step + 2)
    return center, float(np.max(np.linalg.norm(centers - center, axis=1) + radii))
