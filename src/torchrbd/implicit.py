"""Implicit derivatives: those of a solver's answer come from its equation, not from its steps."""

from collections.abc import Callable
from functools import singledispatch

from torch import Tensor

Function = Callable[[Tensor], Tensor]


@singledispatch
def implicit(y: Tensor, function: Function, solve: Function) -> Tensor:
    """`solve(y)`: the `x`, shaped like `y`, for which `function(x) = y`.

    A kernel differentiates `function` by whatever else it reads, and `solve` by `y` alone. So only
    the part of `solve` that depends on `y` need be differentiable, and an iterative solver passes
    its last Newton step: `lambda y: x + hessian.solve(y)`, with `y = 0`. Second derivatives are
    right where `solve` is an exact inverse. The torch backend differentiates `solve` as it is.
    """
    return solve(y)
