"""Name the misspelt and misplaced parts of a URDF, which Pinocchio and MuJoCo ignore in silence.

Real files are full of vendors' extensions, so an unknown name passes without a note, unless it
resembles a known one, belongs elsewhere, or sits in an element that has no extensions.
"""

import difflib
from dataclasses import dataclass
from functools import lru_cache

from torchrbd.errors import quoted, suggest
from torchrbd.io import numbers
from torchrbd.io.markup import EXPAND_XACRO, Element
from torchrbd.io.urdf import drives, loop_joints


@dataclass(frozen=True)
class _Rule:
    attributes: tuple[str, ...] = ()
    children: tuple[str, ...] = ()
    extensible: bool = False


_RULES = {
    "robot": _Rule(("name",), ("link", "joint"), extensible=True),
    "link": _Rule(("name",), ("inertial",), extensible=True),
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
_XACRO_DIRECTIVES = (*_UNPREFIXED_XACRO, "call", "element", "attribute")
_WITHOUT_DYNAMICS = (*_FOREIGN, "visual", "collision", "material")


def check(robot: Element, notes: list[str]) -> None:
    """Note whatever under <robot> was meant to affect the dynamics but does not."""
    _check_expanded(robot, notes)
    pending = [robot]
    while pending:
        element = pending.pop()
        rule = _RULES[element.tag]
        _check_attributes(element, rule, notes)
        fixed = element.tag == "joint" and element.attributes.get("type") == "fixed"
        for child in element.children:
            if child.tag not in rule.children and (note := _about_extension(child, element.tag)):
                notes.append(note)
        read = _READ_ON_FIXED_JOINTS if fixed else rule.children
        pending += [child for child in reversed(element.children) if child.tag in read]


def _check_expanded(robot: Element, notes: list[str]) -> None:
    """Refuse xacro that may stand for links or numbers, and note the leftovers that cannot."""
    links, joints, leftovers = robot.all("link"), robot.all("joint"), []
    whole = len(links) == len(joints) + 1 and bool(joints or links[0].children)
    for element in robot.walk():
        if element.tag == "xi:include":
            raise element.error("other files are never included. Paste the content in.")
        unprefixed = element.parent is robot and element.tag in _UNPREFIXED_XACRO
        if unprefixed or element.tag.startswith("xacro:"):
            directive = element.tag.removeprefix("xacro:") in _XACRO_DIRECTIVES
            if not whole or directive or _may_stand_for_numbers(element):
                raise element.error(f"this is a xacro element. {EXPAND_XACRO}")
            leftovers.append(element)
    if leftovers:
        tags = quoted(dict.fromkeys(element.tag for element in leftovers))
        notes.append(
            f"The unexpanded xacro elements {tags}, from line {leftovers[0].line} on, are ignored."
        )


def _may_stand_for_numbers(macro: Element) -> bool:
    if any(inner.tag in _RULES for inner in macro.walk()):
        return True
    owner = macro.parent
    if owner is None or owner.tag == "robot" or (owner.tag == "link" and owner.all("inertial")):
        return False
    while owner is not None and owner.tag not in _WITHOUT_DYNAMICS:
        owner = owner.parent
    return owner is None


def _check_attributes(element: Element, rule: _Rule, notes: list[str]) -> None:
    absent = tuple(name for name in rule.attributes if name not in element.attributes)
    for name, value in element.attributes.items():
        if name in rule.attributes or ":" in name or name in ("xmlns", *_LOWER_TRIANGLE):
            continue
        if element.tag == "axis" and name == "rpy" and numbers.agree(value, 0):
            continue
        if not rule.extensible or name in _MEANINGFUL or _resembled(name, absent):
            hint = suggest(name, rule.attributes) if rule.attributes else "It takes elements."
            message = f"{element.show(name)} is not an attribute of it, and is ignored. {hint}"
            notes.append(element.note(message))
    if element.has_text and not rule.children and rule.attributes[0] in absent:
        raise element.error(
            f'expected attributes, as in <{element.tag} {rule.attributes[0]}="..."/>, not text.'
        )


def _about_extension(element: Element, parent: str) -> str | None:
    """A note on an element that `parent` does not have in URDF, unless it is harmless."""
    tag, rule = element.tag, _RULES[parent]
    if tag == drives.TAG and parent != "robot":
        raise element.error(f"it belongs in <robot>, not in <{parent}>.")
    if tag == loop_joints.TAGS[0] and parent != "robot":
        return element.note(f"ignored; it belongs in <robot>, not in <{parent}>")
    if ":" in tag or tag in (drives.TAG, *_FOREIGN, *loop_joints.TAGS):
        return None
    # Exporters leave an idle <origin> in links.
    if tag == "origin" and all(numbers.agree(value, 0) for value in element.attributes.values()):
        return None
    if tag in _RULES and tag != "robot":
        homes = " or ".join(f"<{home}>" for home, its in _RULES.items() if tag in its.children)
        return element.note(f"ignored; it belongs in {homes}, not in <{parent}>")
    if not rule.children:
        return element.note(f"ignored; <{parent}> takes attributes, not elements")
    meaningful = tag in _MEANINGFUL and parent != "robot"
    if not rule.extensible or meaningful or _resembled(tag, rule.children):
        hint = suggest(tag, rule.children)
        return element.note(f"this is not an element of <{parent}>, and is ignored. {hint}")
    buried = next((inner for inner in element.walk() if _is_buried(inner, parent)), None)
    return buried.note(f"it is ignored inside <{tag}>. Move it out") if buried else None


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
