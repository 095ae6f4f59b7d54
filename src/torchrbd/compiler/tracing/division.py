"""Rules for whole quotients and remainders, which are exact, as PyTorch's are."""

from torchrbd.compiler.graph import ZERO, Graph
from torchrbd.compiler.tracing.elementwise import less, trunc
from torchrbd.compiler.tracing.reductions import with_gradient_of
from torchrbd.compiler.tracing.values import Rule


def _falls_short(g: Graph, rest: int, b: int) -> int:
    """Whether `fmod` left a `rest` whose sign is not the divisor's."""
    return g.select(less(g, b, ZERO), less(g, ZERO, rest), less(g, rest, ZERO))


def _remainder(g: Graph, a: int, b: int) -> int:
    rest = g.apply("fmod", a, b)
    return g.select(_falls_short(g, rest, b), g.add(rest, b), rest)


def _floor_divide(g: Graph, a: int, b: int) -> int:
    # Not the floor of the quotient, which may have rounded up: 1 // 0.1 is 9.
    a, b = g.apply("detach", a), g.apply("detach", b)
    rest = g.apply("fmod", a, b)
    nearly = g.sub(g.div(g.sub(a, rest), b), _falls_short(g, rest, b))
    below = g.apply("floor", nearly)
    whole = g.add(below, less(g, g.const(0.5), g.sub(nearly, below)))
    return g.select(b, whole, g.div(a, b))


def _trunc_divide(g: Graph, a: int, b: int) -> int:
    return trunc(g, g.div(a, b))


def _fmod(g: Graph, a: int, b: int) -> int:
    rest = g.apply("fmod", a, b)
    if g.values[b] is not None:
        return rest
    # By the divisor, PyTorch's slope is the rounded quotient, which may be one too large.
    excess = g.sub(_trunc_divide(g, a, b), g.apply("round", g.div(g.sub(a, rest), b)))
    return g.sub(rest, with_gradient_of(g, ZERO, g.mul(b, excess)))


DIVISION: dict[str, Rule] = {
    "remainder": _remainder,
    "fmod": _fmod,
    "floor_divide": _floor_divide,
    "trunc_divide": _trunc_divide,
}
"""Integers give integers, and reals give reals. The last two are `div` with a rounding mode."""
