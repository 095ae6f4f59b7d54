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


class OneSided(NamedTuple):
    """Forces `(n, B)` that only push, and the `viscosity` at which each falls with its speed."""

    force: Tensor
    viscosity: Tensor

    def after(self, speeding: Tensor) -> Tensor:
        """The linear law once the speeds have grown by `speeding`. It is negative if it pulls."""
        return self.force - self.viscosity * speeding

    def times(self, share: Tensor) -> "OneSided":
        return OneSided(share * self.force, share * self.viscosity)


class GroundContacts:
    """The ground acts on each sphere at its lowest point. Vectors are in the bodies' frames."""

    def __init__(self, data: KinematicsCache, v: Tensor, spheres: Spheres, dt: Tensor) -> None:
        self._data, self._dt, self._rows = data, dt, data.rows_of(spheres.frames)
        rotation, offset, base = data.poses_at(self._rows)
        self._up = up = rotation[:, 2]
        centre = data.tables.take(data.model.placements.translation, index(spheres.frames))
        self._point = centre - spheres.radius[:, None] * up
        depth = spheres.radius - (base[:, 2] + (offset[:, 2] + dot(up, centre)))
        speed = self.speeds(v)
        self._slip = self._velocities(v) - speed[:, None] * up
        self.normal = _spring_damper(depth, speed, spheres.stiffness, spheres.damping, dt)
        per_speed = _friction_per_speed(dot(self._slip, self._slip))
        self.tangential = spheres.friction * self.normal.force * per_speed
        """Friction, as a viscosity `(frames, B)`."""

    def speeds(self, v: Tensor) -> Tensor:
        """How fast each sphere rises, `(frames, B)`."""
        return dot(self._up, self._velocities(v))

    def on_bodies(self, normal: OneSided, tangential: Tensor) -> tuple[Tensor, Tensor]:
        """The force `(rows, 6, B)` and `dt` times the viscosity `(rows, 6, 6, B)` on each body."""
        data, up, point = self._data, self._up, self._point
        viscosity = outer((normal.viscosity - tangential)[:, None] * up, up)
        viscosity = mirror(viscosity + tangential[:, None, None] * identity(3, up))
        force = _force_at(point, normal.force[:, None] * up - tangential[:, None] * self._slip)
        # From the point to the body's origin: first the rows, then the columns.
        point = point.unsqueeze(-3)
        viscosity = mirror(_force_at(point, transpose(_force_at(point, self._dt * viscosity))))
        return data.on_bodies(force, self._rows), data.on_bodies(viscosity, self._rows)

    def _velocities(self, v: Tensor) -> Tensor:
        data = self._data
        motions = data.with_world(outwards(data, joint_motions(data, v)))
        return halves(motion_at(self._point, data.tables.take(motions, self._rows)))[0]


class JointLimits:
    """The nearer limit of each limited joint."""

    def __init__(self, data: KinematicsCache, v: Tensor, dt: Tensor) -> None:
        self._data, tables = data, data.tables
        entries, self._columns, bounds = data.tree.table(_limits)
        position = tables.take(data.q, entries)
        below, above = tables.constant(bounds[0]) - position, position - tables.constant(bounds[1])
        self._inwards = torch.where(below > above, torch.ones_like(below), -1.0)
        depth = torch.where(below > above, below, above)
        self.normal = _spring_damper(depth, self.speeds(v), LIMIT_STIFFNESS, LIMIT_DAMPING, dt)

    def speeds(self, v: Tensor) -> Tensor:
        """How fast each joint moves back into its range, `(limited, B)`."""
        return self._inwards * self._data.tables.take(v, self._columns)

    def on_joints(self, normal: OneSided) -> tuple[Tensor, Tensor]:
        """The force and the viscosity `(nv, B)`."""
        add_up, nv = self._data.tables.add_up, self._data.tree.coordinates.nv
        force = add_up(self._inwards * normal.force, self._columns, nv)
        return force, add_up(normal.viscosity, self._columns, nv)


def joint_resistance(data: KinematicsCache, v: Tensor) -> tuple[Tensor, Tensor]:
    """The force and the viscosity `(nv, B)` of damping and friction."""
    friction = data.model.parameter("friction") * _friction_per_speed(v * v)
    viscosity = data.model.parameter("damping") + friction
    return -viscosity * v, viscosity


def grip(start: Tensor, end: Tensor) -> Tensor:
    """The share of its friction that a contact keeps, from its normal force at a step's ends."""
    fades = end < _RELEASE * start
    return torch.where(fades, end.relu() / (_RELEASE * start + _TINY_FORCE), 1.0)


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
    """The columns `(nv,)` in which damping, friction or a limit can be other than zero."""
    resisted = data.may_be_nonzero("damping") | data.may_be_nonzero("friction")
    resisted[data.tree.table(_limits)[1]] = True
    return resisted


def _force_at(point: Tensor, force: Tensor) -> Tensor:
    """A pure force `(..., 3, B)` at `point`, as a spatial force at the origin."""
    return spatial(force, cross(point, force))


def _spring_damper(
    depth: Tensor, speed: Tensor, stiffness: Tensor | float, damping: Tensor | float, dt: Tensor
) -> OneSided:
    """A spring and a damper, which both fade in with `depth`.

    `speed` is outwards. The spring is evaluated at the end of the step, at `depth - dt * speed`.
    """
    depth = depth.relu()
    strength = depth / (depth + ONSET)
    spring, viscosity = stiffness * depth, damping + dt * stiffness
    drag = viscosity * speed
    # On the way out, the damper may cancel the spring and no more.
    cancels = drag > spring + _TINY_FORCE
    share = torch.where(cancels, spring / torch.where(cancels, drag, 1.0), 1.0)
    return OneSided(strength * (spring - drag).relu(), strength * share * viscosity)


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
