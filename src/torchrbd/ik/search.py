"""Iterate to a local minimum, and start again where that is not a solution."""

import math

import numpy as np
import torch
from torch import Tensor

from torchrbd.api.toolkit import constants_of, sample_configurations
from torchrbd.ik.problem import ROWS, Problems, ik_iteration
from torchrbd.isolation import isolated

_FIRST_LEVEL = math.log(0.1)
_CHECK_EVERY = 5  # a check waits for the device
_FIRST_ROUND, _WIDEST_ROUND = 4, 16
# A restart that fails too must be clearly nearer to replace an attempt that began at q0.
_CLEARLY = 1 - 1e-4
_POLISH = 4


def search(problems: Problems, start: Tensor, iterations: int, restarts: int, seed: int) -> Tensor:
    """The best configuration `(n, nq)` for each problem. No problem affects another's."""
    q = descend(problems, start, iterations)
    rows = torch.arange(len(q), device=q.device)
    generator, width = torch.Generator().manual_seed(seed), _FIRST_ROUND
    while True:
        verdict = problems.take(rows).judge(q[rows])
        rows, error = rows[~verdict.success], verdict.error[~verdict.success]
        if not len(rows) or not restarts:
            break
        failed, count = problems.take(rows), min(width, restarts)
        starts = _random_starts(failed, start[rows], count, generator)
        found, better = _best_attempts(failed, starts, start[rows], error, iterations)
        q[rows[better]] = found[better]
        restarts, width = restarts - count, min(2 * width, _WIDEST_ROUND)
    if len(rows):
        # With an error left at the minimum, Gauss-Newton steps converge only linearly.
        q[rows] = descend(problems.take(rows), q[rows], _POLISH * iterations)
    return q


def descend(problems: Problems, q: Tensor, iterations: int) -> Tensor:
    """Launch one kernel per iteration, dropping the problems that have settled."""
    settings = {"limits": problems.limits, "tolerances": problems.tolerances}
    result, rows = torch.empty_like(q), torch.arange(len(q), device=q.device)
    level = q.new_full((len(q),), _FIRST_LEVEL)
    for done in range(1, iterations + 1):
        q, level, working = problems.run(ik_iteration, q, level=level, **settings)
        if done % _CHECK_EVERY == 0 and 2 * len(kept := working.nonzero()[:, 0]) <= len(q):
            result[rows] = q
            if not len(kept):
                return result
            problems, q, level, rows = problems.take(kept), q[kept], level[kept], rows[kept]
    result[rows] = q
    return result


def _best_attempts(
    problems: Problems, starts: Tensor, near: Tensor, error: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """From `starts (n, count, nq)`: the solution nearest to `near`, or else the nearest miss, and
    whether that beats `error`."""
    size, count = starts.shape[:2]
    rows = torch.arange(size, device=starts.device)
    copies = problems.take(rows.repeat_interleave(count))
    found = descend(copies, starts.flatten(0, 1), iterations)
    success, errors = (x.view(size, count) for x in copies.judge(found)[:2])
    found = found.unflatten(0, (size, count))
    distance = (found - near[:, None]).square().sum(-1).masked_fill(~success, math.inf)
    solved = success.any(1)
    chosen = torch.where(solved, distance.argmin(1), errors.argmin(1))
    return found[rows, chosen], solved | (errors[rows, chosen] < _CLEARLY * error)


def _random_starts(
    problems: Problems, start: Tensor, count: int, generator: torch.Generator
) -> Tensor:
    """`(n, count, nq)`. Floating joints, and joints that move no weighted target, stay put."""
    constants = constants_of(problems.model)
    # Isolated, because the vmap inside torch.func.jacfwd refuses random numbers.
    drawn = isolated(
        lambda: sample_configurations(constants, (count,), start.dtype, generator.device, generator)
    ).to(start.device)
    moves = []
    for frame, shape in problems.layout:
        entries = np.zeros(constants.nq, dtype=bool)
        for body in constants.tree.path(constants.body_of(frame)):
            slot = constants.tree.slots[constants.tree.row[body]]
            entries[slot.q : slot.q + slot.joint.nq] = slot.joint.kind != "floating"
        moves += [entries] * ROWS[shape]
    moved = torch.from_numpy(np.array(moves)).to(start.device)
    redrawn = ((problems.weights > 0)[:, :, None] & moved).any(1)
    return torch.where(redrawn[:, None], drawn.clamp(*problems.limits), start[:, None])
