"""pytorch_kinematics, on the serial chain to the frame, through its calls for plain tensors."""

from functools import cache
from pathlib import Path

import pytorch_kinematics as pk
import torch

from suite.conventions import Convention, base_pose
from suite.peers.base import Unsupported
from suite.peers.torch_peer import Compiling, TorchPeer


class Chain(TorchPeer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        self._chain = cache(self._load)

    def _load(self, dtype):
        chain = pk.build_serial_chain_from_urdf(Path(self.robot.path).read_text(), self.robot.frame)
        return chain.to(dtype=getattr(torch, dtype), device=self.device)

    def convention(self, algorithm):
        return Convention(self.robot.chain)

    def inputs(self, algorithm, samples):
        (q,) = super().inputs(algorithm, samples)
        if not self.robot.floating:
            return [q]
        if algorithm == "jacobian":
            raise Unsupported("no floating base")
        return [q[:, 7:], base_pose(q)]

    def function(self, cell):
        chain = self._chain(cell.dtype)
        frame = chain.frame_to_idx[self.robot.frame]
        if cell.algorithm == "jacobian":
            return chain.jacobian_tensor
        if self.robot.floating:
            return lambda q, base: base @ chain.forward_kinematics_tensor(q)[frame]
        return lambda q: chain.forward_kinematics_tensor(q)[frame]


class ChainCompiled(Compiling, Chain):
    pass
