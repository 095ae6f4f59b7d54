"""Derivatives of a graph, as more graph, so that they exist to any order.

One table serves both modes: multiplying by a scalar partial derivative is its own transpose. At
kinks and singular points the rules follow PyTorch's.
"""

import math
from collections.abc import Callable, Sequence

from torchrbd.compiler.graph import LEAVES, ONE, ZERO, Graph, Listing, Shape

Partial = Callable[[int], int]
"""Multiplies a tangent or a cotangent by one partial derivative."""


def sign(g: Graph, a: int) -> int:
    return g.sub(g.apply("lt", ZERO, a), g.apply("lt", a, ZERO))


def _partials(g: Graph, y: int) -> Sequence[Partial | None]:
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


def _rebuilt(
    listing: Listing, shapes: Sequence[Shape]
) -> tuple[Graph, list[list[int]], list[list[int]]]:
    graph = Graph()
    inputs = [graph.inputs(argument, shape) for argument, shape in enumerate(shapes)]
    return graph, inputs, graph.replay(listing, inputs)


def vjp(
    listing: Listing, shapes: Sequence[Shape], wanted: Sequence[int], seeded: Sequence[int]
) -> Listing:
    """From the inputs and cotangents of the `seeded` outputs, to cotangents of `wanted` inputs."""
    g, inputs, outputs = _rebuilt(listing, shapes)
    order = [
        n for n in g.live(n for k in seeded for n in outputs[k]) if g.nodes[n][0] not in LEAVES
    ]
    varying = {node for k in wanted for node in inputs[k]}
    for node in order:
        if not varying.isdisjoint(g.nodes[node][1:]):
            varying.add(node)

    cotangents: dict[int, int] = {}
    for argument, k in enumerate(seeded, len(shapes)):
        for node, seed in zip(outputs[k], g.inputs(argument, listing.shapes[k]), strict=True):
            cotangents[node] = g.add(cotangents.get(node, ZERO), seed)
    for node in reversed(order):
        if node in varying and (cotangent := cotangents.get(node, ZERO)) != ZERO:
            for operand, partial in zip(g.nodes[node][1:], _partials(g, node), strict=True):
                if partial and operand in varying:
                    cotangents[operand] = g.add(cotangents.get(operand, ZERO), partial(cotangent))
    results = [[cotangents.get(node, ZERO) for node in inputs[k]] for k in wanted]
    return g.finish(results, [shapes[k] for k in wanted])


def jvp(listing: Listing, shapes: Sequence[Shape], moved: Sequence[int]) -> Listing:
    """From the inputs and tangents of the `moved` ones, to the tangents of all outputs."""
    g, inputs, outputs = _rebuilt(listing, shapes)
    tangents: dict[int, int] = {}
    for argument, k in enumerate(moved, len(shapes)):
        tangents.update(zip(inputs[k], g.inputs(argument, shapes[k]), strict=True))
    for node in g.live(node for output in outputs for node in output):
        op, *operands = g.nodes[node]
        if op not in LEAVES and not tangents.keys().isdisjoint(operands):
            pairs = zip(operands, _partials(g, node), strict=True)
            tangent = g.total(
                partial(tangents[x]) for x, partial in pairs if partial and x in tangents
            )
            if tangent != ZERO:
                tangents[node] = tangent
    return g.finish(
        [[tangents.get(node, ZERO) for node in output] for output in outputs], listing.shapes
    )
