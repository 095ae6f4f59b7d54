"""The simulator's values of a model's parameters, one set per environment."""

import torch
from torch import Tensor

from torchrbd.api.backend import backend
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.api.toolkit import Model, constants_of
from torchrbd.integrations.isaaclab.readers import Reader
from torchrbd.spatial.pose import Pose, matrix_from_xyzw


def pose_matrices(poses: Tensor) -> Tensor:
    """Float64 transforms `(..., 4, 4)` from positions and xyzw quaternions `(..., 7)`."""
    position, quaternion = poses.double()[..., None].split([3, 4], -2)
    return Pose(matrix_from_xyzw(quaternion), position).matrix()[..., 0]


class Parameters:
    """Copies of the simulator's values, laid out as the model's. `read` updates them in place."""

    def __init__(self, model: Model, reader: Reader) -> None:
        like = reader.field("joint_pos")
        self._reader, self._strength = reader, model.gravity.detach().norm(dim=-1).to(like)
        links, base = model.link_names, 6 * model.floating_base
        columns = [base + model.joint_names.index(name) for name in reader.joint_names]
        # These outlive the call, and may be updated outside the inference mode that it runs in.
        with torch.inference_mode(False):
            self.links = torch.tensor([links.index(name) for name in reader.body_names])
            """The model's link for each of the simulator's bodies."""
            self.columns = torch.tensor(columns, dtype=torch.int64)
            """The entry of the model's `v` for each of the simulator's joints."""
            self.links, self.columns = self.links.to(like.device), self.columns.to(like.device)
            # A link merged into another body stays at zero, since that body's values include it.
            self.values = {
                name: like.new_zeros(len(like), *constants_of(model).shapes[name])
                for name in ("mass", "com", "inertia", "armature", "gravity")
            }
            self.placement = torch.eye(4).to(like).repeat(len(like), 1, 1)
        self._root_inverse = None if reader.floating else _root_pose(model, reader).inverse()
        self.read()

    def read(self) -> None:
        reader, values = self._reader, self.values
        mass, com, inertia = reader.inertials()
        values["mass"].index_copy_(1, self.links, mass)
        values["com"].index_copy_(1, self.links, com)
        values["inertia"].index_copy_(1, self.links, inertia.unflatten(-1, (3, 3)))
        values["armature"].index_copy_(1, self.columns, reader.field("joint_armature"))
        if self._root_inverse is not None:
            self.placement.copy_(pose_matrices(reader.body_poses()[:, 0]) @ self._root_inverse)
        gravity = reader.gravity(self._strength)
        values["gravity"].copy_((self.placement[:, :3, :3] * gravity[..., None]).sum(-2))


def _root_pose(model: Model, reader: Reader) -> Tensor:
    """Where the model's world has the simulator's root body."""
    q = model.neutral(dtype=torch.float64, device=reader.field("joint_pos").device)
    with backend("torch"), torch.no_grad():
        return forward_kinematics(model, q, reader.body_names[0])
