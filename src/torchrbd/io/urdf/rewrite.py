"""Put other inertias, placements and joint parameters into a URDF, and change nothing else."""

from collections.abc import Iterable, Mapping

import numpy as np

from torchrbd.errors import ArgumentError, ModelWarning, quoted, warn
from torchrbd.io import markup, xacro
from torchrbd.io.editing import Editor, empty_element, nested
from torchrbd.io.markup import Element
from torchrbd.io.source import RobotSource, as_document, decoded_for_editing, fetch
from torchrbd.io.urdf import drives, elements, robot
from torchrbd.model.description import Description, Joint, Link, Vector
from torchrbd.model.placements import rpy_of

_ENTRIES = {f"i{a}{b}": (i, j) for i, a in enumerate("xyz") for j, b in enumerate("xyz")}
_UPPER = [name for name, (i, j) in _ENTRIES.items() if i <= j]


def rewritten(source: RobotSource, wanted: Description) -> bytes:
    """The bytes of the URDF `source`, with the parameters of `wanted`, a variant of its robot."""
    document = fetch(source)
    content = document.path.read_bytes() if document.path else source
    if xacro.is_named_xacro(document) or markup.top_tag(document.text) != "robot":
        raise ArgumentError(
            f"Parameters can be written only into a plain URDF, and {document.label} is not one. "
            "Expand a xacro file first; for MJCF, take the values from the fitted model."
        )
    if isinstance(content, bytes):
        text, encoding = decoded_for_editing(content)
    else:
        text, encoding = str(content), "utf-8"
    root = markup.parse(as_document(text, document.label).text, document.label)
    present = robot.read(root, "pinocchio", False, [])
    _check_same_robot(present, wanted, document.label)
    if added := [x.name for x in wanted.loops if x.name not in {y.name for y in present.loops}]:
        warn(
            f"The loops {quoted(added)} are not in {document.label}, so its copy lacks them too. "
            "Add them again with with_loop.",
            ModelWarning,
        )
    editor = Editor(text, root)
    links = {link.name: link for link in wanted.links}
    by_name = {element.attribute("name"): element for element in root.all("link")}
    above = {element.child("child").attribute("link"): element for element in root.all("joint")}
    for link in present.links:
        _edit_link(editor, by_name[link.name], link, links[link.name])
        _edit_placement(editor, above.get(link.name), link, links[link.name])

    joints = {joint.name: joint for joint in wanted.joints}
    by_name = {element.attribute("name"): element for element in root.all("joint")}
    pairs = [
        (old, joints[old.name]) for old in present.joints if old.kind not in ("fixed", "floating")
    ]
    for old, new in pairs:
        if changes := _changes(old, new, {"damping": "damping", "friction": "friction"}):
            if old.name not in by_name:
                raise ArgumentError(
                    f"URDF cannot hold damping or friction for {old.name!r}, which is part of a "
                    "planar joint. Leave that joint out of the fit."
                )
            _put(editor, by_name[old.name], "dynamics", changes)
    _edit_drives(editor, root, pairs)
    return editor.result().encode(encoding, "surrogateescape")


def _check_same_robot(present: Description, wanted: Description, label: str) -> None:
    def near(values: Vector) -> object:
        return np.round(values, 10).tolist()

    def shapes(robot: Description) -> dict[str, object]:
        # The root's joints are left out, since `floating_base=True` adds one.
        return {
            link.name: (
                robot.links[link.parent].name,
                [(j.name, j.kind, near(j.axis)) for j in link.joints],
            )
            if link.parent >= 0
            else None
            for link in robot.links
        }

    ours, theirs = shapes(wanted), shapes(present)
    if differing := [name for name in ours | theirs if ours.get(name, 0) != theirs.get(name, 0)]:
        raise ArgumentError(
            f"The model was not loaded from {label}: they differ in the links {quoted(differing)}."
        )


