"""Start again from random joint positions where an attempt has failed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.ik.bounds import TURN, has_one_axis, limits_in, periodic_entries
from torchrbd.algorithms.ik.tasks import ROWS
from torchrbd.api.toolkit import constants_of
from torchrbd.ik.operations import ik_solve, ik_unmet_rows
from torchrbd.ik.problems import Problems, numbers
from torchrbd.isolation import isolated

_FIRST_ROUND, _WIDEST_ROUND = 4, 16
# A restart that fails too must be clearly nearer to replace an attempt that began at q0.
_CLEARLY = 1 - 1e-4
POLISH = 4
_KEPT_SHARE = 0.8
_LONGEST_RANGE = 100.0  # in m or rad: a wider one is a file's way to say that there is no limit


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
    if problems.layout.has_posture or any(goal.is_soft for goal in problems.layout.goals):
        best = attempt(problems, best.q, last)
    elif len(rows):
        _put(best, rows, attempt(problems.take(rows), best.q[rows], last))
    # The nearest miss may be stuck in an obstacle, and one that is sought from a free q0 is not.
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


def random_starts(problems: Problems, count: int, generator: torch.Generator) -> Tensor:
    """`(n, count, nq)`. Floating joints, and joints that move no weighted target, stay at `q0`.

    Where the limits are wider than a turn, or are none, the starts lie around `q0`.
    """
    constants, q0 = constants_of(problems.model), problems.q0
    precision = np.float32 if q0.dtype == torch.float32 else np.float64
    limits = limits_in(constants, precision)
    slots = constants.coordinates.slots.values()
    spans = [2.0 if x.joint.kind == "prismatic" else TURN for x in slots for _ in range(x.joint.nq)]
    is_wide = periodic_entries(constants, problems.layout.has_loops)
    is_wide |= limits[1] > limits[0] + _LONGEST_RANGE
    lower, upper, span = q0.new_tensor(np.array([*limits, np.where(is_wide, spans, np.inf)]))
    start = q0.clamp(lower, upper)
    if "max_step" in problems.given:
        reach = problems.given["max_step"][..., [x.v for x in slots for _ in range(x.joint.nq)]]
        lower, upper = lower.maximum(start - reach), upper.minimum(start + reach)
    span = span.minimum(upper - lower)
    lower = (start - 0.5 * span).minimum(upper - span).maximum(lower)

    def draw() -> Tensor:
        shape, is_scalar = (count, constants.nq), constants.tree.table(has_one_axis)
        uniform = torch.rand(shape, dtype=q0.dtype, generator=generator)
        normal = torch.randn(shape, dtype=q0.dtype, generator=generator)
        return torch.where(torch.from_numpy(is_scalar), uniform, normal)

    # Isolated, because the vmap inside torch.func.jacfwd refuses random numbers.
    drawn = isolated(draw).to(q0.device)
    is_scalar = torch.from_numpy(constants.tree.table(has_one_axis)).to(q0.device)
    drawn = torch.where(is_scalar, lower[:, None] + drawn * span[..., None, :], drawn)
    is_hard = [not x.is_soft for x in problems.layout.goals for _ in range(ROWS[x.shape])]
    jointed = [x.joint.kind != "floating" for x in slots for _ in range(x.joint.nq)]
    moves = entries_of_rows(problems) & np.outer(is_hard, jointed).astype(bool)
    counts = (problems.given["weights"] > 0)[..., None] & torch.from_numpy(moves).to(q0.device)
    redrawn = counts.any(-2)
    if "max_step" in problems.given:
        redrawn = redrawn & is_scalar
    return torch.where(redrawn[..., None, :], drawn, start[:, None])


def entries_of_rows(problems: Problems) -> NDArray[np.bool_]:
    """Flags `(rows, nq)`: which joints move each row of the targets."""
    constants = constants_of(problems.model)
    if (key := (entries_of_rows, problems.layout.goals)) not in constants.cache:
        rows = []
        for goal in problems.layout.goals:
            entries = np.full(constants.nq, goal.frame is None)
            own, other = (
                {*constants.tree.path(constants.body_of(x))} if x else set[int]()
                for x in (goal.frame, goal.observer)
            )
            for body in own ^ other:
                slot = constants.tree.slots[constants.tree.row[body]]
                entries[slot.q : slot.q + slot.joint.nq] = True
            rows += [entries] * ROWS[goal.shape]
        constants.cache[key] = np.array(rows, bool).reshape(len(rows), constants.nq)
    flags: NDArray[np.bool_] = constants.cache[key]
    return flags
