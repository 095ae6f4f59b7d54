"""All of Pinocchio's model that `Data` depends on."""

import copy
import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from torchrbd.api.toolkit import Model as Robot
from torchrbd.api.toolkit import constants_of
from torchrbd.compat.pinocchio.arrays import Values, shaped
from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.layout import Layout
from torchrbd.compat.pinocchio.parts import Frame, Listed, refuse_edit
from torchrbd.compat.pinocchio.vectors import Motion
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentError, ArgumentTypeError

_ANY_FRAME = ~FrameType(0)
_PER_POSITION = ("lowerPositionLimit", "upperPositionLimit")
_PER_VELOCITY = (
    *("armature", "velocityLimit", "effortLimit"),
    *("damping", "friction", "rotorInertia", "rotorGearRatio"),
)


class ModelFields(StandIn):
    gravity: Motion
    armature: Values
    lowerPositionLimit: Values
    upperPositionLimit: Values

    def __init__(self, robot: Robot | None = None, root_name: str = "root_joint") -> None:
        if not isinstance(robot, Robot):
            raise not_covered("Building a Model by hand", "Use buildModelFromXML, or model.copy().")
        self._robot, self._layout = robot, Layout(robot, root_name)
        self._gravity = np.array([*robot.gravity.tolist(), 0, 0, 0])
        self.name, self.gravity = robot.name, Motion(self._gravity)
        self.referenceConfigurations: dict[str, Values] = {}
        self.damping, self.friction = np.zeros((2, robot.nv))
        for slot in constants_of(robot).coordinates.slots.values():
            self.damping[slot.v], self.friction[slot.v] = slot.joint.damping, slot.joint.friction
        self.armature = self.rotorInertia = np.zeros(robot.nv)
        self.rotorGearRatio = np.ones(robot.nv)
        vars(self).update(self._layout.limits(robot), **_topology(self._layout))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _PER_POSITION or name in _PER_VELOCITY:
            width = self.nq if name in _PER_POSITION else self.nv
            checked = shaped(f"model.{name}", value, width)
            # A tensor is kept by reference, so that an optimiser's steps take effect.
            value = value if isinstance(value, Tensor) else checked
        elif name == "gravity":
            if not isinstance(value, Motion):
                raise ArgumentTypeError("model.gravity is a Motion. Set model.gravity.linear.")
            value = value.copy()
        elif name not in ("name", "referenceConfigurations") and not name.startswith("_"):
            refuse_edit(f"model.{name}")
        super().__setattr__(name, value)

    @property
    def nq(self) -> int:
        """The width of `q`. A continuous joint takes two entries: its cosine and its sine."""
        return self._layout.nq

    @property
    def nv(self) -> int:
        """The width of `v`, `a` and `tau`."""
        return self._layout.nv

    @property
    def njoints(self) -> int:
        """The universe counts."""
        return len(self._layout.joints)

    nbodies = njoints

    @property
    def nframes(self) -> int:
        """The universe, and a frame for each joint, link and `addFrame`."""
        return len(self._layout.frames)

    @property
    def gravity981(self) -> Values:
        """`(3,)` in world axes, in m/s²."""
        return np.array([0, 0, -9.81])

    def getJointId(self, name: str) -> int:
        """As in Pinocchio, an unknown name gives `njoints`."""
        return self._layout.names.index(name) if self.existJointName(name) else self.njoints

    def existJointName(self, name: str) -> bool:
        """Whether `names` has this one. Fixed joints are only frames."""
        return name in self._layout.names

    def getFrameId(self, name: str, type: FrameType = _ANY_FRAME) -> int:
        """As in Pinocchio, an unknown name gives `nframes`."""
        found = self._frames_named(name, type)
        if len(found) > 1:
            raise ArgumentError(f"Several frames are named {name!r}. Give a FrameType as well.")
        return found[0] if found else self.nframes

    def existFrame(self, name: str, type: FrameType = _ANY_FRAME) -> bool:
        """Whether a frame of one of these types has this name."""
        return bool(self._frames_named(name, type))

    def getBodyId(self, name: str) -> int:
        """The id of a link's frame, or `nframes` for an unknown name."""
        return self.getFrameId(name, FrameType.BODY)

    def existBodyName(self, name: str) -> bool:
        """Whether a link has this name."""
        return self.existFrame(name, FrameType.BODY)

    def addFrame(self, frame: Frame, append_inertia: bool = True) -> int:
        """Add a frame at a constant placement, unless its name and type are taken. Gives its id."""
        if self.existFrame(frame.name, frame.type):
            return self.getFrameId(frame.name, frame.type)
        if not isinstance(frame.placement._array, np.ndarray):
            raise ArgumentTypeError("A frame's placement is a constant, so it must be NumPy.")
        parent, source = self._layout.sources[self._joint_frame(frame.parentJoint)], None
        if parent is not None:
            source = f"added frame#{self.nframes}"
            self._robot = self._robot.with_frame(source, parent, frame.placement.homogeneous)
        index = self._layout.add(frame.copy(), source)
        vars(self)["frames"] = Listed(self._layout.frames)
        return index

    def check(self, data: Any) -> bool:
        """Whether `data` has this model's sizes."""
        return bool(data._sizes == (self.nq, self.nv, self.njoints, self.nframes))

    def copy(self) -> Self:
        """An independent model. Tensors that were assigned to this one stay shared."""
        values = [*vars(self).values(), self.gravity._array]
        return copy.deepcopy(self, {id(x): x for x in values if isinstance(x, (Tensor, Robot))})

    __copy__ = copy

    def __repr__(self) -> str:
        joints = zip(self._layout.names, self._layout.parents, strict=True)
        lines = [f"  Joint {i} {name}: parent={up}\n" for i, (name, up) in enumerate(joints)]
        return f"Nb joints = {self.njoints} (nq={self.nq},nv={self.nv})\n{''.join(lines)}"

    def _frames_named(self, name: str, kinds: FrameType) -> list[int]:
        return [i for i, f in enumerate(self._layout.frames) if f.name == name and f.type & kinds]

    def _frame(self, frame_id: Any) -> int:
        return _checked("frame", frame_id, self.nframes)

    def _joint_frame(self, joint_id: Any) -> int:
        return self._layout.joint_frames[_checked("joint", joint_id, self.njoints)]

    def _edits(self) -> dict[str, Values]:
        """The parameters that no longer are the file's, in the form that `replace` takes."""
        gravity, edits = self.gravity._array, {}
        if isinstance(gravity, Tensor) or (gravity != self._gravity).any():
            if (gravity[..., 3:] != 0).any():
                raise ArgumentError("model.gravity.angular must be zero.")
            edits["gravity"] = gravity[..., :3]
        if isinstance(self.armature, torch.Tensor) or self.armature.any():
            edits["armature"] = self.armature
        return edits


