"""Regroup a description's links into bodies, one per moving joint.

Links that cannot move against each other share a body. Everything fixed to a body (links, sites,
the joints of its children) is a *mount* on it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import ArgumentError, ArgumentTypeError, suggest
from torchrbd.model.description import Description, Joint
from torchrbd.model.placements import axis_alignment, joint_motion, translation

WORLD = -1
_EYE = np.eye(4)


class Mount(NamedTuple):
    """A frame fixed to `body`: the mount `parent`, then row `step` of the table of transforms.

    That table holds the links' `origin`s, then `Assembly.offsets`. Mount 0 is the identity.
    """

    body: int
    parent: int
    step: int


class Body(NamedTuple):
    """A moving joint at the mount `seat` of the body `parent`. `axis` is in the body's frame."""

    joint: Joint
    parent: int
    seat: int
    axis: NDArray[np.float64]


class Assembly:
    """The bodies, mounts and named frames of a robot. Parents precede their children."""

    def __init__(self, description: Description) -> None:
        self._link_count = len(description.links)
        self.offsets: list[NDArray[np.float64]] = [_EYE]
        self.mounts = [Mount(WORLD, 0, self._link_count)]
        self.bodies: list[Body] = []
        self.link_mounts: list[int] = []
        self.frames: dict[str, int] = {}
        """The mount of every name that a frame answers to."""
        self.frame_names: list[str] = []

        joint_mounts = {}
        for index, link in enumerate(description.links):
            mount = self._add(self.link_mounts[link.parent] if link.parent >= 0 else 0, index)
            for joint in link.joints:
                joint_mounts[joint.name] = self._pass(joint, mount)
                mount = self._shift(joint_mounts[joint.name], translation(-np.array(joint.anchor)))
            self.link_mounts.append(mount)
            self.frames[link.name] = mount
            self.frame_names.append(link.name)
        for name, mount in joint_mounts.items():
            self._name("joint", name, mount)
        for site in description.sites:
            self._name("site", site.name, self._shift(self.find(site.parent), np.array(site.pose)))

    def find(self, frame: str) -> int:
        """The mount of a named frame."""
        if not isinstance(frame, str):
            raise ArgumentTypeError(f"A frame is given by its name, not by {frame!r}.")
        if frame not in self.frames:
            raise ArgumentError(f"No frame is named {frame!r}. {suggest(frame, self.frame_names)}")
        return self.frames[frame]

    def _name(self, kind: str, name: str, mount: int) -> None:
        self.frame_names.append(f"{kind}:{name}" if name in self.frames else name)
        self.frames.setdefault(name, mount)
        self.frames.setdefault(f"{kind}:{name}", mount)

    def _add(self, parent: int, step: int) -> int:
        self.mounts.append(Mount(self.mounts[parent].body, parent, step))
        return len(self.mounts) - 1

    def _shift(self, mount: int, offset: NDArray[np.float64]) -> int:
        if np.array_equal(offset, _EYE):
            return mount
        self.offsets.append(offset)
        return self._add(mount, self._link_count + len(self.offsets) - 1)

    def _pass(self, joint: Joint, mount: int) -> int:
        """The joint's own frame: at its anchor, after its motion."""
        mount = self._shift(mount, translation(joint.anchor))
        if not joint.moves:
            return self._shift(mount, joint_motion(joint, joint.locked)) if joint.locked else mount
        # An oblique axis gets a body frame of its own, in which most terms of the motion are zero.
        turn, axis = axis_alignment(joint.axis) if joint.nv == 1 else (_EYE, np.zeros(3))
        self.bodies.append(Body(joint, self.mounts[mount].body, self._shift(mount, turn), axis))
        self.mounts.append(Mount(len(self.bodies) - 1, 0, self._link_count))
        return self._shift(len(self.mounts) - 1, turn.T)
