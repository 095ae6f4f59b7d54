"""Contacts of shapes with the top of a height field."""

import math

import torch
from torch import Tensor

from torchrbd.algorithms.collision.fields import HeightField
from torchrbd.algorithms.simulation.narrow_phase import patches
from torchrbd.algorithms.simulation.narrow_phase.shapes import (
    ABSENT,
    Geoms,
    packed,
    stacked,
    unit,
    where_near,
    within,
)
from torchrbd.algorithms.simulation.narrow_phase.spanning import best, four_contacts, frame_of
from torchrbd.algorithms.simulation.narrow_phase.supports import Convex
from torchrbd.algorithms.simulation.narrow_phase.terrain_search import Surface
from torchrbd.control import Control, Tensors
from torchrbd.spatial.algebra import apply, compose, cross, dot, join, transpose

_DEEP = 1e-3  # in m: shallower points are not worth a search for a shorter way out
_RIM = [math.radians(x) for x in (0, 20, 45, 90, 180, -90, -45, -20)]  # from its lowest point


def point_count(kind: str) -> int:
    return 2 if kind in ("sphere", "ellipsoid") else 4


def on_field(control: Control, field: HeightField, kind: str, b: Geoms, margin: Tensor) -> Tensor:
    """The `packed` points."""
    surface, center = Surface(control, field), field.to_own(b.position)
    rotation = compose(transpose(field.rotation), b.rotation)
    shape = Convex(control, kind, Geoms(rotation, center, b.size, b.vertices))
    if kind in ("sphere", "capsule"):
        half = shape.radius + shape.geoms.axis.abs() * b.size[:, 1:2] * (kind == "capsule")
    else:
        half = apply(rotation.abs(), shape.half_edges)
    half = (half + margin[:, None]).detach()

    def touching() -> Tensor:
        if kind == "sphere":
            rows = _of_balls(surface, center, shape.radius, margin[:, None])
        elif kind == "ellipsoid":
            rows = _of_ellipsoid(surface, shape, half[:, :2])
        elif kind == "capsule":
            rows = _of_capsule(surface, shape, margin[:, None])
        else:
            rows = _of_solid(surface, shape, half[:, :2], margin[:, None])
        position = b.position[:, None] + apply(field.rotation, rows[:, :, 1:4] - center[:, None])
        return packed(rows[:, :, 0], position, apply(field.rotation, rows[:, :, 4:]))

    room = center[:, 2:] - half[:, 2:] - surface.highest(center, half[:, :2])
    return where_near(control, room, point_count(kind), touching)


def _of_balls(surface: Surface, centers: Tensor, radius: Tensor, margin: Tensor) -> Tensor:
    height, normal = surface.nearest(centers, radius + margin)
    way = torch.where(height < ABSENT, 0.5 * (height + radius), 0.0)
    return packed(height - radius, centers[:, None] - normal * way[:, :, None], normal)


def _of_ellipsoid(surface: Surface, shape: Convex, half: Tensor) -> Tensor:
    """It is a ball in coordinates that are scaled by its radii."""
    rotation, center, size, _ = shape.geoms
    heights, normals = surface.nearest(center, half, transpose(rotation) / size[:, :, None])
    rows = []
    for height, normal in zip(heights.split(1, 1), normals.unbind(1), strict=True):
        bottom = shape.support(-normal)
        distance = height + dot(bottom - center, normal)[:, None]
        rows.append(_row(distance, bottom, normal, -0.5, height < ABSENT))
    return join(rows, 1)


