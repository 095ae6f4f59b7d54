"""What a kernel's arguments must be. A kernel reads raw memory, so this precedes every launch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.listing import Shape
from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.torch_modes import is_concrete

BITS = {torch.float32: 32, torch.float64: 64}


class Signature:
    """The name of each argument, and the shape that it has for one sample."""

    def __init__(self, names: Sequence[str], shapes: Sequence[Shape]) -> None:
        self.names, self.shapes = tuple(names), tuple(shapes)
        self.widths = tuple(map(math.prod, shapes))
        self._last: tuple[list[torch.Size], Shape] = ([], ())

    def check(self, tensors: Sequence[Tensor]) -> Shape:
        """The batch shape to which the arguments' leading dimensions broadcast."""
        first = tensors[0]
        dtype, device = first.dtype, first.device
        for x in tensors:
            if x.dtype is not dtype or x.device != device or x.layout is not torch.strided:
                self._refuse(tensors)
        if dtype not in BITS:
            self._refuse(tensors)
        sizes = [x.shape for x in tensors]
        # Comparing symbolic sizes with remembered ones would tie a compiled graph to them.
        if not is_concrete(tensors):
            return self._broadcast(sizes)
        last = self._last
        if sizes != last[0]:
            last = self._last = (sizes, self._broadcast(sizes))
        return last[1]

    def _refuse(self, tensors: Sequence[Tensor]) -> None:
        first, like = tensors[0], self.names[0]
        for name, x in zip(self.names, tensors, strict=True):
            if x.dtype not in BITS:
                raise ArgumentTypeError(f"{name} has dtype {x.dtype}; expected float32 or float64.")
            if x.dtype != first.dtype:
                raise ArgumentTypeError(
                    f"{name} has dtype {x.dtype}, but {like} has {first.dtype}."
                )
            if x.device != first.device:
                raise ArgumentError(
                    f"{name} is on device {x.device}, but {like} is on {first.device}."
                )
            if x.layout != torch.strided:
                raise ArgumentTypeError(f"{name} has layout {x.layout}; expected a dense tensor.")

    def _broadcast(self, sizes: Sequence[torch.Size]) -> Shape:
        batch: list[Any] = []
        for name, shape, size in zip(self.names, self.shapes, sizes, strict=True):
            split = len(size) - len(shape)
            if split < 0 or tuple(size[split:]) != shape:
                expected = ", ".join(map(str, ("...", *shape)))
                raise ArgumentError(f"{name} has shape {tuple(size)}; expected ({expected}).")
            batch = [1] * (split - len(batch)) + batch
            for place in range(-split, 0):
                if batch[place] == 1:
                    batch[place] = size[split + place]
                elif size[split + place] != 1 and size[split + place] != batch[place]:
                    raise ArgumentError(self._mismatch(name, sizes))
        return tuple(batch)

    def _mismatch(self, name: str, sizes: Sequence[torch.Size]) -> str:
        leading = ", ".join(
            f"{other} {tuple(size[: len(size) - len(shape)])}"
            for other, shape, size in zip(self.names, self.shapes, sizes, strict=True)
        )
        return f"The leading dimensions of {name} do not broadcast with the others: {leading}."


def as_rows(x: Tensor, batch: Shape, shape: Shape) -> tuple[Tensor, int]:
    """`x` as equally spaced, packed rows, and their stride in elements. Copies if it must."""
    if torch_internals.is_zero_tensor(x):
        return torch.zeros(shape, dtype=x.dtype, device=x.device), 0
    if x.numel() and not (x.untyped_storage().nbytes() and x.data_ptr()):
        raise ArgumentError("A tensor's storage has been freed.")
    if x.shape == shape and x.is_contiguous() and not x.is_neg():
        return x, 0
    spread = x.detach().resolve_neg().expand((*batch, *shape))
    if not any(spread.stride(k) for k, size in enumerate(batch) if size > 1):
        return spread[(0,) * len(batch)].contiguous(), 0
    rows = spread.reshape(math.prod(batch), math.prod(shape))
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    return rows, rows.stride(0)
