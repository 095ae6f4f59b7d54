"""The sweeps over a batch of clips, and what couples more than neighbouring frames.

They come in rounds. The first knows neither speed limits nor contacts. Its result is then brought
within the speed limits, and tells where each contact is to be held. A clip is done when a later
round has hardly lowered its cost.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torchrbd.algorithms.ik.bounds import limit_entries
from torchrbd.algorithms.ik.tasks import POSE, ROWS
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.api.toolkit import constants_of
from torchrbd.ik.clips import Clips, is_observed
from torchrbd.ik.problems import Problems
from torchrbd.ik.trajectory_operations import ik_sweep

_STILL_FALLING = 0.98  # a clip goes on while a round leaves less than this share of its cost


class Sweeps:
    """The clips have `fitted` goals, then `held` ones for contacts. See `ik_sweep` for the rest.

    Tensors here have one leading dimension, for all frames of all clips.
    """

    def __init__(self, clips: Clips, fitted: int, held: int, settings: Tensor) -> None:
        self._clips, self._fitted, self.problems = clips, fitted, clips.by_frame()
        self.settings = self._spread(settings)
        weights, layout = self.problems.given["weights"], self.problems.layout
        if layout.has_posture:
            self._release_posture_in_gaps()
        self._exist = weights.new_ones(clips.count, clips.frames, 2)
        self._exist[:, 0, 0] = self._exist[:, -1, 1] = 0
        self._exist = self._exist.flatten(0, 1)
        self._held = layout.goals[fitted : fitted + held]
        starts = [rows.start for rows in layout.weight_rows()[fitted : fitted + held]]
        self._masks = weights[:, starts].T.detach() > 0
        is_held = [x in self._held for x in layout.goals for _ in range(ROWS[x.shape])]
        self._without_contacts = weights * ~weights.new_tensor(is_held, dtype=torch.bool)

    def solve(self, guess: Tensor, step_limit: Tensor, per_round: int, iterations: int) -> Tensor:
        """From `guess (clips, frames, nq)`, with `step_limit (clips, nv)` between frames."""
        per_round, (clips, frames, nq) = min(per_round, max(1, iterations // 3)), guess.shape
        state, limit = torch.cat([guess, guess], -1).flatten(0, 1), self._spread(step_limit)
        loose, no_limit = self.problems.with_given(weights=self._without_contacts), limit + math.inf
        for done in range(first := min(per_round, iterations - 1)):
            state, _ = self._sweep(loose, state, no_limit, done)
        q = self._within_speed_limits(state[:, :nq].view(clips, frames, nq), step_limit)
        state, before = torch.cat([q, q], -1).flatten(0, 1), q.new_full((clips,), math.inf)
        is_open = torch.ones_like(before, dtype=torch.bool)
        for done in range(iterations - first):
            if self._held and done in (0, per_round // 2, per_round):
                self._anchor(state[:, :nq])
            state, costs = self._sweep(self.problems, state, limit, done)
            if (done + 1) % per_round == 0 or done + 1 == iterations - first:
                # A clip that has settled keeps its result, whatever the others still need.
                q = torch.where(is_open[:, None, None], state[:, :nq].view_as(q), q)
                cost = costs.detach().view(clips, frames).sum(1)
                is_open, before = is_open & (cost < _STILL_FALLING * before), cost
                if not is_open.any():
                    break
        return q.flatten(0, 1)

    def _sweep(self, problems: Problems, state: Tensor, step_limit: Tensor, done: int) -> Any:
        padded = torch.cat([state[:1], state, state[-1:]])
        return problems.run(
            ik_sweep,
            state,
            self._fitted,
            before=padded[:-2],
            after=padded[2:],
            exist=self._exist,
            step_limit=step_limit,
            settings=self.settings,
            momentum=state.new_full((), done / (done + 3)),
        )

    def _release_posture_in_gaps(self) -> None:
        """A joint whose targets are all missing for a while would snap to the posture."""
        problems, rows = self.problems, self.problems.layout.weight_rows()[self._fitted - 1].stop
        if not (weights := self._clips.problems.given["weights"][..., :rows]).all():
            entries = constants_of(problems.model).tree.table(limit_entries)
            is_pulled = is_observed(problems, weights).flatten(0, 1)[:, entries]
            pull = problems.given["posture_weight"] * is_pulled
            self.problems = problems.with_given(posture_weight=pull)

    def _anchor(self, q: Tensor) -> None:
        """Hold each contact at its frame's mean pose while it lasts."""
        frames = [str(goal.frame) for goal in self._held]
        poses = forward_kinematics(self.problems.model, q, frames).transpose(0, 1).flatten(0, 1)
        goes_on = self._masks & self._masks.roll(1, 1) & (self._exist[:, 0] > 0)
        spells = (~goes_on).flatten().cumsum(0) - 1
        sums = torch.zeros_like(poses).index_add(0, spells, poses)[spells]
        # A pose's last entry is 1, so its sum is the count. A mean of rotations need not be rigid.
        means = (sums / sums[:, 3:, 3:]).unflatten(0, self._masks.shape)
        self.problems = self.problems.with_given(
            **{
                goal.argument: x if goal.shape == POSE else x[:, :3, 3].contiguous()
                for goal, x in zip(self._held, means, strict=True)
            }
        )

    def _within_speed_limits(self, q: Tensor, step_limit: Tensor) -> Tensor:
        """The mean of the tightest curves above and below `q (clips, frames, nq)` that are within
        the limits. A jump becomes a ramp that is centred on it."""
        slots = [
            x
            for x in constants_of(self.problems.model).coordinates.slots.values()
            if x.joint.nq == 1
        ]
        entries, columns = (
            torch.tensor([(x.q, x.v) for x in slots], device=q.device).long().view(-1, 2).T
        )
        limit = step_limit[:, columns, None]
        is_fast = (q.diff(dim=1).abs()[..., entries] > limit.mT).any(1)
        if not len(fast := is_fast.any(0).nonzero()[:, 0]):
            return q
        x, is_fast = q.mT[:, entries[fast]], is_fast[:, fast, None]
        # The ramps grow with the clip, beyond what float32 can add an angle to.
        dtype = q.dtype if q.device.type == "mps" else torch.float64
        times = torch.arange(q.shape[1], dtype=dtype, device=q.device)
        ramp = times * torch.where(is_fast, limit[:, fast], 0.0).to(dtype)

        def below(x: Tensor) -> Tensor:
            ahead = (x + ramp).flip(-1).cummin(-1).values.flip(-1) - ramp
            return ahead.minimum((x - ramp).cummin(-1).values + ramp)

        slowed = 0.5 * (below(x.to(dtype)) - below(-x.to(dtype)))
        return q.index_copy(2, entries[fast], torch.where(is_fast, slowed.to(q.dtype), x).mT)

    def _spread(self, x: Tensor) -> Tensor:
        """From clips to their frames."""
        return x[0] if len(x) == 1 else x.repeat_interleave(self._clips.frames, 0)
