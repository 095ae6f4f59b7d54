"""A few vertices that stand in for a mesh's convex hull."""

import numpy as np
from numpy.typing import NDArray

MAX_VERTICES = 64
_DIRECTIONS = 2048

Floats = NDArray[np.float64]


def hull_vertices(vertices: Floats, count: int = MAX_VERTICES) -> tuple[Floats, float]:
    """At most `count` of `vertices (k, 3)`, all on their convex hull, and the depth lost in m.

    The hull grows as in Quickhull, always by the vertex that is farthest above one of its faces.
    The depth lost is how much further the whole mesh reaches than the result does, at most, along
    the normals of the result's faces and 2,048 other directions.
    """
    points = np.asarray(vertices, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
        raise ValueError(f"A hull needs finite vertices of shape (k, 3), and got {points.shape}.")
    if count < 4:
        raise ValueError(f"A hull needs at least 4 vertices, and count is {count}.")
    centered = points - points.mean(0)
    tolerance = 1e-7 * np.abs(centered).max()
    chosen = _simplex(centered, tolerance)
    normals = np.empty((0, 3))
    if len(chosen) == 4:
        chosen, normals = _grown(centered, chosen, count, tolerance)
    elif len(chosen) == 3:
        chosen = _outline(centered, chosen, count, tolerance)
    directions = np.concatenate([normals, _spiral(_DIRECTIONS)])
    lost = _reach(centered, directions) - _reach(centered[chosen], directions)
    return points[chosen], float(lost.max()) if lost.max() > tolerance else 0.0


def _simplex(points: Floats, tolerance: float) -> list[int]:
    """Four vertices far apart, or fewer if the points are flat."""
    chosen = [int(np.square(points).sum(1).argmax())]
    rest = points - points[chosen[0]]
    for _ in range(3):
        lengths = np.linalg.norm(rest, axis=1)
        if lengths.max() <= tolerance:
            break
        chosen.append(_extreme(points, lengths, tolerance))
        axis = rest[chosen[-1]] / lengths[chosen[-1]]
        rest = rest - np.outer(rest @ axis, axis)
    return chosen


def _extreme(points: Floats, heights: Floats, tolerance: float) -> int:
    """The highest point. Of those that tie, the outermost, which is a corner of their face."""
    tied = np.flatnonzero(heights >= heights.max() - 0.1 * tolerance)
    return int(tied[np.square(points[tied]).sum(1).argmax()])


def _grown(
    points: Floats, chosen: list[int], count: int, tolerance: float
) -> tuple[list[int], Floats]:
    inside = points[chosen].mean(0)
    faces: dict[tuple[int, ...], tuple[Floats, float, int]] = {}

    def add(*corners: int) -> None:
        a, b, c = points[list(corners)]
        normal = np.cross(b - a, c - a)
        normal /= np.copysign(np.linalg.norm(normal), normal @ (a - inside))
        heights = points @ normal
        top = _extreme(points, heights, tolerance)
        faces[tuple(sorted(corners))] = normal, heights[top] - normal @ a, top

    for k in range(4):
        add(*chosen[:k], *chosen[k + 1 :])
    while len(chosen) < count:
        _, height, top = max(faces.values(), key=lambda face: face[1])
        if height <= tolerance:
            break
        horizon: set[tuple[int, int]] = set()
        for (a, b, c), (normal, _, _) in list(faces.items()):
            if normal @ (points[top] - points[a]) > 1e-3 * tolerance:
                horizon ^= {(a, b), (a, c), (b, c)}
                del faces[a, b, c]
        for edge in sorted(horizon):
            add(*edge, top)
        chosen = sorted({k for face in faces for k in face})
    return chosen, np.array([face[0] for face in faces.values()])


def _outline(points: Floats, chosen: list[int], count: int, tolerance: float) -> list[int]:
    """The same growth for points in a plane."""
    a, b, c = points[chosen]
    normal = np.cross(b - a, c - a)
    while len(chosen) < count:
        corners = points[chosen]
        outwards = np.cross(np.roll(corners, -1, 0) - corners, normal)
        outwards /= np.linalg.norm(outwards, axis=1, keepdims=True)
        heights = _reach(points, outwards) - (outwards * corners).sum(1)
        if heights.max() <= tolerance:
            break
        edge = int(heights.argmax())
        chosen.insert(edge + 1, _extreme(points, points @ outwards[edge], tolerance))
    return chosen


def _reach(points: Floats, directions: Floats) -> Floats:
    """In blocks that fit a processor's cache."""
    blocks = [(directions @ points[k : k + 256].T).max(1) for k in range(0, len(points), 256)]
    return np.asarray(np.max(blocks, 0))


def _spiral(count: int) -> Floats:
    """Evenly spread unit vectors."""
    z, angle = np.linspace(-1, 1, count), np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - z * z)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), z], 1)
