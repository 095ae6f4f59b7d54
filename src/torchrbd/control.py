"""Loops and branches for algorithms: Python's on the torch backend, and real ones in a kernel.

Tensors have their samples last. What a body returns has the shapes of what it is given, but that a
sample axis of length 1 may grow.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from torchrbd.torch_modes import is_concrete

Tensors = Sequence[Tensor]
_MOST_UNROLLED = 8  # iterations, which all run where PyTorch records a graph


class Control:
    """What each construct means. The tracer has a subclass that records them instead."""

    can_skip = False
    """Whether `when` saves any work."""

    def fold(
        self, body: Callable[[Tensors, Tensors], Tensors], values: Tensors, xs: Tensors
    ) -> Tensors:
        """`values = body(values, rows)`, for the rows of `xs` along dimension 0."""
        for rows in zip(*xs, strict=True):
            values = body(values, rows)
        return values

    def for_each(self, function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
        """`function(*xs)`, where rows do not mix, so that a kernel needs the code for only one."""
        return function(*xs)

    def when(self, flag: Tensor, body: Callable[[Tensors], Tensors], values: Tensors) -> Tensors:
        """`body(values)` for the samples whose real `flag (B,)` is positive, else `values`.

        A kernel skips the body where no sample of a block needs it.
        """
        return _where(flag > 0, body(values), values)

    def while_loop(
        self,
        condition: Callable[[Tensors], Tensor],
        body: Callable[[Tensors], Tensors],
        values: Tensors,
        max_iterations: int,
    ) -> Tensors:
        """`values = body(values)` for each sample while its `condition(values)` holds.

        The condition is `(B,)`. Within `for_each` it may have a row for each of its rows.
        """
        active = condition(values)
        can_stop = max_iterations > _MOST_UNROLLED or _is_readable(active)
        for _ in range(max_iterations):
            if can_stop and not any_sample(active):
                break
            values = _where(active, body(values), values)
            active = active & condition(values)
        return values


@singledispatch
def control_for(like: Tensor) -> Control:
    """The constructs for an algorithm of which `like` is an argument."""
    return Control()


def _is_readable(x: Tensor) -> bool:
    is_captured = x.is_cuda and torch.cuda.is_current_stream_capturing()
    return is_concrete([x]) and not (x.is_meta or is_captured)


def _where(flag: Tensor, yes: Tensors, no: Tensors) -> Tensors:
    return [torch.where(flag, x, y) for x, y in zip(yes, no, strict=True)]


class _AnySample(torch.autograd.Function):
    """`any`, over the dimensions that `vmap` hides too."""

    @staticmethod
    def forward(flags: Tensor) -> Tensor:
        return flags.any()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: Any, flags: Tensor) -> tuple[Tensor, None]:
        return any_sample(flags), None


any_sample: Callable[[Tensor], Tensor] = _AnySample.apply
