"""torchrbd. The process's TORCHRBD_BACKEND chooses the backend. Every result is a fresh tensor."""

from functools import partial

import torchrbd as rbd
from suite.cells import UNBATCHED
from suite.peers.torch_peer import Compiling, TorchPeer


def separate_calls(model, frame):
    return lambda q, v, a: (
        rbd.forward_kinematics(model, q, frame),
        rbd.jacobian(model, q, frame),
        rbd.rnea(model, q, v, a),
    )


class Plain(TorchPeer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        model = self.model = rbd.load(robot.path, floating_base=robot.floating)
        frame = robot.frame

        def combined(q, v, a):
            state = rbd.State(model, q, v)
            return state.forward_kinematics(frame), state.jacobian(frame), state.rnea(a)

        self._functions = {
            "fk": lambda q: rbd.forward_kinematics(model, q, frame),
            "jacobian": lambda q: rbd.jacobian(model, q, frame),
            "rnea": partial(rbd.rnea, model),
            "crba": partial(rbd.crba, model),
            "aba": partial(rbd.aba, model),
            "combined": combined,
        }

    def function(self, cell):
        return self._functions[cell.algorithm]


class PlainCompiled(Compiling, Plain):
    pass


class Fused(Plain):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        calls = separate_calls(self.model, robot.frame)
        self._functions["combined"] = rbd.fuse(calls)
        self._unbatched_combined = calls  # `fuse` needs a dimension to map

    def function(self, cell):
        if (cell.algorithm, cell.batch) == ("combined", UNBATCHED):
            return self._unbatched_combined
        return super().function(cell)
