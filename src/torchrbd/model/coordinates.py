"""The layout of `q` and `v`, in each simulator's convention."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import check_choice
from torchrbd.model.description import Description, Joint, Mimic, Vector


@dataclass(frozen=True)
class Convention:
    """`xyzw` gives the places of x, y, z and w within a quaternion of `q`.

    The two flags say which parts of a floating joint's velocity are in world axes rather than
    in the moving link's.
    """

    xyzw: tuple[int, int, int, int]
    linear_in_world: bool
    angular_in_world: bool
    needs_joint_order: bool


_W_LAST, _W_FIRST = (0, 1, 2, 3), (1, 2, 3, 0)
CONVENTIONS = {
    "pinocchio": Convention(_W_LAST, False, False, needs_joint_order=False),
    "mujoco": Convention(_W_FIRST, True, False, needs_joint_order=False),
    "isaaclab3": Convention(_W_LAST, True, True, needs_joint_order=True),
    "isaaclab2": Convention(_W_FIRST, True, True, needs_joint_order=True),
}


def find_convention(name: str) -> Convention:
    check_choice("convention", name, CONVENTIONS)
    return CONVENTIONS[name]


class Slot(NamedTuple):
    """An independent joint, and where it starts in `q` and in `v`."""

    joint: Joint
    q: int
    v: int


class Coordinates:
    """Which entries of `q` and `v` drive each moving joint."""

    def __init__(self, description: Description) -> None:
        self.convention = find_convention(description.convention)
        moving = [joint for joint in description.joints if joint.moves]
        self.base = find_base(description)
        rank = {name: place for place, name in enumerate(description.joint_order)}
        independent = sorted(
            (joint for joint in moving if joint.mimic is None),
            key=lambda joint: -1 if joint is self.base else rank.get(joint.name, len(rank)),
        )
        self.slots: dict[str, Slot] = {}
        self.nq = self.nv = 0
        for joint in independent:
            self.slots[joint.name] = Slot(joint, self.nq, self.nv)
            self.nq, self.nv = self.nq + joint.nq, self.nv + joint.nv
        self.joint_names = tuple(joint.name for joint in independent if joint is not self.base)
        self.drives = resolve_mimics(moving)
        """For each moving joint, its position in terms of an independent joint's."""
        self._moving = moving

    def quaternion(self, slot: Slot) -> list[int]:
        """The entries of `q` that hold x, y, z and w of a ball or floating joint."""
        return [slot.q + slot.joint.nq - 4 + place for place in self.convention.xyzw]

    def joint_at(self, column: int) -> Joint:
        """The independent joint that owns an entry of `v`."""
        return next(slot.joint for slot in reversed(self.slots.values()) if slot.v <= column)

    def neutral(self) -> NDArray[np.float64]:
        return self.configuration(lambda joint: joint.neutral)

    def configuration(self, position: Callable[[Joint], Vector]) -> NDArray[np.float64]:
        """The `q` with each independent joint at its `position`, where a quaternion is xyzw."""
        q = np.zeros(self.nq)
        for slot in self.slots.values():
            q[slot.q : slot.q + slot.joint.nq] = position(slot.joint)
            if slot.joint.nq > 1:
                q[self.quaternion(slot)] = position(slot.joint)[-4:]
        return q

    def limits(self) -> dict[str, NDArray[np.float64]]:
        """Position limits `(nq,)`, and limits on speed and effort `(nv,)`; infinite if none."""
        joints = [slot.joint for slot in self.slots.values()]
        ranges = [(j.lower, j.upper) if j.nq == 1 else (-np.inf, np.inf) for j in joints]
        nq, nv = [joint.nq for joint in joints], [joint.nv for joint in joints]
        return {
            "lower_limit": np.repeat([float(lower) for lower, _ in ranges], nq),
            "upper_limit": np.repeat([float(upper) for _, upper in ranges], nq),
            "velocity_limit": np.repeat([float(joint.velocity) for joint in joints], nv),
            "effort_limit": np.repeat([float(joint.effort) for joint in joints], nv),
        }

    def joint_parameters(self) -> dict[str, NDArray[np.float64]]:
        """Armature, damping and friction `(nv,)`, with mimic joints' reflected onto leaders."""
        armature, damping, friction = np.zeros((3, self.nv))
        for joint in self._moving:
            drive = self.drives[joint.name]
            start = self.slots[drive.leader].v
            columns = slice(start, start + joint.nv)
            armature[columns] += drive.multiplier**2 * joint.armature
            damping[columns] += drive.multiplier**2 * joint.damping
            friction[columns] += abs(drive.multiplier) * joint.friction
        return {"armature": armature, "damping": damping, "friction": friction}


def find_base(description: Description) -> Joint | None:
    """The floating base: the first moving joint of the tree, if that one is floating.

    It is an ordinary joint where `joint_order` ranks it behind another, as MuJoCo's order can.
    """
    moving = {joint.name: joint for joint in description.joints if joint.moves}
    first = next(iter(moving.values()), None)
    if first is None or first.kind != "floating":
        return None
    ranked = [name for name in description.joint_order if name in moving]
    return None if first.name in ranked[1:] else first


def resolve_mimics(joints: list[Joint]) -> dict[str, Mimic]:
    """Each joint as a function of the head of its mimic chain, which may be itself."""
    by_name = {joint.name: joint for joint in joints}
    drives = {joint.name: Mimic(joint.name) for joint in joints if joint.mimic is None}
    for joint in joints:
        name, chain = joint.name, []
        while name not in drives and (step := by_name[name].mimic):
            chain.append((name, step))
            name = step.leader
        for name, step in reversed(chain):
            drives[name] = step.through(drives[step.leader])
    return drives
