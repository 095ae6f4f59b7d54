"""The mass matrix `H`: the composite-rigid-body algorithm (Featherstone, table 6.2).

    inwards        Ic_λ += Xᵀ Ic_i X         from each body's own inertia; λ is its parent
    each axis j    F = Ic_j S_j              the force for a unit acceleration of the axis
                   H_ij = S_iᵀ F             for the axes i of the same joint
    to the root    F = Xᵀ F, H_ij = S_iᵀ F   for the axes i of each ancestor in turn

The other entries are zero or symmetric, and armature adds to the diagonal. The entries of a mimic
joint add to its leader's.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.sparse_result import ZERO, SparseResult
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import dot, identity, join, mirror, transpose
from torchrbd.spatial.factors import SymmetricFactor
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.vectors import Adjoint


def crba(data: KinematicsCache) -> Tensor:
    """The mass matrix `(nv, nv, B)`, armature included."""
    return crba_entries(data).dense(data.tables)


def crba_entries(data: KinematicsCache) -> SparseResult:
    """The mass matrix, with each distinct entry once."""
    tables, tree, S = data.tables, data.tree, data.axes
    same_joint, weights, targets, layout = tree.table(_upper_triangle)
    F, H = [], []
    for level, Ic, (i, j) in zip(tree.levels, composite_inertias(data), same_joint, strict=True):
        S_level = tables.take(S, tree.axes_in(level))
        F.append(Ic.momentum(S_level))
        H.append(dot(tables.take(S_level, i), tables.take(F[-1], j)))
    # Leaves come first: their terms are constants, which then fold into the armature.
    terms = join([data.model.parameter("armature"), *H[::-1], *_on_ancestors(data, F, S)], 0)
    count = int(targets.max(initial=-1)) + 1
    return SparseResult(tables.add_up(terms * tables.constant(weights), targets, count), layout)


def composite_inertias(data: KinematicsCache) -> list[Inertia]:
    """Level by level, `Ic` for each axis: the inertia of the subtree that it moves."""
    tree, levels = data.tree, []
    parts = [list(part.split(tree.level_sizes)) for part in data.model.inertias]
    for depth, level in reversed(list(enumerate(tree.levels))):
        Ic = Inertia(*(part[depth] for part in parts))
        if depth:
            for part, in_parent in zip(parts, Ic.to_parent(data.local[depth]), strict=True):
                data.add_to_parents(part, depth, in_parent)
        rows = tree.axis_rows[tree.axes_in(level)] - level.rows.start
        levels.append(data.tables.take_inertia(Ic, rows))
    return levels[::-1]


def on_ancestors(data: KinematicsCache, F: Tensor, S: Tensor) -> Tensor:
    """`S_iᵀ Xᵀ F_j` for each axis `j` and each ancestor's axis `i`, as `(..., pairs, B)`.

    `F` and `S` are any forces and motions `(..., axes, 6, B)`, each in its own body's frame. The
    pairs are in the order of `AxisPairs.ancestors`.
    """
    levels = [data.tables.take(F, data.tree.axes_in(level), -3) for level in data.tree.levels]
    products = _on_ancestors(data, levels, S)
    return join(products, -2) if products else dot(F[..., :0, :, :], S[..., :0, :, :])


def _on_ancestors(data: KinematicsCache, F: list[Tensor], S: Tensor) -> list[Tensor]:
    """The same, level by level. The forces of all axes move towards the root together."""
    take, products = data.tables.take, []
    moving: list[Tensor] = []
    for depth, bodies, i, forces in data.tree.table(axis_pairs).steps:
        X = Adjoint(data.tables.take_pose(data.local[depth], bodies))
        moving = [X.force_to_parent(join([F[depth], *moving], -3))]
        products.append(dot(take(S, i, -3), take(moving[0], forces, -3)))
    return products


class MassFactor:
    """The sparse `Lᵀ D L` of the mass matrix (Featherstone, section 6.5). It needs `nv > 0`.

    Unlike ABA, a solve needs no transform between bodies, which pays with many right-hand sides.
    """

    def __init__(self, data: KinematicsCache) -> None:
        self._take, (self._order, self._back) = data.tables.take, data.tree.table(_parents_first)
        H = self._take(self._take(crba(data), self._order), self._order, 1)
        self._factor = SymmetricFactor(H)
        self.pivots = self._take(self._factor.pivots, self._back)
        """The diagonal of `D`, `(nv, B)`."""

    def solve(self, tau: Tensor) -> Tensor:
        """`H⁻¹ tau` for `(..., nv, B)`."""
        return self._take(self._factor.solve(self._take(tau, self._order, -2)), self._back, -2)

    def inverse(self) -> Tensor:
        """`(nv, nv, B)`, exactly symmetric."""
        columns = self._factor.solve(identity(len(self._order), self.pivots))
        # Substitution reaches a column's first entries soonest, so those are the half to keep.
        inverse = mirror(transpose(columns))
        return self._take(self._take(inverse, self._back), self._back, 1)


def mass_matrix_inverse(data: KinematicsCache) -> Tensor:
    """`(nv, nv, B)`."""
    return MassFactor(data).inverse() if data.tree.size else data.tables.zeros(0, 0)


class _Step(NamedTuple):
    """Each force leaves one of the `bodies` at `depth`. Then `forces[k]` meets the axis `i[k]`."""

    depth: int
    bodies: Index
    i: Index
    forces: Index


class AxisPairs(NamedTuple):
    """Axes `(i, j)` as `(2, pairs)`: of the `same_joint`, or with `i` among `j`'s `ancestors`."""

    same_joint: Index
    ancestors: Index
    steps: list[_Step]


