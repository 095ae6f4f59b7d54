"""Poses, velocities, accelerations and Jacobians of joints and frames."""

from typing import Any, NamedTuple

import numpy as np

from torchrbd.api.frame_motion import jacobian_dot
from torchrbd.api.kinematics import jacobian
from torchrbd.compat.pinocchio.arrays import Values, blocks, cross, hat, product
from torchrbd.compat.pinocchio.data import Data, call, check_pair, placed, recall, required
from torchrbd.compat.pinocchio.enums import ReferenceFrame, reference_name
from torchrbd.compat.pinocchio.fields import joint_columns
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.state import State, accelerations, velocities
from torchrbd.compat.pinocchio.vectors import Motion
from torchrbd.errors import ArgumentError, ArgumentTypeError

LOCAL = ReferenceFrame.LOCAL
_IDENTITY, _EYE, _ZERO = np.eye(4), np.eye(3), np.zeros((3, 3))


class Target(NamedTuple):
    """A `placement (4, 4)` in a `joint`, and torchrbd's name for a `reference`."""

    joint: int
    placement: Values
    reference: str


def forwardKinematics(
    model: Model, data: Data, q: Values, v: Values = None, a: Values = None
) -> None:
    """Update `data.oMi` and `data.liMi`, and with `v` and `a` also `data.v` and `data.a`."""
    if v is None and a is not None:
        raise ArgumentError("forwardKinematics needs v along with a.")
    call(model, data, "oMi liMi" + " v" * (v is not None) + " a" * (a is not None), q, v, a)


def framesForwardKinematics(model: Model, data: Data, q: Values) -> None:
    """`forwardKinematics`, then `updateFramePlacements`."""
    data._states["oMf"] = placed(model, call(model, data, "oMi liMi", q))


def updateFramePlacements(model: Model, data: Data) -> None:
    """Update `data.oMf` from `data.oMi`."""
    check_pair(model, data)
    if state := data._column("oMi").only_writer():
        data._states["oMf"] = placed(model, state)
    else:
        for frame in range(model.nframes):
            _place(model, data, frame)


def updateFramePlacement(model: Model, data: Data, frame_id: int) -> SE3:
    """Update one entry of `data.oMf`, and give a copy of it."""
    check_pair(model, data)
    _place(model, data, model._frame(frame_id))
    return SE3(data.oMf[frame_id])


def computeJointJacobians(model: Model, data: Data, q: Values = None) -> Values:
    """`data.J (..., 6, nv)`, every joint's columns in `WORLD`. It enables `getFrameJacobian`."""
    if q is None:
        data._write(recall(model, data, "oMi"), "J")
    else:
        call(model, data, "oMi liMi J", q)
    return data._fresh("J")


def computeJointJacobiansTimeVariation(model: Model, data: Data, q: Values, v: Values) -> Values:
    """`data.dJ`, the rate of `data.J`. It enables `getFrameJacobianTimeVariation`."""
    call(model, data, "oMi liMi v J dJ", q, required("v", v))
    return data._fresh("dJ")


def computeFrameJacobian(
    model: Model, data: Data, q: Values, frame_id: int, reference_frame: ReferenceFrame = LOCAL
) -> Values:
    """A frame's Jacobian `(..., 6, nv)` at `q (..., nq)`, linear rows first."""
    check_pair(model, data)
    target = target_of(model, data, frame_id, (), reference_frame)
    matrix = _computed_jacobian(model, data, q, target)
    if target.reference == "world_aligned":
        _place(model, data, frame_id)
    return matrix


def computeJointJacobian(model: Model, data: Data, q: Values, joint_id: int) -> Values:
    """A joint's `LOCAL` Jacobian `(..., 6, nv)` at `q`."""
    check_pair(model, data)
    return _computed_jacobian(model, data, q, Target(model._joint(joint_id), _IDENTITY, "local"))


