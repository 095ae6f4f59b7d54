"""Jacobians, mass matrix and gravity forces in the coordinates of Isaac Lab's own.

Those are the velocity of the root body's centre of mass and the angular velocity, both in world
axes, and then the joints in the simulator's order. `joints` names them in that order.
"""

from torch import Tensor

from torchrbd.algorithms.crba import crba
from torchrbd.algorithms.forward_kinematics import frame_poses
from torchrbd.algorithms.jacobian import jacobian
from torchrbd.algorithms.rnea import rnea
from torchrbd.algorithms.tiers import Tiers
from torchrbd.api.binding import Binding, operation
from torchrbd.api.frames import Frames, select_frames
from torchrbd.model.skeleton import Skeleton
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, join, mirror, transpose
from torchrbd.spatial.rotation import matrix_from_xyzw
from torchrbd.spatial.vectors import force_from, halves, motion_at, rotate, spatial


def _recast(tiers: Tiers, forces: Tensor, joints: tuple[str, ...], root_com: Tensor) -> Tensor:
    """Generalised forces `(..., nv, B)`, or rows of a Jacobian, which transform alike."""
    tables, coordinates = tiers.tables, tiers.rig.skeleton.coordinates
    ordered = tables.take(forces, index(coordinates.slots[name].v for name in joints), -2)
    if coordinates.base is None:
        return ordered
    quaternion = coordinates.quaternion(coordinates.slots[coordinates.base.name])
    rotation = matrix_from_xyzw(tables.take(tiers.q, index(quaternion)))
    force, torque = halves(forces[..., :6, :])
    in_world = spatial(
        force if coordinates.convention.linear_in_world else apply(rotation, force),
        torque if coordinates.convention.angular_in_world else apply(rotation, torque),
    )
    return join([force_from(-apply(rotation, root_com), in_world), ordered], -2)


@operation
def isaaclab_jacobian(
    skeleton: Skeleton, joints: tuple[str, ...], frames: Frames, shifted: bool
) -> Binding:
    """`turn` takes the model's world axes to the simulator's. `points` are in the frames' axes."""
    chosen = select_frames(skeleton, frames)

    def compute(tiers: Tiers, root_com: Tensor, turn: Tensor, *points: Tensor) -> Tensor:
        columns = transpose(jacobian(tiers, chosen.mounts, "world_aligned"))
        if shifted:
            arms = apply(frame_poses(tiers, chosen.mounts).rotation, points[0])
            columns = motion_at(arms.unsqueeze(-3), columns)
        if skeleton.coordinates.base is None:
            columns = rotate(turn, columns)
        return chosen.shaped(_recast(tiers, transpose(columns), joints, root_com))

    offsets = {"body_com": (len(chosen.mounts), 3)} if shifted else {}
    return Binding({"root_com": (3,), "placement": (3, 3), **offsets}, compute)


@operation
def isaaclab_mass_matrix(skeleton: Skeleton, joints: tuple[str, ...]) -> Binding:
    def compute(tiers: Tiers, root_com: Tensor) -> Tensor:
        one_side = _recast(tiers, crba(tiers), joints, root_com)
        return mirror(_recast(tiers, transpose(one_side), joints, root_com))

    return Binding({"root_com": (3,)}, compute)


@operation
def isaaclab_gravity(skeleton: Skeleton, joints: tuple[str, ...]) -> Binding:
    def compute(tiers: Tiers, root_com: Tensor) -> Tensor:
        return _recast(tiers, rnea(tiers, tiers.tables.zeros(skeleton.nv), None), joints, root_com)

    return Binding({"root_com": (3,)}, compute)
