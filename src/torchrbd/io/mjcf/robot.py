"""A compiled model as a description. Links keep MuJoCo's body numbers, so link 0 is the world."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import ArgumentError, RobotFileError, quoted
from torchrbd.io.mjcf.compiler import is_disabled, model_name, names_of
from torchrbd.io.mjcf.equalities import coupled
from torchrbd.io.mjcf.joints import read_joints
from torchrbd.io.numbers import MAX_MAGNITUDE
from torchrbd.model.coordinates import find_convention
from torchrbd.model.description import (
    IDENTITY,
    MAX_LINKS,
    ZERO,
    Description,
    Joint,
    Link,
    Matrix,
    Site,
    Vector,
)
from torchrbd.model.options import unused_name
from torchrbd.model.placements import as_tuples, pose_from_xyzw

# MuJoCo's compiler lets NaN and infinity through.
_NUMBERS = {
    "body": ("body_pos", "body_quat", "body_ipos", "body_iquat", "body_mass", "body_inertia"),
    "joint": ("jnt_pos", "jnt_axis"),
    "site": ("site_pos", "site_quat"),
    "equality": ("eq_data",),
    "model": ("qpos0", "dof_armature", "dof_damping", "dof_frictionloss", "actuator_gear"),
}
_NO_TURN: Vector = (1.0, 0.0, 0.0, 0.0)
Frame = tuple[Vector, Vector]
"""A position, and a quaternion as wxyz."""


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
    joints = coupled(model, read_joints(model, label), mimic, notes)
    notes += _omissions(model)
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
        Site(name, bodies[model.site_bodyid[number]], _pose(*_site_frame(model, number)))
        for number, name in enumerate(names_of(model, "site"))
    )
    gravity = ZERO if is_disabled(model, "GRAVITY") else tuple(model.opt.gravity.tolist())
    return Description(model_name(model), tuple(links), tuple(sites), gravity, convention)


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


def _link(model: Any, body: int, name: str, joints: list[Joint]) -> Link:
    first = model.body_jntadr[body]
    own = tuple(joints[first : first + model.body_jntnum[body]])
    # A free joint's position is the body's whole pose; `pos` and `quat` only give qpos0.
    is_free = any(joint.kind == "floating" for joint in own)
    com, turn = _inertial_frame(model, body)
    axes = np.array(_pose(ZERO, turn))[:3, :3]
    inertia = axes * model.body_inertia[body] @ axes.T
    return Link(
        name,
        int(model.body_parentid[body]) if body else -1,
        IDENTITY if is_free else _pose(*_frame(model.body_pos[body], model.body_quat[body])),
        own,
        float(model.body_mass[body]),
        com,
        as_tuples((inertia + inertia.T) / 2),
    )


def _inertial_frame(model: Any, body: int) -> Frame:
    frame = _frame(model.body_ipos[body], model.body_iquat[body])
    return _as_flagged(model.body_sameframe[body], frame, frame)


def _site_frame(model: Any, site: int) -> Frame:
    frame = _frame(model.site_pos[site], model.site_quat[site])
    inertial = _inertial_frame(model, model.site_bodyid[site])
    return _as_flagged(model.site_sameframe[site], frame, inertial)


def _as_flagged(flag: int, own: Frame, inertial: Frame) -> Frame:
    """MuJoCo flags a frame that nearly coincides with another, and then uses that other one."""
    # In the order of mjtSameFrame: neither, the body's, its inertia's, or only turned as those.
    return (own, (ZERO, _NO_TURN), inertial, (own[0], _NO_TURN), (own[0], inertial[1]))[flag]


def _frame(position: Any, wxyz: Any) -> Frame:
    # As in MuJoCo, a quaternion of length zero is no turn.
    return tuple(position.tolist()), tuple(wxyz.tolist()) if wxyz.any() else _NO_TURN


def _pose(position: Vector, wxyz: Vector) -> Matrix:
    return as_tuples(pose_from_xyzw(position, (*wxyz[1:], wxyz[0])))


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
    position, (w, *vector) = _frame(model.body_pos[top], model.body_quat[top])
    free = Joint(name, "floating", rest=(*position, *vector, w))
    links[top] = replace(links[top], origin=IDENTITY, joints=(free,))


def _omissions(model: Any) -> list[str]:
    """At most one sentence, on what moves the model but is no part of a rigid-body tree.

    Equalities are reported where they are read.
    """
    bodies, joints, tendons = (names_of(model, kind) for kind in ("body", "joint", "tendon"))
    springs = _nonzero(model, "jnt_stiffness", "jnt_stiffnesspoly", size=model.njnt)
    curved = _nonzero(model, "dof_dampingpoly", size=model.nv)
    heavy = _nonzero(model, "tendon_armature", size=model.ntendon)
    mocap = np.flatnonzero(model.body_mocapid >= 0)
    carriers = np.intersect1d(mocap, model.body_rootid[model.jnt_bodyid])
    named = {
        "the tendons {}": tendons,
        "the armature of the tendons {}, which MuJoCo adds to its mass matrix": compress(
            tendons, heavy
        ),
        "the springs (stiffness) of the joints {}": compress(
            joints, springs & (not is_disabled(model, "SPRING", "PASSIVE"))
        ),
        "the nonlinear damping of the joints {}": dict.fromkeys(
            joints[number] for number in model.dof_jntid[curved]
        ),
        "gravity compensation (gravcomp) on the bodies {}": compress(
            bodies, model.body_gravcomp * (not is_disabled(model, "GRAVITY"))
        ),
        "the motion of the mocap bodies {}, which stay at their initial poses": (
            bodies[number] for number in carriers
        ),
        "the plugins of the bodies {}": compress(bodies, model.body_plugin >= 0),
    }
    lists = {phrase: list(names) for phrase, names in named.items()}
    found = [phrase.format(quoted(names)) for phrase, names in lists.items() if names]
    if np.any(getattr(model, "actuator_dampingpoly", 0)):
        found.append("the nonlinear damping of actuators")
    if model.opt.density > 0 or model.opt.viscosity > 0:
        found.append("fluid forces (density and viscosity)")
    if model.nflex:
        found.append("the forces within flexes")
    return [f"Not modelled: {'; '.join(found)}."] if found else []


def _nonzero(model: Any, *fields: str, size: int) -> NDArray[np.bool_]:
    """For each of `size` elements, whether any of the fields that this MuJoCo has is set."""
    columns = [np.zeros(size), *(getattr(model, name) for name in fields if hasattr(model, name))]
    return np.asarray(np.column_stack(columns).any(-1))
