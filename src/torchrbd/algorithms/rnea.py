"""Inverse dynamics: the recursive Newton-Euler algorithm (Luh, Walker and Paul, 1980)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.motion import body_accelerations
from torchrbd.algorithms.propagation import inwards, joint_forces
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import transpose
from torchrbd.spatial.moments import Moments
from torchrbd.spatial.vectors import force_from, rotate


class Wrenches(NamedTuple):
    """External `(force, torque)` pairs `(frames, 6, B)`, in world axes, at some frames."""

    frames: Sequence[int]
    values: Tensor


def rnea(
    data: KinematicsCache, v: Tensor, a: Tensor | None, wrenches: Wrenches | None = None
) -> Tensor:
    """The generalised forces `(nv, B)` that give the acceleration `a`, which is zero if None."""
    tau = joint_forces(data, inwards(data, body_forces(data, v, a, wrenches)))
    return tau if a is None else tau + data.model.parameter("armature") * a


def body_forces(
    data: KinematicsCache,
    v: Tensor,
    a: Tensor | None,
    wrenches: Wrenches | None,
    bodies: Moments | None = None,
) -> Tensor:
    """The net force `(rows, 6, B)` that its joints must apply to each of some `bodies`.

    By default those are the regrouped ones, which are right only for the efforts of joints.
    """
    # Accelerating the world upwards has the effect of gravity, at no cost per body.
    linear, _, gradient = body_accelerations(data, v, a, -data.model.parameter("gravity"))
    forces = (bodies or data.model.regrouped).force(linear, gradient)
    return forces if wrenches is None else forces - external_forces(data, wrenches)


def external_forces(data: KinematicsCache, wrenches: Wrenches) -> Tensor:
    """Wrenches as one force per body `(rows, 6, B)`. Those on the world have no effect."""
    tables, frames, path = data.tables, wrenches.frames, data.along(wrenches.frames)
    to_body = transpose(path.poses_at(path.rows_of(frames)).rotation)
    points = tables.take(data.model.placements.translation, index(frames))
    forces = force_from(points, rotate(to_body, wrenches.values))
    return data.on_bodies(forces, data.rows_of(frames))
