"""A scene's pairs of geoms as arrays, sorted into the searches and lists of contact detection."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.algorithms.simulation import softness
from torchrbd.algorithms.simulation.bodies import row_of
from torchrbd.algorithms.simulation.narrow_phase.pairs import point_count
from torchrbd.model.constants import ModelConstants
from torchrbd.model.scene import Geom, Scene
from torchrbd.model.tree import Index, index, moved_by

_MOST_UNROLLED = 12
"""With more possible contacts than this, a kernel loops over lists of those that exist."""


class Routine(NamedTuple):
    """Consecutive `pairs` of the same `kinds`. `field` numbers their height field, if any."""

    kinds: tuple[str, str]
    field: int | None
    pairs: range


class PairTable:
    """Contacts between the world and one body form one list, and all others a last one."""

    def __init__(self, constants: ModelConstants, scene: Scene) -> None:
        tree, geoms = constants.tree, scene.geoms
        rows = [row_of(constants, geom.link) for geom in geoms]

        def routine(pair: tuple[int, ...]) -> tuple[tuple[str, str], int]:
            a, b = geoms[pair[0]], geoms[pair[1]]
            return (a.kind, b.kind), a.source[0] if a.kind == "hfield" else -1

        def body(pair: tuple[int, ...]) -> int:
            """The one that moves, or the world's row if both do."""
            low, high = sorted((rows[pair[0]], rows[pair[1]]))
            return low if high == tree.size else tree.size

        pairs = sorted(scene.pairs, key=lambda x: (routine(x[:2]), body(x[:2])))
        self.routines: list[Routine] = []
        for (kinds, field), members in groupby(range(len(pairs)), lambda k: routine(pairs[k][:2])):
            first, *others = members
            span = range(first, first + 1 + len(others))
            self.routines.append(Routine(kinds, None if field < 0 else field, span))
        self.points = index(point_count(*x.kinds) for x in self.routines for _ in x.pairs)
        """How many contacts each pair can have."""
        self.is_unrolled = self.points.sum() <= _MOST_UNROLLED

        bodies, self.lists = np.unique(index(body(x[:2]) for x in pairs), return_inverse=True)
        self.couples = bodies == tree.size
        """For each list, whether it is that of the contacts between moving bodies."""
        most = scene.options.max_contacts * (1 + 2 * self.couples)
        self.capacities: list[int] = (
            np.minimum(np.bincount(self.lists, self.points), most).astype(int).tolist()
        )

        self.geoms = np.unique(index(k for x in pairs for k in x[:2]))
        """Those that are in some pair."""
        self.ends = index(k for x in pairs for k in x[:2]).reshape(-1, 2)
        moved = tree.table(moved_by)
        first_moved, second_moved = moved[index(rows)[self.ends.T]]
        self.reach: NDArray[np.bool_] = first_moved != second_moved
        """`(pairs, axes)`: those that move one geom against the other."""
        # Sorted by the axes that move them, the bodies that one axis moves are neighbours.
        ranks = np.argsort(np.lexsort(moved.T[::-1]))
        self.spans = np.array([(ranks[x].min(), ranks[x].max()) for x in moved.T], dtype=float)
        """`(axes, 2)`: the first and the last rank of a body that each axis moves."""

        surfaces = [scene.surface_of(x) for x in pairs]
        self.columns = known = softness.coefficients([x.softness for x in surfaces], scene.options)
        """By name, a number for each pair."""
        own = [x.solreffriction if any(x.solreffriction) else x.softness.solref for x in surfaces]
        high = np.clip([x.softness.solimp[1] for x in surfaces], *softness.IMPEDANCES)
        known["b_friction"] = softness.spring_and_damper(own, high, scene.options)[1]
        known["condim"] = np.array([x.condim for x in surfaces], dtype=float)
        known["range"] = known["margin"] + np.array([x.gap for x in surfaces])
        known["reach"] = known["range"] + np.array(list(map(_radius, geoms)))[self.ends].sum(1)
        for k in range(5):
            known[f"friction{k}"] = np.array([x.friction[k] for x in surfaces])
        priorities = np.array([x.priority for x in geoms])[self.ends]
        known["winner"] = np.sign(priorities[:, 1] - priorities[:, 0]).astype(float)
        known["is_explicit"] = np.array([x.surface is not None for x in pairs], dtype=float)
        links = len(constants.description.links)
        for side, ends in enumerate(self.ends.T):
            known[f"geom{side}"] = np.searchsorted(self.geoms, ends).astype(float)
            known[f"owner{side}"] = np.array([geoms[k].owner for k in ends], dtype=float)
            known[f"link{side}"] = np.array(
                [geoms[k].link % (links + 1) for k in ends], dtype=float
            )
            known[f"rank{side}"] = ranks[index(rows)[ends]].astype(float)

    def in_list(self, number: int) -> Index:
        return np.flatnonzero(self.lists == number)


def _radius(geom: Geom) -> float:
    """Of a sphere around it. A plane has none, and that of a piece of terrain is not known yet."""
    a, b, c = geom.size
    if geom.source or geom.kind == "plane":
        return 0.0
    if geom.vertices:
        return float(np.linalg.norm(geom.vertices, axis=1).max())
    radii = {"sphere": a, "capsule": a + b, "ellipsoid": max(a, b, c), "cylinder": np.hypot(a, b)}
    return float(radii.get(geom.kind, np.linalg.norm(geom.size)))
