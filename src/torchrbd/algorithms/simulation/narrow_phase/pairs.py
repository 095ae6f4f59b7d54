"""Which routine serves which kinds of shape."""

from functools import partial

from torch import Tensor

from torchrbd.algorithms.collision.fields import HeightField
from torchrbd.algorithms.simulation.narrow_phase import closed_forms, convex, terrain
from torchrbd.algorithms.simulation.narrow_phase.shapes import Geoms, Points, where_near
from torchrbd.control import Control
from torchrbd.spatial.algebra import cross, dot

_RODS = ("capsule", "cylinder")
_ON_PLANE = {"sphere": 1, "capsule": 2, "ellipsoid": 1, "cylinder": 4, "box": 4, "mesh": 4}


def point_count(first: str, second: str) -> int:
    """The `p` of `contact_points` for two kinds, which are in the order of `KINDS`."""
    if first == "plane":
        return _ON_PLANE[second]
    return terrain.point_count(second) if first == "hfield" else convex.point_count(first, second)


def contact_points(
    control: Control, kinds: tuple[str, str], a: Geoms | HeightField, b: Geoms, margin: Tensor
) -> Points:
    """Distances above `margin (n, B)` may be too large. One height field serves all `n` pairs."""
    if isinstance(a, Geoms):
        if kinds == ("plane", "mesh"):
            return convex.mesh_on_plane(control, a, b, margin)
        if kinds[0] == "plane":
            return closed_forms.on_plane(a, kinds[1], b)
        if kinds in closed_forms.BETWEEN:
            return closed_forms.BETWEEN[kinds](a, b, margin)

    first, second = _tensors(a, kinds[0]), _tensors(b, kinds[1])

    def searched(margin: Tensor, *rows: Tensor) -> Tensor:
        geoms = Geoms(*rows[len(first) :])
        if isinstance(a, HeightField):
            return terrain.on_field(control, a, kinds[1], geoms, margin)
        other = Geoms(*rows[: len(first)])
        points = partial(convex.between, control, kinds, other, geoms, margin)
        if kinds[0] in _RODS and kinds[1] in _RODS:
            room = _gap_between_rods(kinds, other, geoms, margin) - margin
            return where_near(control, room[:, None].detach(), point_count(*kinds), points)
        return points()

    # A kernel's searches and branches are for one pair at a time.
    given = [margin, *first, *second]
    count = max(map(len, given))
    given = [x if len(x) == count else x.expand(count, *x.shape[1:]) for x in given]
    rows = searched(*given) if count == 1 else control.for_each(searched, *given)
    return Points(rows[:, :, 0], rows[:, :, 1:4], rows[:, :, 4:])


def _gap_between_rods(kinds: tuple[str, str], a: Geoms, b: Geoms, margin: Tensor) -> Tensor:
    """A quick lower bound `(n, B)`: the gap along the shortest line between their axes."""
    direction = closed_forms.capsule_capsule(a, b, margin).normal[:, 0]
    gap = dot(b.position - a.position, direction)
    for kind, rod in zip(kinds, (a, b), strict=True):
        along = dot(rod.axis, direction).abs()
        aside = cross(rod.axis, direction)
        across = 1.0 if kind == "capsule" else dot(aside, aside).sqrt()
        gap = gap - rod.size[:, 1] * along - rod.size[:, 0] * across
    return gap


def _tensors(shapes: Geoms | HeightField, kind: str) -> list[Tensor]:
    if isinstance(shapes, HeightField):
        return []
    return [x for x in shapes[: 3 + (kind == "mesh")] if x is not None]
