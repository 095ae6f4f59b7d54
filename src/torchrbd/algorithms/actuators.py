"""Actuators, in the order of MuJoCo's steps.

    x = (1, length, speed)                  of the joint, tendon or site, times the gear
    force = gain · x * control + bias · x   with the control within its range
    τ = Jᵀ force

The forces on one tendon are scaled together into its range. Then each is clamped to its own, and
last each joint's sum, with its gravity compensation, to the joint's.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.relative_motion import Pairs, RelativeMotion
from torchrbd.algorithms.springs import compensated_by_actuators, gravity_compensation
from torchrbd.algorithms.tendons import AxisJacobian, Tendons, joint_as_tendon, on_columns
from torchrbd.model.constants import ModelConstants
from torchrbd.model.description import UNLIMITED, Joint, Tendon
from torchrbd.model.placements import joint_motion
from torchrbd.model.tables import Tables
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import dot
from torchrbd.spatial.lie import log_rotation
from torchrbd.spatial.vectors import rotate

Floats = NDArray[np.float64]


def actuator_torque(data: KinematicsCache, v: Tensor, control: Tensor) -> Tensor:
    """The generalised forces `(nv, B)` under `control (actuators, B)`."""
    actuators = Actuators(data, v)
    return actuators.torque(actuators.forces(control))


class Actuators:
    """The actuators at a state: their `length` and `speed (actuators, B)`, and `jacobian`."""

    def __init__(self, data: KinematicsCache, v: Tensor) -> None:
        self._data, self._layout = data, data.tree.table(_layout, data.model.constants)
        self.length, self.jacobian = self._on_tendons()
        if self._layout.frames:
            length, others = self._on_frames()
            self.length, self.jacobian = self.length + length, self.jacobian.plus(others)
        self.speed = self.jacobian.speeds(v)

    def forces(self, control: Tensor) -> Tensor:
        """Each actuator's force `(actuators, B)`, before its gear."""
        model, tables = self._data.model, self._data.tables
        if not model.constants.description.actuation:
            return tables.zeros(len(control))
        return clamped(tables, self._shared_out(self._wanted(control)), self._layout.force_ranges)

    def damping(self, control: Tensor) -> Tensor:
        """The rate `(actuators, B)` at which each force falls with its speed.

        It is zero where the force is clamped: by its own range, its tendon's or its joint's.
        """
        model, tables, layout = self._data.model, self._data.tables, self._layout
        if not model.constants.description.actuation:
            return tables.zeros(len(control))
        wanted, J = self._wanted(control), self.jacobian
        shared = self._shared_out(wanted)
        forces = clamped(tables, shared, layout.force_ranges)
        is_free = _is_inside(tables, forces, layout.force_ranges)
        if np.isfinite(layout.tendon_ranges).any():
            # The sum of the forces, formed so that rounding cannot move it off its bound.
            total = clamped(tables, self._on_each_tendon(wanted), layout.tendon_ranges)
            total = total + self._on_each_tendon(forces - shared)
            is_free = is_free & _is_inside(tables, total, layout.tendon_ranges)
        if np.isfinite(layout.axis_ranges).any():
            own = np.flatnonzero(layout.on_joint[J.rows])
            torques = tables.take(self._on_axes(forces), J.axes[own])
            ranges = np.full((len(forces), 2), UNLIMITED)
            ranges[J.rows[own]] = layout.axis_ranges[J.axes[own]]
            total = tables.add_up(torques, J.rows[own], len(forces))
            is_free = is_free & _is_inside(tables, total, ranges)
        control = clamped(tables, control, model.constants.limits["control_range"])
        rate = (
            model.parameter("actuator_gain")[:, 2] * control
            + model.parameter("actuator_bias")[:, 2]
        )
        return torch.where(is_free, -rate, 0.0)

    def torque(self, forces: Tensor) -> Tensor:
        """The generalised forces `(nv, B)`."""
        data = self._data
        if not (data.model.constants.description.actuation and len(forces)):
            return on_columns(data, self.jacobian.on_axes(forces))
        per_axis = clamped(data.tables, self._on_axes(forces), self._layout.axis_ranges)
        return on_columns(data, per_axis)

    def _wanted(self, control: Tensor) -> Tensor:
        """The forces before any of their ranges."""
        model, tables, layout = self._data.model, self._data.tables, self._layout
        control = clamped(tables, control, model.constants.limits["control_range"])
        if layout.periods.any():
            turns = (control - self.length) * tables.constant(
                1 / np.where(layout.periods, layout.periods, np.inf)
            )
            control = control - tables.constant(layout.periods) * (turns + 0.5).floor()
        gain, bias = (self._affine(model.parameter(x)) for x in ("actuator_gain", "actuator_bias"))
        return gain * control + bias

    def _on_axes(self, forces: Tensor) -> Tensor:
        """The sum on each axis, with its gravity compensation, before its range."""
        data, compensated = self._data, self._data.tree.table(compensated_by_actuators)
        per_axis = self.jacobian.on_axes(forces)
        if not compensated.any():
            return per_axis
        held = torch.where(data.tables.constant(compensated), gravity_compensation(data), 0.0)
        return per_axis + held

    def _on_each_tendon(self, forces: Tensor) -> Tensor:
        """For each actuator, the sum of the forces on its tendon."""
        tables, layout = self._data.tables, self._layout
        sums = tables.add_up(forces, layout.targets, len(layout.tendons))
        return tables.take(sums, layout.targets)

    def _affine(self, factors: Tensor) -> Tensor:
        return factors[:, 0] + factors[:, 1] * self.length + factors[:, 2] * self.speed

    def _shared_out(self, forces: Tensor) -> Tensor:
        tables, layout = self._data.tables, self._layout
        if np.isinf(layout.tendon_ranges).all():
            return forces
        total = self._on_each_tendon(forces)
        allowed = clamped(tables, total, layout.tendon_ranges)
        exceeds = (allowed != total) & (total != 0)
        return torch.where(exceeds, forces * allowed / torch.where(exceeds, total, 1.0), forces)

    def _on_tendons(self) -> tuple[Tensor, AxisJacobian]:
        data, layout = self._data, self._layout
        tendons, take = Tendons(data, layout.tendons), data.tables.take
        rows, entries = map(index, np.nonzero(layout.targets[:, None] == tendons.jacobian.rows))
        gears = data.tables.constant(layout.gears)
        values = take(gears, rows) * take(tendons.jacobian.values, entries)
        jacobian = AxisJacobian(data, len(gears), rows, tendons.jacobian.axes[entries], values)
        return gears * take(tendons.length, layout.targets), jacobian

    def _on_frames(self) -> tuple[Tensor, AxisJacobian]:
        """Sites, ball joints and floating joints. Of these, only a ball joint has a length."""
        data, layout, tables = self._data, self._layout, self._data.tables
        motion, size = RelativeMotion(data, layout.frames), len(layout.gears)
        gears = tables.constant(layout.wrenches)
        wrenches = torch.where(
            tables.constant(layout.turned), rotate(motion.pose.rotation, gears), gears
        )
        values = dot(tables.take(wrenches, motion.chains.pairs), motion.columns)
        length = dot(log_rotation(motion.pose.rotation), tables.constant(layout.ball_axes))
        rows = layout.pushers[motion.chains.pairs]
        jacobian = AxisJacobian(data, size, rows, motion.chains.axes, values)
        return tables.add_up(length, layout.pushers, size), jacobian


