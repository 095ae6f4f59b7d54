"""Loops and branches for algorithms: Python's on the torch backend, and real ones in a kernel.

Tensors have their samples last. What a body returns has the shapes of what it is given, except
that a sample axis of length 1 may grow.

A *list* has room for some rows `(capacity, ..., B)`, of which each sample uses its first `count`.
A kernel's time depends on the count. Its code depends on neither the count nor the capacity.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.torch_modes import is_concrete

Tensors = Sequence[Tensor]
_MOST_UNROLLED = 8
"""A `while_loop` this short runs every iteration where its condition's value cannot be read."""


class Search(NamedTuple):
    """Candidates with the `numbers` in a range, each of which may add records to one of `lists`.

    Candidates of one list are neighbours. The functions take numbers as reals `(n, 1)`. `is_near`
    gives quick flags `(n, B)`, and for those that pass `records` gives flags `(n, p, B)` and the
    `p` records `(n, p, width, B)` that they are for.
    """

    numbers: range
    lists: NDArray[np.int64]
    is_near: Callable[[Tensor], Tensor]
    records: Callable[[Tensor], tuple[Tensor, Tensor]]


class Terms(NamedTuple):
    """`function(*xs)` gives `(rows, k, B)` for the rows of a list, to be added at `places`.

    `used` counts the rows, and `places` is `(1, k)`. If `used` is None, all rows take part, and
    `places` may be `(rows, k)`.
    """

    used: Tensor | None
    function: Callable[..., Tensor]
    xs: Tensors
    places: NDArray[np.int64]


