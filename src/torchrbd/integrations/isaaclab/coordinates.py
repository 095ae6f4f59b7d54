"""Jacobians, mass matrix and gravity forces in the coordinates of Isaac Lab's own.

Those are the velocity of the root body's centre of mass and the angular velocity, both in world
axes, and then the joints in the simulator's order. `joints` names them in that order.
"""

from torch import Tensor

from torchrbd.algorithms.crba import crba
from torchrbd.algorithms.forward_kinematics import frame_poses
from torchrbd.algorithms.jacobian import jacobian
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import rnea
from torchrbd.api.toolkit import Binding, Frames, ModelConstants, index, operation, select_frames
from torchrbd.spatial.algebra import apply, join, mirror, transpose
from torchrbd.spatial.pose import matrix_from_xyzw
from torchrbd.spatial.vectors import force_from, halves, motion_at, rotate, spatial


def _recast(
    data: KinematicsCache, forces: Tensor, joints: tuple[str, ...], root_com: Tensor
) -> Tensor:
    """Generalised forces `(..., nv, B)`, or rows of a Jacobian, which transform alike."""
    tables, coordinates = data.tables, data.model.constants.coordinates
    ordered = tables.take(forces, index(coordinates.slots[name].v for name in joints), -2)
    if coordinates.base is None:
        return ordered
    quaternion = coordinates.quaternion(coordinates.slots[coordinates.base.name])
    rotation = matrix_from_xyzw(tables.take(data.q, index(quaternion)))
    force, torque = halves(forces[..., :6, :])
    in_world = spatial(
        force if coordinates.convention.linear_in_world else apply(rotation, force),
        torque if coordinates.convention.angular_in_world else apply(rotation, torque),
    )
    return join([force_from(-apply(rotation, root_com), in_world), ordered], -2)


@operation
def isaaclab_jacobian(
    constants: ModelConstants, joints: tuple[str, ...], frames: Frames, shifted: bool
) -> Binding:
    """`turn` takes the model's world axes to the simulator's. `points` are in the frames' axes."""
    chosen = select_frames(constants, frames)

    def compute(data: KinematicsCache, root_com: Tensor, turn: Tensor, *points: Tensor) -> Tensor:
        columns = transpose(jacobian(data, chosen.ids, "world_aligned"))
        if shifted:
            arms = apply(frame_poses(data, chosen.ids).rotation, points[0])
            columns = motion_at(arms.unsqueeze(-3), columns)
        if constants.coordinates.base is None:
            columns = rotate(turn, columns)
        return chosen.shaped(_recast(data, transpose(columns), joints, root_com))

    offsets = {"body_com": (len(chosen.ids), 3)} if shifted else {}
    return Binding({"root_com": (3,), "placement": (3, 3), **offsets}, compute)


@operation
def isaaclab_mass_matrix(constants: ModelConstants, joints: tuple[str, ...]) -> Binding:
    def compute(data: KinematicsCache, root_com: Tensor) -> Tensor:
        one_side = _recast(data, crba(data), joints, root_com)
        return mirror(_recast(data, transpose(one_side), joints, root_com))

    return Binding({"root_com": (3,)}, compute)


@operation
def isaaclab_gravity(constants: ModelConstants, joints: tuple[str, ...]) -> Binding:
    def compute(data: KinematicsCache, root_com: Tensor) -> Tensor:
        return _recast(data, rnea(data, data.tables.zeros(constants.nv), None), joints, root_com)

    return Binding({"root_com": (3,)}, compute)
