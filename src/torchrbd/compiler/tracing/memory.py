"""Tensors that stay in memory while they are traced.

A symbolic tensor holds an *id* for each element. A small id is a node. A large one names a place
in a *window* on an array, and becomes a node only when arithmetic needs it. So a view of a table
with a million entries adds nothing to the graph.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from torchrbd.compiler.graph import ZERO, Graph
from torchrbd.compiler.listing import Access, Extent, Length, Stride
from torchrbd.compiler.tracing.counted_loop import counted_loop
from torchrbd.compiler.tracing.values import Nodes, Unsupported, each

LARGE = 4096
"""A tensor with more entries is never taken apart into scalars, if loops can do the work."""
MAX_ENTRIES = 2**30
_SHIFT, _PLACE = 32, 2**32 - 1
_MOST_CHOICES, _MOST_SELECTS = 16, 256


class Window(NamedTuple):
    """An array, read from an offset that is the sum of `indices` times `strides`.

    `row` is the number of entries that one step of a loop takes or gives, or 0 if no loop does.
    """

    array: int
    row: int = 0
    indices: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    bounds: tuple[int | None, ...] = ()

    def access(self, offset: int) -> Access:
        return Access(offset, self.strides, self.bounds)

    def moved(self, index: int, stride: int, bound: int | None) -> "Window":
        stride = stride if abs(stride) <= 1 else Stride(stride)
        indices, strides = (*self.indices, index), (*self.strides, stride)
        return Window(self.array, self.row, indices, strides, (*self.bounds, bound))


class Memory:
    """The windows of one trace."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._windows = [Window(ZERO)]  # an id without a window is a node

    @property
    def is_used(self) -> bool:
        return len(self._windows) > 1

    def view(self, array: int, shape: Sequence[int], row: int = 0) -> Nodes:
        """The ids of a whole array."""
        if (size := math.prod(shape)) > MAX_ENTRIES:
            raise Unsupported(f"it has {size:,} entries, and the limit is {MAX_ENTRIES:,}")
        first = self._first_id(Window(array, row))
        return np.arange(first, first + size, dtype=np.int64).reshape(shape)

    def _first_id(self, window: Window) -> int:
        self._windows.append(window)
        return len(self._windows) - 1 << _SHIFT

    def places(self, ids: Nodes) -> Nodes:
        """Ids without their windows, whose numbers depend on the order of tracing."""
        return np.asarray(ids & _PLACE)

    def window_of(self, ids: Nodes) -> Window | None:
        """The window in which all of `ids` lie, if there is one."""
        if not ids.size or not (number := int(ids.flat[0]) >> _SHIFT):
            return None
        is_whole = ids.min() >> _SHIFT == ids.max() >> _SHIFT
        return self._windows[number] if is_whole else None

    def nodes(self, ids: Nodes) -> Nodes:
        return each(self._node, ids) if self.is_used and (ids > _PLACE).any() else ids

    def _node(self, id: int) -> int:
        if id <= _PLACE:
            return id
        g, window, offset = self.graph, self._windows[id >> _SHIFT], id & _PLACE
        if g.nodes[window.array][0] == "array" and not window.indices:
            return g.input(g.nodes[window.array][1], offset)
        return g.load(window.array, window.access(offset), *window.indices)

    def detached(self, ids: Nodes) -> Nodes:
        g = self.graph
        if (window := self.window_of(ids)) and (ids.size > LARGE or window.row):
            first = self._first_id(window._replace(array=g.apply("detach", window.array)))
            return np.asarray(ids & _PLACE | first)
        return each(partial(g.apply, "detach"), self.nodes(ids))

    def long_axis(self, ids: Nodes) -> int | None:
        """The axis along which a loop should walk, so that the code does not grow with it."""
        if ids.size < 2:
            return None
        window = self._windows[(first := int(ids.flat[0])) >> _SHIFT]
        if window.row or (first > _PLACE and ids.size > LARGE):
            seconds = (
                np.take(ids, 1, k).flat[0] if n > 1 else first for k, n in enumerate(ids.shape)
            )
            steps = [abs(int(second) - first) for second in seconds]
            step, axis = max((step * (step < MAX_ENTRIES), k) for k, step in enumerate(steps))
            if step >= (1 if ids.size > LARGE else window.row) and _steps(ids, [axis]):
                return axis
        return None

    def row(self, ids: Nodes, counter: int) -> Nodes:
        """`ids[counter]`, for the counter of a loop."""
        return self._indexed(ids, [np.array(counter)], [None])

    def look_up(self, ids: Nodes, indices: Sequence[Nodes]) -> Nodes:
        """`ids[i, j, ...]` with clamped indices, which broadcast with the axes that are left."""
        sizes = ids.shape[: len(indices)]
        if 0 in sizes:
            raise IndexError("cannot look up in an empty tensor")
        if math.prod(sizes) <= _MOST_CHOICES and ids.size <= _MOST_SELECTS:
            return self._chosen(self.nodes(ids), indices)
        return self._indexed(ids, indices, [Extent(size) for size in sizes])

    def _chosen(self, nodes: Nodes, indices: Sequence[Nodes]) -> Nodes:
        if not indices:
            return nodes
        g, (first, *others) = self.graph, (self._chosen(np.asarray(x), indices[1:]) for x in nodes)
        chosen = np.broadcast_arrays(first, indices[0])[0].copy()
        for k, other in enumerate(others, 1):
            reaches = each(partial(g.apply, "le", g.const(k)), indices[0])
            chosen = each(g.select, reaches, other, chosen)
        return chosen

    def _indexed(self, ids: Nodes, indices: Sequence[Nodes], bounds: Sequence[int | None]) -> Nodes:
        count = len(indices)
        if not (steps := _steps(ids, range(count))):
            return self._indexed(self.copied(ids), indices, bounds)
        first = np.asarray(ids[(0,) * count])

        def first_id(number: int, *pairs: int) -> int:
            window = self._windows[number]
            for step, index, bound in zip(pairs[:count], pairs[count:], bounds, strict=True):
                window = window.moved(index, step, bound) if step else window
            return number and self._first_id(window)

        windows = each(first_id, *map(_collapsed, (first >> _SHIFT, *steps)), *indices)
        return np.asarray(windows | first & _PLACE)

    def copied(self, ids: Nodes) -> Nodes:
        """The same values in a new array."""
        return self.view(self.new_array(ids), ids.shape)

    def array(self, ids: Nodes) -> int:
        """An array that holds exactly `ids`."""
        if (window := self.window_of(ids)) and not window.indices:
            is_whole = self.graph.size(window.array) == ids.size
            if is_whole and np.array_equal(ids.ravel() & _PLACE, np.arange(ids.size)):
                return window.array
        return self.new_array(ids)

    def new_array(self, ids: Nodes) -> int:
        return self.graph.sum(Extent(ids.size), self.terms(ids, Window(ZERO)))

    def terms(self, ids: Nodes, to: Window, offset: int = 0) -> list[int]:
        """The terms that write `ids` into a window in row-major order, from `offset` on."""
        return self._terms(ids, np.arange(offset, offset + ids.size).reshape(ids.shape), to)

    def _terms(self, ids: Nodes, places: Nodes, to: Window) -> list[int]:
        g = self.graph
        if (axis := self.long_axis(ids)) is None:
            pairs = zip(self.nodes(ids).ravel().tolist(), places.ravel().tolist(), strict=True)
            return [g.put(node, to.access(place), *to.indices) for node, place in pairs]
        ids, places = np.moveaxis(ids, axis, 0), np.moveaxis(places, axis, 0)
        stride = int(places[1].flat[0] - places[0].flat[0])

        def copy_row(counter: int) -> list[int]:
            row = to.moved(counter, stride, None)
            return self._terms(self.row(ids, counter), np.asarray(places[0]), row)

        return [self.repeated(Length(len(ids)), copy_row)]

    def repeated(self, length: int, terms: Callable[[int], list[int]]) -> int:
        """One term for the `terms(counter)` of all iterations."""
        return counted_loop(self.graph, length, None, [], lambda k, _: ([], [terms(k)]))[0]


def _steps(ids: Nodes, axes: Sequence[int]) -> list[Nodes] | None:
    """For each element of the other axes, how far a step along each of `axes` moves in its window.

    None unless all steps are alike. A node must stay the same.
    """
    steps, ids = list[Nodes](), np.moveaxis(ids, axes, range(len(axes)))
    first = np.asarray(ids[(0,) * len(axes)])
    expected: Any = first
    for k, size in reversed(list(enumerate(ids.shape[: len(axes)]))):
        unit = tuple(int(j == k and size > 1) for j in range(len(axes)))
        steps.insert(0, step := np.asarray(ids[unit] - first))
        if (np.abs(step) >= np.where(first > _PLACE, MAX_ENTRIES, 1)).any():
            return None
        counts = np.arange(size).reshape(-1, *[1] * np.ndim(expected))
        expected = expected + counts * _collapsed(step)
    return steps if np.array_equal(ids, expected) else None


def _collapsed(values: Nodes) -> Nodes:
    """One number, if all are equal."""
    is_uniform = values.size and (values == values.flat[0]).all()
    return np.asarray(values.flat[0]) if is_uniform else values
