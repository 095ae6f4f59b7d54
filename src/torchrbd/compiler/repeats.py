"""A short cut for a call whose arguments are like those of an earlier one.

Checking the arguments in Python takes longer than a small batch's arithmetic. PyTorch's compiler
has a guard that compares, in one step, all that those checks read of the tensors: class, dtype,
device, sizes, strides and flags. It overlooks dispatch modes, so watchers are asked for separately.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.runtime.kernel import Kernel
from torchrbd.compiler.watchers import is_concrete, is_watched
from torchrbd.errors import Unavailable

_KEPT = 4
_address = Tensor.data_ptr


class _Launch:
    """One launch, without the addresses of its tensors."""

    __slots__ = ("allocators", "count", "fits", "kernel", "rows", "trainable")

    def __init__(
        self,
        kernel: Kernel,
        count: int,
        rows: list[int],
        tensors: Sequence[Tensor],
        results: Sequence[Tensor],
    ) -> None:
        self.kernel, self.count, self.rows = kernel, count, rows
        guard = torch_internals.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        self.fits: Callable[..., bool] = guard.check
        self.trainable = any(x.requires_grad for x in tensors)
        self.allocators = [_allocator(y) for y in results]


class Repeats:
    """The latest few launches of one program."""

    def __init__(self) -> None:
        self._launches: tuple[_Launch, ...] = ()

    def remember(
        self,
        kernel: Kernel,
        count: int,
        rows: list[int],
        tensors: Sequence[Tensor],
        results: Sequence[Tensor],
    ) -> None:
        """Keep a launch, unless something watched it or an argument had to be copied for it."""
        if not is_concrete(tensors) or is_watched():
            return
        if torch_internals.TensorGuards and rows[::2] == [*map(_address, (*tensors, *results))]:
            launch = _Launch(kernel, count, rows, tensors, results)
            if launch.fits(*tensors):  # the guard never accepts one tensor in two places
                self._launches = (launch, *self._launches[: _KEPT - 1])

    def run(self, tensors: Sequence[Any]) -> list[Tensor] | None:
        """The results, or None if no kept launch fits or if PyTorch must see the call."""
        for launch in self._launches:
            if launch.fits(*tensors):
                break
        else:
            return None
        if is_watched() or (launch.trainable and torch.is_grad_enabled()):
            return None
        results, rows, place = [], launch.rows.copy(), 0
        for x in tensors:
            if not (address := x.data_ptr()):  # as after a storage has been freed
                return None
            rows[place], place = address, place + 2
        for allocate in launch.allocators:
            results.append(y := allocate())
            rows[place], place = y.data_ptr(), place + 2
        try:
            launch.kernel.launch(launch.count, rows)
        except Unavailable:
            self._launches = ()
            return None
        return results


def _allocator(like: Tensor) -> Callable[[], Tensor]:
    if like.is_cpu and (empty := torch_internals.empty_strided_cpu):
        return partial(empty, tuple(like.shape), like.stride(), like.dtype)
    return partial(like.new_empty(0).new_empty, *like.shape or [()])  # the quickest to parse
