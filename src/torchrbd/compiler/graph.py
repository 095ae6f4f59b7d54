"""A scalar graph that simplifies itself as it is built.

A node is an integer that indexes a tuple `(op, *operands)`; operands precede their users. Equal
expressions are one node. Simplification changes no finite result, except for the sign of a zero.
Comparisons give 0.0 or 1.0.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Node = tuple[Any, ...]
Shape = tuple[int, ...]

ZERO, ONE = 0, 1
LEAVES = ("const", "input")
MAX_OPERATIONS = 150_000
"""The largest graph that is compiled. It takes about 20 s."""
_MAX_NODES = 4 * MAX_OPERATIONS

NUMPY_OPERATIONS: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "add": np.add,
    "mul": np.multiply,
    "select": np.where,
    "div": np.divide,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan2": np.arctan2,
    "pow": np.power,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "hypot": np.hypot,
    "fmod": np.fmod,
    "abs": np.abs,
    "floor": np.floor,
    "round": np.rint,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "detach": np.positive,
}


class GraphTooLarge(Exception):
    """The work exceeds `MAX_OPERATIONS`."""


class Listing(NamedTuple):
    """A finished graph: the nodes that some `outputs` need, and the shape of each output."""

    nodes: list[Node]
    outputs: list[list[int]]
    shapes: list[Shape]

    def operations(self) -> int:
        """The number of arithmetic operations; a sine counts as one, and a sign as none."""
        return sum(node[0] not in (*LEAVES, "neg", "detach") for node in self.nodes)

    def digest(self) -> str:
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.values: list[float | None] = []
        """Each node's value, if it is a constant."""
        self._known: dict[Node, int] = {}
        self._negated: dict[int, int] = {}  # from a negation or negative constant to its opposite
        self.const(0.0), self.const(1.0)

    def _node(self, key: Node, value: float | None = None) -> int:
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = len(self.nodes)
            if node > _MAX_NODES:
                raise GraphTooLarge
            self.nodes.append(key)
            self.values.append(value)
        return node

    def const(self, value: float) -> int:
        value = math.nan if math.isnan(value) else float(value) + 0.0
        node = self._node(("const", value), value)
        if not math.isnan(value) and value < 0 and node not in self._negated:
            self._negated[node] = self.const(-value)
        return node

    def inputs(self, argument: int, shape: Shape) -> list[int]:
        return [self._node(("input", argument, place)) for place in range(math.prod(shape))]

    def neg(self, a: int) -> int:
        if a in self._negated:
            return self._negated[a]
        if (x := self.values[a]) is not None:
            return self.const(-x)
        node = self._node(("neg", a))
        self._negated[node] = a
        return node

    def add(self, a: int, b: int) -> int:
        if a == ZERO or b == ZERO:
            return a or b
        x, y = self.values[a], self.values[b]
        if x is not None and y is not None:
            return self.const(x + y)
        if self._negated.get(a) == b or self._negated.get(b) == a:
            return ZERO
        return self._node(("add", a, b) if a < b else ("add", b, a))

    def sub(self, a: int, b: int) -> int:
        return self.add(a, self.neg(b)) if b != ZERO else a

    def mul(self, a: int, b: int) -> int:
        if a == ZERO or b == ZERO:
            return ZERO
        x, y = self.values[a], self.values[b]
        if x is not None and y is not None:
            return self.const(x * y)
        # Signs move outwards, so that (-a) b, a (-b) and a b share one product.
        flipped = (a in self._negated) != (b in self._negated)
        a, b = self._negated.get(a, a), self._negated.get(b, b)
        if a > b:
            a, b = b, a
        product = b if a == ONE else self._node(("mul", a, b))
        return self.neg(product) if flipped else product

    def div(self, a: int, b: int) -> int:
        return a if b == ONE else self._opaque("div", a, b)

    def select(self, condition: int, yes: int, no: int) -> int:
        """`yes` where `condition` is not zero, else `no`."""
        if (flag := self.values[condition]) is not None:
            return yes if flag else no
        return yes if yes == no else self._node(("select", condition, yes, no))

    def apply(self, op: str, *operands: int) -> int:
        """Any operation, by its name."""
        return (
            self._opaque(op, *operands)
            if op not in _SIMPLIFIED
            else _SIMPLIFIED[op](self, *operands)
        )

    def _opaque(self, op: str, *operands: int) -> int:
        values = [self.values[operand] for operand in operands]
        if None in values:
            return self._node((op, *operands))
        with np.errstate(all="ignore"):
            return self.const(float(NUMPY_OPERATIONS[op](*values)))

    def total(self, terms: Iterable[int]) -> int:
        result = ZERO
        for term in terms:
            result = self.add(result, term)
        return result

    def live(self, outputs: Iterable[int]) -> list[int]:
        """The nodes that `outputs` depend on, operands first."""
        needed = bytearray(len(self.nodes))
        for output in outputs:
            needed[output] = True
        for node in reversed(range(len(needed))):
            if needed[node] and (key := self.nodes[node])[0] not in LEAVES:
                for operand in key[1:]:
                    needed[operand] = True
        return [node for node, flag in enumerate(needed) if flag]

    def finish(self, outputs: Sequence[Sequence[int]], shapes: Sequence[Shape]) -> Listing:
        """Drop unused work and renumber."""
        place: dict[int, int] = {}
        nodes: list[Node] = []
        for node in self.live(node for output in outputs for node in output):
            place[node], key = len(nodes), self.nodes[node]
            nodes.append(key if key[0] in LEAVES else (key[0], *map(place.__getitem__, key[1:])))
        listing = Listing(nodes, [[place[n] for n in output] for output in outputs], list(shapes))
        if listing.operations() > MAX_OPERATIONS:
            raise GraphTooLarge
        return listing

    def replay(self, listing: Listing, inputs: Sequence[Sequence[int]]) -> list[list[int]]:
        """Build a listing again on some nodes of this graph, and return its outputs."""
        built: list[int] = []
        for op, *rest in listing.nodes:
            if op == "const":
                built.append(self.const(rest[0]))
            elif op == "input":
                built.append(inputs[rest[0]][rest[1]])
            else:
                built.append(self.apply(op, *map(built.__getitem__, rest)))
        return [[built[node] for node in output] for output in listing.outputs]


_SIMPLIFIED: dict[str, Callable[..., int]] = {
    name: getattr(Graph, name) for name in ("neg", "add", "mul", "div", "select")
}
