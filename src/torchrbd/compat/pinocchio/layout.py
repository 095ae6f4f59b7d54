"""A torchrbd robot, numbered as Pinocchio numbers it."""

import sys

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.api.toolkit import Joint, Link, constants_of
from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.parts import Frame, Inertia, JointModel
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.uncovered import not_covered

_NAMES = {
    "revolute": ("R", "RevoluteUnaligned"),
    "continuous": ("RUB", "RevoluteUnboundedUnaligned"),
    "prismatic": ("P", "PrismaticUnaligned"),
}
# Pinocchio keeps these for the universe, which is no joint at all.
_UNIVERSE = JointModel(2**64 - 1, -1, -1, 1, 1, "JointModelRX")
_UNIT_BOUND = 1.01


class Layout:
    """The joints and frames. Number 0 of both is the universe, which has no torchrbd frame."""

    def __init__(self, robot: Robot, root_name: str) -> None:
        self.names, self.parents, self.joints = ["universe"], [0], [_UNIVERSE]
        self.joint_frames = [0]
        """The id of each joint's own frame."""
        self.placements = [SE3()]
        self.frames = [Frame("universe", 0, 0, SE3(), FrameType.FIXED_JOINT)._freeze()]
        self.sources: list[str | None] = [None]
        """torchrbd's name for each frame."""
        self.nq, self.nv = 0, robot.nv
        self.quaternions: list[int] = []
        """Where each starts in Pinocchio's `q`."""
        self.cosines: list[int] = []
        """Where each continuous joint starts in Pinocchio's `q`."""
        self.angles: list[int] = []
        self.angle_rates: list[int] = []
        """Where those are in torchrbd's `q`, and in `v`."""

        coordinates, links = constants_of(robot).coordinates, constants_of(robot).description.links
        starts = {}
        for name, slot in coordinates.slots.items():
            starts[name] = self.nq
            if slot.joint.kind == "continuous":
                self.cosines.append(self.nq)
                self.angles.append(slot.q)
                self.angle_rates.append(slot.v)
            elif slot.joint.kind == "floating":
                self.quaternions.append(self.nq + 3)
            self.nq += _width(slot.joint)
        sines = {place + 1 for place in self.cosines}
        self._kept = [place for place in range(self.nq) if place not in sines]

        bodies: list[int] = []
        for index, link in enumerate(links):
            if len(link.joints) > 1 or any(joint.kind == "ball" for joint in link.joints):
                unusual = "planar" if len(link.joints) > 1 else "spherical"
                raise not_covered(
                    f"The {unusual} joint {link.joints[-1].name!r}", "Use torchrbd.load."
                )
            above = bodies[link.parent] if index else 0
            carrier = self.frames[above].parentJoint
            pose = SE3(self.frames[above].placement.homogeneous @ np.array(link.origin))
            for joint in link.joints:
                name, kind = joint.name if index else root_name, FrameType.FIXED_JOINT
                if joint.moves:
                    slot = coordinates.slots[coordinates.drives[joint.name].leader]
                    widths = (0, 0) if joint.mimic else (_width(joint), joint.nv)
                    place = (len(self.joints), starts[slot.joint.name], slot.v)
                    self.joints.append(JointModel(*place, *widths, _shortname(joint)))
                    self.names.append(name)
                    self.parents.append(carrier)
                    self.placements.append(pose)
                    self.joint_frames.append(len(self.frames))
                    carrier, pose, kind = place[0], SE3(), FrameType.JOINT
                above = self.add(Frame(name, carrier, above, pose, kind), link.name)
            bodies.append(
                self.add(Frame(link.name, carrier, above, pose, FrameType.BODY), link.name)
            )

        carried: list[list[tuple[Link, SE3]]] = [[] for _ in self.joints]
        for link, body in zip(links, bodies, strict=True):
            carried[self.frames[body].parentJoint].append((link, self.frames[body].placement))
        self.inertias = [_welded(parts) for parts in carried]
        self.joint_sources = [source for f in self.joint_frames if (source := self.sources[f])]
        """torchrbd's frame for each joint but the universe."""
        self.freeze()

    def add(self, frame: Frame, source: str | None) -> int:
        self.frames.append(frame._freeze())
        self.sources.append(source)
        return len(self.frames) - 1

    def freeze(self) -> None:
        """Kernels hold these numbers as constants, so an edit in place must raise."""
        poses = [*self.placements, *(frame.placement for frame in self.frames)]
        arrays = [x for body in self.inertias for x in (body.lever, body.inertia)]
        for array in (*arrays, *(pose._array for pose in poses)):
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.freeze()

    def to_angles(self, q: Tensor) -> Tensor:
        """Pinocchio's `q (..., nq)` as torchrbd's, where (cos, sin) is one angle."""
        if not self.cosines:
            return q
        result = q[..., self._kept]
        sines = q[..., [place + 1 for place in self.cosines]]
        result[..., self.angles] = torch.atan2(sines, q[..., self.cosines])
        return result

    def from_angles(self, q: Tensor) -> Tensor:
        if not self.cosines:
            return q
        result = q.new_zeros(*q.shape[:-1], self.nq)
        result[..., self._kept] = q
        result[..., self.cosines] = q[..., self.angles].cos()
        result[..., [place + 1 for place in self.cosines]] = q[..., self.angles].sin()
        return result

    def limits(self, robot: Robot) -> dict[str, NDArray[np.float64]]:
        """Pinocchio's four limits. Those of a root joint are the largest float, not infinity."""
        lower, upper = np.zeros((2, self.nq))
        lower[self._kept], upper[self._kept] = robot.lower_limit.numpy(), robot.upper_limit.numpy()
        for units in self.unit_parts():
            lower[units], upper[units] = -_UNIT_BOUND, _UNIT_BOUND
        speed, effort = robot.velocity_limit.numpy().copy(), robot.effort_limit.numpy().copy()
        if constants_of(robot).description.links[0].joints:
            lower[:7] = -sys.float_info.max
            upper[:7] = speed[:6] = effort[:6] = sys.float_info.max
        return {
            "lowerPositionLimit": lower,
            "upperPositionLimit": upper,
            "velocityLimit": speed,
            "effortLimit": effort,
        }

    def moving_mass(self) -> float:
        """In kg, without the links that are welded to the world."""
        return float(sum(body.mass for body in self.inertias[1:]))

    def unit_parts(self) -> list[slice]:
        """The parts of Pinocchio's `q` that have unit length."""
        return [slice(i, i + 2) for i in self.cosines] + [slice(i, i + 4) for i in self.quaternions]


def _width(joint: Joint) -> int:
    return 2 if joint.kind == "continuous" else joint.nq


def _shortname(joint: Joint) -> str:
    if joint.mimic or joint.kind == "floating":
        return "JointModelMimic" if joint.mimic else "JointModelFreeFlyer"
    aligned, oblique = _NAMES[joint.kind]
    for letter, axis in zip("XYZ", np.eye(3), strict=True):
        if np.abs(axis - joint.axis).max() < 1e-12:
            return f"JointModel{aligned}{letter}"
    return f"JointModel{oblique}"


def _welded(parts: list[tuple[Link, SE3]]) -> Inertia:
    """Links at their poses in one joint's frame, as one body."""
    mass = sum(link.mass for link, _ in parts)
    centres = [pose.rotation @ link.com + pose.translation for link, pose in parts]
    lever, inertia = np.zeros(3), np.zeros((3, 3))
    for (link, _), centre in zip(parts, centres, strict=True):
        lever += link.mass / (mass or 1.0) * centre
    for (link, pose), centre in zip(parts, centres, strict=True):
        arm = centre - lever
        inertia += pose.rotation @ np.array(link.inertia) @ pose.rotation.T
        inertia += link.mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
    return Inertia(float(mass), lever, inertia)
