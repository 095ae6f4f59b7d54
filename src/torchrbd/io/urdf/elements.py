"""The numbers of one <link> or one <joint>."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from torchrbd.errors import suggest
from torchrbd.io import numbers
from torchrbd.io.markup import Element
from torchrbd.model.description import IDENTITY, ZERO, Joint, JointKind, Link, Matrix, Mimic, Vector
from torchrbd.model.placements import as_tuples, pose_from_rpy, pose_from_xyzw, unit

WAY_OUT = "Passing mimic=False loads the robot with every joint independent."
_ONE_AXIS: tuple[JointKind, ...] = ("revolute", "continuous", "prismatic")
SEVERAL_AXES = ("floating", "planar", "spherical")
_JOINT_TYPES = (*_ONE_AXIS, "fixed", *SEVERAL_AXES)
_NOT_MODELLED = ("armature", "stiffness", "spring_stiffness")


def origin(owner: Element) -> Matrix:
    """The 4x4 pose in the <origin> of `owner`. Absent parts are zero."""
    element = owner.only("origin")
    if element is None:
        return IDENTITY
    shift = numbers.vector(element, "xyz", ZERO)
    if not has_quaternion(element):
        return as_tuples(pose_from_rpy(shift, numbers.vector(element, "rpy", ZERO)))
    return as_tuples(pose_from_xyzw(shift, _direction(element, "quat_xyzw", (0.0, 0.0, 0.0, 1.0))))


def link_name(end: Element, links: Collection[str]) -> str:
    """The link that an element such as <parent> names."""
    name = end.attribute("link")
    if name not in links:
        hint = 'Add <link name="world"/>.' if name == "world" else suggest(name, links)
        raise end.error(f"{end.show('link')} names a link that is not defined. {hint}")
    return name


def has_quaternion(origin: Element) -> bool:
    """Whether an <origin> turns by its `quat_xyzw`. As in other readers, `rpy` wins."""
    return "quat_xyzw" in origin.attributes and "rpy" not in origin.attributes


def link(element: Element, notes: list[str]) -> Link:
    """A link's name and inertial parameters, not yet attached to a parent."""
    name = element.attribute("name")
    inertial = element.only("inertial")
    if inertial is None or not inertial.children:
        return Link(name, -1)
    mass = numbers.not_negative(inertial.child("mass"), "value", None)
    if mass and inertial.only("inertia") is None:
        notes.append(inertial.note("there is no <inertia>, so the link is a point mass"))
    frame = np.array(origin(inertial))
    turned = frame[:3, :3] @ np.array(_inertia(inertial.only("inertia"), notes)) @ frame[:3, :3].T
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
        if kind == "spherical":
            if element.all("limit"):
                notes.append(element.child("limit").note("ignored on a spherical joint"))
            return (Joint(name, "ball", damping=damping, friction=friction),)
        if damping or friction:
            notes.append(element.child("dynamics").note(f"ignored on a {kind} joint"))
        return (Joint(name, "floating"),) if kind == "floating" else _planar(name, axis(element))

    joint = Joint(name, kind, axis(element), damping=damping, friction=friction)
    if follows is not None:
        multiplier = numbers.scalar(follows, "multiplier", 1.0)
        offset = numbers.scalar(follows, "offset", 0.0)
        joint = replace(joint, mimic=Mimic(follows.attribute("joint"), multiplier, offset))
    limit = element.only("limit")
    return (joint if limit is None else _limited(joint, limit, notes),)


def _inertia(element: Element | None, notes: list[str]) -> Matrix:
    if element is None:
        return (ZERO, ZERO, ZERO)
    xx, yy, zz = (numbers.scalar(element, name) for name in ("ixx", "iyy", "izz"))
    xy, xz, yz = (_product(element, axes, notes) for axes in ("xy", "xz", "yz"))
    return ((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))


def _product(element: Element, axes: str, notes: list[str]) -> float:
    """An off-diagonal entry. Some files spell out both triangles."""
    upper, lower = f"i{axes}", f"i{axes[::-1]}"
    value = numbers.scalar(element, upper if upper in element.attributes else lower, 0.0)
    if upper in element.attributes and not numbers.agree(element.attributes.get(lower, ""), value):
        notes.append(element.note(f"{element.show(lower)} is ignored for {element.show(upper)}"))
    return value


def axis(joint: Element) -> Vector:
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
        if not numbers.agree(element.attributes.get(name, ""), 0):
            notes.append(element.note(f"{element.show(name)} is not part of URDF, and is ignored"))
    damping, friction = (_magnitude(element, name, 0.0, notes) for name in ("damping", "friction"))
    return damping, friction


def _limited(joint: Joint, limit: Element, notes: list[str]) -> Joint:
    effort, velocity = (_magnitude(limit, name, math.inf, notes) for name in ("effort", "velocity"))
    joint = replace(joint, effort=effort, velocity=velocity)
    if joint.kind == "continuous":
        return joint
    lower, upper = (numbers.bound(limit, name, 0.0) for name in ("lower", "upper"))
    # PyBullet's files write "no limits" as lower="0" upper="-1".
    if lower > upper or lower == math.inf or upper == -math.inf:
        notes.append(limit.note(f"nothing lies from {lower:g} to {upper:g}, so it is unlimited"))
        return joint
    return replace(joint, lower=lower, upper=upper)


def _magnitude(element: Element, name: str, default: float, notes: list[str]) -> float:
    value = (numbers.bound if default == math.inf else numbers.scalar)(element, name, default)
    if value < 0:
        notes.append(element.note(f"{element.show(name)} is negative, and is read as {default:g}"))
    return default if value < 0 else value
