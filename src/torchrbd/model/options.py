"""The options of `load`, `with_frame` and `with_loop`, each as a change to a description."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchrbd.errors import ArgumentError, ArgumentTypeError, check_choice, quoted, suggest
from torchrbd.model.coordinates import Coordinates, find_base, find_convention, resolve_mimics
from torchrbd.model.description import LOOP_ROWS, Description, Joint, Loop, Site, Vector
from torchrbd.model.placements import as_tuples, is_rigid, translation

MAX_LOOP_ROUNDING = 0.02


def with_base(description: Description, floating: bool) -> Description:
    """Set the first link free, or weld the floating base at its neutral pose."""
    base = find_base(description)
    if floating == (base is not None):
        return description
    if base is not None:
        return description.with_joints(lambda j: replace(j, locked=j.neutral) if j is base else j)
    root, *others = description.links
    if root.joints or any(link.parent < 0 for link in others):
        raise ArgumentError(
            f"floating_base=True needs a single root link without joints, and {description.name!r} "
            "has none. Give the robot a floating joint in its file."
        )
    name = unused_name("root_joint", {joint.name for joint in description.joints})
    return replace(description, links=(replace(root, joints=(Joint(name, "floating"),)), *others))


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def with_locked_joints(description: Description, positions: Mapping[str, Any]) -> Description:
    """Hold joints still. Joints that mimic a locked joint are locked with it."""
    if not isinstance(positions, Mapping):
        raise ArgumentTypeError(
            "locked_joints maps joint names to positions, such as {'elbow': 0.0}, "
            f"and cannot be a {type(positions).__name__}."
        )
    moving = {joint.name: joint for joint in description.joints if joint.moves}
    locked = {}
    for name, position in positions.items():
        if name not in moving:
            hint = suggest(str(name), moving)
            raise ArgumentError(f"locked_joints: no moving joint is named {name!r}. {hint}")
        locked[name] = _position(description, moving[name], position)
    cut = [replace(j, mimic=None) if j.name in locked else j for j in moving.values()]
    for name, drive in resolve_mimics(cut).items():
        if name not in locked and drive.leader in locked:
            locked[name] = (drive.multiplier * locked[drive.leader][0] + drive.offset,)
    return description.with_joints(
        lambda j: replace(j, locked=locked[j.name], mimic=None) if j.name in locked else j,
    )


def with_joint_order(description: Description, order: Iterable[str]) -> Description:
    if isinstance(order, (str, set, frozenset)) or not isinstance(order, Iterable):
        raise ArgumentTypeError(f"joint_order is a list of joint names, not {order!r}.")
    names, coordinates = list(order), Coordinates(description)
    joints = {joint.name: joint for joint in description.joints}
    for name in names:
        if not isinstance(name, str) or name not in joints:
            hint = suggest(str(name), coordinates.joint_names)
            raise ArgumentError(f"joint_order: no joint is named {name!r}. {hint}")
        if name not in coordinates.slots or joints[name] is coordinates.base:
            raise ArgumentError(f"joint_order: {name!r} {_why_unlisted(joints[name])}.")
    counts = Counter(names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ArgumentError(f"joint_order lists {quoted(repeated)} more than once.")
    if missing := [name for name in coordinates.joint_names if name not in counts]:
        raise ArgumentError(f"joint_order leaves out {quoted(missing)}. List or lock every joint.")
    return replace(description, joint_order=tuple(map(str, names)))


def with_site(description: Description, name: str, parent: str, pose: Any) -> Description:
    matrix = np.eye(4) if pose is None else _numbers("pose", pose)
    if matrix.shape == (3,):
        matrix = translation(matrix)
    if matrix.shape != (4, 4):
        raise ArgumentError(f"pose has shape {matrix.shape}; expected (4, 4), or (3,) for a shift.")
    if not is_rigid(matrix):
        raise ArgumentError("pose is no rigid transform: expected [[R, p], [0, 1]], R a rotation.")
    site = Site(name, parent, as_tuples(matrix))
    return replace(description, sites=(*description.sites, site))


def with_loop_rounding(description: Description, angle: Any) -> Description:
    is_number = isinstance(angle, (int, float, np.floating, np.integer))
    if not (is_number and 0 <= angle <= MAX_LOOP_ROUNDING):
        raise ArgumentError(
            f"The rounding must be an angle from 0 to {MAX_LOOP_ROUNDING} rad, not {angle!r}."
        )
    return replace(description, loop_rounding=float(angle))


def with_loop(
    description: Description, first: str, second: str, kind: Any, name: str | None
) -> Description:
    check_choice("kind", kind, LOOP_ROWS)
    name = f"{first}/{second}" if name is None else name
    if not isinstance(name, str) or not name:
        raise ArgumentTypeError(f"A loop's name is a non-empty string, not {name!r}.")
    if any(loop.name == name for loop in description.loops):
        raise ArgumentError(f"A loop named {name!r} exists already.")
    return replace(description, loops=(*description.loops, Loop(name, kind, first, second)))


def _why_unlisted(joint: Joint) -> str:
    if joint.mimic:
        return f"mimics {joint.mimic.leader!r}; leave it out, or load with mimic=False"
    if joint.moves:
        return "is the floating base, which always comes first; leave it out"
    return f"is {'locked' if joint.locked else 'fixed'}; leave it out"


def _position(description: Description, joint: Joint, position: Any) -> Vector:
    label = f"locked_joints[{joint.name!r}]"
    values = _numbers(label, position).ravel()
    if len(values) != joint.nq:
        raise ArgumentError(f"{label} has {len(values)} numbers; expected {joint.nq}.")
    if joint.nq > 1:
        values[-4:] = values[-4:][list(find_convention(description.convention).xyzw)]
        if not values[-4:].any():
            raise ArgumentError(f"{label} has a quaternion of length zero.")
    return tuple(values.tolist())


def _numbers(label: str, value: Any) -> NDArray[np.float64]:
    if isinstance(value, torch.Tensor):
        if value.requires_grad:
            raise ArgumentError(f"{label} becomes a constant, so it cannot require a gradient.")
        value = value.tolist()
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{label} must be numbers, not {value!r}.") from None
    if not np.isfinite(array).all():
        raise ArgumentError(f"{label} must be finite, not {value!r}.")
    return array
