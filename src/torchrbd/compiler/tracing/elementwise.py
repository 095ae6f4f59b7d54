"""Rules for element-wise ATen operations: each takes the graph and one node per operand.

They agree with PyTorch in value and gradient, at ties, bounds and zeros too.
"""

import math

from torchrbd.compiler.derivatives import sign
from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.tracing.values import Rule

_LARGEST_UNROLLED_POWER = 32


def primitive(op: str) -> Rule:
    return lambda g, *operands: g.apply(op, *operands)


def less(g: Graph, a: int, b: int) -> int:
    return g.apply("lt", a, b)


def negation(g: Graph, a: int) -> int:
    return g.apply("eq", a, ZERO)


def truth(g: Graph, a: int) -> int:
    return g.select(a, ONE, ZERO)


def is_number(g: Graph, a: int) -> int:
    return g.apply("eq", a, a)


def _maximum(g: Graph, a: int, b: int) -> int:
    # The mean splits the gradient at a tie, and passes on a NaN.
    half = g.const(0.5)
    tie = g.add(g.mul(half, a), g.mul(half, b))
    return g.select(less(g, b, a), a, g.select(less(g, a, b), b, tie))


def _clamp(g: Graph, x: int, min: int | None = None, max: int | None = None, tie: str = "x") -> int:
    """On a bound, the gradient goes to `tie`: `"x"`, `"bound"`, or `"both"` in halves."""
    for bound, flip in ((min, int), (max, g.neg)):
        if bound is not None:
            value, low = flip(x), flip(bound)
            beyond = g.apply("le" if tie == "bound" else "lt", value, low)
            clamped = flip(_maximum(g, value, low)) if tie == "both" else g.select(beyond, bound, x)
            x = g.select(is_number(g, bound), clamped, bound)
    return x


def _hardtanh(g: Graph, x: int, low: int | None = None, high: int = ONE) -> int:
    low = g.neg(ONE) if low is None else low
    return g.select(g.apply("le", x, low), low, g.select(g.apply("le", high, x), high, x))


def trunc(g: Graph, a: int) -> int:
    return g.mul(sign(g, a), g.apply("floor", g.apply("abs", a)))


def integer(g: Graph, a: int) -> int:
    """As x86 does, NaN and all that is out of range give the least int64."""
    return g.select(less(g, g.apply("abs", a), g.const(2.0**63)), trunc(g, a), g.const(-(2.0**63)))


def power(g: Graph, base: int, exponent: int) -> int:
    value = g.values[exponent]
    if value is not None and abs(value) == 0.5:
        root = g.apply("sqrt", base)
        return root if value > 0 else g.div(ONE, root)
    if value is None or not value.is_integer() or abs(value) > _LARGEST_UNROLLED_POWER:
        return g.apply("pow", base, exponent)
    result, base = ONE, base if value >= 0 else g.div(ONE, base)
    for bit in f"{int(abs(value)):b}":
        result = g.mul(g.mul(result, result), base if bit == "1" else ONE)
    return result


def _copysign(g: Graph, a: int, b: int) -> int:
    size, negative = g.apply("abs", a), g.add(less(g, b, ZERO), less(g, g.div(ONE, b), ZERO))
    return g.select(negative, g.neg(size), size)


def _sigmoid(g: Graph, a: int) -> int:
    # The exponent is never positive, so neither value nor gradient overflows.
    negative = less(g, a, ZERO)
    small = g.apply("exp", g.select(negative, a, g.neg(a)))
    return g.div(g.select(negative, small, ONE), g.add(ONE, small))


def _softplus(g: Graph, a: int, beta: int = ONE, threshold: int | None = None) -> int:
    scaled = g.mul(a, beta)
    linear = less(g, g.const(20) if threshold is None else threshold, scaled)
    soft = g.apply("log1p", g.apply("exp", g.select(linear, ZERO, scaled)))
    return g.select(linear, a, g.div(soft, beta))


def _elu(g: Graph, a: int, alpha: int = ONE, scale: int = ONE, input_scale: int = ONE) -> int:
    positive = less(g, ZERO, a)
    curve = g.mul(alpha, g.apply("expm1", g.mul(g.select(positive, ZERO, a), input_scale)))
    return g.mul(scale, g.select(positive, a, curve))


