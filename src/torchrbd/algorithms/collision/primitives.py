"""Exact signed distances from points to spheres, boxes, capsules and cylinders.

Where a distance has no gradient, as on a box's medial axis, it gets a finite one.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from torch import Tensor

from torchrbd.spatial.algebra import apply, dot, join, transpose
from torchrbd.spatial.choices import larger, positive_part, root
from torchrbd.spatial.pose import Pose


class Separation(NamedTuple):
    """How far points `(k, B)` are from a solid: a core, grown by a `radius`.

    `square` is their squared distance from the core, and `depth`, which is not positive, counts
    only where that is zero.
    """

    square: Tensor
    radius: Tensor | float = 0.0
    depth: Tensor | float = 0.0

    def of_spheres(self, radii: Tensor) -> "Separation":
        """The same for spheres around the points."""
        return self._replace(radius=radii + self.radius)

    def distance(self) -> Tensor:
        return root(self.square, self.depth) - self.radius

    def exceeds(self, reach: Tensor | float) -> Tensor:
        """Whether `distance() > reach` is certain without a root. It is exact for `reach >= 0`."""
        limit = self.radius + reach
        limit = positive_part(limit) if isinstance(limit, Tensor) else limit
        return self.square > limit * limit


def into_frame(pose: Tensor, origin: Tensor) -> Callable[[Tensor], Tensor]:
    """What takes points `(k, 3, B)`, given relative to `origin`, into a frame `(4, 4, B)`."""
    rotation, translation = Pose.from_matrix(pose)
    back = transpose(rotation)
    return Pose(back, apply(back, origin - translation)).point


Solid = Callable[[Tensor], Separation]
"""From points `(k, 3, B)`, which are relative to the `origin` that the solid was made with."""


def sphere(origin: Tensor, center: Tensor, radius: Tensor) -> Solid:
    center = center - origin
    return lambda points: Separation(_square(points - center), radius)


def box(origin: Tensor, pose: Tensor, size: Tensor) -> Solid:
    local, half = into_frame(pose, origin), 0.5 * size
    return lambda points: _from_faces(local(points).abs() - half)


def capsule(origin: Tensor, pose: Tensor, radius: Tensor, length: Tensor) -> Solid:
    local, half = into_frame(pose, origin), 0.5 * length

    def separation(points: Tensor) -> Separation:
        across, along = local(points).split([2, 1], -2)
        return Separation(_square(across) + _square(positive_part(along.abs() - half)), radius)

    return separation


def cylinder(origin: Tensor, pose: Tensor, radius: Tensor, length: Tensor) -> Solid:
    local, half = into_frame(pose, origin), 0.5 * length

    def separation(points: Tensor) -> Separation:
        across, along = local(points).split([2, 1], -2)
        side = root(_square(across)).unsqueeze(-2) - radius
        return _from_faces(join([side, along.abs() - half], -2))

    return separation


def _from_faces(heights: Tensor) -> Separation:
    """From the `heights (k, faces, B)` above faces that meet at right angles."""
    return Separation(_square(positive_part(heights)), depth=reduce(larger, heights.unbind(-2)))


def _square(vectors: Tensor) -> Tensor:
    return dot(vectors, vectors)


SOLIDS: dict[str, Callable[..., Solid]] = {
    "Spheres": sphere,
    "Boxes": box,
    "Capsules": capsule,
    "Cylinders": cylinder,
}
