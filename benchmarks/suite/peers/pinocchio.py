"""Pinocchio, in a Python loop and through its two threaded calls."""

from functools import partial

import numpy as np
import pinocchio as pin

from suite.cells import UNBATCHED
from suite.peers.base import Peer


class Pinocchio(Peer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        base = [pin.JointModelFreeFlyer()] * robot.floating
        self.model = pin.buildModelFromUrdf(robot.path, *base)

    def inputs(self, algorithm, samples):
        q, *rates = super().inputs(algorithm, samples)
        columns = list(q.T[: 7 * self.robot.floating])
        for name, angle in zip(self.robot.joints, q.T[len(columns) :], strict=True):
            continuous = self.model.joints[self.model.getJointId(name)].nq == 2
            columns += [np.cos(angle), np.sin(angle)] if continuous else [angle]
        return [np.stack(columns, axis=1), *rates]


class Threaded(Pinocchio):
    def forward(self, cell, inputs):
        threads, call = self.settings.threads, getattr(pin, f"{cell.algorithm}InParallel")
        return partial(call, threads, pin.ModelPool(self.model, threads), *(x.T for x in inputs))

    def to_numpy(self, value):
        return value.T


class Loop(Pinocchio):
    """The batch is split into rows beforehand, and the list of results is stacked afterwards."""

    def function(self, cell):
        model, data, aligned = self.model, self.model.createData(), pin.LOCAL_WORLD_ALIGNED
        frame = model.getFrameId(self.robot.frame, pin.BODY)

        def pose(q):
            pin.forwardKinematics(model, data, q)
            return pin.updateFramePlacement(model, data, frame)

        def combined(q, v, a):
            jacobian = pin.computeFrameJacobian(model, data, q, frame, aligned)
            placement = pin.updateFramePlacement(model, data, frame)  # left by the Jacobian
            return placement, jacobian, pin.rnea(model, data, q, v, a)

        return {
            "fk": pose,
            "jacobian": lambda q: pin.computeFrameJacobian(model, data, q, frame, aligned),
            "rnea": partial(pin.rnea, model, data),
            "crba": partial(pin.crba, model, data),
            "aba": partial(pin.aba, model, data),
            "combined": combined,
        }[cell.algorithm]

    def forward(self, cell, inputs):
        if cell.batch == UNBATCHED:
            return super().forward(cell, inputs)
        function, rows = self.function(cell), [list(x) for x in inputs]
        return lambda: list(map(function, *rows))

    def arrays(self, cell, result):
        results = [result] if cell.batch == UNBATCHED else result
        parts = zip(*results, strict=True) if cell.algorithm == "combined" else [results]
        return [np.array([getattr(y, "homogeneous", y) for y in part]) for part in parts]
