"""NumPy constants and index tables as tensors of one dtype, on one device."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.model.tree import Index
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.pose import Pose


class Tables:
    """Converts each constant once, so that later calls copy nothing to the device."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        self._known: dict[Hashable, Tensor] = {}
        self._runs: dict[bytes, range | None] = {}

    def constant(self, array: NDArray[Any]) -> Tensor:
        """Numbers or flags, with a sample axis of length 1 appended."""
        return self._tensor(array[..., None], torch.bool if array.dtype == bool else self.dtype)

    def index(self, rows: Index) -> Tensor:
        return self._tensor(rows, torch.int64)

    def zeros(self, *shape: int) -> Tensor:
        """Zeros, with a sample axis of length 1 appended."""
        return torch.zeros(*shape, 1, dtype=self.dtype, device=self.device)

    def take(self, x: Tensor, rows: Index, dim: int = 0) -> Tensor:
        """`x[rows]` along `dim`. Consecutive rows are a view."""
        if (run := self._run(rows)) is None:
            return x.index_select(dim, self.index(rows))
        return x if len(run) == x.shape[dim] else x.narrow(dim, run.start, len(run))

    def take_pose(self, poses: Pose, rows: Index) -> Pose:
        return Pose(*(self.take(part, rows) for part in poses))

    def take_inertia(self, inertias: Inertia, rows: Index) -> Inertia:
        return Inertia(*(self.take(part, rows) for part in inertias))

    def add_up(self, x: Tensor, rows: Index, size: int, dim: int = 0) -> Tensor:
        """Sum the entries of `x` along `dim` into their `rows` of `size`: `take`, transposed."""
        if self._run(rows) == range(size):
            return x
        shape = list(x.shape)
        shape[dim] = size
        return x.new_zeros(shape).index_add_(dim, self.index(rows), x)

    def _run(self, rows: Index) -> range | None:
        key = rows.tobytes()
        if key not in self._runs:
            start = int(rows[0]) if len(rows) else 0
            self._runs[key] = range(start, start + len(rows)) if all(np.diff(rows) == 1) else None
        return self._runs[key]

    def _tensor(self, array: NDArray[Any], dtype: torch.dtype) -> Tensor:
        key = (array.tobytes(), array.shape, dtype)
        if key not in self._known:
            # It outlives this call, so no inference mode or torch.func transform may mark it.
            with torch.inference_mode(False), torch_internals.outside_transforms():
                on_host = torch.tensor(np.ascontiguousarray(array), dtype=dtype, device="cpu")
                self._known[key] = on_host.to(self.device)
        return self._known[key]
