"""Implicit derivatives: those of a solver's answer come from its equation, not from its steps."""

from collections.abc import Callable
from functools import singledispatch

import torch
from torch import Tensor

from torchrbd.torch_modes import is_tracked, is_transformed

Function = Callable[[Tensor], Tensor]
Newton = Callable[[Tensor, Tensor], Tensor]


@singledispatch
def implicit(y: Tensor, function: Function, solve: Function) -> Tensor:
    """`solve(y)`: the `x`, shaped like `y`, for which `function(x) = y`.

    A kernel differentiates `function` by whatever else it reads, and `solve` by `y` alone. So only
    the part of `solve` that depends on `y` need be differentiable, and an iterative solver passes
    its last Newton step: `lambda y: x + hessian.solve(y)`, with `y = 0`. Second derivatives are
    right where `solve` is an exact inverse. The torch backend differentiates `solve` as it is.
    """
    return solve(y)


@singledispatch
def root(x: Tensor, function: Function, newton: Newton) -> Tensor:
    """`x`, at which `function` is zero, with the derivatives of that root. A kernel adds no work.

    `newton(x, y)` solves for `y` with the Jacobian of `function` at `x`.
    """
    x = x.detach()
    # Each Newton step of length zero doubles the orders of derivative that are right.
    for _ in range(2 if torch.is_grad_enabled() or is_transformed() else 0):
        value = function(x)
        if not is_tracked([value]):
            break
        x = x - newton(x, value - value.detach())
    return x
