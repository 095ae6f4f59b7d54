"""Triangles `(n, 3, 3)` and points `(n, 3)`, with no assumption that they form a closed mesh."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def areas(triangles: Floats) -> Floats:
    edges = triangles[:, 1:] - triangles[:, :1]
    doubled: Floats = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    return doubled / 2


def edge_lengths(triangles: Floats) -> Floats:
    """`(n, 3)`, from each corner to the next."""
    lengths: Floats = np.linalg.norm(np.roll(triangles, -1, 1) - triangles, axis=2)
    return lengths


def bisect(triangles: Floats) -> Floats:
    """Twice as many triangles: each is cut through the middle of its longest edge."""
    a, b, c = _from_longest_edge(triangles)
    middle = (a + b) / 2
    return np.concatenate([np.stack([a, middle, c], 1), np.stack([middle, b, c], 1)])


def sample(triangles: Floats, count: int, random: np.random.Generator) -> Floats:
    """Points in random order: most are spread by area, and a fifth lie on edges."""

    def chosen(sizes: Floats, count: int) -> NDArray[np.intp]:
        totals = np.cumsum(sizes)
        return np.searchsorted(totals, np.linspace(0, totals[-1], count, endpoint=False))

    faces = triangles[chosen(areas(triangles), count - count // 5)]
    inside = np.einsum("nk,nkx->nx", random.dirichlet(np.ones(3), len(faces)), faces)
    rows, first = np.divmod(chosen(edge_lengths(triangles).ravel(), count // 5), 3)
    a, b = triangles[rows, first], triangles[rows, (first + 1) % 3]
    points = np.concatenate([inside, a + random.random((len(a), 1)) * (b - a)])
    return points[random.permutation(count)]


def thin(points: Floats, count: int) -> NDArray[np.intp]:
    """The indices of at most `count` points that are evenly spread. Earlier ones are preferred."""
    kept = np.arange(len(points))
    if len(points) <= count:
        return kept
    unit = (points - points.min(0)) / max(np.ptp(points, axis=0).max(), 1e-300)
    cells = 2.0 * np.sqrt(count)
    while len(kept) > count:
        keys = (unit[kept] * cells).astype(np.int64) @ [1, 2**20, 2**40]
        kept = kept[np.sort(np.unique(keys, return_index=True)[1])]
        cells *= np.clip((count / len(kept)) ** 0.4, 0.5, 0.95)
    return kept


def lattice(triangles: Floats, step: float) -> tuple[Floats, NDArray[np.intp]]:
    """Points within `1.12 step` of all of each triangle, and the triangle of each point.

    They lie on rows along the longest edge, so a sliver takes no more than its length needs.
    """
    a, b, c = _from_longest_edge(triangles)
    bases = np.linalg.norm(b - a, axis=1)
    heights = 2 * areas(triangles) / np.maximum(bases, 1e-300)
    rows = np.ceil(heights / step).clip(1).astype(np.intp)
    owner, row = ranges(rows)
    rise = row / rows[owner]
    counts = np.ceil(bases[owner] * (1 - rise) / step).clip(1).astype(np.intp)
    line, place = ranges(counts)
    owner, rise, along = owner[line], rise[line, None], ((place + 0.5) / counts[line])[:, None]
    return (1 - rise) * (a[owner] + along * (b - a)[owner]) + rise * c[owner], owner


def ranges(counts: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Every pair `(k, j)` with `j` in `range(counts[k])`."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def _from_longest_edge(triangles: Floats) -> list[Floats]:
    rows, first = np.arange(len(triangles)), edge_lengths(triangles).argmax(1)
    return [triangles[rows, (first + k) % 3] for k in range(3)]
