"""A first guess at a trajectory: track key frames from several starts, and fill in the rest."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from torchrbd.algorithms.ik.bounds import has_one_axis, limit_entries
from torchrbd.api.configuration import difference, integrate
from torchrbd.api.toolkit import constants_of, without_replaced
from torchrbd.ik.clips import Clips
from torchrbd.ik.operations import argument_shapes
from torchrbd.ik.problems import Problems
from torchrbd.ik.search import entries_of_rows, random_starts
from torchrbd.ik.trajectory_operations import ik_follow
from torchrbd.torch_modes import is_tracked

_KEY_INTERVAL = 0.14  # in s
_STARTS = 16
_LEAST_COUPLING = 1e-4


def first_guess(
    clips: Clips, dt: float, coupling: Tensor, stiffness: Tensor, seed: int | None
) -> Tensor:
    """`(clips, frames, nq)`. With a `seed`, random starts compete with `q0`.

    `coupling` and `stiffness` are `(clips,)`.
    """
    problems, stride = clips.problems, max(1, min(int(_KEY_INTERVAL / dt), clips.frames))
    weights = problems.given["weights"].detach()
    # In each stretch, the frame with the most weight, so that sparse targets are not passed over.
    totals = torch.nn.functional.pad(weights.sum(-1), (0, -clips.frames % stride), value=-1.0)
    keys = totals.unflatten(1, (-1, stride)).argmax(-1)
    keys = keys + stride * torch.arange(keys.shape[1], device=keys.device)
    rows = torch.arange(clips.count, device=keys.device)[:, None]

    layout = problems.layout._replace(shapes=None, kinds=())
    names = argument_shapes(constants_of(problems.model), layout, ())
    keyed = replace(problems, layout=layout, counts=(), given={x: problems.given[x] for x in names})
    timed = {name: problems.given[name][rows, keys] for name in clips.timed}
    coupling = (coupling / stride**2).maximum(_LEAST_COUPLING * weights.amax((1, 2)).square())

    def follow(problems: Problems, starts: Tensor) -> tuple[Tensor, Tensor]:
        spread = problems.map_batched(lambda x, _: x[:, None])
        more = {"stiffness": stiffness[:, None], "coupling": coupling[:, None]}
        path, cost = replace(spread, counts=(keys.shape[1],)).run(ik_follow, starts, **more)
        return path, cost

    keyed, starts = keyed.with_given(**timed), problems.q0.detach()[:, None]
    if seed is not None:
        starts = _starts(keyed.with_given(weights=weights.amax(1)), seed)
    with torch.no_grad():
        paths, costs = follow(keyed.map(Tensor.detach), starts)
    best = costs.nan_to_num(math.inf).argmin(1, keepdim=True)
    if is_tracked([*keyed.tensors, coupling]):
        path = follow(keyed, starts[rows, best])[0][:, 0]
    else:
        path = paths[rows, best][:, 0]
    moves = torch.from_numpy(entries_of_rows(problems)).to(weights)
    is_seen = (timed["weights"].detach() @ moves > 0) | layout.has_loops
    is_seen = is_seen[..., :1] if (is_seen == is_seen[..., :1]).all() else is_seen
    return _filled_in(problems, path, keys, is_seen, clips.frames)


def _starts(problems: Problems, seed: int) -> Tensor:
    """`(clips, n, nq)`: `q0` first. A floating robot keeps its joints, and is turned as a whole."""
    model, q0 = without_replaced(problems.model), problems.q0.detach()[:, None]
    if model.floating_base:
        turns = q0.new_zeros(4, model.nv)
        turns[1:, 3:6] = math.pi * torch.eye(3)
        return integrate(model, q0, turns)
    generator = torch.Generator().manual_seed(seed)
    return torch.cat([q0, random_starts(problems.map(Tensor.detach), _STARTS - 1, generator)], 1)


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
