"""The mass matrix: the composite-rigid-body algorithm (Featherstone, table 6.2)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.propagation import sum_by_parent
from torchrbd.algorithms.sparse_result import ZERO, SparseResult
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import dot, join
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.vectors import Adjoint


def composite_inertias(data: KinematicsCache) -> list[Inertia]:
    """Level by level, the inertia of each body with all its descendants, in its own frame."""
    parts = (part.split(data.tree.level_sizes) for part in data.model.inertias)
    inertias = [Inertia(*level) for level in zip(*parts, strict=True)]
    for depth in reversed(range(1, len(inertias))):
        pairs = zip(inertias[depth - 1], inertias[depth].to_parent(data.local[depth]), strict=True)
        inertias[depth - 1] = Inertia(*(own + sum_by_parent(data, depth, x) for own, x in pairs))
    return inertias


def crba(data: KinematicsCache) -> Tensor:
    """The mass matrix `(nv, nv, B)`, armature included."""
    return crba_entries(data).dense(data.tables)


def crba_entries(data: KinematicsCache) -> SparseResult:
    """The mass matrix, with each entry once.

    A unit acceleration of each axis takes one force. Those forces travel inwards together, and
    their projections on the axes that they pass are the matrix's entries.
    """
    tables, nv = data.tables, data.model.constants.nv
    plan = data.tree.table(_plan)
    forces, entries = tables.zeros(0, 6), [data.model.parameter("armature")]
    for depth, inertia in reversed(list(enumerate(composite_inertias(data)))):
        step = plan.steps[depth]
        started = tables.take_inertia(inertia, step.holders[: len(step.axes)])
        forces = join([started.momentum(tables.take(data.axes, step.axes)), forces], 0)
        passed = tables.take(data.axes, step.passed_axes)
        entries.append(dot(passed, tables.take(forces, step.passing_forces)))
        if depth:
            crossing = Adjoint(tables.take_pose(data.local[depth], step.holders))
            forces = crossing.force_to_parent(forces)
    weighted = join(entries, 0) * tables.constant(plan.weights)
    distinct = tables.add_up(weighted, plan.targets, plan.distinct)
    return SparseResult(distinct, plan.layout.reshape(nv, nv))


class _Step(NamedTuple):
    """One level: its `axes`, the body that each force has reached, and the pairs to project."""

    axes: Index
    holders: Index
    passed_axes: Index
    passing_forces: Index


class _Plan(NamedTuple):
    """Entries are summed into `targets`, and `layout` spreads those over both triangles."""

    steps: list[_Step]
    weights: NDArray[np.float64]
    targets: Index
    distinct: int
    layout: Index


def _plan(tree: Tree) -> _Plan:
    nv, steps = tree.coordinates.nv, []
    places, weights = [np.arange(nv) * (nv + 1)], [np.ones(nv)]
    sources, holders = index(()), index(())
    for level in reversed(tree.levels):
        axes = tree.axes_in(level)
        sources = np.concatenate([axes, sources])
        holders = np.concatenate([tree.axis_rows[axes], holders])
        widths = tree.widths[holders]
        force, offset = np.nonzero(np.arange(6) < widths[:, None])
        axis = tree.first_axes[holders[force]] + offset
        force, axis = force[axis <= sources[force]], axis[axis <= sources[force]]
        steps.append(_Step(axes, holders - level.rows.start, axis, force))
        i, j = tree.axis_columns[axis], tree.axis_columns[sources[force]]
        places.append(np.minimum(i, j) * nv + np.maximum(i, j))
        # Two axes that one column drives meet on the diagonal from both sides.
        weights.append(1.0 + ((i == j) & (axis != sources[force])))
        holders = tree.parents[holders]
    upper, targets = np.unique(np.concatenate(places), return_inverse=True)
    layout = np.full(nv * nv, ZERO)
    layout[upper] = layout[upper % max(nv, 1) * nv + upper // max(nv, 1)] = np.arange(len(upper))
    return _Plan(steps[::-1], np.concatenate(weights), targets, len(upper), layout)
