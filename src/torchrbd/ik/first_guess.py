"""A first guess at a trajectory: track key frames from several starts, and fill in the rest."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchrbd.algorithms.ik.bounds import has_one_axis, limit_entries
from torchrbd.api.configuration import difference, integrate
from torchrbd.api.toolkit import constants_of, without_replaced
from torchrbd.ik.clips import Clips, is_observed
from torchrbd.ik.layout import argument_shapes
from torchrbd.ik.problems import Problems
from torchrbd.ik.starts import random_starts
from torchrbd.ik.trajectory_operations import ik_follow
from torchrbd.torch_modes import is_tracked

_KEY_INTERVAL = 0.14  # in s
_TRIALS, _TRIALS_WITHOUT_A_START, _ATTRACTIONS = 16, 64, (0.02, 0.06, 0.2)
_MOST_KEYS_AT_ONCE = 20_000  # each trial has a copy of the targets
_LEAST_COUPLING = 1e-5


def first_guess(clips: Clips, dt: float, settings: Tensor, has_start: bool, seed: int) -> Tensor:
    """`(clips, frames, nq)`. Unless it `has_start`, other starts compete with `q0`.

    `settings (clips, 3)` are those of `trajectory_operations`.
    """
    problems, stride = clips.problems, max(1, min(int(_KEY_INTERVAL / dt), clips.frames))
    weights = problems.given["weights"].detach()
    # In each stretch, the frame with the most weight, so that sparse targets are not passed over.
    totals = torch.nn.functional.pad(weights.sum(-1), (0, -clips.frames % stride), value=-1.0)
    keys = totals.unflatten(1, (-1, stride)).argmax(-1)
    keys = keys + stride * torch.arange(keys.shape[1], device=keys.device)
    rows = torch.arange(clips.count, device=keys.device)[:, None]

    places = (clips.frames * rows + keys).flatten()

    layout = problems.layout._replace(shapes=None, kinds=())
    names = argument_shapes(constants_of(problems.model), layout, ())
    keyed = replace(problems, layout=layout, counts=(), given={x: problems.given[x] for x in names})
    timed = {
        name: problems.given[name].flatten(0, 1).index_select(0, places).unflatten(0, keys.shape)
        for name in layout.timed
    }
    largest = weights.amax(1)
    stiffness, coupling, robustness = settings.unbind(1)
    coupling = (coupling / stride**2).maximum(_LEAST_COUPLING * largest.amax(1).square())
    settings = torch.stack([stiffness, coupling, robustness], 1)

    def follow(chosen: Tensor, problems: Problems, trials: _Trials) -> tuple[Tensor, Tensor]:
        spread = replace(problems.map_batched(lambda x, _: x[:, None]), counts=(keys.shape[1],))
        path, cost = spread.run(
            ik_follow,
            trials.start,
            settings=settings[chosen, None],
            attractor=trials.attractor,
            attraction=trials.attraction,
        )
        return path, cost

    def best_path(chosen: Tensor) -> Tensor:
        own, strongest = keyed.take(chosen) if clips.count > at_once else keyed, largest[chosen]
        constant, numbers = own.map(Tensor.detach), rows[: len(chosen)]
        trials = _trials(constant.with_given(weights=strongest), has_start, seed)
        with torch.no_grad():
            paths, costs = follow(chosen, constant, trials)
        best = costs.nan_to_num(math.inf).argmin(1, keepdim=True)
        if is_tracked([*own.tensors, settings]):
            return follow(chosen, own, _Trials(*(x[numbers, best] for x in trials)))[0][:, 0]
        return paths[numbers, best][:, 0]

    keyed = keyed.with_given(**timed)
    at_once = max(1, _MOST_KEYS_AT_ONCE // keys.shape[1])
    path = torch.cat([best_path(chosen) for chosen in rows[:, 0].split(at_once)])
    is_seen = is_observed(problems, timed["weights"])
    # As a rule all joints are alike in this, and then one column of indices serves them.
    is_seen = is_seen[..., :1] if (is_seen == is_seen[..., :1]).all() else is_seen
    return _filled_in(problems, path, keys, is_seen, clips.frames)


class _Trials(NamedTuple):
    """Some arguments of `trajectory.follow`, each with the leading dimensions `(clips, trials)`."""

    start: Tensor
    attractor: Tensor
    attraction: Tensor


def _trials(problems: Problems, has_start: bool, seed: int) -> _Trials:
    """The first starts at `q0`, and has no attractor.

    A floating robot is tried facing in other directions. Any other is tried with other ways to use
    its redundancy, since the one that moves least may end at a limit.
    """
    model, q0 = without_replaced(problems.model), problems.q0[:, None]
    if model.floating_base:
        turns = q0.new_zeros(4, model.nv)
        turns[1:, 3:6] = math.pi * torch.eye(3)
        starts = q0 if has_start else integrate(model, q0, turns)
        return _Trials(starts, starts.detach(), torch.zeros_like(starts[..., 0]))
    count = _TRIALS if has_start else _TRIALS_WITHOUT_A_START
    generator = torch.Generator().manual_seed(seed)
    attractors = torch.cat([q0, random_starts(problems, count - 1, generator)], 1)
    attractions = q0.new_tensor([0.0, *_ATTRACTIONS * count][:count]).repeat(len(q0), 1)
    return _Trials(
        q0.expand_as(attractors) if has_start else attractors.detach(), attractors, attractions
    )


def _filled_in(
    problems: Problems, path: Tensor, keys: Tensor, is_seen: Tensor, frames: int
) -> Tensor:
    """Each joint moves evenly between the key frames at which some target depends on it."""
    model, count = without_replaced(problems.model), keys.shape[1]
    tree, numbers = constants_of(model).tree, torch.arange(count, device=keys.device)[:, None]
    last_seen = torch.where(is_seen, numbers, -1).cummax(1).values
    next_seen = torch.where(is_seen, numbers, count).flip(1).cummin(1).values.flip(1)
    times = torch.arange(frames, device=keys.device)
    passed = torch.searchsorted(keys, times.repeat(len(keys), 1), right=True)
    rows = torch.arange(len(keys), device=keys.device)[:, None]
    before = torch.nn.functional.pad(last_seen, (0, 0, 1, 0), value=-1)[rows, passed]
    after = torch.nn.functional.pad(next_seen, (0, 0, 0, 1), value=count)[rows, passed]
    before, after = (
        torch.where(before < 0, after, before),
        torch.where(after == count, before, after),
    )
    before, after = before.clamp(0, count - 1), after.clamp(0, count - 1)
    start, end = (keys[..., None].expand_as(is_seen).gather(1, x) for x in (before, after))
    share = (times[:, None] - start).to(path.dtype) / (end - start).clamp(min=1)
    first, second = (path.gather(1, x.expand(-1, -1, model.nq)) for x in (before, after))
    share = share.expand_as(first)
    if tree.table(has_one_axis).all():
        return first + share * (second - first)
    return integrate(
        model, first, share[..., tree.table(limit_entries)] * difference(model, first, second)
    )
