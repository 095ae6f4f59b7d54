"""The pairs of shapes whose contacts are the very ones that MuJoCo finds."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchrbd.algorithms.simulation.narrow_phase.shapes import (
    ABSENT,
    Geoms,
    Points,
    stacked,
    unit,
    within,
)
from torchrbd.spatial.algebra import apply, cross, dot, join, transpose

_PARALLEL = 1e-8  # the squared sine of the angle between two capsules


def balls(geoms: Geoms, kind: str, up: Tensor) -> tuple[Tensor, Tensor]:
    """The centres `(n, p, 3, B)` and radii `(n, 1, B)` of the balls or corners that lie lowest.

    They are where the shapes would touch a floor with the normal `up (n, 3, B)`.
    """
    radius = geoms.size[:, :1] * (kind in ("sphere", "capsule"))
    return geoms.position[:, None] + _LOWEST[kind](geoms, up), radius


def on_plane(plane: Geoms, kind: str, geoms: Geoms) -> Points:
    normal, (centers, radius) = plane.axis[:, None], balls(geoms, kind, plane.axis)
    distance = dot(centers - plane.position[:, None], normal) - radius
    position = centers - normal * (radius + 0.5 * distance)[:, :, None]
    return Points(distance, position, normal, geoms.axis[:, None] if kind == "capsule" else None)


def _capsule_ends(capsule: Geoms, up: Tensor) -> Tensor:
    half = capsule.axis * capsule.size[:, 1:2]
    return stacked([half, -half])


def _ellipsoid_bottom(ellipsoid: Geoms, up: Tensor) -> Tensor:
    scaled = apply(transpose(ellipsoid.rotation), up) * ellipsoid.size
    bottom = -scaled * ellipsoid.size * dot(scaled, scaled).rsqrt()[:, None]
    return apply(ellipsoid.rotation, bottom)[:, None]


def _cylinder_rim(cylinder: Geoms, up: Tensor) -> Tensor:
    """The lowest point of each cap, and two more that make a triangle on the lower one."""
    local = apply(transpose(cylinder.rotation), up)
    x_axis, y_axis, _ = cylinder.rotation.unbind(2)
    down = unit(-(x_axis * local[:, :1] + y_axis * local[:, 1:2]), x_axis)[0]
    down = down * cylinder.size[:, :1]
    axis = torch.where(local[:, 2:] > 0, -cylinder.axis, cylinder.axis)
    half, aside = axis * cylinder.size[:, 1:2], cross(down, axis) * (math.sqrt(3) / 2)
    return stacked([down + half, down - half, half - 0.5 * down + aside, half - 0.5 * down - aside])


def _box_corners(box: Geoms, up: Tensor) -> Tensor:
    """The lower end of each diagonal."""
    x, y, z = (box.rotation * box.size[:, None]).unbind(2)
    corners = stacked([x + y - z, x - y - z, y - x - z, -x - y - z])
    return torch.where(dot(corners, up[:, None])[:, :, None] > 0, -corners, corners)


_LOWEST: dict[str, Callable[[Geoms, Tensor], Tensor]] = {
    "sphere": lambda sphere, up: torch.zeros_like(sphere.size[:, None, :, :1]),
    "capsule": _capsule_ends,
    "ellipsoid": _ellipsoid_bottom,
    "cylinder": _cylinder_rim,
    "box": _box_corners,
}


def _between_balls(a: Geoms, first: Tensor, b: Geoms, second: Tensor) -> Points:
    """For balls of the shapes' radii, at the centres `(n, p, 3, B)`."""
    normal, length = unit(second - first, a.rotation[:, None, :, 0])
    distance = length - (a.size[:, :1] + b.size[:, :1])
    return Points(distance, first + normal * (a.size[:, :1] + 0.5 * distance)[:, :, None], normal)


def sphere_sphere(a: Geoms, b: Geoms, margin: Tensor) -> Points:
    return _between_balls(a, a.position[:, None], b, b.position[:, None])


def sphere_capsule(a: Geoms, b: Geoms, margin: Tensor) -> Points:
    along = within(dot(b.axis, a.position - b.position), b.size[:, 1])
    nearest = b.position + b.axis * along[:, None]
    return _between_balls(a, a.position[:, None], b, nearest[:, None])


