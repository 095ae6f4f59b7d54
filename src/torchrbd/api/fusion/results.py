"""The results of a fused function, rebuilt from a kernel's flat list of floating-point tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.tracing.symbolic import Recording
from torchrbd.errors import ArgumentError, TraceError
from torchrbd.torch_modes import is_plain


class Results:
    """The structure and the dtypes of what a trace `returned`."""

    def __init__(self, recording: Recording, returned: Any) -> None:
        leaves, self.tree = torch_internals.tree_flatten(returned)
        if not leaves or not all(isinstance(y, Tensor) for y in leaves):
            kinds = ", ".join(type(y).__name__ for y in leaves if not isinstance(y, Tensor))
            kinds = kinds or "nothing"
            raise TraceError(
                f"A fused function returns tensors, or tuples or dicts of them, not {kinds}."
            )
        self.dtypes = [None if y.is_floating_point() else y.dtype for y in leaves]
        """None for a real result."""
        self.limit = recording.exact_integers
        self.may_round = [
            y.dtype in (torch.int32, torch.int64)
            and not recording.casts.issuperset(recording.ids(recording.adopt(y)).flat)
            for y in leaves
        ]
        is_real = not any(self.dtypes)
        self._is_single = is_real and isinstance(returned, Tensor)
        self._is_flat = is_real and type(returned) is tuple and all(map(torch.is_tensor, returned))

    def around(self, tensors: Sequence[Tensor], real: torch.dtype | None = None) -> Any:
        """`real` is the dtype of the real results, if it is not the kernel's."""
        if not real and (self._is_single or self._is_flat):
            return tensors[0] if self._is_single else tuple(tensors)
        leaves = list(tensors)
        for k, dtype in enumerate(self.dtypes):
            if dtype and self.may_round[k]:
                leaves[k] = self._integers(leaves[k], dtype)
            elif dtype or real:
                leaves[k] = leaves[k].to(dtype or real)
        return torch_internals.tree_unflatten(leaves, self.tree)

    def _integers(self, y: Tensor, dtype: torch.dtype) -> Tensor:
        is_exact = (y.abs() < self.limit) | (y == -(2.0**63))  # which a NaN was cast to
        if y.is_cpu and is_plain([y]) and not is_exact.all():
            raise ArgumentError(
                f"An integer result is undefined, or comes from one of {self.limit:,.0f} or more, "
                f"which a kernel of {y.dtype} rounds. Keep it smaller, or pass float64 arguments."
            )
        return y.to(dtype).masked_fill(~is_exact, torch.iinfo(dtype).min)
