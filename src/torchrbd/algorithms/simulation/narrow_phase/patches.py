"""Where two facing patches overlap. Points are `(n, k, 3, B)`, in axes whose z is the normal."""

import torch
from torch import Tensor

from torchrbd.algorithms.simulation.narrow_phase.shapes import ABSENT, unit
from torchrbd.spatial.algebra import dot, join
from torchrbd.spatial.choices import clip

OUTLINE = (0, 2, 1, 3, 0)
"""A patch's corners, in the order of a walk around it."""


def height_at(patch: Tensor, points: Tensor, tolerance: Tensor | float) -> tuple[Tensor, Tensor]:
    """The z `(n, k, B)` of a patch at the points' x and y, and whether the patch is there.

    It is that of a weighted mean of the corners, so that the patch may be a segment or a point.
    """
    start = patch[:, :1]
    diagonal, left, right = (patch[:, 1:] - start).split(1, 1)
    axis, length = unit(diagonal[:, :, :2], torch.zeros_like(diagonal[:, :, :2]))

    def turned(x: Tensor) -> Tensor:
        return torch.stack([dot(x[:, :, :2], axis), _cross(axis, x), x[:, :, 2]], 2)

    x, y, _ = turned(points - start).unbind(2)
    left, right = turned(left), turned(right)
    is_left = y * (left[:, :, 1] - right[:, :, 1]) > 0
    corner_x, corner_y, corner_z = torch.where(is_left[:, :, None], left, right).unbind(2)
    aside = _share(y, corner_y, 1.0)
    along = _share(x - aside * corner_x, length, 1 - aside)
    miss = (x - aside * corner_x - along * length).abs() + (y - aside * corner_y).abs()
    return start[:, :, 2] + aside * corner_z + along * diagonal[:, :, 2], miss < tolerance


def crossings(lower: Tensor, lower_count: int, upper: Tensor, upper_count: int) -> Tensor:
    """The `gaps` where the first edges of one patch cross those of the other."""
    rows = []
    for i in range(lower_count):
        a = lower[:, OUTLINE[i], None]
        u = lower[:, OUTLINE[i + 1] if lower_count > 1 else 1, None] - a
        for j in range(upper_count):
            b = upper[:, OUTLINE[j], None]
            v = upper[:, OUTLINE[j + 1] if upper_count > 1 else 1, None] - b
            area = _cross(u, v)
            is_oblique = area.square() > 1e-8 * dot(u, u) * dot(v, v) + 1e-24
            inverse = 1 / torch.where(is_oblique, area, 1.0)
            s, t = _cross(b - a, v) * inverse, _cross(b - a, u) * inverse
            point = a + s[:, :, None] * u
            crosses = is_oblique & ((s - 0.5).abs() < 0.5) & ((t - 0.5).abs() < 0.5)
            rows.append(gaps(point, point[:, :, 2], b[:, :, 2] + t * v[:, :, 2], crosses))
    return join(rows, 1)


def gaps(points: Tensor, low: Tensor, high: Tensor, exists: Tensor) -> Tensor:
    """Rows `(n, k, 4, B)`: the distance from `low` to `high`, the points' x and y, and `low`."""
    distance = torch.where(exists, high - low, ABSENT)
    return join([distance[:, :, None], points[:, :, :2], low[:, :, None]], 2)


def _share(part: Tensor, whole: Tensor, most: Tensor | float) -> Tensor:
    is_tiny = whole.abs() < 1e-6
    share = torch.where(is_tiny, 0.0, part / torch.where(is_tiny, 1.0, whole))
    return clip(share, 0.0, most)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[:, :, 0] * b[:, :, 1] - a[:, :, 1] * b[:, :, 0]
