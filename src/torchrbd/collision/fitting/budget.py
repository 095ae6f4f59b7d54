"""Share a budget of spheres between a robot's parts, where they help most."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from torchrbd.api.toolkit import cached, source_digest
from torchrbd.collision.shapes import Coverage
from torchrbd.collision.triangles import Floats, areas
from torchrbd.errors import require

TOLERANCE = 0.002
ACCEPTABLE = 0.03  # m of excess

_GOOD_ENOUGH = 0.001  # m of excess, below which no more spheres are spent
_ATTEMPTS = 100
_MOST_ON_A_PIECE = 200  # since a step's time grows with their square
_SOURCE = source_digest(Path(__file__).parents[1])


class Outline(NamedTuple):
    """All of one part, in its link's frame.

    `spheres` are rows of a centre and a radius, and `capsules` of two ends and a radius. A curved
    surface lies at most `error` outside its `triangles`. Its excess counts `weight` times, and
    once that is acceptable, `priority` times again.
    """

    spheres: Floats
    capsules: Floats
    triangles: Floats
    error: float = 0.0
    weight: float = 1.0
    priority: float = 1.0


class Fit(NamedTuple):
    """Rows of a centre and a radius. There is no `coverage` where nothing had to be fitted."""

    spheres: Floats
    coverage: Coverage | None


class Piece(Protocol):
    """Something that spheres cover whole, while they stick out by about `excess`."""

    excess: float

    def __len__(self) -> int: ...
    def grow(self, count: int) -> None: ...
    def improve(self) -> None: ...
    def finish(self) -> tuple[Floats, Floats]: ...
    def beyond_hull(self, centers: Floats, radii: Floats) -> float: ...


class CapsuleCovering:
    """Equal spheres along a capsule's axis."""

    def __init__(self, capsule: Floats) -> None:
        self._start, self._axis, self._radius = capsule[:3], capsule[3:6] - capsule[:3], capsule[6]
        self._count = 0
        self.grow(1)

    def __len__(self) -> int:
        return self._count

    def grow(self, count: int) -> None:
        """Spheres `2 h` apart need an excess `e` with `(r + e)² = r² + h²`.

        The outer ones then also cover the caps from `e` short of the axis's ends.
        """
        self._count += count
        half, gaps, radius = float(np.linalg.norm(self._axis)) / 2, self._count - 1, self._radius
        # The root of gaps * h + e = half.
        middle = half + gaps**2 * radius
        self.excess = half and half**2 / (middle + math.sqrt(middle**2 + (gaps**2 - 1) * half**2))
        inset = self.excess / (2 * half) if half else 0.5
        self._places = np.linspace(inset, 1 - inset, self._count)

    def improve(self) -> None:
        """The places are the best already."""

    def finish(self) -> tuple[Floats, Floats]:
        centers = self._start + self._places[:, None] * self._axis
        return centers, np.full(self._count, self._radius + self.excess)

    def beyond_hull(self, centers: Floats, radii: Floats) -> float:
        return float(radii.max() - self._radius)


def fit(outlines: Sequence[Outline], max_spheres: int, tolerance: float = TOLERANCE) -> list[Fit]:
    """Spheres for each outline, which leave no point more than `tolerance` m uncovered.

    Each capsule and each outline's triangles get one at least, whatever `max_spheres` is.
    """
    digest = hashlib.sha256()
    for outline in outlines:
        for array in map(np.asarray, outline):
            digest.update(repr(array.shape).encode() + array.tobytes())
    key = ("spheres", digest.hexdigest(), max_spheres, tolerance, _SOURCE)
    stored = cached(key, lambda: json.dumps(_fit(outlines, max_spheres, tolerance)).encode())
    return [
        Fit(np.reshape(spheres, (-1, 4)), coverage and Coverage(*coverage))
        for spheres, coverage in json.loads(stored)
    ]


def _fit(outlines: Sequence[Outline], max_spheres: int, tolerance: float) -> list[object]:
    budget = max_spheres - sum(len(outline.spheres) for outline in outlines)
    by_outline = _pieces(outlines, budget)
    owners = {piece: x for x, own in zip(outlines, by_outline, strict=True) for piece in own}
    _share(owners, budget, tolerance)
    results: list[object] = []
    for outline, own in zip(outlines, by_outline, strict=True):
        spheres, coverages = [outline.spheres], []
        for piece in own:
            centers, radii = piece.finish()
            error = 0.0 if isinstance(piece, CapsuleCovering) else outline.error
            # Spend the tolerance on smaller radii, but not where the fit is close without it.
            uncovered = min(tolerance, piece.excess / 2 + error, radii.min() / 2 + error)
            radii = radii + error - uncovered
            spheres.append(np.column_stack([centers, radii]))
            coverages.append((uncovered, max(piece.beyond_hull(centers, radii), 0.0)))
        coverage = np.max(coverages, 0).tolist() if own else None
        results.append((np.concatenate(spheres).tolist(), coverage))
    return results


def _pieces(outlines: Sequence[Outline], budget: int) -> list[list[Piece]]:
    pieces: list[list[Piece]] = [list(map(CapsuleCovering, x.capsules)) for x in outlines]
    meshes = {k: x.triangles for k, x in enumerate(outlines) if len(x.triangles)}
    if meshes:
        for package in ("scipy", "trimesh"):
            require(package, "collision", "Fitting spheres")
        from torchrbd.collision.fitting.covering import Covering
        from torchrbd.collision.fitting.solid import convex_hull

        area = sum(min(areas(x).sum(), convex_hull(x.reshape(-1, 3)).area) for x in meshes.values())
        # About 1.5 times the excess to expect. A narrower gap costs more to keep than to fill.
        probe = 0.2 * math.sqrt(area / max(budget, len(meshes)))
        for k, triangles in meshes.items():
            pieces[k].append(Covering(triangles, probe))
    return pieces


def _share(owners: Mapping[Piece, Outline], budget: int, tolerance: float) -> None:
    """Give the next sphere to the neediest piece, and in between look for better places."""

    def need(piece: Piece) -> tuple[bool, float]:
        excess = owners[piece].weight * (piece.excess - tolerance)
        is_poor = excess > 0.93 * ACCEPTABLE  # it is an estimate
        # One more sphere does more for a finger that has two than for an arm that has twenty.
        return is_poor, excess * (1 if is_poor else owners[piece].priority / len(piece) ** 0.2)

    spare, attempts, enough = budget - len(owners), 0, _GOOD_ENOUGH + tolerance
    while rough := [x for x in owners if x.excess > enough and len(x) < _MOST_ON_A_PIECE]:
        worst = max(rough, key=need)
        # The attempts are spread over the last third of the budget, where they decide the shares.
        if attempts < min(_ATTEMPTS, 2 * budget) * (1 - 3 * max(spare, 0) / max(budget, 1)):
            worst.improve()
            attempts += 1 + (len(worst) // 28) ** 2  # by what it costs
        elif spare > 0:
            count = min(1 + len(worst) // 16, spare, _MOST_ON_A_PIECE - len(worst))
            worst.grow(count)
            spare -= count
        else:
            break
