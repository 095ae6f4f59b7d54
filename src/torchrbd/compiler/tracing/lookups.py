"""Rules for ATen operations that read by a computed index. An index out of range is clamped."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torchrbd.compiler.graph import ONE, ZERO
from torchrbd.compiler.tracing.elementwise import is_number, less
from torchrbd.compiler.tracing.scatter import axis_of, is_computed
from torchrbd.compiler.tracing.symbolic import Recording
from torchrbd.compiler.tracing.values import Nodes, Rule, Unsupported, each

_BILINEAR, _NEAREST = 0, 1
_ZEROS, _BORDER, _REFLECTION = 0, 1, 2


def get_item(x: Tensor, key: Any, is_computed: Callable[[Any], bool]) -> Tensor:
    """`x[key]`. PyTorch would turn an index without dimensions into a Python number."""
    parts = list(key) if isinstance(key, tuple) else [key]
    numbers = [k for k, part in enumerate(parts) if is_computed(part) and not part.dim()]
    if not numbers:
        return x[key]
    moved = x.movedim([axis_of(x, parts, k) for k in numbers], list(range(len(numbers))))
    chosen = moved[tuple(parts[k][None] for k in numbers)].squeeze(0)
    return chosen[tuple(part for k, part in enumerate(parts) if k not in numbers)]


def _look_up(r: Recording, ids: Nodes, indices: Sequence[Nodes]) -> Nodes:
    g = r.graph
    for index, size in zip(indices, ids.shape, strict=False):
        if size > r.exact_integers:
            raise Unsupported(f"a float32 kernel counts to 2²⁴, and an axis has {size:,} entries")
        for value in (g.values[node] for node in index.flat):
            if value is not None and not 0 <= value < size:
                raise IndexError(f"index {value:.0f} is out of range for an axis of size {size}")
    found = r.memory.look_up(ids, indices)
    for index in indices if r.has_inexact_integers else ():
        is_known = each(partial(is_number, g), index)
        found = each(g.select, is_known, r.memory.nodes(found), np.array(g.const(np.nan)))
    return found


def _along(r: Recording, ids: Nodes, axes: Sequence[int], indices: Sequence[Nodes]) -> Nodes:
    """Index some axes together. The indices' own axes come first in the result."""
    rest = (..., *[None] * (ids.ndim - len(axes)))
    moved = np.moveaxis(ids, axes, range(len(axes)))
    return _look_up(r, moved, [index[rest] for index in np.broadcast_arrays(*indices)])


def _wrapped(r: Recording, index: Tensor, size: int) -> Nodes:
    g, length = r.graph, r.graph.const(size)
    return each(lambda k: g.select(less(g, k, ZERO), g.add(k, length), k), r.nodes(index))


def _index(r: Recording, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    if any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices):
        raise Unsupported("a mask beside a computed value has no rule; use torch.where")
    given = {k: _wrapped(r, i, x.shape[k]) for k, i in enumerate(indices) if i is not None}
    axes, ids = list(given), _along(r, r.ids(x), list(given), list(given.values()))
    if axes[-1] - axes[0] < len(axes):  # neighbours are replaced where they stand
        own = range(ids.ndim - x.dim() + len(axes))
        ids = np.moveaxis(ids, own, [axes[0] + k for k in own])
    return r.wrap(ids, x.dtype)


def _index_select(r: Recording, x: Tensor, dim: int, index: Tensor) -> Tensor:
    ids = _along(r, np.atleast_1d(r.ids(x)), [dim], [r.nodes(index).ravel()])
    return r.wrap(np.moveaxis(ids, 0, dim) if x.dim() else ids[0], x.dtype)


