"""From a URDF to a model."""

import os
from typing import Any

from torchrbd.api.load import load
from torchrbd.api.toolkit import constants_of
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.parts import JointModelFreeFlyer
from torchrbd.compat.uncovered import not_covered, without_armature


def buildModelFromUrdf(
    urdf_filename: str | os.PathLike[str],
    root_joint: Any = None,
    root_joint_name: Any = "root_joint",
    mimic: bool = False,
) -> Model:
    """Load a URDF. A `JointModelFreeFlyer()` sets its root free; `mimic` couples mimic joints."""
    # Pinocchio's overloads let `mimic` follow any of the arguments.
    if isinstance(root_joint, bool):
        root_joint, mimic = None, root_joint
    if isinstance(root_joint_name, bool):
        root_joint_name, mimic = "root_joint", root_joint_name
    if any(isinstance(x, Model) for x in (root_joint, root_joint_name, mimic)):
        raise not_covered("Appending a file to a model")
    if not isinstance(root_joint, JointModelFreeFlyer | None):
        raise not_covered(f"The root joint {root_joint!r}", "JointModelFreeFlyer() is.")
    robot = load(urdf_filename, floating_base=True if root_joint else None, mimic=mimic)
    if robot.convention != "pinocchio":
        raise not_covered("MJCF", "Use torchrbd.load.")
    if root_joint and not constants_of(robot).description.links[0].joints:
        raise not_covered("A root joint above the file's own floating joint", "Leave it out.")
    return Model(without_armature(robot), root_joint_name)


def buildModelFromXML(
    urdf_xml_stream: str,
    root_joint: Any = None,
    root_joint_name: Any = "root_joint",
    mimic: bool = False,
) -> Model:
    """`buildModelFromUrdf` for the text of a file."""
    return buildModelFromUrdf(urdf_xml_stream, root_joint, root_joint_name, mimic)
