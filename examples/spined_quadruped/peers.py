"""The controller's dynamics from other libraries, for comparison.

Each is a function from `q (n, nq)` and `v (n, nv)` to `controller.Dynamics` for the whole batch.
They need `pip install pin` and `pip install adam-robotics`.
"""

import numpy as np
import torch
from controller import TIP, Dynamics
from environment import MODEL
from torch import Tensor

from torchrbd import robots

URDF = str(robots.path("spined_quadruped"))


class Pinocchio:
    """A Python loop over the environments: Pinocchio has no batch call for most of these."""

    def __init__(self) -> None:
        import pinocchio as pin

        self._pin, self._model = pin, pin.buildModelFromUrdf(URDF)
        if self._model.nv != MODEL.nv:
            self._model = pin.buildModelFromUrdf(URDF, pin.JointModelFreeFlyer())
        self._data, self._tip = self._model.createData(), self._model.getFrameId(TIP)

    def __call__(self, q: Tensor, v: Tensor) -> Dynamics:
        pin, model, data, tip = self._pin, self._model, self._data, self._tip
        q, v = q.double().numpy(), v.double().numpy()
        held_q, held_v, zero = q.copy(), v.copy(), np.zeros(model.nv)
        held_q[:, :7], held_v[:, :6] = pin.neutral(model)[:7], 0
        shapes = [(4, 4), (6, model.nv), (6,), (model.nv,), (model.nv, model.nv)]
        pose, jacobian, drift, bias, mass = terms = [
            np.empty((len(q), *shape), np.float32) for shape in shapes
        ]
        aligned = pin.LOCAL_WORLD_ALIGNED
        for k in range(len(q)):
            pin.forwardKinematics(model, data, held_q[k], held_v[k], zero)
            pose[k] = pin.updateFramePlacement(model, data, tip).homogeneous
            drift[k] = pin.getFrameClassicalAcceleration(model, data, tip, aligned).vector
            jacobian[k] = pin.computeFrameJacobian(model, data, held_q[k], tip, aligned)
            bias[k] = pin.nonLinearEffects(model, data, q[k], v[k])
            mass[k] = pin.crba(model, data, q[k])
        return Dynamics(*map(torch.from_numpy, terms))


class Adam:
    """ADAM's batched PyTorch interface, in float32."""

    def __init__(self) -> None:
        from adam import Representations
        from adam.pytorch import KinDynComputationsBatch

        gravity = torch.cat([MODEL.gravity.float(), torch.zeros(3)])
        self._mixed, self._body = (
            KinDynComputationsBatch(URDF, MODEL.joint_names, torch.device("cpu"), gravity=gravity)
            for _ in range(2)
        )
        self._mixed.set_frame_velocity_representation(Representations.MIXED_REPRESENTATION)
        self._body.set_frame_velocity_representation(Representations.BODY_FIXED_REPRESENTATION)

    def __call__(self, q: Tensor, v: Tensor) -> Dynamics:
        angles, rates, held = q[:, 7:], v[:, 6:], torch.eye(4).repeat(len(q), 1, 1)
        base = held.clone()
        base[:, :3, :3], base[:, :3, 3] = _rotation(q[:, 3:7]), q[:, :3]
        rate = self._mixed.jacobian_dot(TIP, held, angles, torch.zeros(len(q), 6), rates)
        return Dynamics(
            self._mixed.forward_kinematics(TIP, held, angles),
            self._mixed.jacobian(TIP, held, angles),
            (rate[:, :, 6:] @ rates[:, :, None])[:, :, 0],
            self._body.bias_force(base, angles, v[:, :6], rates),
            self._body.mass_matrix(base, angles),
        )


def _rotation(xyzw: Tensor) -> Tensor:
    identity = torch.eye(3).expand(len(xyzw), 3, 3)
    skew = torch.linalg.cross(identity, xyzw[:, None, :3].expand(-1, 3, -1))
    return identity + 2 * (xyzw[:, 3, None, None] * skew + skew @ skew)


PEERS = {"pinocchio": Pinocchio, "adam": Adam}
