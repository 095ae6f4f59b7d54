"""Contacts of any two convex shapes: one normal, and up to four points of their facing patches."""

import torch
from torch import Tensor

from torchrbd.algorithms.simulation.narrow_phase import gjk, patches
from torchrbd.algorithms.simulation.narrow_phase.shapes import (
    ABSENT,
    Geoms,
    Points,
    packed,
    stacked,
    unit,
    where_near,
)
from torchrbd.algorithms.simulation.narrow_phase.spanning import four_contacts, frame_of
from torchrbd.algorithms.simulation.narrow_phase.supports import Convex
from torchrbd.control import Control
from torchrbd.spatial.algebra import apply, compose, cross, dot, identity, join, transpose

_ROUND = ("sphere", "ellipsoid")
_NEWTON_STEPS = 3
_SQUARE_SINE = 1e-4  # of the angle up to which an edge counts as lying across the normal


def point_count(first: str, second: str) -> int:
    if first in _ROUND or second in _ROUND:
        return 1
    return 2 if first == "capsule" else 4


def mesh_on_plane(control: Control, plane: Geoms, mesh: Geoms, margin: Tensor) -> Points:
    level = (margin + dot(plane.position - mesh.position, plane.axis))[:, None].detach()
    own, is_new = Convex(control, "mesh", mesh).spanning_vertices(-plane.axis, level)
    corners, normal = mesh.to_world(own), plane.axis[:, None]
    distance = dot(corners - plane.position[:, None], normal)
    position = corners - 0.5 * distance[:, :, None] * normal
    return Points(torch.where(is_new, distance, ABSENT), position, normal)


def between(control: Control, kinds: tuple[str, str], a: Geoms, b: Geoms, margin: Tensor) -> Tensor:
    """The `packed` points."""
    # In the first shape's frame, its own rotations cost nothing.
    eye = identity(3, a.position).expand(len(a.position), -1, -1, -1)
    first = Convex(control, kinds[0], Geoms(eye, torch.zeros_like(a.position), a.size, a.vertices))
    rotation, position = compose(transpose(a.rotation), b.rotation), a.to_own(b.position[:, None])
    second = Convex(control, kinds[1], Geoms(rotation, position[:, 0], b.size, b.vertices))
    reach = margin[:, None] + first.radius + second.radius
    found = gjk.search(_detached(first), _detached(second), reach.detach())

    def touching() -> Tensor:
        normal = _normal(first, second, found)
        distance, low = _points(first, second, found, normal, reach.detach())
        middle = (
            low + normal[:, None] * (0.5 * (distance + first.radius - second.radius))[:, :, None]
        )
        distance = distance - first.radius - second.radius
        return packed(distance, a.to_world(middle), apply(a.rotation, normal)[:, None])

    return where_near(control, -found.overlap - reach, point_count(*kinds), touching)


def _detached(shape: Convex) -> Convex:
    rotation, position, size, vertices = shape.geoms
    return shape._replace(
        geoms=Geoms(rotation.detach(), position.detach(), size.detach(), vertices)
    )


def _simplex(found: gjk.Search) -> tuple[Tensor, Tensor]:
    """Its points `(n, 3, 3, B)` on each shape."""
    difference, on_a = stacked([found.first, found.second, found.third]).split(3, 2)
    return on_a, on_a - difference


def _edges(shape: Convex, points: Tensor, normal: Tensor, scale: Tensor) -> list[Tensor]:
    """The straight lines of the feature that touches, which turn with the shape, or else zeros."""
    if shape.kind in _ROUND:
        return []
    x, y, z = shape.geoms.rotation.unbind(2)
    own = [shape.own(points[:, k] - points[:, 0]).detach() for k in (1, 2)]
    if shape.kind in ("box", "mesh"):
        edges = [apply(shape.geoms.rotation, edge) for edge in own]
    else:
        is_side = own[0][:, 2:].abs() + own[1][:, 2:].abs() > shape.geoms.size[:, 1:2]
        edges = [torch.where(is_side, z, 0.0)]
        if shape.kind == "cylinder":
            is_cap = shape.own(normal)[:, :2].square().sum(1, keepdim=True) < 1e-6
            edges = [torch.where(is_cap, x, edges[0]), torch.where(is_cap, y, 0.0)]
    directions = []
    for edge in edges:
        direction, length = unit(edge, edge)
        is_across = dot(direction, normal).square() < _SQUARE_SINE
        directions.append(
            torch.where((is_across & (length > 0.01 * scale[:, 0]))[:, None], direction, 0.0)
        )
    return directions


def _normal(a: Convex, b: Convex, found: gjk.Search) -> Tensor:
    """The search's normal after Newton's method, whose last step also gives it its derivatives.

    It stays at right angles to the edges that touch. Two of them fix it, and with fewer it turns
    until the two support points lie on one line along it.
    """
    rough, scale = found.normal, gjk.smallest_half_edge(a, b)
    edge = across = torch.zeros_like(rough)
    for shape, points in zip((a, b), _simplex(found), strict=True):
        for other in _edges(shape, points, rough, scale):
            product = cross(edge, other)
            is_wider = dot(product, product) > dot(across, across) + 1e-6
            across = torch.where(is_wider[:, None], product, across)
            edge = torch.where(dot(edge, edge)[:, None] > 0.5, edge, other)
    if {a.kind, b.kind} & {"ellipsoid", "cylinder"}:
        steps = [rough.new_zeros(_NEWTON_STEPS)]
        (turned,) = a.control.fold(
            lambda x, _: [_newton(a, b, edge, x[0].detach(), scale)], [rough], steps
        )
    else:
        turned = _newton(a, b, edge, rough, scale)
    across = torch.where(dot(across, rough)[:, None] < 0, -across, across)
    normal = unit(torch.where(dot(across, across)[:, None] > 0, across, turned), rough)[0]

    fixed = normal.detach()
    overlap = dot(_detached(a).support(fixed) - _detached(b).support(-fixed), fixed)[:, None]
    return torch.where(overlap < found.overlap + 1e-3 * scale, normal, rough)


