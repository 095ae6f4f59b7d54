"""From a file to a model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.io import RobotSource, read
from torchrbd.model import options
from torchrbd.model.coordinates import find_convention
from torchrbd.model.model import Model, model_of


def load(
    source: RobotSource,
    *,
    floating_base: bool | None = None,
    convention: str | None = None,
    joint_order: Iterable[str] | None = None,
    locked_joints: Mapping[str, Any] | None = None,
    mimic: bool | None = None,
    xacro_args: Mapping[str, Any] | None = None,
) -> Model:
    """Load a robot.

    Args:
        source: URDF, MJCF or xacro as a path or as text, a `mujoco.MjModel` or `MjSpec`, a module
            of `robot_descriptions`, or the name of a built-in robot.
        floating_base: True sets the root link free and False welds it. None follows the file.
        convention: `"pinocchio"`, `"mujoco"`, `"isaaclab3"` or `"isaaclab2"`: the layout of every
            input and output. The default is the one native to the file's format.
        joint_order: All the independent joints, in the order wanted in `q` and `v`.
        locked_joints: Positions, in rad or m, at which to hold some joints still.
        mimic: Whether a URDF's mimic joints, or an MJCF's linear joint equalities, share their
            leader's coordinate. None is True for URDF and False for MJCF.
        xacro_args: The values of xacro arguments. Expansion runs code in the file, and happens
            only if this is given, even as `{}`, or the file's name ends in `.xacro`.
    """
    for name, flag in (("floating_base", floating_base), ("mimic", mimic)):
        if flag is not None and not isinstance(flag, (bool, np.bool_)):
            raise ArgumentTypeError(f"{name} must be True, False or None, not {flag!r}.")
    needs_order = convention is not None and find_convention(convention).needs_joint_order
    if needs_order and joint_order is None:
        raise ArgumentError(
            f"convention={convention!r} needs joint_order, since the simulator's order depends on "
            "its settings. Pass the articulation's joint_names."
        )
    description = read(
        source,
        convention=convention,
        mimic=None if mimic is None else bool(mimic),
        floating_base=None if floating_base is None else bool(floating_base),
        xacro_args=xacro_args,
    )
    if locked_joints is not None:
        description = options.with_locked_joints(description, locked_joints)
    if joint_order is not None:
        description = options.with_joint_order(description, joint_order)
    return model_of(description)
