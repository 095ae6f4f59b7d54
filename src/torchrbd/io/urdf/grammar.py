"""Catch misspelt and misplaced parts of a URDF, which would otherwise read as defaults.

Real files are full of vendors' extensions, so an unknown name passes, unless it resembles a known
one, belongs elsewhere, or sits in an element that has no extensions.
"""

import difflib
from dataclasses import dataclass
from functools import lru_cache

from torchrbd.errors import suggest
from torchrbd.io.markup import EXPAND_XACRO, Element
from torchrbd.io.urdf import drives


@dataclass(frozen=True)
class _Rule:
    attributes: tuple[str, ...] = ()
    children: tuple[str, ...] = ()
    extensible: bool = False


_RULES = {
    "robot": _Rule(("name",), ("link", "joint"), extensible=True),
    # Exporters leave an idle <origin> in links; `parts.link` warns of one that is not zero.
    "link": _Rule(("name",), ("inertial", "origin"), extensible=True),
    "inertial": _Rule((), ("origin", "mass", "inertia")),
    "origin": _Rule(("xyz", "rpy", "quat_xyzw")),
    "mass": _Rule(("value",)),
    "inertia": _Rule(("ixx", "ixy", "ixz", "iyy", "iyz", "izz")),
    "joint": _Rule(
        ("name", "type"),
        ("parent", "child", "origin", "axis", "limit", "dynamics", "mimic"),
        extensible=True,
    ),
    "parent": _Rule(("link",), extensible=True),
    "child": _Rule(("link",), extensible=True),
    "axis": _Rule(("xyz",)),
    "limit": _Rule(("lower", "upper", "effort", "velocity"), extensible=True),
    "dynamics": _Rule(("damping", "friction"), extensible=True),
    "mimic": _Rule(("joint", "multiplier", "offset")),
}
# Names that carry dynamics, here or in SDF and MJCF, and so are never a harmless extension.
_MEANINGFUL = {
    *_RULES,
    *(name for rule in _RULES.values() for name in rule.attributes),
    *("pose", "pos", "quat", "euler", "com", "range", "min", "max"),
} - {"name", "type", "value"}
_LOWER_TRIANGLE = ("iyx", "izx", "izy")
_READ_ON_FIXED_JOINTS = ("parent", "child", "origin")
# These hold other programs' own <joint> and <link> elements.
_FOREIGN = ("gazebo", "transmission", "ros2_control", "mujoco", "sensor")
_UNPREFIXED_XACRO = ("include", "macro", "insert_block", "if", "unless")
_LOOP_CLOSURES = ("loop_joint", "loop", "constraint", "drake:joint", "drake:ball_constraint")


def check(robot: Element, notes: list[str]) -> None:
    """Raise for anything under <robot> that was meant to affect the dynamics but would not."""
    for element in robot.walk():
        unprefixed = element.parent is robot and element.tag in _UNPREFIXED_XACRO
        if unprefixed or element.tag.startswith("xacro:"):
            raise element.error(f"this is a xacro element. {EXPAND_XACRO}")
        if element.tag == "xi:include":
            raise element.error("other files are never included. Paste the content in.")
    notes.extend(
        f"On {element.describe()}: constraints and closed loops are not modelled."
        for element in robot.children
        if element.tag in _LOOP_CLOSURES
    )
    pending = [robot]
    while pending:
        element = pending.pop()
        rule = _RULES[element.tag]
        _check_attributes(element, rule)
        fixed = element.tag == "joint" and element.attributes.get("type") == "fixed"
        for child in reversed(element.children):
            if child.tag not in rule.children:
                _check_extension(child, element.tag, rule)
            elif not fixed or child.tag in _READ_ON_FIXED_JOINTS:
                pending.append(child)


def _check_attributes(element: Element, rule: _Rule) -> None:
    absent = tuple(name for name in rule.attributes if name not in element.attributes)
    for name in element.attributes:
        if name in rule.attributes or ":" in name or name in ("xmlns", *_LOWER_TRIANGLE):
            continue
        if not rule.extensible or name in _MEANINGFUL or _resembled(name, absent):
            if rule.attributes:
                hint = suggest(name, rule.attributes)
            else:
                hint = "Its values go in <origin>, <mass> and <inertia>."
            raise element.error(f"{element.show(name)} is not an attribute of it. {hint}")
    if element.has_text and not rule.children and rule.attributes[0] in absent:
        raise element.error(
            f'expected attributes, as in <{element.tag} {rule.attributes[0]}="..."/>, not text.'
        )


def _check_extension(element: Element, parent: str, rule: _Rule) -> None:
    tag = element.tag
    if tag == drives.TAG:
        if parent != "robot":
            raise element.error(f"it belongs in <robot>, not in <{parent}>.")
        return
    if ":" in tag or tag in _FOREIGN or tag in _LOOP_CLOSURES:
        return
    if tag in _RULES and tag != "robot":
        homes = " or ".join(f"<{home}>" for home, its in _RULES.items() if tag in its.children)
        raise element.error(f"it belongs in {homes}, not in <{parent}>.")
    if not rule.children:
        raise element.error(f"<{parent}> takes attributes, not elements.")
    if not rule.extensible or tag in _MEANINGFUL or _resembled(tag, rule.children):
        raise element.error(f"this is not an element of <{parent}>. {suggest(tag, rule.children)}")
    for inner in element.walk():
        if _is_buried(inner, parent):
            raise inner.error(f"it would be ignored inside <{tag}>. Move it out.")


def _is_buried(element: Element, owner: str) -> bool:
    """Whether an element inside an extension of `owner` is part of the robot itself."""
    if owner == "joint":
        return element.tag in ("origin", "axis", "mimic")
    if element.tag == "joint":
        return any("link" in child.attributes for child in element.all("child"))
    return element.tag in ("inertial", "mass", "inertia")


@lru_cache(maxsize=1024)
def _resembled(name: str, known: tuple[str, ...]) -> bool:
    return bool(difflib.get_close_matches(name[:40].lower(), known, n=1, cutoff=0.75))
