"""From the arguments of `solve_ik_trajectory` to a checked batch of clips."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchrbd.algorithms.ik.tasks import HEIGHT, POSE, POSITION, ROWS
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Model, Shape, as_tensor, constants_of
from torchrbd.errors import ArgumentError
from torchrbd.ik.arguments import COM, Request, check_mapping, read_request, reals, shape_of
from torchrbd.ik.layout import Goal, argument_shapes
from torchrbd.ik.operations import ik_fault
from torchrbd.ik.problems import Problems
from torchrbd.ik.starts import entries_of_rows
from torchrbd.ik.trajectory_operations import FLOOR_CLEARANCE


@dataclass(frozen=True)
class Clips:
    """`problems` has one leading dimension, of clips. Its targets and weights have one more, of
    `frames`. `batch` is the shape that the clips had."""

    problems: Problems
    batch: Shape
    frames: int

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    def by_frame(self) -> Problems:
        """A flat batch of all frames of all clips."""
        timed = {name: self.problems.given[name] for name in self.problems.layout.timed}
        shared = self.problems.with_given(**{name: x[0, 0] for name, x in timed.items()})
        spread = shared.map_batched(
            lambda x, _: x[0] if self.count == 1 else x.repeat_interleave(self.frames, 0)
        )
        return spread.with_given(**{name: x.flatten(0, 1) for name, x in timed.items()})

    def with_goals(self, goals: list[tuple[Goal, Tensor, Tensor]]) -> "Clips":
        """With more goals, each with its value and its weight, both with clips and frames."""
        problems, layout = self.problems, self.problems.layout
        layout = layout._replace(goals=(*layout.goals, *(goal for goal, *_ in goals)))
        weights = [x[..., None].expand(-1, -1, ROWS[goal.shape]) for goal, _, x in goals]
        given = problems.given | {goal.argument: value for goal, value, _ in goals}
        given["weights"] = torch.cat([given["weights"], *weights], -1)
        order = argument_shapes(constants_of(problems.model), layout, problems.counts)
        given = {name: given[name] for name in order}
        return replace(self, problems=replace(problems, layout=layout, given=given))

    def per_frame(self, name: str, value: Any) -> Tensor:
        """`(clips, frames)`, from a number or `(..., T)`."""
        tensor = reals(name, value, self.problems.q0)
        return self.per_clip(name, tensor, (self.frames,))

    def per_clip(self, name: str, tensor: Tensor, shape: Shape) -> Tensor:
        try:
            return tensor.expand((*self.batch, *shape)).reshape(self.count, *shape)
        except RuntimeError:
            raise ArgumentError(
                f"{name} has shape {tuple(tensor.shape)}, which does not broadcast to the clips' "
                f"{(*self.batch, *shape)}."
            ) from None


def read_clips(model: Model, request: Request) -> Clips:
    check_mapping("targets", request.targets)
    check_mapping("weights", weights := {} if request.weights is None else request.weights)
    named = {name: (f"targets[{name!r}]", x) for name, x in request.targets.items()}
    named |= {} if request.com is None else {COM: (COM, request.com)}
    values = {name: _target(*x) for name, x in named.items()}
    if not values:
        raise ArgumentError("targets is empty; expected poses or positions for some frame.")
    shapes = {name: shape_of(named[name][0], x) for name, x in values.items()}
    lengths = {name: x.shape[: -len(shapes[name])][-1:] for name, x in values.items()}
    frames = {size for length in lengths.values() for size in length}
    if len(frames - {1}) > 1 or not all(frames) or not frames:
        found = ", ".join(f"{named[name][0]} {tuple(x.shape)}" for name, x in values.items())
        raise ArgumentError(
            "The targets need one number of frames T, of at least 1, as (..., T, 3) or "
            f"(..., T, 4, 4), and have the shapes {found}."
        )
    size, like, weights = max(frames), next(iter(values.values())), dict(weights)
    for name in values.keys() & weights.keys():
        weights[name] = _weight(f"weights[{name!r}]", weights[name], size, shapes[name], like)
        values[name] = _without_gaps(named[name][0], values[name], shapes[name], weights[name])

    com = values.pop(COM) if request.com is not None else None
    given = request._replace(targets=values, com=com, weights=weights)
    problems = read_request(model, given)
    problems = problems.map(Tensor.detach) if request.wants_numpy() else problems
    timed = problems.layout.timed
    framed = {name: problems.given[name] for name in timed}
    _refuse_frames(problems, timed, size)
    problems = problems.map_batched(lambda x, shape: x.unsqueeze(-1 - len(shape)))
    problems = problems.with_given(**framed)
    *batch, _ = problems.batch()
    if problems.is_traced():
        raise ArgumentError("solve_ik_trajectory cannot run inside fuse, vmap or a traced graph.")
    try:
        problems.check(problems.run(ik_fault, problems.q0))
    except ArgumentError as error:
        is_gap = str(error).startswith("targets[") and "NaN" in str(error)
        raise ArgumentError(f"{error}{' Give missing frames a weight of zero.' * is_gap}") from None

    count, shapes = math.prod(batch), problems.shapes
    flat = problems.with_given(
        q0=problems.q0.expand(*batch, 1, -1),
        **{name: x.new_zeros(shapes[name]) for name, x in framed.items()},
    ).map_batched(lambda x, shape: x.expand(*batch, 1, *shape).reshape(count, *shape))
    framed = {
        name: x.expand(*batch, size, *shapes[name]).reshape(count, size, *shapes[name]).contiguous()
        for name, x in framed.items()
    }
    return Clips(flat.with_given(**framed), tuple(batch), size)


def is_observed(problems: Problems, weights: Tensor) -> Tensor:
    """Flags `(clips, frames, nq)`, from `weights (clips, frames, rows)` of the first goals.

    A joint is observed where it moves a row that has weight. One that never does, or that may be
    part of a loop, is observed where any is.
    """
    moves = torch.from_numpy(entries_of_rows(problems)[: weights.shape[-1]]).to(weights)
    is_seen = weights.detach() @ moves > 0
    goes_along = ~is_seen.any(1, keepdim=True) | problems.layout.has_loops
    return is_seen | (is_seen.any(2, keepdim=True) & goes_along)


def contact_goals(clips: Clips, contacts: Any) -> list[tuple[Goal, Tensor, Tensor]]:
    """For `with_goals`. The values are placeholders. A frame with pose targets keeps a pose."""
    check_mapping("contacts", contacts)
    problems, goals = clips.problems, []
    posed = {x.frame for x in problems.layout.goals if x.shape == POSE}
    for frame, flags in contacts.items():
        constants_of(problems.model).frame_id(frame)
        goal = Goal(f"contacts[{frame!r}]", frame, POSE if frame in posed else POSITION)
        mask = clips.per_frame(goal.argument, flags).detach()
        if not ((mask == 0) | (mask == 1)).all():
            raise ArgumentError(f"{goal.argument} must hold booleans, or only 0 and 1.")
        value = torch.eye(4).to(mask) if goal.shape == POSE else mask.new_zeros(3)
        goals.append((goal, value.repeat(*mask.shape, *[1] * len(goal.shape)), mask))
    return goals


def floor_goals(
    clips: Clips, floor: Any, contacts: Mapping[str, Any]
) -> list[tuple[Goal, Tensor, Tensor]]:
    """For `with_goals`."""
    if floor is None:
        return []
    if not isinstance(floor, Mapping):
        if not contacts:
            raise ArgumentError(
                "A single floor is for the frames in contacts, and there are none. Give the least "
                "height of each frame, as floor={'left_foot': 0.0}."
            )
        floor = dict.fromkeys(contacts, floor)
    goals = []
    for frame, value in floor.items():
        constants_of(clips.problems.model).frame_id(frame)
        goal = Goal(f"floor[{frame!r}]", frame, HEIGHT)
        height = clips.per_frame(goal.argument, value)
        if not height.isfinite().all():
            raise ArgumentError(f"{goal.argument} holds NaN or infinity.")
        goals.append((goal, height + FLOOR_CLEARANCE, torch.ones_like(height)))
    return goals


def _refuse_frames(problems: Problems, timed: list[str], frames: int) -> None:
    """Raise for a tensor that seems to be given for each frame, and would make as many clips."""
    shapes = problems.shapes
    leading = {name: x.shape[: x.dim() - len(shapes[name])] for name, x in problems.given.items()}
    if frames == 1 or any(leading[name][-2:-1] == (frames,) for name in timed):
        return
    for name in leading:
        if name not in timed and leading[name][-1:] == (frames,):
            raise ArgumentError(
                f"{name} has shape {tuple(problems.given[name].shape)}, but is one value for a "
                f"whole clip. If you mean {frames} clips, expand the targets to as many."
            )


def _target(name: str, value: Any) -> Tensor:
    tensor = as_tensor(name, value)
    if tensor.shape[-2:] != (3, 4):
        return tensor
    return torch.cat([tensor, torch.eye(4).to(tensor)[3:].expand(*tensor.shape[:-2], 1, 4)], -2)


def _weight(name: str, value: Any, frames: int, shape: Shape, like: Tensor) -> Tensor:
    """With a last axis for the rows, which a weight for each frame may lack."""
    tensor, rows = reals(name, value, like), ROWS[shape]
    if not tensor.dim():
        return tensor[None]
    last = tensor.shape[-1]
    if last == frames == rows:
        if tensor.dim() < 2 or tensor.shape[-2] not in (1, frames):
            raise ArgumentError(
                f"{name} has shape {tuple(tensor.shape)}, which may mean frames or axes. Give it "
                f"as (..., {frames}, 1) or as (..., 1, {rows})."
            )
    elif last == frames:
        return tensor[..., None]
    elif last not in (1, rows):
        raise ArgumentError(
            f"{name} has shape {tuple(tensor.shape)}; expected a number, (..., {frames}) for one "
            f"weight per frame, ({rows},) for one per axis, or (..., {frames}, {rows})."
        )
    return tensor


def _without_gaps(name: str, value: Tensor, shape: Shape, weight: Tensor) -> Tensor:
    """A frame of weight zero may hold anything, such as the NaN of a missing marker."""
    if weight.all():
        return value
    is_missing = (weight == 0).all(-1)
    toolkit.Signature([name, "its weight"], [shape, ()]).check([value, is_missing.to(value.dtype)])
    if shape == POSE:
        return torch.where(is_missing[..., None, None], torch.eye(4).to(value), value)
    return torch.where(is_missing[..., None], 0.0, value)
