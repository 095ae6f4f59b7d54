"""Rules for ATen operations that write by an index, which may be computed.

Each place that a value could reach gets a select. An index out of range is clamped into it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.tracing.elementwise import less
from torchrbd.compiler.tracing.reductions import REDUCTIONS
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.compiler.tracing.values import NARROW, NO_OVERFLOW, Nodes, Rule, Unsupported, each

_NEUTRAL = {"sum": 0.0, "mean": 0.0, "prod": 1.0, "amax": -math.inf, "amin": math.inf}
_SYNONYMS = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


def is_computed(r: Recording, x: Tensor) -> bool:
    return isinstance(x, Symbolic) and r.known_values(r.ids(x)) is None


def _reach(g: Graph, index: int, size: int) -> list[tuple[int, int]]:
    """Each place that an index may name, with the flag that it does."""
    if (known := g.values[index]) is not None:
        return [(int(min(max(known, 0), size - 1)), ONE)]
    if size == 1:
        return [(0, ONE)]
    inner = [g.apply("eq", index, g.const(k)) for k in range(1, size - 1)]
    return [*enumerate([less(g, index, ONE), *inner, g.apply("le", g.const(size - 1), index)])]


def _combine(g: Graph, how: str | None, own: bool, old: int, writes: list[tuple[int, int]]) -> int:
    """What one place holds after its `(flag, value)` writes. Its `own` value may take part."""
    if how is None:
        return reduce(lambda value, write: g.select(write[0], write[1], value), writes, old)
    terms = [old] * own + [g.select(*write, g.const(_NEUTRAL[how])) for write in writes]
    result = int(REDUCTIONS["sum" if how == "mean" else how](g, np.array(terms)))
    count = g.total([ONE] * own + [flag for flag, _ in writes])
    if how == "mean":
        result = g.div(result, g.select(count, count, ONE))
    return result if own else g.select(count, result, old)


def _write(
    r: Recording, x: Tensor, places: Sequence[Nodes], values: Nodes, how: str | None, own: bool
) -> Tensor:
    """A copy of `x` with the `values`, whose coordinates along each axis are in `places`."""
    g, nodes, writes = r.graph, np.atleast_1d(r.nodes(x)).copy(), defaultdict(list)
    reach = cache(partial(_reach, g))
    for value, *indices in zip(*(y.ravel().tolist() for y in (values, *places)), strict=True):
        for choice in product(*map(reach, indices, nodes.shape)):
            place, flags = zip(*choice, strict=True)
            writes[place].append((reduce(g.mul, flags), value))
    for place, arrivals in writes.items():
        nodes[place] = _combine(g, how, own, int(nodes[place]), arrivals)
    result = r.wrap(nodes.reshape(x.shape), torch.int64 if x.dtype == torch.bool else x.dtype)
    if how and x.dtype in NARROW:
        raise Unsupported(NO_OVERFLOW)
    return x.clone().copy_(result)  # in the layout of `x`


def _scatter(
    r: Recording,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor | float,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    how = reduce and _SYNONYMS.get(reduce, reduce)
    if how == "mean" and not x.is_floating_point():
        raise Unsupported("a mean of integers has no rule")
    if how in ("amax", "amin") and not include_self:  # PyTorch counts ties with what is left out
        raise Unsupported("include_self=False has no rule; start from infinities")
    if not index.numel():
        return x.clone()
    indices = np.atleast_1d(r.nodes(index))
    places = list(each(r.graph.const, np.indices(indices.shape)))
    places[dim] = indices
    values = r.nodes(source if isinstance(source, Tensor) else x.new_full(indices.shape, source))
    return _write(
        r, x, places, np.atleast_1d(values)[tuple(map(slice, indices.shape))], how, include_self
    )


def _index_put(
    r: Recording,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    wraps: bool = True,
) -> Tensor:
    # PyTorch lays out the coordinates: it indexes a grid whose axes list the indices' nodes.
    g, key = r.graph, list[Any]()
    axes = [each(g.const, np.arange(size)) for size in x.shape or [1]]
    for index in indices:
        if index is None:
            key.append(slice(None))
        elif index.dtype in (torch.bool, torch.uint8):
            key += torch.from_numpy(r.nodes(index) != ZERO).nonzero(as_tuple=True)
        else:
            index = torch.where(index < 0, index + len(axes[len(key)]), index) if wraps else index
            axes[len(key)] = r.nodes(index).ravel().copy()
            key.append(torch.arange(index.numel()).reshape(index.shape))
    grid = torch.meshgrid(*map(torch.from_numpy, axes), indexing="ij")
    places = [axis[tuple(key)].numpy() for axis in grid]
    spread = np.broadcast_arrays(r.nodes(values), places[0])[0]
    return _write(r, x, places, spread, "sum" if accumulate else None, True)


def _along(x: Tensor, dim: int, index: Tensor) -> list[Tensor | None]:
    return [*[None] * (dim % max(x.dim(), 1)), index.reshape(-1)]


def _index_add(
    r: Recording, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1
) -> Tensor:
    scaled = source if alpha == 1 else source * source.new_full((), alpha)
    return _index_put(r, x, _along(x, dim, index), scaled, True, wraps=False)


def _index_copy(r: Recording, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _index_put(r, x, _along(x, dim, index), source, wraps=False)


def _index_fill(r: Recording, x: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    value = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    return _index_put(r, x, _along(x, dim, index), value)


def only_moves(r: Recording, name: str, args: Sequence[Any]) -> bool:
    """Whether a write is left to the rules for constant indices and for masks."""
    if name in ("index_add", "index_copy"):
        return args[0].dim() > 0 and not is_computed(r, args[2])
    if name != "index_put":
        return False
    computed = [x for x in args[1] if x is not None and is_computed(r, x)]
    is_masked = any(x.dtype in (torch.bool, torch.uint8) for x in computed)
    return is_masked or not (computed or any(args[3:]))


def assign(r: Recording, x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`. PyTorch would turn an index without dimensions into a Python number."""
    parts = list(key) if isinstance(key, tuple) else [key]
    for position, index in enumerate(parts):
        if _is_computed_number(r, index):
            dim = axis_of(x, parts, position)
            size, filled = x.shape[dim], x.clone()
            for k in range(size):
                assign(r, filled, (*parts[:position], k, *parts[position + 1 :]), value)
            place = torch.where(index < 0, index + size, index).clamp(0, size - 1)
            chosen = (torch.arange(size) == place).reshape(size, *[1] * (x.dim() - dim - 1))
            x.copy_(torch.where(chosen, filled, x))
            return
    x[key] = value


def _is_computed_number(r: Recording, index: Any) -> bool:
    is_whole = isinstance(index, Symbolic) and index.dtype in (torch.int32, torch.int64)
    with r.paused():
        return is_whole and not index.dim() and is_computed(r, index)


def axis_of(x: Tensor, parts: Sequence[Any], position: int) -> int:
    def width(part: Any) -> int:
        if part is None or part is Ellipsis or isinstance(part, slice):
            return isinstance(part, slice)
        index = torch.as_tensor(part)
        return index.dim() if index.dtype in (torch.bool, torch.uint8) else 1

    if any(part is Ellipsis for part in parts[:position]):
        return x.dim() - sum(map(width, parts[position:]))
    return sum(map(width, parts[:position]))


SCATTERS: dict[str, Rule] = {
    "scatter": _scatter,
    "scatter_reduce": _scatter,
    "scatter_add": partial(_scatter, reduce="sum"),
    "index_put": _index_put,
    "index_add": _index_add,
    "index_copy": _index_copy,
    "index_fill": _index_fill,
}
