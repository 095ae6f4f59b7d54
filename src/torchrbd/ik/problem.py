"""A flat batch of inverse-kinematics problems."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrbd.api.toolkit import Model, evaluate, replaced_of
from torchrbd.ik.kernels import Layout, ik_errors


class Verdict(NamedTuple):
    """How near some configurations come: `success (n,)`, `error (n,)` and `misses (n, 2)`."""

    success: Tensor
    error: Tensor
    misses: Tensor


@dataclass(frozen=True)
class Problems:
    """`weights`, `targets` and the model's replaced parameters each have one row per problem.

    The largest weight of a problem is 1. `limits` is `(2, nq)`, and `tolerances` is `(2,)`.
    """

    model: Model
    layout: Layout
    weights: Tensor
    targets: tuple[Tensor, ...]
    limits: Tensor
    tolerances: Tensor

    @property
    def tensors(self) -> list[Tensor]:
        """All that a solution is a function of."""
        return [self.weights, *self.targets, *replaced_of(self.model).values()]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Problems":
        parameters = {name: change(value) for name, value in replaced_of(self.model).items()}
        return replace(
            self,
            model=self.model.replace(**parameters),
            weights=change(self.weights),
            targets=tuple(map(change, self.targets)),
        )

    def to(self, dtype: torch.dtype) -> "Problems":
        cast = self.map(lambda x: x.to(dtype))
        return replace(cast, limits=self.limits.to(dtype), tolerances=self.tolerances.to(dtype))

    def take(self, rows: Tensor) -> "Problems":
        return self.map(lambda x: x.index_select(0, rows))

    def run(self, kernel: str, q: Tensor, **more: Tensor) -> Any:
        """A kernel's result, or a tuple where it has several."""
        targets = {str(place): target for place, target in enumerate(self.targets)}
        inputs = {"q": q, "weights": self.weights, **targets, **more}
        return evaluate(kernel, self.model, (self.layout,), inputs)

    def judge(self, q: Tensor) -> Verdict:
        residual, squares = self.run(ik_errors, q)
        # The root of an exact zero would have no finite gradient.
        exact = squares == 0
        misses = torch.where(exact, 0.0, torch.where(exact, 1.0, squares).sqrt())
        error = torch.linalg.vector_norm(residual, dim=-1)
        return Verdict((misses <= self.tolerances).all(-1), error, misses)
