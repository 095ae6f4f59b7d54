"""Evaluate a graph in NumPy several times at once, each time with other rounding errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd.compiler.graph import NUMPY_OPERATIONS
from torchrbd.compiler.listing import Access, Length, Listing, Load, Loop, Put, Result, Sum

Values = NDArray[np.floating[Any]]
_Entries = list[tuple[NDArray[np.int64], Values]]
"""A term, as places and what is added there."""

_EXACT = {"neg", "abs", "select", "detach"}
_GIVE_INTEGERS = {"floor", "round", "lt", "le", "eq"}


class Evaluation:
    """Scalars are `(copies, samples)`. All copies but the first round at random.

    No loop whose length a kernel gets at launch takes more than `longest` steps.
    """

    def __init__(self, dtype: Any, copies: int, samples: int, longest: int) -> None:
        self._dtype, self._shape, self._longest = np.dtype(dtype), (copies, samples), longest
        errors = np.random.default_rng(0).integers(-1, 2, (1021, *self._shape))
        errors[:, 0] = 0
        self._factors = list((1 + errors * np.finfo(self._dtype).eps).astype(dtype))
        self._lanes = tuple(np.indices(self._shape))

    def results(self, listing: Listing, inputs: Sequence[Values]) -> list[Values]:
        """Each result `(copies, samples, width)`, from inputs `(samples or 1, width)`."""
        spread = [np.broadcast_to(x, (*self._shape, x.shape[1])) for x in inputs]
        outputs, arrays = self._run(listing, spread), listing.array_results()
        return [
            y[0] if k in arrays else np.moveaxis(np.reshape(y, (len(y), *self._shape)), 0, -1)
            for k, y in enumerate(outputs)
        ]

    def _run(self, listing: Listing, arguments: Sequence[Values]) -> list[list[Any]]:
        values: list[Any] = []
        for op, *rest in listing.nodes:
            if op == "const":
                values.append(np.full(self._shape, rest[0], self._dtype))
            elif op in ("input", "array"):
                given = arguments[rest[0]]
                values.append(given[..., rest[1]] if op == "input" and given.ndim > 2 else given)
            else:
                values.append(self._apply(op, [values[k] for k in rest], len(values)))
        return [[values[node] for node in output] for output in listing.outputs]

    def _apply(self, op: Any, operands: list[Any], node: int) -> Any:
        if isinstance(op, str):
            value = NUMPY_OPERATIONS[op](*operands).astype(self._dtype, copy=False)
            if op in _EXACT or op in _GIVE_INTEGERS:
                return value
            rounded = value * self._factors[node % len(self._factors)]
            if op not in ("add", "mul"):
                return rounded
            # No processor rounds flags and counts.
            is_exact = (np.fmod(operands[0], 1) == 0) & (np.fmod(operands[1], 1) == 0)
            return np.where(is_exact & (np.abs(value) < 2**24), value, rounded)
        if isinstance(op, Load):
            return operands[0][(*self._lanes, self._place(op, operands[1:]))]
        if isinstance(op, Put):
            return [(self._place(op, operands[1:]), operands[0])]
        if isinstance(op, Sum):
            total = np.zeros((*self._shape, op.size), self._dtype)
            for place, value in (entry for term in operands for entry in term):
                total[(*self._lanes, place)] += value
            return total
        return operands[0][op.number] if isinstance(op, Result) else self._loop(op, operands)

    def _place(self, access: Access, indices: list[Values]) -> Any:
        place: Any = access.offset
        for index, stride, bound in zip(indices, access.strides, access.bounds, strict=True):
            inside = index if bound is None else np.fmin(np.fmax(index, 0), np.float64(bound - 1))
            place = place + stride * inside.astype(np.int64)
        return place

    def _loop(self, loop: Loop, operands: list[Values]) -> list[Any]:
        n, length = loop.carries, loop.length
        steps = range(min(length, self._longest) if isinstance(length, Length) else length)
        carries, terms = operands[:n], [_Entries() for _ in loop.body.outputs[n:]]
        for step in reversed(steps) if loop.reverse else steps:
            counter = np.full(self._shape, step, self._dtype)
            outputs = self._run(loop.body, [*carries, *operands[n:], counter])
            active = counter < carries[0] if loop.guarded else True
            carries = [np.where(active, y, x) for (y,), x in zip(outputs, carries, strict=False)]
            for entries, output in zip(terms, outputs[n:], strict=True):
                entries += [(k, np.where(active, x, 0)) for term in output for k, x in term]
        return [*carries, *terms]
