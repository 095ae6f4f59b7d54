"""What is asked of a robot's spheres: least distances, freedom from collision, and a penalty.

Each query walks down a hierarchy, and skips the tests whose bound cannot change its answer. A least
distance is first searched for, and then computed again for the winner alone, so that its
derivatives cost almost nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.collision.fields import FIELDS, Field
from torchrbd.algorithms.collision.hierarchy import Hierarchy, Node
from torchrbd.algorithms.collision.primitives import SOLIDS, Separation, Solid
from torchrbd.algorithms.forward_kinematics import frame_poses
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.control import Tensors, control_for
from torchrbd.model.tree import Index, index
from torchrbd.spatial.algebra import apply, dot, join
from torchrbd.spatial.choices import larger, least, look_up, positive_part

Measure = Callable[[Index], Separation]
"""The outcome of some tests of a `Node`."""


class Obstacles(NamedTuple):
    """One kind's tensors, as `SOLIDS` or `FIELDS` takes them. Solids have a row each.

    `enabled` is 1 or 0, `(n, B)` for solids and `(B,)` for a field.
    """

    kind: str
    enabled: Tensor
    tensors: Tensors


class Query(NamedTuple):
    """How to gather an answer, in some `values (B,)`.

    `matters(values, bound)` is positive unless the tests within a bound leave the values as they
    are. `add(values, outcomes, tests)` takes in the outcomes of some tests.
    """

    matters: Callable[[Tensors, Separation], Tensor]
    add: Callable[[Tensors, Separation, Index], Tensors]


class PlacedSpheres:
    """A hierarchy's spheres at one configuration. `centers` are relative to the robot's base."""

    def __init__(self, data: KinematicsCache, hierarchy: Hierarchy) -> None:
        self._tables, self._tree, self._control = data.tables, hierarchy, control_for(data.q)
        frames = list(dict.fromkeys(hierarchy.frames))
        rotation, offset, base = frame_poses(data, frames)
        take = partial(self._tables.take, rows=index(map(frames.index, hierarchy.frames)))
        self.origin, self.radii = base[0], self._tables.constant(hierarchy.radii)
        turned = apply(take(rotation), self._tables.constant(hierarchy.centers))
        self.centers = take((base - base[0]) + offset) + turned
        self._zero = self._tables.zeros()
        for rows in hierarchy.groups if self._control.can_skip else ():
            self._enclose(rows)
        # Any NaN or infinity in a pose reaches its frame's first column, or its origin.
        probe = data.q.sum(0) + rotation[:, 0, 0].sum(0) + offset.sum((0, 1)) + base.sum((0, 1))
        self._is_finite = probe.abs() < math.inf

    def in_world(self) -> Tensor:
        """The robot's own spheres' centres `(spheres, 3, B)`."""
        return self.origin + self.centers[: self._tree.count]

    def is_free(self, world: Sequence[Obstacles]) -> Tensor:
        """1 `(B,)` where all distances are positive, and otherwise 0."""

        def add(values: Tensors, outcomes: Separation, _: Index) -> Tensors:
            return [values[0] - self._count_unless(outcomes.exceeds(0.0))]

        query = Query(lambda x, bound: torch.where(bound.exceeds(0.0)[0], 0.0, x[0]), add)
        values = self._against_solids(query, world, [1 - self._count_unless(self._is_finite[None])])
        for enabled, field in self._fields(world):
            distances = self._to_field(enabled, field, self._zero - math.inf)
            values = [values[0] - self._count_unless(distances > 0)]
        values = self._walk(query, self._between, self._tree.pairs, values)
        return torch.where(values[0] > 0, self._zero + 1, 0.0)

    def distance(self, world: Sequence[Obstacles]) -> Tensor:
        """The least signed distance `(B,)` to any obstacle."""
        nearest = self._zero + math.inf
        for obstacles in world:
            if obstacles.kind in SOLIDS:
                nearest = self._nearer_solid(obstacles, nearest)
        for enabled, field in self._fields(world):
            distances = self._to_field(enabled, field, nearest.detach(), only_least=True)
            both = join([nearest[None], distances], 0)
            nearest = least(_nan_first(both), both)[1]
        return self._unless_nan(nearest)

    def self_distance(self) -> Tensor:
        """The least signed distance `(B,)` between a pair of spheres."""
        if not len(self._tree.pairs.tests):
            return self._unless_nan(self._zero + math.inf)
        with torch.no_grad():
            start = [self._zero + math.inf, self._zero, self._zero]
            _, *pair = self._walk(self._search(), self._between, self._tree.pairs, start)
        (first, second), radii = self._look_up(join([x[None] for x in pair], 0))
        apart = first - second
        return self._unless_nan(Separation(dot(apart, apart), radii.sum(0)).distance())

    def pair_distances(self) -> Tensor:
        """The least signed distance `(pairs, B)` within each pair of parts."""
        if not (nodes := self._tree.each_pair):
            return self._unless_nan(self._tables.zeros(0))
        with torch.no_grad():
            start = [self._zero + math.inf, self._zero, self._zero]
            found = [self._walk(self._search(), self._between, node, start) for node in nodes]
        (first, radius), (second, other) = (
            self._look_up(join([x[k][None] for x in found], 0)) for k in (1, 2)
        )
        apart = first - second
        return self._unless_nan(Separation(dot(apart, apart), radius + other).distance())

    def sphere_distances(self, world: Sequence[Obstacles]) -> Tensor:
        """Each sphere's least signed distance `(spheres, B)` to any obstacle."""

        def nearer(nearest: Tensor, distances: Tensor) -> Tensor:
            return torch.where((distances < nearest) | distances.isnan(), distances, nearest)

        def step(kind: str, values: Tensors, row: Tensors) -> Tensors:
            outcomes = self._to(SOLIDS[kind](self.origin, *row[1:]), self._tree.spheres.tests)
            return [nearer(values[0], torch.where(row[0] > 0, outcomes.distance(), math.inf))]

        # The hierarchy has the spheres part by part.
        order = self._tree.spheres.tests[:, 0].argsort()
        nearest = self._tables.zeros(len(order)) + math.inf
        for kind, enabled, tensors in world:
            if kind in SOLIDS:
                (nearest,) = self._control.fold(partial(step, kind), [nearest], [enabled, *tensors])
        nearest = self._tables.take(nearest, order)
        for enabled, field in self._fields(world):
            nearest = nearer(nearest, self._to_field(enabled, field, self._zero + math.inf))
        return self._unless_nan(nearest)

    def penalty(self, world: Sequence[Obstacles], margin: Tensor, own_margin: Tensor) -> Tensor:
        """The sum `(B,)` of `_cost` over all spheres and obstacles, and all pairs of spheres."""

        def within(margin: Tensor) -> Query:
            cost = _cost(margin)
            return Query(
                lambda _, bound: self._count_unless(bound.exceeds(margin)),
                lambda x, outcomes, _: [x[0] + cost(outcomes.distance()).sum(0)],
            )

        (total,) = self._against_solids(within(margin), world, [self._zero])
        for enabled, field in self._fields(world):
            total = total + _cost(margin)(self._to_field(enabled, field, margin.detach())).sum(0)
        (total,) = self._walk(within(own_margin), self._between, self._tree.pairs, [total])
        return self._unless_nan(total)

    def _enclose(self, rows: Index) -> None:
        """Add a sphere around some others."""
        centers, radii = (self._tables.take(x, rows) for x in (self.centers, self.radii))
        apart = centers - (center := centers.mean(0, keepdim=True))
        radius = reduce(larger, dot(apart, apart).sqrt() + radii)
        self.centers, self.radii = (
            join([self.centers, center], 0),
            join([self.radii, radius[None]], 0),
        )

    def _walk(self, query: Query, measure: Measure, node: Node, values: Tensors) -> Tensors:
        def descend(values: Tensors) -> Tensors:
            if not (node.children and self._control.can_skip):
                return query.add(values, measure(node.tests), node.tests)
            for child in node.children:
                values = self._walk(query, measure, child, values)
            return values

        if not len(node.tests):
            return values
        if not node.bound:
            return descend(values)
        flag = query.matters(values, measure(np.array([node.bound])))
        return self._control.when(flag, descend, values)

    def _against_solid(self, query: Query, kind: str, values: Tensors, row: Tensors) -> Tensors:
        def walk(values: Tensors) -> Tensors:
            measure = partial(self._to, SOLIDS[kind](self.origin, *row[1:]))
            return self._walk(query, measure, self._tree.spheres, values)

        return self._control.when(row[0], walk, values)

    def _against_solids(self, query: Query, world: Sequence[Obstacles], values: Tensors) -> Tensors:
        for kind, enabled, tensors in world:
            if kind in SOLIDS:
                step = partial(self._against_solid, query, kind)
                values = self._control.fold(step, values, [enabled, *tensors])
        return values

    def _search(self, may_be_nan: bool = False) -> Query:
        """Its values are the least distance so far, and the test that gave it."""

        def add(values: Tensors, outcomes: Separation, tests: Index) -> Tensors:
            distances = _nan_first(outcomes.distance()) if may_be_nan else outcomes.distance()
            found = (distances, *self._tables.constant(tests.T.astype(float)))
            return least(*(join([x[None], y], 0) for x, y in zip(values, found, strict=True)))

        return Query(lambda x, bound: self._count_unless(bound.exceeds(x[0])), add)

    def _nearer_solid(self, obstacles: Obstacles, nearest: Tensor) -> Tensor:
        kind, enabled, tensors = obstacles

        def step(values: Tensors, row: Tensors) -> Tensors:
            number, winner, *before = values
            after = self._against_solid(self._search(may_be_nan=True), kind, before, row)
            return number + 1, torch.where(after[0] < before[0], number, winner), *after

        with torch.no_grad():
            start = [self._zero, self._zero - 1, _nan_first(nearest), self._zero]
            _, winner, _, sphere = self._control.fold(step, start, [enabled, *tensors])
        center, radius = self._look_up(sphere[None])
        solid = SOLIDS[kind](self.origin, *(look_up(x, winner) for x in tensors))
        return torch.where(winner < 0, nearest, solid(center).of_spheres(radius).distance()[0])

    def _fields(self, world: Sequence[Obstacles]) -> Iterator[tuple[Tensor, Field]]:
        for kind, enabled, tensors in world:
            if kind in FIELDS:
                yield enabled, FIELDS[kind](self._control, self.origin, *tensors)

    def _to_field(
        self, enabled: Tensor, field: Field, reach: Tensor, only_least: bool = False
    ) -> Tensor:
        count, reach = self._tree.count, torch.where(enabled > 0, reach, -math.inf)
        distances = field.distances(self.centers[:count], self.radii[:count], reach, only_least)
        return torch.where(enabled > 0, distances, math.inf)

    def _to(self, solid: Solid, tests: Index) -> Separation:
        centers, radii = (self._tables.take(x, tests[:, 0]) for x in (self.centers, self.radii))
        return solid(centers).of_spheres(radii)

    def _between(self, tests: Index) -> Separation:
        first, second = (self._tables.take(self.centers, column) for column in tests.T)
        apart, (radius, other) = first - second, (self._tables.take(self.radii, x) for x in tests.T)
        return Separation(dot(apart, apart), radius + other)

    def _look_up(self, spheres: Tensor) -> tuple[Tensor, Tensor]:
        count = self._tree.count
        return look_up(self.centers[:count], spheres), look_up(self.radii[:count], spheres)

    def _count_unless(self, flags: Tensor) -> Tensor:
        return torch.where(flags, self._zero, 1.0).sum(0)

    def _unless_nan(self, result: Tensor) -> Tensor:
        return torch.where(self._is_finite, result, math.nan)


def _nan_first(distances: Tensor) -> Tensor:
    """What to search, so that a NaN is the least and shows in the result."""
    return torch.where(distances == distances, distances, -math.inf)


def _cost(margin: Tensor) -> Callable[[Tensor], Tensor]:
    """CHOMP's: 0 beyond the margin, `(margin - d)² / (2 margin)` within it, and linear below 0."""
    scale = 0.5 / margin

    def cost(distance: Tensor) -> Tensor:
        short = positive_part(margin - distance)
        return torch.where(distance < 0, 0.5 * margin - distance, scale * short * short)

    return cost
