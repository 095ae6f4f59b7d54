"""Trace a body once, and make a loop, a Jacobian or an implicit derivative of it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from torch import Tensor

from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.listing import Extent, Implicit, Length, Loop
from torchrbd.compiler.reverse_mode import with_gradients
from torchrbd.compiler.tracing.counted_loop import Step, counted_loop
from torchrbd.compiler.tracing.elementwise import truth
from torchrbd.compiler.tracing.memory import Window
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.compiler.tracing.values import Nodes, Unsupported
from torchrbd.control import Tensors
from torchrbd.implicit import Function, Newton, implicit, root

MAX_LENGTH = 2**24 - 2
"""A float32 counts exactly up to here."""
T = TypeVar("T")


def scan(
    r: Recording,
    body: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]],
    carries: Tensors,
    xs: Tensors,
    length: int,
    is_foreign: bool = False,
) -> tuple[Tensors, Tensors]:
    """The last carries and the stacked `ys`. `is_foreign` marks a user's body, maybe not pure."""
    g, memory = r.graph, r.memory
    with r.paused():
        initial, sequences = _flat(r, carries), [r.ids(x) for x in xs]
        for ids in sequences if is_foreign else ():
            r.sequences |= {k for k in _sources(r, ids) if r.shapes[k][:1] == (length,)}
    ys: list[Tensor] = []

    def step(counter: int, parameters: list[int]) -> Step:
        with r.paused():
            given = _shaped(r, parameters, carries)
            rows = [
                r.wrap(_row(r, ids, counter), x.dtype) for ids, x in zip(sequences, xs, strict=True)
            ]
        nexts, ys[:] = body(given, rows)
        with r.paused():
            stacked = (
                memory.terms(r.ids(y), Window(ZERO).moved(counter, y.numel(), None)) for y in ys
            )
            return _flat(r, nexts), list(stacked)

    results = counted_loop(g, Length(length), None, initial, partial(_traced, r, is_foreign, step))
    with r.paused():
        stacked = [
            memory.view(g.sum(Extent(length * y.numel()), [term]), (length, *y.shape), y.numel())
            for y, term in zip(ys, results[len(initial) :], strict=True)
        ]
        wrapped = [r.wrap(ids, y.dtype) for ids, y in zip(stacked, ys, strict=True)]
        return r.as_results(_shaped(r, results, carries)), r.as_results(wrapped)


def while_loop(
    r: Recording,
    condition: Callable[[Tensors], Tensor],
    body: Callable[[Tensors], Tensors],
    values: Tensors,
    max_iterations: int,
    is_foreign: bool = False,
) -> Tensors:
    """The loop's first carry is the number of iterations that a sample is known to take."""
    g = r.graph

    def holds(tensors: Tensors) -> int:
        flag = condition(tensors)
        with r.paused():
            return truth(g, _flat(r, [flag])[0])

    with r.paused():
        initial = _flat(r, values)
    initial.insert(0, holds(values))
    counter, *parameters = g.parameters(1 + len(initial))

    def outputs() -> list[list[int]]:
        with r.paused():
            given = _shaped(r, parameters[1:], values)
        count = g.add(g.add(counter, ONE), holds(nexts := body(given)))
        with r.paused():
            return [[node] for node in (count, *_flat(r, nexts))]

    # Work that is hoisted would reach the gradients of samples that never enter the loop.
    listing, captured = g.enclose(parameters, _traced(r, is_foreign, outputs), counter, hoist=False)
    loop = Loop(listing, Length(max_iterations), len(initial), guarded=True)
    with r.paused():
        return r.as_results(_shaped(r, g.results(loop, [*initial, *captured])[1:], values))


def conditional(
    r: Recording, flag: Tensor, body: Callable[[Tensors], Tensors], values: Tensors
) -> Tensors:
    """A guarded loop of one iteration, which a sample takes if its `flag` is positive."""

    def step(_: int, parameters: list[int]) -> Step:
        with r.paused():
            given = _shaped(r, parameters, values)
        nexts = body(given)
        with r.paused():
            return _flat(r, nexts), []

    with r.paused():
        guard, *initial = _flat(r, [flag, *values])
    results = counted_loop(r.graph, 1, guard, initial, step)
    with r.paused():
        return r.as_results(_shaped(r, results, values))


