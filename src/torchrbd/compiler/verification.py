"""Check a kernel on a few samples, before it is trusted on hardware that the tests have not seen.

The reference is the kernel's graph, evaluated by NumPy in float64. It needs no autograd, which on
a GPU would wait for the very thread that is checking, and no setting such as TF32 reaches it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd.compiler.graph import NUMPY_OPERATIONS, Listing
from torchrbd.errors import Unavailable

Values = NDArray[np.floating[Any]]

SAMPLES = 4
_ROWS = np.arange(37) % 7 % SAMPLES
"""The samples of the launch: more than a warp or a vector takes, and a multiple of neither."""
_TOLERANCE = {4: 1e-3, 8: 1e-9}
_ROUNDINGS = 16
_ALLOWED_SPREADS = 50
_EXACT = {"neg", "abs", "select", "detach"}
_GIVE_INTEGERS = {"floor", "round", "lt", "le", "eq"}
_KEEP_INTEGERS = {"add", "mul", *_EXACT}


def verify(
    run: Callable[[list[Values]], list[Values]], listing: Listing, examples: Sequence[Values]
) -> None:
    """Raise `Unavailable` unless `run` agrees with the graph, in some number of every result.

    `examples` holds `(SAMPLES, width)` values of each input, in the kernel's dtype.
    """
    generator = np.random.default_rng(0)
    unchecked = {k for k, output in enumerate(listing.outputs) if output}
    # Where the examples give only NaN, arbitrary numbers or positive ones may not.
    for draw in (None, generator.standard_normal, generator.random):
        inputs = [draw(x.shape).astype(x.dtype) if draw else x for x in examples]
        with np.errstate(all="ignore"):
            unchecked -= _compare(run([x[_ROWS] for x in inputs]), listing, inputs)
        if not unchecked:
            return
    raise Unavailable("its kernel cannot be checked, since a result is NaN for every input tried")


def _compare(results: list[Values], listing: Listing, inputs: list[Values]) -> set[int]:
    """The results that could be compared.

    The tolerance grows with the spread that rounding causes, so that an ill-conditioned function
    is not mistaken for a faulty kernel.
    """
    compared = set()
    exact = _evaluate(listing, [x.astype(np.float64) for x in inputs], 1)
    rounded = _evaluate(listing, inputs, _ROUNDINGS)
    for k, (got, (expected,), nearby) in enumerate(zip(results, exact, rounded, strict=True)):
        spreads, errors = _distance(nearby, expected), _distance(got, expected[_ROWS])
        size = np.abs(expected).max(1, initial=1e-2, where=np.isfinite(expected))
        allowed = _TOLERANCE[got.itemsize] * size
        allowed += _ALLOWED_SPREADS * spreads.max((0, 2), initial=0, where=np.isfinite(spreads))
        # The kernel may give NaN or overflow only where some way of rounding does.
        counts = np.isfinite(spreads.max(0))[_ROWS] | np.isfinite(errors)
        worst = errors.max(1, initial=0, where=counts)
        if not (worst <= allowed[_ROWS]).all():
            raise Unavailable(f"its kernel differs from the CPU's result by {worst.max():.3g}")
        compared |= {k} if counts.any() else set()
    return compared


def _distance(a: Values, b: Values) -> Values:
    return np.where(a == b, 0, np.abs(a - b))  # equal infinities are no distance apart


def _evaluate(listing: Listing, inputs: list[Values], copies: int) -> list[Values]:
    """Each result as `(copies, SAMPLES, width)`. All copies but the first round at random."""
    dtype, shape = inputs[0].dtype, (copies, SAMPLES)
    errors = np.random.default_rng(0).integers(-1, 2, (1021, *shape)) * np.finfo(dtype).eps
    errors[:, 0] = 0
    factors, values = list((1 + errors).astype(dtype)), list[Any]()
    integers = _integers(listing)
    for node, (op, *rest) in enumerate(listing.nodes):
        if op == "const":
            value = np.full(shape, rest[0], dtype)
        elif op == "input":
            value = np.broadcast_to(inputs[rest[0]][:, rest[1]], shape)
        else:
            value = NUMPY_OPERATIONS[op](*map(values.__getitem__, rest)).astype(dtype, copy=False)
            if op not in _EXACT and node not in integers:
                value *= factors[node % len(factors)]
        values.append(value)
    return [
        np.moveaxis(np.reshape([values[node] for node in output], (len(output), *shape)), 0, -1)
        for output in listing.outputs
    ]


def _integers(listing: Listing) -> set[int]:
    """The nodes that hold flags and counts, which no processor rounds."""
    found: set[int] = set()
    for node, (op, *rest) in enumerate(listing.nodes):
        if (
            op in _GIVE_INTEGERS
            or (op == "const" and rest[0].is_integer())
            or (op in _KEEP_INTEGERS and found.issuperset(rest[op == "select" :]))
        ):
            found.add(node)
    return found
