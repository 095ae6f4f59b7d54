"""ADAM's batched PyTorch interface. Its base always floats, and its pose is a matrix."""

from functools import cache, partial

import numpy as np
import torch
from adam.pytorch import KinDynComputationsBatch

from suite.conventions import Convention, base_pose
from suite.peers.base import Unsupported
from suite.peers.torch_peer import TorchPeer


class Adam(TorchPeer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        self._model = cache(self._load)

    def _load(self, dtype):
        gravity = torch.tensor([0, 0, -9.81, 0, 0, 0], dtype=torch.float64)
        return KinDynComputationsBatch(
            self.robot.path, self.robot.joints, self.device, getattr(torch, dtype), gravity=gravity
        )

    def convention(self, algorithm):
        return Convention(self.robot.joints, world_linear=True, world_angular=True)

    def inputs(self, algorithm, samples):
        q, *rates = super().inputs(algorithm, samples)
        if not self.robot.floating:
            if rates:
                raise Unsupported("no fixed base")
            return [np.tile(np.eye(4), (len(q), 1, 1)), q]
        if rates:
            v, tau = rates
            rates = [v[:, :6], v[:, 6:], tau[:, 6:]]
        return [base_pose(q), q[:, 7:], *rates]

    def function(self, cell):
        model, frame = self._model(cell.dtype), self.robot.frame
        first = 0 if self.robot.floating else 6
        return {
            "fk": partial(model.forward_kinematics, frame),
            "jacobian": lambda base, q: model.jacobian(frame, base, q)[..., first:],
            "crba": lambda base, q: model.mass_matrix(base, q)[..., first:, first:],
            "aba": model.aba,
        }[cell.algorithm]