def clamped(tables: Tables, x: Tensor, ranges: Floats) -> Tensor:
    """`x (n, B)` within `ranges (n, 2)`. An infinite end costs nothing, and NaN stays NaN."""
    for bound, is_beyond in zip(ranges.T, (torch.lt, torch.gt), strict=True):
        if (finite := np.isfinite(bound)).any():
            limit = tables.constant(np.where(finite, bound, 0.0))
            x = torch.where(tables.constant(finite) & is_beyond(x, limit), limit, x)
    return x


def _is_inside(tables: Tables, x: Tensor, ranges: Floats) -> Tensor:
    least, most = map(tables.constant, ranges.T)
    return (x > least) & (x < most)


class _Layout(NamedTuple):
    """Each actuator has one of the `tendons` as its target. A one-axis joint counts as a tendon.

    That of the `pushers` has no path. They apply `wrenches` between two `frames`, in the axes of
    the second where `turned` and otherwise in those of the first.
    """

    tendons: tuple[Tendon, ...]
    targets: Index
    on_joint: NDArray[np.bool_]
    gears: Floats
    periods: Floats
    force_ranges: Floats
    tendon_ranges: Floats
    axis_ranges: Floats
    pushers: Index
    frames: Pairs
    wrenches: Floats
    turned: NDArray[np.bool_]
    ball_axes: Floats


