"""Choose, among many points, the four that span a contact."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchrbd.algorithms.simulation.narrow_phase.shapes import ABSENT, stacked, unit
from torchrbd.control import Control, Tensors
from torchrbd.spatial.algebra import dot, join
from torchrbd.spatial.choices import root

SLOPE = 0.05
"""A point that is 1 m further out is preferred unless it is also this much higher."""
_TIE = 1e-5  # a slope, so that rounding does not choose among the corners of a level face
_APART = 1e-4  # in m: points that are closer count as one

Measure = Callable[[Tensor], Tensor]


def best(control: Control, score: Measure, rows: Tensor) -> Tensor:
    """The first of `rows (n, k, c, B)` with the highest `score(rows) (n, k, B)`: `(n, 1, c, B)`."""
    if not control.can_skip:  # PyTorch is far quicker with all rows at once
        index = score(rows.detach()).argmax(1, keepdim=True)[:, :, None]
        rows = rows.expand(len(index), -1, -1, index.shape[-1])
        return rows.gather(1, index.expand(-1, -1, rows.shape[2], -1))

    def keep(kept: Tensors, given: Tensors) -> Tensors:
        row = given[0][:, None]
        value = score(row).detach()[:, :, None]
        wins = value > kept[0]
        return torch.where(wins, value, kept[0]), torch.where(wins, row, kept[1])

    first = rows[:, :1]
    return control.fold(
        keep, (torch.full_like(first[:, :, :1], -1e30), first), [rows.movedim(1, 0)]
    )[1]


def spanning(
    control: Control,
    rows: Tensor,
    across: Measure,
    height: Measure,
    level: Tensor | None,
    toward: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Four of `rows (n, k, c, B)`, and whether each differs from those before it, `(n, 4, B)`.

    They are the lowest by `height (n, k, B)`, the farthest from that by `across (n, k, 2, B)`, and
    the farthest to the left and to the right of those two. Points below `level (n, 1, B)` come
    before all others. A level face starts at its corner in the direction `toward (n, 1, 2, B)`.
    """

    def farthest(distance: Measure) -> tuple[Tensor, Tensor]:
        def score(x: Tensor) -> Tensor:
            z, d = height(x), distance(x)
            if level is not None:
                z = torch.where((z < level) & (d > _APART), z, z + 1)
            return SLOPE * d - z

        found = best(control, score, rows)
        return found, distance(found.detach()) > _APART

    def depth(x: Tensor) -> Tensor:
        u, v = across(x).unbind(-2)
        bias = u + 0.37 * v
        return _TIE * (bias if toward is None else 0.01 * bias + dot(across(x), toward)) - height(x)

    lowest = best(control, depth, rows)
    start = across(lowest).detach()
    opposite, is_apart = farthest(lambda x: root((across(x) - start).square().sum(-2)))
    x, y = unit(across(opposite).detach() - start, torch.zeros_like(start))[0].unbind(-2)
    aside = torch.stack([-y, x], -2)
    left, has_left = farthest(lambda x: dot(across(x) - start, aside))
    right, has_right = farthest(lambda x: dot(start - across(x), aside))
    flags = [torch.ones_like(is_apart), is_apart, has_left, has_right]
    return join([lowest, opposite, left, right], 1), join(flags, 1)


def four_contacts(control: Control, rows: Tensor, level: Tensor) -> Tensor:
    """From `rows (n, k, c, B)` that start with a distance and two coordinates across the normal."""
    rows, is_new = spanning(control, rows, lambda x: x[:, :, 1:3], lambda x: x[:, :, 0], level)
    return join([torch.where(is_new, rows[:, :, 0], ABSENT)[:, :, None], rows[:, :, 1:]], 2)


def frame_of(normal: Tensor) -> Tensor:
    """The rows `(n, 3, 3, B)` of a rotation: two tangents, and the unit `normal (n, 3, B)`."""
    x, y, z = normal.unbind(1)
    sign = torch.where(z < 0, -1.0, torch.ones_like(z))
    scale = -1 / (sign + z)
    mixed = x * y * scale
    first = stacked([1 + sign * x * x * scale, sign * mixed, -sign * x])
    return stacked([first, stacked([mixed, sign + y * y * scale, -y]), normal])
