"""Derivatives of an answer by the implicit function theorem, not through the iterations.

The hard rows stay zero, so the joints change by `J⁺ dc`, and by a motion in the null space of `J`.
That motion keeps the soft cost at its least, which takes the Lagrangian's exact Hessian. Without
a soft cost, there is none.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from torchrbd.api.configuration import integrate
from torchrbd.api.toolkit import constants_of, without_replaced
from torchrbd.errors import ArgumentError
from torchrbd.ik.layout import row_count
from torchrbd.ik.operations import ik_conditions
from torchrbd.ik.problems import Problems, numbers
from torchrbd.ik.search import attempt

_REFINEMENTS = 100


def with_gradients(
    problems: Problems, q: Tensor, success: Tensor, tolerances: Sequence[float]
) -> Tensor:
    """The same `q (n, nq)`, as a function of `problems.tensors`. Joints at a bound stay there."""
    # In float32, a lightly weighted target could not be told from the Hessian's null space.
    dtype = q.dtype if q.device.type == "mps" else torch.float64
    precise, step = problems.map(lambda x: x.to(dtype)), q.new_zeros(len(q), problems.model.nv)
    for missed in (False, True):
        if len(rows := (success != missed).nonzero()[:, 0]):
            change = _correction(precise.take(rows), q[rows].to(dtype), missed, tolerances)
            step = step.index_add(0, rows, change.to(q.dtype))
    model = without_replaced(problems.model)
    moved = integrate(model, q, _FirstOrder.apply(step))  # type: ignore[no-untyped-call]
    return q + (moved - moved.detach())


def _correction(problems: Problems, q: Tensor, missed: bool, tolerances: Sequence[float]) -> Tensor:
    """A step `(n, nv)` that is zero, and has the answer's derivative."""
    fixed, layout, nv = problems.map(Tensor.detach), problems.layout, problems.model.nv
    settings, eps = (*tolerances, _REFINEMENTS, _REFINEMENTS), torch.finfo(q.dtype).eps
    has_cost = missed or layout.has_soft_tasks
    q = attempt(fixed, q, settings).q if has_cost else q
    forces = q.new_zeros(row_count(constants_of(problems.model), layout))
    more = {"settings": numbers(settings, q), "missed": q.new_full((), missed)}

    def conditions(problems: Problems, q: Tensor) -> list[Tensor]:
        return list(problems.run(ik_conditions, q, **more, forces=forces))

    _, matrix, descent, free = conditions(fixed, q)
    matrix = matrix * free[:, None]
    inverse = torch.linalg.pinv(matrix, rtol=eps ** (2 / 3))
    forces = -_product(inverse.mT, descent)
    rows, _, balance, _ = conditions(problems, q)
    across = _product(inverse, rows - rows.detach())
    if not has_cost:
        return free * across

    # One copy of the batch for each row of the Hessian, so that one backward pass gives them all.
    pull_back = torch.func.vjp(
        lambda step: conditions(fixed, integrate(fixed.model, q, step))[2],
        q.new_zeros(nv, len(q), nv),
    )[1]
    seeds = torch.eye(nv, dtype=q.dtype, device=q.device)[:, None].expand(nv, len(q), nv)
    hessian = -pull_back(seeds)[0].movedim(0, 1) * (free[:, :, None] * free[:, None])
    hessian, null = 0.5 * (hessian + hessian.mT), torch.diag_embed(free) - inverse @ matrix
    # A minimum is found to about the root of the precision. Smaller curvatures are its error.
    least = eps**0.5 * hessian.abs().amax((1, 2))
    along: Tensor = (
        null @ torch.linalg.pinv(null @ hessian @ null, atol=least, hermitian=True) @ null
    )
    unbalanced = balance - balance.detach() - _product(hessian, across)
    return free * (across + _product(along, unbalanced))


def _product(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[:, None]).sum(-1)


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
