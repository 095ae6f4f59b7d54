"""The inertia of a rigid body."""

from typing import NamedTuple

from torch import Tensor

from torchrbd.spatial.algebra import (
    apply,
    compose,
    cross,
    identity,
    join,
    mirror,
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
        return Inertia(mass, mass * centre, mirror(_turned(pose.rotation, central) + spread))

    def momentum(self, motion: Tensor) -> Tensor:
        """The product with a spatial motion `(..., 6, B)` (Featherstone, eq. 2.63)."""
        linear, angular = halves(motion)
        return spatial(
            self.mass * linear + cross(angular, self.moment),
            apply(self.rotational, angular) + cross(self.moment, linear),
        )

    def to_parent(self, pose: Pose) -> "Inertia":
        """This inertia, of a frame at `pose`, in that frame's parent (Featherstone, table A.3)."""
        turned = apply(pose.rotation, self.moment)
        moment = turned + self.mass * pose.translation
        arm = skew(pose.translation)
        shift = compose(arm, skew(turned)) + compose(skew(moment), arm)
        return Inertia(self.mass, moment, mirror(_turned(pose.rotation, self.rotational) - shift))

    def matrix(self) -> Tensor:
        """The spatial inertia `(..., 6, 6, B)`."""
        coupling = skew(self.moment)
        top = join([self.mass.unsqueeze(-2) * identity(3, self.mass), -coupling], -2)
        return join([top, join([coupling, self.rotational], -2)], -3)


def _turned(rotation: Tensor, tensor: Tensor) -> Tensor:
    return compose(compose(rotation, tensor), transpose(rotation))