def capsule_capsule(a: Geoms, b: Geoms, margin: Tensor) -> Points:
    """The nearest points of two segments. Parallel ones touch at both ends of their overlap."""
    gap, half_a, half_b = b.position - a.position, a.size[:, 1], b.size[:, 1]
    cosine, on_a, on_b = dot(a.axis, b.axis), dot(a.axis, gap), dot(b.axis, gap)
    normal = cross(a.axis, b.axis)
    square = dot(normal, normal)
    is_parallel = square < _PARALLEL

    def facing_a(s: Tensor) -> Tensor:
        return within(s * cosine - on_b, half_b)

    def facing_b(t: Tensor) -> Tensor:
        return within(t * cosine + on_a, half_a)

    crossing = dot(cross(gap, b.axis), normal) / torch.where(is_parallel, 1.0, square)
    t = facing_a(within(crossing, half_a))
    places = []
    for end in (-half_b, half_b):
        s = facing_b(end)
        places.append((s, torch.where(s.abs() < half_a, end, facing_a(s))))
    low, high = places
    s, t = (
        stacked([torch.where(is_parallel, low[k], nearest), high[k]])[:, :, None]
        for k, nearest in enumerate((facing_b(t), t))
    )
    on_axes = (x.position[:, None] + x.axis[:, None] * k for x, k in ((a, s), (b, t)))
    points = _between_balls(a, next(on_axes), b, next(on_axes))
    nearest, other = points.distance.unbind(1)
    return points._replace(distance=stacked([nearest, torch.where(is_parallel, other, ABSENT)]))


def sphere_box(a: Geoms, b: Geoms, margin: Tensor) -> Points:
    center = b.to_own(a.position[:, None])[:, 0]
    outwards, height = _above_faces(center.abs() - b.size)
    return _from_sphere(a, b, torch.where(center < 0, -outwards, outwards), height)


def sphere_cylinder(a: Geoms, b: Geoms, margin: Tensor) -> Points:
    across, along = b.to_own(a.position[:, None])[:, 0].split([2, 1], 1)
    x_axis = join([torch.ones_like(along), torch.zeros_like(along)], 1)
    sideways, radius = unit(across, x_axis)
    outwards, height = _above_faces(join([radius[:, None], along.abs()], 1) - b.size[:, :2])
    side, cap = outwards.split(1, 1)
    return _from_sphere(a, b, join([sideways * side, torch.where(along < 0, -cap, cap)], 1), height)


def _above_faces(heights: Tensor) -> tuple[Tensor, Tensor]:
    """The way out and the signed distance, from `heights (n, faces, B)` at right angles."""
    highest, flags = heights[:, :1], [torch.ones_like(heights[:, :1])]
    for height in heights[:, 1:].split(1, 1):
        wins = height > highest
        highest = torch.where(wins, height, highest)
        flags = [*(torch.where(wins, 0.0, x) for x in flags), wins.to(height.dtype)]
    outwards, distance = unit(torch.where(heights > 0, heights, 0.0), join(flags, 1))
    return outwards, torch.where(highest[:, 0] > 0, distance, highest[:, 0])


def _from_sphere(a: Geoms, b: Geoms, outwards: Tensor, height: Tensor) -> Points:
    """From the sphere's centre, which is at `height` above `b` along `outwards` in its axes."""
    normal, distance = -apply(b.rotation, outwards), height - a.size[:, 0]
    position = a.position + normal * (a.size[:, 0] + 0.5 * distance)[:, None]
    return Points(distance[:, None], position[:, None], normal[:, None])


BETWEEN: dict[tuple[str, str], Callable[[Geoms, Geoms, Tensor], Points]] = {
    ("sphere", "sphere"): sphere_sphere,
    ("sphere", "capsule"): sphere_capsule,
    ("sphere", "cylinder"): sphere_cylinder,
    ("sphere", "box"): sphere_box,
    ("capsule", "capsule"): capsule_capsule,
}
"""Each also takes the `margin (n, B)`, beyond which its distances only need to be too large."""
