"""Which nodes of a grid lie inside a mesh, by the triangles that a ray along z crosses."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from torchrbd.collision.triangles import Floats, ranges

# Rays pass this far beside the nodes, so that none meets an edge between round numbers.
_ASIDE = 1e-6 * np.array([np.sqrt(2), np.pi, 0.0])
_CHUNK = 2**18


def inside(triangles: Floats, shape: tuple[int, ...]) -> tuple[NDArray[np.bool_], bool]:
    """Booleans for the nodes at whole coordinates, and whether every piece of the mesh is closed.

    An open piece has no inside. Closed ones may overlap, or be hollow.
    """
    is_open, is_oriented = _pieces(triangles)
    enclosed = _windings(triangles[is_oriented], shape) != 0
    if (others := ~is_open & ~is_oriented).any():
        enclosed |= _windings(triangles[others], shape) % 2 != 0
    return enclosed, not is_open.any()


def _pieces(triangles: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each triangle, whether its piece has a rim, and whether all its faces turn one way."""
    _, starts = np.unique(np.rint(triangles.reshape(-1, 3) * 1e5), axis=0, return_inverse=True)
    starts, count = starts.reshape(-1, 3), starts.max() + 1
    a, b = starts.ravel(), np.roll(starts, -1, 1).ravel()
    piece = connected_components(coo_array((np.ones(len(a)), (a, b)), (count, count)))[1]
    _, edge = np.unique(np.minimum(a, b) * count + np.maximum(a, b), return_inverse=True)
    balance = np.bincount(edge, np.sign(a - b))[edge]
    own = piece[starts[:, 0]]
    return np.isin(own, piece[a[balance % 2 != 0]]), ~np.isin(own, piece[a[balance != 0]])


def _windings(triangles: Floats, shape: tuple[int, ...]) -> NDArray[np.int32]:
    triangles = triangles - _ASIDE
    low = np.ceil(triangles[..., :2].min(1)).astype(np.intp)
    spans = np.floor(triangles[..., :2].max(1)).astype(np.intp) + 1 - low
    steps = np.zeros(shape, np.int32)
    counts = spans.prod(1)
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _CHUNK)) + 1
    for batch in np.split(np.arange(len(counts)), cuts):
        rows, places = ranges(counts[batch])
        rows = batch[rows]
        rays = low[rows] + np.stack(np.divmod(places, spans[rows, 1]), 1)
        corners = triangles[rows, :, :2] - rays[:, None]
        u, v = np.roll(corners, -1, 1), np.roll(corners, -2, 1)
        weights = u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]
        hit = (weights > 0).all(1) | (weights < 0).all(1)
        weights = weights[hit]
        z = (weights * triangles[rows[hit], :, 2]).sum(1) / weights.sum(1)
        turns = np.sign(weights[:, 0]).astype(np.int32)
        np.add.at(steps, (*rays[hit].T, np.ceil(z).astype(np.intp)), turns)
    return steps.cumsum(2, np.int32)
