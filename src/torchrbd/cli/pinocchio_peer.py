"""Pinocchio doing the same work as a model, for comparison."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd import robots
from torchrbd.api.toolkit import Model, constants_of
from torchrbd.cli.options import Algorithm

Floats = NDArray[np.float64]
_LARGEST_NV = 250


class NoPeer(Exception):
    """Pinocchio cannot do this work. The text says why."""


class PinocchioPeer:
    """RNEA and ABA use Pinocchio's threaded batch calls. The others have none, and use a loop."""

    def __init__(self, robot: str, model: Model, mimic: bool | None, threads: int) -> None:
        try:
            import pinocchio
        except ImportError:
            raise NoPeer("Pinocchio is not installed (pip install pin)") from None
        path = robots.path(robot) if robot in robots.NAMES else Path(robot).expanduser()
        if path.suffix.lower() != ".urdf":
            raise NoPeer("Pinocchio is compared on URDF files only")
        if model.nv > _LARGEST_NV:
            raise NoPeer(f"Pinocchio is compared up to nv = {_LARGEST_NV}; its memory grows as nv³")
        self._pin, self._threads = pinocchio, threads
        build = partial(pinocchio.buildModelFromUrdf, str(path), mimic=mimic is not False)
        try:
            self._model = build()
            if model.floating_base and self._model.nv != model.nv:
                self._model = build(pinocchio.JointModelFreeFlyer())
        except (ValueError, RuntimeError):
            raise NoPeer("Pinocchio cannot load this file") from None
        self._joints = [joint for joint in list(self._model.joints)[1:] if joint.nv]
        slots = constants_of(model).coordinates.slots.values()
        if [joint.nv for joint in self._joints] != [slot.joint.nv for slot in slots]:
            raise NoPeer("Pinocchio gives this robot other joints")
        self._model.armature = model.armature.numpy()  # it reads none from a URDF

    def call(
        self, algorithm: Algorithm, frame: str, q: Floats, v: Floats, a: Floats
    ) -> tuple[str, Callable[[], Floats]]:
        """How Pinocchio runs an algorithm on a batch, and a function that does so."""
        pin, model, q = self._pin, self._model, self._configurations(q)
        has_mimics, data = len(model.mimicking_joints) > 0, model.createData()
        if algorithm in (Algorithm.rnea, Algorithm.aba):
            if has_mimics and algorithm is Algorithm.aba:
                raise NoPeer("Pinocchio's aba refuses mimic joints")
            pool = pin.ModelPool(model, self._threads)
            threaded = getattr(pin, f"{algorithm}InParallel")
            return "threaded", lambda: threaded(self._threads, pool, q.T, v.T, a.T).T
        name = frame.removeprefix("joint:")
        kind = pin.BODY if model.existFrame(frame, pin.BODY) else pin.JOINT | pin.FIXED_JOINT
        number = model.getFrameId(name, pin.FrameType(kind))

        def pose(x: Floats) -> Any:
            pin.forwardKinematics(model, data, x)
            return pin.updateFramePlacement(model, data, number).homogeneous

        one_sample: Callable[[Floats], Any] = {
            Algorithm.forward_kinematics: pose,
            Algorithm.jacobian: lambda x: pin.computeFrameJacobian(
                model, data, x, number, pin.LOCAL_WORLD_ALIGNED
            ),
            # With mimic joints, Pinocchio's crba adds to what the last call left in its data.
            Algorithm.crba: lambda x: pin.crba(
                model, model.createData() if has_mimics else data, x
            ),
        }[algorithm]
        return "loop", lambda: np.array([one_sample(x) for x in q])

    def _configurations(self, q: Floats) -> Floats:
        """Pinocchio stores a continuous joint's angle as its cosine and sine."""
        parts, start = [np.zeros((len(q), 0))], 0
        for joint in self._joints:
            x = q[:, start : (start := start + (1 if joint.nv == 1 else joint.nq))]
            parts += [np.cos(x), np.sin(x)] if joint.nq == 2 else [x]
        return np.hstack(parts)
