"""The loops and branches of an algorithm, recorded into its graph."""

from collections.abc import Callable, Sequence

from torch import Tensor

from torchrbd.compiler.tracing import lists, loops
from torchrbd.compiler.tracing.memory import LARGE
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.control import Control, Search, Tensors, Terms, control_for


class _Recorded(Control):
    can_skip = True

    def __init__(self, recording: Recording) -> None:
        self._r = recording

    def fold(
        self, body: Callable[[Tensors, Tensors], Tensors], values: Tensors, xs: Tensors
    ) -> Tensors:
        return loops.scan(self._r, lambda *given: (body(*given), ()), values, xs, len(xs[0]))[0]

    def scan(
        self,
        body: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]],
        values: Tensors,
        xs: Tensors,
    ) -> tuple[Tensors, Tensors]:
        last, ys = loops.scan(self._r, body, values, xs, len(xs[0]))
        return last, list(map(self._loaded, ys))

    def repeat(self, count: int, body: Callable[[Tensors], Tensors], values: Tensors) -> Tensors:
        return loops.scan(self._r, lambda given, _: (body(given), ()), values, (), count)[0]

    def for_each(self, function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
        def step(_: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
            return (), [function(*(row[None] for row in rows))[0]]

        (y,) = loops.scan(self._r, step, (), xs, len(xs[0]))[1]
        return self._loaded(y)

    def _loaded(self, y: Tensor) -> Tensor:
        """A small result as nodes. Left in memory, it would pull in what it is joined to."""
        with self._r.paused():
            return y if y.numel() > LARGE else self._r.wrap(self._r.nodes(y), y.dtype)

    def when(self, flag: Tensor, body: Callable[[Tensors], Tensors], values: Tensors) -> Tensors:
        return loops.conditional(self._r, flag, body, values)

    def while_loop(
        self,
        condition: Callable[[Tensors], Tensor],
        body: Callable[[Tensors], Tensors],
        values: Tensors,
        max_iterations: int,
    ) -> Tensors:
        return loops.while_loop(self._r, condition, body, values, max_iterations)

    def linearise(self, function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
        return loops.linearise(self._r, function, x)

    def table(self, x: Tensor) -> Tensor:
        return lists.table(self._r, x)

    def collect(
        self, like: Tensor, searches: Sequence[Search], capacities: Sequence[int]
    ) -> list[tuple[Tensor, Tensor]]:
        return lists.collect(self._r, searches, capacities)

    def map_list(
        self, count: Tensor | None, function: Callable[..., Tensors], *xs: Tensor
    ) -> Tensors:
        return function(*xs) if count is None else lists.mapped(self._r, count, function, xs)

    def add_up(self, size: int, terms: Sequence[Terms]) -> Tensor:
        unrolled, looped = ([x for x in terms if (x.used is None) == k] for k in (True, False))
        totals = [super().add_up(size, unrolled)] if unrolled else []
        totals += [lists.added_up(self._r, size, looped)] if looped else []
        return sum(totals[1:], totals[0])


@control_for.register
def _(like: Symbolic) -> Control:
    return _Recorded(like.recording)
