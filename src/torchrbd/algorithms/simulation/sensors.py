"""MuJoCo's sensors. Each gives `(width, B)`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.joints import q_entries
from torchrbd.algorithms.simulation import contact_sensors
from torchrbd.algorithms.simulation.forward import Forward
from torchrbd.algorithms.simulation.narrow_phase.shapes import within
from torchrbd.algorithms.tendons import Tendons
from torchrbd.model.coordinates import Slot
from torchrbd.model.scene import Place, Sensor
from torchrbd.model.tree import index
from torchrbd.spatial import lie
from torchrbd.spatial.algebra import apply, compose, dot, join, transpose
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.vectors import motion_at, rotate, spatial

_LINEAR, _ANGULAR = slice(3), slice(3, 6)


def read(forward: Forward, sensor: Sensor) -> Tensor:
    values = READERS[sensor.kind](forward, sensor)
    return within(values, sensor.cutoff) if sensor.cutoff > 0 else values


def _pose(forward: Forward, sensor: Sensor) -> Pose:
    """That of the first place: in the second, or else in the world."""
    rotations, positions = forward.bodies.poses(sensor.places)
    if len(sensor.places) == 1:
        return Pose(rotations[0], positions[0] + forward.bodies.origin)
    back = transpose(rotations[1])
    return Pose(compose(back, rotations[0]), apply(back, positions[0] - positions[1]))


def _velocity(forward: Forward, sensor: Sensor) -> Tensor:
    velocities = forward.bodies.velocities(sensor.places, forward.v)
    if len(sensor.places) == 1:
        return velocities[0]
    rotations, positions = forward.bodies.poses(sensor.places)
    carried = motion_at(positions[0] - positions[1], velocities[1])
    return rotate(transpose(rotations[1]), velocities[0] - carried)


def _acceleration(forward: Forward, sensor: Sensor) -> Tensor:
    """As an accelerometer has it, with gravity."""
    data = forward.data
    gravity = spatial(data.model.parameter("gravity"), data.tables.zeros(3))
    return forward.bodies.accelerations(sensor.places[:1], forward.v, forward.a)[0] - gravity


def _part(
    motion: Callable[[Forward, Sensor], Tensor],
    part: slice,
    is_local: bool,
    forward: Forward,
    sensor: Sensor,
) -> Tensor:
    vector = motion(forward, sensor)[part]
    return apply(transpose(_pose(forward, sensor).rotation), vector) if is_local else vector


def _quaternion(forward: Forward, sensor: Sensor) -> Tensor:
    """It has the sign of the product of the quaternions that lead to it, as in MuJoCo."""
    found = lie.RotationVector(lie.log_rotation(_pose(forward, sensor).rotation)).quaternion()
    product, *others = (_product(forward, place) for place in sensor.places)
    product = lie.multiply(lie.conjugate(others[0]), product) if others else product
    return _w_first(torch.where(dot(found, product) < 0, -found, found))


def _product(forward: Forward, place: Place) -> Tensor:
    data, constant = forward.data, forward.data.tables.constant
    constants, link = data.model.constants, place.link
    product, *turns = (constant(np.array(x)) for x in place.turns)
    for turn in turns:
        for joint in reversed(constants.description.links[link].joints):
            position = _position(forward, constants.coordinates.slots[joint.name])
            if joint.nq > 1:
                product = lie.multiply(position[-4:], product)
            elif joint.kind != "prismatic":
                half = 0.5 * (position - joint.neutral[0])
                product = lie.multiply(
                    join([half.sin() * constant(np.array(joint.axis)), half.cos()], 0), product
                )
        product, link = lie.multiply(turn, product), constants.description.links[link].parent
    return product


def _w_first(xyzw: Tensor) -> Tensor:
    return join([xyzw[3:], xyzw[:3]], 0)


def _slot(forward: Forward, sensor: Sensor) -> Slot:
    return forward.data.tree.coordinates.slots[sensor.target]


def _position(forward: Forward, slot: Slot) -> Tensor:
    return forward.data.tables.take(forward.data.q, index(q_entries(forward.data.tree, slot)))


def _of_joint(values: Callable[[Forward], Tensor], forward: Forward, sensor: Sensor) -> Tensor:
    return values(forward)[_slot(forward, sensor).v :][: sensor.width]


def _of_actuator(values: Callable[[Forward], Tensor], forward: Forward, sensor: Sensor) -> Tensor:
    return values(forward)[
        [x.name for x in forward.data.model.constants.actuators].index(sensor.target)
    ][None]


def _tendon(forward: Forward, sensor: Sensor) -> Tendons:
    tendons = forward.data.model.constants.description.tendons
    return Tendons(forward.data, tuple(x for x in tendons if x.name == sensor.target))


READERS: dict[str, Callable[[Forward, Sensor], Tensor]] = {
    "touch": contact_sensors.touch,
    "contact": contact_sensors.contact,
    "accelerometer": partial(_part, _acceleration, _LINEAR, True),
    "velocimeter": partial(_part, _velocity, _LINEAR, True),
    "gyro": partial(_part, _velocity, _ANGULAR, True),
    "framepos": lambda *given: _pose(*given).translation,
    "framequat": _quaternion,
    "framexaxis": lambda *given: _pose(*given).rotation[:, 0],
    "frameyaxis": lambda *given: _pose(*given).rotation[:, 1],
    "framezaxis": lambda *given: _pose(*given).rotation[:, 2],
    "framelinvel": partial(_part, _velocity, _LINEAR, False),
    "frameangvel": partial(_part, _velocity, _ANGULAR, False),
    "framelinacc": partial(_part, _acceleration, _LINEAR, False),
    "frameangacc": partial(_part, _acceleration, _ANGULAR, False),
    "jointpos": lambda forward, sensor: _position(forward, _slot(forward, sensor)),
    "ballquat": lambda x, sensor: _w_first(lie.normalised(_position(x, _slot(x, sensor)))),
    "jointvel": partial(_of_joint, lambda x: x.v),
    "ballangvel": partial(_of_joint, lambda x: x.v),
    "jointactfrc": partial(_of_joint, lambda x: x.actuators.torque(x.actuator_forces)),
    "tendonpos": lambda *given: _tendon(*given).length,
    "tendonvel": lambda forward, sensor: _tendon(forward, sensor).jacobian.speeds(forward.v),
    "actuatorpos": partial(_of_actuator, lambda x: x.actuators.length),
    "actuatorvel": partial(_of_actuator, lambda x: x.actuators.speed),
    "actuatorfrc": partial(_of_actuator, lambda x: x.actuator_forces),
}
"""By the name of each in `mjtSensor`."""