def _edit_link(editor: Editor, element: Element, old: Link, new: Link) -> None:
    if (old.mass, old.com, old.inertia) == (new.mass, new.com, new.inertia):
        return
    tensor = {name: _number(new.inertia[i][j]) for name, (i, j) in _ENTRIES.items()}
    values = {
        "origin": {"xyz": " ".join(map(_number, new.com))},
        "mass": {"value": _number(new.mass)},
        "inertia": {name: tensor[name] for name in _UPPER},
    }
    if not element.all("inertial"):
        lines = [empty_element(tag, attributes) for tag, attributes in values.items()]
        editor.append(element, nested("<inertial>", lines, "</inertial>"))
    for inertial in element.all("inertial"):
        if old.mass != new.mass or not inertial.all("mass"):
            _put(editor, inertial, "mass", values["mass"])
        frame = values["origin"] if old.com != new.com else {}
        if old.inertia != new.inertia or not inertial.all("inertia"):
            turned = not np.array_equal(np.array(elements.origin(inertial))[:3, :3], np.eye(3))
            if turned:
                # The new tensor is in link axes, which every reader takes the same way.
                by_quaternion = elements.has_quaternion(inertial.child("origin"))
                frame = frame | ({"quat_xyzw": "0 0 0 1"} if by_quaternion else {"rpy": "0 0 0"})
            written = inertial.only("inertia")
            names = [
                name
                for name, (i, j) in _ENTRIES.items()
                if (name in _UPPER or (written and name in written.attributes))
                and (turned or not written or old.inertia[i][j] != new.inertia[i][j])
            ]
            _put(editor, inertial, "inertia", {name: tensor[name] for name in names})
        if frame:
            _put(editor, inertial, "origin", frame)


def _edit_placement(editor: Editor, joint: Element | None, old: Link, new: Link) -> None:
    pose = np.array(new.origin)
    # A stored model's rotations may differ in their last bits.
    differs = np.abs(pose - old.origin) > 1e-10
    if not differs.any():
        return
    if joint is None:
        raise ArgumentError(f"URDF cannot hold an origin for the root link, {old.name!r}.")
    changes = {"xyz": " ".join(map(_number, pose[:3, 3]))} if differs[:3, 3].any() else {}
    if not differs[:3, :3].any():
        _put(editor, joint, "origin", changes)
        return
    changes["rpy"] = " ".join(map(_number, rpy_of(pose)))
    if not any("quat_xyzw" in x.attributes for x in joint.all("origin")):
        _put(editor, joint, "origin", changes)
        return
    for origin in joint.all("origin"):  # a quaternion beside the rpy would contradict it
        kept = {name: x for name, x in origin.attributes.items() if name != "quat_xyzw"}
        editor.replace(origin, [empty_element("origin", kept | changes)])


def _edit_drives(editor: Editor, root: Element, pairs: Iterable[tuple[Joint, Joint]]) -> None:
    stored, lines = root.all(drives.TAG), []
    for old, new in pairs:
        changes = _changes(old, new, {"armature": "armature", "offset": "torque_offset"})
        entries = [d for each in stored for d in each.children if d.attribute("joint") == old.name]
        for entry in entries:
            editor.set(entry, changes)
        if changes and not entries:
            lines.append(empty_element("drive", {"joint": old.name} | changes))
    # A name may have been spelt with references, in an encoding that cannot hold it.
    lines = [line.encode("ascii", "xmlcharrefreplace").decode() for line in lines]
    if lines:
        for element in stored:
            editor.append(element, lines)
        if not stored:
            start = f'<{drives.TAG} version="{drives.VERSION}">'
            editor.append(root, nested(start, lines, f"</{drives.TAG}>"))


def _changes(old: Joint, new: Joint, fields: Mapping[str, str]) -> dict[str, str]:
    return {
        attribute: _number(getattr(new, field))
        for attribute, field in fields.items()
        if getattr(old, field) != getattr(new, field)
    }


def _put(editor: Editor, parent: Element, tag: str, attributes: Mapping[str, str]) -> None:
    """Set attributes of a child, which is added if absent. Repeats of it must keep agreeing."""
    for child in parent.all(tag):
        editor.set(child, attributes)
    if not parent.all(tag):
        editor.append(parent, [empty_element(tag, attributes)])


def _number(value: float) -> str:
    """The shortest text that reads back exactly."""
    return repr(float(value) + 0.0)
