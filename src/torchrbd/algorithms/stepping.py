"""One step of semi-implicit Euler: first the velocity, then the position at that new velocity.

With the viscosities `C` of `passive`, the step solves `(M + dt C) a = tau + f - bias`.
A contact's `C` has the form of a body's inertia and a joint's that of armature, so ABA solves it.
A first solve estimates the motion. A second one corrects the Coriolis forces and the joints'
friction by it, and further ones release the contacts that it shows to pull.
"""

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms import passive
from torchrbd.algorithms.aba import AddedInertia, solve
from torchrbd.algorithms.configuration import integrate
from torchrbd.algorithms.joints import with_rows
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import body_forces
from torchrbd.control import Tensors, control_for
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial import lie
from torchrbd.spatial.algebra import apply, cross, dot
from torchrbd.spatial.pose import matrix_from_xyzw
from torchrbd.spatial.vectors import halves

_MOST_RELEASES = 4


def step(
    data: KinematicsCache, v: Tensor, tau: Tensor, dt: Tensor, spheres: passive.Spheres | None
) -> tuple[Tensor, Tensor]:
    """`q (nq, B)` and `v (nv, B)` after `dt (B,)`.

    Where the convention measures a linear velocity in a link's axes, it is integrated in the axes
    that the link has at the start of the step, and then rotated into its new ones. Integrating
    it in rotating axes would speed up a spinning body.
    """
    if not data.tree.size:
        return data.q, v
    equations = _Equations(data, v, tau, dt, spheres)
    a = equations.solve()
    can_spin, has_friction = (data.tree.widths > 1).any(), data.may_be_nonzero("friction").any()
    if can_spin:
        equations.v_coriolis = _halfway(data, v, a, dt)
    if has_friction:
        equations.saturate_friction(v, v + dt * a)
    if can_spin or has_friction:
        a = equations.solve()
    v = v + dt * _without_pulling(equations, a, dt)

    q = integrate(data, data.q, dt * v, straight=True)
    if len(data.tree.table(_body_twist_columns)):
        linear, angular = _twists(data, v)
        back = matrix_from_xyzw(lie.conjugate(lie.RotationVector(dt * angular).quaternion()))
        v = _with_linear(data, v, apply(back, linear))
    return q, v


class _Equations:
    """The terms of one step. `sides` has the joints' limits, and then any ground."""

    def __init__(
        self,
        data: KinematicsCache,
        v: Tensor,
        tau: Tensor,
        dt: Tensor,
        spheres: passive.Spheres | None,
    ) -> None:
        self._data, self._dt, self.v_coriolis = data, dt, v
        force, self._viscosity = passive.joint_resistance(data, v)
        self._tau, self._limits = tau + force, passive.JointLimits(data, v, dt)
        self.ground = spheres and passive.GroundContacts(data, v, spheres, dt)
        self.sides: list[passive.JointLimits | passive.GroundContacts] = [self._limits]
        self.sides += [self.ground] if self.ground else []

    def saturate_friction(self, v: Tensor, predicted: Tensor) -> None:
        force, viscosity = passive.saturate_friction(self._data, v, predicted)
        self._tau, self._viscosity = self._tau + force, self._viscosity + viscosity

    def solve(self, pushing: Tensors = (), grip: Tensor | float = 1.0) -> Tensor:
        """`a (nv, B)`, with only the `pushing` of each side, and a share `grip` of the friction."""
        data, v = self._data, self.v_coriolis
        normals = [side.normal for side in self.sides]
        normals = [x.times(flags) for x, flags in zip(normals, pushing, strict=False)] or normals
        force, viscosity = self._limits.on_joints(normals[0])
        tau, a_straight = self._tau + force, None
        if len(data.tree.table(_body_twist_columns)):
            # `-ω × v`: the acceleration, in the link's axes, of flight in a straight line.
            a_straight = _with_linear(data, data.tables.zeros(len(v)), cross(*_twists(data, v)))
            tau = tau - data.model.parameter("armature") * a_straight
        bias, bodies = body_forces(data, v, a_straight, None), data.tables.zeros(1, 6, 6)
        if self.ground:
            forces, bodies = self.ground.on_bodies(normals[1], grip * self.ground.tangential)
            bias = bias - forces
        armature = self._dt * (self._viscosity + viscosity)
        return solve(
            data, tau, bias, AddedInertia(bodies, armature, passive.resisted_columns(data))
        )


def _halfway(data: KinematicsCache, v: Tensor, a: Tensor, dt: Tensor) -> Tensor:
    """The velocity at which to take the Coriolis forces, from a first estimate of `a`.

    At the step's start, they would add `θ²` of the energy of a velocity that turns by `θ` a step.
    At the share `1 / (1 + √(1 - θ²))` of the step, just past its middle, they add none.
    """
    turns = dt * data.tables.take(v, data.tree.table(_turning_columns))
    share = 1 / (1 + (1 - dot(turns, turns)).clamp(min=1e-2).sqrt())
    return v + share * dt * a


def _without_pulling(equations: _Equations, a: Tensor, dt: Tensor) -> Tensor:
    """`a`, solved again without the contacts and limits whose linear laws pull, until none does."""

    def forces(a: Tensor) -> list[Tensor]:
        return [side.normal.after(dt * side.speeds(a)) for side in equations.sides]

    def pushing(a: Tensor) -> list[Tensor]:
        return [(force >= 0).to(a.dtype) for force in forces(a)]

    def again(values: Tensors) -> Tensors:
        before = pushing(values[0])
        a = equations.solve(before, grip)
        changes = sum((x - y).abs().sum(0) for x, y in zip(before, pushing(a), strict=True))
        return a, torch.as_tensor(changes)

    grip = torch.ones_like(a[:1])
    if equations.ground:
        grip = passive.grip(equations.ground.normal.force, forces(a)[1])
    changes = sum((x < 0).to(a.dtype).sum(0) for x in (*forces(a), grip - 1))
    values = a, torch.as_tensor(changes)
    return control_for(a).while_loop(lambda x: x[1] > 0, again, values, _MOST_RELEASES)[0]


def _turning_columns(tree: Tree) -> Index:
    return np.unique(tree.axis_columns[tree.axes[:, 3:].any(1)])


def _body_twist_columns(tree: Tree) -> Index:
    """The columns `(n, 6)` of the floating joints whose linear velocity is in the link's axes."""
    coordinates = tree.coordinates
    slots = [] if coordinates.convention.linear_in_world else coordinates.slots.values()
    return index(slot.v for slot in slots if slot.joint.nv == 6)[:, None] + np.arange(6)


def _twists(data: KinematicsCache, v: Tensor) -> tuple[Tensor, Tensor]:
    columns = data.tree.table(_body_twist_columns)
    return halves(data.tables.take(v, columns.ravel()).unflatten(0, columns.shape))


def _with_linear(data: KinematicsCache, v: Tensor, linear: Tensor) -> Tensor:
    """`v`, with `linear (n, 3, B)` as the linear velocities of `_body_twist_columns`."""
    columns = data.tree.table(_body_twist_columns)[:, :3].ravel()
    return with_rows(data.tables, v, columns, linear.flatten(0, 1))
