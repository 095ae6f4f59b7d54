"""Whether some part of PyTorch is watching a call, and must be told what it does."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_exporting

from torchrbd import torch_internals

_PLAIN_TYPES = {Tensor, torch.nn.Parameter}


def is_concrete(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors are of no subclass, and no tracer or dispatch mode is watching."""
    key = torch_internals.PRE_DISPATCH  # its modes are on a stack of their own
    watched = torch_internals.dispatch_mode_count() or torch_internals.is_jit_tracing()
    watched = watched or key is None or torch_internals.is_dispatch_key_included(key)
    return not watched and _PLAIN_TYPES.issuperset(map(type, tensors))


def is_transformed() -> bool:
    """Whether forward-mode autograd or a `torch.func` transform may be watching."""
    return torch_internals.may_be_in_forward_mode() or torch_internals.may_be_in_transform()


def is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors are concrete, and no transform is watching either."""
    return is_concrete(tensors) and not is_transformed()


def is_watched() -> bool:
    """Whether a dispatch mode, a tracer or a transform is active, whatever the tensors."""
    return bool(
        torch_internals.dispatch_mode_count()
        or torch_internals.is_jit_tracing()
        or torch_internals.may_be_in_transform()
        or torch_internals.may_be_in_forward_mode()
        or is_exporting()
    )


def is_tracked(tensors: Sequence[Tensor]) -> bool:
    """Whether derivatives of any kind may be wanted."""
    return is_transformed() or (
        torch.is_grad_enabled() and torch_internals.any_requires_grad(*tensors)
    )
