"""Whether two descriptions are of one robot, and which of their joints correspond.

A robot's URDF and its MJCF seldom agree on link names, inertias or where the robot stands, and
none of those changes what a coordinate means. So only joints are compared: their names, kinds
and parents, and how their axes lie against each other where every coordinate is zero.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import ArgumentError, quoted
from torchrbd.model.constants import ModelConstants
from torchrbd.model.coordinates import Coordinates, Slot
from torchrbd.model.placements import joint_motion, translation

# In m, and in cosines. Files round their numbers differently: 1.57 is 8e-4 from π/2.
TOLERANCE = 2e-3
_PARALLEL = 0.02


class _Placed(NamedTuple):
    """An independent joint at zero: the one above it, its pose, and its axes in the world."""

    parent: str | None
    pose: NDArray[np.float64]
    axes: NDArray[np.float64]
    turns: bool


def paired_slots(source: ModelConstants, target: ModelConstants) -> list[tuple[Slot, Slot]]:
    """Each independent joint's slot in both. Raises unless they are one robot."""
    old, new = source.coordinates, target.coordinates
    partners = _partners(old, new)
    ours, theirs = _placed(source), _placed(target)
    for name, joint in ours.items():
        other = theirs[partners[name]]
        kinds = old.slots[name].joint.kind, new.slots[partners[name]].joint.kind
        if kinds[0] != kinds[1] and set(kinds) != {"revolute", "continuous"}:
            raise _refusal(f"joint {name!r} is {kinds[0]} in source and {kinds[1]} in target")
        if (joint.parent and partners[joint.parent]) != other.parent:
            raise _refusal(f"joint {name!r} hangs from another joint in each")
        on_world = kinds[0] == "floating" and joint.parent is None
        if on_world and np.abs(joint.pose - other.pose).max() > TOLERANCE:
            raise _refusal(f"the free joint {name!r} is measured from another origin in each")
        above = joint.parent
        # Two joints up is enough to see a link's length between joints whose axes cross.
        for _ in range(2):
            if above is not None:
                if not _lie_alike((ours[above], joint), (theirs[partners[above]], other)):
                    raise _refusal(f"joint {name!r} lies differently against {above!r} in each")
                above = ours[above].parent
    return [(old.slots[name], new.slots[partner]) for name, partner in partners.items()]


def _partners(old: Coordinates, new: Coordinates) -> dict[str, str]:
    """Joints go by name, except that a floating base is called something else in every file."""
    partners = {name: name for name in old.slots if name in new.slots}
    if old.base and new.base and partners.keys().isdisjoint({old.base.name, new.base.name}):
        partners[old.base.name] = new.base.name
    matched = {"source": set(partners), "target": set(partners.values())}
    reasons = [
        f"only {side} has the joints {quoted(lone)}"
        for side, slots in (("source", old.slots), ("target", new.slots))
        if (lone := [name for name in slots if name not in matched[side]])
    ]
    if reasons:
        hint = ". Load both with the same floating_base, locked_joints and mimic"
        raise _refusal(", and ".join(reasons) + hint)
    return partners


def _placed(constants: ModelConstants) -> dict[str, _Placed]:
    coordinates, placed = constants.coordinates, {}
    links: dict[int, tuple[NDArray[np.float64], str | None]] = {-1: (np.eye(4), None)}
    for number, link in enumerate(constants.description.links):
        pose, above = links[link.parent]
        pose = pose @ np.array(link.origin)
        for joint in link.joints:
            pose = pose @ translation(joint.anchor)
            if joint.name in coordinates.slots:
                axes = np.array([joint.axis]) if joint.nv == 1 else np.eye(3)
                turns = joint.kind != "prismatic"
                placed[joint.name] = _Placed(above, pose, axes @ pose[:3, :3].T, turns)
                above = joint.name
            if joint.kind != "fixed":
                zero = replace(joint, rest=()).neutral
                follows = joint.mimic and (coordinates.drives[joint.name].offset,)
                pose = pose @ joint_motion(joint, joint.locked or follows or zero)
            pose = pose @ translation(-np.array(joint.anchor))
        links[number] = pose, above
    return placed


def _lie_alike(ours: tuple[_Placed, _Placed], theirs: tuple[_Placed, _Placed]) -> bool:
    """Whether two pairs of joints agree in the angles and the distances between their axes."""
    cosines = ours[0].axes @ ours[1].axes.T
    differences = [cosines - theirs[0].axes @ theirs[1].axes.T]
    if all(joint.turns for joint in ours):
        parallel = 1 - cosines**2 < _PARALLEL**2
        differences.append(_separations(*ours, parallel) - _separations(*theirs, parallel))
    return all(np.abs(difference).max() <= TOLERANCE for difference in differences)


def _separations(
    first: _Placed, second: _Placed, parallel: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """For each pair of axes, their distance if parallel, and else their mutual moment."""
    moments = np.cross(second.pose[:3, 3] - first.pose[:3, 3], first.axes)
    return np.where(parallel, np.linalg.norm(moments, axis=-1)[:, None], moments @ second.axes.T)


def _refusal(reason: str) -> ArgumentError:
    return ArgumentError(f"convert needs two models of one robot, but {reason}.")
