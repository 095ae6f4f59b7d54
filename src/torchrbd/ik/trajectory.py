"""`solve_ik_trajectory`: whole clips at once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.toolkit import Array, Model, check_model, constants_of
from torchrbd.errors import ArgumentError
from torchrbd.ik.arguments import (
    POSTURE_WEIGHT,
    Request,
    checked_tolerances,
    per_joint,
    reals,
    uncompiled,
)
from torchrbd.ik.clips import Clips, contact_goals, floor_goals, read_clips
from torchrbd.ik.first_guess import first_guess
from torchrbd.ik.solve import MAX_ITERATIONS
from torchrbd.ik.sweeps import Sweeps
from torchrbd.ik.trajectory_operations import ik_frame_verdict
from torchrbd.validation import positive_number, whole_number

_STIFFNESS = 20.0  # the weight of a constraint, in units of the largest target's
_SPEED_SHARE = 0.999  # so that rounding leaves the speeds within their limits
_PER_ROUND, _ROUNDS, _USUAL_RATE = 6, 50, 30.0


@dataclass(frozen=True)
class IKTrajectory(Generic[Array]):
    """What `solve_ik_trajectory` found, for each frame of each clip."""

    q: Array
    """`(..., T, nq)`, within the limits on position and speed."""
    success: Array
    """`(..., T)`: whether the frame is `feasible`, and meets its targets within the tolerances."""
    feasible: Array
    """`(..., T)`: whether the contacts, the floor, the loops and the margins are respected."""
    error: Array
    """`(..., T)`: the length of the weighted errors of all targets."""
    position_error: Array
    """`(..., T)`: the largest distance to a target that has weight, in m."""
    rotation_error: Array
    """`(..., T)`: the largest angle to one, in rad."""


torch_internals.register_pytree(
    IKTrajectory, lambda x: (vars(x), None), lambda x, _: IKTrajectory(*x)
)


@uncompiled
def solve_ik_trajectory(
    model: Model,
    targets: Mapping[str, Array],
    dt: float,
    q0: Array | None = None,
    *,
    weights: Mapping[str, Any] | None = None,
    relative_to: str | Mapping[str, str] | None = None,
    com: Array | None = None,
    posture: Array | None = None,
    posture_weight: Any = POSTURE_WEIGHT,
    smoothness: Array | float = 0.002,
    huber: float | None = None,
    max_velocity: Any = None,
    contacts: Mapping[str, Any] | None = None,
    floor: Any = None,
    loops: bool = True,
    avoid: Any = None,
    margin: Array | float = 0.0,
    self_margin: Array | float = 0.0,
    position_tolerance: float = 1e-3,
    rotation_tolerance: float = 1e-2,
    iterations: int | None = None,
    seed: int = 0,
) -> IKTrajectory[Array]:
    """Find smooth motions within the limits on position and speed that follow moving targets.

    Each frame adds the squares of its targets' weighted errors, of its weighted distance from the
    posture, and of `smoothness` times its velocity. Their sum is minimised. Leading dimensions
    count clips, and broadcast. Arguments that are not listed are those of `solve_ik`, for a clip.

    Args:
        targets: For each frame of the robot, positions `(..., T, 3)` or poses `(..., T, 4, 4)`, of
            which the last row may be left out. One without `T` stands still.
        dt: The time between two frames, in s.
        q0: A guess `(..., nq)` at the first frame, which chooses the branch to follow. Without it,
            several are tried, and the one that follows the whole clip best is kept.
        weights: For some targets: a number, `(..., T)` for each frame, `(3,)` or `(6,)` for each
            axis, or `(..., T, 3 or 6)`. A frame of weight zero is not read, and may hold NaN.
        com: Targets `(..., T, 3)` for the centre of mass.
        smoothness: The error, in m, that costs as much as 1 rad/s or 1 m/s: a number or `(...)`.
        huber: The weighted error, in m or rad, beyond which a target's cost grows linearly and not
            as its square (the pseudo-Huber loss). Then a stray marker pulls less on the rest.
        max_velocity: Speed limits of one-axis joints, given as `posture_weight` is. The lesser of
            this and `model.velocity_limit` holds.
        contacts: For some frames of the robot, booleans `(..., T)`. While they are true it keeps
            its position, and its rotation too if its targets are poses.
        floor: For some frames of the robot, their least z in m: a number or `(..., T)`. Without
            names, it is for all in `contacts`.
        iterations: The most sweeps over all frames. The default is 300, and more in proportion
            above 30 frames a second. A clip stops sooner once its cost has settled.
        seed: Chooses the random starts and postures that a fixed robot is tried with.
    """
    check_model(model)
    dt = positive_number("dt", dt, finite=True)
    # A sweep reaches only the next frame, so the same time takes more of them at a higher rate.
    per_round = math.ceil(_PER_ROUND * max(1, 1 / (_USUAL_RATE * dt)) - 1e-6)
    iterations = min(_ROUNDS * per_round, MAX_ITERATIONS) if iterations is None else iterations
    iterations = whole_number("iterations", iterations, 1, MAX_ITERATIONS)
    seed = whole_number("seed", seed, 0, 2**64 - 1)
    tolerances = checked_tolerances(position_tolerance, rotation_tolerance)
    huber = None if huber is None else positive_number("huber", huber)
    if not model.nv:
        raise ArgumentError("solve_ik_trajectory needs a robot with a joint that moves.")
    tasks = (weights, relative_to, com, posture, posture_weight, loops, avoid, margin, self_margin)
    request = Request(targets, q0, *tasks)
    clips = read_clips(model, request)
    if q0 is None and posture is not None:
        start = clips.problems.given["posture"].detach().expand_as(clips.problems.q0)
        clips = replace(clips, problems=clips.problems.with_given(q0=start.contiguous()))
    contacts = {} if contacts is None else contacts
    held = contact_goals(clips, contacts)
    constrained = clips.with_goals(held + floor_goals(clips, floor, contacts))
    settings = _settings(clips, dt, smoothness, huber)
    step_limit = _step_limit(clips, dt, max_velocity)
    if not clips.count:
        return _result(clips, request, (clips.problems.q0.new_zeros(0),) * 5, tolerances)
    fitted = len(clips.problems.layout.goals)
    sweeps = Sweeps(constrained, fitted, len(held), settings)
    guess = first_guess(clips, dt, settings, q0 is not None, seed)
    q = sweeps.solve(guess, step_limit, per_round, iterations)
    more = {"settings": sweeps.settings, "tolerances": q.new_tensor(tolerances)}
    verdict: tuple[Tensor, ...] = sweeps.problems.run(ik_frame_verdict, q, fitted, **more)
    return _result(clips, request, (q, *verdict), tolerances)


def _settings(clips: Clips, dt: float, smoothness: Any, huber: float | None) -> Tensor:
    """`(clips, 3)`, as `trajectory_operations` takes them."""
    smoothness = clips.per_clip(
        "smoothness", reals("smoothness", smoothness, clips.problems.q0), ()
    )
    if not (smoothness.isfinite() & (smoothness >= 0)).all():
        raise ArgumentError("smoothness must be finite, and not negative.")
    largest = clips.problems.given["weights"].amax((1, 2))
    stiffness = _STIFFNESS * torch.where(largest > 0, largest, 1.0)
    robustness = torch.full_like(stiffness, 0.0 if huber is None else 1 / huber)
    return torch.stack([stiffness, (smoothness / dt).square(), robustness], 1)


def _step_limit(clips: Clips, dt: float, max_velocity: Any) -> Tensor:
    """`(clips, nv)`: the most that a joint may move from one frame to the next."""
    model, like = clips.problems.model, clips.problems.q0
    speed = like.new_tensor(constants_of(model).limits["velocity_limit"])
    if max_velocity is not None:
        speed = per_joint(model, "max_velocity", max_velocity, like, math.inf).minimum(speed)
    if not (speed >= 0).all():
        raise ArgumentError("max_velocity is negative, or NaN.")
    return _SPEED_SHARE * dt * clips.per_clip("max_velocity", speed.detach(), (model.nv,))


def _result(
    clips: Clips, request: Request, found: tuple[Tensor, ...], tolerances: tuple[float, float]
) -> IKTrajectory[Any]:
    q, error, distance, angle, holds = found
    success = (holds > 0) & (distance <= tolerances[0]) & (angle <= tolerances[1])
    shape = (*clips.batch, clips.frames)
    fields: list[Any] = [q.reshape(*shape, clips.problems.model.nq)]
    fields += [x.reshape(shape) for x in (success, holds > 0, error, distance, angle)]
    return IKTrajectory(
        *([x.detach().numpy() for x in fields] if request.wants_numpy() else fields)
    )
