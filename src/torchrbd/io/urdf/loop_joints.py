"""The <loop_joint> element of Isaac Sim, and of Drake before it. It is no part of URDF itself.

<loop_joint name="pin" type="spherical">
  <link1 link="rod" xyz="0 0 0.2" rpy="0 0 0"/>
  <link2 link="crank" xyz="0.05 0 0"/>
</loop_joint>
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import RobotFileError, suggest
from torchrbd.io import numbers
from torchrbd.io.markup import Element
from torchrbd.io.urdf import elements
from torchrbd.model.description import ZERO, Loop, LoopKind, Omission
from torchrbd.model.options import unused_name
from torchrbd.model.placements import as_tuples, axis_alignment, pose_from_rpy, snapped

TAGS = ("loop_joint", "loop", "constraint", "drake:joint", "drake:ball_constraint")
"""The elements with which programs close loops. Only the first is read."""

_KINDS: dict[str, LoopKind] = {
    "spherical": "point",
    "ball": "point",
    "fixed": "6d",
    "revolute": "revolute",
    "continuous": "revolute",
    "prismatic": "prismatic",
}
_END = ("link", "xyz", "rpy")
# A joint's limits exert no force here either.
_CHILDREN = {"link1": _END, "link2": _END, "axis": ("xyz",), "limit": None}


def read(
    robot: Element, links: Collection[str], notes: list[str]
) -> tuple[tuple[Loop, ...], tuple[Omission, ...]]:
    """The loops in <robot>. The tree is of use without them, so a faulty one is only left out."""
    loops: dict[str, Loop] = {}
    omissions = []
    for number, element in enumerate(x for x in robot.children if x.tag in TAGS):
        name = unused_name(element.attributes.get("name") or f"loop#{number}", loops)
        try:
            loops[name] = _loop(element, name, links)
        except RobotFileError as error:
            reason = str(error).removeprefix(f"{element.label}, ")
            notes.append(f"A loop is not modelled. On {reason}")
            omissions.append(Omission(f"the loop on {element.describe()}", ("loops",)))
    return tuple(loops.values()), tuple(omissions)


def _loop(element: Element, name: str, links: Collection[str]) -> Loop:
    if element.tag != TAGS[0]:
        raise element.error(f"only <{TAGS[0]}> is read.")
    kind = element.attribute("type").strip()
    if kind not in _KINDS:
        raise element.error(f"{element.show('type')} is unknown. {suggest(kind, _KINDS)}")
    for child in element.children:
        _check_names(child)
    # Isaac Sim's manual calls both ends <link1>.
    ends = element.all("link1") + element.all("link2")
    if len(ends) != 2:
        raise element.error("expected one <link1> and one <link2>.")
    turn = _z_to_axis(element) if _KINDS[kind] in ("revolute", "prismatic") else np.eye(4)
    first, second = (elements.link_name(end, links) for end in ends)
    poses = (pose_from_rpy(*(numbers.vector(x, k, ZERO) for k in ("xyz", "rpy"))) for x in ends)
    return Loop(name, _KINDS[kind], first, second, *(as_tuples(pose @ turn) for pose in poses))


def _check_names(child: Element) -> None:
    if child.tag not in _CHILDREN:
        raise child.error(f"it is not read. {suggest(child.tag, _CHILDREN)}")
    if (known := _CHILDREN[child.tag]) is None:
        return
    if child.children or child.has_text:
        raise child.error("expected only attributes.")
    for name in child.attributes:
        if name not in known:
            raise child.error(f"{child.show(name)} is unknown. {suggest(name, known)}")


def _z_to_axis(element: Element) -> NDArray[np.float64]:
    turn, axis = axis_alignment(elements.axis(element))
    other = np.roll(np.abs(axis), 1)
    turn[:3, :3] = snapped(turn[:3, :3] @ np.column_stack([other, np.cross(axis, other), axis]))
    return turn