def linearise(r: Recording, function: Function, x: Tensor) -> tuple[Tensor, Tensor]:
    """`function(x)` and its Jacobian, as `Control.linearise` gives them."""
    g = r.graph
    parameters = g.parameters(x.numel())
    with r.paused():
        (given,) = _shaped(r, parameters, [x])
    y = function(given)
    with r.paused():
        body, captured = g.enclose(parameters, [_flat(r, [y])])
        values, *rows = with_gradients(g, body, [*_flat(r, [x]), *captured], x.numel())
        return r.wrap(np.reshape(values, y.shape)), r.wrap(np.array(rows)[..., None])


def _sources(r: Recording, ids: Nodes) -> set[int]:
    """The arguments on which the last row of `ids` depends."""
    g, row = r.graph, np.asarray(ids[-1])
    window = r.memory.window_of(row)
    nodes = [window.array] if window else r.memory.nodes(row).ravel().tolist()
    return {g.nodes[x][1] for x in g.live(nodes) if g.nodes[x][0] in ("input", "array")}


def _row(r: Recording, ids: Nodes, counter: int) -> Nodes:
    """Evenly spaced constants, as from `arange`, are computed, so that they take no code."""
    g = r.graph
    if ids.ndim == 1 and len(ids) > 1 and (values := r.known_values(ids)) is not None:
        first, step = values[0], values[1] - values[0]
        if np.array_equal(values, first + step * np.arange(len(ids))):
            return np.array(g.add(g.const(first), g.mul(counter, g.const(step))))
    return r.memory.row(ids, counter)


def _traced(r: Recording, twice: bool, body: Callable[..., T], *nodes: object) -> T:
    """Equal work gives equal nodes, so a second trace shows whether the body has a state."""
    first, start = r.graph.parameter_count, len(r.writes)
    outputs = body(*nodes)
    if twice:
        r.graph.parameter_count, middle = first, len(r.writes)
        if body(*nodes) != outputs or r.writes[start:middle] != r.writes[middle:]:
            raise Unsupported(
                "its body changes something outside itself, such as a counter or a tensor; put "
                "what changes into the carry"
            )
    return outputs


def _flat(r: Recording, tensors: Tensors) -> list[int]:
    return [node for x in tensors for node in r.nodes(r.adopt(x)).ravel().tolist()]


def _shaped(r: Recording, nodes: Sequence[int], like: Tensors) -> list[Symbolic]:
    supply = iter(nodes)
    return [
        r.wrap(np.fromiter(supply, np.int64, x.numel()).reshape(x.shape), x.dtype) for x in like
    ]


def solution(
    g: Graph, y: Nodes, function: Callable[[Nodes], Nodes], solve: Callable[[Nodes], Nodes]
) -> Nodes:
    """`implicit`, on nodes."""
    if not y.size:
        return y
    parameters = g.parameters(2 * y.size)
    x_given, y_given = np.reshape(parameters, (2, *y.shape))
    answer, value = (np.ravel(z).tolist() for z in (solve(y_given), function(x_given)))
    body, captured = g.enclose(parameters, [value, answer])
    solver, needed = g.enclose(parameters[y.size :], [answer])
    (x,) = g.replay(solver, [[node] for node in (*y.ravel().tolist(), *needed)])
    return np.reshape(g.results(Implicit(body), [*x, *y.ravel().tolist(), *captured]), y.shape)


@implicit.register
def _(y: Symbolic, function: Function, solve: Function) -> Tensor:
    r = y.recording

    def on_nodes(work: Function, nodes: Nodes) -> Nodes:
        with r.paused():
            given = r.wrap(nodes)
        result = work(given)
        with r.paused():
            return r.nodes(result)

    with r.paused():
        nodes = r.nodes(y)
    x = solution(r.graph, nodes, partial(on_nodes, function), partial(on_nodes, solve))
    with r.paused():
        return r.as_results([r.wrap(x)])[0]


@root.register
def _(x: Symbolic, function: Function, newton: Newton) -> Tensor:
    r, g = x.recording, x.recording.graph
    parameters = g.parameters(2 * x.numel())
    with r.paused():
        found = [g.apply("detach", node) for node in _flat(r, [x])]
        x_given, y_given = _shaped(r, parameters, [x, x])
    value, step = function(x_given), newton(x_given, y_given)
    with r.paused():
        body, captured = g.enclose(parameters, [_flat(r, [value]), _flat(r, [step])])
        results = g.results(Implicit(body), [*found, *[ZERO] * len(found), *captured])
        return r.as_results(_shaped(r, results, [x]))[0]
