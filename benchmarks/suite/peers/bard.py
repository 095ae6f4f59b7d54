"""bard, called as in its paper's benchmark, but with its faster path-only call for one pose."""

from functools import cache

import bard
import numpy as np
import torch

from suite.conventions import Convention
from suite.peers.torch_peer import TorchPeer


class Bard(TorchPeer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        self._model = cache(self._load)

    def _load(self, dtype):
        return bard.build_model_from_urdf(
            self.robot.path,
            floating_base=self.robot.floating,
            dtype=getattr(torch, dtype),
            device=self.device,
        )

    def convention(self, algorithm):
        names = self._model("float64").get_joint_names()
        return Convention([name for name in names if name in self.robot.joints], wxyz=True)

    def answer(self, algorithm, part, samples):
        answer = super().answer(algorithm, part, samples)
        if part == "jacobian":  # bard's is at the world's origin, not the frame's
            answer[:, :3] += np.cross(samples.answers["fk"][:, :3, 3:], answer[:, 3:], axis=1)
        return answer

    def function(self, cell):
        model = self._model(cell.dtype)
        data, frame = bard.create_data(model, cell.batch), model.get_frame_id(self.robot.frame)

        def at(*state):
            return bard.update_kinematics(model, data, *state)

        def combined(q, v, a):
            at(q, v)
            # The Jacobian first: the pose is then looked up, not computed again.
            jacobian = bard.jacobian(model, data, frame)
            return bard.forward_kinematics(model, data, frame), jacobian, bard.rnea(model, data, a)

        function = {
            "fk": lambda q: bard.forward_kinematics(model, data, frame, q=q),
            "jacobian": lambda q: bard.jacobian(model, data, frame, q=q),
            "rnea": lambda q, v, a: bard.rnea(model, at(q, v), a),
            "crba": lambda q: bard.crba(model, at(q)),
            "aba": lambda q, v, tau: bard.aba(model, at(q, v), tau),
            "combined": combined,
        }[cell.algorithm]

        def with_detached_workspace(*inputs):  # or it would hold on to the last call's graph
            for name, value in list(vars(data).items()):
                if isinstance(value, torch.Tensor):
                    setattr(data, name, value.detach())
            return function(*inputs)

        return with_detached_workspace if cell.mode == "backward" else function


class BardCompiled(Bard):
    """With bard's own switch for `torch.compile`."""

    _cell = None

    def function(self, cell):
        if cell != self._cell:
            torch.compiler.reset()  # past its limit of recompilations, it would run eagerly
            self._cell = cell
            self._model(cell.dtype).enable_compilation(True)
        return super().function(cell)
