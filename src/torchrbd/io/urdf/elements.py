"""The numbers of one <link> or one <joint>."""

import math
from dataclasses import replace

import numpy as np

from torchrbd.errors import suggest
from torchrbd.io import numbers
from torchrbd.io.markup import Element
from torchrbd.io.urdf.mimics import WAY_OUT
from torchrbd.model.description import IDENTITY, ZERO, Joint, JointKind, Link, Matrix, Mimic, Vector
from torchrbd.model.placements import as_tuples, pose_from_rpy, pose_from_xyzw, unit

_ONE_AXIS: dict[str, JointKind] = {
    "revolute": "revolute",
    "continuous": "continuous",
    "prismatic": "prismatic",
}
_JOINT_TYPES = (*_ONE_AXIS, "fixed", "floating", "planar")
_NOT_MODELLED = ("armature", "stiffness", "spring_stiffness")


def origin(owner: Element) -> Matrix:
    """The 4x4 pose in the <origin> of `owner`. Absent parts are zero."""
    element = owner.only("origin")
    if element is None:
        return IDENTITY
    shift = numbers.vector(element, "xyz", ZERO)
    if "quat_xyzw" not in element.attributes:
        return as_tuples(pose_from_rpy(shift, numbers.vector(element, "rpy", ZERO)))
    if "rpy" in element.attributes:
        raise element.error("expected rpy or quat_xyzw, not both.")
    return as_tuples(pose_from_xyzw(shift, _direction(element, "quat_xyzw", (0.0, 0.0, 0.0, 1.0))))


def link(element: Element, notes: list[str]) -> Link:
    """A link's name and inertial parameters, not yet attached to a parent."""
    name = element.attribute("name")
    if origin(element) != IDENTITY:
        _note(notes, element.child("origin"), "ignored; it belongs in <inertial> or a <joint>")
    inertial = element.only("inertial")
    if inertial is None or not inertial.children:
        return Link(name, -1)
    mass = numbers.not_negative(inertial.child("mass"), "value", None)
    if mass and inertial.only("inertia") is None:
        _note(notes, inertial, "there is no <inertia>, so the link is a point mass")
    frame = np.array(origin(inertial))
    turned = frame[:3, :3] @ np.array(_inertia(inertial.only("inertia"))) @ frame[:3, :3].T
    inertia = as_tuples((turned + turned.T) / 2)
    return Link(name, -1, mass=mass, com=tuple(frame[:3, 3].tolist()), inertia=inertia)


def joints(element: Element, mimic: bool, notes: list[str]) -> tuple[Joint, ...]:
    """The motions of one <joint>: several for a planar joint, and otherwise one."""
    name, kind = element.attribute("name"), element.attribute("type").strip()
    if kind not in _JOINT_TYPES:
        raise element.error(
            f"{element.show('type')} is not a URDF joint type. {suggest(kind, _JOINT_TYPES)}"
        )
    if kind == "fixed":
        return (Joint(name, "fixed"),)
    follows = element.only("mimic") if mimic else None
    damping, friction = _dynamics(element.only("dynamics"), notes)
    if kind not in _ONE_AXIS:
        if follows is not None:
            raise follows.error(f"a {kind} joint cannot mimic another. {WAY_OUT}")
        if damping or friction:
            _note(notes, element.child("dynamics"), f"ignored on a {kind} joint")
        return (Joint(name, "floating"),) if kind == "floating" else _planar(name, _axis(element))

    joint = Joint(name, _ONE_AXIS[kind], _axis(element), damping=damping, friction=friction)
    if follows is not None:
        multiplier = numbers.scalar(follows, "multiplier", 1.0)
        offset = numbers.scalar(follows, "offset", 0.0)
        joint = replace(joint, mimic=Mimic(follows.attribute("joint"), multiplier, offset))
    limit = element.only("limit")
    return (joint if limit is None else _limited(joint, limit, notes),)


def _inertia(element: Element | None) -> Matrix:
    if element is None:
        return (ZERO, ZERO, ZERO)
    xx, yy, zz = (numbers.scalar(element, name) for name in ("ixx", "iyy", "izz"))
    xy, xz, yz = (_product(element, *axes) for axes in (("x", "y"), ("x", "z"), ("y", "z")))
    return ((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))


def _product(element: Element, first: str, second: str) -> float:
    """An off-diagonal entry. Some files spell out both triangles."""
    upper, lower = f"i{first}{second}", f"i{second}{first}"
    value = numbers.scalar(element, upper, numbers.scalar(element, lower, 0.0))
    if numbers.scalar(element, lower, value) != value:
        raise element.error(f"expected {element.show(upper)} to equal {element.show(lower)}.")
    return value


def _axis(joint: Element) -> Vector:
    return unit(_direction(joint.only("axis"), "xyz", (1.0, 0.0, 0.0)))


def _direction(element: Element | None, name: str, default: Vector) -> Vector:
    values = numbers.vector(element, name, default)
    if element is not None and not any(values):
        raise element.error(f"{element.show(name)} has zero length, so it gives no direction.")
    return values


def _planar(name: str, normal: Vector) -> tuple[Joint, ...]:
    """The slides are along the x and y axes after the least rotation from z to `normal`."""
    x, y, z = normal
    xyzw = (-y, x, 0.0, 1.0 + z) if x or y or z > 0 else (1.0, 0.0, 0.0, 0.0)
    first, second = as_tuples(pose_from_xyzw(ZERO, xyzw)[:3, :2].T)
    return (
        Joint(f"{name}_x", "prismatic", first),
        Joint(f"{name}_y", "prismatic", second),
        Joint(f"{name}_angle", "continuous", normal),
        Joint(name, "fixed"),
    )


def _dynamics(element: Element | None, notes: list[str]) -> tuple[float, float]:
    if element is None:
        return 0.0, 0.0
    for name in _NOT_MODELLED:
        if numbers.scalar(element, name, 0.0):
            _note(notes, element, f"{element.show(name)} is not part of URDF, and is ignored")
    damping = numbers.not_negative(element, "damping", 0.0)
    return damping, numbers.not_negative(element, "friction", 0.0)


def _limited(joint: Joint, limit: Element, notes: list[str]) -> Joint:
    effort, velocity = (_rating(limit, name, notes) for name in ("effort", "velocity"))
    joint = replace(joint, effort=effort, velocity=velocity)
    if joint.kind == "continuous":
        return joint
    lower, upper = (numbers.bound(limit, name, 0.0) for name in ("lower", "upper"))
    # PyBullet's files write "no limits" as lower="0" upper="-1".
    if lower > upper or lower == math.inf or upper == -math.inf:
        _note(notes, limit, f"nothing lies from {lower:g} to {upper:g}, so the joint is unlimited")
        return joint
    return replace(joint, lower=lower, upper=upper)


def _rating(limit: Element, name: str, notes: list[str]) -> float:
    value = numbers.bound(limit, name, math.inf)
    if value < 0:
        _note(notes, limit, f"{limit.show(name)} is negative, and is read as unlimited")
        return math.inf
    return value


def _note(notes: list[str], element: Element, message: str) -> None:
    notes.append(f"On {element.describe()}: {message}.")
