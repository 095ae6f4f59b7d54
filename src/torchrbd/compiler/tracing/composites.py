"""ATen operations whose rules take whole tensors, most of them written in other operations.

PyTorch's own decompositions would import Dynamo, and some have other gradients at their edges.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torchrbd.compiler.tracing.determinants import DETERMINANTS
from torchrbd.compiler.tracing.layers import LAYERS
from torchrbd.compiler.tracing.losses import LOSSES
from torchrbd.compiler.tracing.ordering import ORDERING
from torchrbd.compiler.tracing.scatter import SCATTERS, is_computed, only_moves
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.compiler.tracing.values import Rule


def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    top = x.detach().amax(dim, keepdim=True) if x.numel() else x.new_zeros(())
    top = top.masked_fill(top.isinf(), 0.0)
    result = (x - top).exp().sum(dim, keepdim=True).log() + top
    return result if keepdim else result.squeeze(tuple(dim))


def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    if x.numel() <= 1:
        return x.clone()
    return torch.stack(list(accumulate(x.unbind(dim), torch.logaddexp)), dim)


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = x - x.detach().amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _nan_to_num(
    x: Tensor, nan: float | None = None, high: float | None = None, low: float | None = None
) -> Tensor:
    if not x.is_floating_point():
        return x.clone()
    most = torch.finfo(x.dtype).max
    y = x.masked_fill(x.isnan(), nan or 0.0)
    y = y.masked_fill(x == math.inf, most if high is None else high)
    return y.masked_fill(x == -math.inf, -most if low is None else low)


def _norm(
    x: Tensor, p: float | None = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    return torch.linalg.vector_norm(x.to(dtype or x.dtype), 2 if p is None else p, dim, keepdim)


def _with_mean(spread: Rule) -> Rule:
    def rule(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
        return spread(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)

    return rule


def _aminmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    dims = () if dim is None else dim
    return x.amin(dims, keepdim), x.amax(dims, keepdim)


def _is_all_true(r: Recording, valid: Tensor) -> Tensor:
    """How a distribution checks its arguments. A kernel cannot raise, so only constants fail."""
    return valid.new_ones(()) if is_computed(r, valid) else valid.all()


_ON_TENSORS: dict[str, Rule] = {
    **LAYERS,
    **LOSSES,
    "logsumexp": _logsumexp,
    "_log_softmax": _log_softmax,
    "log_sigmoid_forward": lambda x: (-functional.softplus(-x, threshold=40), x.new_zeros(0)),
    "threshold": lambda x, least, value: x.masked_fill(x <= least, value),
    "nan_to_num": _nan_to_num,
    "norm": _norm,
    "var_mean": _with_mean(torch.var),
    "std_mean": _with_mean(torch.std),
    "logcumsumexp": _logcumsumexp,
    "aminmax": _aminmax,
    "count_nonzero": lambda x, dim=None: (x != 0).sum(dim),
    "nansum": lambda x, *args, **kwargs: x.masked_fill(x.isnan(), 0).sum(*args, **kwargs),
    "heaviside": lambda x, middle: torch.where(x == 0, middle, (x > 0).to(x.dtype)).detach(),
    "frac": lambda x: x - x.trunc(),
    "isposinf": lambda x: x == math.inf,
    "isneginf": lambda x: x == -math.inf,
}
_ON_NODES: dict[str, Rule] = ORDERING | SCATTERS | DETERMINANTS | {"_is_all_true": _is_all_true}


def expand(r: Recording, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of one of these operations, or NotImplemented for any other."""
    name = func.__name__ if func.__name__ in _ON_NODES else name
    if (name not in _ON_TENSORS and name not in _ON_NODES) or only_moves(r, name, args):
        return NotImplemented
    if func.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
        return NotImplemented  # an overload that PyTorch turns into the one with the rule
    # PyTorch checks the shapes and options itself.
    func(*(_stand_in(r, x) for x in args), **{k: _stand_in(r, x) for k, x in kwargs.items()})
    with r.recorded():
        if name in _ON_NODES:
            return _ON_NODES[name](r, *args, **kwargs)
        result = _ON_TENSORS[name](*args, **kwargs)
    # This one counts as writing to an argument, so nothing else would stop its gradient.
    return r.detached(result) if name == "rrelu_with_noise" and r.stops_gradients() else result


def _stand_in(r: Recording, x: Any) -> Any:
    """An ordinary tensor of zeros, but with the integers that are known."""
    if isinstance(x, list | tuple):
        return [_stand_in(r, item) for item in x]
    if not isinstance(x, Symbolic):
        return x
    if x.is_floating_point():
        return torch.zeros(x.shape, dtype=x.dtype)
    known = [r.graph.values[node] or 0 for node in r.nodes(x).flat]
    return torch.from_numpy(np.reshape(known, x.shape)).to(x.dtype)
