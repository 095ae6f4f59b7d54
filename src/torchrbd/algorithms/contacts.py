"""Rigid contacts, solved for their forces first (Featherstone, section 3.2).

A point contact holds the three linear rows of its frame's Jacobian, and a 6-D contact all six.
The rows of all contacts are stacked into `J`. From the acceleration `a_free` without contacts:

    (J M⁻¹ Jᵀ) forces = target - J̇ v - J a_free        a = a_free + M⁻¹ Jᵀ forces
"""

import math
from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from torchrbd.algorithms.crba import MassFactor
from torchrbd.algorithms.frame_motion import frame_acceleration
from torchrbd.algorithms.jacobian import jacobian
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import Wrenches, rnea
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, compose, dot, identity, mirror, transpose
from torchrbd.spatial.factors import SemidefiniteFactor, diagonal

CONFLICT_TOLERANCE = 1e-4
"""The error allowed in a row, relative to 1 + the largest in rows of its unit without contacts."""


class Contacts(NamedTuple):
    """Some `frames`, the `widths` of 3 or 6 rows that they hold, and which are active."""

    frames: tuple[int, ...]
    widths: tuple[int, ...]
    active: Tensor | None


def constrained_dynamics(
    data: KinematicsCache,
    v: Tensor,
    tau: Tensor,
    contacts: Contacts,
    target: Tensor | None,
    wrenches: Wrenches | None,
) -> tuple[Tensor, Tensor]:
    """The acceleration `(nv, B)`, and the wrenches `(contacts, 6, B)` that the robot receives.

    Active frames get the classical acceleration `target (contacts, 6, B)`, which is zero if None.
    """
    system, unaccelerated = _ContactSystem(data, contacts), data.tables.zeros(len(v))
    drift = frame_acceleration(data, v, unaccelerated, contacts.frames, "world_aligned", True)
    free = system.mass.solve(tau - rnea(data, v, None, wrenches))
    return system.correct(free, system.held(-drift if target is None else target - drift))


def impulse_dynamics(
    data: KinematicsCache, v: Tensor, contacts: Contacts, restitution: Tensor
) -> tuple[Tensor, Tensor]:
    """The velocity `(nv, B)` after an impact, and the impulses `(contacts, 6, B)`."""
    system = _ContactSystem(data, contacts)
    return system.correct(v, -restitution * apply(system.jacobian, v))


def operational_space_inertia(
    data: KinematicsCache, frames: tuple[int, ...], reference: str, width: int
) -> Tensor:
    """`(J M⁻¹ Jᵀ)⁻¹` of each frame alone, `(frames, width, width, B)`; NaN where it is infinite."""
    mass, jacobians = MassFactor(data), jacobian(data, frames, reference)
    delassus = _delassus(mass, jacobians[:, :width])
    scales = _scales(delassus, _least_scales(mass, jacobians)[:, None])
    factor = SemidefiniteFactor(delassus, scales, width)
    inertia = mirror(factor.solve(identity(width, jacobians)[:, None]).transpose(0, 1))
    return inertia * _one_or_nan(factor.rank == width, inertia)[:, None, None]


class _ContactSystem:
    """`J M⁻¹ Jᵀ`, factored. An inactive contact has rows of zeros, like a redundant one."""

    def __init__(self, data: KinematicsCache, contacts: Contacts) -> None:
        self._tables, self._count = data.tables, len(contacts.frames)
        self._rows = index(6 * k + r for k, n in enumerate(contacts.widths) for r in range(n))
        self._active = None
        if contacts.active is not None:
            self._active = self._tables.take(contacts.active != 0, self._rows // 6)
        self.mass = MassFactor(data)
        jacobians = jacobian(data, contacts.frames, "world_aligned")
        self.jacobian = self._tables.take(jacobians.flatten(0, 1), self._rows)
        delassus = _delassus(self.mass, self.jacobian)
        least = self._tables.take(_least_scales(self.mass, jacobians), self._rows // 6)
        scales = _scales(delassus, least)
        if self._active is not None:
            delassus = torch.where(self._active[:, None] & self._active, delassus, 0.0)
        self._factor = SemidefiniteFactor(delassus, scales, _max_rank(data, contacts))

    def held(self, per_frame: Tensor) -> Tensor:
        """The rows that the contacts hold, of `(contacts, 6, B)`."""
        return self._tables.take(per_frame.flatten(0, 1), self._rows)

    def correct(self, free: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The motion nearest `free` that gives the active rows `wanted`, and the forces for it."""
        residual = self._residual(free, wanted)
        forces = self._factor.solve(residual)
        motion = free + self.mass.solve(apply(transpose(self.jacobian), forces))
        valid = _one_or_nan(self._is_satisfied(residual, self._residual(motion, wanted)), motion)
        wrenches = self._tables.add_up(forces, self._rows, 6 * self._count)
        return motion * valid, wrenches.unflatten(0, (self._count, 6)) * valid

    def _is_satisfied(self, before: Tensor, after: Tensor) -> Tensor:
        angular, sizes = self._tables.constant(self._rows % 6 >= 3), before.detach().abs()
        most_angular = torch.where(angular, sizes, 0.0).amax(0)
        most = torch.where(angular, most_angular, torch.where(angular, 0.0, sizes).amax(0))
        return (after.abs() <= CONFLICT_TOLERANCE * (1 + most)).all(0)

    def _residual(self, motion: Tensor, wanted: Tensor) -> Tensor:
        residual = wanted - apply(self.jacobian, motion)
        return residual if self._active is None else torch.where(self._active, residual, 0.0)


def _delassus(mass: MassFactor, rows: Tensor) -> Tensor:
    """The Delassus matrix `J M⁻¹ Jᵀ`, for `(..., n, nv, B)`."""
    return mirror(compose(rows, transpose(mass.solve(rows))))


def _scales(delassus: Tensor, least: Tensor) -> Tensor:
    """What each pivot is compared with: the trace of its contact's linear or angular block.

    A row's own diagonal would not do: out of a mechanism's plane, it is nothing but rounding.
    """
    triples = torch.unflatten(diagonal(delassus), -2, (-1, 3))
    return triples.sum(-2, keepdim=True).expand_as(triples).flatten(-3, -2) + least


def _least_scales(mass: MassFactor, jacobians: Tensor) -> Tensor:
    """A least scale `(frames, B)`, from the Jacobians `(frames, 6, nv, B)`.

    A whole block can be rounding error, as for a point on a hinge's axis or the rotation of a
    parallelogram's coupler.
    """
    return 1e-6 * dot((jacobians * jacobians).sum(1), mass.pivots.reciprocal())


def _max_rank(data: KinematicsCache, contacts: Contacts) -> int:
    """No body can be held in more than six ways, nor the robot in more than `nv`."""
    rows: Counter[int] = Counter()
    for body, width in zip(data.rows_of(contacts.frames).tolist(), contacts.widths, strict=True):
        rows[body] += width
    return min(sum(min(count, 6) for count in rows.values()), data.tree.coordinates.nv)


def _one_or_nan(valid: Tensor, like: Tensor) -> Tensor:
    """A factor that spoils an invalid sample's gradients along with its values."""
    return torch.where(valid, like.new_ones(()), math.nan)
