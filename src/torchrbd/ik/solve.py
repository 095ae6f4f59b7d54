"""The public function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic

import torch
from torch import Tensor

from torchrbd.api.toolkit import Array, Model, check_model
from torchrbd.ik.arguments import Request, positive_number, read_request, whole_number
from torchrbd.ik.gradients import with_gradients
from torchrbd.ik.problem import Verdict, ik_base_shift
from torchrbd.ik.search import search
from torchrbd.torch_modes import is_tracked

MAX_ITERATIONS = MAX_RESTARTS = 10_000


@dataclass(frozen=True)
class IKResult(Generic[Array]):
    """What `solve_ik` found, for each sample."""

    q: Array
    """`(..., nq)`, within the limits: a solution, or else the nearest configuration found."""
    success: Array
    """`(...)`: whether every target is met within the tolerances."""
    error: Array
    """`(...)`: the length of the weighted errors of all targets, which is what is minimised."""
    position_error: Array
    """`(...)`: the largest distance from a frame to its target, in m."""
    rotation_error: Array
    """`(...)`: the largest angle from a frame to its target, in rad."""


def solve_ik(
    model: Model,
    targets: Mapping[str, Array],
    q0: Array | None = None,
    *,
    weights: Mapping[str, Any] | None = None,
    position_tolerance: float = 1e-4,
    rotation_tolerance: float = 1e-4,
    iterations: int = 30,
    restarts: int = 60,
    seed: int = 0,
) -> IKResult[Array]:
    """Find configurations within the joint limits that put frames on their targets.

    Leading dimensions broadcast. First derivatives reach the targets, the weights and a replaced
    `origin`; `q0` gets none.

    Args:
        targets: For each frame, a pose `(..., 4, 4)` or a position `(..., 3)` in the world.
        q0: Where to start, `(..., nq)`; it is clamped to the limits. The default is
            `model.neutral()`, with a floating base translated to the targets.
        weights: For some frames, a factor on the error: a number, `(..., 1)`, or one for each row
            of the world-aligned `pose_error`. The default is 1. A zero leaves that row free.
        position_tolerance: The distance, in m, within which a target is met.
        rotation_tolerance: The angle, in rad, within which a target is met.
        iterations: The most steps of one attempt. The best of a sample's attempts gets up to four
            times as many more if all have failed.
        restarts: The most further attempts, from random joint positions, for a sample that fails.
        seed: Chooses those positions. PyTorch's global generator is not used.
    """
    check_model(model)
    iterations = whole_number("iterations", iterations, 1, MAX_ITERATIONS)
    restarts = whole_number("restarts", restarts, 0, MAX_RESTARTS)
    seed = whole_number("seed", seed, 0, 2**64 - 1)
    tolerances = (
        positive_number("position_tolerance", position_tolerance),
        positive_number("rotation_tolerance", rotation_tolerance),
    )
    request = read_request(model, targets, q0, weights, tolerances)
    problems, start = request.problems, request.start
    constant = problems.map(Tensor.detach)
    if q0 is None and model.floating_base:
        start = constant.run(ik_base_shift, start)
    q = search(constant, start, iterations, restarts, seed)
    verdict = constant.judge(q)
    if is_tracked(problems.tensors):
        q = with_gradients(problems, q, verdict.success)
        verdict = problems.judge(q)
    return _result(request, q, verdict)


def _result(request: Request, q: Tensor, verdict: Verdict) -> IKResult[Any]:
    fields = (q, verdict.success, verdict.error * request.scale, *verdict.misses.unbind(-1))
    shaped: list[Any] = [
        x.reshape((*request.batch, *x.shape[1:])).clone(memory_format=torch.contiguous_format)
        for x in fields
    ]
    return IKResult(*(x.numpy() if request.wants_numpy else x for x in shaped))
