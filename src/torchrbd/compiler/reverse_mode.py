"""Reverse-mode derivatives of a graph, as more graph, so that they exist to any order."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from torchrbd.compiler.derivatives import partials
from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.listing import (
    COUNTER,
    LEAVES,
    Access,
    Extent,
    Implicit,
    Listing,
    Load,
    Loop,
    Put,
    Shape,
    Sum,
    is_term,
)


def vjp(
    listing: Listing, shapes: Sequence[Shape], wanted: Sequence[int], seeded: Sequence[int]
) -> Listing:
    """From the inputs and cotangents of the `seeded` outputs, to cotangents of `wanted` inputs."""
    g, results = Graph(), listing.array_results()
    inputs = g.arguments(shapes, listing.arrays)
    outputs = g.replay(_saving_carries(listing), inputs)
    arrays = [*listing.arrays, *(n for n, k in enumerate(seeded, len(shapes)) if k in results)]
    seeds = g.arguments([*shapes, *(listing.shapes[k] for k in seeded)], arrays)[len(shapes) :]
    pairs = [
        pair
        for k, nodes in zip(seeded, seeds, strict=True)
        for pair in zip(outputs[k], nodes, strict=True)
    ]
    found = _Cotangents(g, pairs, [node for k in wanted for node in inputs[k]])
    return g.finish(
        [list(map(found.of, inputs[k])) for k in wanted], [shapes[k] for k in wanted], arrays
    )


def with_gradients(g: Graph, body: Listing, operands: Sequence[int], count: int) -> list[list[int]]:
    """A body's one output at some `operands`, then each entry's gradient by the first `count`."""
    h = Graph()
    inner = h.arguments_like(g, operands)[:COUNTER]
    (values,) = h.replay(_saving_carries(body), [[node] for node in inner])
    wanted = inner[:count]
    rows = [list(map(_Cotangents(h, [(y, ONE)], wanted).of, wanted)) for y in values]
    return g.replay(h.finish([values, *rows]), [[node] for node in operands])


class _Cotangents:
    """One backward sweep, from some nodes and their seeds to the `wanted` nodes.

    Carrying a cotangent out of a branch would cost as much when the branch is skipped. So what a
    loop passes on to its branches has `entries` in an array, and the branches add `terms` to it.
    """

    def __init__(
        self,
        g: Graph,
        seeds: Sequence[tuple[int, int]],
        wanted: Iterable[int],
        entries: Mapping[int, Access] = {},
    ) -> None:
        self._g, self._varying, self._entries = g, set(wanted), entries
        self.terms: list[int] = []
        self.touched: set[Access] = set()
        self.scalars: dict[int, int] = defaultdict(lambda: ZERO)
        self.parts: dict[int, list[int]] = defaultdict(list)
        """For an array or a term, the arrays and terms that add up to its cotangent."""
        order = [n for n in g.live(node for node, _ in seeds) if g.nodes[n][0] not in LEAVES]
        for node in order:
            if not self._varying.isdisjoint(g.nodes[node][1:]):
                self._varying.add(node)
        for node, seed in seeds:
            self._add(node, seed)
        for node in reversed(order):
            if node in self._varying:
                self._pull(node)

    def of(self, node: int) -> int:
        size = self._g.size(node)
        return self.scalars[node] if size is None else self._g.sum(size, self.parts[node])

    def _add(self, node: int, cotangent: int) -> None:
        g = self._g
        if is_term(g.nodes[cotangent]) or g.size(cotangent) is not None:
            self.parts[node].append(cotangent)
        else:
            self.scalars[node] = g.add(self.scalars[node], cotangent)

    def _pull(self, node: int) -> None:
        g, scalars, (op, *operands) = self._g, self.scalars, self._g.nodes[node]
        if isinstance(op, str):
            if (cotangent := scalars[node]) != ZERO:
                for x, partial in zip(operands, partials(g, node), strict=True):
                    if partial and x in self._varying:
                        scalars[x] = g.add(scalars[x], partial(cotangent))
        elif isinstance(op, Load):
            if scalars[node] != ZERO and operands[0] in self._varying:
                self._add(operands[0], g.put(scalars[node], op, *operands[1:]))
        elif isinstance(op, Put):
            self._add(operands[0], g.total(g.load(x, op, *operands[1:]) for x in self.parts[node]))
        elif isinstance(op, Sum):
            terms = [x for x in self.parts[node] if is_term(g.nodes[x])]
            arrays = [x for x in self.parts[node] if not is_term(g.nodes[x])]
            for term in operands:
                self.parts[term] += [*arrays, g.sum(op.size, terms)] if terms else arrays
        elif isinstance(op, Loop):
            self._pull_loop(op, operands)
        elif isinstance(op, Implicit):
            self._pull_implicit(op, operands)

    def _pull_loop(self, loop: Loop, operands: list[int]) -> None:
        """A loop in the other direction, which runs the body again from each saved carry."""
        g, n, m = self._g, loop.carries, len(operands)
        results = g.results(loop, operands)
        seeds = [self.scalars[x] for x in results[:n]]
        arrays = [(k, x) for k in range(n, len(results)) for x in self.parts[results[k]]]
        if not arrays and not any(seeds):
            return
        # It carries the guard, and a cotangent for each operand.
        count = operands[0] if loop.is_conditional else results[0]
        carried = [count if loop.guarded else ZERO, *seeds, *[ZERO] * (m - n)]
        saved = g.sum(Extent(loop.length * n), results[-1:])
        outer = [*carried, *operands, saved, *(x for _, x in arrays)]

        h = Graph()
        guard, *inner, counter = h.arguments_like(g, outer)
        cotangents, inputs, (saved, *array_seeds) = inner[:m], inner[m : 2 * m], inner[2 * m :]
        if not loop.is_conditional:
            inputs[:n] = (h.load(saved, _saved_at(k, n), counter) for k in range(n))
        outputs = h.replay(_saving_carries(loop.body), [[x] for x in (*inputs, counter)])
        wanted = [k for k in range(m) if k < n or operands[k] in self._varying]
        pairs = [(y, x) for (k, _), x in zip(arrays, array_seeds, strict=True) for y in outputs[k]]
        scalars = [k for k in wanted[n:] if g.size(operands[k]) is None]
        entries = {k: self._entries[operands[k]] for k in scalars if operands[k] in self._entries}
        if owns_array := not entries and _has_branches(loop.body):
            entries = {k: Access(number) for number, k in enumerate(scalars)}
        inner_entries = {inputs[k]: entry for k, entry in entries.items()}
        # A carry that no seed reaches gets none, since even a zero would turn infinity into NaN.
        reached = {k for k in range(n) if seeds[k] != ZERO}
        while True:
            nexts = [(outputs[k][0], cotangents[k]) for k in sorted(reached)]
            found = _Cotangents(h, pairs + nexts, [inputs[k] for k in wanted], inner_entries)
            if not (more := {k for k in range(n) if found.scalars[inputs[k]] != ZERO} - reached):
                break
            reached |= more

        direct = [(y, at) for x, at in inner_entries.items() if (y := found.scalars.pop(x, ZERO))]
        terms = [*found.terms, *(h.put(y, at) for y, at in direct)]
        touched = found.touched | {at for _, at in direct}
        totals = [
            h.add(found.scalars[x], ZERO if k < n else cotangents[k]) for k, x in enumerate(inputs)
        ]
        body = h.finish([[guard], *([x] for x in totals), *(found.parts[x] for x in inputs), terms])
        reverse = not (loop.reverse or loop.is_conditional)
        backward = replace(loop, body=body, carries=1 + m, reverse=reverse)
        _, *pulled = g.results(backward, outer)
        for k in wanted:
            if found.parts[inputs[k]]:
                self._add(operands[k], pulled[m + k])
            elif k in reached or found.scalars[inputs[k]] != ZERO:
                self._add(operands[k], pulled[k])
        if terms and owns_array:
            array = g.sum(len(entries), pulled[-1:])
            for k, entry in entries.items():
                if entry in touched:
                    self._add(operands[k], g.load(array, entry))
        elif terms:
            self.terms += pulled[-1:]
            self.touched |= touched

    def _pull_implicit(self, op: Implicit, operands: list[int]) -> None:
        """With `A = ∂f/∂x`, the cotangent of `y` is `λ = A⁻ᵀ x̄`, and that of `f` is `-λ`."""
        g, n = self._g, len(op.body.outputs[0])
        x = g.results(op, operands)
        seeds = [ZERO if g.values[node] is not None else self.scalars[node] for node in x]
        if not any(seeds):
            return
        h, outer = Graph(), [*x, *operands[n:], *seeds]
        inner = h.arguments_like(g, outer)[:COUNTER]
        f, solution = h.replay(_saving_carries(op.body), [[node] for node in inner])
        y = inner[n : 2 * n]
        others = [k for k in range(2 * n, len(operands)) if operands[k] in self._varying]
        pairs = [(solution[k], inner[k - n]) for k in range(n) if seeds[k] != ZERO]
        adjoint = list(map(_Cotangents(h, pairs, y).of, y))
        pairs = [(node, h.neg(seed)) for node, seed in zip(f, adjoint, strict=True)]
        found = _Cotangents(h, pairs, [inner[k] for k in others])
        pulled = [found.parts[inner[k]] or [found.scalars[inner[k]]] for k in others]
        listing = h.finish([*([node] for node in adjoint), *pulled])
        replayed = g.replay(listing, [[node] for node in outer])
        for k, nodes in zip([*range(n, 2 * n), *others], replayed, strict=True):
            for node in nodes:
                self._add(operands[k], node)


def _has_branches(listing: Listing) -> bool:
    loops = (op for op, *_ in listing.nodes if isinstance(op, Loop))
    return any(loop.is_conditional or _has_branches(loop.body) for loop in loops)


def _saved_at(carry: int, carries: int) -> Access:
    return Access(carry, (carries,), (None,))


def _saving_carries(listing: Listing) -> Listing:
    """Give each loop a last output, with the carries at the start of every iteration."""

    def saving(loop: Loop) -> Loop:
        h, n = Graph(), loop.carries
        carries, (counter,) = [h.inputs(k, ())[0] for k in range(n)], h.inputs(COUNTER, ())
        puts = [h.put(x, _saved_at(k, n), counter) for k, x in enumerate(carries)]
        return replace(loop, body=h.finish([*h.replay(loop.body), puts]))

    nodes = [(saving(x[0]), *x[1:]) if isinstance(x[0], Loop) else x for x in listing.nodes]
    return listing._replace(nodes=nodes)
