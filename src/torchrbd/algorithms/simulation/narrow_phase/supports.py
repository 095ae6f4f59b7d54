"""What the general method needs of a convex shape: its farthest point and patch in a direction.

Spheres and capsules are a point and a segment here, to which their radius is added afterwards.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrbd.algorithms.simulation.narrow_phase.shapes import Geoms, stacked, unit
from torchrbd.algorithms.simulation.narrow_phase.spanning import best, frame_of, spanning
from torchrbd.control import Control
from torchrbd.spatial.algebra import apply, compose, cross, dot, join, transpose

LEVEL = 1e-7
"""The squared sine of the tilt below which a cylinder's cap has no lowest point."""


class Convex(NamedTuple):
    """Directions are unit vectors `(n, 3, B)`, in the frame in which the shapes are placed."""

    control: Control
    kind: str
    geoms: Geoms

    @property
    def radius(self) -> Tensor:
        """What is added all round, `(n, 1, B)`."""
        return self.geoms.size[:, :1] * (self.kind in ("sphere", "capsule"))

    @property
    def half_edges(self) -> Tensor:
        """Of the box around the shape, `(n, 3, B)`."""
        r, h, _ = self.geoms.size.unbind(1)
        known = {"sphere": [r, r, r], "capsule": [r, r, r + h], "cylinder": [r, r, h]}
        return stacked(known[self.kind]) if self.kind in known else self.geoms.size

    def own(self, direction: Tensor) -> Tensor:
        return apply(transpose(self.geoms.rotation), direction)

    def support(self, direction: Tensor) -> Tensor:
        """The point that is farthest in a direction."""
        size, d = self.geoms.size, self.own(direction)
        if self.kind == "sphere":
            return self.geoms.position
        if self.kind == "mesh":
            point = best(self.control, lambda x: dot(x, d[:, None]), self.vertices)[:, 0]
        elif self.kind == "box":
            point = torch.where(d < 0, -size, size)
        elif self.kind == "ellipsoid":
            point = unit(d * size, d)[0] * size
        else:
            rim = unit(d[:, :2], torch.zeros_like(d[:, :2]))[0] * size[:, :1]
            end = torch.where(d[:, 2:] < 0, -size[:, 1:2], size[:, 1:2])
            point = join([rim if self.kind == "cylinder" else torch.zeros_like(rim), end], 1)
        return self.geoms.position + apply(self.geoms.rotation, point)

    def support_change(self, direction: Tensor, turn: Tensor) -> Tensor:
        """The derivative of `support` as the direction moves by `turn`."""
        if self.kind not in ("ellipsoid", "cylinder"):
            return torch.zeros_like(turn)
        size = self.geoms.size
        if self.kind == "cylinder":
            size = join([size[:, :1], size[:, :1], torch.zeros_like(size[:, :1])], 1)
        moved = self.own(turn) * size
        outwards, length = unit(self.own(direction) * size, torch.zeros_like(moved))
        change = (moved - outwards * dot(outwards, moved)[:, None]) * size
        return apply(self.geoms.rotation, change / (length[:, None] + 1e-12))

    def patch(self, direction: Tensor, toward: Tensor | None = None) -> Tensor:
        """The corners `(n, 4, 3, B)` of the face or edge that looks that way, which may repeat.

        The first two are a diagonal. A cylinder's cap is a square within it. A mesh's face with
        more than four corners keeps the one that lies `toward` a point.
        """
        geoms, d = self.geoms, self.own(direction)
        if self.kind == "mesh":
            return geoms.to_world(self.spanning_vertices(direction, None, toward)[0])
        if self.kind == "box":
            x, y, z = (
                geoms.rotation * torch.where(d < 0, -geoms.size, geoms.size)[:, None]
            ).unbind(2)
            on_x, on_y, on_z = d.abs().split(1, 1)
            is_x, is_z = (on_x > on_y) & (on_x > on_z), (on_z >= on_x) & (on_z >= on_y)
            center = torch.where(is_x, x, torch.where(is_z, z, y))
            u, v = torch.where(is_x, y, x), torch.where(is_z, y, z)
            first, second = u + v, u - v
        elif self.kind == "capsule":
            center = torch.zeros_like(geoms.position)
            first = second = geoms.axis * geoms.size[:, 1:2]
        else:
            rim, end = self.rim(direction)
            is_cap = self.shows_cap(direction)
            center, first = torch.where(is_cap, end, rim), torch.where(is_cap, rim, end)
            second = torch.where(is_cap, cross(geoms.axis, rim), end)
        return (geoms.position + center)[:, None] + stacked([first, -first, second, -second])

    def rim(self, direction: Tensor) -> tuple[Tensor, Tensor]:
        """A cylinder's `support` from its centre, as the parts across and along its axis."""
        geoms, d = self.geoms, self.own(direction)
        x, y, z = geoms.rotation.unbind(2)
        is_level = dot(d[:, :2], d[:, :2])[:, None] < LEVEL
        across = unit(torch.where(is_level, x, x * d[:, :1] + y * d[:, 1:2]), x)[0]
        return across * geoms.size[:, :1], torch.where(d[:, 2:] < 0, -z, z) * geoms.size[:, 1:2]

    def shows_cap(self, direction: Tensor) -> Tensor:
        """Whether a cylinder's patch is a cap, `(n, 1, B)`."""
        return dot(self.geoms.axis, direction).square()[:, None] > 0.5

    @property
    def vertices(self) -> Tensor:
        assert self.geoms.vertices is not None
        return self.geoms.vertices.detach()

    def spanning_vertices(
        self, direction: Tensor, level: Tensor | None, toward: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`spanning` for a mesh, in its own frame, where heights run against the direction."""
        axes = compose(frame_of(direction), self.geoms.rotation).detach()[:, None]
        if toward is not None:
            way = apply(axes[:, :, :2], self.geoms.to_own(toward[:, None]).detach())
            toward = way * (dot(way, way)[:, :, None] + 1e-6).rsqrt()
        return spanning(
            self.control,
            self.vertices,
            lambda x: apply(axes[:, :, :2], x),
            lambda x: -dot(axes[:, :, 2], x),
            level,
            toward,
        )
