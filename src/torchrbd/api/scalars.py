"""Plain numbers as inputs of a kernel, so that new values never recompile it."""

from typing import Any

import torch
from torch import Tensor

from torchrbd.api.evaluate import as_tensor


def scalar_input(number: float, name: str, state: Any) -> Any:
    """`number` with no dimensions, and the type, dtype and device of the argument `name`."""
    like = as_tensor(name, state)
    if torch.compiler.is_dynamo_compiling():  # `full` would fix the value in the graph
        tensor = torch.ones((), dtype=like.dtype, device=like.device) * number
    else:
        tensor = torch.full((), number, dtype=like.dtype, device=like.device)
    return tensor if isinstance(state, Tensor) else tensor.numpy()
