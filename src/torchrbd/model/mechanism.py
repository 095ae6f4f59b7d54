"""The numbers of a robot's springs, tendons and actuators, in the layout of its coordinates."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torchrbd.model.coordinates import Coordinates
from torchrbd.model.description import UNLIMITED, Actuator, Description

Arrays = dict[str, NDArray[np.float64]]


def actuators_of(description: Description, coordinates: Coordinates) -> tuple[Actuator, ...]:
    if description.actuators is not None:
        return description.actuators
    # CAD exporters write an effort of zero where none is known. MuJoCo also reads that as no limit.
    return tuple(
        Actuator(
            x.name, "joint", x.name, force_range=(-x.effort, x.effort) if x.effort else UNLIMITED
        )
        for x in (slot.joint for slot in coordinates.slots.values())
        if x.nv == 1
    )


def mechanism_parameters(description: Description, coordinates: Coordinates) -> Arrays:
    tendons, actuators = description.tendons, actuators_of(description, coordinates)
    return _joint_springs(description, coordinates) | {
        "gravity_compensation": _rows([x.gravity_compensation for x in description.links]),
        "tendon_stiffness": _rows([x.stiffness for x in tendons]),
        "tendon_damping": _rows([x.damping for x in tendons]),
        "tendon_rest_length": _rows([x.rest_length for x in tendons], 2),
        "actuator_gain": _rows([x.gain for x in actuators], 3),
        "actuator_bias": _rows([x.bias for x in actuators], 3),
    }


def mechanism_limits(description: Description, coordinates: Coordinates) -> Arrays:
    actuators = actuators_of(description, coordinates)
    return {
        "tendon_range": _rows([x.length_range for x in description.tendons], 2),
        "control_range": _rows([x.control_range for x in actuators], 2),
    }


def _rows(values: ArrayLike, *width: int) -> NDArray[np.float64]:
    return np.array(values, dtype=np.float64).reshape(-1, *width)


def _joint_springs(description: Description, coordinates: Coordinates) -> Arrays:
    """The springs of a joint and of those that mimic it act as one spring on their coordinate."""
    stiffness = np.zeros(coordinates.nv)
    rest = coordinates.configuration(lambda joint: joint.spring_rest or joint.neutral)
    for slot in coordinates.slots.values():
        stiffness[slot.v : slot.v + slot.joint.nv] = slot.joint.stiffness
    for joint in description.joints:
        if joint.moves and joint.mimic and joint.stiffness:
            drive = coordinates.drives[joint.name]
            slot, own_rest = (
                coordinates.slots[drive.leader],
                (joint.spring_rest or joint.neutral)[0],
            )
            stretch = drive.multiplier * rest[slot.q] + drive.offset - own_rest
            stiffness[slot.v] += drive.multiplier**2 * joint.stiffness
            if stiffness[slot.v]:
                rest[slot.q] -= drive.multiplier * joint.stiffness * stretch / stiffness[slot.v]
    return {"stiffness": stiffness, "rest_position": rest}
