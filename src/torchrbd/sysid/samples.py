"""The arrays of a log, checked, and handed out in pieces of bounded size."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.api.toolkit import Model, as_tensor
from torchrbd.errors import ArgumentError, ArgumentTypeError, check_shape
from torchrbd.sysid.parameters import Floats

MIN_SAMPLES = 10
_MOST_REGRESSOR_ENTRIES = 2**21


class Samples:
    """`q`, `v`, `a` and `tau`, with their leading dimensions broadcast and flattened.

    `measured (count, nv)` flags the torques to use. The others are handed out as zeros.
    """

    def __init__(self, model: Model, measured: Any, **arrays: Any) -> None:
        tensors = {name: as_tensor(name, array).detach() for name, array in arrays.items()}
        for name, x in tensors.items():
            if x.dtype not in (torch.float32, torch.float64):
                raise ArgumentTypeError(f"{name} has dtype {x.dtype}; expected float32 or float64.")
            check_shape(name, x, model.nq if name == "q" else model.nv)
        try:
            self.shape = np.broadcast_shapes(*(x.shape[:-1] for x in tensors.values()))
        except ValueError:
            shapes = ", ".join(f"{name} {tuple(x.shape)}" for name, x in tensors.items())
            raise ArgumentError(f"The numbers of samples differ: {shapes}.") from None
        self.count = math.prod(self.shape)
        if self.count < MIN_SAMPLES:
            raise ArgumentError(f"A fit needs {MIN_SAMPLES} samples or more, not {self.count}.")
        self._tensors = {
            name: x.expand(*self.shape, -1).reshape(self.count, -1) for name, x in tensors.items()
        }
        self.measured = _flags(measured, (*self.shape, model.nv)).reshape(self.count, -1)
        if measured is not None:
            tau = self._tensors["tau"]
            self._tensors["tau"] = tau.where(torch.tensor(self.measured, device=tau.device), 0.0)
        self.tau = self._tensors["tau"]
        self._step = max(64, _MOST_REGRESSOR_ENTRIES // (10 * len(model.link_names) * model.nv))

    def column(self, name: str, column: int) -> Floats:
        """One column of `q`, `v`, `a` or `tau`, `(count,)`."""
        return self._tensors[name][:, column].to("cpu", torch.float64).numpy()

    def place(self, row: int) -> str:
        """The index of a flattened row in the leading dimensions."""
        return ", ".join(map(str, np.unravel_index(row, self.shape)))

    def pieces(self, start: int, stop: int) -> Iterator[tuple[slice, list[Tensor]]]:
        """Runs of rows, with their `q`, `v`, `a` and `tau` in float64 on the CPU."""
        for first in range(start, stop, self._step):
            rows = slice(first, min(first + self._step, stop))
            piece = [x[rows].to("cpu", torch.float64) for x in self._tensors.values()]
            for name, x in zip(self._tensors, piece, strict=True):
                if not x.isfinite().all():
                    row, column = (~x.isfinite()).nonzero()[0].tolist()
                    raise ArgumentError(
                        f"{name}[{self.place(first + row)}, {column}] is {float(x[row, column])}. "
                        "Leave out the samples that are not finite."
                    )
            yield rows, piece


def _flags(measured: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    given = measured.cpu() if isinstance(measured, Tensor) else measured
    flags = np.asarray(True if given is None else given)
    if flags.dtype != bool:
        raise ArgumentTypeError(f"measured must hold booleans, not {flags.dtype}.")
    if flags.size and not flags.any():
        raise ArgumentError("measured is false everywhere, so there is no torque to fit.")
    try:
        return np.broadcast_to(flags, shape)
    except ValueError:
        raise ArgumentError(
            f"measured has shape {flags.shape}, which does not broadcast to the torques' {shape}."
        ) from None
