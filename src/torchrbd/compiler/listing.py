"""The kinds of node in a graph, and a finished graph.

A node is a tuple `(op, *operands)`, and stands for one of three things:

- A *scalar*: one number per sample. Integers and flags are floats too.
- An *array* in memory: an argument of the kernel, or a `Sum`. `Load` reads one.
- A *term* of a `Sum`: a `Put`, or all that the iterations of a `Loop` put.

Nothing is ever overwritten, so `Load` and `Put` are each other's derivatives.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

Node = tuple[Any, ...]
Shape = tuple[int, ...]

LEAVES = ("const", "input", "array", "parameter")
"""`("const", value)`, `("input", argument, place)`, `("array", argument, size)`, and, only while a
body is being built, `("parameter", number)`."""
COUNTER = -1
"""The argument of a loop's body that counts the iterations."""


class Size(int):
    """An integer that a kernel gets at launch, so that another value needs no other code."""

    in_template = 0
    """The value that it replaced, if any. Sizes that differed there stay apart."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {int(self)} {self.in_template}>"


# Equal sizes share a parameter of the kernel. The kinds keep them from being equal by chance.
class Length(Size):
    """A number of iterations."""


class Extent(Size):
    """A number of entries."""


class Stride(Size):
    """A distance between entries."""


class Offset(Size):
    """The place of an entry."""


_SIZE = re.compile(r"<\w+ -?\d+ \d+>")


@dataclass(frozen=True)
class Access:
    """The place `offset + Σ stride · index`.

    An index is clamped to lie below its bound, and NaN counts as 0. A loop's counter needs no
    bound, and has None.
    """

    offset: int
    strides: tuple[int, ...] = ()
    bounds: tuple[int | None, ...] = ()


class Load(Access):
    """`(Load, array, *indices)`."""


class Put(Access):
    """`(Put, value, *indices)`: an array that is zero but for one entry."""


@dataclass(frozen=True)
class Sum:
    """`(Sum, *terms)`."""

    size: int


@dataclass(frozen=True)
class Loop:
    """`(Loop, *operands)`, where operand `k` is argument `k` of the `body`.

    The first operands are the `carries`, and the body's first outputs their next values. Its other
    outputs are lists of terms. In a `guarded` loop a sample takes part only while the counter is
    below its first carry, which must stay constant if the loop runs in `reverse`.
    """

    body: "Listing" = field(hash=False)
    length: int
    carries: int
    reverse: bool = False
    guarded: bool = False

    @property
    def is_conditional(self) -> bool:
        """Whether it is a branch: its body runs once, or not at all."""
        return self.guarded and not isinstance(self.length, Size) and self.length == 1


@dataclass(frozen=True)
class Implicit:
    """`(Implicit, *x, *y, *others)`: the values `x`, differentiated as the solution of `f(x) = y`.

    The `body` takes the same arguments. Its two outputs are `f(x)` and the solver's answer for `y`.
    """

    body: "Listing" = field(hash=False)


@dataclass(frozen=True)
class Result:
    """`(Result, parent)`: one output of a `Loop`, or one `x` of an `Implicit`."""

    number: int
    is_term: bool = False


class Listing(NamedTuple):
    """A finished graph: the nodes that some `outputs` need, and the shape of each output.

    An output lists its scalars, or is one `Sum`. The arguments in `arrays` stay in memory.
    """

    nodes: list[Node]
    outputs: list[list[int]]
    shapes: Sequence[Shape] = ()
    arrays: tuple[int, ...] = ()

    def operations(self) -> int:
        """The size of the code. A sine counts as one, a sign as none, and a loop's body once."""
        return sum(
            op.body.operations() if isinstance(op, Loop) else op not in (*LEAVES, "neg", "detach")
            for op, *_ in self.lowered().nodes
        )

    def work(self) -> int:
        """About how many steps one sample takes, if every loop runs to its end."""
        loops = (node[0] for node in self.nodes if isinstance(node[0], Loop))
        return len(self.nodes) + sum(loop.length * loop.body.work() for loop in loops)

    def has_sums(self) -> bool:
        """Whether it may make arrays of its own."""
        return any(isinstance(node[0], Sum | Loop) for node in self.nodes)

    def array_results(self) -> list[int]:
        first = (self.nodes[output[0]][0] if output else None for output in self.outputs)
        return [k for k, op in enumerate(first) if isinstance(op, Sum)]

    def lowered(self) -> "Listing":
        """Without what only derivatives need."""
        if not any(isinstance(node[0], Loop | Implicit) for node in self.nodes):
            return self
        return Listing(*pruned(self.nodes, self.outputs, True), self.shapes, self.arrays)

    def solutions(self) -> list[int]:
        """The outputs that are the `x` of an `Implicit`."""

        def is_solved(node: int) -> bool:
            op, *rest = self.nodes[node]
            return isinstance(op, Result) and isinstance(self.nodes[rest[0]][0], Implicit)

        return [
            k for k, output in enumerate(self.outputs) if output and all(map(is_solved, output))
        ]

    def given_solutions(self, first: int) -> "Listing":
        """The same, but its `solutions` are further arguments, from `first` on, and not solved."""
        given = [
            (("input", argument, place), self.nodes[node])
            for argument, k in enumerate(self.solutions(), first)
            for place, node in enumerate(self.outputs[k])
        ]
        nodes, n = list[Node](leaf for leaf, _ in given), len(given)
        nodes += [x if x[0] in LEAVES else (x[0], *(k + n for k in x[1:])) for x in self.nodes]
        for leaf, (_, (result, parent)) in enumerate(given):
            key = nodes[parent + n]
            nodes[parent + n] = (*key[: 1 + result.number], leaf, *key[2 + result.number :])
        outputs = [[node + n for node in output] for output in self.outputs]
        return Listing(*pruned(nodes, outputs), self.shapes, self.arrays)

    def identity(self) -> tuple[str, dict[str, int]]:
        """A digest of all that decides the code, and by their `repr` the sizes that do not."""
        numbers: dict[str, int] = {}
        text = _SIZE.sub(
            lambda size: f"<{numbers.setdefault(size[0], len(numbers))}>",
            repr((self.nodes, self.outputs, self.arrays)),
        )
        sizes = {name: int(name[:-1].split()[1]) for name in numbers}
        return hashlib.sha256(text.encode()).hexdigest(), sizes


