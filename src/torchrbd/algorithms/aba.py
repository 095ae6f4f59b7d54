"""Forward dynamics: the articulated-body algorithm (Featherstone, table 7.1).

`pA` starts as the force that each body needs in RNEA at `q̈ = 0`. That covers velocity, gravity and
wrenches, so the book's `c` is zero here. `IA` starts as each body's inertia, and `λ` is its parent.

    inwards     U = IA S        D = Sᵀ U + armature     IA_λ += Xᵀ (IA - U Uᵀ / D) X
    inwards     u = τ - Sᵀ pA                           pA_λ += Xᵀ (pA + U u / D)
    outwards    a = X a_λ       q̈ = (u - Uᵀ a) / D      a += S q̈

A joint with several axes takes them one at a time, so `D` is always a scalar.

In a kernel the derivatives come from `rnea(q̈) = τ`: one more solve, and RNEA's own derivative.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.crba import crba
from torchrbd.algorithms.joints import world_fixed_axes
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import (
    Wrenches,
    body_forces,
    inwards,
    joint_forces,
    joint_motions,
    outwards,
    rnea,
)
from torchrbd.implicit import implicit
from torchrbd.model.tables import Tables
from torchrbd.model.tree import Index, Tree
from torchrbd.spatial.algebra import apply, dot, identity, join, mirror, outer
from torchrbd.spatial.factors import SymmetricFactor


class AddedInertia(NamedTuple):
    """More inertia for `bodies (rows, 6, 6, B)`, and `armature (nv, B)` in some `columns`."""

    bodies: Tensor
    armature: Tensor
    columns: NDArray[np.bool_]


def aba(data: KinematicsCache, qd: Tensor, tau: Tensor, wrenches: Wrenches | None = None) -> Tensor:
    """The acceleration `(nv, B)` under the generalised forces `tau`."""
    if not data.tree.size:
        return tau
    bias = body_forces(data, qd, None, wrenches)

    def inverse(qdd: Tensor) -> Tensor:
        # Tying `qd` to `qdd` makes a kernel compute the bodies' velocities again. Keeping them
        # through both solves would take more registers than a GPU has.
        return rnea(data, torch.where(qdd.isnan(), qdd, qd), qdd, wrenches)

    return implicit(tau, inverse, lambda y: solve(data, y, bias))


def solve(
    data: KinematicsCache, tau: Tensor, bias: Tensor, added: AddedInertia | None = None
) -> Tensor:
    """The acceleration `(nv, B)` under `tau`, where `pA` starts as `bias (rows, 6, B)`."""
    if not data.tree.has_mimics:
        return _ArticulatedBodies(data, added).solve(tau, bias)
    # The recursion does not hold where one column drives several joints, so solve `H q̈ = τ - C`.
    H = crba(data)
    if added is not None:
        units = identity(len(tau), tau)
        forces = apply(added.bodies, outwards(data, joint_motions(data, units)))
        H = H + joint_forces(data, inwards(data, forces)) + units * added.armature
    return SymmetricFactor(H).solve(tau - joint_forces(data, inwards(data, bias)))


def joint_inertias(data: KinematicsCache) -> Tensor:
    """`D (nv, B)`: the inertia about each axis while the joints further out are free."""
    if data.tree.has_mimics:
        return SymmetricFactor(crba(data)).pivots
    return data.tables.take(join(_ArticulatedBodies(data).D, 0), data.tree.table(_axis_groups)[1])


class _ArticulatedBodies:
    """The first pass, which depends on `q` alone. `solve` makes the other two."""

    def __init__(self, data: KinematicsCache, added: AddedInertia | None = None) -> None:
        self._data, tables, tree = data, data.tables, data.tree
        inertias, armature = data.model.inertias.matrix(), data.model.parameter("armature")
        has_armature = data.may_be_nonzero("armature")
        if added is not None:
            inertias, armature = inertias + added.bodies, armature + added.armature
            has_armature |= added.columns
        groups, self._order = tree.table(_axis_groups)
        axes, IA = join([data.axes, tables.zeros(1, 6)], 0), list(inertias.split(tree.level_sizes))
        self._levels: list[list[tuple[Index, Tensor, Tensor, Tensor]]] = [[] for _ in groups]
        self.D: list[Tensor] = []
        for depth in reversed(range(len(groups))):
            Ia = IA.pop()
            for group in reversed(groups[depth]):
                S = tables.take(axes, group.axes)
                U = apply(Ia, S)
                D = dot(S, U) + tables.take(armature, group.columns) + tables.constant(group.padded)
                D_inverse = D.reciprocal()
                exact = _ExactEntries(tables, group.aligned & ~has_armature[group.columns, None])
                U_over_D = exact.ones(U * D_inverse[:, None], S)
                Ia = exact.zeros(mirror(Ia - outer(U_over_D, U)))
                self._levels[depth].insert(0, (group.columns, S, U_over_D, D_inverse))
                self.D.insert(0, D)
            if depth:
                data.add_to_parents(IA, depth, data.adjoints[depth].inertia_to_parent(Ia))

    def solve(self, tau: Tensor, bias: Tensor) -> Tensor:
        data, take, X = self._data, self._data.tables.take, self._data.adjoints
        pA, u_over_D = list(bias.split(data.tree.level_sizes)), []
        for depth in reversed(range(len(pA))):
            pa = pA[depth]
            for columns, S, U_over_D, D_inverse in reversed(self._levels[depth]):
                u = take(tau, columns) - dot(S, pa)
                pa = pa + U_over_D * u.unsqueeze(-2)
                u_over_D.append(u * D_inverse)
            if depth:
                data.add_to_parents(pA, depth, X[depth].force_to_parent(pa))

        a, qdd = data.tables.zeros(1, 6), []
        for depth, level in enumerate(data.tree.levels):
            if depth:
                a = X[depth].motion_to_child(take(a, level.parents))
            for _, S, U_over_D, _ in self._levels[depth]:
                qdd.append(u_over_D.pop() - dot(U_over_D, a))
                a = a + S * qdd[-1].unsqueeze(-2)
        return take(join(qdd, 0), self._order)


class _ExactEntries(NamedTuple):
    """Entries that are known without arithmetic, written in so that a kernel folds them away.

    `where (bodies, 6)` marks an `S` that is ±1 along one coordinate and has no armature. In that
    coordinate `U / D` equals `S`, and the row and the column of `IA - U Uᵀ / D` are zero.
    """

    tables: Tables
    where: NDArray[np.bool_]

    def ones(self, U_over_D: Tensor, S: Tensor) -> Tensor:
        return torch.where(self.tables.constant(self.where), S, U_over_D)

    def zeros(self, Ia: Tensor) -> Tensor:
        return Ia * self.tables.constant(1.0 - (self.where[:, :, None] | self.where[:, None, :]))


class _AxisGroup(NamedTuple):
    """The k-th axis of every joint at one depth, and its column of `v`.

    A joint with fewer axes is `padded` with `S = 0` and `D = 1`. `aligned` marks where `S` is ±1.
    """

    axes: Index
    columns: Index
    padded: NDArray[np.float64]
    aligned: NDArray[np.bool_]


def _axis_groups(tree: Tree) -> tuple[list[list[_AxisGroup]], Index]:
    """Each level's groups, and the place of each column of `v` among the axes of all groups."""
    columns = np.append(tree.axis_columns, 0)
    aligned = np.vstack([np.abs(tree.axes) == 1, np.zeros(6, dtype=bool)])
    aligned[world_fixed_axes(tree)] = False
    levels, order, done = [], np.zeros(tree.coordinates.nv, dtype=np.int64), 0
    for level in tree.levels:
        widths, groups = tree.widths[level.rows], []
        for k in range(widths.max()):
            real = k < widths
            axes = np.where(real, tree.first_axes[level.rows] + k, len(tree.axes))
            groups.append(_AxisGroup(axes, columns[axes], (~real).astype(float), aligned[axes]))
            order[columns[axes[real]]] = done + np.flatnonzero(real)
            done += len(axes)
        levels.append(groups)
    return levels, order