def _newton(a: Convex, b: Convex, edge: Tensor, normal: Tensor, scale: Tensor) -> Tensor:
    """A step towards the least overlap, at right angles to the unit `edge` unless that is zero."""
    has_edge = dot(edge, edge) > 0.5
    start = unit(normal - edge * dot(edge, normal)[:, None], normal)[0]
    u = torch.where(has_edge[:, None], edge, frame_of(normal)[:, 0])
    v = cross(start, u)
    way = a.support(start) - b.support(-start)
    on_u, on_v = (a.support_change(start, t) + b.support_change(start, t) for t in (u, v))
    overlap = dot(way, start)
    uu = torch.where(has_edge, scale[:, 0], dot(on_u, u) - overlap)
    uv, along_u = (torch.where(has_edge, 0.0, dot(x, u)) for x in (on_v, way))
    vv, along_v = dot(on_v, v) - overlap, dot(way, v)
    determinant = (uu * vv - uv * uv).detach()
    is_regular = determinant > 1e-8 * scale[:, 0].square()
    inverse = torch.where(is_regular, 1 / torch.where(is_regular, determinant, 1.0), 0.0)
    uu, uv, vv = ((x * inverse).detach() for x in (uu, uv, vv))
    s, t = vv * along_u - uv * along_v, uu * along_v - uv * along_u
    return unit(start - u * s[:, None] - v * t[:, None], start)[0]


def _points(
    a: Convex, b: Convex, found: gjk.Search, normal: Tensor, reach: Tensor
) -> tuple[Tensor, Tensor]:
    """The distances `(n, p, B)` without the radii, and the points `(n, p, 3, B)` on `a`."""
    on_a, on_b = a.support(normal), b.support(-normal)
    distance = dot(on_b - on_a, normal)[:, None]
    if a.kind in _ROUND:
        return distance, on_a[:, None]
    if b.kind in _ROUND:
        return distance, (on_b - distance * normal)[:, None]

    frame, scale = frame_of(normal)[:, None], gjk.smallest_half_edge(a, b)
    lower = apply(frame, a.patch(normal, b.geoms.position))
    upper = apply(frame, b.patch(-normal, a.geoms.position))
    is_segment = a.kind == "capsule"
    corners = lower[:, :2] if is_segment else lower
    high, is_under = _height_at(b, upper, corners, frame, scale)
    low, is_over = _height_at(a, lower, upper, frame, scale)
    crossings = patches.crossings(lower, 1 if is_segment else 4, upper, 4)
    under = patches.gaps(corners, corners[:, :, 2], high, is_under)
    rows = join([under, patches.gaps(upper, low, upper[:, :, 2], is_over), crossings], 1)
    # A patch may be only a part of a face, and then miss the deepest point, which the search has.
    is_missed = rows[:, :, 0].amin(1, keepdim=True) > distance + 1e-3 * scale
    level = dot(on_a, normal)[:, None]
    deepest = patches.gaps(apply(frame, _witness(a, b, found)), level, level + distance, is_missed)
    chosen = four_contacts(a.control, join([rows, deepest], 1), reach)
    chosen = chosen[:, : point_count(a.kind, b.kind)]
    return chosen[:, :, 0], apply(transpose(frame), chosen[:, :, 1:])


def _witness(a: Convex, b: Convex, found: gjk.Search) -> Tensor:
    """The search's point `(n, 1, 3, B)`, as it moves with the shape whose feature is smaller."""
    points, spreads = [], []
    for shape, corners in zip((a, b), _simplex(found), strict=True):
        mean = (corners * found.weights[:, :, None]).sum(1, keepdim=True)
        points.append(shape.geoms.to_world(shape.geoms.to_own(mean).detach()))
        spreads.append((corners - mean).square().sum((1, 2), keepdim=True))
    return torch.where(spreads[0] < spreads[1], points[0], points[1])


def _height_at(
    shape: Convex, patch: Tensor, points: Tensor, frame: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    """`patches.height_at`, but with the whole disc of a cylinder's cap."""
    height, is_there = patches.height_at(patch, points, 0.01 * scale)
    if shape.kind != "cylinder":
        return height, is_there
    is_cap, axis = shape.shows_cap(frame[:, 0, 2]), apply(frame, shape.geoms.axis[:, None])
    center = 0.5 * (patch[:, :1] + patch[:, 1:2])
    offset = (points - center)[:, :, :2]
    rise = -dot(offset, axis[:, :, :2]) / torch.where(is_cap, axis[:, :, 2], 1.0)
    is_within = (
        dot(offset, offset) + rise * rise < (shape.geoms.size[:, :1] + 0.01 * scale).square()
    )
    return torch.where(is_cap, center[:, :, 2] + rise, height), torch.where(
        is_cap, is_within, is_there
    )
