"""Products with a large matrix, such as a network's weights, as loops over its tiles."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd.compiler.graph import ZERO
from torchrbd.compiler.listing import Sum
from torchrbd.compiler.tracing.long_axes import long_axis, mapped
from torchrbd.compiler.tracing.memory import LARGE, Window
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.compiler.tracing.values import Nodes, each

_SMALLEST = 512
"""A smaller matrix is unrolled."""
_TILE_ROWS, _TILE_COLUMNS = 8, 8
_LOOPED_RESULT = 64
"""From this size on, what follows a product, such as an activation, is a loop too."""


def looped(r: Recording, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    """The product, or None if it is better unrolled."""
    if name in ("addmm", "addmv"):
        if (result := looped(r, name[3:], args[1:], {})) is None:
            return None
        return torch.add(kwargs.get("beta", 1) * args[0], result, alpha=kwargs.get("alpha", 1))
    if name not in ("mm", "mv", "bmm", "dot"):
        return None
    a, b = args
    if a.shape[-1] != b.shape[name == "bmm"] or (name == "bmm" and len(a) != len(b)):
        return None  # the unrolled rule explains
    if name == "dot":
        return None if long_axis(r, a) is None else (a * b).sum()
    if name == "bmm":
        if len(a) == 1:
            return None if (result := looped(r, "mm", (a[0], b[0]), {})) is None else result[None]
        return mapped(r, torch.mm, args) if 0 in (long_axis(r, a), long_axis(r, b)) else None
    if name == "mv":
        return None if (result := _matrices(r, a, b[:, None])) is None else result[:, 0]
    return _matrices(r, a, b)


def _matrices(r: Recording, a: Tensor, b: Tensor) -> Tensor | None:
    if long_axis(r, a) == 0 and not _is_weights(r, a):
        return mapped(r, lambda row: row @ b, [a])
    if long_axis(r, b) == 1 and not _is_weights(r, b):
        return mapped(r, lambda column: a @ column, [b.T]).T
    if _is_weights(r, b) and (not _is_weights(r, a) or len(a) <= b.shape[1]):
        return r.wrap(np.stack([_times(r, r.ids(b).T, x) for x in r.ids(a)]))
    if _is_weights(r, a):
        return r.wrap(np.stack([_times(r, r.ids(a), x) for x in r.ids(b).T], 1))
    return None


def _is_weights(r: Recording, x: Tensor) -> bool:
    """A sample's own matrix stays in registers, unless it is too large for that."""
    if not isinstance(x, Symbolic) or x.numel() < _SMALLEST or not x.is_floating_point():
        return False
    window = r.memory.window_of(r.ids(x))
    if window is None or window.row:
        return False
    is_narrow = min(x.shape) < _TILE_ROWS  # such as a cloud of points
    return (x.numel() > LARGE and not is_narrow) or (x.numel() <= LARGE and r.is_shared(window))


def _times(r: Recording, matrix: Nodes, vector: Nodes) -> Nodes:
    g, memory = r.graph, r.memory
    if not (window := memory.window_of(vector)) or not isinstance(g.nodes[window.array][0], Sum):
        vector = memory.copied(vector)  # every row reads it, and a local array is the quickest

    def terms(rows: range, columns: range) -> int:
        block = matrix[rows.start : rows.stop, columns.start : columns.stop]
        tiles = block.reshape(len(rows), rows.step, len(columns), columns.step).swapaxes(1, 2)
        pieces = vector[columns.start : columns.stop].reshape(len(columns), columns.step)

        def tile(i: int, strip: Nodes, j: int) -> list[int]:
            weights, x = (memory.nodes(memory.row(ids, j)) for ids in (strip, pieces))
            sums = np.array([g.total(row) for row in each(g.mul, weights, x).tolist()])
            return memory.terms(sums, Window(ZERO).moved(i, rows.step, None), rows.start)

        def strip(i: int) -> list[int]:
            return [memory.repeated(len(columns), partial(tile, i, memory.row(tiles, i)))]

        return memory.repeated(len(rows), strip)

    height, width = matrix.shape
    blocks = product(_tiles(height, _TILE_ROWS), _tiles(width, _TILE_COLUMNS))
    total = g.sum(height, [terms(*block) for block in blocks])
    return memory.view(total, (height,), int(height >= _LOOPED_RESULT))


def _tiles(size: int, tile: int) -> Iterator[range]:
    """The starts of whole tiles, and then of one for the rest."""
    whole = size - size % tile
    return (x for x in (range(0, whole, tile), range(whole, size, size - whole or 1)) if x)
