"""A short cut for a call whose arguments are like those of an earlier one.

Checking the arguments in Python takes longer than a small batch's arithmetic. PyTorch's compiler
has a guard that compares, in one step, all that those checks read of the tensors: class, dtype,
device, sizes, strides and flags. It overlooks dispatch modes, so those are asked for separately.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from torch import Tensor

from torchrbd import torch_internals
from torchrbd.errors import Unavailable
from torchrbd.torch_modes import is_concrete, is_watched

_KEPT = 4
Launcher = Callable[[int, list[int]], None]


class Launch:
    """One launch, without the addresses of its tensors."""

    __slots__ = ("_allocators", "_count", "_kernel", "_rows", "fits", "trainable")

    def __init__(
        self,
        kernel: Launcher,
        count: int,
        rows: list[int],
        tensors: Sequence[Tensor],
        allocators: list[Callable[[], Tensor]],
    ) -> None:
        self._kernel, self._count, self._rows, self._allocators = kernel, count, rows, allocators
        self.fits: Callable[..., bool] = torch_internals.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        self.trainable = any(x.requires_grad for x in tensors)

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        """The results, or None if something is amiss, which a checked call will explain."""
        results, rows, place = [], self._rows.copy(), 0
        for x in tensors:
            if not (address := x.data_ptr()):  # as after a storage has been freed
                return None
            rows[place], place = address, place + 2
        for allocate in self._allocators:
            results.append(y := allocate())
            rows[place], place = y.data_ptr(), place + 2
        try:
            self._kernel(self._count, rows)
        except Unavailable:
            return None
        return results


class LaunchCache:
    """The latest few launches of one program."""

    def __init__(self) -> None:
        self._launches: tuple[Launch, ...] = ()

    def find(self, tensors: Sequence[Tensor]) -> Launch | None:
        """A kept launch that fits, unless PyTorch must see the call."""
        for launch in self._launches:
            if launch.fits(*tensors):
                return None if is_watched() else launch
        return None

    def remember(
        self,
        kernel: Launcher,
        count: int,
        rows: list[int],
        tensors: Sequence[Tensor],
        results: Sequence[Tensor],
        zeroed: Collection[int],
    ) -> None:
        """Keep a launch, unless something watched it or an argument had to be copied for it.

        The `results` at the positions in `zeroed` must start as zeros.
        """
        can_keep = torch_internals.TensorGuards and is_concrete(tensors) and not is_watched()
        if can_keep and rows[::2] == [x.data_ptr() for x in (*tensors, *results)]:
            allocators = [_allocator(y, k in zeroed) for k, y in enumerate(results)]
            launch = Launch(kernel, count, rows, tensors, allocators)
            if launch.fits(*tensors):  # the guard never accepts one tensor in two places
                self._launches = (launch, *self._launches[: _KEPT - 1])


def _allocator(like: Tensor, is_zeroed: bool) -> Callable[[], Tensor]:
    if is_zeroed:
        return partial(like.new_empty(0).new_zeros, like.shape)
    if like.is_cpu and (empty := torch_internals.empty_strided_cpu):
        return partial(empty, tuple(like.shape), like.stride(), like.dtype)
    return partial(like.new_empty(0).new_empty, *like.shape or [()])  # the quickest to parse
