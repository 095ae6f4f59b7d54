"""From the user's files to robots that every peer can read."""

import xml.etree.ElementTree as ET
from pathlib import Path

import paper
import pinocchio

import torchrbd as rbd
from suite.problem import Robot
from torchrbd.cli.options import deepest_link
from torchrbd.errors import suggest


class BadRobot(Exception):
    pass


def files_in(paths):
    """The paths, with each folder replaced by its URDF files; the paper's come in its order."""
    files, order = [], {name: place for place, name in enumerate(paper.ROBOTS)}
    for path in map(Path, paths):
        if not path.exists():
            raise BadRobot(f"{path} does not exist.")
        found = sorted(path.glob("*.urdf")) if path.is_dir() else [path]
        if not found or found[0].suffix.lower() != ".urdf":
            raise BadRobot(f"{path} is neither a .urdf file nor a folder with one.")
        files += found
    names = [file.stem for file in files]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise BadRobot(f"More than one robot is called {min(repeated)}.")
    return sorted(files, key=lambda file: order.get(file.stem, len(order)))


def describe(file, folder, floating=None, frame=None):
    """The robot in `file`, with a plain copy in `folder`. The paper's robots have its defaults."""
    name = file.stem
    if floating is None:
        floating = name in paper.ROBOTS and paper.floats(name)
    model = rbd.load(file, floating_base=floating or None, mimic=False)
    if model.floating_base != floating or model.nv != len(model.joint_names) + 6 * floating:
        raise BadRobot(
            f"{file} has a floating or planar joint, which most peers cannot read. "
            "Remove it, and pass --floating-base."
        )
    frame = frame or paper.ROBOTS.get(name) or deepest_link(model)
    if frame not in model.link_names:
        raise BadRobot(f"{file} has no link {frame!r}. {suggest(frame, model.link_names)}")
    tree, copy = _plain(ET.parse(file)), folder / f"{name}.urdf"
    tree.write(copy)
    try:
        reference = pinocchio.buildModelFromUrdf(str(copy))
    except (ValueError, RuntimeError):
        raise BadRobot(f"Pinocchio, which checks every answer, cannot load {file}.") from None
    target = reference.frames[reference.getFrameId(frame, pinocchio.BODY)]
    chain = [reference.names[joint] for joint in reference.supports[target.parentJoint]][1:]
    if not chain:
        raise BadRobot(f"No joint of {file} moves {frame!r}; choose another with --frame.")
    links = [link.get("name") for link in tree.findall("link")]
    parents, children = (
        {end.get("link") for end in tree.findall(f"joint/{side}")} for side in ("parent", "child")
    )
    return Robot(
        name=name,
        path=str(copy),
        floating=floating,
        frame=frame,
        joints=model.joint_names,
        chain=chain,
        offset=target.placement.homogeneous,
        root=next(link for link in links if link not in children),
        leaves=[link for link in links if link not in parents],
    )


def _plain(tree):
    """Without meshes, which some peers insist on loading, and what only some of them model."""
    kept = {"link": ("inertial",), "joint": ("parent", "child", "origin", "axis", "limit")}
    for element in list(tree.getroot()):
        if element.tag not in kept:
            tree.getroot().remove(element)
        else:
            element[:] = [child for child in element if child.tag in kept[element.tag]]
    for placed in (*tree.findall("joint"), *tree.findall("link/inertial")):
        if placed.find("origin") is None:  # ADAM does not know the default
            ET.SubElement(placed, "origin")
        origin = placed.find("origin")
        origin.attrib = {"xyz": "0 0 0", "rpy": "0 0 0", **origin.attrib}
    return tree
