"""A model's identifiable parameters as arrays, and a model that has others as its constants."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.passive import friction_direction
from torchrbd.api import toolkit
from torchrbd.api.dynamics import rnea
from torchrbd.api.terms import passive_torque
from torchrbd.api.toolkit import Array, Coordinates, Joint, Model, check_model, constants_of
from torchrbd.errors import ArgumentError
from torchrbd.io.atomic import write_atomically
from torchrbd.io.source import RobotSource
from torchrbd.io.urdf.rewrite import rewritten

Floats = NDArray[np.float64]
Values = dict[str, Floats]

LINK_PARAMETERS = ("mass", "com", "inertia")
JOINT_PARAMETERS = ("armature", "damping", "friction", "offset")
PARAMETERS = (*LINK_PARAMETERS, *JOINT_PARAMETERS)
"""The names that `identify` can fit: three for each link, and four for each joint."""


def torque_offset(model: Model) -> Tensor:
    """What each joint's sensor reads in excess of the true torque: `(nv,)` in N m or N.

    It is float64, and zero unless the model came from `identify` or from a file of `write_urdf`'s.
    """
    check_model(model)
    coordinates, offset = constants_of(model).coordinates, np.zeros(model.nv)
    for joint in constants_of(model).description.joints:
        if joint.moves and joint.torque_offset:
            drive = coordinates.drives[joint.name]
            offset[coordinates.slots[drive.leader].v] += drive.multiplier * joint.torque_offset
    return torch.from_numpy(offset)


def predict_torque(model: Model, q: Array, v: Array, a: Array) -> Array:
    """The torques `(..., nv)` that a log would show: `rnea - passive_torque + torque_offset`.

    They are in N m and N. `q (..., nq)`, `v` and `a (..., nv)` are in the model's convention.
    """
    tau = rnea(model, q, v, a) - passive_torque(model, q, v)
    offset = torque_offset(model)
    sensed: Array = tau + (
        offset.to(tau) if isinstance(tau, Tensor) else offset.numpy().astype(tau.dtype)
    )
    return sensed


def write_urdf(model: Model, source: RobotSource, path: str | os.PathLike[str]) -> None:
    """Write a copy of the URDF `source` to `path`, atomically, with the parameters of `model`.

    `model` must stem from `source`. Only the values that differ are changed: inertias, damping,
    friction and the joints' placements. Armature and torque offsets go into a `<torchrbd>` element,
    which `load` reads back.
    """
    constant = with_values(model, values_of(model))
    if unwritable := [name for name in toolkit.replaced_of(constant) if name != "gravity"]:
        reason = ", since it is not rigid" * (unwritable[0] == "origin")
        raise ArgumentError(
            f"The model's replaced {unwritable[0]} cannot be written to a URDF{reason}."
        )
    write_atomically(Path(path), rewritten(source, constants_of(constant).description))


def joint_slopes(v: Tensor, a: Tensor) -> dict[str, Tensor]:
    """What each of the `JOINT_PARAMETERS` multiplies in its joint's torque, in the shape of `v`."""
    slopes = (a, v, friction_direction(v), torch.ones_like(v))
    return dict(zip(JOINT_PARAMETERS, slopes, strict=True))


def joint_slope_matrix(v: Floats, a: Floats) -> Floats:
    """`joint_slopes` of one joint's samples, as `(samples, 4)`."""
    return torch.stack([*joint_slopes(torch.tensor(v), torch.tensor(a)).values()], 1).numpy()


def column_joints(model: Model) -> list[Joint]:
    """The joint of each column of `v`."""
    slots = constants_of(model).coordinates.slots.values()
    return [slot.joint for slot in slots for _ in range(slot.joint.nv)]


def values_of(model: Model) -> Values:
    """Every parameter of one robot, as float64 copies."""
    values = {"offset": torque_offset(model).numpy()}
    for name, shape in constants_of(model).shapes.items():
        value = getattr(model, name).detach().to("cpu", torch.float64).numpy().copy()
        if value.shape != shape:
            raise ArgumentError(
                f"model.{name} has shape {value.shape}; expected one robot's, {shape}."
            )
        if not np.isfinite(value).all():
            raise ArgumentError(f"model.{name} holds NaN or infinity.")
        if name in ("mass", "armature", "damping", "friction") and (value < 0).any():
            raise ArgumentError(f"model.{name} holds a negative value.")
        values[name] = value
    values["inertia"] = (values["inertia"] + values["inertia"].swapaxes(1, 2)) / 2
    return values


def with_values(model: Model, values: Values) -> Model:
    """`model` with `values` as its constants. What a file could not hold stays replaced."""
    constants = constants_of(model)
    joints = {joint.name: joint for joint in constants.description.joints}
    before = constants.parameters | {"offset": torque_offset(model).numpy()}
    for leader, slot in constants.coordinates.slots.items():
        for name in JOINT_PARAMETERS:
            total = float(values[name][slot.v])
            if slot.joint.kind != "floating" and total != before[name][slot.v]:
                _share(joints, constants.coordinates, leader, name, total)
    links = tuple(
        replace(
            link,
            joints=tuple(joints[joint.name] for joint in link.joints),
            origin=_if_rigid(values["origin"][k]) or link.origin,
            mass=float(values["mass"][k]),
            com=tuple(values["com"][k].tolist()),
            inertia=toolkit.as_tuples(values["inertia"][k]),
        )
        for k, link in enumerate(constants.description.links)
    )
    constants = toolkit.constants_for(replace(constants.description, links=links))
    left = {
        name: torch.from_numpy(values[name].copy())
        for name, constant in constants.parameters.items()
        if not np.allclose(constant, values[name], rtol=1e-12, atol=1e-15)
    }
    return toolkit.model_of(constants.description, left)


def _if_rigid(pose: Floats) -> tuple[tuple[float, ...], ...] | None:
    return toolkit.as_tuples(pose) if toolkit.is_rigid(pose) else None


def _share(
    joints: dict[str, Joint], coordinates: Coordinates, leader: str, name: str, total: float
) -> None:
    """Make a joint and its mimics add up to `total`. The mimics change only if they exceed it."""
    field = "torque_offset" if name == "offset" else name
    gears = {
        follower: {"offset": drive.multiplier, "friction": abs(drive.multiplier)}.get(
            name, drive.multiplier**2
        )
        for follower, drive in coordinates.drives.items()
        if drive.leader == leader != follower
    }
    theirs = sum(gear * getattr(joints[follower], field) for follower, gear in gears.items())
    shares = {leader: total - theirs}
    if name != "offset" and total < theirs:
        shares = {each: getattr(joints[each], field) * total / theirs for each in gears}
        shares[leader] = 0.0
    for each, share in shares.items():
        joints[each] = replace(joints[each], **{field: share})  # type: ignore[arg-type]
