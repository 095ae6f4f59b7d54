"""Build a loop of the graph from a body that works on nodes."""

from collections.abc import Callable

from torchrbd.compiler.graph import Graph
from torchrbd.compiler.listing import Loop

Step = tuple[list[int], list[list[int]]]
"""What one iteration gives: the next carries, and the terms that it adds to each array."""


def counted_loop(
    g: Graph,
    length: int,
    guard: int | None,
    initial: list[int],
    body: Callable[[int, list[int]], Step],
) -> list[int]:
    """The last carries, then a term for each array, from `body(counter, carries)`.

    With a `guard`, each sample stops once the counter reaches its own value of that node.
    """
    guards = [] if guard is None else [guard]
    counter, *parameters = g.parameters(1 + len(guards) + len(initial))
    nexts, terms = body(counter, parameters[len(guards) :])
    outputs = [*([x] for x in (*parameters[: len(guards)], *nexts)), *terms]
    # Work that is hoisted would reach the gradients of samples that never enter the loop.
    listing, captured = g.enclose(parameters, outputs, counter, hoist=not guards)
    loop = Loop(listing, length, len(parameters), guarded=bool(guards))
    return g.results(loop, [*guards, *initial, *captured])[len(guards) :]
