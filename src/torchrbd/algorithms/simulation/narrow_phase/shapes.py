"""What the routines of the narrow phase take and give. Each handles `n` pairs of one kind."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchrbd.control import Control
from torchrbd.spatial.algebra import apply, dot, join, transpose
from torchrbd.spatial.choices import clip

ABSENT = 1e6
"""The distance, in m, of a point that does not exist."""
TINY_SQUARE = 1e-30


class Geoms(NamedTuple):
    """Shapes at `rotation (n, 3, 3, B)` and `position (n, 3, B)`.

    `size (n, 3, B)` is MuJoCo's: radii and half lengths, with capsules and cylinders along z. A
    plane's normal is its z. A mesh has half the edges of a box around it that is centred on its
    origin, and the `vertices (n, count, 3, B)` of its convex hull, which may repeat. Its origin
    lies within that hull. The contacts' derivatives by the vertices are left out.
    """

    rotation: Tensor
    position: Tensor
    size: Tensor
    vertices: Tensor | None = None

    @property
    def axis(self) -> Tensor:
        """z, as `(n, 3, B)`."""
        return self.rotation[:, :, 2]

    def to_world(self, points: Tensor) -> Tensor:
        """Points `(n, p, 3, B)` of their own frames."""
        return self.position[:, None] + apply(self.rotation[:, None], points)

    def to_own(self, points: Tensor) -> Tensor:
        """The inverse of `to_world`."""
        return apply(transpose(self.rotation)[:, None], points - self.position[:, None])


class Points(NamedTuple):
    """The `p` points of each pair, with a signed `distance (n, p, B)` along the unit `normal`.

    That leads from the first shape to the second, and `position` lies half way between their
    surfaces. Both are `(n, p, 3, B)`, where any size but the 3 may be 1. A friction pyramid is
    lined up with the `tangent`, if there is one. All values are finite, for absent points too.
    """

    distance: Tensor
    position: Tensor
    normal: Tensor
    tangent: Tensor | None = None


def stacked(points: list[Tensor]) -> Tensor:
    """`(n, p, ...)` from `p` tensors `(n, ...)`."""
    return join([x[:, None] for x in points], 1)


def unit(vector: Tensor, otherwise: Tensor) -> tuple[Tensor, Tensor]:
    """The direction `(..., 3, B)`, or `otherwise` if there is none, and the length `(..., B)`."""
    square = dot(vector, vector)
    is_zero = square < TINY_SQUARE
    inverse = torch.where(is_zero, 1.0, square).rsqrt()
    direction = torch.where(is_zero.unsqueeze(-2), otherwise, vector * inverse.unsqueeze(-2))
    return direction, square * inverse


def within(x: Tensor, bound: Tensor | float) -> Tensor:
    """`x` clamped to `±bound`."""
    return clip(x, -bound, bound)


def packed(distance: Tensor, position: Tensor, normal: Tensor) -> Tensor:
    """The fields of `Points` in one tensor `(n, p, 7, B)`, as loops and branches need them."""
    return join([distance[:, :, None], position, normal], 2)


def where_near(control: Control, room: Tensor, count: int, body: Callable[[], Tensor]) -> Tensor:
    """The `count` `packed` points of `body`, or absent ones where `room (n, 1, B)` is positive.

    In a kernel, `n` must be 1.
    """
    zero = torch.zeros_like(room)[:, :, None].expand(-1, count, -1, -1)
    absent = join([zero + ABSENT, *[zero] * 5, zero + 1], 2)
    is_near = torch.where(room > 0, 0.0, torch.ones_like(room))[:, :, None]
    return control.when(is_near, lambda _: [body()], [absent])[0]
