"""From robots' files to models."""

import os
from typing import Any

import numpy as np

from torchrbd.api.load import load
from torchrbd.api.toolkit import constants_of
from torchrbd.compat.pinocchio.arrays import completed
from torchrbd.compat.pinocchio.configuration import neutral
from torchrbd.compat.pinocchio.descriptions import append_robot
from torchrbd.compat.pinocchio.enums import GeometryType
from torchrbd.compat.pinocchio.geometry import GeometryModel, buildGeomFromUrdf
from torchrbd.compat.pinocchio.joints import JointModel
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.parts import StdVec
from torchrbd.compat.uncovered import not_covered
from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.io import markup, numbers
from torchrbd.io.mjcf.compiler import compile_document, names_of
from torchrbd.io.source import fetch
from torchrbd.io.srdf import read_srdf

_BOTH = (GeometryType.COLLISION, GeometryType.VISUAL)


def buildModelFromUrdf(
    urdf_filename: str | os.PathLike[str],
    root_joint: Any = None,
    root_joint_name: Any = "root_joint",
    mimic: bool = False,
) -> Model:
    """Load a URDF, below a `root_joint` such as `JointModelFreeFlyer()`; `mimic` couples joints.

    As in Pinocchio's overloads, `mimic` or an empty `Model` to fill may follow any argument.
    """
    given = [x for x in (root_joint, root_joint_name, mimic) if x is not None]
    joint = next((x for x in given if isinstance(x, JointModel)), None)
    name = next((x for x in given if isinstance(x, str)), "root_joint")
    model = next((x for x in given if isinstance(x, Model)), Model())
    mimic = any(x is True for x in given)
    if isinstance(root_joint, str) or not all(
        isinstance(x, (JointModel, str, Model, bool)) for x in given
    ):
        raise ArgumentTypeError(f"The root joint must be a JointModel, not {root_joint!r}.")
    if model.nframes > 1:
        raise not_covered("Appending a file to a model that is not empty")
    robot = load(urdf_filename, mimic=mimic)
    if robot.convention != "pinocchio":
        raise not_covered("MJCF in buildModelFromUrdf", "Use buildModelFromMJCF.")
    append_robot(model, robot, joint, name)
    return model


def buildModelFromXML(
    urdf_xml_stream: str,
    root_joint: Any = None,
    root_joint_name: Any = "root_joint",
    mimic: bool = False,
) -> Model:
    """`buildModelFromUrdf` for the text of a file."""
    return buildModelFromUrdf(urdf_xml_stream, root_joint, root_joint_name, mimic)


def buildModelFromMJCF(
    mjcf_filename: str | os.PathLike[str],
    root_joint: JointModel | None = None,
    root_joint_name: str = "root_joint",
) -> Model:
    """Load an MJCF's tree, with its keyframes as `referenceConfigurations`. It needs MuJoCo."""
    robot, model = load(mjcf_filename), Model()
    if robot.convention != "mujoco":
        raise ArgumentError(f"{mjcf_filename} is no MJCF. Use buildModelFromUrdf.")
    append_robot(model, robot, root_joint, root_joint_name)
    engine, order = compile_document(fetch(mjcf_filename)), np.arange(robot.nq)
    for slot in (coordinates := constants_of(robot).coordinates).slots.values():
        if slot.joint.nq > 1:
            order[slot.q + slot.joint.nq - 4 :][:4] = coordinates.quaternion(slot)
    root, keys = (
        neutral(model)[: model.nq - robot.nq],
        zip(names_of(engine, "key"), engine.key_qpos, strict=True),
    )
    for name, q in (*keys, ("qpos0", engine.qpos0)):
        model.referenceConfigurations[name] = np.concatenate([root, q[order]])
    return model


def buildModelsFromUrdf(
    filename: Any,
    package_dirs: Any = None,
    root_joint: JointModel | None = None,
    *rest: Any,
    root_joint_name: str = "root_joint",
    verbose: bool = False,
    meshLoader: Any = None,
    geometry_types: Any = None,
    mimic: bool = False,
) -> tuple[Any, ...]:
    """A model, and its collision and visual `GeometryModel`s or those of `geometry_types`."""
    if rest and isinstance(rest[0], str):
        root_joint_name, rest = rest[0], rest[1:]
    _, _, geometry_types, mimic = completed(rest, verbose, meshLoader, geometry_types, mimic)
    model = buildModelFromUrdf(filename, root_joint, root_joint_name, mimic)
    return _with_geometry(model, filename, geometry_types, package_dirs)


def buildModelsFromMJCF(
    filename: Any,
    root_joint: JointModel | None = None,
    root_joint_name: str = "root_joint",
    *,
    verbose: bool = False,
    meshLoader: Any = None,
    geometry_types: Any = None,
) -> tuple[Any, ...]:
    """The same for an MJCF. Its equality constraints are not read."""
    return _with_geometry(
        buildModelFromMJCF(filename, root_joint, root_joint_name), filename, geometry_types, None
    )


def loadReferenceConfigurations(model: Model, srdf_filename: Any, verbose: bool = False) -> None:
    """Put an SRDF's `<group_state>`s into `model.referenceConfigurations`."""
    document = fetch(srdf_filename)
    for state in markup.parse(document.text, document.label).all("group_state"):
        q = neutral(model)
        for element in state.all("joint"):
            if model.existJointName(name := element.attribute("name")):
                joint, count = (
                    model.joints[model.getJointId(name)],
                    len(element.attribute("value").split()),
                )
                value = np.array(numbers.vector(element, "value", (0.0,) * count))
                if (count, joint.nq) == (1, 2):
                    value = np.r_[np.cos(value), np.sin(value)]
                if len(value) == joint.nq:
                    q[joint.idx_q :][: joint.nq] = value
                elif joint.nq:
                    raise element.error(f"{name!r} takes {joint.nq} numbers, not {count}.")
        model.referenceConfigurations[state.attribute("name")] = q


def removeCollisionPairs(
    model: Model, geom_model: GeometryModel, srdf_filename: Any, verbose: bool = False
) -> None:
    """Leave out the pairs of links that an SRDF disables."""
    rules = read_srdf(srdf_filename, [frame.name for frame in model.frames], [])
    links = [model.frames[x.parentFrame].name for x in geom_model.geometryObjects]
    kept = (x for x in geom_model.collisionPairs if rules.allow(links[x.first], links[x.second]))
    geom_model.collisionPairs = StdVec(kept)


def _with_geometry(model: Model, source: Any, kinds: Any, folders: Any) -> tuple[Any, ...]:
    kinds = _BOTH if kinds is None else [kinds] if isinstance(kinds, GeometryType) else kinds
    return model, *(buildGeomFromUrdf(model, source, kind, package_dirs=folders) for kind in kinds)