def _of_capsule(surface: Surface, capsule: Convex, margin: Tensor) -> Tensor:
    """Balls at both ends, and where the axis passes nearest to a ridge."""
    center, axis, length = capsule.geoms.position, capsule.geoms.axis, capsule.geoms.size[:, 1:2]
    ends = center + axis * length, center - axis * length
    point, edge, has_ridge = surface.ridge(*ends)
    normal = cross(axis, edge)
    along = dot(cross(point - center, edge), normal) / (dot(normal, normal) + 1e-20)
    along = within(along[:, None], length)
    centers = stacked([*ends, center + axis * along])
    radius, margin = (
        x[:, None].expand(-1, 3, -1, -1).flatten(0, 1) for x in (capsule.radius, margin)
    )
    rows = surface.control.for_each(
        lambda *given: _of_balls(surface, *given), centers.flatten(0, 1), radius, margin
    )
    first, second, middle = torch.unflatten(rows, 0, (-1, 3)).unbind(1)
    is_new = has_ridge & (along.abs() < length)
    middle = join([torch.where(is_new, middle[:, 0, :1], ABSENT), middle[:, 0, 1:]], 1)
    wall = torch.where(first[:, 1, :1] < second[:, 1, :1], first[:, 1], second[:, 1])
    return stacked([first[:, 0], second[:, 0], middle, wall])


def _of_solid(surface: Surface, shape: Convex, half: Tensor, margin: Tensor) -> Tensor:
    """Corners in the surface, edges on its ridges, and its highest vertex under the lowest face."""
    point = shape.geoms.position
    if shape.kind == "mesh":
        point = _deepest_vertex(surface, shape)
    down = _downwards(surface, point)
    if shape.kind == "cylinder":
        down = _downwards(surface, shape.support(down))
    patch = shape.patch(down)
    starts, ends = (stacked(x) for x in _wireframe(shape, down, patch, point))
    rows = surface.control.for_each(
        lambda *given: _of_edges(surface, *given), starts.flatten(0, 1), ends.flatten(0, 1)
    )
    rows = torch.unflatten(rows, 0, (-1, starts.shape[1])).flatten(1, 2)
    rows = join([rows, _of_face(surface, shape.geoms.position, half, patch)], 1)
    return _shortened(surface, shape, four_contacts(surface.control, rows, margin.detach()))


def _shortened(surface: Surface, shape: Convex, rows: Tensor) -> Tensor:
    """A point just behind a riser is far below the tread, and should leave through the riser."""

    def way_out(row: Tensor) -> Tensor:
        depth = -row[:, :1]
        way = depth * row[:, 4:]
        is_deep = (depth > _DEEP).to(row.dtype)
        inside = row[:, 1:4] - 0.5 * way
        return surface.control.when(
            is_deep, lambda _: [surface.way_out(inside, depth * is_deep)], [way]
        )[0]

    ways = torch.unflatten(surface.control.for_each(way_out, rows.flatten(0, 1)), 0, (-1, 4))
    kept = []
    for row, way in zip(rows.unbind(1), ways.unbind(1), strict=True):
        normal, depth = unit(way, row[:, 4:])
        inside = row[:, 1:4] + 0.5 * row[:, :1] * row[:, 4:]
        is_above = surface.below(inside)[0] > 0
        normal, depth = (
            torch.where(is_above, -normal, normal),
            torch.where(is_above[:, 0], -depth, depth),
        )
        overlap = depth + dot(inside - shape.support(-normal), normal)
        is_shorter = (row[:, 0] < -_DEEP) & (overlap < -0.9 * row[:, 0])
        distance = -torch.where(overlap < depth, overlap, depth)[:, None]
        other = join([distance, inside + way + 0.5 * distance * normal, normal], 1)
        kept.append(torch.where(is_shorter[:, None], other, row))
    return stacked(kept)


def _deepest_vertex(surface: Surface, mesh: Convex) -> Tensor:
    def depth(vertices: Tensor) -> Tensor:
        points = mesh.geoms.to_world(vertices)
        above, upwards = surface.below(points.flatten(0, 1))
        return -torch.unflatten((above * upwards[:, 2:])[:, 0], 0, points.shape[:2])

    return mesh.geoms.to_world(best(surface.control, depth, mesh.vertices))[:, 0]


