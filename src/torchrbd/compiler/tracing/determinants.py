"""Rules for determinants, from the pivots of Gaussian elimination."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from torch import Tensor

from torchrbd.compiler.derivatives import sign
from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.tracing.elementwise import less
from torchrbd.compiler.tracing.linalg import MAX_SOLVE, minus_multiple
from torchrbd.compiler.tracing.symbolic import Recording
from torchrbd.compiler.tracing.values import Rule, Unsupported


def _pivots(g: Graph, rows: list[list[int]]) -> list[int]:
    """Their product is the determinant, since each exchange of rows negates one of the two."""
    pivots = []
    while rows:
        top, *rest = rows
        for i, row in enumerate(rest):
            swap = less(g, g.apply("abs", top[0]), g.apply("abs", row[0]))
            rest[i] = [g.select(swap, g.neg(x), y) for x, y in zip(top, row, strict=True)]
            top = [g.select(swap, y, x) for x, y in zip(top, row, strict=True)]
        pivots.append(top[0])
        rows, divisor = [], g.select(top[0], top[0], ONE)
        for first, *row in rest:
            rows.append(minus_multiple(g, row, g.div(first, divisor), top[1:]))
    return pivots


def _of_pivots(r: Recording, a: Tensor, combine: Callable[[Graph, list[int]], int]) -> Tensor:
    if a.shape[-1] > MAX_SOLVE:
        raise Unsupported(f"it has {a.shape[-1]} rows, and the limit is {MAX_SOLVE}")
    g, nodes, batch = r.graph, r.nodes(a), a.shape[:-2]
    results = [combine(g, _pivots(g, nodes[place].tolist())) for place in np.ndindex(*batch)]
    return r.wrap(np.reshape(results, batch))


def _product(g: Graph, pivots: list[int]) -> int:
    product = reduce(g.mul, pivots, ONE)
    # As in PyTorch, a singular matrix gets no gradient.
    return g.select(product, product, ZERO) if pivots[1:] else product


def _sign(g: Graph, pivots: list[int]) -> int:
    return reduce(g.mul, (sign(g, x) for x in pivots), ONE)


def _logarithm(g: Graph, pivots: list[int]) -> int:
    return g.total(g.apply("log", g.apply("abs", x)) for x in pivots)


def _rule(*results: Callable[[Graph, list[int]], int]) -> Rule:
    """ATen also returns the factors, for its own backward pass."""
    return lambda r, a: (*(_of_pivots(r, a, x) for x in results), a.new_zeros(0), a.new_zeros(0))


DETERMINANTS = {"_linalg_det": _rule(_product), "_linalg_slogdet": _rule(_sign, _logarithm)}