def _gather(r: Recording, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    ids, places = (np.moveaxis(np.atleast_1d(y), dim, 0) for y in (r.ids(x), r.nodes(index)))
    if ids.ndim != places.ndim or np.greater(places.shape[1:], ids.shape[1:]).any():
        raise ValueError(f"an index of shape {index.shape} does not fit a tensor of {x.shape}")
    found = _look_up(r, ids[(slice(None), *map(slice, places.shape[1:]))], [places])
    return r.wrap(np.moveaxis(found, 0, dim).reshape(index.shape), x.dtype)


def _embedding(r: Recording, table: Tensor, index: Tensor, padding: int = -1, *_: bool) -> Tensor:
    if padding >= 0 or any(_):
        raise Unsupported("padding_idx, scale_grad_by_freq and sparse have no rule")
    return r.wrap(_along(r, r.ids(table), [0], [r.nodes(index)]), table.dtype)


def _searchsorted(
    r: Recording,
    edges: Tensor,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search, which sets one bit of the answer in each step."""
    g, size, nodes = r.graph, edges.shape[-1], r.nodes(values)
    if edges.dim() > 1 and edges.shape[:-1] != nodes.shape[:-1]:
        raise ValueError(f"cannot search {tuple(edges.shape)} for values of shape {nodes.shape}")
    ids = r.ids(edges if sorter is None else edges.gather(-1, sorter))
    ids = np.moveaxis(ids, -1, 0)[..., None] if edges.dim() > 1 else ids

    def advance(step: int, count: int, edge: int, value: int) -> int:
        stops = g.apply("lt" if right or side == "right" else "le", value, edge)
        further = g.add(count, g.const(step))
        return g.select(g.select(stops, ONE, less(g, g.const(size), further)), count, further)

    counts = np.full(nodes.shape, ZERO)
    for step in (1 << bit for bit in reversed(range(size.bit_length()))):
        probes = each(partial(g.add, g.const(step - 1)), counts)
        counts = each(
            partial(advance, step), counts, r.memory.nodes(_look_up(r, ids, [probes])), nodes
        )
    return r.wrap(counts, torch.int32 if out_int32 else torch.int64)


def _grid_sample(
    r: Recording, table: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> Tensor:
    if mode not in (_BILINEAR, _NEAREST):
        raise Unsupported("bicubic interpolation has no rule")
    if grid.shape[-1] != table.dim() - 2 or len(grid) != len(table):
        raise ValueError(f"a grid of shape {grid.shape} does not fit a table of {table.shape}")
    # For each axis, the one or two entries that count, and their weights.
    neighbours = []
    for x, size in zip(grid.unbind(-1)[::-1], table.shape[2:], strict=True):
        x = _in_entries(x, size, padding, align_corners)
        low = x.round() if mode == _NEAREST else x.floor()
        pairs = [(low, torch.ones_like(x))] if mode else [(low, low + 1 - x), (low + 1, x - low)]
        neighbours.append([(k, weight, (k >= 0) & (k < size)) for k, weight in pairs])

    # As (*axes, batch, channels, *points), against which the indices broadcast.
    ids = np.moveaxis(r.ids(table), (0, 1), (-2, -1))[(..., *[None] * (grid.dim() - 2))]
    total = grid.new_zeros(())
    for corner in product(*neighbours):
        places, weights, inside = zip(*corner, strict=True)
        indices = [r.nodes(k.unsqueeze(1)) for k in places]
        values = r.wrap(r.memory.look_up(ids, indices))
        weight, counts = (reduce(torch.mul, x).unsqueeze(1) for x in (weights, inside))
        total = total + torch.where(counts, values, 0.0) * torch.where(counts, weight, 0.0)
    return total


def _in_entries(x: Tensor, size: int, padding: int, align_corners: bool) -> Tensor:
    """From `grid_sample`'s range of -1 to 1."""
    x = (x + 1) / 2 * (size - 1) if align_corners else ((x + 1) * size - 1) / 2
    first, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding == _REFLECTION and span:
        distance = torch.where(x < first, first - x, x - first)
        rest, is_even = distance.fmod(span), (distance / span).floor().fmod(2) == 0
        x = first + torch.where(is_even, rest, span - rest)
    return x if padding == _ZEROS else functional.hardtanh(x, 0.0, size - 1)


_BY_INDEX: dict[str, Rule] = {
    "index": _index,
    "index_select": _index_select,
    "gather": _gather,
    "embedding": _embedding,
    "take": lambda r, x, index: _index(r, x.reshape(-1), [index]),
}
_BY_VALUE: dict[str, Rule] = {
    "searchsorted": _searchsorted,
    "bucketize": lambda r, values, edges, **options: _searchsorted(r, edges, values, **options),
    "grid_sampler_2d": _grid_sample,
    "grid_sampler_3d": _grid_sample,
}


def rule_for(r: Recording, name: str, args: Sequence[Any]) -> Rule | None:
    """None also where the indices are known, so that PyTorch itself can move the entries."""
    if name not in _BY_INDEX:
        return _BY_VALUE.get(name)
    indices = [x for x in (args[1] if name == "index" else args[1:3]) if isinstance(x, Tensor)]
    if any(x.is_floating_point() for x in indices):
        raise IndexError("an index must be an integer; convert it with .long()")
    is_known = not any(is_computed(r, x) and x.dtype != torch.bool for x in indices)
    return None if is_known and name in ("index", "index_select", "gather") else _BY_INDEX[name]
