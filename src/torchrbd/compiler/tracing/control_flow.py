"""The loops and branches of an algorithm, recorded into its graph."""

from collections.abc import Callable

from torch import Tensor

from torchrbd.compiler.tracing import loops
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.control import Control, Tensors, control_for


class _Recorded(Control):
    can_skip = True

    def __init__(self, recording: Recording) -> None:
        self._r = recording

    def fold(
        self, body: Callable[[Tensors, Tensors], Tensors], values: Tensors, xs: Tensors
    ) -> Tensors:
        return loops.scan(self._r, lambda *given: (body(*given), ()), values, xs, len(xs[0]))[0]

    def for_each(self, function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
        def step(_: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
            return (), [function(*(row[None] for row in rows))[0]]

        (y,) = loops.scan(self._r, step, (), xs, len(xs[0]))[1]
        return self._r.wrap(self._r.nodes(y), y.dtype)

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


@control_for.register
def _(like: Symbolic) -> Control:
    return _Recorded(like.recording)