def _leaky_relu(g: Graph, a: int, slope: int | None = None) -> int:
    return g.select(less(g, ZERO, a), a, g.mul(a, g.const(0.01) if slope is None else slope))


def _logarithm(base: float) -> Rule:
    return lambda g, a: g.div(g.apply("log", a), g.const(math.log(base)))


ARITHMETIC: dict[str, Rule] = {
    "add": lambda g, a, b, alpha=ONE: g.add(a, g.mul(alpha, b)),
    "sub": lambda g, a, b, alpha=ONE: g.sub(a, g.mul(alpha, b)),
    "rsub": lambda g, a, b, alpha=ONE: g.sub(b, g.mul(alpha, a)),
    "mul": Graph.mul,
    "neg": Graph.neg,
    "addcmul": lambda g, a, b, c, value=ONE: g.add(a, g.mul(value, g.mul(b, c))),
    "pow": power,
    "sign": sign,
    "sgn": sign,
    "trunc": trunc,
    "ceil": lambda g, a: g.neg(g.apply("floor", g.neg(a))),
    "maximum": _maximum,
    "minimum": lambda g, a, b: g.neg(_maximum(g, g.neg(a), g.neg(b))),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda g, x, high, **tie: _clamp(g, x, max=high, **tie),
    "hardtanh": _hardtanh,
    "relu": lambda g, a: g.select(g.apply("le", a, ZERO), ZERO, a),
    "where": Graph.select,
    "masked_fill": lambda g, a, mask, value: g.select(mask, value, a),
    **{op: primitive(op) for op in ("abs", "floor", "round")},
}
"""Operations whose result has the kind of their operands: boolean, integer or real."""

REAL: dict[str, Rule] = {
    "div": Graph.div,
    "reciprocal": lambda g, a: g.div(ONE, a),
    "addcdiv": lambda g, a, b, c, value=ONE: g.add(a, g.mul(value, g.div(b, c))),
    "copysign": _copysign,
    "lerp": lambda g, a, b, weight: g.add(a, g.mul(weight, g.sub(b, a))),
    "rsqrt": lambda g, a: g.div(ONE, g.apply("sqrt", a)),
    "tan": lambda g, a: g.div(g.apply("sin", a), g.apply("cos", a)),
    "atan": lambda g, a: g.apply("atan2", a, ONE),
    "deg2rad": lambda g, a: g.mul(a, g.const(math.pi / 180)),
    "rad2deg": lambda g, a: g.mul(a, g.const(180 / math.pi)),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "sigmoid": _sigmoid,
    "silu": lambda g, a: g.mul(a, _sigmoid(g, a)),
    "softplus": _softplus,
    "elu": _elu,
    "leaky_relu": _leaky_relu,
    **{op: primitive(op) for op in ("sqrt", "sin", "cos", "asin", "acos", "atan2", "tanh")},
    **{op: primitive(op) for op in ("exp", "expm1", "log", "log1p")},
}

LOGICAL: dict[str, Rule] = {
    "gt": lambda g, a, b: less(g, b, a),
    "ge": lambda g, a, b: g.apply("le", b, a),
    "ne": lambda g, a, b: negation(g, g.apply("eq", a, b)),
    "isnan": lambda g, a: negation(g, is_number(g, a)),
    "isinf": lambda g, a: g.apply("eq", g.apply("abs", a), g.const(math.inf)),
    "logical_not": negation,
    "logical_and": lambda g, a, b: g.select(a, truth(g, b), ZERO),
    "logical_or": lambda g, a, b: g.select(a, ONE, truth(g, b)),
    "logical_xor": lambda g, a, b: g.select(a, negation(g, b), truth(g, b)),
    **{op: primitive(op) for op in ("lt", "le", "eq")},
}

ON_BOOLEANS = {"add": "logical_or"} | {
    f"bitwise_{name}": f"logical_{name}" for name in ("not", "and", "or", "xor")
}
"""Operations that mean another when all their operands are boolean."""
