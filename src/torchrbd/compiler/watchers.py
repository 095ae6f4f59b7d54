"""Whether some part of PyTorch is watching a call, and must be told what it does."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_exporting

_PLAIN_TYPES = {Tensor, torch.nn.Parameter}
_BEFORE_DISPATCH = torch._C.DispatchKey.PreDispatch  # its modes are on a stack of their own


def is_concrete(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors are of no subclass, and no tracer or dispatch mode is watching."""
    watched = _len_torch_dispatch_stack() or _is_tracing()
    watched = watched or torch._C._dispatch_tls_is_dispatch_key_included(_BEFORE_DISPATCH)
    return not watched and _PLAIN_TYPES.issuperset(map(type, tensors))


def is_transformed() -> bool:
    """Whether forward-mode autograd or a `torch.func` transform may be watching."""
    return forward_ad._current_level >= 0 or _are_functorch_transforms_active()


def is_watched() -> bool:
    """Whether a dispatch mode, a tracer or a transform is active, whatever the tensors."""
    return _len_torch_dispatch_stack() > 0 or _is_tracing() or is_transformed() or is_exporting()


def is_tracked(tensors: Sequence[Tensor]) -> bool:
    """Whether derivatives of any kind may be wanted."""
    return is_transformed() or (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors))