def _layout(tree: Tree, constants: ModelConstants) -> _Layout:
    actuators = constants.actuators
    joints = {joint.name: joint for joint in constants.description.joints}
    named = {tendon.name: tendon for tendon in constants.description.tendons}
    targets: list[Tendon] = []
    pushers: list[tuple[Any, ...]] = []
    for k, actuator in enumerate(actuators):
        name, gear, target = actuator.target, actuator.gear, Tendon("")
        if actuator.transmission == "tendon":
            target = named[name]
        elif actuator.transmission == "site":
            pushers.append((k, (0, constants.frame_id(name)), gear, (True, True), False))
        elif joints[name].nv == 1:
            target = joint_as_tendon(name)
        else:
            ends, is_ball = _across(constants, joints[name]), joints[name].kind == "ball"
            wrench = (0.0, 0.0, 0.0, *gear[:3]) if is_ball else gear
            pushers.append((k, ends, wrench, (False, actuator.transmission == "joint"), is_ball))
        targets.append(target)
    places = {tendon: place for place, tendon in enumerate(dict.fromkeys(targets))}
    rows, frames, wrenches, turned, balls = ([x[k] for x in pushers] for k in range(5))
    # A force on a mimic joint's axis is already multiplied for its leader's column.
    drives = [(tree.drives[row].multiplier, tree.bodies[row].joint) for row in tree.axis_rows]
    axis_ranges = [sorted(m * end for end in x.force_range) if m else UNLIMITED for m, x in drives]
    return _Layout(
        tuple(places),
        index(places[target] for target in targets),
        np.array(
            [
                x.transmission != "tendon" and bool(t.joints)
                for x, t in zip(actuators, targets, strict=True)
            ],
            dtype=bool,
        ),
        np.array([x.gear[0] for x in actuators], dtype=np.float64),
        np.array([x.period for x in actuators], dtype=np.float64),
        np.reshape([x.force_range for x in actuators], (-1, 2)),
        np.reshape([x.force_range for x in targets], (-1, 2)),
        np.reshape(axis_ranges, (-1, 2)),
        index(rows),
        tuple(frames),
        np.reshape(wrenches, (-1, 6)),
        np.reshape(turned, (-1, 2)).repeat(3, 1),
        np.reshape(wrenches, (-1, 6))[:, 3:] * np.reshape(balls, (-1, 1)),
    )


def _across(constants: ModelConstants, joint: Joint) -> tuple[int, int]:
    """The frames before and after the motion of a ball or floating joint."""
    after = constants.frame_id(f"joint:{joint.name}")
    if joint.locked is None:
        return constants.bodies[constants.frames[after].body].joint_frame, after
    is_moved = (joint_motion(joint, joint.locked) != np.eye(4)).any()
    return constants.frames[after].parent if is_moved else after, after
