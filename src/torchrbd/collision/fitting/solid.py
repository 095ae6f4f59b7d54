"""How deep a point lies in the solid that some triangles outline, closed or not."""

import numpy as np
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import cdist
from trimesh.triangles import closest_point

from torchrbd.collision.triangles import Floats, areas, thin

_CELLS = 8000
_BALLS = 300
_NEAREST = 30
_PLANES = 3000
# A point is inside if the surface hides it from this share of all directions.
_HIDDEN = 0.8


def convex_hull(points: Floats) -> ConvexHull:
    """The hull of any points. A speck at their mean gives flat ones a volume."""
    speck = 1e-7 * max(np.ptp(points, axis=0).max(), 1e-3) * np.vstack([np.eye(3), -np.eye(3)])
    return ConvexHull(np.concatenate([points, points.mean(0) + speck]), qhull_options="QJ")


class Solid:
    """The convex hull of `triangles`, less the balls of radius `probe` or more that fit outside.

    `samples` lie densely on the triangles. `corners` are the hull's, `inner` are points inside,
    and `size` is the longest extent.
    """

    def __init__(self, triangles: Floats, samples: Floats, probe: float) -> None:
        hull = convex_hull(triangles.reshape(-1, 3))
        self.corners = hull.points[hull.vertices]
        self.size = float(np.ptp(self.corners, axis=0).max())
        self._facets = hull.points[hull.simplices]
        normals = hull.equations[np.argsort(-areas(self._facets)), :3]
        normals = normals[np.sort(np.unique(normals.round(4), axis=0, return_index=True)[1])]
        self._exact = hull.equations
        # Planes that touch the hull, as rows of an outward normal and an offset. The few are
        # those of its largest facets, and some in every direction.
        self._planes = self._touching(
            np.concatenate([normals[thin(normals, _PLANES)], _directions(40)])
        )
        self._few = self._touching(np.concatenate([normals[thin(normals, 60)], _directions(40)]))

        cells = self._cells()
        cells = cells[(_below(cells, self._few) >= 0).all(1)]
        pixel = max(2.5 * np.sqrt(areas(triangles).sum() / len(samples)), self.size / 200)
        hidden = _hidden(cells, samples, pixel) >= _HIDDEN
        self.inner, outer = cells[hidden], cells[~hidden]
        # A ball may also dip in from beyond the hull.
        rim = self._facets.mean(1)
        outer = np.concatenate([outer, rim[thin(rim, _BALLS)]])
        clearance = KDTree(samples[::2]).query(outer)[0]
        order = np.argsort(clearance)
        order = order[clearance[order] > max(probe, pixel)]
        order = order[thin(outer[order], _BALLS)]
        self._balls, self._radii = outer[order], clearance[order]

    def depth(self, points: Floats) -> Floats:
        """`(n,)`, and negative outside."""
        depth: Floats = self._depths(points, self._planes)[0].min(1)
        return depth

    def planes_near(self, points: Floats) -> Floats:
        """Enough of the hull's planes to give the depth around `points`."""
        nearest = np.argsort(_below(points, self._planes))[:, :_NEAREST]
        return np.concatenate([self._few, self._planes[np.unique(nearest)]])

    def smooth_depth(
        self, points: Floats, planes: Floats, softness: float
    ) -> tuple[Floats, Floats]:
        """`depth` with its ridges rounded over `softness` m, and its gradient `(n, 3)`."""
        depths, distances = self._depths(points, planes)
        least = depths.min(1)
        weights = np.exp(np.maximum((least[:, None] - depths) / softness, -30))
        totals = weights.sum(1)
        pushes = weights[:, len(planes) :] / (distances + 1e-9 * self.size)
        slope = pushes.sum(1)[:, None] * points - pushes @ self._balls
        slope -= weights[:, : len(planes)] @ planes[:, :3]
        return least - softness * np.log(totals), slope / totals[:, None]

    def hull_distance(self, points: Floats) -> Floats:
        """The exact signed distance `(n,)` to the convex hull."""
        distances: Floats = -_below(points, self._exact).min(1)
        for k in np.flatnonzero(distances > 0):
            nearest = closest_point(self._facets, np.tile(points[k], (len(self._facets), 1)))
            distances[k] = np.nanmin(np.linalg.norm(nearest - points[k], axis=1))
        return distances

    def _depths(self, points: Floats, planes: Floats) -> tuple[Floats, Floats]:
        distances = cdist(points, self._balls)
        return np.concatenate([_below(points, planes), distances - self._radii], 1), distances

    def _touching(self, normals: Floats) -> Floats:
        return np.column_stack([normals, [-(self.corners @ x).max() for x in normals]])

    def _cells(self) -> Floats:
        """The centres of a grid's cells over the bounding box."""
        low, extent = self.corners.min(0), np.ptp(self.corners, axis=0)
        step = np.cbrt(np.maximum(extent, self.size / 50).prod() / _CELLS)
        axes = [(np.arange(n) + 0.5) / n for n in np.ceil(extent / step).clip(1)]
        cells: Floats = low + extent * np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
        return cells


def _below(points: Floats, planes: Floats) -> Floats:
    return -(points @ planes[:, :3].T + planes[:, 3])


def _directions(count: int) -> Floats:
    """Unit vectors on a Fibonacci spiral, from the top down."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angle, ring = np.pi * (3 - np.sqrt(5)) * np.arange(count), np.sqrt(1 - z * z)
    return np.stack([ring * np.cos(angle), ring * np.sin(angle), z], 1)


def _hidden(points: Floats, samples: Floats, pixel: float) -> Floats:
    """The share of directions in which each point sees a sample, by depth images."""
    views, seen = _directions(24)[:12], np.zeros(len(points))
    both = np.concatenate([samples, points])
    for view in views:
        u, v, height = np.linalg.svd(view[None])[2][::-1] @ both.T
        row, column = (((x - x.min()) / pixel).astype(np.intp) for x in (u, v))
        pixels, count = row * (column.max() + 1) + column, len(samples)
        for side in (height, -height):
            image = np.full(pixels.max() + 1, -np.inf)
            np.maximum.at(image, pixels[:count], side[:count])
            seen += image[pixels[count:]] > side[count:]
    return seen / (2 * len(views))