class Control:
    """What each construct means. The tracer has a subclass that records them instead."""

    can_skip = False
    """Whether `when` saves any work."""

    def fold(
        self, body: Callable[[Tensors, Tensors], Tensors], values: Tensors, xs: Tensors
    ) -> Tensors:
        """`values = body(values, rows)`, for the rows of `xs` along dimension 0."""
        for rows in zip(*xs, strict=True):
            values = body(values, rows)
        return values

    def scan(
        self,
        body: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]],
        values: Tensors,
        xs: Tensors,
    ) -> tuple[Tensors, Tensors]:
        """`fold`, where `values, ys = body(values, rows)`. It also gives the `ys`, stacked."""
        steps = []
        for rows in zip(*xs, strict=True):
            values, ys = body(values, rows)
            steps.append(ys)
        return values, [torch.stack(torch.broadcast_tensors(*y)) for y in zip(*steps, strict=True)]

    def repeat(self, count: int, body: Callable[[Tensors], Tensors], values: Tensors) -> Tensors:
        """`values = body(values)`, `count` times."""
        for _ in range(count):
            values = body(values)
        return values

    def for_each(self, function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
        """`function(*xs)`, where rows do not mix, so that a kernel needs the code for only one."""
        return function(*xs)

    def when(self, flag: Tensor, body: Callable[[Tensors], Tensors], values: Tensors) -> Tensors:
        """`body(values)` for the samples whose real `flag (B,)` is positive, else `values`.

        A kernel skips the body where no sample of a block needs it.
        """
        return _where(flag > 0, body(values), values)

    def while_loop(
        self,
        condition: Callable[[Tensors], Tensor],
        body: Callable[[Tensors], Tensors],
        values: Tensors,
        max_iterations: int,
    ) -> Tensors:
        """`values = body(values)` for each sample while its `condition(values)` holds.

        The condition is `(B,)`. Within `for_each` it may have a row for each of its rows.
        """
        active = condition(values)
        can_stop = max_iterations > _MOST_UNROLLED or _is_readable(active)
        for _ in range(max_iterations):
            if can_stop and not any_sample(active):
                break
            values = _where(active, body(values), values)
            active = active & condition(values)
        return values

    def linearise(self, function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
        """`function(x)` as `(m, B)`, and its Jacobian `(m, n, B)` at `x (n, B)`, row by row."""
        samples = function(x).shape[-1]  # each needs an `x` of its own, or their rows would add up
        y, pull_back = torch.func.vjp(function, x.expand(-1, samples))[:2]
        seeds = torch.eye(len(y), dtype=y.dtype, device=y.device)[..., None]
        return y, torch.stack([pull_back(seed.expand_as(y))[0] for seed in seeds])

    def table(self, x: Tensor) -> Tensor:
        """`x`, which a kernel keeps in memory to look up in. Constants cost it nothing."""
        return x

    def collect(
        self, like: Tensor, searches: Sequence[Search], capacities: Sequence[int]
    ) -> list[tuple[Tensor, Tensor]]:
        """Each list's records in the order found, zero after them, and their number `(B,)`.

        Records beyond a list's capacity are counted, but not kept.
        """
        found: list[list[tuple[Tensor, Tensor]]] = [[] for _ in capacities]
        for search in searches:
            span = search.numbers.start, search.numbers.stop
            numbers = torch.arange(*span, dtype=like.dtype, device=like.device)[:, None]
            flags, records = search.records(numbers)
            flags = (flags & search.is_near(numbers)[:, None])[:, :, None]
            flags, records = torch.broadcast_tensors(flags, records, like[:1])[:2]
            for k, start, size in zip(*np.unique(search.lists, True, False, True), strict=True):
                found[k].append((flags[start:][:size, :, :1], records[start:][:size]))
        return [_compacted(x, capacity) for x, capacity in zip(found, capacities, strict=True)]

    def map_list(
        self, count: Tensor | None, function: Callable[..., Tensors], *xs: Tensor
    ) -> Tensors:
        """`function(*xs)` for the rows of a list, which do not mix. The unused rows are zero."""
        return [_of_used_rows(count, y) for y in function(*xs)]

    def add_up(self, size: int, terms: Sequence[Terms]) -> Tensor:
        """`(size, B)`, from one or more `terms`."""
        totals = []
        for count, function, xs, places in terms:
            values = _of_used_rows(count, function(*xs))
            values = values.sum(0) if len(places) == 1 else values.flatten(0, 1)
            index = torch.from_numpy(places.ravel()).to(values.device)
            totals.append(values.new_zeros(size, values.shape[-1]).index_add(0, index, values))
        return sum(totals[1:], totals[0])


def _of_used_rows(count: Tensor | None, rows: Tensor) -> Tensor:
    if count is None:
        return rows
    numbers = torch.arange(len(rows), device=rows.device).reshape(-1, *[1] * (rows.dim() - 1))
    return torch.where(numbers < count, rows, 0.0)


def _compacted(found: list[tuple[Tensor, Tensor]], capacity: int) -> tuple[Tensor, Tensor]:
    samples = max(flags.shape[-1] for flags, _ in found)
    flags, records = (
        torch.cat([x.flatten(0, 1).expand(-1, -1, samples) for x in parts])
        for parts in zip(*found, strict=True)
    )
    counts = flags.cumsum(0)
    places = torch.where(flags, (counts - 1).clamp(max=capacity), capacity).expand_as(records)
    kept = records.new_zeros(capacity + 1, *records.shape[1:]).scatter_add(0, places, records)
    return kept[:capacity], counts[-1, 0].to(records.dtype)


@singledispatch
def control_for(like: Tensor) -> Control:
    """The constructs for an algorithm of which `like` is an argument."""
    return Control()


def _is_readable(x: Tensor) -> bool:
    is_captured = x.is_cuda and torch.cuda.is_current_stream_capturing()
    return is_concrete([x]) and not (x.is_meta or is_captured)


def _where(flag: Tensor, yes: Tensors, no: Tensors) -> Tensors:
    return [torch.where(flag, x, y) for x, y in zip(yes, no, strict=True)]


class _AnySample(torch.autograd.Function):
    """`any`, over the dimensions that `vmap` hides too."""

    @staticmethod
    def forward(flags: Tensor) -> Tensor:
        return flags.any()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: Any, flags: Tensor) -> tuple[Tensor, None]:
        return any_sample(flags), None


any_sample: Callable[[Tensor], Tensor] = _AnySample.apply