def getFrameJacobian(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = None
) -> Values:
    """A Jacobian `(..., 6, nv)` as of `computeJointJacobians`.

    Like the other getters of frames, it also takes a joint's id and an `SE3` in that joint.
    """
    target, state = target_of(model, data, frame_id, rest, reference_frame), data._states.get("J")
    if not (rest and isinstance(rest[0], SE3)):
        _place(model, data, frame_id)
    if state is None:
        return np.zeros((6, model.nv))
    if state.is_batch and state is data._column("oMi").writer(target.joint):
        return state.run(_jacobian, target)
    return seen_from(
        _pose(data, target), state.layout.of_joint(data._read("J"), target.joint), target.reference
    )


def getJointJacobian(
    model: Model, data: Data, joint_id: int, reference_frame: ReferenceFrame
) -> Values:
    """A joint's Jacobian `(..., 6, nv)`, linear rows first, as of `computeJointJacobians`."""
    return getFrameJacobian(model, data, joint_id, SE3(), reference_frame)


def getFrameJacobianTimeVariation(
    model: Model, data: Data, frame_id: int, reference_frame: ReferenceFrame
) -> Values:
    """The rate of a frame's Jacobian, as of `computeJointJacobiansTimeVariation`."""
    target = target_of(model, data, frame_id, (), reference_frame)
    _place(model, data, frame_id)
    return _jacobian_rate(data, target)


def getJointJacobianTimeVariation(
    model: Model, data: Data, joint_id: int, reference_frame: ReferenceFrame
) -> Values:
    """The same for a joint."""
    return _jacobian_rate(data, target_of(model, data, joint_id, (SE3(),), reference_frame))


def frameJacobianTimeVariation(
    model: Model, data: Data, q: Values, v: Values, frame_id: int, reference_frame: ReferenceFrame
) -> Values:
    """`computeJointJacobiansTimeVariation`, then `getFrameJacobianTimeVariation`."""
    computeJointJacobiansTimeVariation(model, data, q, v)
    updateFramePlacements(model, data)
    return getFrameJacobianTimeVariation(model, data, frame_id, reference_frame)


def getFrameVelocity(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = LOCAL
) -> Motion:
    """A frame's velocity in m/s and rad/s, from `data.v`."""
    return _motion(data, "v", target_of(model, data, frame_id, rest, reference_frame))


def getFrameAcceleration(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = LOCAL
) -> Motion:
    """A frame's spatial acceleration in m/s² and rad/s², from `data.a`."""
    return _motion(data, "a", target_of(model, data, frame_id, rest, reference_frame))


def getFrameClassicalAcceleration(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = LOCAL
) -> Motion:
    """The spatial acceleration with `ω × v` added to its linear part."""
    target = target_of(model, data, frame_id, rest, reference_frame)
    velocity, result = _motion(data, "v", target), _motion(data, "a", target)
    return result + Motion(cross(velocity.angular, velocity.linear), np.zeros(3))


def getVelocity(model: Model, data: Data, joint_id: int, reference_frame: Any = LOCAL) -> Motion:
    """A joint's velocity in m/s and rad/s, from `data.v`."""
    return getFrameVelocity(model, data, joint_id, SE3(), reference_frame)


def getAcceleration(
    model: Model, data: Data, joint_id: int, reference_frame: Any = LOCAL
) -> Motion:
    """A joint's spatial acceleration in m/s² and rad/s², from `data.a`."""
    return getFrameAcceleration(model, data, joint_id, SE3(), reference_frame)


def getClassicalAcceleration(
    model: Model, data: Data, joint_id: int, reference_frame: Any = LOCAL
) -> Motion:
    """`getAcceleration` with `ω × v` added to its linear part."""
    return getFrameClassicalAcceleration(model, data, joint_id, SE3(), reference_frame)


