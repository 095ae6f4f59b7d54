"""Contact detection: from a scene's pairs to the points at which they touch."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.collision.queries import Obstacles
from torchrbd.algorithms.simulation.bodies import Bodies
from torchrbd.algorithms.simulation.narrow_phase.pairs import contact_points
from torchrbd.algorithms.simulation.narrow_phase.shapes import ABSENT, Geoms, within
from torchrbd.algorithms.simulation.pair_table import PairTable, Routine
from torchrbd.algorithms.simulation.terrain import height_field, placed
from torchrbd.control import Search, control_for
from torchrbd.model.scene import Scene
from torchrbd.model.tree import Index, index
from torchrbd.spatial.algebra import dot, join
from torchrbd.spatial.choices import look_up

WIDTH = 11
"""A record has a distance, a position, a normal, a tangent or zero, and its pair's number."""


class Found(NamedTuple):
    """Contacts as `records (n, WIDTH, B)`.

    With `used (B,)`, the first so many exist, and each comes from any of the `pairs`. Without it,
    `pairs` has the pair of each record. `couples` says that both geoms of a pair move.
    """

    records: Tensor
    pairs: Index
    used: Tensor | None = None
    couples: bool = False


class Detection:
    def __init__(
        self, bodies: Bodies, scene: Scene, table: PairTable, terrain: Sequence[Obstacles]
    ) -> None:
        self._bodies, self._table, self._terrain = bodies, table, terrain
        self._tables, self._control = bodies.tables, control_for(bodies.data.q)
        self.found: list[Found] = []
        self.overflow = self._tables.zeros()
        """`(B,)`: how many contacts found no room in their lists."""
        if not len(table.points):
            return
        geoms = [scene.geoms[k] for k in table.geoms]
        self._has_source = np.array([bool(x.source) for x in geoms])
        hulls = [x.vertices for x in geoms if x.vertices]
        self._hull_rows = np.cumsum([bool(x.vertices) for x in geoms]) - 1.0
        count = max(map(len, hulls), default=0)
        parts = [*placed(bodies, geoms, terrain)[:3]]
        parts += [
            self._tables.constant(np.array([np.resize(x, (count, 3)) for x in hulls]))
        ] * bool(hulls)
        self._parts = parts if table.is_unrolled else list(map(self._control.table, parts))
        self._unrolled() if table.is_unrolled else self._listed()

    def _unrolled(self) -> None:
        table, records = self._table, []
        for routine in table.routines:
            numbers = self._tables.constant(np.array(routine.pairs, dtype=float))
            records.append(self._records(routine, numbers)[1].flatten(0, 1))
        self.found.append(
            Found(join(records, 0), np.repeat(np.arange(len(table.points)), table.points))
        )

    def _listed(self) -> None:
        table = self._table
        searches = [
            Search(
                x.pairs, table.lists[x.pairs], partial(self._is_near, x), partial(self._records, x)
            )
            for x in table.routines
        ]
        lists = self._control.collect(self._bodies.data.q, searches, table.capacities)
        for k, (records, count) in enumerate(lists):
            extra = (count - table.capacities[k]).relu()
            self.found.append(
                Found(records, table.in_list(k), count - extra, bool(table.couples[k]))
            )
            self.overflow = self.overflow + extra

    def _column(self, routine: Routine, numbers: Tensor, name: str) -> Tensor:
        return column(
            self._bodies,
            self._table.columns[name],
            index(routine.pairs),
            numbers,
            self._table.is_unrolled,
        )

    def _geoms(self, routine: Routine, numbers: Tensor, side: int) -> Geoms:
        places = self._table.columns[f"geom{side}"].astype(int)
        columns = [places] * 3 + [self._hull_rows[places]] * (routine.kinds[side] == "mesh")
        if self._table.is_unrolled:
            rows = (x[routine.pairs].astype(int) for x in columns)
            return Geoms(*map(self._tables.take, self._parts, rows))
        rows = (
            column(self._bodies, x.astype(float), index(routine.pairs), numbers) for x in columns
        )
        return Geoms(*map(look_up, self._parts, rows))

    def _is_near(self, routine: Routine, numbers: Tensor) -> Tensor:
        """Whether the spheres around the geoms touch. A plane or a box stands for itself."""
        reach = self._column(routine, numbers, "reach")
        if routine.field is not None:
            return reach < ABSENT
        a, b = (self._geoms(routine, numbers, side) for side in (0, 1))
        gap = b.position - a.position
        if routine.kinds[0] == "plane":
            return dot(gap, a.axis) <= reach
        ends = np.searchsorted(self._table.geoms, self._table.ends[routine.pairs])
        for geoms, has_source in zip((a, b), self._has_source[ends].T, strict=True):
            reach = reach + geoms.size.sum(1) if has_source.any() else reach
        is_near = dot(gap, gap) <= reach * reach
        if routine.kinds[1] == "box":
            center = b.to_own(a.position[:, None])[:, 0]
            beyond = center - within(center, b.size)
            radius = _bounding_radius(routine.kinds[0], a) + self._column(routine, numbers, "range")
            is_near = dot(beyond, beyond) <= radius * radius
        return is_near

    def _records(self, routine: Routine, numbers: Tensor) -> tuple[Tensor, Tensor]:
        reach, b = self._column(routine, numbers, "range"), self._geoms(routine, numbers, 1)
        if routine.field is None:
            points = contact_points(
                self._control, routine.kinds, self._geoms(routine, numbers, 0), b, reach
            )
        else:
            field = self._terrain[routine.field]
            points = contact_points(
                self._control, routine.kinds, height_field(self._bodies, field), b, reach
            )
            points = points._replace(
                distance=torch.where(field.enabled > 0, points.distance, ABSENT)
            )
        tangent = self._tables.zeros(1, 1, 3) if points.tangent is None else points.tangent
        parts = (
            points.distance[:, :, None],
            points.position,
            points.normal,
            tangent,
            numbers[:, None, None],
        )
        return points.distance <= reach[:, None], join(parts, 2)


def _bounding_radius(kind: str, geoms: Geoms) -> Tensor:
    size = geoms.size
    if kind in ("sphere", "capsule"):
        return size[:, 0] + size[:, 1] * (kind == "capsule")
    size = size[:, :2] if kind == "cylinder" else size
    return dot(size, size).sqrt()


def column(
    bodies: Bodies,
    values: NDArray[np.float64],
    pairs: Index,
    numbers: Tensor,
    in_order: bool = False,
) -> Tensor:
    """`(n, B)`: the `values` of all pairs, at the `numbers (n, B)` of some of the `pairs`.

    If those are `in_order`, they are the `pairs` themselves.
    """
    tables, own = bodies.tables, values[pairs]
    if in_order or (own == own[0]).all():
        return tables.constant(own if in_order else own[:1])
    return look_up(control_for(bodies.data.q).table(tables.constant(values)), numbers)
