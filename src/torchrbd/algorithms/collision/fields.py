"""Signed distances from points to obstacles that are tables: height fields and distance grids.

A table is flattened to `(entries, B)`. Its `shape` is a tensor, so that no kernel depends on it.
"""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product

import torch
from torch import Tensor

from torchrbd.algorithms.collision.primitives import into_frame
from torchrbd.control import Control, Tensors
from torchrbd.spatial.algebra import cross, dot, join
from torchrbd.spatial.choices import clip, larger, least, look_up, positive_part, root

MAX_ENTRIES = 2**24
"""A float32 counts exactly up to here."""


class Field:
    """Values at the points `spacing * (i, j, ...)` of the frame `pose`.

    `shape` and `spacing` are `(axes, B)`. `to_own` takes points `(k, 3, B)`, given relative to
    `origin`, into that frame.
    """

    def __init__(
        self,
        control: Control,
        origin: Tensor,
        values: Tensor,
        shape: Tensor,
        spacing: Tensor,
        pose: Tensor,
    ) -> None:
        self._control, self.to_own = control, into_frame(pose, origin)
        self._values, self.shape, self.spacing = values, shape, spacing
        self._pose = pose

    def distances(self, points: Tensor, radii: Tensor, reach: Tensor, only_least: bool) -> Tensor:
        """The signed distances `(k, B)` of spheres. Those above `reach (B,)` may be too large.

        With `only_least`, so may all but the least. Where `reach` is -inf, only signs are right.
        """
        raise NotImplementedError

    def at(self, indices: Tensor) -> Tensor:
        """The values at whole `indices (k, axes, B)`, which lie within the table."""
        flat, *others = indices.unbind(-2)
        for index, size in zip(others, self.shape[1:], strict=True):
            flat = flat * size + index
        return look_up(self._values, flat)

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The cell nearest to `points (k, axes, B)`, and how far across it the nearest point is."""
        place = clip(points / self.spacing, 0.0, self.shape - 1)
        cell = clip(place.floor(), 0.0, self.shape - 2)
        return cell, place - cell

    def _step(self, like: Tensor, *offsets: int) -> Tensor:
        return join([like.new_full((1, 1), offset) for offset in offsets], 0)


class Grid(Field):
    """Trilinear. Beyond the grid, the least distance that the obstacles within it can have.

    They lie at least `padding (3, B)` from its faces.
    """

    def __init__(self, control: Control, origin: Tensor, *tensors: Tensor) -> None:
        *table, self._padding = tensors
        super().__init__(control, origin, *table)

    def distances(self, points: Tensor, radii: Tensor, reach: Tensor, only_least: bool) -> Tensor:
        return self._control.for_each(lambda x: self._distance(self.to_own(x)), points) - radii

    def _distance(self, points: Tensor) -> Tensor:
        cell, across = self.locate(points)
        values = [self.at(cell + self._step(cell, *k)) for k in product((0, 1), repeat=3)]
        for weight in reversed(across.unbind(-2)):
            values = [a + weight * (b - a) for a, b in zip(values[::2], values[1::2], strict=True)]
        beyond = points - clip(points, 0.0, (self.shape - 1) * self.spacing)
        (value,), square = values, dot(beyond, beyond)
        # The law of cosines: from a face, the way to any obstacle leads inwards by the padding.
        inwards = 2 * dot(beyond.abs(), self._padding)
        outside = torch.where(
            value > 0, root(square + inwards + value * value), root(square) + value
        )
        return torch.where(square == 0, value, outside)


class HeightField(Field):
    """The solid below a surface of triangles, two to a cell, with walls at its edges.

    The distance is exact. It comes from a search of every cell that could be nearer than the point
    straight below. The cells in rows and columns -1 and `shape - 1` are the walls.
    """

    def distances(self, points: Tensor, radii: Tensor, reach: Tensor, only_least: bool) -> Tensor:
        for_each, local = self._control.for_each, self.to_own(points)
        above = for_each(self._height_above, local)
        beyond = local[:, :2] - clip(local[:, :2], 0.0, (self.shape - 1) * self.spacing)
        aside = dot(beyond, beyond)
        is_inside = (aside == 0) & (above < 0)
        if only_least:
            bounds = root(aside + positive_part(above).square()) - radii
            reach = least(join([reach[None], bounds], 0))[0]
        depth = torch.where(reach == -math.inf, 0.0, -above)
        limit = torch.where(reach == -math.inf, 0.0, reach) + radii
        window = torch.where(is_inside, depth, positive_part(torch.minimum(above, limit)))
        sign = torch.where(is_inside, -1.0, torch.ones_like(above))
        return for_each(self._distance, local, window.detach(), sign) - radii

    @property
    def rotation(self) -> Tensor:
        """Its axes, `(3, 3, B)`."""
        return self._pose[:3, :3]

    def above(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """How far `points (k, 3, B)` are above the surface along its z, and if they are over it."""
        local = self.to_own(points)
        is_over = (local[:, :2] >= 0) & (local[:, :2] <= (self.shape - 1) * self.spacing)
        return self._height_above(local), is_over.all(1)

    def _height_above(self, points: Tensor) -> Tensor:
        """Above the surface where it is horizontally nearest."""
        cell, across = self.locate(points[:, :2])
        x, y = across.unbind(-2)
        turn = torch.where(x > y, torch.ones_like(x), 0.0).unsqueeze(-2)
        middle = self.at(cell + join([turn, 1 - turn], -2))
        first, last = self.at(cell), self.at(cell + 1)
        far, near = torch.where(x > y, x, y), torch.where(x > y, y, x)
        return points[:, 2] - (first + far * (middle - first) + near * (last - middle))

    def _distance(self, points: Tensor, window: Tensor, sign: Tensor) -> Tensor:
        with torch.no_grad():
            cell = self._nearest_cell(points, window)
        (square, height), (other, other_height) = self._to_triangles(points, cell)
        is_other = other < square
        square = torch.where(is_other, other, square)
        # On the surface itself, the height above the triangle gives the normal as the gradient.
        height = torch.where(is_other, other_height, height)
        return torch.where(square == 0, height, sign * root(square))

    def _nearest_cell(self, points: Tensor, window: Tensor) -> Tensor:
        """Among those within a horizontal distance `window (k, B)` of the nearest point's."""
        place = clip(points[:, :2] / self.spacing, 0.0, self.shape - 1)
        spread = window.unsqueeze(-2) / self.spacing
        (i_first, j_first), (i_last, j_last) = (
            clip(x, -1.0, self.shape - 1).unbind(-2)
            for x in ((place - spread).ceil() - 1, (place + spread).floor())
        )

        def visit(state: Tensors) -> Tensors:
            i, j, best, *found = state
            (first, _), (second, _) = self._to_triangles(points, torch.stack([i, j], -2))
            square = torch.where(second < first, second, first)
            # A NaN among the heights wins, so that it shows in the result.
            is_nearer = (square < best) | (first + second).isnan()
            pairs = zip((square.nan_to_num(-1.0), i, j), (best, *found), strict=True)
            kept = [torch.where(is_nearer, new, old) for new, old in pairs]
            is_last = j >= j_last
            return torch.where(is_last, i + 1, i), torch.where(is_last, j_first, j + 1), *kept

        start = (i_first, j_first, torch.full_like(i_first, math.inf), i_first, j_first)
        state = self._control.while_loop(lambda x: x[0] <= i_last, visit, start, MAX_ENTRIES - 2)
        return torch.stack([*state[3:]], -2)

    def _to_triangles(self, points: Tensor, cell: Tensor) -> list[tuple[Tensor, Tensor]]:
        steps = ((0, 0), (1, 0), (1, 1), (0, 1))
        wanted = [cell + self._step(cell, *step) for step in steps]
        indices = [clip(x, 0.0, self.shape - 1) for x in wanted]
        heights = list(map(self.at, indices))
        # A wall reaches down past both the point and its own top.
        bottom = (-reduce(larger, [-z for z in (points[:, 2], *heights)]) - 1).detach()
        corners = []
        for asked, index, height in zip(wanted, indices, heights, strict=True):
            z = torch.where((asked == index).all(-2), height, bottom)
            corners.append(join([index * self.spacing, z.unsqueeze(-2)], -2) - points)
        a, b, c, d = corners
        return [_to_triangle(a, b, c), _to_triangle(a, c, d)]


def _to_triangle(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """The origin's squared distance from a triangle, even one of no area, and its height."""
    edges, normal = ((a, b - a), (b, c - b), (c, a - c)), cross(b - a, c - a)
    area = dot(normal, normal)
    height = -dot(a, normal) / torch.where(area == 0, 1.0, area).sqrt()
    is_over, squares = area > 0, []
    for start, edge in edges:
        is_over = is_over & (dot(cross(start, edge), normal) >= 0)
        length = dot(edge, edge)
        along = clip(-dot(start, edge) / torch.where(length == 0, 1.0, length), 0.0, 1.0)
        nearest = start + along.unsqueeze(-2) * edge
        squares.append(dot(nearest, nearest))
    return torch.where(is_over, height * height, least(torch.stack(squares))[0]), height


FIELDS: dict[str, Callable[..., Field]] = {"HeightField": HeightField, "Grid": Grid}
