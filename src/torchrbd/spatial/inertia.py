"""The inertia of a rigid body: in the usual form, and as moments, in which RNEA is cheapest."""

from typing import NamedTuple

from torch import Tensor

from torchrbd.spatial.algebra import (
    apply,
    compose,
    cross,
    identity,
    join,
    mirror,
    outer,
    skew,
    transpose,
)
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.vectors import halves, spatial


class Inertia(NamedTuple):
    """A body's inertia about a frame's origin, in that frame's axes. Inertias add part by part.

    `mass` is `(..., 1, B)` in kg, `moment` is mass times centre of mass `(..., 3, B)`, and
    `rotational` is `(..., 3, 3, B)` in kg m².
    """

    mass: Tensor
    moment: Tensor
    rotational: Tensor

    @staticmethod
    def of_part(pose: Pose, mass: Tensor, com: Tensor, central: Tensor) -> "Inertia":
        """A part placed at `pose`, from its own centre of mass and its inertia about that point."""
        centre = pose.point(com)
        arm = skew(centre)
        spread = mass.unsqueeze(-2) * compose(arm, transpose(arm))
        return Inertia(mass, mass * centre, mirror(_rotated(pose.rotation, central) + spread))

    @staticmethod
    def join(inertias: list["Inertia"]) -> "Inertia":
        """Concatenate along the first axis."""
        return Inertia(*(join(parts, 0) for parts in zip(*inertias, strict=True)))

    def momentum(self, motion: Tensor) -> Tensor:
        """The product with a spatial motion `(..., 6, B)` (Featherstone, eq. 2.63)."""
        linear, angular = halves(motion)
        return spatial(
            self.mass * linear + cross(angular, self.moment),
            apply(self.rotational, angular) + cross(self.moment, linear),
        )

    def to_parent(self, pose: Pose) -> "Inertia":
        """This inertia, of a frame at `pose`, in that frame's parent (Featherstone, table A.3)."""
        rotated = apply(pose.rotation, self.moment)
        moment = rotated + self.mass * pose.translation
        arm = skew(pose.translation)
        shift = compose(arm, skew(rotated)) + compose(skew(moment), arm)
        return Inertia(self.mass, moment, mirror(_rotated(pose.rotation, self.rotational) - shift))

    def matrix(self) -> Tensor:
        """The spatial inertia `(..., 6, 6, B)`."""
        coupling = skew(self.moment)
        top = join([self.mass.unsqueeze(-2) * identity(3, self.mass), -coupling], -2)
        return join([top, join([coupling, self.rotational], -2)], -3)


class Moments(NamedTuple):
    """An inertia as `∫ dm (..., 1, B)`, `∫ r dm (..., 3, B)` and `∫ r rᵀ dm (..., 3, 3, B)`."""

    mass: Tensor
    first: Tensor
    second: Tensor

    @staticmethod
    def of(inertia: Inertia) -> "Moments":
        rotational = inertia.rotational
        xx, yy, zz = (rotational[..., k : k + 1, k : k + 1, :] for k in range(3))
        second = 0.5 * (xx + yy + zz) * identity(3, rotational) - rotational
        return Moments(inertia.mass, inertia.moment, second)

    def to_parent(self, pose: Pose) -> "Moments":
        """These moments, of a frame at `pose`, in that frame's parent."""
        rotated, shift = apply(pose.rotation, self.first), pose.translation
        first = rotated + self.mass * shift
        second = _rotated(pose.rotation, self.second) + outer(first, shift) + outer(shift, rotated)
        return Moments(self.mass, first, mirror(second))


def _rotated(rotation: Tensor, tensor: Tensor) -> Tensor:
    return compose(compose(rotation, tensor), transpose(rotation))
