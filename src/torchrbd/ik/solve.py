"""`solve_ik`: one configuration for each sample."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.toolkit import Array, Model, check_model
from torchrbd.errors import ArgumentError
from torchrbd.ik.arguments import (
    POSTURE_WEIGHT,
    Request,
    checked_tolerances,
    read_request,
    uncompiled,
)
from torchrbd.ik.gradients import with_gradients
from torchrbd.ik.operations import ik_base_shift, ik_verdict
from torchrbd.ik.problems import Problems, numbers
from torchrbd.ik.search import POLISH, Attempt, Settings, attempt, search
from torchrbd.torch_modes import is_tracked
from torchrbd.validation import whole_number

MAX_ITERATIONS = MAX_RESTARTS = 10_000


@dataclass(frozen=True)
class IKResult(Generic[Array]):
    """What `solve_ik` found, for each sample."""

    q: Array
    """`(..., nq)`, within the limits: a solution, or else the nearest configuration found."""
    success: Array
    """`(...)`: whether the hard targets are met, the loops closed and the margins kept."""
    error: Array
    """`(...)`: the length of the weighted errors of all targets."""
    position_error: Array
    """`(...)`: the largest distance from a frame, or the centre of mass, to its target, in m."""
    rotation_error: Array
    """`(...)`: the largest angle from a frame to its target, in rad."""
    feasible: Array = None  # type: ignore[assignment]  # results that 0.1.0 stored have none
    """`(...)`: whether the loops are closed and the margins kept, even if a target is missed."""


torch_internals.register_pytree(IKResult, lambda x: (vars(x), None), lambda x, _: IKResult(*x))


@uncompiled
def solve_ik(
    model: Model,
    targets: Mapping[str, Array],
    q0: Array | None = None,
    *,
    weights: Mapping[str, Any] | None = None,
    relative_to: str | Mapping[str, str] | None = None,
    com: Array | None = None,
    soft: str | Iterable[str] = (),
    posture: Array | None = None,
    posture_weight: Any = POSTURE_WEIGHT,
    max_step: Any = None,
    loops: bool = True,
    avoid: Any = None,
    margin: Array | float = 0.0,
    self_margin: Array | float = 0.0,
    position_tolerance: float = 1e-4,
    rotation_tolerance: float = 1e-4,
    iterations: int = 30,
    soft_iterations: int = 30,
    restarts: int = 60,
    seed: int = 0,
) -> IKResult[Array]:
    """Find configurations within the joint limits that put frames on their targets.

    Loops and collisions come first, then the hard targets. Soft tasks use the freedom that is left,
    and do not count against `success`. Leading dimensions broadcast. First derivatives reach all
    but `q0` and `max_step`.

    Args:
        targets: For each frame, a pose `(..., 4, 4)` or a position `(..., 3)` in the world.
        q0: Where to start, `(..., nq)`; it is clamped to the limits. The default is
            `model.neutral()`, with a floating base translated to the targets.
        weights: For some frames, or `"com"`, a factor on the error: a number, `(..., 1)`, or one
            for each row of the world-aligned `pose_error`. The default is 1. A zero frees that row.
        relative_to: For some targets, or one for all, the frame that takes the place of the world.
        com: A target `(..., 3)` for the centre of mass, in the world.
        soft: The names of the targets, or `"com"`, that are soft tasks.
        posture: A soft target `(..., nq)` for the joints. A floating base is not pulled.
        posture_weight: A factor on each joint's distance from the posture: a number, `(..., 1)`,
            `(..., nv)`, or numbers by joint name, with 0 for the rest.
        max_step: The largest size of each entry of `difference(model, q0, q)`, in rad or m. It is
            given as `posture_weight` is, with no bound for joints that are not named.
        loops: Whether to close the model's loops.
        avoid: `(shapes, world)` from `torchrbd.collision`. The shapes alone avoid self-collision.
        margin: The distance, in m, to keep from the world: a number or `(...)`.
        self_margin: The same, within the robot.
        position_tolerance: The distance, in m, within which a target is met or a loop closed.
        rotation_tolerance: The angle, in rad, within which they are.
        iterations: The most steps of one attempt. The best of a sample's attempts gets up to four
            times as many more if all have failed.
        soft_iterations: The most steps for the soft tasks, or to slide along an obstacle. One is
            enough for tracking, where the next call goes on from it.
        restarts: The most further attempts, from random joint positions, for a sample that fails.
            With 0 the search is one kernel, which works in `fuse`, `vmap` and CUDA graphs.
        seed: Chooses those positions. PyTorch's global generator is not used.
    """
    check_model(model)
    iterations = whole_number("iterations", iterations, 1, MAX_ITERATIONS)
    soft_iterations = whole_number("soft_iterations", soft_iterations, 1, MAX_ITERATIONS)
    restarts = whole_number("restarts", restarts, 0, MAX_RESTARTS)
    seed = whole_number("seed", seed, 0, 2**64 - 1)
    tolerances = checked_tolerances(position_tolerance, rotation_tolerance)
    tasks = (weights, relative_to, com, posture, posture_weight, loops, avoid, margin, self_margin)
    request = Request(targets, q0, *tasks, soft, max_step)
    settings = Settings(*tolerances, iterations, soft_iterations)
    result: IKResult[Any] = _solve(model, request, settings, restarts, seed)
    return result


def _solve(
    model: Model, request: Request, settings: Settings, restarts: int, seed: int
) -> IKResult[Any]:
    problems = read_request(model, request)
    batch, is_traced = problems.batch(), problems.is_traced()
    if is_traced and restarts:
        raise ArgumentError("Inside fuse, vmap or a traced graph, solve_ik needs restarts=0.")
    wants_gradients = not is_traced and is_tracked(problems.tensors)
    constant = problems.map(Tensor.detach) if wants_gradients else problems
    if request.q0 is None and model.floating_base and problems.layout.goals:
        start = constant.run(ik_base_shift, constant.q0.detach()).detach()
        problems, constant = problems.with_given(q0=start), constant.with_given(q0=start)
    if restarts:
        found = search(constant.flattened(batch), settings, restarts, seed)
    else:
        settings = settings._replace(steps=(1 + POLISH) * settings.steps)
        found = attempt(constant, constant.q0.detach(), settings, is_traced)
        if found.fault.is_cpu and not is_traced:  # on another device, reading it would wait
            problems.check(found.fault)
    if wants_gradients:
        found = _differentiable(problems.flattened(batch), found, settings[:2])
    fields: list[Any] = [found.q.reshape(*batch, model.nq), *(x.reshape(batch) for x in found[1:5])]
    fields = [fields[0], fields[1] > 0, *fields[2:], found.feasible.reshape(batch) > 0]
    return IKResult(*([x.numpy() for x in fields] if request.wants_numpy() else fields))


def _differentiable(problems: Problems, found: Attempt, tolerances: tuple[float, float]) -> Attempt:
    q, success = found.q.reshape(problems.q0.shape), found.success.reshape(-1)
    q = with_gradients(problems, q, success > 0, tolerances)
    _, *errors = problems.run(ik_verdict, q, settings=numbers((*tolerances, 0, 0), q))
    # The values stay those of a call without gradients, which another kernel has rounded.
    errors = [
        x.reshape(-1) + (y - y.detach()).nan_to_num(0.0)
        for x, y in zip(found[2:], errors, strict=False)
    ]
    return Attempt._make([q, success, *errors, found.feasible, found.fault])
