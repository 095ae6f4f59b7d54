"""Soft contact, soft joint limits and friction, each as a force and a viscosity.

A stiff force that is evaluated at the start of a step throws a light link about. So each law also
returns how fast its force falls with velocity, and the step evaluates it at its end velocity.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.passive import FRICTION_SPEED
from torchrbd.algorithms.propagation import joint_motions, outwards
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import cross, dot, identity, mirror, outer, transpose
from torchrbd.spatial.vectors import halves, motion_at, spatial

ONSET = 1e-4
"""The depth, in m or rad, at which a contact or a limit has half its strength."""
LIMIT_STIFFNESS, LIMIT_DAMPING = 1e4, 1e2
"""Of a joint beyond a limit: in N m/rad and N m s/rad, or in N/m and N s/m."""

_TINY_FORCE = 1e-12
_RELEASE = 0.01  # the excess over which the viscosity fades out, so that the step stays continuous
_SERIES_LIMIT = 1e-3  # of x², below which four terms of tanh(x) / x are right to 3e-14


class Spheres(NamedTuple):
    """Spheres of `radius (frames, B)` at some frames, over the plane z = 0. The rest are `(B,)`."""

    frames: tuple[int, ...]
    radius: Tensor
    friction: Tensor
    stiffness: Tensor
    damping: Tensor


class GroundContacts(NamedTuple):
    """The ground's `force (n, 3, B)` and `viscosity (n, 3, 3, B)` at `point (n, 3, B)`.

    All are in the frames of the bodies in `rows`.
    """

    rows: Index
    point: Tensor
    force: Tensor
    viscosity: Tensor


def ground_contacts(
    data: KinematicsCache, v: Tensor, spheres: Spheres, dt: Tensor
) -> GroundContacts:
    """Each sphere is pushed and rubbed at its lowest point."""
    tables, rows = data.tables, data.rows_of(spheres.frames)
    rotation, offset, base = data.poses_at(rows)
    up, centre = (
        rotation[:, 2],
        tables.take(data.model.placements.translation, index(spheres.frames)),
    )
    point = centre - spheres.radius[:, None] * up
    depth = spheres.radius - (base[:, 2] + (offset[:, 2] + dot(up, centre)))
    motions = data.with_world(outwards(data, joint_motions(data, v)))
    velocity = halves(motion_at(point, tables.take(motions, rows)))[0]

    rise = dot(up, velocity)
    slip = velocity - rise[:, None] * up
    push, normal = _push(depth, rise, spheres.stiffness, spheres.damping, dt)
    tangential = spheres.friction * push * _friction_per_speed(dot(slip, slip))
    viscosity = outer((normal - tangential)[:, None] * up, up)
    viscosity = mirror(viscosity + tangential[:, None, None] * identity(3, up))
    return GroundContacts(rows, point, push[:, None] * up - tangential[:, None] * slip, viscosity)


def joint_resistance(data: KinematicsCache, v: Tensor, dt: Tensor) -> tuple[Tensor, Tensor]:
    """The force and the viscosity `(nv, B)` of damping, friction and limits."""
    model, tables = data.model, data.tables
    viscosity = model.parameter("damping") + model.parameter("friction") * _friction_per_speed(
        v * v
    )
    force = -viscosity * v
    entries, columns, bounds = data.tree.table(_limits)
    if not len(columns):
        return force, viscosity
    position = tables.take(data.q, entries)
    below, above = tables.constant(bounds[0]) - position, position - tables.constant(bounds[1])
    inwards = torch.where(below > above, torch.ones_like(below), -1.0)
    rise = inwards * tables.take(v, columns)
    depth = torch.where(below > above, below, above)
    push, stop = _push(depth, rise, LIMIT_STIFFNESS, LIMIT_DAMPING, dt)
    nv = data.tree.coordinates.nv
    return (
        force + tables.add_up(inwards * push, columns, nv),
        viscosity + tables.add_up(stop, columns, nv),
    )


def has_joint_friction(data: KinematicsCache) -> bool:
    model = data.model
    return "friction" in model.replaced or bool(model.constants.parameters["friction"].any())


def friction_relief(data: KinematicsCache, v: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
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
    model = data.model
    resisted = np.zeros(data.tree.coordinates.nv, dtype=bool)
    resisted[data.tree.table(_limits)[1]] = True
    for name in ("damping", "friction"):
        resisted |= (model.constants.parameters[name] != 0) | (name in model.replaced)
    return resisted


def spatial_viscosity(contacts: GroundContacts) -> Tensor:
    """The viscosities as `(n, 6, 6, B)`, from a body's motion to a force at its origin."""
    point = contacts.point.unsqueeze(-3)
    half = transpose(force_at(point, contacts.viscosity))
    return mirror(force_at(point, half))


def force_at(point: Tensor, force: Tensor) -> Tensor:
    """A pure force `(..., 3, B)` at `point`, as a spatial force at the origin."""
    return spatial(force, cross(point, force))


def _push(
    depth: Tensor, rise: Tensor, stiffness: Tensor | float, damping: Tensor | float, dt: Tensor
) -> tuple[Tensor, Tensor]:
    """A spring and a damper that fade in with `depth`, and never pull. Both results are continuous.

    The spring is taken at the end of the step too, where it is shorter by `dt * rise`.
    """
    depth = depth.relu()
    strength = depth / (depth + ONSET)
    spring, viscosity = stiffness * depth, damping + dt * stiffness
    drag = viscosity * rise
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
