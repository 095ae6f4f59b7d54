"""Rules for activations and special functions: each takes the graph and one node per operand."""

import math
from functools import reduce

from torchrbd.compiler.derivatives import sign
from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.tracing.elementwise import ARITHMETIC, REAL, is_number, less, primitive
from torchrbd.compiler.tracing.values import Rule


def _gelu(g: Graph, x: int, approximate: str = "none") -> int:
    if approximate == "tanh":
        cubic = g.mul(x, g.add(ONE, g.mul(g.const(0.044715), g.mul(x, x))))
        step = g.apply("tanh", g.mul(g.const(math.sqrt(2 / math.pi)), cubic))
    else:
        step = g.apply("erf", g.mul(g.const(math.sqrt(0.5)), x))
    return g.mul(g.mul(g.const(0.5), x), g.add(ONE, step))


def _hardsigmoid(g: Graph, x: int) -> int:
    three = g.const(3)
    return g.div(g.add(ARITHMETIC["hardtanh"](g, x, g.neg(three), three), three), g.const(6))


def _shrink(soft: bool) -> Rule:
    def rule(g: Graph, x: int, width: int | None = None) -> int:
        width = g.const(0.5) if width is None else width
        outer = g.sub(x, g.mul(sign(g, x), width)) if soft else x
        return g.select(g.apply("le", g.apply("abs", x), width), ZERO, outer)

    return rule


def _logaddexp(g: Graph, a: int, b: int) -> int:
    rising = less(g, a, b)
    high, low = g.select(rising, b, a), g.select(rising, a, b)
    gap = g.sub(low, high)
    # Equal infinities are no distance apart.
    gap = g.select(g.select(is_number(g, gap), ZERO, g.apply("eq", a, b)), ZERO, gap)
    return g.add(high, g.apply("log1p", g.apply("exp", gap)))


def _sinc(g: Graph, x: int) -> int:
    # Near zero a series, since the quotient's derivatives cancel there.
    angle = g.mul(g.const(math.pi), x)
    near = less(g, g.apply("abs", angle), g.const(0.25))
    small, large = g.select(near, angle, ZERO), g.select(near, ONE, angle)
    terms = [g.const((-1) ** k / math.factorial(2 * k + 1)) for k in reversed(range(7))]
    series = reduce(lambda total, term: g.add(g.mul(total, g.mul(small, small)), term), terms)
    return g.select(near, series, g.div(g.apply("sin", large), large))


def _xlogy(g: Graph, x: int, y: int) -> int:
    vanishes = g.select(g.apply("eq", x, ZERO), g.apply("le", y, ZERO), ZERO)
    vanishes = g.add(vanishes, g.mul(g.apply("eq", x, ZERO), g.apply("eq", y, g.const(math.inf))))
    return g.mul(x, g.apply("log", g.select(vanishes, ONE, y)))


def _logit(g: Graph, x: int, eps: int | None = None) -> int:
    if eps is not None:  # unlike in `clamp`, the lower bound wins where they cross
        upper = g.sub(ONE, eps)
        x = g.select(g.apply("lt", x, eps), eps, g.select(g.apply("lt", upper, x), upper, x))
    return g.sub(g.apply("log", x), g.apply("log", g.sub(ONE, x)))


SPECIAL: dict[str, Rule] = {
    "gelu": _gelu,
    "celu": lambda g, x, alpha=ONE: REAL["elu"](g, x, alpha, ONE, g.div(ONE, alpha)),
    "mish": lambda g, x: g.mul(x, g.apply("tanh", REAL["softplus"](g, x))),
    "hardsigmoid": _hardsigmoid,
    "hardshrink": _shrink(soft=False),
    "softshrink": _shrink(soft=True),
    "_prelu_kernel": REAL["leaky_relu"],
    "logaddexp": _logaddexp,
    "sinc": _sinc,
    "xlogy": _xlogy,
    "logit": _logit,
    "exp2": lambda g, x: g.apply("pow", g.const(2), x),
    **{op: primitive(op) for op in ("erf", "erfc", "hypot")},
    **{op: primitive(op) for op in ("sinh", "cosh", "asinh", "acosh", "atanh")},
}
"""Their results are real."""
