"""Lists whose length differs by sample, as arrays and guarded loops. See `control.py`."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from torchrbd.compiler.graph import ZERO
from torchrbd.compiler.listing import Access, Length
from torchrbd.compiler.tracing.counted_loop import Step, counted_loop
from torchrbd.compiler.tracing.elementwise import truth
from torchrbd.compiler.tracing.symbolic import Recording
from torchrbd.control import Search, Tensors, Terms

_NEXT = Access(0, (1,), (None,))
_MOST_UNROLLED = 512
"""Up to here the tests of `is_near` come before the loop, where each takes a third of the time."""


def table(r: Recording, x: Tensor) -> Tensor:
    with r.paused():
        return r.wrap(r.memory.view(r.graph.table(r.nodes(x).ravel().tolist()), x.shape))


def mapped(r: Recording, count: Tensor, function: Callable[..., Tensors], xs: Tensors) -> Tensors:
    g, capacity, ys = r.graph, len(xs[0]), list[Tensor]()

    def terms(counter: int, rows: Tensors) -> list[list[int]]:
        ys[:] = function(*rows)
        return [_puts(r, y, range(y.numel()), counter, y.numel(), None) for y in ys]

    found = _over_rows(r, count, xs, terms)
    with r.paused():
        shapes = [(capacity, *y.shape[1:]) for y in ys]
        pairs = zip(found, shapes, strict=True)
        return [r.wrap(r.memory.view(g.sum(math.prod(shape), [x]), shape)) for x, shape in pairs]


def added_up(r: Recording, size: int, terms: Sequence[Terms]) -> Tensor:
    """Entries that nothing is added to stay constant zeros, so that a sparse matrix stays one."""
    g, reached = r.graph, dict[int, int]()

    def puts(x: Terms, counter: int, rows: Tensors) -> list[list[int]]:
        values = x.function(*rows)
        with r.paused():
            pairs = zip(r.nodes(values).ravel().tolist(), x.places.ravel().tolist(), strict=True)
            kept = [(node, place) for node, place in pairs if node != ZERO]
        return [[g.put(node, Access(reached.setdefault(k, len(reached)))) for node, k in kept]]

    loops = [_over_rows(r, x.used, x.xs, partial(puts, x))[0] for x in terms]
    array, totals = g.sum(len(reached), loops), np.full((size, 1), ZERO)
    for place, entry in reached.items():
        totals[place] = g.load(array, Access(entry))
    with r.paused():
        return r.wrap(totals)


def collect(
    r: Recording, searches: Sequence[Search], capacities: Sequence[int]
) -> list[tuple[Tensor, Tensor]]:
    g, collector = r.graph, _Collector(r, capacities)
    for search in searches:
        collector.run(search)
    shape = (sum(capacities), collector.width, 1)
    records = r.memory.view(g.sum(math.prod(shape), collector.records), shape)
    counts = g.sum(len(capacities), collector.counts)
    with r.paused():
        return [
            (r.wrap(rows), r.wrap([g.apply("detach", g.load(counts, Access(k)))]))
            for k, rows in enumerate(np.split(records, np.cumsum(capacities)[:-1]))
        ]


class _Collector:
    """One loop for each search. It carries the list that a sample last added to, and its count."""

    def __init__(self, r: Recording, capacities: Sequence[int]) -> None:
        self._r, self._capacities, self.width = r, np.array(capacities), 0
        self.records: list[int] = []
        self.counts: list[int] = []

    def run(self, search: Search) -> None:
        r, g, lists = self._r, self._r.graph, search.lists
        ends = np.cumsum(self._capacities)
        columns = (lists, (ends - self._capacities)[lists], ends[lists])
        tables = [g.table(list(map(g.const, x))) for x in columns]
        before = g.sum(len(ends), self.counts)
        of_list = Access(0, (1,), (len(ends),))

        def numbered(*nodes: int) -> Tensor:
            with r.paused():
                return r.wrap([[g.add(x, g.const(search.numbers.start))] for x in nodes])

        near = None
        if len(lists) <= _MOST_UNROLLED:
            near = g.table(_flag(r, search.is_near(numbered(*map(g.const, range(len(lists)))))))

        def candidate(counter: int, carries: list[int]) -> Step:
            def examine(_: int, given: list[int]) -> Step:
                which, start, end = (g.load(x, _NEXT, counter) for x in tables)
                is_same = g.apply("eq", which, given[0])
                count = g.select(is_same, given[1], g.load(before, of_list, which))
                last, terms = self._append(*search.records(numbered(counter)), count, start, end)
                return [which, last], [terms, [g.put(g.sub(last, count), of_list, which)]]

            if near is None:
                (is_near,) = _flag(r, search.is_near(numbered(counter)))
            else:
                is_near = g.load(near, _NEXT, counter)
            *nexts, records, counts = counted_loop(g, 1, is_near, carries, examine)
            return nexts, [[records], [counts]]

        *_, records, counts = counted_loop(
            g, Length(len(lists)), None, [g.const(-1), ZERO], candidate
        )
        self.records.append(records)
        self.counts.append(counts)

    def _append(
        self, flags: Tensor, records: Tensor, count: int, start: int, end: int
    ) -> tuple[int, list[int]]:
        r, g, terms = self._r, self._r.graph, []
        self.width, rows = records.shape[2], int(self._capacities.sum())
        for flag, record in zip(_flag(r, flags), records[0], strict=True):
            row = g.add(start, count)
            puts = _puts(r, record, range(self.width), row, self.width, rows)
            is_kept = g.select(g.apply("lt", row, end), flag, ZERO)
            terms += counted_loop(g, 1, is_kept, [], lambda *_, puts=puts: ([], [puts]))
            count = g.add(count, flag)
        return count, terms


def _over_rows(
    r: Recording,
    count: Tensor | None,
    xs: Tensors,
    terms: Callable[[int, Tensors], list[list[int]]],
) -> list[int]:
    with r.paused():
        guard, lists = int(r.nodes(count).item()), [r.ids(x) for x in xs]

    def body(counter: int, _: list[int]) -> Step:
        with r.paused():
            rows = [r.wrap(r.memory.row(ids, counter)[None]) for ids in lists]
        return [], terms(counter, rows)

    return counted_loop(r.graph, Length(len(xs[0])), guard, [], body)


def _puts(
    r: Recording, x: Tensor, places: Sequence[int], row: int, stride: int, bound: int | None
) -> list[int]:
    with r.paused():
        pairs = zip(r.nodes(x).ravel().tolist(), places, strict=True)
    return [r.graph.put(y, Access(k, (stride,), (bound,)), row) for y, k in pairs if y != ZERO]


def _flag(r: Recording, flags: Tensor) -> list[int]:
    with r.paused():
        return [truth(r.graph, x) for x in r.nodes(flags).ravel().tolist()]
