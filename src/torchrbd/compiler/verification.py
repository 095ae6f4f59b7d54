"""Check a kernel on a few samples, before it is trusted on hardware that the tests have not seen.

The reference is the kernel's graph, evaluated by NumPy in float64. It needs no autograd, which on
a GPU would wait for the very thread that is checking, and no setting such as TF32 reaches it.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from torchrbd.compiler.evaluation import Evaluation, Values
from torchrbd.compiler.listing import Listing, Shape
from torchrbd.errors import Unavailable

SAMPLES = 4
ROWS = np.arange(37) % 7 % SAMPLES
"""The samples of the launch: more than a warp or a vector takes, and a multiple of neither."""
LONGEST = 3
"""Loops are cut to this many steps, which run all their code."""
_TOLERANCE = {4: 1e-3, 8: 1e-9}
_ROUNDINGS, _ROUNDINGS_OF_LARGE_RESULTS, _LARGE = 16, 3, 100_000
_ALLOWED_SPREADS = 50


def verify(
    run: Callable[[list[Values]], list[Values]],
    listing: Listing,
    examples: Sequence[Values],
    summed: Collection[int] = (),
) -> None:
    """Raise `Unavailable` if `run` differs from the graph, or a result is only ever NaN.

    `examples` holds `(SAMPLES, width)` values of each input, in the kernel's dtype, or one row
    of an input that is shared. `run` takes those, and gives `ROWS` of each result, or their sum.
    """
    generator, listing = np.random.default_rng(0), listing.lowered()
    unchecked = {k for k, output in enumerate(listing.outputs) if output}
    # Where the examples give only NaN, arbitrary numbers or positive ones may not.
    for draw in (None, generator.standard_normal, generator.random):
        inputs = [draw(x.shape).astype(x.dtype) if draw else x for x in examples]
        with np.errstate(all="ignore"):
            unchecked -= _compare(run(inputs), listing, inputs, summed)
        if not unchecked:
            return
    raise Unavailable("its kernel cannot be checked, since a result is NaN for every input tried")


def _compare(
    results: list[Values], listing: Listing, inputs: list[Values], summed: Collection[int]
) -> set[int]:
    """The results that could be compared.

    The tolerance grows with the spread that rounding causes, so that an ill-conditioned function
    is not mistaken for a faulty kernel.
    """
    compared, is_large = set(), any(y.shape[1] > _LARGE for y in results)
    copies = _ROUNDINGS_OF_LARGE_RESULTS if is_large else _ROUNDINGS
    wide = [x.astype(np.float64) for x in inputs]
    exact = Evaluation(np.float64, 1, SAMPLES, LONGEST).results(listing, wide)
    rounded = Evaluation(inputs[0].dtype, copies, SAMPLES, LONGEST).results(listing, inputs)
    for k, (got, (expected,), nearby) in enumerate(zip(results, exact, rounded, strict=True)):
        rows = ROWS[:1] if k in summed else ROWS
        if k in summed:
            expected, nearby = (np.bincount(ROWS)[None] @ x for x in (expected, nearby))
        spreads, errors = _distance(nearby, expected), _distance(got, expected[rows])
        size = np.abs(expected).max(1, initial=1e-2, where=np.isfinite(expected))
        allowed = _TOLERANCE[got.itemsize] * size
        allowed += _ALLOWED_SPREADS * spreads.max((0, 2), initial=0, where=np.isfinite(spreads))
        # The kernel may give NaN or overflow only where some way of rounding does.
        counts = np.isfinite(spreads.max(0))[rows] | np.isfinite(errors)
        worst = errors.max(1, initial=0, where=counts)
        if not (worst <= allowed[rows]).all():
            raise Unavailable(f"its kernel differs from the CPU's result by {worst.max():.3g}")
        compared |= {k} if counts.any() else set()
    return compared


def _distance(a: Values, b: Values) -> Values:
    return np.where(a == b, 0, np.abs(a - b))  # equal infinities are no distance apart


def random_examples(shapes: Sequence[Shape]) -> list[Tensor]:
    """`SAMPLES` rows of each shape, the same every time."""
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(SAMPLES, *shape, dtype=torch.float64, generator=generator) for shape in shapes
    ]
