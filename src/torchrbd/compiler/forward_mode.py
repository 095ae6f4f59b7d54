"""Forward-mode derivatives of a graph, as more graph, so that they exist to any order."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from torchrbd.compiler.derivatives import partials
from torchrbd.compiler.graph import ZERO, Graph
from torchrbd.compiler.listing import LEAVES, Implicit, Listing, Load, Loop, Put, Shape, Sum


def jvp(listing: Listing, shapes: Sequence[Shape], moved: Sequence[int]) -> Listing:
    """From the inputs and tangents of the `moved` ones, to the tangents of all outputs."""
    g = Graph()
    arrays = [
        *listing.arrays,
        *(n for n, k in enumerate(moved, len(shapes)) if k in listing.arrays),
    ]
    inputs = g.arguments([*shapes, *(shapes[k] for k in moved)], arrays)
    outputs = g.replay(listing, inputs)
    pairs = [
        pair
        for k, tangents in zip(moved, inputs[len(shapes) :], strict=True)
        for pair in zip(inputs[k], tangents, strict=True)
    ]
    found = _Tangents(g, pairs, outputs)
    return g.finish([list(map(found.of, output)) for output in outputs], listing.shapes, arrays)


class _Tangents:
    """One forward sweep, from some nodes and their tangents to the `outputs`."""

    def __init__(
        self, g: Graph, seeds: Iterable[tuple[int, int]], outputs: Sequence[Sequence[int]]
    ) -> None:
        self._g = g
        self.known = {node: tangent for node, tangent in seeds if tangent != ZERO}
        """A tangent is of its node's own kind. One that is zero is left out."""
        for node in g.live(node for output in outputs for node in output):
            op, *operands = g.nodes[node]
            if op not in LEAVES and not self.known.keys().isdisjoint(operands):
                self._set(node, self._push(node))

    def of(self, node: int) -> int:
        size = self._g.size(node)
        return self.known.get(node, ZERO if size is None else self._g.sum(size, ()))

    def terms(self, terms: Iterable[int]) -> list[int]:
        return [self.known[term] for term in terms if term in self.known]

    def _set(self, node: int, tangent: int) -> None:
        if tangent != ZERO:
            self.known[node] = tangent

    def _push(self, node: int) -> int:
        g, known, (op, *operands) = self._g, self.known, self._g.nodes[node]
        if isinstance(op, str):
            pairs = zip(operands, partials(g, node), strict=True)
            return g.total(partial(known[x]) for x, partial in pairs if partial and x in known)
        if isinstance(op, Load | Put) and operands[0] in known:
            access = g.load if isinstance(op, Load) else g.put
            return access(known[operands[0]], op, *operands[1:])
        if isinstance(op, Sum):
            return g.sum(op.size, self.terms(operands))
        if isinstance(op, Loop):
            self._push_loop(op, operands)
        elif isinstance(op, Implicit):
            self._push_implicit(op, operands)
        return ZERO

    def _push_loop(self, loop: Loop, operands: list[int]) -> None:
        """The same loop, which also carries the tangents."""
        g, n, h = self._g, loop.carries, Graph()
        tangents = [self.known.get(x, ZERO) for x in operands]
        outer = [*operands[:n], *tangents, *operands[n:]]
        *inner, counter = h.arguments_like(g, outer)
        inputs, seeds = inner[:n] + inner[n + len(operands) :], inner[n : n + len(operands)]
        outputs = h.replay(loop.body, [[x] for x in (*inputs, counter)])
        # A carry that nothing moves gets no tangent, since even a zero turns infinity into NaN.
        moved = {k for k, x in enumerate(operands) if x in self.known}
        while True:
            found = _Tangents(h, [(inputs[k], seeds[k]) for k in moved], outputs)
            if not (more := {k for k in range(n) if outputs[k][0] in found.known} - moved):
                break
            moved |= more

        terms = list(map(found.terms, outputs[n:]))
        body = h.finish([*outputs[:n], *([found.of(x)] for (x,) in outputs[:n]), *terms])
        pushed = g.results(replace(loop, body=body, carries=2 * n), outer)[n:]
        for k, (result, tangent) in enumerate(zip(g.results(loop, operands), pushed, strict=True)):
            if k in moved if k < n else terms[k - n]:
                self._set(result, tangent)

    def _push_implicit(self, op: Implicit, operands: list[int]) -> None:
        """With `A = ∂f/∂x`, the tangent of `x` is `A⁻¹ (dy - df)`."""
        g, n, h = self._g, len(op.body.outputs[0]), Graph()
        x, m = g.results(op, operands), len(operands)
        outer = [*x, *operands[n:], *(self.known.get(node, ZERO) for node in operands)]
        inner = h.arguments_like(g, outer)
        f, solution = h.replay(op.body, [[node] for node in inner])
        others = [(inner[k], inner[m + k]) for k in range(2 * n, m) if operands[k] in self.known]
        df = map(_Tangents(h, others, [f]).of, f)
        change = [(inner[k], h.sub(inner[m + k], term)) for k, term in enumerate(df, n)]
        listing = h.finish([list(map(_Tangents(h, change, [solution]).of, solution))])
        for node, tangent in zip(x, g.replay(listing, [[k] for k in outer])[0], strict=True):
            if g.values[node] is None:
                self._set(node, tangent)
