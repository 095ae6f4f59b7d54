"""All of Pinocchio's model that `Data` depends on."""

import copy
import operator
import sys
from typing import Any

import numpy as np
from torch import Tensor
from typing_extensions import Self

from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.pinocchio.arrays import Values, cloned, joined, same, shaped
from torchrbd.compat.pinocchio.descriptions import append_robot
from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.joints import JointModel, JointModelMimic, JointModelRX
from torchrbd.compat.pinocchio.layout import GRAVITY, Layout, Numbers
from torchrbd.compat.pinocchio.parts import Frame, Frames, Listed, StdVec
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.value import Entries, Table
from torchrbd.compat.pinocchio.vectors import Motion
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentError, ArgumentTypeError

_ANY_FRAME, _LARGEST = ~FrameType(0), sys.float_info.max
PER_POSITION = {"lowerPositionLimit": -_LARGEST, "upperPositionLimit": _LARGEST}
PER_VELOCITY = {"velocityLimit": _LARGEST, "effortLimit": _LARGEST, "rotorGearRatio": 1.0}
PER_VELOCITY |= dict.fromkeys(("armature", "damping", "friction", "rotorInertia"), 0.0)
"""The vectors, with what a new joint gets."""
_FIXED = ("nq", "nv", "nbodies", "joints", "frames", "idx_qs", "idx_vs", "nqs", "nvs")
_FIXED_TREE = ("supports", "subtrees", "children")
_SETTABLE = (
    "name",
    "names",
    "parents",
    "gravity",
    "referenceConfigurations",
    *PER_POSITION,
    *PER_VELOCITY,
)
_TABLES = ("_placements", "_inertias", "_frame_placements")
_OWN = (*_FIXED, *_FIXED_TREE, *_SETTABLE, *_TABLES)

Parameters = tuple[Layout, Robot, Robot, Numbers, Tensor | None]
"""The layout, its `robots`, their numbers, and one of those if it is a tensor."""


