"""A compiled model's joints, with what its actuators add to them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from torchrbd.errors import RobotFileError
from torchrbd.io.mjcf.compiler import is_disabled, names_of
from torchrbd.io.mjcf.forces import actuators_on, address, bounds, from_actuators
from torchrbd.model.description import UNLIMITED, Joint, JointKind
from torchrbd.model.placements import unit

# In the order of mjtJoint.
_KINDS: tuple[JointKind, ...] = ("floating", "ball", "prismatic", "revolute")


def read_joints(model: Any, label: str) -> list[Joint]:
    """One joint for each of MuJoCo's, in its order."""
    rotor, drag = (from_actuators(model, f"actuator_{x}", "joint") for x in ("armature", "damping"))
    per_axis = {
        "armature": model.dof_armature + rotor[model.dof_jntid],
        "damping": model.dof_damping + drag[model.dof_jntid],
        "friction": model.dof_frictionloss.copy(),
    }
    per_axis["damping"] *= not is_disabled(model, "DAMPER", "PASSIVE")
    per_axis["friction"] *= not is_disabled(model, "FRICTIONLOSS", "CONSTRAINT")
    efforts, joints = _efforts(model), []
    for number, name in enumerate(names_of(model, "joint")):
        joint, start = _motion(model, number, name), model.jnt_dofadr[number]
        shared: dict[str, Any] = {}
        for quantity, values in per_axis.items():
            shared[quantity], *others = values[start : start + joint.nv].tolist()
            if any(other != shared[quantity] for other in others):
                raise RobotFileError(
                    f"{label}: the axes of joint {name!r} differ in {quantity}. Load it with one "
                    f"value for all, and then call model.replace({quantity}=...)."
                )
        effort = efforts[number] if joint.nv == 1 else math.inf
        joints.append(replace(_with_forces(model, number, joint), effort=effort, **shared))
    return joints


def _motion(model: Any, number: int, name: str) -> Joint:
    kind, start = _KINDS[model.jnt_type[number]], model.jnt_qposadr[number]
    if kind == "floating":
        x, y, z, w, *vector = model.qpos0[start : start + 7].tolist()
        return Joint(name, kind, rest=(x, y, z, *vector, w))
    anchor = tuple(model.jnt_pos[number].tolist())
    if kind == "ball":
        return Joint(name, kind, anchor=anchor)
    axis, rest = unit(tuple(model.jnt_axis[number].tolist())), (float(model.qpos0[start]),)
    limited = model.jnt_limited[number]
    lower, upper = model.jnt_range[number].tolist() if limited else (-math.inf, math.inf)
    return Joint(name, kind, axis, anchor, rest, lower, upper)


def _with_forces(model: Any, number: int, joint: Joint) -> Joint:
    start = model.jnt_qposadr[number]
    rest = model.qpos_spring[start : start + joint.nq].tolist()
    return replace(
        joint,
        stiffness=float(model.jnt_stiffness[number])
        * (not is_disabled(model, "SPRING", "PASSIVE")),
        spring_rest=(*rest[:-4], *rest[-3:], rest[-4]) if joint.nq > 1 else tuple(rest),
        force_range=bounds(model, "jnt_actfrc", number) if joint.nv == 1 else UNLIMITED,
        actuators_compensate=bool(model.jnt_actgravcomp[number]),
    )


def _efforts(model: Any) -> list[float]:
    """The most that each joint's own limit, and the actuators directly on it, allow."""
    totals: dict[int, float] = {}
    for actuator, joint, gear in actuators_on(model, "joint"):
        if gear:
            totals[joint] = totals.get(joint, 0.0) + abs(gear) * _peak_force(model, actuator)
    own = np.where(model.jnt_actfrclimited, np.abs(model.jnt_actfrcrange).max(-1), np.inf)
    return [float(min(limit, totals.get(joint, math.inf))) for joint, limit in enumerate(own)]


def _peak_force(model: Any, actuator: int) -> float:
    peak = math.inf
    if model.actuator_forcelimited[actuator]:
        peak = np.abs(model.actuator_forcerange[actuator]).max()
    # A plain motor, whose three types are all zero, gives its gain times its control.
    types = (model.actuator_dyntype, model.actuator_gaintype, model.actuator_biastype)
    if any(kind[actuator] for kind in types) or model.actuator_plugin[actuator] >= 0:
        return peak
    control = address(model, "ctrl", actuator)
    if model.actuator_ctrllimited[control] and not is_disabled(model, "CLAMPCTRL"):
        forces = model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[control]
        peak = min(peak, np.abs(forces).max())
    return peak
