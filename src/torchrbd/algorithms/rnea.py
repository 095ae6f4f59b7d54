"""Inverse dynamics: the recursive Newton-Euler algorithm (Luh, Walker and Paul, 1980)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torchrbd.algorithms.motion import body_accelerations
from torchrbd.algorithms.propagation import inwards, joint_forces
from torchrbd.algorithms.tiers import Tiers
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import transpose
from torchrbd.spatial.moments import Moments
from torchrbd.spatial.vectors import force_from, rotate


class Wrenches(NamedTuple):
    """External `(force, torque)` pairs `(frames, 6, B)`, in world axes, at some mounts."""

    frames: Sequence[int]
    values: Tensor


def rnea(tiers: Tiers, v: Tensor, a: Tensor | None, wrenches: Wrenches | None = None) -> Tensor:
    """The generalised forces `(nv, B)` that give the acceleration `a`, which is zero if None."""
    tau = joint_forces(tiers, inwards(tiers, body_forces(tiers, v, a, wrenches)))
    return tau if a is None else tau + tiers.rig.parameter("armature") * a


def body_forces(
    tiers: Tiers,
    v: Tensor,
    a: Tensor | None,
    wrenches: Wrenches | None,
    bodies: Moments | None = None,
) -> Tensor:
    """The net force `(rows, 6, B)` that its joints must apply to each of some `bodies`.

    By default those are the regrouped ones, which are right only for the efforts of joints.
    """
    # Accelerating the world upwards has the effect of gravity, at no cost per body.
    linear, _, gradient = body_accelerations(tiers, v, a, -tiers.rig.parameter("gravity"))
    forces = (bodies or tiers.rig.regrouped).force(linear, gradient)
    return forces if wrenches is None else forces - external_forces(tiers, wrenches)


def external_forces(tiers: Tiers, wrenches: Wrenches) -> Tensor:
    """Wrenches as one force per body `(rows, 6, B)`. Those on the world have no effect."""
    tables, frames, path = tiers.tables, wrenches.frames, tiers.along(wrenches.frames)
    to_body = transpose(path.poses_at(path.rows_of(frames)).rotation)
    points = tables.take(tiers.rig.mounts.translation, index(frames))
    forces = force_from(points, rotate(to_body, wrenches.values))
    return tiers.on_bodies(forces, tiers.rows_of(frames))
