"""What depends on `q` alone, in three tiers that are each computed when first asked for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.joints import local_transforms, motion_axes
from torchrbd.lazy import lazy
from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import apply, compose, identity, join
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.vectors import Adjoint


class WorldPoses(NamedTuple):
    """Frames in the world: `rotation (n, 3, 3, B)`, and the origin as `base + offset`.

    `base` is where the robot's base is and `offset` the rest, each `(n, 3, B)`. They are added
    last, so that distances within a robot keep their precision far from the world's origin.
    """

    rotation: Tensor
    offset: Tensor
    base: Tensor


class KinematicsCache:
    """A robot, or the part of it in `tree`, at the configuration `q (nq, B)`."""

    def __init__(self, model: ModelTensors, q: Tensor, tree: Tree | None = None) -> None:
        self.model, self.tables, self.q = model, model.tables, q
        self.tree = tree or model.constants.tree
        self._parts: dict[Tree, KinematicsCache] = {}

    @lazy
    def local(self) -> list[Pose]:
        """First tier: each body's pose in its parent, level by level."""
        return local_transforms(self.model, self.tree, self.q)

    @lazy
    def adjoints(self) -> list[Adjoint]:
        """Second tier, for dynamics: the spatial transforms `X` to the parents, level by level."""
        return [Adjoint(pose) for pose in self.local]

    @lazy
    def poses(self) -> list[WorldPoses]:
        """Third tier, for kinematics: world poses level by level, and then the world's own."""
        take, zero = self.tables.take, self.tables.zeros(1, 3)
        levels: list[WorldPoses] = []
        for level, local, in_base in zip(
            self.tree.levels, self.local, self.tree.table(_base_flags), strict=True
        ):
            if not levels:
                offset = self.tables.zeros(len(level.rows), 3)
                levels.append(WorldPoses(local.rotation, offset, local.translation))
                continue
            rotation, offset, base = (take(part, level.parents) for part in levels[-1])
            step = apply(rotation, local.translation)
            if in_base.any():
                base = base + step * self.tables.constant(in_base)
                step = step * self.tables.constant(1 - in_base)
            levels.append(WorldPoses(compose(rotation, local.rotation), offset + step, base))
        return [*levels, WorldPoses(identity(3, zero)[None], zero, zero)]

    @lazy
    def axes(self) -> Tensor:
        """`S (axes, 6, B)`: each axis's motion per unit of its column, in its body's frame."""
        return motion_axes(self.model, self.tree, self.q)

    def along(self, frames: Iterable[int]) -> "KinematicsCache":
        """The cache of just the bodies that carry some frames, unless all poses are known."""
        tree = self.tree.leading_to(frozenset(self.bodies_of(frames)))
        if tree is self.tree or "poses" in vars(self):
            return self
        if tree not in self._parts:
            self._parts[tree] = KinematicsCache(self.model, self.q, tree)
        return self._parts[tree]

    def bodies_of(self, frames: Iterable[int]) -> tuple[int, ...]:
        """The body that carries each frame."""
        return tuple(self.model.constants.frames[frame].body for frame in frames)

    def rows_of(self, frames: Iterable[int]) -> Index:
        return index(self.tree.row[body] for body in self.bodies_of(frames))

    def with_world(self, motions: Tensor) -> Tensor:
        """The bodies' `motions (rows, 6, B)`, and in one more row the world's, which is zero."""
        return join([motions, self.tables.zeros(1, 6)], 0)

    def on_bodies(self, values: Tensor, rows: Index) -> Tensor:
        """Sum `values` into the bodies in `rows`. Those on the world are dropped."""
        return self.tables.add_up(values, rows, self.tree.size + 1)[:-1]

    def add_to_parents(self, levels: list[Tensor], depth: int, x: Tensor, dim: int = 0) -> None:
        """One step inwards: add `x`, a row per body at `depth`, to their parents in `levels`."""
        parents, size = self.tree.levels[depth].parents, self.tree.level_sizes[depth - 1]
        levels[depth - 1] = levels[depth - 1] + self.tables.add_up(x, parents, size, dim)

    def may_be_nonzero(self, name: str) -> NDArray[np.bool_]:
        """Flags for a parameter's entries: those that the file sets, or all if it is replaced."""
        return np.logical_or(self.model.constants.parameters[name], name in self.model.replaced)

    def poses_at(self, rows: Index) -> WorldPoses:
        """The poses in some rows of the tree, where the last row is the world's."""
        bounds = (int(rows.min()), int(rows.max())) if len(rows) else (0, 0)
        depths, start = self.tree.table(_levels_between, *bounds)
        parts = (join(part, 0) for part in zip(*self.poses[depths], strict=True))
        return WorldPoses(*(self.tables.take(part, rows - start) for part in parts))


def _levels_between(tree: Tree, first_row: int, last_row: int) -> tuple[slice, int]:
    """The fewest consecutive levels that hold two rows, and the row at which they start."""
    starts = np.cumsum([0, *tree.level_sizes])
    first, last = np.searchsorted(starts, [first_row, last_row], "right") - 1
    return slice(first, last + 1), starts[first]


def _base_flags(tree: Tree) -> list[NDArray[np.float64]]:
    """Per level `(n, 1)`: 1 for bodies whose ancestors all have prismatic joints."""
    flags = np.ones(tree.size + 1)
    for row, parent in enumerate(tree.parents):
        if parent < tree.size:
            flags[row] = flags[parent] * (tree.bodies[parent].joint.kind == "prismatic")
    return [flags[level.rows, None] for level in tree.levels]
