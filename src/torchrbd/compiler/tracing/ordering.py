"""Rules for ATen operations that order elements, and return values with their indices.

Values pass through selects, so each gradient goes to the element that its index names.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.tracing.elementwise import is_number, less
from torchrbd.compiler.tracing.reductions import sharing_gradient
from torchrbd.compiler.tracing.symbolic import Recording
from torchrbd.compiler.tracing.values import Rule

Entry = tuple[int, int]
"""The nodes of a value and of its index."""
Pair = tuple[Tensor, Tensor]


def _choose(g: Graph, condition: int, yes: Entry, no: Entry) -> Entry:
    return g.select(condition, yes[0], no[0]), g.select(condition, yes[1], no[1])


def _along(
    r: Recording, pick: Callable[[list[Entry]], list[Entry]], x: Tensor, dim: int, count: int
) -> Pair:
    """Replace each row along `dim` by the first `count` entries that `pick` makes of it."""
    rows = np.moveaxis(np.atleast_1d(r.nodes(x)), dim, -1)
    picked = np.empty((2, *rows.shape[:-1], count), np.int64)
    for place in np.ndindex(rows.shape[:-1] if count else 0):
        row = [(node, r.graph.const(k)) for k, node in enumerate(rows[place].tolist())]
        picked[(slice(None), *place)] = np.transpose(pick(row)[:count])
    values, indices = (np.moveaxis(part, -1, dim) if x.dim() else part[0] for part in picked)
    return r.wrap(values, x.dtype), r.wrap(indices, torch.int64)


def _reduce(
    r: Recording, pick: Callable[[list[Entry]], list[Entry]], x: Tensor, dim: int, keepdim: bool
) -> Pair:
    values, indices = _along(r, pick, x, dim, 1)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _records(g: Graph, largest: bool, row: list[Entry], latest: bool = False) -> list[Entry]:
    """The extreme so far. NaN beats all; of equals the first wins, or the `latest`."""
    records = row[:1]
    for entry in row[1:]:
        best, new = records[-1][0], entry[0]
        low, high = (new, best) if largest else (best, new)
        if latest:
            stays = g.select(is_number(g, best), less(g, low, high), is_number(g, new))
        else:
            stays = g.select(is_number(g, best), g.apply("le", low, high), ONE)
        records.append(_choose(g, stays, records[-1], entry))
    return records


def _extreme(largest: bool, r: Recording, x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    return _reduce(r, lambda row: _records(r.graph, largest, row)[-1:], x, dim, keepdim)


def _running_extreme(largest: bool, r: Recording, x: Tensor, dim: int) -> Pair:
    return _along(r, partial(_records, r.graph, largest, latest=True), x, dim, _length(x, dim))


def _index_of_extreme(
    largest: bool, r: Recording, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor:
    if dim is None:
        return _extreme(largest, r, x.reshape(-1), 0)[1].reshape([1] * x.dim() * keepdim)
    return _extreme(largest, r, x, dim, keepdim)[1]


def _merge_exchanges(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's sorting network."""
    strides = [1 << k for k in reversed(range((size - 1).bit_length()))]
    for p in strides:
        for gap, bit in [(p, 0), *((q - p, p) for q in strides if q > p)]:
            yield from ((i, i + gap) for i in range(size - gap) if i & p == bit)


def _sorted(g: Graph, descending: bool, count: int, row: list[Entry]) -> list[Entry]:
    """A stable sort of at least the first `count` places. NaN is larger than any number."""
    row, network = list(row), list(_merge_exchanges(len(row)))
    if count * (len(row) - (count + 1) / 2) < len(network):
        network = [(i, j) for i in range(count) for j in range(i + 1, len(row))]
    for i, j in network:
        first, second = row[i], row[j]
        a, b = (second[0], first[0]) if descending else (first[0], second[0])
        alike = g.apply("eq", is_number(g, a), is_number(g, b))
        swap = g.select(alike, less(g, second[1], first[1]), is_number(g, b))
        swap = g.select(less(g, b, a), ONE, g.select(less(g, a, b), ZERO, swap))
        row[i], row[j] = _choose(g, swap, second, first), _choose(g, swap, first, second)
    return row


def _length(x: Tensor, dim: int) -> int:
    return x.shape[dim] if x.dim() else 1


def _topk(
    r: Recording, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Pair:
    return _along(r, partial(_sorted, r.graph, largest, k), x, dim, k)


def _sort(
    r: Recording, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> Pair:
    return _topk(r, x, _length(x, dim), dim, descending)


def _kthvalue(r: Recording, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    return _reduce(r, lambda row: _sorted(r.graph, False, k, row)[k - 1 :], x, dim, keepdim)


def _middle(g: Graph, row: list[Entry]) -> list[Entry]:
    """The lower median, or the first NaN."""
    count = (len(row) + 1) // 2
    middle = _sorted(g, False, count, row)[count - 1]
    for entry in reversed(row):
        middle = _choose(g, is_number(g, entry[0]), middle, entry)
    return [middle]


def _median(
    r: Recording, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | Pair:
    if dim is not None:
        return _reduce(r, partial(_middle, r.graph), x, dim, keepdim)
    if not x.numel():
        return x.new_full((), torch.nan)
    value = int(r.nodes(_reduce(r, partial(_middle, r.graph), x.reshape(-1), 0, False)[0]))
    return r.wrap(sharing_gradient(r.graph, value, r.nodes(x).ravel().tolist()), x.dtype)


ORDERING: dict[str, Rule] = {
    "max.dim": partial(_extreme, True),
    "min.dim": partial(_extreme, False),
    "argmax": partial(_index_of_extreme, True),
    "argmin": partial(_index_of_extreme, False),
    "cummax": partial(_running_extreme, True),
    "cummin": partial(_running_extreme, False),
    "sort": _sort,
    "topk": _topk,
    "kthvalue": _kthvalue,
    "median": _median,
}
