"""ATen's losses and distances, written in the operations that have rules."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torchrbd.compiler.tracing.values import Rule

_NONE, _MEAN = 0, 1
_LEAST_VARIANCE = float(np.float32(1e-12))


def _reduced(loss: Tensor, reduction: int, weight: Tensor | None = None) -> Tensor:
    loss = loss if weight is None else loss * weight
    return loss if reduction == _NONE else loss.mean() if reduction == _MEAN else loss.sum()


def _huber(x: Tensor, y: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    error = x - y
    near = error.abs() < delta
    inner = torch.where(near, error, 0.0)
    return _reduced(torch.where(near, inner**2 / 2, delta * (error.abs() - delta / 2)), reduction)


def _smooth_l1(x: Tensor, y: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    return _reduced(_huber(x, y, _NONE, beta) / beta if beta else (x - y).abs(), reduction)


def _binary_cross_entropy(
    x: Tensor, y: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    # Near 0 and 1, PyTorch bounds the logarithms, and apart from that the slope.
    inside = x * (1 - x) > _LEAST_VARIANCE
    held = torch.where(inside, x, x.detach())
    loss = (y - 1) * (-held).log1p().clamp(min=-100.0) - y * held.log().clamp(min=-100.0)
    edge = (x - y).detach() / _LEAST_VARIANCE * (x - x.detach())
    return _reduced(loss + torch.where(inside, 0.0, edge), reduction, weight)


def _with_logits(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None = None,
    positive: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    scale = 1 if positive is None else (positive - 1) * y + 1
    return _reduced((1 - y) * x - scale * functional.logsigmoid(x), reduction, weight)


def _nll(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    scores = x.movedim(min(1, x.dim() - 1), -1)
    count, target = scores.shape[-1], target.reshape(*scores.shape[:-1], 1)
    chosen = (target.clamp(0, count - 1) == torch.arange(count)) & (target != ignored)
    weights = torch.where(chosen, 1.0 if weight is None else weight.detach(), 0.0).sum(-1)
    loss, total = -torch.where(chosen, scores, 0.0).sum(-1) * weights, weights.sum()
    return loss.sum() / total if reduction == _MEAN else _reduced(loss, reduction), total


def _cdist(x: Tensor, y: Tensor, p: float = 2, mode: int | None = None) -> Tensor:
    gaps = x.unsqueeze(-2) - y.unsqueeze(-3)
    distance: Tensor = torch.linalg.vector_norm(gaps, p, -1)
    if p != math.inf:
        return distance
    # Unlike a norm, it gives each of the ties the whole gradient.
    sizes, distance = gaps.abs(), distance.detach()
    ties = (sizes == distance.unsqueeze(-1)) & sizes.isfinite()
    return distance + torch.where(ties, sizes - sizes.detach(), 0.0).sum(-1)


LOSSES: dict[str, Rule] = {
    "mse_loss": lambda x, y, reduction=_MEAN: _reduced((x - y) ** 2, reduction),
    "huber_loss": _huber,
    "smooth_l1_loss": _smooth_l1,
    "soft_margin_loss": lambda x, y, how=_MEAN: _reduced(-functional.logsigmoid(x * y), how),
    "binary_cross_entropy": _binary_cross_entropy,
    "binary_cross_entropy_with_logits": _with_logits,
    "nll_loss_forward": _nll,
    "nll_loss2d_forward": _nll,
    "_cdist_forward": _cdist,
    "_euclidean_dist": _cdist,
    "_pdist_forward": lambda x, p=2: _cdist(x, x, p)[tuple(torch.triu_indices(len(x), len(x), 1))],
    "dist": lambda x, y, p=2: torch.linalg.vector_norm(x - y, p),
}
