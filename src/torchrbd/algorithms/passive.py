"""Passive forces: damping and friction in the joints, soft joint limits, and soft ground contact.

A stiff force that is evaluated at the start of a time step is unstable on a light link. So for the
simulator each law also returns a viscosity, the rate at which its force falls with velocity, and
the step evaluates the force at its final velocity.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import joint_motions, outwards
from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import cross, dot, identity, mirror, outer, transpose
from torchrbd.spatial.vectors import halves, motion_at, spatial

FRICTION_SPEED = 0.01
"""The ε of Coulomb friction `friction · tanh(v / ε)`, in rad/s or m/s."""
ONSET = 1e-4
"""The depth, in m or rad, at which a contact or a limit has half its strength."""
LIMIT_STIFFNESS, LIMIT_DAMPING = 1e4, 1e2
"""Of a joint beyond a limit: in N m/rad and N m s/rad, or in N/m and N s/m."""

_TINY_FORCE = 1e-12
_RELEASE = 0.01  # the excess over which the viscosity fades out, so that the step stays continuous
_SERIES_LIMIT = 1e-3  # of x², below which four terms of tanh(x) / x are right to 3e-14


def friction_direction(v: Tensor) -> Tensor:
    """The sign of `v`, smoothed so that it has a gradient."""
    return (v * (1 / FRICTION_SPEED)).tanh()


def passive_torque(model: ModelTensors, v: Tensor) -> Tensor:
    """The generalised forces `(nv, B)` that damping and friction apply. They oppose `v`."""
    return -(model.parameter("damping") * v + model.parameter("friction") * friction_direction(v))


class Spheres(NamedTuple):
    """Spheres of `radius (frames, B)` at some frames, over the plane z = 0. The rest are `(B,)`."""

    frames: tuple[int, ...]
    radius: Tensor
    friction: Tensor
    stiffness: Tensor
    damping: Tensor


def ground_contacts(
    data: KinematicsCache, v: Tensor, spheres: Spheres, dt: Tensor
) -> tuple[Tensor, Tensor]:
    """The force `(rows, 6, B)` and `dt` times the viscosity `(rows, 6, 6, B)` on each body.

    Both are in the body's frame. The ground acts on each sphere at its lowest point.
    """
    tables, rows = data.tables, data.rows_of(spheres.frames)
    rotation, offset, base = data.poses_at(rows)
    up = rotation[:, 2]
    centre = tables.take(data.model.placements.translation, index(spheres.frames))
    point = centre - spheres.radius[:, None] * up
    depth = spheres.radius - (base[:, 2] + (offset[:, 2] + dot(up, centre)))
    motions = data.with_world(outwards(data, joint_motions(data, v)))
    velocity = halves(motion_at(point, tables.take(motions, rows)))[0]

    speed = dot(up, velocity)
    slip = velocity - speed[:, None] * up
    normal, normal_viscosity = _spring_damper(depth, speed, spheres.stiffness, spheres.damping, dt)
    tangential = spheres.friction * normal * _friction_per_speed(dot(slip, slip))
    viscosity = outer((normal_viscosity - tangential)[:, None] * up, up)
    viscosity = mirror(viscosity + tangential[:, None, None] * identity(3, up))
    force = _force_at(point, normal[:, None] * up - tangential[:, None] * slip)
    # From the point to the body's origin: first the rows, then the columns.
    point = point.unsqueeze(-3)
    viscosity = mirror(_force_at(point, transpose(_force_at(point, dt * viscosity))))
    return data.on_bodies(force, rows), data.on_bodies(viscosity, rows)


def joint_resistance(data: KinematicsCache, v: Tensor, dt: Tensor) -> tuple[Tensor, Tensor]:
    """The force and the viscosity `(nv, B)` of damping, friction and limits."""
    model, tables = data.model, data.tables
    friction = model.parameter("friction") * _friction_per_speed(v * v)
    viscosity = model.parameter("damping") + friction
    force = -viscosity * v
    entries, columns, bounds = data.tree.table(_limits)
    if not len(columns):
        return force, viscosity
    position = tables.take(data.q, entries)
    below, above = tables.constant(bounds[0]) - position, position - tables.constant(bounds[1])
    inwards = torch.where(below > above, torch.ones_like(below), -1.0)
    speed = inwards * tables.take(v, columns)
    depth = torch.where(below > above, below, above)
    limit_force, limit_viscosity = _spring_damper(depth, speed, LIMIT_STIFFNESS, LIMIT_DAMPING, dt)
    nv = data.tree.coordinates.nv
    force = force + tables.add_up(inwards * limit_force, columns, nv)
    return force, viscosity + tables.add_up(limit_viscosity, columns, nv)


def saturate_friction(data: KinematicsCache, v: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """Changes to the force and the viscosity `(nv, B)` that cap friction at Coulomb's bound.

    As a viscosity, friction grows with the end velocity without limit, so a joint that should
    break away would crawl. Where the `predicted` velocity shows that, it becomes a constant force.
    """
    friction, per_speed = data.model.parameter("friction"), _friction_per_speed(v * v)
    share = per_speed * predicted
    excess = share - share.clamp(-1, 1)
    released = per_speed * (excess.abs() / _RELEASE).clamp(max=1)
    return friction * (excess + released * (v - predicted)), -friction * released


def resisted_columns(data: KinematicsCache) -> NDArray[np.bool_]:
    """The columns `(nv,)` in which `joint_resistance` can be other than zero."""
    resisted = data.may_be_nonzero("damping") | data.may_be_nonzero("friction")
    resisted[data.tree.table(_limits)[1]] = True
    return resisted


def _force_at(point: Tensor, force: Tensor) -> Tensor:
    """A pure force `(..., 3, B)` at `point`, as a spatial force at the origin."""
    return spatial(force, cross(point, force))


def _spring_damper(
    depth: Tensor, speed: Tensor, stiffness: Tensor | float, damping: Tensor | float, dt: Tensor
) -> tuple[Tensor, Tensor]:
    """The force and the viscosity of a one-sided spring and damper. Both fade in with `depth`.

    `speed` is outwards. The spring is evaluated at the end of the step, at `depth - dt * speed`.
    """
    depth = depth.relu()
    strength = depth / (depth + ONSET)
    spring, viscosity = stiffness * depth, damping + dt * stiffness
    drag = viscosity * speed
    # On the way out, the damper may cancel the spring and no more.
    cancels = drag > spring + _TINY_FORCE
    share = torch.where(cancels, spring / torch.where(cancels, drag, 1.0), 1.0)
    return strength * (spring - drag).relu(), strength * share * viscosity


def _friction_per_speed(speed_squared: Tensor) -> Tensor:
    """`tanh(speed / ε) / speed`, which is smooth at rest."""
    square = speed_squared * FRICTION_SPEED**-2
    small = square < _SERIES_LIMIT
    near, far = torch.where(small, square, 0.0), torch.where(small, 1.0, square).sqrt()
    series = 1 + near * (-1 / 3 + near * (2 / 15 - near * (17 / 315)))
    return torch.where(small, series, far.tanh() / far) * (1 / FRICTION_SPEED)


def _limits(tree: Tree) -> tuple[Index, Index, NDArray[np.float64]]:
    """The entries of `q`, the columns of `v` and the bounds `(2, n)` of the limited joints."""
    slots = [
        slot
        for slot in tree.coordinates.slots.values()
        if slot.joint.nq == 1 and np.isfinite([slot.joint.lower, slot.joint.upper]).any()
    ]
    bounds = np.array([[slot.joint.lower, slot.joint.upper] for slot in slots]).reshape(-1, 2).T
    return index(slot.q for slot in slots), index(slot.v for slot in slots), bounds