def seen_from(pose: SE3, motions: Values, reference: str) -> Values:
    """Columns `(..., 6, n)` of motions at the world's origin, in the `reference` of a `pose`."""
    if reference == "world":
        return motions
    if reference == "local":
        return product(pose.actionInverse, motions)
    return product(blocks(_EYE, -hat(pose.translation), _ZERO, _EYE), motions)


def _place(model: Model, data: Data, index: int) -> None:
    frame, column = model.frames[index], data._column("oMf")
    state, before = data._column("oMi").writer(frame.parentJoint), column.writer(index)
    if state is None:
        column[index] = (data.oMi[frame.parentJoint] * frame.placement)._array
    elif not (before and before.state is state and before.has(index, frame)):
        column.write(placed(model, state), [index])


def target_of(
    model: Model, data: Data, index: int, rest: tuple[Any, ...], reference: Any
) -> Target:
    """A getter's arguments: a frame's id, or a joint's with an `SE3` in `rest`, and a reference."""
    check_pair(model, data)
    offset = rest[0] if rest and isinstance(rest[0], SE3) else None
    rest = rest if offset is None else rest[1:]
    if len(rest) > 1:
        raise ArgumentTypeError("Expected a frame's id, or a joint's and an SE3, then a reference.")
    if offset is None:
        frame = model.frames[model._frame(index)]
        index, offset = frame.parentJoint, frame.placement
    return Target(
        model._joint(index), offset._array, reference_name(rest[0] if rest else reference)
    )


def _pose(data: Data, target: Target) -> SE3:
    return SE3._of(product(data._column("oMi")[target.joint], target.placement))


# For a batch whose fields come from one call, one kernel gives a getter's result. Otherwise it
# combines the fields, as Pinocchio does, so that a script's many frames share their kernels.


def _motion(data: Data, field: str, target: Target) -> Motion:
    (joint, placement, reference), column = target, data._column(field)
    state = column.writer(joint)
    if (
        state
        and state is data._column("oMi").writer(joint)
        and (site := state.site(joint, placement))
    ):
        return Motion._of(state.run(velocities if field == "v" else accelerations, site, reference))
    motion: Motion = SE3._of(placement).actInv(Motion._of(column[joint]))
    if reference != "local":
        pose = _pose(data, target)
        motion = (pose if reference == "world" else SE3(pose.rotation, np.zeros(3))).act(motion)
    return motion


def _computed_jacobian(model: Model, data: Data, q: Values, target: Target) -> Values:
    state, support = call(model, data, "", q), vars(model)["supports"][target.joint]
    for name in ("liMi",) if target.reference == "local" else ("liMi", "oMi"):
        data._column(name).write(state, support)
    return state.run(_jacobian, target)


def _jacobian(s: State, target: Target) -> Values:
    joint, placement, reference = target
    if site := s.site(joint, placement):
        return s.layout.selected(jacobian(s.placed, s.q, site, reference), -1)
    pose = SE3._of(product(s.entry("oMi", joint), placement))
    return seen_from(pose, s.layout.of_joint(s.once(joint_columns), joint), reference)


def _jacobian_rate(data: Data, target: Target) -> Values:
    (joint, placement, reference), s = target, data._states.get("dJ")
    if s is None:
        raise ArgumentError("Call computeJointJacobiansTimeVariation first.")
    if site := s.site(joint, placement):
        return s.run(
            lambda s: s.layout.selected(jacobian_dot(s.placed, s.q, s.v, site, reference), -1)
        )
    body = SE3._of(s.entry("oMi", joint))
    pose, frame = body * SE3._of(placement), body.act(Motion._of(s.entry("v", joint)))
    if reference != "local":  # then the reference does not turn, and the world's does not move
        speed = frame.linear + cross(frame.angular, pose.translation)
        frame = Motion(speed * (reference != "world"), np.zeros(3))
    matrix, rate = (s.layout.of_joint(x, joint) for x in (s.once(joint_columns), data._read("dJ")))
    return seen_from(pose, rate - frame.action @ matrix, reference)
