"""The partial derivatives of each operation on scalars.

One table serves both modes: multiplying by a scalar partial derivative is its own transpose. At
kinks and singular points the rules follow PyTorch's.
"""

import math
from collections.abc import Callable, Sequence

from torchrbd.compiler.graph import ONE, ZERO, Graph

Partial = Callable[[int], int]
"""Multiplies a tangent or a cotangent by one partial derivative."""


def sign(g: Graph, a: int) -> int:
    return g.sub(g.apply("lt", ZERO, a), g.apply("lt", a, ZERO))


def partials(g: Graph, y: int) -> Sequence[Partial | None]:
    """For each operand of the node `y`, its partial derivative, or None where that is zero."""
    op, a, *rest = g.nodes[y]
    match op:
        case "add":
            return (lambda t: t), (lambda t: t)
        case "neg":
            return (g.neg,)
        case "mul":
            return (lambda t: g.mul(t, rest[0])), (lambda t: g.mul(t, a))
        case "div" if a == ONE:
            return None, lambda t: g.neg(g.mul(t, g.mul(y, y)))
        case "div":
            return (lambda t: g.div(t, rest[0])), (lambda t: g.neg(g.mul(t, g.div(y, rest[0]))))
        case "select":
            return None, (lambda t: g.select(a, t, ZERO)), (lambda t: g.select(a, ZERO, t))
        case "sqrt":
            return (lambda t: g.div(t, g.add(y, y)),)
        case "sin":
            return (lambda t: g.mul(t, g.apply("cos", a)),)
        case "cos":
            return (lambda t: g.neg(g.mul(t, g.apply("sin", a))),)
        case "exp":
            return (lambda t: g.mul(t, y),)
        case "expm1":
            return (lambda t: g.mul(t, g.add(y, ONE)),)
        case "log":
            return (lambda t: g.div(t, a),)
        case "log1p":
            return (lambda t: g.div(t, g.add(a, ONE)),)
        case "tanh":
            return (lambda t: g.mul(t, g.sub(ONE, g.mul(y, y))),)
        case "abs":
            return (lambda t: g.mul(t, sign(g, a)),)
        case "asin" | "acos":
            cofunction = g.apply("sqrt", g.mul(g.sub(ONE, a), g.add(ONE, a)))
            return (lambda t: g.div(t if op == "asin" else g.neg(t), cofunction),)
        case "sinh" | "cosh":
            return (lambda t: g.mul(t, g.apply("cosh" if op == "sinh" else "sinh", a)),)
        case "asinh":
            return (lambda t: g.div(t, g.apply("hypot", a, ONE)),)
        case "acosh":
            return (lambda t: g.div(t, g.apply("sqrt", g.mul(g.sub(a, ONE), g.add(a, ONE)))),)
        case "atanh":
            return (lambda t: g.div(t, g.mul(g.sub(ONE, a), g.add(ONE, a))),)
        case "erf" | "erfc":
            peak = g.const((2 if op == "erf" else -2) / math.sqrt(math.pi))
            return (lambda t: g.mul(t, g.mul(peak, g.apply("exp", g.neg(g.mul(a, a))))),)
        case "hypot":
            return (lambda t: g.mul(t, g.div(a, y))), (lambda t: g.mul(t, g.div(rest[0], y)))
        case "fmod":
            return (lambda t: t), lambda t: g.mul(t, g.apply("round", g.div(g.sub(y, a), rest[0])))
        case "atan2":
            return _atan2_partials(g, a, rest[0])
        case "pow":
            return _pow_partials(g, y, a, rest[0])
        case "lt" | "le" | "eq" | "floor" | "round" | "detach":
            return (None,) * (1 + len(rest))
    raise AssertionError(f"no derivative rule for {op}")


def _atan2_partials(g: Graph, rise: int, run: int) -> Sequence[Partial]:
    square = g.add(g.mul(rise, rise), g.mul(run, run))
    at_origin = g.apply("eq", square, ZERO)
    scale = g.select(at_origin, ZERO, g.div(ONE, g.select(at_origin, ONE, square)))
    return (lambda t: g.mul(t, g.mul(run, scale))), (lambda t: g.neg(g.mul(t, g.mul(rise, scale))))


def _pow_partials(g: Graph, y: int, base: int, exponent: int) -> Sequence[Partial]:
    slope = g.mul(exponent, g.apply("pow", base, g.sub(exponent, ONE)))
    by_base = g.select(g.apply("eq", exponent, ZERO), ZERO, slope)
    flat = g.mul(g.apply("eq", base, ZERO), g.apply("le", ZERO, exponent))
    by_exponent = g.select(flat, ZERO, g.mul(y, g.apply("log", base)))
    return (lambda t: g.mul(t, by_base)), (lambda t: g.mul(t, by_exponent))
