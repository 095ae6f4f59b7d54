"""The constant part of a model, shared by every model of the same description.

Links that cannot move against each other are merged into one *body*, so there is one body for each
moving joint. Links, sites and joints are *frames*, each fixed to a body.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import ArgumentError, ArgumentTypeError, suggest
from torchrbd.model.coordinates import Coordinates
from torchrbd.model.description import Description, Joint, Loop
from torchrbd.model.mechanism import actuators_of, mechanism_limits, mechanism_parameters
from torchrbd.model.placements import axis_alignment, joint_motion, translation
from torchrbd.model.tree import WORLD, Body, Tree

INERTIAL_PARAMETERS = ("mass", "com", "inertia")
_EYE = np.eye(4)


class Frame(NamedTuple):
    """A frame fixed to `body`, at row `step` of the table of transforms from the frame `parent`.

    That table holds the links' `origin`s, then `ModelConstants.offsets`. Frame 0 is the identity.
    """

    body: int
    parent: int
    step: int


class ModelConstants:
    """A robot's structure and its float64 numbers. Parents precede their children."""

    def __init__(self, description: Description, key: str) -> None:
        self.description, self.key = description, key
        self.coordinates = Coordinates(description)
        self.nq, self.nv = self.coordinates.nq, self.coordinates.nv
        self.offsets: list[NDArray[np.float64]] = [_EYE]
        self.frames = [Frame(WORLD, 0, len(description.links))]
        self.bodies: list[Body] = []
        self.link_frames: list[int] = []
        self.frame_ids: dict[str, int] = {}
        """The place in `frames` of every name that a frame answers to."""
        self.frame_names: list[str] = []
        self._add_frames()
        self.loop_frames = {x: self._ends(x) for x in description.loops if isinstance(x, Loop)}
        """The two nameless frames of each loop, and one that lies 1 m along the second's z axis."""
        self.actuators = actuators_of(description, self.coordinates)
        self.tree = Tree(self.bodies, self.coordinates, range(len(self.bodies)))
        self.parameters: dict[str, NDArray[np.float64]] = {
            name: np.array([getattr(link, name) for link in description.links], dtype=np.float64)
            for name in (*INERTIAL_PARAMETERS, "origin")
        }
        self.parameters |= self.coordinates.joint_parameters()
        self.parameters["gravity"] = np.array(description.gravity, dtype=np.float64)
        self.parameters |= mechanism_parameters(description, self.coordinates)
        self.shapes = {name: value.shape for name, value in self.parameters.items()}
        self.limits = self.coordinates.limits() | mechanism_limits(description, self.coordinates)
        self.neutral: list[float] = self.coordinates.neutral().tolist()
        self.folded: dict[str, list[NDArray[np.float64]]] = {}
        """What `ModelTensors` derives from these parameters, worked out once at load."""
        self.cache: dict[Hashable, Any] = {}
        """For the layers above: whatever should live exactly as long as this robot."""

    def frame_id(self, name: str) -> int:
        if not isinstance(name, str):
            raise ArgumentTypeError(f"A frame is given by its name, not by {name!r}.")
        if name not in self.frame_ids:
            raise ArgumentError(f"No frame is named {name!r}. {suggest(name, self.frame_names)}")
        return self.frame_ids[name]

    def body_of(self, name: str) -> int:
        """The body that carries a named frame."""
        return self.frames[self.frame_id(name)].body

    def _add_frames(self) -> None:
        joint_frames = {}
        for index, link in enumerate(self.description.links):
            frame = self._add(self.link_frames[link.parent] if link.parent >= 0 else 0, index)
            for joint in link.joints:
                joint_frames[joint.name] = self._pass(joint, frame)
                frame = self._shift(joint_frames[joint.name], translation(-np.array(joint.anchor)))
            self.link_frames.append(frame)
            self._name("link", link.name, frame)
        for name, frame in joint_frames.items():
            self._name("joint", name, frame)
        for site in self.description.sites:
            frame = self._shift(self.frame_id(site.parent), np.array(site.pose))
            self._name("site", site.name, frame)

    def _ends(self, loop: Loop) -> tuple[int, int, int]:
        first = self._shift(self.frame_id(loop.first), np.array(loop.first_pose))
        second = self._shift(self.frame_id(loop.second), np.array(loop.second_pose))
        return first, second, self._shift(second, translation((0, 0, 1)))

    def _name(self, kind: str, name: str, frame: int) -> None:
        self.frame_names.append(f"{kind}:{name}" if name in self.frame_ids else name)
        self.frame_ids.setdefault(name, frame)
        if kind != "link":
            self.frame_ids.setdefault(f"{kind}:{name}", frame)

    def _add(self, parent: int, step: int) -> int:
        self.frames.append(Frame(self.frames[parent].body, parent, step))
        return len(self.frames) - 1

    def _shift(self, frame: int, offset: NDArray[np.float64]) -> int:
        if np.array_equal(offset, _EYE):
            return frame
        self.offsets.append(offset)
        return self._add(frame, len(self.description.links) + len(self.offsets) - 1)

    def _pass(self, joint: Joint, frame: int) -> int:
        """The joint's own frame: at its anchor, after its motion."""
        frame = self._shift(frame, translation(joint.anchor))
        if not joint.moves:
            return self._shift(frame, joint_motion(joint, joint.locked)) if joint.locked else frame
        # An oblique axis gets a body frame of its own, in which most terms of the motion are zero.
        turn, axis = axis_alignment(joint.axis) if joint.nv == 1 else (_EYE, np.zeros(3))
        self.bodies.append(Body(joint, self.frames[frame].body, self._shift(frame, turn), axis))
        self.frames.append(Frame(len(self.bodies) - 1, 0, len(self.description.links)))
        return self._shift(len(self.frames) - 1, turn.T)
