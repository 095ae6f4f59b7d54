"""What a model holds, and the torchrbd robot that computes for it.

This is all of a model that `Data` needs. `ModelBuilder` fills it in, and `Model` is what users get.
"""

import operator
import sys
from typing import Any

import numpy as np
from torch import Tensor

from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.pinocchio.arrays import Values, cloned, shaped
from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.joints import JointModel
from torchrbd.compat.pinocchio.layout import GRAVITY, Layout, Numbers
from torchrbd.compat.pinocchio.parts import Frames, Listed, StdVec
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.value import Entries, Table
from torchrbd.compat.pinocchio.vectors import Motion
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentError, ArgumentTypeError

_ANY_FRAME, _LARGEST = ~FrameType(0), sys.float_info.max
PER_POSITION = {"lowerPositionLimit": -_LARGEST, "upperPositionLimit": _LARGEST}
PER_VELOCITY = {"velocityLimit": _LARGEST, "effortLimit": _LARGEST, "rotorGearRatio": 1.0}
PER_VELOCITY |= dict.fromkeys(("armature", "damping", "friction", "rotorInertia"), 0.0)
"""The vectors of length `nq` and of length `nv`, each with its default for a new joint."""
READ_ONLY: tuple[str, ...] = (
    "nq",
    "nv",
    "nbodies",
    "joints",
    "frames",
    "idx_qs",
    "idx_vs",
    "nqs",
    "nvs",
)
READ_ONLY += ("supports", "subtrees", "children")
"""The fields that only adding a joint, a body or a frame changes."""

Parameters = tuple[Layout, Robot, Robot, Numbers, Tensor | None]
"""The layout, its two `robots`, their numbers, and the first of those that is a tensor, if any."""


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
    _placements: Table
    _inertias: Table
    _frame_placements: Table
    _layout: Layout | None = None
    _known: tuple[Any, Parameters] | None = None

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
        elif name in READ_ONLY:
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

    def _frames_named(self, name: str, kinds: FrameType) -> list[int]:
        return [
            i
            for i in self.frames.named(name)
            if kinds is _ANY_FRAME or self.frames[i].type in kinds
        ]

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
        """The model's present numbers, and the robots that have them.

        Numbers edited since the first use are inputs of the kernels, so more edits compile nothing.
        """
        placements, inertias, gravity, armature = (
            self._placements,
            self._inertias,
            self.gravity._store[0],
            self.armature,
        )
        stamp = None  # NumPy arrays can be edited in place, which only their bytes reveal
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
