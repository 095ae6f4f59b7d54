"""Poses, velocities, accelerations and Jacobians of joints and frames."""

from typing import Any

import numpy as np

from torchrbd.compat.pinocchio.arrays import Values, cross, lift
from torchrbd.compat.pinocchio.data import Data, call, check_pair, recall
from torchrbd.compat.pinocchio.enums import ReferenceFrame, reference_name
from torchrbd.compat.pinocchio.fields import of_frame
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.vectors import Motion
from torchrbd.errors import ArgumentError, ArgumentTypeError

LOCAL = ReferenceFrame.LOCAL


def forwardKinematics(
    model: Model, data: Data, q: Values, v: Values = None, a: Values = None
) -> None:
    """Update `data.oMi` and `data.liMi`, and with `v` and `a` also `data.v` and `data.a`."""
    if v is None and a is not None:
        raise ArgumentError("forwardKinematics needs v along with a.")
    given = {name: x for name, x in (("v", v), ("a", a)) if x is not None}
    call(model, data, " ".join(["oMi liMi", *given]), q, **given)


def framesForwardKinematics(model: Model, data: Data, q: Values) -> None:
    """`forwardKinematics`, then `updateFramePlacements`."""
    call(model, data, "oMi liMi oMf", q)


def updateFramePlacements(model: Model, data: Data) -> None:
    """Update `data.oMf` from `data.oMi`."""
    check_pair(model, data)
    states = set(data._columns["oMi"].states)
    if len(states) == 1 and None not in states:
        data._columns["oMf"].write(states.pop())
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
    call(model, data, "oMi liMi v J dJ", q, v=v)
    return data._fresh("dJ")


def computeFrameJacobian(
    model: Model, data: Data, q: Values, frame_id: int, reference_frame: ReferenceFrame = LOCAL
) -> Values:
    """A frame's Jacobian `(..., 6, nv)` at `q (..., nq)`, linear rows first."""
    state = call(model, data, "", q)
    frame, reference = model._frame(frame_id), reference_name(reference_frame)
    support = vars(model)["supports"][model._layout.frames[frame].parentJoint]
    data._columns["liMi"].write(state, support)
    if reference != "local":
        data._columns["oMi"].write(state, support)
    if reference == "world_aligned":
        _place(model, data, frame)
    return state.medium.result(of_frame(state, "J", frame, reference))


def computeJointJacobian(model: Model, data: Data, q: Values, joint_id: int) -> Values:
    """A joint's `LOCAL` Jacobian `(..., 6, nv)` at `q`."""
    check_pair(model, data)
    return computeFrameJacobian(model, data, q, model._joint_frame(joint_id))


def getFrameJacobian(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = None
) -> Values:
    """A Jacobian `(..., 6, nv)` as of `computeJointJacobians`.

    Like the other getters of frames, it also takes a joint's id and an `SE3` in that joint.
    """
    frame, offset, reference = _target(model, data, frame_id, rest, reference_frame)
    if offset is None:
        _place(model, data, frame)
    return _jacobian(model, data, frame, offset, reference)


def getJointJacobian(
    model: Model, data: Data, joint_id: int, reference_frame: ReferenceFrame
) -> Values:
    """A joint's Jacobian `(..., 6, nv)`, linear rows first, as of `computeJointJacobians`."""
    return getFrameJacobian(model, data, joint_id, SE3(), reference_frame)


def getFrameJacobianTimeVariation(
    model: Model, data: Data, frame_id: int, reference_frame: ReferenceFrame
) -> Values:
    """The rate of a frame's Jacobian, as of `computeJointJacobiansTimeVariation`."""
    frame, _, reference = _target(model, data, frame_id, (), reference_frame)
    _place(model, data, frame)
    state = data._states.get("dJ")
    if state is None:
        raise ArgumentError("Call computeJointJacobiansTimeVariation first.")
    with state.as_called():
        return state.medium.result(of_frame(state, "dJ", frame, reference))


def getFrameVelocity(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = LOCAL
) -> Motion:
    """A frame's velocity in m/s and rad/s, from `data.v`."""
    return _motion(model, data, "v", *_target(model, data, frame_id, rest, reference_frame))


def getFrameAcceleration(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = LOCAL
) -> Motion:
    """A frame's spatial acceleration in m/s² and rad/s², from `data.a`."""
    return _motion(model, data, "a", *_target(model, data, frame_id, rest, reference_frame))


def getFrameClassicalAcceleration(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = LOCAL
) -> Motion:
    """The spatial acceleration with `ω × v` added to its linear part."""
    target = _target(model, data, frame_id, rest, reference_frame)
    velocity, result = _motion(model, data, "v", *target), _motion(model, data, "a", *target)
    medium, (spin, speed, linear) = lift(velocity.angular, velocity.linear, result.linear)
    return Motion(medium.result(linear + cross(spin, speed)), result.angular)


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


def _place(model: Model, data: Data, frame: int) -> None:
    entry, column = model._layout.frames[frame], data._columns["oMf"]
    state = data._columns["oMi"].states[entry.parentJoint]
    column.write(state, [frame])
    if state is None:
        column[frame] = entry.placement.homogeneous


def _target(
    model: Model, data: Data, index: int, rest: tuple[Any, ...], reference: Any
) -> tuple[int, SE3 | None, str]:
    """A getter's arguments as a frame, any placement in it, and a reference."""
    check_pair(model, data)
    offset = rest[0] if rest and isinstance(rest[0], SE3) else None
    rest = rest if offset is None else rest[1:]
    if len(rest) > 1:
        raise ArgumentTypeError("Expected a frame's id, or a joint's and an SE3, then a reference.")
    frame = model._frame(index) if offset is None else model._joint_frame(index)
    return frame, offset, reference_name(rest[0] if rest else reference)


def _pose(model: Model, data: Data, frame: int, offset: SE3 | None) -> SE3:
    entry = model._layout.frames[frame]
    pose: SE3 = data.oMi[entry.parentJoint] * (entry.placement if offset is None else offset)
    return pose


# Where a getter's fields come from one call, one kernel gives its result. Otherwise it combines
# fields of different calls, as Pinocchio does.


def _motion(
    model: Model, data: Data, field: str, frame: int, offset: SE3 | None, reference: str
) -> Motion:
    entry = model._layout.frames[frame]
    state = data._columns[field].states[entry.parentJoint]
    if state and offset is None and state is data._columns["oMi"].states[entry.parentJoint]:
        with state.as_called():
            return Motion._of(state.medium.result(of_frame(state, field, frame, reference)))
    of_joint = getattr(data, field)[entry.parentJoint]
    motion: Motion = (entry.placement if offset is None else offset).actInv(of_joint)
    if reference != "local":
        pose = _pose(model, data, frame, offset)
        motion = (pose if reference == "world" else SE3(pose.rotation, np.zeros(3))).act(motion)
    return motion


def _jacobian(model: Model, data: Data, frame: int, offset: SE3 | None, reference: str) -> Values:
    state = data._states.get("J")
    if state is None:
        return np.zeros((6, model.nv))
    placed = data._columns["oMi"].states[model._layout.frames[frame].parentJoint]
    with state.as_called():
        if reference == "world" or (offset is None and placed is state):
            return state.medium.result(of_frame(state, "J", frame, reference))
        pose = _pose(model, data, frame, offset)
        if reference == "world_aligned":
            pose = SE3(np.eye(3), pose.translation)
        in_world = state.medium.result(of_frame(state, "J", frame, "world"))
        medium, (change, matrix) = lift(pose.actionInverse, in_world)
        return medium.result(change @ matrix)
