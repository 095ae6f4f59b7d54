"""Rules for ATen operations that combine elements: each takes the graph and arrays of nodes."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate

import numpy as np

from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.tracing.elementwise import is_number, less, negation, power, truth
from torchrbd.compiler.tracing.values import Nodes, Rule, Unsupported, each

Dims = int | Sequence[int] | None


def over(combine: Callable[[list[int]], int], x: Nodes, dim: Dims, keepdim: bool) -> Nodes:
    """Reduce some axes of `x`, or all if `dim` is None or empty."""
    named = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    if any(not -max(x.ndim, 1) <= axis < max(x.ndim, 1) for axis in named):
        raise IndexError(f"dim={dim} is out of range for a tensor of shape {x.shape}")
    axes = sorted({axis % x.ndim for axis in named}) if x.ndim else []
    moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    shape = moved.shape[: x.ndim - len(axes)]
    rows = moved.reshape(math.prod(shape), math.prod(moved.shape[len(shape) :])).tolist()
    result = np.array([combine(row) for row in rows], dtype=np.int64).reshape(shape)
    return np.expand_dims(result, tuple(axes)) if keepdim else result


def _reduction(combine: Callable[[Graph, list[int]], int]) -> Rule:
    return lambda g, x, dim=None, keepdim=False: over(lambda row: combine(g, row), x, dim, keepdim)


def _logical(combine: Callable[[Graph, list[int]], int]) -> Rule:
    """Unlike the other reductions, these take an empty `dim` to mean no axis at all."""

    def rule(g: Graph, x: Nodes, dim: Dims = None, keepdim: bool = False) -> Nodes:
        if isinstance(dim, Sequence) and not dim:
            x, dim, keepdim = x[..., None], -1, False
        return over(lambda row: combine(g, row), x, dim, keepdim)

    return rule


def _mean(g: Graph, row: list[int]) -> int:
    return g.div(g.total(row), g.const(len(row)))


def _largest(g: Graph, row: list[int]) -> int:
    """The maximum, or NaN if there is one. Ties share the gradient equally."""
    top = reduce(lambda a, b: g.select(g.select(is_number(g, b), less(g, a, b), ONE), b, a), row)
    return sharing_gradient(g, top, row)


def sharing_gradient(g: Graph, top: int, row: list[int]) -> int:
    """The value `top`, whose gradient the entries of `row` that equal it share."""
    top = g.apply("detach", top)
    ties = [g.apply("eq", x, top) for x in row]
    tied = g.total(g.select(tie, x, ZERO) for tie, x in zip(ties, row, strict=True))
    return with_gradient_of(g, top, g.div(tied, g.total(ties)))


def with_gradient_of(g: Graph, value: int, proxy: int) -> int:
    """Exactly `value`, but differentiated like `proxy` wherever that is finite."""
    nothing = g.sub(proxy, g.apply("detach", proxy))
    return g.add(g.apply("detach", value), g.select(g.apply("eq", nothing, ZERO), nothing, ZERO))


def _smallest(g: Graph, row: list[int]) -> int:
    return g.neg(_largest(g, [g.neg(x) for x in row]))


def _root(g: Graph, total: int, order: float) -> int:
    """`total ** (1 / order)`, with a zero gradient at zero."""
    empty = negation(g, total)
    return g.select(empty, ZERO, power(g, g.select(empty, ONE, total), g.const(1 / order)))


def _norm(g: Graph, x: Nodes, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Nodes:
    def combine(row: list[int]) -> int:
        sizes = row if ord == 2 else [g.apply("abs", entry) for entry in row]
        if math.isinf(ord):
            return (_largest if ord > 0 else _smallest)(g, sizes)
        return _root(g, g.total(power(g, size, g.const(ord)) for size in sizes), ord)

    if ord < 1 and not math.isinf(ord):
        raise Unsupported(f"ord={ord} has no rule")
    return over(combine, x, dim, keepdim)


def _variance(
    g: Graph, x: Nodes, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> Nodes:
    def combine(row: list[int]) -> int:
        mean, freedom = _mean(g, row), max(len(row) - (1 if correction is None else correction), 0)
        return g.div(g.total(g.mul(d := g.sub(entry, mean), d) for entry in row), g.const(freedom))

    return over(combine, x, dim, keepdim)


def _softmax(g: Graph, x: Nodes, dim: int, half_to_float: bool) -> Nodes:
    top = over(lambda row: g.apply("detach", _largest(g, row)), x, dim, True)
    weights = each(lambda entry, most: g.apply("exp", g.sub(entry, most)), x, top)
    return each(g.div, weights, over(g.total, weights, dim, True))


def _running(step: Callable[[Graph, int, int], int]) -> Rule:
    def rule(g: Graph, x: Nodes, dim: int) -> Nodes:
        if x.size <= 1:
            return x.copy()
        return np.apply_along_axis(
            lambda row: list(accumulate(row.tolist(), lambda a, b: step(g, a, b))), dim, x
        )

    return rule


REDUCTIONS: dict[str, Rule] = {
    "sum": _reduction(Graph.total),
    "prod": _reduction(lambda g, row: reduce(g.mul, row, ONE)),
    "mean": _reduction(_mean),
    "amax": _reduction(_largest),
    "amin": _reduction(_smallest),
    "max": _reduction(_largest),
    "min": _reduction(_smallest),
    "any": _logical(lambda g, row: truth(g, g.total(truth(g, x) for x in row))),
    "all": _logical(lambda g, row: negation(g, g.total(negation(g, x) for x in row))),
    "linalg_vector_norm": _norm,
    "var": _variance,
    "std": lambda g, *args, **kwargs: each(lambda v: _root(g, v, 2), _variance(g, *args, **kwargs)),
    "_softmax": _softmax,
    "cumsum": _running(Graph.add),
    "cumprod": _running(Graph.mul),
    "trace": lambda g, x: over(g.total, np.diagonal(x), None, False),
}
