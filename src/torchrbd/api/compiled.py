"""The way in for `torch.compile`. It is imported only then, as importing Dynamo takes seconds.

Dynamo records this function as one call. The stages after it run the call on fake tensors, with
any `torch.func` transforms really active, so they see what eager mode would do.
"""

from typing import Any

import torch
from torch import Tensor

from torchrbd.api.operation_program import program_for
from torchrbd.compiler.dispatch import dispatch
from torchrbd.model.exposed import check_every_model
from torchrbd.model.model import CONSTANTS_BY_KEY


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def opaque_evaluate(
    key: str,
    name: str,
    options: tuple[Any, ...],
    replaced: tuple[str, ...],
    backend: str,
    out: Tensor | None,
    *tensors: Tensor,
) -> tuple[Tensor, ...]:
    constants = CONSTANTS_BY_KEY[key]
    check_every_model(constants, replaced)
    return tuple(dispatch(program_for(constants, name, options, replaced), tensors, backend, out))
