"""Searches of a height field's triangles. Points are `(k, 3, B)`, in the field's own frame.

Each search runs without gradients, and its result is computed again from the feature it found.
In a kernel, `k` must be 1.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchrbd.algorithms.collision.fields import MAX_ENTRIES, HeightField
from torchrbd.algorithms.simulation.narrow_phase.shapes import ABSENT, stacked, unit, within
from torchrbd.algorithms.simulation.narrow_phase.spanning import SLOPE
from torchrbd.control import Control, Tensors
from torchrbd.spatial.algebra import apply, cross, dot, join, transpose
from torchrbd.spatial.choices import larger

_SAME_WALL = 0.99  # the cosine of the angle within which two nearest points count as one
_MOST_CROSSINGS = 2**14  # of one segment, so that a sample that has diverged ends soon
_RIDGE = 1e-5  # in m: how far the surface must bulge under a segment


class Surface:
    """A height field's top, without its walls."""

    def __init__(self, control: Control, field: HeightField) -> None:
        self.control, self._field = control, field
        self._spacing, self._last = field.spacing, field.shape - 1

    def over_vertices(
        self,
        center: Tensor,
        half: Tensor,
        body: Callable[[Tensor, Tensors], Tensors],
        values: Tensors,
        as_cells: bool = False,
    ) -> Tensors:
        """`values = body(index, values)` for the corners of the cells within `center ± half`.

        `half` and `index` are `(k, 2, B)`, and the `values` are `(k, c, B)`. `as_cells` visits only
        the first corner of each cell.
        """
        first, last = (
            self._field.locate(center[:, :2].detach() + x.detach())[0] for x in (-half, half)
        )
        last = last if as_cells else last + 1

        def visit(state: Tensors) -> Tensors:
            (i, j), found = state[:2], state[2:]
            wraps = j >= last[:, 1:]
            following = torch.where(wraps, i + 1, i), torch.where(wraps, first[:, 1:], j + 1)
            # PyTorch also computes the rows that have finished, and these must stay in the table.
            return *following, *body(join([torch.minimum(i, last[:, :1]), j], 1), found)

        start = (*first.split(1, 1), *values)
        state = self.control.while_loop(
            lambda x: x[0] <= last[:, :1], visit, start, MAX_ENTRIES - 2
        )
        return [x.detach() for x in state[2:]]

    def vertex(self, index: Tensor) -> Tensor:
        return join([index * self._spacing, self._height(index)], 1)

    def highest(self, center: Tensor, half: Tensor) -> Tensor:
        """The greatest height `(k, 1, B)` of the cells within `center ± half`."""
        lowest = torch.full_like(center[:, :1], -ABSENT)
        return self.over_vertices(
            center, half, lambda index, x: [larger(x[0], self._height(index).detach())], [lowest]
        )[0]

    def below(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The height `(k, 1, B)` of points above the surface, and its normal there.

        Beyond the field, the height is `ABSENT`.
        """
        above, rise_x, rise_y = self._over_triangle(points)
        upwards = join([-join([rise_x, rise_y], 1) / self._spacing, torch.ones_like(above)], 1)
        middle = 0.5 * self._last * self._spacing
        is_beyond = ((points[:, :2] - middle).abs() > middle).any(1, keepdim=True)
        above = torch.where(is_beyond, ABSENT, above)
        return above, upwards * dot(upwards, upwards).rsqrt()[:, None]

    def nearest(
        self, centers: Tensor, reach: Tensor, scaling: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The signed distances `(k, 2, B)` and normals `(k, 2, 3, B)` of two points of the surface.

        They are the nearest one within `reach (k, 1, B)`, and in a hollow the nearest of those that
        rise above its tangent plane, from which a distance is measured. Nearness is judged after
        the linear map `scaling (k, 3, 3, B)`.
        """
        fixed = centers.detach()

        def visit(cell: Tensor, kept: Tensors) -> Tensors:
            for side in (1.0, 0.0):
                flag = torch.full_like(cell[:, :1], side)
                way, is_over = self._to_triangle(fixed, cell, flag > 0, scaling)
                square = dot(way, way)[:, None]
                # Rounding must not let a face lose to its neighbour's edge, whose normal is tilted.
                square = torch.where(is_over, 0.99999 * square, square)
                new = join([square, way, cell, flag], 1).detach()
                is_nearer = new[:, :1] < kept[0][:, :1]
                near, far = (
                    torch.where(is_nearer, new, kept[0]),
                    torch.where(is_nearer, kept[0], new),
                )
                one, other = (
                    torch.where(
                        dot(x[:, 1:4], near[:, 1:4]) < _SAME_WALL * near[:, 0], x[:, 0], ABSENT
                    )
                    for x in (far, kept[1])
                )
                second = torch.where((one < other)[:, None], far, kept[1])
                kept = near, join([-larger(-one, -other)[:, None], second[:, 1:]], 1)
            return kept

        zero = torch.zeros_like(fixed[:, :1])
        none = join([zero + ABSENT, *[zero] * 6], 1)
        found = self.over_vertices(fixed, reach, visit, (none, none), as_cells=True)
        above, upwards = self.below(centers)
        distances, normals = [], []
        for row in found:
            way = -self._to_triangle(centers, row[:, 4:6], row[:, 6:] > 0, scaling)[0]
            normal, distance = unit(way, upwards)
            if scaling is not None:
                normal, stretch = unit(apply(transpose(scaling), normal), upwards)
                distance = distance / stretch
            distances.append(
                torch.where((row[:, :1] < ABSENT) & (above > 0), distance[:, None], ABSENT)
            )
            normals.append(normal)
        distances[0] = torch.where(above > 0, distances[0], above * upwards[:, 2:])
        normals[0] = torch.where(above > 0, normals[0], upwards)
        return join(distances, 1), stacked(normals)

    def way_out(self, points: Tensor, reach: Tensor) -> Tensor:
        """The way from points to the surface's nearest ones, which are within `reach (k, 1, B)`."""

        def visit(cell: Tensor, kept: Tensors) -> Tensors:
            (best,) = kept
            for side in (1.0, 0.0):
                flag = torch.full_like(cell[:, :1], side)
                way = self._to_triangle(points.detach(), cell, flag > 0, None)[0]
                new = join([dot(way, way)[:, None], cell, flag], 1).detach()
                best = torch.where(new[:, :1] < best[:, :1], new, best)
            return [best]

        zero = torch.zeros_like(reach)
        none = join([zero + ABSENT, zero, zero, zero], 1)
        (found,) = self.over_vertices(points, reach, visit, [none], as_cells=True)
        return self._to_triangle(points, found[:, 1:3], found[:, 3:] > 0, None)[0]

    def ridge(self, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Where the surface bulges up nearest to a segment, which is on an edge of the triangles.

        It gives that point, the edge's direction, and whether there is any, `(k, 1, B)`.
        """
        begin, way = start.detach(), (end - start).detach()
        ends = [self._over_triangle(x)[0].detach() for x in (begin, begin + way)]
        place, rate = self._lines(begin), self._lines(way)
        is_moving = rate.abs() > 1e-6
        step = 1 / torch.where(is_moving, rate.abs(), 1e-6)
        ahead = torch.where(rate > 0, place.floor() + 1 - place, place - place.floor())

        def visit(state: Tensors) -> Tensors:
            upcoming, least, found = state
            share = upcoming.amin(1, keepdim=True)
            x, y, _ = (upcoming == share).split(1, 1)
            family = join([x, y & ~x, ~(x | y)], 1).to(share.dtype)
            gap = self._over_triangle(begin + share * way)[0].detach()
            bulge = ends[0] + share * (ends[1] - ends[0]) - gap
            score = gap - SLOPE * bulge
            wins = (bulge > _RIDGE) & (score < least)
            found = torch.where(wins, join([share, family], 1), found)
            return upcoming + family * step, torch.where(wins, score, least), found

        zero = torch.zeros_like(ends[0])
        state = (torch.where(is_moving, ahead * step, 2.0), zero + ABSENT, join([zero] * 4, 1))
        _, least, found = self.control.while_loop(
            lambda x: x[0].amin(1, keepdim=True) < 1, visit, state, _MOST_CROSSINGS
        )
        share, family = found.detach().split([1, 3], 1)
        exists = least < ABSENT
        line = dot(family, place + share * rate).round()
        speed = torch.where(exists[:, 0], dot(family, self._lines(end - start)), 1.0)
        point = start + ((line - dot(family, self._lines(start))) / speed)[:, None] * (end - start)
        above, normal = self.below(point)
        flat = (1 - family[:, :2]) * self._spacing
        edge = join([flat, -dot(flat, normal[:, :2])[:, None] / normal[:, 2:]], 1)
        exists = exists & (above < ABSENT)
        height = point[:, 2:] - torch.where(exists, above, 0.0)
        return join([point[:, :2], height], 1), edge, exists

    def _lines(self, points: Tensor) -> Tensor:
        """Three coordinates, each of which is whole on one family of edges."""
        x, y = (points[:, :2] / self._spacing).unbind(1)
        return stacked([x, y, x - y])

    def _over_triangle(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The height of points above the triangle under them, and its rises along x and y."""
        cell, across = self._field.locate(points[:, :2])
        x, y = across.split(1, 1)
        start, rise_x, rise_y = self._plane(cell, x > y)
        return points[:, 2:] - (start + x * rise_x + y * rise_y), rise_x, rise_y

    def _height(self, index: Tensor) -> Tensor:
        return self._field.at(index)[:, None]

    def _plane(self, cell: Tensor, is_along_x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A triangle's height at its cell's first corner, and its rises along x and y."""
        turn = is_along_x.to(cell.dtype)
        first, middle, last = map(self._height, (cell, cell + join([turn, 1 - turn], 1), cell + 1))
        early, late = middle - first, last - middle
        return first, torch.where(is_along_x, early, late), torch.where(is_along_x, late, early)

    def _to_triangle(
        self, points: Tensor, cell: Tensor, is_along_x: Tensor, scaling: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The way from points to a triangle's nearest ones, and whether those are inside it."""
        start, rise_x, rise_y = self._plane(cell, is_along_x)
        corner = join([cell * self._spacing, start], 1) - points
        zero = torch.zeros_like(start)
        dx, dy = (zero + x for x in self._spacing)
        along_x, along_y = join([dx, zero, rise_x], 1), join([zero, dy, rise_y], 1)
        if scaling is not None:
            corner, along_x, along_y = (apply(scaling, x) for x in (corner, along_x, along_y))
        u, v = torch.where(is_along_x, along_x, along_y), torch.where(is_along_x, along_y, along_x)
        normal = cross(along_x, along_y)
        inverse = 1 / dot(normal, normal)[:, None]
        way, turned = normal * (dot(normal, corner)[:, None] * inverse), cross(corner, normal)
        x, y = dot(turned, along_y)[:, None] * inverse, -dot(turned, along_x)[:, None] * inverse
        far, near = torch.where(is_along_x, x, y), torch.where(is_along_x, y, x)
        least = torch.where((near >= 0) & (near <= far) & (far <= 1), -1.0, zero + ABSENT)
        for origin, edge in ((corner, u), (corner + u, v), (corner, along_x + along_y)):
            share = within(-dot(origin, edge) / dot(edge, edge) - 0.5, 0.5) + 0.5
            option = origin + share[:, None] * edge
            square = dot(option, option)[:, None]
            way, least = torch.where(square < least, option, way), -larger(-least, -square)
        return way, least < 0
