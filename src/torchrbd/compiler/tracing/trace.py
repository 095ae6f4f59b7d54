"""Trace a function into a listing, and replay a listing inside another trace."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from torchrbd.compiler.graph import Listing, Shape
from torchrbd.compiler.signature import Signature
from torchrbd.compiler.tracing.aten import record
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.isolation import isolated


def trace(function: Callable[..., Sequence[Tensor]], shapes: Sequence[Shape]) -> Listing:
    """The graph of a function of one sample, whose inputs have `shapes`."""

    def work() -> Listing:
        recording = Recording(record)
        return finish(recording, function(*map(recording.input, range(len(shapes)), shapes)))

    return isolated(work)


def finish(recording: Recording, results: Sequence[Tensor]) -> Listing:
    outputs = [recording.nodes(result) for result in results]
    return recording.graph.finish([x.ravel().tolist() for x in outputs], [x.shape for x in outputs])


def inline(
    recording: Recording, listing: Listing, signature: Signature, tensors: Sequence[Tensor]
) -> list[Symbolic]:
    """Replay a listing within another trace, once for each sample of its arguments."""
    with recording.paused():
        symbolic = [recording.adopt(x) for x in tensors]
        batch = signature.check(symbolic)
        spread = [
            np.broadcast_to(recording.nodes(x), (*batch, *shape))
            for x, shape in zip(symbolic, signature.shapes, strict=True)
        ]
        samples = [
            recording.graph.replay(listing, [x[place].ravel().tolist() for x in spread])
            for place in np.ndindex(batch)
        ]
        results = [
            recording.wrap(np.reshape([sample[k] for sample in samples], (*batch, *shape)))
            for k, shape in enumerate(listing.shapes)
        ]
    return [*map(recording.detached, results)] if recording.stops_gradients() else results