class ModelFields(StandIn):
    nq: int = 0
    """The width of `q`. A continuous joint takes two entries: its cosine and its sine."""
    nv: int = 0
    """The width of `v`, `a` and `tau`."""
    nbodies: int = 1
    """The universe, and one for each `appendBodyToJoint`."""
    name: str
    names: StdVec[str]
    parents: StdVec[int]
    joints: Listed[JointModel]
    frames: Frames
    gravity: Motion
    armature: Values
    lowerPositionLimit: Values
    upperPositionLimit: Values
    referenceConfigurations: dict[str, Values]
    _layout: Layout | None = None
    _known: tuple[Any, Parameters] | None = None

    def __init__(self, robot: Robot | None = None, root_name: str = "root_joint") -> None:
        """An empty model, a copy of another, or one like a model from `torchrbd.load`."""
        if isinstance(robot, ModelFields):
            vars(self).update(vars(robot.copy()))
            return
        self._placements, self._inertias, self._frame_placements = (
            Table(4, 4),
            Table(13),
            Table(4, 4),
        )
        self._placements.append(np.eye(4))
        self._inertias.append(np.zeros(13))
        vars(self).update({name: np.zeros(0) for name in PER_POSITION | PER_VELOCITY})
        vars(self).update({name: Listed([0]) for name in ("idx_qs", "idx_vs", "nqs", "nvs")})
        vars(self).update(nq=0, nv=0, nbodies=1, joints=Listed([JointModelRX()]), frames=Frames())
        vars(self).update(
            supports=Listed([Listed([0])]), subtrees=Listed([Listed()]), children=Listed([Listed()])
        )
        self.name, self.names, self.parents = "", StdVec(["universe"]), StdVec([0])
        self.gravity, self.referenceConfigurations = Motion(GRAVITY), {}
        self.addFrame(Frame("universe", 0, 0, SE3(), FrameType.FIXED_JOINT))
        if isinstance(robot, Robot):
            append_robot(self, robot, None, root_name)
        elif robot is not None:
            raise ArgumentTypeError(f"Model takes nothing, or another model, and not {robot!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in PER_POSITION or name in PER_VELOCITY:
            checked = shaped(f"model.{name}", value, self.nq if name in PER_POSITION else self.nv)
            # A tensor is kept by reference, so that an optimiser's steps take effect.
            value = value if isinstance(value, Tensor) else checked
        elif name == "gravity":
            if not isinstance(value, Motion):
                raise ArgumentTypeError("model.gravity is a Motion. Set model.gravity.linear.")
            value = value.copy()
        elif name in ("names", "parents"):
            value = StdVec(value)
        elif name in _FIXED or name in _FIXED_TREE:
            raise not_covered(
                f"Setting model.{name}", "Use addJoint, addFrame or buildReducedModel."
            )
        super().__setattr__(name, value)

    @property
    def njoints(self) -> int:
        """The universe counts."""
        return len(self.joints)

    @property
    def nframes(self) -> int:
        """The universe, and a frame for each joint, link and `addFrame`."""
        return len(self.frames)

    @property
    def jointPlacements(self) -> Entries:
        """Each joint's `SE3` in its parent. An edit takes effect at the next call."""
        return Entries("model.jointPlacements", self._placements, SE3)

    @property
    def inertias(self) -> Entries:
        """The `Inertia` that each joint carries. An edit takes effect at the next call."""
        return Entries("model.inertias", self._inertias, Inertia)

    @property
    def gravity981(self) -> Values:
        """`(3,)` in world axes, in m/s²."""
        return GRAVITY[:3].copy()

    def getJointId(self, name: str) -> int:
        """As in Pinocchio, an unknown name gives `njoints`."""
        return self.names.index(name) if name in self.names else self.njoints

    def existJointName(self, name: str) -> bool:
        """Whether `names` has this one. Fixed joints are only frames."""
        return name in self.names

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

    def hasConfigurationLimit(self) -> StdVec[bool]:
        """For each entry of `q`, whether limits apply."""
        return StdVec(x for joint in self.joints[1:] for x in joint.hasConfigurationLimit)

    def hasConfigurationLimitInTangent(self) -> StdVec[bool]:
        """The same for each entry of `v`."""
        return StdVec(x for joint in self.joints[1:] for x in joint.hasConfigurationLimitInTangent)

    def addJoint(
        self,
        parent_id: int,
        joint_model: JointModel,
        joint_placement: SE3,
        joint_name: str,
        max_effort: Values = None,
        max_velocity: Values = None,
        min_config: Values = None,
        max_config: Values = None,
        friction: Values = None,
        damping: Values = None,
    ) -> int:
        """Add a joint with no inertia and no frame. Gives its id."""
        if not isinstance(joint_model, JointModel) or not isinstance(joint_placement, SE3):
            raise ArgumentTypeError("Expected addJoint(parent id, JointModel, SE3, name).")
        parent, joint, index = self._joint(parent_id), joint_model.copy(), self.njoints
        leader = (
            self.joints[self._joint(joint._leader)] if isinstance(joint, JointModelMimic) else None
        )
        joint.setIndexes(index, *((leader.idx_q, leader.idx_v) if leader else (self.nq, self.nv)))
        given = {"effortLimit": max_effort, "velocityLimit": max_velocity, "friction": friction}
        given |= {
            "lowerPositionLimit": min_config,
            "upperPositionLimit": max_config,
            "damping": damping,
        }
        vectors = {}
        for name, default in (PER_POSITION | PER_VELOCITY).items():
            width = joint.nq if name in PER_POSITION else joint.nv
            own = (
                np.full(width, default)
                if given.get(name) is None
                else shaped(name, given[name], width)
            )
            vectors[name] = joined([getattr(self, name), own], -1)

        fields = vars(self)
        fields.update(
            vectors, nq=self.nq + joint.nq, nv=self.nv + joint.nv, _layout=None, _known=None
        )
        self._placements.append(joint_placement._array)
        self._inertias.append(np.zeros(13))
        rows = {"names": joint_name, "parents": parent, "joints": joint, "children": Listed[int]()}
        rows |= {f"{x}s": getattr(joint, x) for x in ("idx_q", "idx_v", "nq", "nv")}
        rows |= {
            "supports": Listed([*fields["supports"][parent], index]),
            "subtrees": Listed[int](),
        }
        for name, entry in rows.items():
            list.append(fields[name], entry)
        list.append(fields["children"][parent], index)
        for above in fields["supports"][index]:
            list.append(fields["subtrees"][above], index)
        return index

    def appendBodyToJoint(
        self, joint_id: int, body_inertia: Inertia, body_placement: SE3 | None = None
    ) -> None:
        """Add a body's inertia, at a placement in the joint, to that joint's."""
        self.inertias[self._joint(joint_id)] += SE3(body_placement or 1).act(body_inertia)
        vars(self)["nbodies"] += 1

    def addFrame(self, frame: Frame, append_inertia: bool = True) -> int:
        """Add a copy of a frame, unless its name and type are taken. Gives its id."""
        if self.existFrame(frame.name, frame.type):
            return self.getFrameId(frame.name, frame.type)
        joint, own = self._joint(frame.parentJoint), frame.copy()
        if append_inertia and not frame.inertia.isZero(0):
            self.inertias[joint] += frame.placement.act(frame.inertia)
        self._frame_placements.append(frame.placement._array)
        vars(own)["placement"] = SE3._at(self._frame_placements, self.nframes)
        list.append(self.frames, own)
        return self.nframes - 1

    def addJointFrame(self, joint_id: int, frame_id: int = 0) -> int:
        """Add a joint's own frame, after the frame `frame_id`, or with -1 after its parent's."""
        joint = self._joint(joint_id)
        above = self._frame_of(self.parents[joint]) if frame_id < 0 else frame_id
        return self.addFrame(Frame(self.names[joint], joint, above, SE3(), FrameType.JOINT))

    def addBodyFrame(
        self, body_name: str, parentJoint: int, body_placement: SE3, previous_frame: int
    ) -> int:
        """Add a link's frame, after the frame `previous_frame`, or with -1 after its joint's."""
        above = self._frame_of(self._joint(parentJoint)) if previous_frame < 0 else previous_frame
        return self.addFrame(Frame(body_name, parentJoint, above, body_placement, FrameType.BODY))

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
        if "_robot" in state:
            self._migrate(state["_robot"], state["_layout"])
            vars(self).update({x: state[x] for x in _SETTABLE if x not in ("names", "parents")})
            return
        vars(self).update(state)
        for index, frame in enumerate(self.frames):
            vars(frame)["placement"] = SE3._at(self._frame_placements, index)

    def _migrate(self, robot: Robot, layout: Any) -> None:
        """Become the model that 0.1.0 kept as a `robot` and its `layout`."""
        ModelFields.__init__(self, robot, (*layout.names, "")[1])
        for frame in layout.frames[self.nframes :]:
            self.addFrame(frame)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ModelFields):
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
            and all(same(getattr(self, x), getattr(other, x)) for x in PER_POSITION | PER_VELOCITY)
            and ours.keys() == theirs.keys()
            and all(same(ours[x], theirs[x]) for x in ours)
        )

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        joints = zip(self.names, self.parents, strict=True)
        lines = [f"  Joint {i} {name}: parent={up}\n" for i, (name, up) in enumerate(joints)]
        return f"Nb joints = {self.njoints} (nq={self.nq},nv={self.nv})\n{''.join(lines)}"

    def _frames_named(self, name: str, kinds: FrameType) -> list[int]:
        return [
            i
            for i in self.frames.named(name)
            if kinds is _ANY_FRAME or self.frames[i].type in kinds
        ]

    def _frame_of(self, joint: int) -> int:
        return self.getFrameId(self.names[joint], FrameType.JOINT | FrameType.FIXED_JOINT)

    def _frame(self, frame_id: Any) -> int:
        return _checked("frame", frame_id, len(self.frames))

    def _joint(self, joint_id: Any) -> int:
        return _checked("joint", joint_id, len(self.joints))

    def _structure(self) -> Layout:
        """The first use makes the present placements and inertias constants of the kernels."""
        if self._layout is None or self._layout.parents != self.parents:
            numbers = Numbers(
                self._placements.array.copy(), self._inertias.array.copy(), None, None
            )
            frames = zip(
                (x.parentJoint for x in self.frames), self._frame_placements.array, strict=True
            )
            self._layout = Layout(self.joints, self.parents, self.names, numbers, list(frames))
        return self._layout

    def _parameters(self) -> Parameters:
        """As of now. Later edits are inputs of the kernels, so they compile only once."""
        placements, inertias, gravity, armature = (
            self._placements,
            self._inertias,
            self.gravity._store[0],
            self.armature,
        )
        stamp = None
        if (
            not (placements.others or inertias.others)
            and type(gravity) is type(armature) is np.ndarray
        ):
            stamp = (
                placements.array.tobytes(),
                inertias.array.tobytes(),
                gravity.tobytes(),
                armature.tobytes(),
            )
            if (known := self._known) and known[0] == stamp and known[1][0].parents == self.parents:
                return known[1]
        numbers = Numbers(placements.whole(), inertias.whole(), cloned(gravity), cloned(armature))
        layout, like = self._structure(), next((x for x in numbers if isinstance(x, Tensor)), None)
        parameters = (layout, *layout.robots(numbers), numbers, like)
        self._known = (stamp, parameters) if stamp else None
        return parameters


def _checked(kind: str, value: Any, count: int) -> int:
    try:
        index = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"A {kind} is given by its id, not by {value!r}.") from None
    if not 0 <= index < count:
        unknown = f" get{kind.title()}Id gives {count} for an unknown name." * (index == count)
        raise ArgumentError(f"There is no {kind} {index}; ids go up to {count - 1}.{unknown}")
    return index