def _downwards(surface: Surface, point: Tensor) -> Tensor:
    """Against the normal under a point, unless that is a riser's, on which nothing rests."""
    upwards = surface.below(point)[1]
    vertical = join([torch.zeros_like(upwards[:, :2]), torch.ones_like(upwards[:, 2:])], 1)
    return -torch.where(upwards[:, 2:] > 0.7, upwards, vertical)


def _wireframe(
    shape: Convex, down: Tensor, patch: Tensor, deepest: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """The starts and ends of segments within the shape's lower side. The starts are its corners."""
    center = shape.geoms.position
    if shape.kind == "cylinder":
        rim, end = shape.rim(down)
        aside = cross(shape.geoms.axis, rim)
        low, high = (
            [center + cap + rim * math.cos(x) + aside * math.sin(x) for x in _RIM]
            for cap in (end, -end)
        )
        return [*low, *high, low[0]], [*low[1:], low[0], *high[1:], high[0], high[0]]
    outline = [patch[:, k] for k in patches.OUTLINE]
    if shape.kind == "box":
        opposite = 2 * center - outline[0] - outline[2]
        upper = [x + opposite for x in outline[:4]]
        return [*outline[:4], *upper], [*outline[1:], *outline[:4]]
    u, v, _ = frame_of(down).unbind(1)
    tilted = stacked([(down + x) * math.sqrt(0.5) for x in (u, v, -u, -v)])
    sides = [shape.support(x) for x in tilted.unbind(1)]
    nearest = []
    for side in sides:
        kept = outline[0]
        for corner in outline[1:4]:
            is_nearer = dot(corner - side, corner - side) < dot(kept - side, kept - side)
            kept = torch.where(is_nearer[:, None], corner, kept)
        nearest.append(kept)
    return [*outline[:4], *sides, deepest], [*outline[1:], *nearest, outline[0]]


def _of_edges(surface: Surface, start: Tensor, end: Tensor) -> Tensor:
    """`packed` points `(k, 2, 7, B)`: the start of each segment, and where it crosses a ridge."""
    above, upwards = surface.below(start)
    corner = _row(above * upwards[:, 2:], start, upwards, -0.5, above < ABSENT)
    point, edge, exists = surface.ridge(start, end)
    normal = unit(cross(end - start, edge), upwards)[0]
    normal = torch.where(normal[:, 2:] < 0, -normal, normal)
    return join([corner, _row(dot(start - point, normal)[:, None], point, normal, 0.5, exists)], 1)


def _of_face(surface: Surface, center: Tensor, half: Tensor, patch: Tensor) -> Tensor:
    """The vertex of the field that is nearest below a patch."""

    def gap(index: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
        vertex = surface.vertex(index)
        height, is_under = patches.height_at(corners, vertex[:, None], 1e-5)
        return torch.where(is_under, height - vertex[:, 2:], ABSENT), vertex

    def visit(index: Tensor, kept: Tensors) -> Tensors:
        above = gap(index, patch.detach())[0].detach()
        return [
            torch.where(above < kept[0], x, y) for x, y in zip((above, index), kept, strict=True)
        ]

    start = torch.full_like(half[:, :1], ABSENT), torch.zeros_like(half)
    above, vertex = gap(surface.over_vertices(center, half, visit, start)[1], patch)
    normal = cross(patch[:, 1] - patch[:, 0], patch[:, 3] - patch[:, 2])
    normal, area = unit(torch.where(normal[:, 2:] < 0, -normal, normal), surface.below(center)[1])
    return _row(
        above * normal[:, 2:], vertex, normal, 0.5, (above < ABSENT) & (area[:, None] > 1e-8)
    )


def _row(distance: Tensor, point: Tensor, normal: Tensor, share: float, exists: Tensor) -> Tensor:
    """One `packed` point, which lies that `share` of the distance from `point`."""
    position = point + normal * torch.where(exists, share * distance, 0.0)
    return packed(torch.where(exists, distance, ABSENT), position[:, None], normal[:, None])
