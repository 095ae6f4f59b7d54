"""Inverse kinematics for one configuration: the stages of the search.

1. `_MEET` lowers the hard rows until they are met.
2. `_RESTORE` follows if that failed. It meets the constraints alone, and the targets are `missed`.
3. `_REFINE` uses the freedom that is left. Each step lowers the soft cost along the hard rows' null
   space, and is followed by meeting those again.

Samples are in different stages at once, so each round of one loop serves all three.
"""

import torch
from torch import Tensor

from torchrbd.algorithms.ik.pose_problem import PoseProblem
from torchrbd.algorithms.ik.pose_steps import FIRST_DAMPING, MAX_STEPS, adapted, meet, soft_step
from torchrbd.control import Tensors, control_for
from torchrbd.spatial.algebra import dot

# Stopping well inside the tolerances keeps a solution within them when it is rounded or rechecked.
_TOLERANCE_SHARE, _ROUGH_SHARE = 0.1, 0.5
_STEPS_BACK = 6  # the most steps to meet the hard rows again after a soft step
_LAST_STEP = 10  # in tolerances: a soft step shorter than this ends the search
_MEET, _RESTORE, _REFINE, _DONE = range(4)


def solve(problem: PoseProblem, q: Tensor) -> Tensors:
    """The answer that is found from `q (nq, B)`, which is within the bounds, and its `r`."""
    settings, one, tasks = problem.settings, problem.one, problem.tasks
    if not problem.data.model.constants.nv:
        return q, tasks.residual(q)
    if not problem.has_soft_tasks and tasks.rows == tasks.target_rows:
        q, residual, _ = meet(problem, q, problem.hard, settings.steps, _TOLERANCE_SHARE * one)
        return problem.bounds.unwound(q, False), residual
    start, control = q, control_for(problem.data.q)

    def improve(values: Tensors) -> Tensors:
        q, kept, stage, missed, damping, count, to_beat = values
        is_refining = stage == _REFINE
        tried, forces, before, expected, length = control.when(
            torch.where(is_refining, one, 0.0),
            lambda _: soft_step(problem, q, missed, damping),
            (q, 0 * problem.hard, 0 * one, 0 * one, 0 * one),
        )
        hard = problem.hard_weights(missed)
        steps = torch.where(is_refining, _STEPS_BACK, settings.steps)
        is_rough = (stage == _MEET) & problem.has_soft_tasks
        share = torch.where(is_rough, _ROUGH_SHARE * one, _TOLERANCE_SHARE)
        tried, residual, earlier = meet(problem, tried, hard, steps, share)
        tried = torch.where(stage == _MEET, problem.bounds.unwound(tried, tasks.has_loops), tried)
        is_met = problem.is_met(residual, hard, torch.where(is_refining, _ROUGH_SHARE * one, one))

        # The multipliers' term keeps a step from gaining by merely violating the hard rows.
        cost = problem.soft_cost(tried, residual, missed)
        gain = torch.where(is_met, before - cost - dot(forces, residual), -one)
        is_last = length < _LAST_STEP * torch.minimum(*settings[:2])
        is_last = is_last | (expected.abs() <= problem.rounding(4e-7, 1e-15) * before.abs())
        is_last = torch.where(is_refining, is_last | (count + 1 >= settings.soft_steps), ~is_met)
        after_meeting = torch.where(
            is_met, (_REFINE if problem.has_soft_tasks else _DONE) * one, _RESTORE
        )
        following = torch.where(
            stage == _MEET,
            torch.where(settings.soft_steps > 0, after_meeting, _DONE),
            torch.where(is_last, _DONE * one, _REFINE),
        )
        is_kept = ~is_refining | (gain > 0)

        # A miss is never worse than a start that keeps the constraints, or tracking chatters.
        is_fallback = (stage == _MEET) & problem.is_feasible(earlier)
        goes_back = (stage == _RESTORE) & (to_beat > 0) & (~is_met | (cost > to_beat))
        return (
            torch.where(goes_back, start, torch.where(is_kept, tried, q)),
            torch.where(is_kept, residual, kept),
            torch.where(goes_back, stage, following),
            torch.where(following == _RESTORE, 1.0, missed),
            torch.where(is_refining, adapted(damping, gain, expected), damping),
            torch.where(is_refining, count + 1, count),
            torch.where(is_fallback, problem.soft_cost(start, earlier, one), 0.0),
        )

    first = (q, 0 * problem.hard, _MEET * one, 0 * one, FIRST_DAMPING * one, 0 * one, 0 * one)
    q, residual, *_ = control.while_loop(lambda x: x[2] < _DONE, improve, first, MAX_STEPS)
    return q if problem.posture else problem.bounds.unwound(q, tasks.has_loops), residual
