"""A robot with its joints and links in bard's orders, which follow the file."""

import os
from pathlib import Path
from typing import NamedTuple

from torchrbd.api.load import load
from torchrbd.api.toolkit import Model, constants_of, model_of, with_joint_order
from torchrbd.compat.uncovered import not_covered, without_armature
from torchrbd.errors import RobotFileError
from torchrbd.io import markup, xacro
from torchrbd.io.source import fetch
from torchrbd.io.urdf.elements import SEVERAL_AXES


class MissingFileError(RobotFileError, FileNotFoundError):
    """What bard's users catch when a robot's file is absent."""


class Node(NamedTuple):
    """One of bard's frames: its `name`, the `link` that it coincides with, and its joint."""

    name: str
    link: str
    joint: str
    moves: bool
    depth: int


def read_tree(
    path: str | os.PathLike[str], floating_base: bool, base_name: str
) -> tuple[Model, list[Node]]:
    """The robot, and its frames depth-first."""
    try:
        document = fetch(path)
    except RobotFileError as error:
        if os.path.lexists(path):
            raise
        raise MissingFileError(str(error)) from None
    if xacro.is_named_xacro(document) or markup.top_tag(document.text) == "mujoco":
        raise not_covered(f"{Path(path).name}, which is no plain URDF,", "Use torchrbd.load.")
    robot = without_armature(load(path, floating_base=floating_base, mimic=False))
    description = constants_of(robot).description
    elements = markup.parse(document.text, document.label).all("joint")
    for element in elements:
        if (kind := element.attribute("type").strip()) in SEVERAL_AXES:
            raise not_covered(
                f"The {kind} joint {element.attribute('name')!r}",
                "bard has no such joint; torchrbd.load has.",
            )

    links = description.links
    carried = {link.joints[0].name: index for index, link in enumerate(links) if index}
    children: list[list[int]] = [[] for _ in links]
    for element in elements:
        index = carried[element.attribute("name")]
        children[links[index].parent].append(index)

    root = links[0].name
    nodes = [Node(base_name, root, f"{base_name}_joint", False, -1)] if floating_base else []
    nodes.append(Node(root, root, "unnamed_joint", False, 0))
    pending = [(index, 1) for index in reversed(children[0])]
    while pending:
        index, depth = pending.pop()
        name, joint = links[index].name, links[index].joints[0]
        nodes.append(Node(name, name, joint.name, joint.moves, depth))
        pending += [(child, depth + 1) for child in reversed(children[index])]
    return model_of(with_joint_order(description, [n.joint for n in nodes if n.moves])), nodes
