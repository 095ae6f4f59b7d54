"""Where a line runs through a shape."""

import torch
from torch import Tensor

from torchrbd.algorithms.simulation.narrow_phase.shapes import ABSENT, TINY_SQUARE
from torchrbd.spatial.algebra import dot, join

Span = tuple[Tensor, Tensor]


def span(kind: str, size: Tensor, start: Tensor, direction: Tensor) -> Span:
    """The first and the last `t (..., B)` at which `start + t direction` lies in a shape.

    All three are `(..., 3, B)`, in its frame. For a line that misses it, they are `±ABSENT`.
    """
    radius, half = size[..., :1, :], size[..., 1:2, :]
    across, along = ([x[..., k, :] for x in (start, direction)] for k in (slice(2), slice(2, 3)))
    if kind == "box":
        return _common(
            [
                _ball(*x)
                for x in zip(*(y.split(1, -2) for y in (size, start, direction)), strict=True)
            ]
        )
    if kind in ("sphere", "ellipsoid"):
        return _ball(radius if kind == "sphere" else size, start, direction)
    cylinder = _common([_ball(radius, *across), _ball(half, *along)])
    if kind == "cylinder":
        return cylinder
    end = join([torch.zeros_like(size[..., :2, :]), half], -2)
    first, last = zip(
        cylinder, *(_ball(radius, start + x, direction) for x in (end, -end)), strict=True
    )
    return _stacked(first).amin(0), _stacked(last).amax(0)


def _ball(radii: Tensor, start: Tensor, direction: Tensor) -> Span:
    """In any number of dimensions: in one, it is a slab."""
    start, direction = start / radii, direction / radii
    square = dot(direction, direction)
    is_still = square < TINY_SQUARE
    square = torch.where(is_still, 1.0, square)
    middle = -dot(start, direction) / square
    nearest = start + middle.unsqueeze(-2) * direction
    room = 1 - dot(nearest, nearest)
    half = torch.where(is_still, ABSENT, (torch.where(room > 0, room, 1.0) / square).sqrt())
    return _if(room > 0, middle - half, middle + half)


def _common(spans: list[Span]) -> Span:
    firsts, lasts = zip(*spans, strict=True)
    first, last = _stacked(firsts).amax(0), _stacked(lasts).amin(0)
    return _if(first <= last, first, last)


def _if(hits: Tensor, first: Tensor, last: Tensor) -> Span:
    return torch.where(hits, first, ABSENT), torch.where(hits, last, -ABSENT)


def _stacked(values: tuple[Tensor, ...]) -> Tensor:
    return join([x[None] for x in values], 0)