def shortened(sizes: dict[str, int], longest: int) -> dict[str, int]:
    """The sizes of `Listing.identity`, with no `Length` above `longest`."""
    return {k: min(n, longest) if k.startswith("<Length ") else n for k, n in sizes.items()}


def is_term(node: Node) -> bool:
    return isinstance(op := node[0], Put) or (isinstance(op, Result) and op.is_term)


def pruned(
    nodes: list[Node], outputs: Sequence[Sequence[int]], lower: bool = False
) -> tuple[list[Node], list[list[int]]]:
    """Drop unused work, within loops too, and renumber. `lower` also drops every `Implicit`."""
    needed = {node for output in outputs for node in output}
    kept: dict[int, Node] = {}
    results: dict[int, set[int]] = {}
    renumbered: dict[int, list[int]] = {}
    for node in reversed(range(max(needed, default=-1) + 1)):
        if node not in needed:
            continue
        key = nodes[node]
        if isinstance(op := key[0], Loop):
            key, renumbered[node] = _pruned_loop(op, key[1:], results[node], lower)
        elif isinstance(op, Result):
            results.setdefault(key[1], set()).add(op.number)
            if lower and isinstance(nodes[key[1]][0], Implicit):
                key = ("detach", nodes[key[1]][1 + op.number])
        kept[node] = key
        if op not in LEAVES:
            needed.update(key[1:])

    place: dict[int, int] = {}
    listed: list[Node] = []
    for node, key in reversed(kept.items()):
        place[node], op = len(listed), key[0]
        if isinstance(op, Result) and key[1] in renumbered:
            op = replace(op, number=renumbered[key[1]].index(op.number))
        listed.append(key if op in LEAVES else (op, *map(place.__getitem__, key[1:])))
    return listed, [[place[node] for node in output] for output in outputs]


def _pruned_loop(
    loop: Loop, operands: Sequence[int], used: set[int], lower: bool
) -> tuple[Node, list[int]]:
    """The loop's node, and which of its outputs are left."""
    used, carried = set(used), {0} if loop.guarded else set[int]()
    while True:
        order = sorted(used := used | carried)
        nodes, outputs = pruned(loop.body.nodes, [loop.body.outputs[k] for k in order], lower)
        read = {key[1] for key in nodes if key[0] in ("input", "array")} - {COUNTER}
        if (carried := {k for k in read if k < loop.carries}) <= used:
            break
    carries = [k for k in order if k < loop.carries]
    arguments = carries + sorted(read - carried)
    moved = {k: place for place, k in enumerate(arguments)} | {COUNTER: COUNTER}
    nodes = [(x[0], moved[x[1]], x[2]) if x[0] in ("input", "array") else x for x in nodes]
    smaller = replace(loop, body=Listing(nodes, outputs), carries=len(carries))
    return (smaller, *(operands[k] for k in arguments)), order
