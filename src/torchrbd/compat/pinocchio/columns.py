"""The fields of `Data` that have an entry for each joint or frame."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from torchrbd.api.centroidal import center_of_mass
from torchrbd.compat.pinocchio import subtrees
from torchrbd.compat.pinocchio.arrays import Values, cloned, product, same
from torchrbd.compat.pinocchio.parts import Frame
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.state import State, poses
from torchrbd.compat.pinocchio.value import copied
from torchrbd.compat.pinocchio.vectors import Force, Motion

KINDS: dict[str, Any] = {
    "oMi": SE3,
    "liMi": SE3,
    "oMf": SE3,
    "v": Motion,
    "a": Motion,
    "a_gf": Motion,
    "f": Force,
}
KINDS |= dict.fromkeys(("com", "vcom", "acom", "mass"))
"""The class of each field's entries, or None for plain arrays."""
_OF_SUBTREES = {
    "com": subtrees.centres,
    "vcom": subtrees.centre_velocities,
    "acom": subtrees.centre_accelerations,
    "a_gf": subtrees.accelerations_with_gravity,
    "f": subtrees.joint_forces,
}


class Placed(NamedTuple):
    """What writes `oMf`: a `state`, and each frame's joint and placement `(..., 4, 4)` by then."""

    state: State
    joints: list[int]
    placements: Values

    def has(self, index: int, frame: Frame) -> bool:
        """Whether a frame is still where it was."""
        own = self.placements[..., index, :, :]
        now = frame.placement._array
        is_alike = type(own) is type(now) is np.ndarray and own.tobytes() == now.tobytes()
        return self.joints[index] == frame.parentJoint and (is_alike or same(own, now))


class Column:
    """One field's entries, each computed when it is first read.

    An entry's *writer* is the `State` or `Placed` of the call that last wrote it. `writers` is the
    `Data`'s record of the calls that wrote whole fields.
    """

    def __init__(self, name: str, count: int, writers: dict[str, Any]) -> None:
        self.name, self.count, self._writers = name, count, writers
        self._whole: Any = None
        self._partly: dict[int, Any] = {}
        self.known: dict[int, Values] = {}

    def __len__(self) -> int:
        return self.count

    def _catch_up(self) -> None:
        if (whole := self._writers.get(self.name)) is not self._whole:
            self._whole, self._partly, self.known = whole, {}, {}

    def writer(self, index: int) -> Any:
        """None for an entry that was never written, or was assigned."""
        self._catch_up()
        return self._partly.get(index, self._whole)

    def only_writer(self) -> Any:
        """What wrote the whole field, or None if some entries have been written since."""
        self._catch_up()
        return None if self._partly else self._whole

    def write(self, writer: Any, indices: Iterable[int]) -> None:
        self._catch_up()
        for index in indices:
            self._partly[index] = writer
            self.known.pop(index, None)

    def __getitem__(self, index: int) -> Values:
        writer = self.writer(index)
        if index not in self.known:
            if writer is None:
                self.known[index] = _empty(self.name)
            elif isinstance(writer, Placed):
                self.known[index] = writer.state.run(_frame_pose, writer, index)
            else:
                is_in_world = self._writers.get("world_com") is writer
                self.known[index] = writer.run(_entry, self.name, index, is_in_world)
        return self.known[index]

    def __setitem__(self, index: int, value: Values) -> None:
        self.write(None, [index])
        self.known[index] = value

    def copy(self, writers: dict[str, Any]) -> "Column":
        self._catch_up()
        other = Column(self.name, self.count, writers)
        other._whole, other._partly = self._whole, dict(self._partly)
        other.known = {k: copied(x) for k, x in self.known.items()}
        return other


def _empty(name: str) -> Values:
    if name == "mass":
        return -1.0
    return np.eye(4) if KINDS[name] is SE3 else np.zeros(6 if KINDS[name] else 3)


def _frame_pose(s: State, frames: Placed, index: int) -> Values:
    joint, placement = frames.joints[index], frames.placements[..., index, :, :]
    site = s.site(joint, placement)
    return poses(s, site) if site else product(s.entry("oMi", joint), placement)


def _entry(s: State, name: str, index: int, is_in_world: bool) -> Values:
    if name in ("oMi", "v", "a"):
        return s.entry(name, index)
    if name == "liMi":
        return (
            SE3._of(s.entry("oMi", s.layout.parents[index]))
            .actInv(SE3._of(s.entry("oMi", index)))
            ._array
        )
    if name == "mass":
        mass = subtrees.masses(s)[..., index]
        return float(mass) if isinstance(s.q, np.ndarray) and not mass.ndim else mass
    if name == "com" and not index:
        return center_of_mass(s.robot, s.q)
    values = s.once(_OF_SUBTREES[name])
    if index and not (KINDS[name] or is_in_world):
        values = subtrees.in_joints(s, values, name == "com")
    return cloned(values[..., index, :])
