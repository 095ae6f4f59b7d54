"""A compiled model as a description. Links keep MuJoCo's body numbers, so link 0 is the world."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchrbd.errors import ArgumentError, RobotFileError, quoted
from torchrbd.io.mjcf.compiler import is_disabled, model_name, names_of
from torchrbd.io.mjcf.equalities import read_equalities
from torchrbd.io.mjcf.forces import read_actuators, read_tendons
from torchrbd.io.mjcf.frames import frame_of, inertial_frame, place_of
from torchrbd.io.mjcf.joints import read_joints
from torchrbd.io.mjcf.omissions import find_omissions
from torchrbd.io.numbers import MAX_MAGNITUDE
from torchrbd.model.coordinates import find_convention
from torchrbd.model.description import (
    IDENTITY,
    MAX_LINKS,
    ZERO,
    Description,
    Joint,
    Link,
    Omission,
    Site,
)
from torchrbd.model.options import unused_name
from torchrbd.model.placements import as_tuples

# MuJoCo's compiler lets NaN and infinity through.
_NUMBERS = {
    "body": tuple(
        f"body_{x}" for x in ("pos", "quat", "ipos", "iquat", "mass", "inertia", "gravcomp")
    ),
    "joint": ("jnt_pos", "jnt_axis", "jnt_stiffness"),
    "site": ("site_pos", "site_quat"),
    "equality": ("eq_data",),
    "model": ("qpos0", "dof_armature", "dof_damping", "dof_frictionloss", "actuator_gear"),
    "tendon": ("tendon_stiffness", "tendon_damping", "tendon_lengthspring"),
    "actuator": ("actuator_gainprm", "actuator_biasprm"),
}
_RANGES = ("jnt_actfrcrange", "tendon_range", "actuator_ctrlrange", "actuator_forcerange")


def read(
    model: Any, label: str, convention: str, mimic: bool, floating: bool, notes: list[str]
) -> Description:
    """The robot in an `MjModel`, set free if `floating`. What is left out is added to `notes`."""
    if model.nbody > MAX_LINKS:
        raise RobotFileError(
            f"{label}: {model.nbody:,} bodies are more than the limit of {MAX_LINKS:,}."
        )
    if model.nbody == 1:
        raise RobotFileError(f"{label}: the model is empty: expected at least one <body>.")
    _check_numbers(model, label)
    omissions: list[Omission] = []
    joints, loops = read_equalities(model, read_joints(model, label), mimic, omissions)
    tendons = read_tendons(model)
    omissions += find_omissions(model, tendons, loops)
    if omissions:
        notes.append(f"Not modelled: {'; '.join(omission.what for omission in omissions)}.")
    armed = [joint.name for joint in joints if joint.kind == "floating" and joint.armature]
    if armed and not find_convention(convention).linear_in_world:
        notes.append(
            f"The armature of the free joints {quoted(armed)} multiplies this convention's "
            "linear acceleration, which differs from MuJoCo's while the body turns."
        )
    bodies = names_of(model, "body")
    links = [_link(model, number, name, joints) for number, name in enumerate(bodies)]
    if floating:
        _set_free(model, links, label)
    sites = (
        Site(name, bodies[model.site_bodyid[number]], place_of(model, "site", number))
        for number, name in enumerate(names_of(model, "site"))
    )
    gravity = ZERO if is_disabled(model, "GRAVITY") else tuple(model.opt.gravity.tolist())
    return Description(
        model_name(model),
        tuple(links),
        tuple(sites),
        gravity,
        convention,
        loops=loops,
        tendons=tendons,
        actuators=read_actuators(model),
        actuation=not is_disabled(model, "ACTUATION"),
        omissions=tuple(omissions),
    )


def _check_numbers(model: Any, label: str) -> None:
    for kind, fields in _NUMBERS.items():
        for field in fields:
            if len(bad := np.argwhere(~(np.abs(getattr(model, field)) <= MAX_MAGNITUDE))):
                owner = "" if kind == "model" else f" of {names_of(model, kind)[bad[0, 0]]!r}"
                raise RobotFileError(
                    f"{label}: {field}{owner} must be finite and within ±{MAX_MAGNITUDE:g}."
                )
    if not np.isfinite(model.opt.gravity).all() or np.isnan(model.jnt_range).any():
        raise RobotFileError(f"{label}: gravity must be finite, and no joint's range may be NaN.")
    for field in (*_RANGES, "qpos_spring", "wrap_prm"):
        if np.isnan(getattr(model, field)).any():
            raise RobotFileError(f"{label}: {field} holds NaN.")


def _link(model: Any, body: int, name: str, joints: list[Joint]) -> Link:
    first = model.body_jntadr[body]
    own = tuple(joints[first : first + model.body_jntnum[body]])
    # A free joint's position is the body's whole pose; `pos` and `quat` only give qpos0.
    is_free = any(joint.kind == "floating" for joint in own)
    axes = np.array(place_of(model, "body", body))[:3, :3]
    inertia = axes * model.body_inertia[body] @ axes.T
    return Link(
        name,
        int(model.body_parentid[body]) if body else -1,
        IDENTITY if is_free else place_of(model, "xbody", body),
        own,
        float(model.body_mass[body]),
        inertial_frame(model, body)[0],
        as_tuples((inertia + inertia.T) / 2),
        float(model.body_gravcomp[body]) * _compensates_gravity(model),
    )


def _set_free(model: Any, links: list[Link], label: str) -> None:
    """Do what a <freejoint/> in the robot's top body would. The scenery stays where it is."""
    joints = [joint for link in links for joint in link.joints]
    if joints and joints[0].kind == "floating":
        return
    jointed = dict.fromkeys(model.body_rootid[model.jnt_bodyid].tolist())
    tops = [top for top in jointed if not any(j.kind == "floating" for j in links[top].joints)]
    tops = tops or [body for body, link in enumerate(links) if link.parent == 0]
    if len(tops) > 1 or links[tops[0]].joints:
        raise ArgumentError(
            f"{label}: floating_base=True needs one robot whose top body has no joints, and here "
            f"{quoted(links[top].name for top in tops)} "
            f"{'could each be meant' if len(tops) > 1 else 'has some'}. "
            "Put a <freejoint/> in the body that should float."
        )
    top, name = tops[0], unused_name("root_joint", {joint.name for joint in joints})
    position, (w, *vector) = frame_of(model.body_pos[top], model.body_quat[top])
    free = Joint(name, "floating", rest=(*position, *vector, w))
    links[top] = replace(links[top], origin=IDENTITY, joints=(free,))


def _compensates_gravity(model: Any) -> bool:
    """MuJoCo drops every passive force once both springs and dampers are switched off."""
    neither = is_disabled(model, "SPRING") and is_disabled(model, "DAMPER")
    return not (neither or is_disabled(model, "PASSIVE"))
