"""Spatial vectors `(..., 6, B)`, linear part first, and their transforms."""

from torch import Tensor

from torchrbd.spatial.algebra import apply, cross, join, mirror, transpose
from torchrbd.spatial.pose import Pose


def halves(vector: Tensor) -> tuple[Tensor, Tensor]:
    """The linear and the angular part."""
    linear, angular = vector.split(3, -2)
    return linear, angular


def spatial(linear: Tensor, angular: Tensor) -> Tensor:
    return join([linear, angular], -2)


def cross_motion(velocity: Tensor, motion: Tensor) -> Tensor:
    """`v × m`: the rate of a motion that moves at `velocity` (Featherstone, eq. 2.33)."""
    (v, w), (linear, angular) = halves(velocity), halves(motion)
    return spatial(cross(w, linear) + cross(v, angular), cross(w, angular))


def cross_force(velocity: Tensor, force: Tensor) -> Tensor:
    """`v ×* f`: the rate of a force that moves at `velocity` (Featherstone, eq. 2.34)."""
    (v, w), (linear, angular) = halves(velocity), halves(force)
    return spatial(cross(w, linear), cross(w, angular) + cross(v, linear))


def cross_halves(omega: Tensor, vector: Tensor) -> Tensor:
    """`ω ×` both parts: the rate of a motion or a force that rotates at `omega (..., 3, B)`."""
    return cross(omega.unsqueeze(-3), vector.unflatten(-2, (2, 3))).flatten(-3, -2)


def rotate(rotation: Tensor, vector: Tensor) -> Tensor:
    """Turn both parts of a motion or a force."""
    return apply(rotation.unsqueeze(-4), vector.unflatten(-2, (2, 3))).flatten(-3, -2)


def motion_at(point: Tensor, motion: Tensor) -> Tensor:
    """The same motion, measured at `point` rather than at the origin."""
    linear, angular = halves(motion)
    return spatial(linear + cross(angular, point), angular)


def force_from(point: Tensor, force: Tensor) -> Tensor:
    """A force that acts at `point`, measured at the origin."""
    linear, angular = halves(force)
    return spatial(linear, angular + cross(point, linear))


class Adjoint:
    """The spatial transform `X` from a parent frame to its child (Featherstone, table A.3).

    It stays factored into a rotation and a shift: half the arithmetic of the 6×6 matrix.
    """

    def __init__(self, pose: Pose) -> None:
        self._to_parent, self._shift = pose
        self._to_child = transpose(pose.rotation)

    def motion_to_child(self, motion: Tensor) -> Tensor:
        return rotate(self._to_child, motion_at(self._shift, motion))

    def force_to_parent(self, force: Tensor) -> Tensor:
        return force_from(self._shift, rotate(self._to_parent, force))

    def inertia_to_parent(self, inertia: Tensor) -> Tensor:
        """`Xᵀ I X` for a symmetric `(..., 6, 6, B)`, whose rows and columns are all forces."""
        rotation, shift = self._to_parent.unsqueeze(-4), self._shift.unsqueeze(-3)
        turned = mirror(rotate(rotation, transpose(rotate(rotation, inertia))))
        return mirror(force_from(shift, transpose(force_from(shift, turned))))
