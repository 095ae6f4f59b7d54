"""Bodies arranged by depth, with the index tables that level-parallel algorithms need."""

from collections.abc import Callable, Hashable, Iterable
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from torchrbd.model.coordinates import Coordinates
from torchrbd.model.description import Joint

Index = NDArray[np.int64]
T = TypeVar("T")
WORLD = -1


def index(values: Iterable[int]) -> Index:
    return np.fromiter(values, dtype=np.int64)


class Body(NamedTuple):
    """A moving joint at `joint_frame` of the body `parent`. `axis` is in this body's frame."""

    joint: Joint
    parent: int
    joint_frame: int
    axis: NDArray[np.float64]


class Level(NamedTuple):
    """The bodies at one depth: their `rows` in the tree, and their `parents` in the level above."""

    rows: range
    parents: Index


class Tree:
    """Some bodies of a robot, with all their ancestors.

    Tensors over a tree have one *row* per body: level by level, and within a level one-axis
    joints first, then ball joints, then floating ones. A joint has one *axis* per degree of
    freedom. Each axis is driven by one *column* of `v`; mimic joints share their leader's.
    """

    def __init__(self, bodies: list[Body], coordinates: Coordinates, chosen: Iterable[int]) -> None:
        self._all, self.coordinates = bodies, coordinates
        self._tables: dict[Hashable, Any] = {}
        depth = {WORLD: -1}
        for body in sorted(chosen):
            depth[body] = depth[bodies[body].parent] + 1
        del depth[WORLD]
        self.ids = index(sorted(depth, key=lambda body: (depth[body], bodies[body].joint.nv)))
        """The body in each row, by its place among all the robot's bodies."""
        self.size = len(self.ids)
        self.bodies = [bodies[body] for body in self.ids]
        self.row = {int(body): row for row, body in enumerate(self.ids)} | {WORLD: self.size}
        """The row of each body. The world's is one past the last."""
        self.parents = index(self.row[body.parent] for body in self.bodies)

        self.levels: list[Level] = []
        start, above = 0, self.size
        for _, members in groupby(self.ids, depth.__getitem__):
            rows = range(start, start + len(list(members)))
            self.levels.append(Level(rows, self.parents[rows.start : rows.stop] - above))
            start, above = rows.stop, start
        self.level_sizes = [len(level.rows) for level in self.levels]

        self.drives = [coordinates.drives[body.joint.name] for body in self.bodies]
        self.slots = [coordinates.slots[drive.leader] for drive in self.drives]
        self.widths = index(body.joint.nv for body in self.bodies)
        self.first_axes = np.cumsum(self.widths) - self.widths
        self.axis_rows = np.repeat(np.arange(self.size), self.widths)
        self.axis_columns = index(slot.v + k for slot in self.slots for k in range(slot.joint.nv))
        self.axes = np.concatenate([np.zeros((0, 6)), *map(self._axes_of, range(self.size))])
        """Each axis's motion `(axes, 6)` per unit of its column, in its body's frame."""
        self.has_mimics = any(body.joint.mimic for body in self.bodies)

    def table(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(self, *arguments)`, worked out once."""
        key = (build, arguments)
        if key not in self._tables:
            self._tables[key] = build(self, *arguments)
        found: T = self._tables[key]
        return found

    def path(self, body: int) -> list[int]:
        """A body and its ancestors, by their places among all the robot's bodies."""
        path = []
        while body != WORLD:
            path.append(body)
            body = self._all[body].parent
        return path

    def axes_of(self, row: int) -> range:
        return range(self.first_axes[row], self.first_axes[row] + self.widths[row])

    def axes_in(self, level: Level) -> Index:
        return np.arange(self.first_axes[level.rows[0]], self.axes_of(level.rows[-1]).stop)

    def leading_to(self, tips: frozenset[int]) -> "Tree":
        """The part of this tree between the world and some of its bodies."""
        return self.table(Tree._pruned, tips)

    def _pruned(self, tips: frozenset[int]) -> "Tree":
        kept = {WORLD}
        for body in tips:
            while body not in kept:
                kept.add(body)
                body = self._all[body].parent
        kept.remove(WORLD)
        return self if len(kept) == self.size else Tree(self._all, self.coordinates, kept)

    def _axes_of(self, row: int) -> NDArray[np.float64]:
        body = self.bodies[row]
        if body.joint.nv > 1:
            return np.eye(6)[-body.joint.nv :]
        axis = self.drives[row].multiplier * body.axis
        return np.pad(axis, (0, 3) if body.joint.kind == "prismatic" else (3, 0))[None]


def moved_by(tree: Tree) -> NDArray[np.bool_]:
    """`(rows + 1, axes)`: whether each axis moves each body, and last the world."""
    moved = np.zeros((tree.size + 1, len(tree.axes)), dtype=bool)
    for body, row in tree.row.items():
        for ancestor in tree.path(body):
            moved[row, tree.axes_of(tree.row[ancestor])] = True
    return moved
