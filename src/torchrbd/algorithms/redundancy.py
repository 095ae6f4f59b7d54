"""Which of the loops' rows are redundant, once the rounding of a file's numbers is allowed for.

A hinge that rounding has tilted makes a redundant row independent, by a singular value of about
the tilt. Taken for a constraint, that row would jam the mechanism. Some rows are redundant only
where the loops are closed, so the Jacobian is surveyed there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.model.tree import Index

Array = NDArray[np.float64]
Sampler = Callable[[Array], tuple[Array, Array]]
"""Moves its samples by `(samples, nv)`, and gives their errors and Jacobians, samples first."""

USUAL_CUTOFF = 1e-3
"""About the least singular value that float32 resolves."""

_SPREADS = np.geomspace(0.03, 1, 16)  # in rad or m, about the neutral configuration
_STEPS, _LONGEST_STEP, _LAST_STEP = 30, 0.5, 1e-11
_EXACT, _WEAK, _SUSPECT = 1e-11, 2e-3, 3e-2  # writing 3.14 for π leaves a weak row
_LEAST_LEVER, _LEAST_COLUMN = 1e-2, 1e-2
_MARGIN = 10


class Redundancy(NamedTuple):
    """Singular values are those of `J` with each row divided by its `sizes (rows,)`.

    `rounding` is the largest that is due to rounding, and zero for an exact mechanism. Solvers
    ignore those below `cutoff`. `rank` counts the rest, at closed configurations if `closes`,
    and `ranks (rows,)` does so for the set of loops that each row belongs to.
    `gap` is the error, in m or rad, that the rounding can leave in a loop. The `jammed` rows leave
    their joints no motion, though they are nearly redundant.
    """

    rounding: float
    cutoff: float
    rank: int
    ranks: Index
    closes: bool
    gap: float
    sizes: Array
    jammed: NDArray[np.bool_]


def least_squared_sizes(angular: NDArray[np.bool_]) -> Array:
    """For a group of rows that is all rounding, as the tilts of a planar linkage's hinge are."""
    return np.where(angular, 1.0, _LEAST_LEVER**2)


def survey(
    sample: Sampler,
    groups: Index,
    angular: NDArray[np.bool_],
    parts: list[tuple[Index, Index]],
    nv: int,
    given: float | None,
) -> Redundancy:
    """Close the loops from a few starts, and sort the singular values there.

    `parts` has the rows and columns of independent sets of loops. A `given` rounding sets how weak
    a row must be to count as redundant.
    """
    same_group, floor = groups[:, None] == groups, least_squared_sizes(angular)
    weak = _WEAK if given is None else max(2 * given, _EXACT)
    step = _SPREADS[:, None] * np.random.default_rng(0).normal(size=(len(_SPREADS), nv))
    for _ in range(_STEPS):
        error, J = map(np.nan_to_num, sample(step))
        sizes = np.sqrt((J * J).sum(2) @ same_group + floor)
        error, J = error / sizes, J / sizes[..., None]
        # Without units, so that neither a small link nor a high gear counts as weak.
        columns = np.linalg.norm(J, axis=1, keepdims=True).clip(_LEAST_COLUMN)
        U, values, V = np.linalg.svd(J / columns, full_matrices=False)
        along = np.einsum("brk,br->bk", U, error) / np.where(values > weak, values, np.inf)
        step = -np.einsum("bk,bkn->bn", along, V) / columns[:, 0]
        length = np.linalg.norm(step, axis=1)
        step *= _LONGEST_STEP / length.clip(_LONGEST_STEP)[:, None]
        if length.max() < _LAST_STEP:
            break
    left = np.abs(error).max(1)
    closed = (length < _LAST_STEP) & (left < max(weak, _WEAK))
    chosen = closed if closed.any() else ~closed
    most, largest_sizes = values[chosen].max(0), sizes[chosen].max(0)
    spectrum = np.r_[1.0, np.linalg.svd(J[chosen], compute_uv=False).max(0), 0.0]
    rank = int((most > weak).sum())
    least_left = left[closed].min() if closed.any() else 0.0
    is_rounded = given != 0 and max(spectrum[rank + 1], least_left) > _EXACT
    if is_rounded:
        # A misfit can grow with the joints' travel, so that its row is weak at some samples only.
        is_often_weak = np.quantile(values[chosen], 0.25, axis=0) <= weak
        rank -= int((is_often_weak & (weak < most) & (most < _SUSPECT)).sum())
    rounding = float(max(is_rounded * max(spectrum[rank + 1], least_left), given or 0))
    gap = (given or rounding / _MARGIN**2) * largest_sizes.max()
    if is_rounded and closed.any():
        gap = max(gap, np.abs(error * sizes)[closed].max())
    cutoff = min(np.sqrt(rounding * spectrum[rank]), max(_MARGIN * rounding, USUAL_CUTOFF))
    ranks, jammed = np.zeros_like(groups), np.zeros(len(groups), dtype=bool)
    for rows, own in parts:
        block = J[chosen][:, rows][..., own]
        ranks[rows] = (np.linalg.svd(block, compute_uv=False).max(0) > cutoff).sum()
        least = np.linalg.svd(block / columns[chosen][..., own], compute_uv=False)[:, -1].max()
        is_rigid = closed.any() and ranks[rows[0]] == len(own)
        jammed[rows] = is_rigid and given != 0 and weak < least < _SUSPECT
    closes, gap = bool(closed.any()), float(_MARGIN * gap)
    return Redundancy(rounding, float(cutoff), rank, ranks, closes, gap, largest_sizes, jammed)
