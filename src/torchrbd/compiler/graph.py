"""A graph that simplifies itself as it is built. `listing.py` has its kinds of node.

A node is an integer that indexes a tuple `(op, *operands)`; operands precede their users. Equal
expressions are one node. Simplification changes no finite result, except for the sign of a zero.
Comparisons give 0.0 or 1.0.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from torchrbd.compiler.listing import (
    COUNTER,
    LEAVES,
    Access,
    Extent,
    Implicit,
    Listing,
    Load,
    Loop,
    Node,
    Offset,
    Put,
    Result,
    Shape,
    Size,
    Sum,
    is_term,
    pruned,
)

ZERO, ONE = 0, 1
MAX_OPERATIONS = 1_000_000
"""The largest graph that is compiled. It takes minutes."""
MAX_FUSED_OPERATIONS = 150_000
"""A user's function gives up sooner, since each torchrbd call in it is then still a kernel."""
_NODES_PER_OPERATION = 4
_LAST_ENTRIES = 64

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
    """The work exceeds the graph's limit."""


class Graph:
    def __init__(self, is_fused: bool = False) -> None:
        self.limit = MAX_FUSED_OPERATIONS if is_fused else MAX_OPERATIONS
        self.nodes: list[Node] = []
        self.values: list[float | None] = []
        """Each node's value, if it is a constant."""
        self.parameter_count = 0
        self._known: dict[Node, int] = {}
        self._negated: dict[int, int] = {}  # from a negation or negative constant to its opposite
        self._tables: dict[int, Sequence[int]] = {}  # so that a load at a known place is no load
        self.const(0.0), self.const(1.0)

    def _node(self, key: Node, value: float | None = None) -> int:
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = len(self.nodes)
            if node > _NODES_PER_OPERATION * self.limit:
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
        return [self.input(argument, place) for place in range(math.prod(shape))]

    def input(self, argument: int, place: int) -> int:
        return self._node(("input", argument, place))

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
        """Any operation on scalars, by its name. An array can be detached too."""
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

    def array(self, argument: int, size: int) -> int:
        return self._node(("array", argument, size))

    def arguments(self, shapes: Sequence[Shape], arrays: Collection[int]) -> list[list[int]]:
        return [
            [self.array(k, Extent(math.prod(shape)))] if k in arrays else self.inputs(k, shape)
            for k, shape in enumerate(shapes)
        ]

    def size(self, node: int) -> int | None:
        """The number of entries, if the node is an array."""
        op, *rest = self.nodes[node]
        while op == "detach":
            op, *rest = self.nodes[rest[0]]
        return op.size if isinstance(op, Sum) else rest[1] if op == "array" else None

    def load(self, array: int, access: Access, *indices: int) -> int:
        offset, size = access.offset, self.size(array)
        if array in self._tables and None not in (known := [self.values[x] for x in indices]):
            steps = (int(x or 0) * stride for x, stride in zip(known, access.strides, strict=True))
            return self._tables[array][offset + sum(steps)]
        # The last entries, as in `ys[-1]`, move with the size.
        if isinstance(size, Size) and offset >= max(size - _LAST_ENTRIES, size // 2 + 1):
            offset = Offset(offset)
        return self._node((Load(offset, access.strides, access.bounds), array, *indices))

    def put(self, value: int, access: Access, *indices: int) -> int:
        return self._node((Put(access.offset, access.strides, access.bounds), value, *indices))

    def sum(self, size: int, terms: Iterable[int]) -> int:
        return self._node((Sum(size), *(x for x in terms if self.nodes[x][1] != ZERO)))

    def table(self, nodes: Sequence[int]) -> int:
        """An array of `nodes`. Its size is no `Extent`, as a kernel may hold it within its code."""
        array = self.sum(len(nodes), [self.put(node, Access(k)) for k, node in enumerate(nodes)])
        self._tables[array] = nodes
        return array

    def results(self, op: Loop | Implicit, operands: Sequence[int]) -> list[int]:
        parent = self._node((op, *operands))
        if isinstance(op, Implicit):
            return [self._result(Result(k), parent) for k in range(len(op.body.outputs[0]))]
        return [
            self._result(Result(k, k >= op.carries), parent) for k in range(len(op.body.outputs))
        ]

    def _result(self, op: Result, parent: int) -> int:
        key = self.nodes[parent]
        if isinstance(key[0], Implicit) and self.values[key[1 + op.number]] is not None:
            return int(key[1 + op.number])
        return self._node((op, parent))

    def parameters(self, count: int) -> list[int]:
        """New scalars, on which to build a body."""
        first, self.parameter_count = self.parameter_count, self.parameter_count + count
        return [self._node(("parameter", k)) for k in range(first, self.parameter_count)]

    def enclose(
        self,
        parameters: Sequence[int],
        outputs: Sequence[Sequence[int]],
        counter: int | None = None,
        hoist: bool = True,
    ) -> tuple[Listing, list[int]]:
        """A body, and the nodes from outside that are its arguments after the `parameters`.

        With `hoist`, work that needs no parameter stays outside. Terms never do.
        """
        arguments = {node: k for k, node in enumerate(parameters)}
        arguments |= {} if counter is None else {counter: COUNTER}
        varying = set(arguments)
        for node in range(min(arguments, default=len(self.nodes)), len(self.nodes)):
            key = self.nodes[node]
            if key[0] not in LEAVES and not (hoist and varying.isdisjoint(key[1:])):
                varying.add(node)

        reached: dict[int, bool] = {}
        stack = [node for output in outputs for node in output]
        while stack:
            if (node := stack.pop()) not in reached:
                key = self.nodes[node]
                is_inside = node in varying or is_term(key) or isinstance(key[0], Loop | Implicit)
                reached[node] = is_inside = is_inside and node not in arguments
                stack += key[1:] if is_inside else ()

        place, nodes, captured = dict[int, int](), list[Node](), list[int]()
        for node in sorted(reached):
            place[node], key = len(nodes), self.nodes[node]
            if reached[node]:
                key = (key[0], *map(place.__getitem__, key[1:]))
            elif key[0] != "const":
                argument = arguments.get(node, len(parameters) + len(captured))
                captured += [node] * (node not in arguments)
                key = self.leaf_like(node, argument)
            nodes.append(key)
        return Listing(nodes, [[place[node] for node in output] for output in outputs]), captured

    def leaf_like(self, node: int, argument: int) -> Node:
        """What stands for `node` in a body."""
        size = self.size(node)
        return ("input", argument, 0) if size is None else ("array", argument, size)

    def arguments_like(self, outer: "Graph", operands: Sequence[int]) -> list[int]:
        """The arguments of a body that is built in this graph: the operands', then the counter."""
        leaves = (outer.leaf_like(node, k) for k, node in enumerate(operands))
        return [*map(self._node, leaves), *self.inputs(COUNTER, ())]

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

    def finish(
        self,
        outputs: Sequence[Sequence[int]],
        shapes: Sequence[Shape] = (),
        arrays: Iterable[int] = (),
    ) -> Listing:
        """Drop unused work and renumber."""
        listing = Listing(*pruned(self.nodes, outputs), list(shapes), tuple(sorted(arrays)))
        if listing.operations() > self.limit:
            raise GraphTooLarge
        return listing

    def replay(
        self, listing: Listing, inputs: Sequence[Sequence[int]] | None = None
    ) -> list[list[int]]:
        """Build a listing again on some nodes of this graph, and return its outputs.

        Each of the `inputs` lists an argument's scalars, or is one array. Without them the listing
        keeps its own.
        """
        built: list[int] = []
        for op, *rest in listing.nodes:
            if op == "const":
                built.append(self.const(rest[0]))
            elif op in LEAVES and inputs is None:
                built.append(self._node((op, *rest)))
            elif op == "array" and inputs:
                built.append(inputs[rest[0]][0])
            elif op == "input" and inputs:
                given = inputs[rest[0]]
                is_array = self.size(given[0]) is not None
                built.append(self.load(given[0], Access(rest[1])) if is_array else given[rest[1]])
            elif isinstance(op, str):
                built.append(self.apply(op, *map(built.__getitem__, rest)))
            elif isinstance(op, Result):
                built.append(self._result(op, built[rest[0]]))
            else:
                built.append(self._node((op, *map(built.__getitem__, rest))))
        return [[built[node] for node in output] for output in listing.outputs]


_SIMPLIFIED: dict[str, Callable[..., int]] = {
    name: getattr(Graph, name) for name in ("neg", "add", "mul", "div", "select")
}
