"""The loops as `Rows` for the solver, with what a few sampled configurations tell about them."""

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.closed_loops import ClosedLoops, LoopLayout, loop_layout
from torchrbd.algorithms.configuration import integrate
from torchrbd.algorithms.constraints import REACH_SHARE, Rows
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.redundancy import (
    USUAL_CUTOFF,
    Array,
    Redundancy,
    least_squared_sizes,
    survey,
)
from torchrbd.isolation import isolated
from torchrbd.model.constants import ModelConstants
from torchrbd.model.tables import Tables
from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import Index, Tree

_SAMPLES = 8
_ZERO = 1e-14  # in m or rad per unit of a joint's motion
_LEEWAY = 4  # for configurations that the survey did not visit


def loop_rows(loops: ClosedLoops) -> Rows:
    model, layout = loops.data.model, loops.layout
    found, reach = redundancy_of(model.constants), layout.moved.astype(float)
    cutoff, is_found = found.cutoff, model.constants.description.loop_rounding is None
    if "origin" in model.replaced and is_found and found.rank < len(reach):
        # Its tilts are unknown here, so both dtypes resolve what float32 does.
        cutoff = max(cutoff, USUAL_CUTOFF)
    if cutoff:
        floors = least_squared_sizes(layout.angular) / reach.sum(1).clip(1)
        reach = reach * floors[:, None] / REACH_SHARE
    max_rank, reaches = _structure(loops.data).max_rank, model.tables.constant(reach)
    max_rank = min(max_rank, found.rank) if found.rounding else max_rank
    return Rows(loops.jacobian(), layout.groups, layout.angular, reaches, max_rank, None, cutoff)


def part_of(data: KinematicsCache, rows: Rows, chosen: Index, columns: Index) -> Rows:
    """One of the `independent_parts`. Its known rank keeps out a weak row that has grown."""
    part, found = rows.part(data.tables, chosen, columns), redundancy_of(data.model.constants)
    rank = min(part.max_rank, int(found.ranks[chosen[0]]))
    return part._replace(max_rank=rank) if found.rounding else part


def holding_rows(loops: ClosedLoops) -> tuple[Index, Rows]:
    """The rows that some joint can change, and their places among all."""
    moved = _structure(loops.data).moved
    places = np.flatnonzero(moved.any(1))
    return places, loop_rows(loops).part(loops.data.tables, places, np.arange(moved.shape[1]))


def rounding_slack(
    data: KinematicsCache, places: Index, motion: Tensor, v: Tensor | None = None
) -> Tensor:
    """`(places, B)`: how far rounding can put some rows of `J motion + J̇ v` from zero."""
    tables, found = data.tables, redundancy_of(data.model.constants)
    if not found.rounding:
        return tables.zeros(len(places))
    moved, squares = _structure(data).moved[places], motion.detach().square()
    if v is not None:
        squares = squares + v.detach().square().square()
    lengths = (tables.constant(moved * 1.0) * squares).sum(1).sqrt()
    return tables.constant(_LEEWAY * found.rounding * found.sizes[places]) * lengths


def independent_parts(data: KinematicsCache, held: tuple[int, ...]) -> list[tuple[Index, Index]]:
    """The rows and the columns of each set of loops that shares no column with the others.

    The `held` columns belong to none. Solving the sets apart saves most of a cubic cost.
    """
    return _parts(_structure(data), held)


def _parts(layout: LoopLayout, held: tuple[int, ...]) -> list[tuple[Index, Index]]:
    moved = layout.moved & ~np.isin(np.arange(layout.moved.shape[1]), held)
    parts, left = [], moved.any(1)
    while left.any():
        rows = np.arange(len(moved)) == left.argmax()
        while (grown := moved[:, moved[rows].any(0)].any(1)).sum() > rows.sum():
            rows = grown
        parts.append((np.flatnonzero(rows), np.flatnonzero(moved[rows].any(0))))
        left = left & ~rows
    return parts


def least_operations(constants: ModelConstants, held: tuple[int, ...] | None = None) -> int:
    """Fewer operations than it takes to factor all rows, or with `held` to project in each part."""
    layout = constants.tree.table(_sampled_layout, constants)
    whole = (np.flatnonzero(layout.moved.any(1)), np.flatnonzero(layout.moved.any(0)))
    total = 0
    for rows, columns in [whole] if held is None else _parts(layout, held):
        n, rank = len(rows), min(layout.max_rank, len(rows), len(columns))
        factor = 3 * n * n * (rank - 1) + n * rank * rank
        solve = 6 * rank * (n + rank)
        total += factor + solve * (1 if held is None else len(columns))
    return total


def redundancy_of(constants: ModelConstants) -> Redundancy:
    return constants.tree.table(_redundancy, constants)


def _redundancy(tree: Tree, constants: ModelConstants) -> Redundancy:
    layout = tree.table(loop_layout, constants)
    if not layout.moved.any():
        zeros = np.zeros_like(layout.groups)
        return Redundancy(0.0, 0.0, 0, zeros, True, 0.0, np.zeros(len(zeros)), zeros > 0)

    def surveyed() -> Redundancy:
        data = _at(constants, np.array(constants.neutral)[:, None])

        def sample(step: Array) -> tuple[Array, Array]:
            nonlocal data
            q = data.q.expand(-1, len(step))
            q = integrate(data, q, torch.from_numpy(step.T), straight=True)
            loops = ClosedLoops(data := KinematicsCache(data.model, q))
            J = loops.jacobian().expand(-1, -1, len(step))
            return loops.error.expand(-1, len(step)).numpy().T, np.moveaxis(J.numpy(), -1, 0)

        given, parts = constants.description.loop_rounding, _parts(layout, ())
        return survey(sample, layout.groups, layout.angular, parts, constants.nv, given)

    return isolated(surveyed)


def _structure(data: KinematicsCache) -> LoopLayout:
    is_known = "origin" not in data.model.replaced
    return data.tree.table(_sampled_layout if is_known else loop_layout, data.model.constants)


def _sampled_layout(tree: Tree, constants: ModelConstants) -> LoopLayout:
    """The layout, knowing the rows that are always zero, as those out of a linkage's plane are."""
    layout = tree.table(loop_layout, constants)
    if not layout.moved.any():
        return layout
    # Being analytic, `J` has its greatest rank at almost every `q`.
    q = np.random.default_rng(0).normal(size=(constants.nq, _SAMPLES))
    J = np.moveaxis(isolated(lambda: ClosedLoops(_at(constants, q)).jacobian().numpy()), -1, 0)
    holds, found = np.abs(J).max((0, 2)) > _ZERO, redundancy_of(constants)
    rank = found.rank if found.rounding else int(np.linalg.matrix_rank(J, _ZERO).max())
    return layout._replace(moved=layout.moved & holds[:, None], max_rank=min(rank, layout.max_rank))


def _at(constants: ModelConstants, q: Array) -> KinematicsCache:
    model = ModelTensors(constants, Tables(torch.float64, torch.device("cpu")), {})
    return KinematicsCache(model, torch.from_numpy(q))
