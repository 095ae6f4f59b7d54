"""Forward dynamics: the articulated-body algorithm (Featherstone, table 7.1).

Velocity and gravity enter as the forces that RNEA needs for zero acceleration. What remains is
linear, so the articulated inertias can be worked out once and applied to any forces.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.crba import crba
from torchrbd.algorithms.joints import world_fixed_axes
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.propagation import inwards, joint_forces, sum_by_parent
from torchrbd.algorithms.rnea import Wrenches, body_forces
from torchrbd.model.tree import Index, Tree
from torchrbd.spatial.algebra import apply, dot, join, mirror, outer
from torchrbd.spatial.factors import SymmetricFactor


def aba(data: KinematicsCache, v: Tensor, tau: Tensor, wrenches: Wrenches | None = None) -> Tensor:
    """The acceleration `(nv, B)` under the generalised forces `tau`."""
    if not data.tree.size:
        return tau
    return factor_mass_matrix(data).solve(tau, body_forces(data, v, None, wrenches))


def factor_mass_matrix(data: KinematicsCache) -> "ArticulatedBodies | ReducedSystem":
    """The mass matrix of a robot with at least one joint, in a form that solves for `a`."""
    return ReducedSystem(data) if data.tree.has_mimics else ArticulatedBodies(data)


class _Round(NamedTuple):
    """One axis of each joint of a level. Narrower joints are `padded` with an axis of zeros."""

    axes: Index
    columns: Index
    padded: NDArray[np.bool_]
    aligned: NDArray[np.bool_]


class _Pivot(NamedTuple):
    """Featherstone's `S`, `1 / D` and `U / D` for one round."""

    columns: Index
    axis: Tensor
    inverse: Tensor
    gain: Tensor


class AddedInertia(NamedTuple):
    """More inertia for `bodies (rows, 6, 6, B)`, and for `joints (nv, B)` in some `columns`."""

    bodies: Tensor
    joints: Tensor
    columns: NDArray[np.bool_]


class ArticulatedBodies:
    """Articulated inertias, with a joint's axes eliminated one after another."""

    def __init__(self, data: KinematicsCache, added: AddedInertia | None = None) -> None:
        self._data, tables, tree, model = data, data.tables, data.tree, data.model
        bodies, self._armature = model.inertias.matrix(), model.parameter("armature")
        self._unarmed = (model.constants.parameters["armature"] == 0) & (
            "armature" not in model.replaced
        )
        if added is not None:
            bodies, self._armature = bodies + added.bodies, self._armature + added.joints
            self._unarmed &= ~added.columns
        rounds, self._order = tree.table(_rounds)
        axes = join([data.axes, tables.zeros(1, 6)], 0)
        inertias = list(bodies.split(tree.level_sizes))
        self._levels: list[list[_Pivot]] = [[] for _ in tree.levels]
        self._diagonals: list[Tensor] = []
        for depth in reversed(range(len(tree.levels))):
            inertia = inertias[depth]
            for step in reversed(rounds[depth]):
                inertia = self._eliminate(depth, step, tables.take(axes, step.axes), inertia)
            if depth:
                passed = data.adjoints[depth].inertia_to_parent(inertia)
                inertias[depth - 1] = inertias[depth - 1] + sum_by_parent(data, depth, passed)

    def _eliminate(self, depth: int, step: _Round, axis: Tensor, inertia: Tensor) -> Tensor:
        tables = self._data.tables
        force = apply(inertia, axis)
        armature = tables.take(self._armature, step.columns)
        diagonal = dot(axis, force) + armature + tables.constant(step.padded.astype(float))
        inverse = diagonal.reciprocal()
        # Along a free coordinate axis, the gain is exactly 1 and no inertia is left.
        free = step.aligned & self._unarmed[step.columns, None]
        gain = torch.where(tables.constant(free), axis, force * inverse[:, None])
        left = tables.constant(1.0 - (free[:, :, None] | free[:, None, :]))
        self._levels[depth].insert(0, _Pivot(step.columns, axis, inverse, gain))
        self._diagonals.insert(0, diagonal)
        return mirror(inertia - outer(gain, force)) * left

    @property
    def pivots(self) -> Tensor:
        """The inertia `(nv, B)` that each column feels while the joints beyond it are free."""
        return self._data.tables.take(join(self._diagonals, 0), self._order)

    def solve(self, tau: Tensor, forces: Tensor | None = None) -> Tensor:
        """`M⁻¹ tau` for `(..., nv, B)`, less the effect of the bodies' bias `forces`."""
        data, take = self._data, self._data.tables.take
        if forces is None:
            forces = data.tables.zeros(*[1] * (tau.dim() - 2), data.tree.size, 6)
        biases, unbalanced = list(forces.split(data.tree.level_sizes, -3)), []
        for depth in reversed(range(len(biases))):
            bias = biases[depth]
            for pivot in reversed(self._levels[depth]):
                effort = take(tau, pivot.columns, -2) - dot(pivot.axis, bias)
                bias = bias + pivot.gain * effort.unsqueeze(-2)
                unbalanced.append(effort * pivot.inverse)
            if depth:
                passed = data.adjoints[depth].force_to_parent(bias)
                biases[depth - 1] = biases[depth - 1] + sum_by_parent(data, depth, passed, -3)

        motion, rates = data.tables.zeros(1, 6), []
        for depth, level in enumerate(data.tree.levels):
            if depth:
                motion = data.adjoints[depth].motion_to_child(take(motion, level.parents, -3))
            for pivot in self._levels[depth]:
                rates.append(unbalanced.pop() - dot(pivot.gain, motion))
                motion = motion + pivot.axis * rates[-1].unsqueeze(-2)
        return take(join(rates, -2), self._order, -2)


class ReducedSystem:
    """`Gᵀ M G`, factored. The recursion does not hold where one column drives several joints."""

    def __init__(self, data: KinematicsCache) -> None:
        self._data, self._factor = data, SymmetricFactor(crba(data))
        self.pivots = self._factor.pivots

    def solve(self, tau: Tensor, forces: Tensor | None = None) -> Tensor:
        """As `ArticulatedBodies.solve`."""
        if forces is not None:
            tau = tau - joint_forces(self._data, inwards(self._data, forces))
        return self._factor.solve(tau)


def _rounds(tree: Tree) -> tuple[list[list[_Round]], Index]:
    """Each level's rounds, and where each column comes among the results of all rounds."""
    padding = len(tree.axes)
    columns = np.append(tree.axis_columns, 0)
    aligned = np.vstack([np.abs(tree.axes) == 1, np.zeros(6, dtype=bool)])
    aligned[list(world_fixed_axes(tree))] = False
    levels, order, done = [], np.zeros(tree.coordinates.nv, dtype=np.int64), 0
    for level in tree.levels:
        widths, rounds = tree.widths[level.rows], []
        for place in range(widths.max()):
            real = place < widths
            axes = np.where(real, tree.first_axes[level.rows] + place, padding)
            rounds.append(_Round(axes, columns[axes], ~real, aligned[axes]))
            order[columns[axes[real]]] = done + np.flatnonzero(real)
            done += len(axes)
        levels.append(rounds)
    return levels, order
