"""Rigid contacts, as rows for a `ConstraintSystem`.

A point contact holds the three linear rows of its frame's Jacobian, and a 6-D contact all six.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.constraints import ConstraintSystem, Rows, delassus, one_or_nan, row_scales
from torchrbd.algorithms.crba import MassFactor
from torchrbd.algorithms.frame_motion import frame_acceleration
from torchrbd.algorithms.jacobian import jacobian
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import Wrenches, rnea
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, identity, mirror
from torchrbd.spatial.factors import SemidefiniteFactor, diagonal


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
    held, mass = ContactRows(data, contacts), MassFactor(data)
    free = mass.solve(tau - rnea(data, v, None, wrenches))
    a, forces = ConstraintSystem(data.tables, held.rows, mass).correct(free, held.wanted(v, target))
    return a, held.wrenches(forces)


def impulse_dynamics(
    data: KinematicsCache, v: Tensor, contacts: Contacts, restitution: Tensor
) -> tuple[Tensor, Tensor]:
    """The velocity `(nv, B)` after an impact, and the impulses `(contacts, 6, B)`."""
    held = ContactRows(data, contacts)
    system = ConstraintSystem(data.tables, held.rows, MassFactor(data))
    after, impulses = system.correct(v, -restitution * apply(held.rows.jacobian, v))
    return after, held.wrenches(impulses)


def operational_space_inertia(
    data: KinematicsCache, frames: tuple[int, ...], reference: str, width: int
) -> Tensor:
    """`(J M⁻¹ Jᵀ)⁻¹` of each frame alone, `(frames, width, width, B)`; NaN where it is infinite."""
    mass, jacobians = MassFactor(data), jacobian(data, frames, reference)
    matrix, groups = delassus(mass, jacobians[:, :width]), np.arange(width) // 3
    scales = row_scales(data.tables, diagonal(matrix), groups, _reach(jacobians)[:, None], mass)
    factor = SemidefiniteFactor(matrix, scales, width)
    inertia = mirror(factor.solve(identity(width, jacobians)[:, None]).transpose(0, 1))
    return inertia * one_or_nan(factor.rank == width, inertia)[:, None, None]


class ContactRows:
    """The `rows` of all contacts, one contact after another."""

    def __init__(self, data: KinematicsCache, contacts: Contacts) -> None:
        self._data, self._frames, take = data, contacts.frames, data.tables.take
        self._held = held = index(
            6 * k + r for k, n in enumerate(contacts.widths) for r in range(n)
        )
        jacobians = jacobian(data, contacts.frames, "world_aligned")
        self.rows = Rows(
            take(jacobians.flatten(0, 1), held),
            held // 3,
            held % 6 >= 3,
            take(_reach(jacobians), held // 6),
            _max_rank(data, contacts),
            None if contacts.active is None else take(contacts.active != 0, held // 6),
        )

    def wanted(self, v: Tensor, target: Tensor | None) -> Tensor:
        """`target - J̇ v` in each row, for a classical acceleration `target (contacts, 6, B)`."""
        data, unaccelerated = self._data, self._data.tables.zeros(len(v))
        drift = frame_acceleration(data, v, unaccelerated, self._frames, "world_aligned", True)
        return data.tables.take(
            (-drift if target is None else target - drift).flatten(0, 1), self._held
        )

    def wrenches(self, forces: Tensor) -> Tensor:
        """`(contacts, 6, B)`, from the force in each row. A NaN in one spoils them all."""
        count = len(self._frames)
        wrenches = self._data.tables.add_up(forces, self._held, 6 * count)
        wrenches = torch.unflatten(wrenches, 0, (count, 6))
        return wrenches * one_or_nan(~forces[0].isnan(), forces)


def _reach(jacobians: Tensor) -> Tensor:
    return (jacobians * jacobians).sum(1)


def _max_rank(data: KinematicsCache, contacts: Contacts) -> int:
    """No body can be held in more than six ways, nor the robot in more than `nv`."""
    rows: Counter[int] = Counter()
    for body, width in zip(data.rows_of(contacts.frames).tolist(), contacts.widths, strict=True):
        rows[body] += width
    return min(sum(min(count, 6) for count in rows.values()), data.tree.coordinates.nv)
