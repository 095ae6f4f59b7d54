"""Start again from random joint positions where an attempt has failed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchrbd.ik.operations import ik_solve, ik_unmet_rows
from torchrbd.ik.problems import Problems, numbers
from torchrbd.ik.starts import entries_of_rows, random_starts
from torchrbd.isolation import isolated

_FIRST_ROUND, _WIDEST_ROUND = 4, 16  # how many restarts of a sample run in one launch
# A restart that fails too must be clearly nearer to replace an attempt that began at q0.
_CLEARLY = 1 - 1e-4
POLISH = 4  # the last attempt may take this many times the steps of the others
_KEPT_SHARE = 0.8  # the chance that a restart keeps the joints of a target that is met


class Settings(NamedTuple):
    """The numbers of the kernel's `pose_problem.Settings`."""

    position_tolerance: float
    rotation_tolerance: float
    steps: int
    soft_steps: int


class Attempt(NamedTuple):
    """The results of `ik_solve`. `shortfall` is the length of the hard rows."""

    q: Tensor
    success: Tensor
    error: Tensor
    position_error: Tensor
    rotation_error: Tensor
    shortfall: Tensor
    feasible: Tensor
    fault: Tensor


def attempt(
    problems: Problems, q: Tensor, settings: Sequence[float], has_derivatives: bool = False
) -> Attempt:
    """One launch, from `q`."""
    return Attempt(*problems.run(ik_solve, q, has_derivatives, settings=numbers(settings, q)))


def search(problems: Problems, settings: Settings, restarts: int, seed: int) -> Attempt:
    """The best answer to each of a flat batch of problems. No problem affects another's."""
    quick, last = settings._replace(soft_steps=0), settings._replace(steps=POLISH * settings.steps)
    best = attempt(problems, problems.q0.detach(), quick)
    problems.check(best.fault)
    rows = (best.success == 0).nonzero()[:, 0]
    generator, width = torch.Generator().manual_seed(seed), _FIRST_ROUND
    while len(rows) and restarts:
        count = min(width, restarts)
        failed = problems.take(rows)
        starts = random_starts(failed, count, generator)
        if sum(not goal.is_soft for goal in problems.layout.goals) > 1:
            starts = _keeping_limbs(failed, starts, best.q[rows], quick, generator)
        found = _best_attempts(failed, starts, quick)
        is_better = (found.success > 0) | (found.shortfall < _CLEARLY * best.shortfall[rows])
        _put(best, rows[is_better], [x[is_better] for x in found])
        rows, restarts = rows[found.success == 0], restarts - count
        width = min(2 * width, _WIDEST_ROUND)
    # With an error left at the minimum, Gauss-Newton steps converge only linearly.
    if problems.layout.has_soft_tasks:
        best = attempt(problems, best.q, last)
    elif len(rows):
        _put(best, rows, attempt(problems.take(rows), best.q[rows], last))
    # The nearest miss may be stuck in an obstacle. A search from a collision-free q0 stays free.
    if len(rows) and len(stuck := (best.feasible == 0).nonzero()[:, 0]):
        again = attempt(problems.take(stuck), problems.q0.detach()[stuck], last)
        _put(best, stuck[again.feasible > 0], [x[again.feasible > 0] for x in again])
    return best


def _put(results: Attempt, rows: Tensor, values: Sequence[Tensor]) -> None:
    for x, y in zip(results, values, strict=True):
        x[rows] = y


def _best_attempts(problems: Problems, starts: Tensor, settings: Sequence[float]) -> Attempt:
    """From `starts (n, count, nq)`: the solution nearest to `q0`, or else the nearest miss."""
    found = attempt(problems.map_batched(lambda x, _: x[:, None]), starts, settings)
    failed = found.success == 0
    distance = (found.q - problems.q0[:, None]).square().sum(-1).masked_fill(failed, math.inf)
    chosen = torch.where(failed.all(1), found.shortfall.argmin(1), distance.argmin(1))
    rows = torch.arange(len(starts), device=starts.device)
    return Attempt(*(x[rows, chosen] for x in found))


def _keeping_limbs(
    problems: Problems, starts: Tensor, best: Tensor, settings: Settings, generator: torch.Generator
) -> Tensor:
    """Most of the `starts` keep the joints of most targets that the `best (n, nq)` has met.

    Several limbs would seldom all succeed in the same attempt.
    """
    layout, count = problems.layout, starts.shape[1]
    unmet = problems.run(ik_unmet_rows, best, settings=numbers(settings, best)) > 0
    chances = isolated(lambda: torch.rand(count, len(layout.goals), generator=generator))
    is_kept = (chances < _KEPT_SHARE).to(best.device)
    is_kept[::_FIRST_ROUND] = False
    has_weight = problems.given["weights"] > 0
    counts = [
        has_weight[..., rows].any(-1) & ~unmet[:, rows].any(-1) & (not goal.is_soft)
        for goal, rows in zip(layout.goals, layout.weight_rows(), strict=True)
    ]
    is_kept = is_kept & torch.stack(counts, -1)[:, None]
    moves = entries_of_rows(problems)[[rows.start for rows in layout.weight_rows()]]
    stays = (is_kept[..., None] & torch.from_numpy(moves).to(best.device)).any(-2)
    mixed = torch.where(stays, best[:, None], starts)
    # Along one chain, a target that is met can hold all the joints of one that is not.
    return torch.where(
        (stays | (starts == problems.q0[:, None])).all(-1, keepdim=True), starts, mixed
    )
