"""Derivatives of a solution by the implicit function theorem, not through the iterations.

Where the targets are met, the error stays zero, and the joints change by the least that keeps it
so: `J⁺ dr`. Elsewhere the cost's gradient stays zero, which takes its exact Hessian.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from torchrbd.algorithms.inverse_kinematics import limit_entries
from torchrbd.api.configuration import integrate
from torchrbd.api.toolkit import constants_of, without_replaced
from torchrbd.errors import ArgumentError
from torchrbd.ik.problem import Problems, ik_descent, ik_errors, ik_jacobian
from torchrbd.ik.search import descend

_REFINEMENTS = 100


def with_gradients(problems: Problems, q: Tensor, success: Tensor) -> Tensor:
    """The same `q (n, nq)`, as a function of `problems.tensors`. Joints at a limit stay there."""
    # In float32, a lightly weighted target could not be told from the Hessian's null space.
    dtype = q.dtype if q.device.type == "mps" else torch.float64
    precise, step = problems.to(dtype), q.new_zeros(len(q), problems.model.nv)
    for chosen, correction in ((success, _to_keep_the_targets), (~success, _to_stay_nearest)):
        if len(rows := chosen.nonzero()[:, 0]):
            change = correction(precise.take(rows), q[rows].to(dtype))
            step = step.index_add(0, rows, change.to(q.dtype))
    model = without_replaced(problems.model)
    moved = integrate(model, q, _FirstOrder.apply(step))  # type: ignore[no-untyped-call]
    return q + (moved - moved.detach())


def _off_the_limits(problems: Problems, q: Tensor) -> Tensor:
    inside = (q > problems.limits[0]) & (q < problems.limits[1])
    return inside[:, constants_of(problems.model).tree.table(limit_entries)]


def _to_keep_the_targets(problems: Problems, q: Tensor) -> Tensor:
    free = _off_the_limits(problems, q)
    matrix = problems.map(Tensor.detach).run(ik_jacobian, q) * free[:, None]
    inverse = torch.linalg.pinv(matrix, rtol=torch.finfo(q.dtype).eps ** (2 / 3))
    return free * _change(inverse, problems.run(ik_errors, q)[0])


def _to_stay_nearest(problems: Problems, q: Tensor) -> Tensor:
    fixed, nv = problems.map(Tensor.detach), problems.model.nv
    q = descend(fixed, q, _REFINEMENTS)
    free = _off_the_limits(problems, q)
    # One copy of the batch for each row of the Hessian, so that one backward pass gives them all.
    pull_back = torch.func.vjp(
        lambda step: fixed.run(ik_descent, integrate(fixed.model, q, step)),
        q.new_zeros(nv, len(q), nv),
    )[1]
    seeds = torch.eye(nv, dtype=q.dtype, device=q.device)[:, None].expand(nv, len(q), nv)
    hessian = -pull_back(seeds)[0].movedim(0, 1) * (free[:, :, None] & free[:, None])
    # A minimum is found to about the root of the precision. Smaller curvatures are its error.
    inverse = torch.linalg.pinv(
        0.5 * (hessian + hessian.mT), rtol=torch.finfo(q.dtype).eps ** 0.5, hermitian=True
    )
    return free * _change(inverse, problems.run(ik_descent, q))


def _change(matrix: Tensor, vector: Tensor) -> Tensor:
    """Zero, with the derivative of `matrix @ vector`."""
    return (matrix * (vector - vector.detach())[:, None]).sum(-1)


class _FirstOrder(torch.autograd.Function):
    """The identity. Differentiating its derivative raises, as the result would lack terms."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> Any:
        return _Last.apply(*seeds, *ctx.saved_tensors)  # type: ignore[no-untyped-call]

    jvp = backward


class _Last(torch.autograd.Function):
    """A derivative, tied to the point where it was taken."""

    generate_vmap_rule = True

    @staticmethod
    def forward(derivative: Tensor, point: Tensor) -> Tensor:
        return derivative.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> NoReturn:
        raise ArgumentError("solve_ik has first derivatives only.")

    jvp = backward
