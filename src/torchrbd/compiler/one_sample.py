"""Launches for one sample of NumPy arrays, which take longer to become tensors than to run."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd.compiler.listing import Shape

_FLOAT64 = np.dtype(np.float64)


class OneSample(threading.local):
    """A float64 CPU kernel with buffers of its own. Each thread has its own set."""

    def __init__(
        self,
        launch: Callable[[int, list[int]], None],
        inputs: Sequence[Shape],
        results: Sequence[Shape],
    ) -> None:
        buffers = [np.zeros(shape) for shape in (*inputs, *results)]
        rows = [word for x in buffers for word in (x.ctypes.data, x.nbytes)]
        given = [(x, x.shape) for x in buffers[: len(inputs)]]
        self._parts = launch, rows, given, buffers[len(inputs) :]

    def run(self, arrays: Iterable[Any]) -> NDArray[Any] | tuple[NDArray[Any], ...] | None:
        """The result or results, or None unless all `arrays` are one sample in float64."""
        launch, rows, inputs, results = self._parts
        for x, (buffer, shape) in zip(arrays, inputs):  # noqa: B905, since `strict` takes 0.3 µs
            if type(x) is not np.ndarray or x.shape != shape or x.dtype is not _FLOAT64:
                return None
            buffer[...] = x
        launch(1, rows)
        return results[0].copy() if len(results) == 1 else tuple(map(np.ndarray.copy, results))
