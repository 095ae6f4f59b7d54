"""Choose the reader for a source, and apply the checks that all formats share."""

from dataclasses import replace

from torchrbd import robots
from torchrbd.errors import RobotFileError
from torchrbd.io import doubts, markup, urdf
from torchrbd.io.source import RobotSource, fetch
from torchrbd.model.description import Description, Joint


def read(
    source: RobotSource, *, convention: str | None = None, mimic: bool | None = None
) -> Description:
    """Read a robot from a path, from XML as text or bytes, or by a built-in robot's name.

    `convention` is recorded unchecked, and selects the default joint order. `mimic=False` makes
    every joint independent. Whatever is doubtful in the file goes into one `ModelWarning`.
    """
    document = fetch(source)
    if document.path and document.path.suffix.lower() == ".xacro":
        raise RobotFileError(f"{document.label}: this is a xacro file. {markup.EXPAND_XACRO}")
    root = markup.parse(document.text, document.label)
    if root.tag == "mujoco":
        raise root.error("this is an MJCF file, and only URDF can be read.")
    if root.tag != "robot":
        raise root.error(f"expected a URDF, whose top element is <robot>, not <{root.tag}>.")

    notes: list[str] = []
    description = urdf.read(root, convention or "pinocchio", mimic is not False, notes)
    doubts.warn(document.label, doubts.about_inertias(description.links) + notes)
    if isinstance(source, str) and source in robots.FLOATING:
        return _with_floating_base(description)
    return description


def _with_floating_base(description: Description) -> Description:
    root, *others = description.links
    root = replace(root, joints=(Joint("root_joint", "floating"),))
    return replace(description, links=(root, *others))
