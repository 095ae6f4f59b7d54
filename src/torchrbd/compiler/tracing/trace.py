"""Trace a function into a listing, and replay a listing inside another trace."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from torchrbd.compiler.graph import Graph
from torchrbd.compiler.listing import Listing, Shape
from torchrbd.compiler.signature import Signature
from torchrbd.compiler.tracing import control_flow  # noqa: F401 (it registers itself)
from torchrbd.compiler.tracing.aten import record
from torchrbd.compiler.tracing.long_axes import long_axis
from torchrbd.compiler.tracing.loops import scan
from torchrbd.compiler.tracing.memory import LARGE
from torchrbd.compiler.tracing.symbolic import Recording
from torchrbd.compiler.tracing.values import Nodes, unprofiled
from torchrbd.errors import TraceError
from torchrbd.isolation import isolated


def trace(
    function: Callable[..., Sequence[Tensor]], shapes: Sequence[Shape], has_tables: bool = False
) -> Listing:
    """The graph of a function of one sample, whose inputs have `shapes`.

    If it `has_tables`, those inputs that are large stay in memory.
    """

    def work() -> Listing:
        r = Recording(record)
        inputs = [
            r.input(shape, r.dtype, False)
            if has_tables
            else r.wrap(np.reshape(r.graph.inputs(k, shape), shape))
            for k, shape in enumerate(shapes)
        ]
        with r.recorded():
            results = function(*inputs)
        return finish(r, results)

    return isolated(work)


def finish(r: Recording, results: Sequence[Tensor]) -> Listing:
    """An argument that is large, or that is looked up in, stays in memory as a whole."""
    outputs = [
        r.nodes(y).ravel().tolist() if long_axis(r, y) is None else [r.memory.new_array(r.ids(y))]
        for y in results
    ]
    listing = r.graph.finish(outputs, [tuple(y.shape) for y in results])
    if any(node[0] == "parameter" for node in listing.nodes):
        raise TraceError(
            "A value from inside a loop's body is used outside it. Return it in the carry, or as y."
        )
    arrays = {node[1] for node in listing.nodes if node[0] == "array"}
    arrays |= {k for k, shape in enumerate(r.shapes) if math.prod(shape) > LARGE}
    if not arrays:
        return listing
    g = Graph()
    return g.finish(g.replay(listing, g.arguments(r.shapes, arrays)), listing.shapes, arrays)


def inline(
    r: Recording, listing: Listing, signature: Signature, tensors: Sequence[Tensor]
) -> Sequence[Tensor]:
    """Replay a listing within another trace, for each sample of its arguments."""
    with r.paused(), r.recorded(), unprofiled():
        symbolic = [r.adopt(x) for x in tensors]
        batch = signature.check(symbolic)
        spread = [
            x.expand(batch + shape) for x, shape in zip(symbolic, signature.shapes, strict=True)
        ]
        return r.as_results(_replayed(r, listing, spread, batch))


def _replayed(
    r: Recording, listing: Listing, tensors: Sequence[Tensor], batch: Shape
) -> Sequence[Any]:
    for axis in (long_axis(r, x) for x in tensors):
        if axis is not None and axis < len(batch):
            rest = batch[:axis] + batch[axis + 1 :]
            xs = [x.movedim(axis, 0) for x in tensors]
            _, ys = scan(r, lambda _, x: ((), _replayed(r, listing, x, rest)), (), xs, batch[axis])  # noqa: B023
            return [y.movedim(0, axis).contiguous() for y in ys]

    memory, every, in_memory = r.memory, [r.ids(x) for x in tensors], listing.array_results()

    def sample(place: Shape) -> list[Nodes]:
        inputs = [
            [memory.array(ids)] if k in listing.arrays else memory.nodes(ids).ravel().tolist()
            for k, ids in enumerate(np.asarray(x[place]) for x in every)
        ]
        return [
            memory.view(y[0], shape, math.prod(shape[1:])) if k in in_memory else np.array(y)
            for k, (y, shape) in enumerate(
                zip(r.graph.replay(listing, inputs), listing.shapes, strict=True)
            )
        ]

    samples = list(map(sample, np.ndindex(batch)))
    return [
        r.wrap(np.reshape([results[k] for results in samples], (*batch, *shape)))
        for k, shape in enumerate(listing.shapes)
    ]
