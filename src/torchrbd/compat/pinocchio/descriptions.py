"""Add a torchrbd robot to a model, with the joints and frames that Pinocchio's readers make."""

from typing import Any

import numpy as np

from torchrbd.api.toolkit import Joint, constants_of, joint_motion
from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.joints import (
    JointModel,
    JointModelComposite,
    JointModelMimic,
    JointModelPlanar,
    joint_along,
)
from torchrbd.compat.pinocchio.parts import Frame
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.uncovered import not_covered

_UNIT_BOUND = 1.01  # Pinocchio's limit on the entries of quaternions and (cos, sin) pairs


def append_robot(model: Any, robot: Robot, root_joint: JointModel | None, root_name: str) -> None:
    """The `robot`'s own floating base, if it was loaded with one, counts as a `root_joint`."""
    description = constants_of(robot).description
    links, is_mjcf = description.links, description.convention == "mujoco"
    model.name, bodies = robot.name, dict[int, int]()
    for k, link in enumerate(links):
        inertia = Inertia(link.mass, link.com, link.inertia)
        above = bodies.get(link.parent, 0)
        carrier, pose = (
            model.frames[above].parentJoint,
            model.frames[above].placement * SE3(link.origin),
        )
        moving = [joint for joint in link.joints if joint.moves]
        if is_mjcf and link.name == "world" and link.parent < 0:
            continue
        is_root = link.parent not in bodies
        if is_root and (root_joint or (moving and not is_mjcf)):
            carrier = model.addJoint(0, root_joint or joint_along("floating", ()), SE3(), root_name)
            above, pose = model.addJointFrame(carrier, 0), SE3()
            moving, root_joint = moving if root_joint else [], None
        elif is_root and not moving and not bodies:
            pose = SE3()  # Pinocchio leaves a fixed MJCF root at the origin
        if moving:
            name, joint, mount, pose = _joint_of(model, moving, is_mjcf, pose)
            carrier = model.addJoint(carrier, joint, mount, name)
            _set_limits(model, model.joints[carrier], moving, is_mjcf)
            above = model.addJointFrame(carrier, above)
        elif not is_root or bodies:
            name = link.joints[0].name if link.joints else f"{link.name}_fixed"
            above = model.addFrame(
                Frame(name, carrier, above, pose, FrameType.FIXED_JOINT, inertia)
            )
            inertia = Inertia.Zero()
        if model.frames[above].type == FrameType.JOINT:
            model.appendBodyToJoint(carrier, inertia, pose)
            inertia = Inertia.Zero()
        bodies[k] = model.addFrame(Frame(link.name, carrier, above, pose, FrameType.BODY, inertia))
        for site in description.sites if is_mjcf else ():
            if site.parent == link.name:
                model.addFrame(
                    Frame(site.name, carrier, bodies[k], pose * SE3(site.pose), FrameType.OP_FRAME)
                )


def _joint_of(
    model: Any, joints: list[Joint], is_mjcf: bool, pose: SE3
) -> tuple[str, JointModel, SE3, SE3]:
    """The name and kind of a link's joint, its placement, and the link's placement in it."""
    if len(joints) > 1 and not is_mjcf:
        return joints[0].name.removesuffix("_x"), JointModelPlanar(), pose, SE3()
    composite, behind = JointModelComposite(), SE3()
    for joint in joints:
        anchor = SE3(np.eye(3), joint.anchor)
        # At its rest position, a hinge or slider leaves the link where the file put it.
        start = SE3(joint_motion(joint, (0.0,)) if joint.nq == 1 else 1)
        composite.addJoint(joint_along(joint.kind, joint.axis), behind * anchor * start)
        behind = anchor.inverse()
    if len(joints) > 1:
        return f"Composite_{joints[0].name}", composite, pose, behind
    (joint,), (own,) = joints, composite.joints
    if joint.mimic:
        if not model.existJointName(leader := joint.mimic.leader):
            raise not_covered(f"The joint {joint.name!r}, which mimics one that comes after it,")
        rule, mimicked = joint.mimic, model.joints[model.getJointId(leader)]
        if isinstance(mimicked, JointModelMimic):
            rule = rule.through(type(rule)("", mimicked.scaling, mimicked.offset))
            mimicked = model.joints[mimicked._leader]
        own = JointModelMimic(own, mimicked, rule.multiplier, rule.offset)
    return joint.name, own, pose * composite.jointPlacements[0], behind


def _set_limits(model: Any, own: JointModel, joints: list[Joint], is_mjcf: bool) -> None:
    q, v = slice(own.idx_q, own.idx_q + own.nq), slice(own.idx_v, own.idx_v + own.nv)
    if not own.nv:
        return
    widths = [joint.nq for joint in joints] if is_mjcf else [own.nq]
    for name, bound in (("lower", -_UNIT_BOUND), ("upper", _UNIT_BOUND)):
        limits = np.repeat([getattr(joint, name) for joint in joints[: len(widths)]], widths)
        # Pinocchio bounds an MJCF's free joint like a quaternion, in its position too.
        kept = np.array(own.hasConfigurationLimit) & (not is_mjcf or joints[0].kind != "floating")
        getattr(model, f"{name}PositionLimit")[q] = np.where(kept, limits, bound)
    fields = {
        "velocityLimit": "velocity",
        "effortLimit": "effort",
        "damping": "damping",
        "friction": "friction",
    }
    for name, field in (fields | ({"armature": "armature"} if is_mjcf else {})).items():
        getattr(model, name)[v] = [
            getattr(joint, field) for joint in joints for _ in range(joint.nv)
        ]
