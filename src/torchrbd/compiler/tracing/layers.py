"""The layers of `torch.nn` that are ATen operations, written in those that have rules."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from torchrbd.compiler.tracing.values import Rule, Unsupported
from torchrbd.isolation import isolated

Triple = tuple[Tensor, Tensor, Tensor]


def _standardised(x: Tensor, dims: list[int], eps: float) -> Triple:
    """Also the mean and the inverse deviation, which have no gradient in PyTorch."""
    mean = x.mean(dims, keepdim=True)
    scale = (((x - mean) ** 2).mean(dims, keepdim=True) + eps).rsqrt()
    return (x - mean) * scale, mean.detach(), scale.detach()


def _per_channel(x: Tensor, values: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.dim() - 2))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * _per_channel(x, weight)
    return x if bias is None else x + _per_channel(x, bias)


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Triple:
    y, mean, scale = _standardised(x.contiguous(), [*range(-len(shape), 0)], eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias, mean, scale


def _group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes: Any) -> Triple:
    count, _, _, groups, eps = sizes
    y, mean, scale = _standardised(x.reshape(count, groups, -1), [-1], eps)
    return _affine(y.reshape(x.shape), weight, bias), mean.squeeze(-1), scale.squeeze(-1)


def _batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *state: Any) -> Triple:
    mean, variance, training, _, eps = state
    if training and mean is not None:
        raise Unsupported("it updates its running statistics; call .eval() on the module")
    if training:
        y, mean, scale = _standardised(x, [0, *range(2, x.dim())], eps)
    else:
        mean, scale = mean.detach(), (variance.detach() + eps).rsqrt()
        y = (x - _per_channel(x, mean)) * _per_channel(x, scale)
    return _affine(y, weight, bias), mean.flatten(), scale.flatten()


def _hardswish(x: Tensor) -> Tensor:
    inside = x.abs() <= 3 if _hardswish_curves_at_its_corners() else x.abs() < 3
    return x * (torch.where(inside, x, x.detach().clamp(-3, 3)) + 3) / 6


@cache
def _hardswish_curves_at_its_corners() -> bool:
    """Whose slope a corner has depends on the release."""

    def slope() -> bool:
        x = torch.tensor(-3.0, requires_grad=True)
        return bool(torch.autograd.grad(functional.hardswish(x), x)[0])

    return isolated(slope)


def _rrelu(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, *training: Any
) -> Tensor:
    if any(training[:1]):
        raise Unsupported("it is random; call .eval() on the module")
    return functional.leaky_relu(x, (lower + upper) / 2)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


def _lstm_layer(x: Tensor, w_x: Tensor, w_h: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """oneDNN's, which a float32 `nn.LSTM` uses on a CPU."""
    b_x, b_h, h, c, reverse, _, _, _, _, has_biases, *_ = rest
    biases, outputs = (b_x, b_h) if has_biases else (), []
    for step in x.flip(0) if reverse else x:
        h, c = torch.lstm_cell(step, (h, c), w_x, w_h, *biases)
        outputs.append(h)
    return torch.stack(outputs[::-1] if reverse else outputs), h, c, x.new_zeros(0)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1) > 0, -math.inf)
    scores = scores if attn_mask is None else scores + attn_mask
    return _safe_softmax(scores, -1) @ value, scores.detach().logsumexp(-1)


def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """A row that is masked out entirely gives zeros."""
    hidden = (x == -math.inf).all(dim, keepdim=True)
    return x.masked_fill(hidden, 0.0).softmax(dim, dtype).masked_fill(hidden, 0.0)


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    *steps, transposed, _, groups = geometry
    if transposed:
        raise Unsupported("a transposed convolution has no rule")
    shape = (x := _windows(x, weight.shape[2:], *steps)).shape[2 : weight.dim()]
    windows = x.movedim(1, 1 + len(shape)).reshape(len(x), math.prod(shape), groups, -1)
    windows = windows.transpose(1, 2)
    y = weight.reshape(groups, -1, windows.shape[-1]) @ windows.mT
    return _affine(y.reshape(len(x), -1, *shape), None, bias)


def _windows(x: Tensor, *geometry: Sequence[int]) -> Tensor:
    """Sizes, strides, paddings and dilations of the last axes give as many new ones."""
    rank = max(map(len, geometry))
    sizes, strides, paddings, dilations = (list(step) * (rank // len(step)) for step in geometry)
    x = functional.pad(x, [side for side in reversed(paddings) for _ in range(2)])
    for size, stride, dilation in zip(sizes, strides, dilations, strict=True):
        x = x.unfold(-rank, (size - 1) * dilation + 1, stride)[..., ::dilation]
    return x


LAYERS: dict[str, Rule] = {
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "hardswish": _hardswish,
    "rrelu_with_noise": _rrelu,
    "glu": _glu,
    "mkldnn_rnn_layer": _lstm_layer,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_safe_softmax": _safe_softmax,
    "convolution": _convolution,
}

NOT_ALWAYS_RANDOM = ("rrelu_with_noise", "_scaled_dot_product_flash_attention_for_cpu")
"""Tagged as random. The first one's rule checks; PyTorch picks the second only without dropout."""
