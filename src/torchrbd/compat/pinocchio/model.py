"""Pinocchio's model. Pickles name this class, so it must stay here."""

import copy
from typing import Any

from torch import Tensor
from typing_extensions import Self

from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.pinocchio.arrays import same
from torchrbd.compat.pinocchio.data import Data
from torchrbd.compat.pinocchio.model_builder import ModelBuilder
from torchrbd.compat.pinocchio.model_fields import PER_POSITION, PER_VELOCITY, READ_ONLY
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.errors import ArgumentTypeError

_VECTORS = (*PER_POSITION, *PER_VELOCITY)
_SETTINGS = ("name", "gravity", "referenceConfigurations", *_VECTORS)
_TABLES = ("_placements", "_inertias", "_frame_placements")
_OWN = (*READ_ONLY, "names", "parents", *_SETTINGS, *_TABLES)


class Model(ModelBuilder):
    """A robot from a file, or built by hand with `addJoint`, `appendBodyToJoint` and `addFrame`.

    `inertias`, `jointPlacements`, `frames`, `gravity`, `armature` and the limits may be edited or
    assigned, also as tensors, which then receive gradients. `armature` is kept by reference, and
    the others as copies. As in Pinocchio, no algorithm reads `damping`, `friction` or the rotors'
    values, and you may set attributes of your own.
    """

    def __init__(self, robot: Robot | None = None, root_name: str = "root_joint") -> None:
        """An empty model, a copy of another, or one like a model from `torchrbd.load`."""
        if isinstance(robot, Model):
            vars(self).update(vars(robot.copy()))
        elif robot is None or isinstance(robot, Robot):
            super().__init__(robot, root_name)
        else:
            raise ArgumentTypeError(f"Model takes nothing, or another model, and not {robot!r}.")

    def createData(self) -> Data:
        """An empty `Data` for this model, as it is now."""
        return Data(self)

    def check(self, data: Any) -> bool:
        """Whether `data` has this model's sizes."""
        return bool(data._sizes == (self.nq, self.nv, len(self.joints), len(self.frames)))

    def copy(self) -> Self:
        """An independent model, without attributes of your own. Tensors stay shared."""
        own = {name: vars(self)[name] for name in _OWN}
        rows = (x for name in _TABLES for x in own[name].others.values())
        values = [*own.values(), self.gravity._array, *rows]
        other = object.__new__(type(self))
        other.__setstate__(copy.deepcopy(own, {id(x): x for x in values if isinstance(x, Tensor)}))
        other._layout = self._layout  # so that it needs no kernels of its own
        return other

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("_layout", "_known")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_robot" in state:  # stored by 0.1.0
            self._migrate(state["_robot"], state["_layout"])
            vars(self).update({x: state[x] for x in _SETTINGS})
            return
        vars(self).update(state)
        for index, frame in enumerate(self.frames):
            vars(frame)["placement"] = SE3._at(self._frame_placements, index)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model):
            return False
        lists = (
            "name",
            "names",
            "parents",
            "nbodies",
            "joints",
            "frames",
            "gravity",
            "jointPlacements",
            "inertias",
        )
        ours, theirs = self.referenceConfigurations, other.referenceConfigurations
        return (
            all(getattr(self, x) == getattr(other, x) for x in lists)
            and all(same(getattr(self, x), getattr(other, x)) for x in _VECTORS)
            and ours.keys() == theirs.keys()
            and all(same(ours[x], theirs[x]) for x in ours)
        )

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        joints = zip(self.names, self.parents, strict=True)
        lines = [f"  Joint {i} {name}: parent={up}\n" for i, (name, up) in enumerate(joints)]
        return f"Nb joints = {self.njoints} (nq={self.nq},nv={self.nv})\n{''.join(lines)}"