def _checked(kind: str, value: Any, count: int) -> int:
    try:
        index = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"A {kind} is given by its id, not by {value!r}.") from None
    if not 0 <= index < count:
        unknown = f" get{kind.title()}Id gives {count} for an unknown name." * (index == count)
        raise ArgumentError(f"There is no {kind} {index}; ids go up to {count - 1}.{unknown}")
    return index


def _topology(layout: Layout) -> dict[str, Any]:
    supports: list[list[int]] = [[0]]
    subtrees: list[list[int]] = [[] for _ in layout.joints]
    children: list[list[int]] = [[] for _ in layout.joints]
    for joint, parent in enumerate(layout.parents[1:], 1):
        supports.append([*supports[parent], joint])
        children[parent].append(joint)
        for above in supports[joint]:
            subtrees[above].append(joint)
    places = {
        f"{name}s": Listed([0, *(getattr(joint, name) for joint in layout.joints[1:])])
        for name in ("idx_q", "idx_v", "nq", "nv")
    }
    return places | {
        "names": Listed(layout.names),
        "parents": Listed(layout.parents),
        "frames": Listed(layout.frames),
        "joints": Listed(layout.joints),
        "jointPlacements": Listed(layout.placements),
        "inertias": Listed(layout.inertias),
        "supports": Listed(map(Listed, supports)),
        "subtrees": Listed(map(Listed, subtrees)),
        "children": Listed(map(Listed, children)),
    }