def axis_pairs(tree: Tree) -> AxisPairs:
    def axes_of(rows: Index) -> Index:
        """`(2, n)`: every axis of the bodies in `rows`, and the place of its body in `rows`."""
        place, offset = np.nonzero(np.arange(6) < tree.widths[rows, None])
        return np.stack([tree.first_axes[rows[place]] + offset, place])

    steps, j, rows, ancestors = [], index(()), index(()), index(()).reshape(2, 0)
    for depth in reversed(range(1, len(tree.levels))):
        new = tree.axes_in(tree.levels[depth])
        j, rows = np.concatenate([new, j]), np.concatenate([tree.axis_rows[new], rows])
        i, forces = axes_of(tree.parents[rows])
        steps.append(_Step(depth, rows - tree.levels[depth].rows.start, i, forces))
        ancestors, rows = np.hstack([ancestors, [i, j[forces]]]), tree.parents[rows]
    return AxisPairs(axes_of(tree.axis_rows), ancestors, steps)


def _upper_triangle(tree: Tree) -> tuple[list[Index], NDArray[np.float64], Index, Index]:
    """Each level's pairs `i <= j` within joints; each term's weight and entry; the layout."""
    nv, pairs = tree.coordinates.nv, tree.table(axis_pairs)
    (i, j), levels = pairs.same_joint, [tree.axes_in(level) for level in tree.levels]
    same_joint = [pairs.same_joint[:, (i <= j) & np.isin(j, level)] for level in levels]
    axes = np.hstack([*same_joint[::-1], pairs.ancestors])
    row, column = np.hstack([np.tile(np.arange(nv), (2, 1)), np.sort(tree.axis_columns[axes], 0)])
    # Where one column drives two axes, their `H_ij` and `H_ji` both land on the diagonal.
    weights = 1.0 + ((row == column) & np.append(np.zeros(nv, dtype=bool), axes[0] != axes[1]))
    targets = np.unique(row * nv + column, return_inverse=True)[1]
    layout = np.full((nv, nv), ZERO)
    layout[row, column] = layout[column, row] = targets
    within_levels = [pair - level[0] for pair, level in zip(same_joint, levels, strict=True)]
    return within_levels, weights, targets, layout


def _parents_first(tree: Tree) -> tuple[Index, Index]:
    """An order of columns that keeps the factor sparse in any `joint_order`, and its inverse."""
    order = index(dict.fromkeys(tree.axis_columns.tolist()))
    return order, np.argsort(order)
