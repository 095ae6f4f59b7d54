"""The distance transform: from the nodes of a grid, at whole coordinates, to a surface or points.

Nodes near the surface find their nearest point in a k-d tree. Each other node takes the point of
the nearest such node, and then tries those of its neighbours (jump flooding).
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from trimesh.triangles import closest_point

from torchrbd.collision.triangles import Floats, areas, edge_lengths, lattice
from torchrbd.errors import ArgumentError

MAX_SAMPLES = 2**24

_STEP = 0.5
_TRIANGLES_TRIED = 3
_CHUNK = 2**16


def to_points(points: Floats, shape: tuple[int, ...]) -> NDArray[np.float32]:
    nodes = _near(points, shape)
    return _spread(nodes, points[_tree(points).query(nodes)[1]], shape)


def to_triangles(triangles: Floats, shape: tuple[int, ...]) -> NDArray[np.float32]:
    needed = (areas(triangles) / _STEP**2 + edge_lengths(triangles).max(1) / _STEP + 1).sum()
    if needed > MAX_SAMPLES:
        raise ArgumentError(
            f"The mesh takes {needed:,.0f} points at this spacing, and the limit is "
            f"{MAX_SAMPLES:,}. Use a larger spacing or a simpler mesh."
        )
    points, owners = lattice(triangles, _STEP)
    nodes, tree, nearest = _near(points, shape), _tree(points), []
    for chunk in np.array_split(nodes.astype(np.float64), 1 + len(nodes) // _CHUNK):
        found = tree.query(chunk, range(1, 1 + min(_TRIANGLES_TRIED, len(points))))[1]
        with np.errstate(all="ignore"):  # a triangle may have no area
            tried = [closest_point(triangles[owners[x]], chunk) for x in found.T]
        options = np.stack([points[found[:, 0]], *tried])
        best = np.nanargmin(np.square(options - chunk).sum(2), 0)
        nearest.append(options[best, np.arange(len(chunk))])
    return _spread(nodes, np.concatenate(nearest), shape)


def _tree(points: Floats) -> KDTree:
    return KDTree(points, 32, balanced_tree=False, compact_nodes=False)


def _near(points: Floats, shape: tuple[int, ...]) -> NDArray[np.intp]:
    """The node nearest to each point, and its 26 neighbours."""
    marked = np.zeros(shape, bool)
    marked[tuple(np.rint(points).astype(np.intp).T)] = True
    return np.argwhere(ndimage.maximum_filter(marked, 3))


def _spread(nodes: NDArray[np.intp], points: Floats, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """All distances, given the nearest `points` of some `nodes`."""
    row = np.full(shape, -1, np.int32)
    row[tuple(nodes.T)] = np.arange(len(nodes))
    source = ndimage.distance_transform_edt(row < 0, return_distances=False, return_indices=True)
    offsets = np.take(points.T.astype(np.float32), row[tuple(source)], 1)
    offsets -= np.indices(shape, np.float32)
    squares = np.square(offsets).sum(0)
    for jump in (4, 2, 1):
        for axis in range(3):
            for sign in (1, -1):
                ends = slice(None, -jump), slice(jump, None)
                own, other = ((..., x, *[slice(None)] * (2 - axis)) for x in ends[::sign])
                tried = offsets[other].copy()
                tried[axis] += sign * jump
                lengths = np.einsum("i...,i...->...", tried, tried)
                better = lengths < squares[own]
                np.copyto(offsets[own], tried, where=better)
                np.copyto(squares[own], lengths, where=better)
    distances: NDArray[np.float32] = np.sqrt(squares)
    return distances
