"""A body's inertia as moments of its mass, in which Newton's and Euler's equations are cheapest."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrbd.spatial.algebra import apply, compose, identity, join, mirror, outer, transpose
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.pose import Pose


class Moments(NamedTuple):
    """`∫ dm (..., 1, B)`, `∫ r dm (..., 3, B)` and `∫ r rᵀ dm (..., 3, 3, B)`. They add."""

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
        rotation, shift = pose
        turned = apply(rotation, self.first)
        first = turned + self.mass * shift
        second = compose(compose(rotation, self.second), transpose(rotation))
        second = second + outer(first, shift) + outer(shift, turned)
        return Moments(self.mass, first, mirror(second))

    def force(self, acceleration: Tensor, gradient: Tensor) -> Tensor:
        """The spatial force `(..., 6, B)` that accelerates the point `r` by `a + gradient r`."""
        linear = apply(gradient, self.first) + self.mass * acceleration
        virial = compose(gradient, self.second) + outer(acceleration, self.first)
        pairs = ((2, 1), (0, 2), (1, 0))
        torque = [virial[..., i, j, :] - virial[..., j, i, :] for i, j in pairs]
        return join([linear, torch.stack(torque, -2)], -2)
