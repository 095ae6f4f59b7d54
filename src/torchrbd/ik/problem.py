"""A flat batch of inverse-kinematics problems, and the operations that are launched on it.

Each operation takes `q`, the weights and the targets.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrbd.algorithms import inverse_kinematics as ik
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Binding, Model, ModelConstants, Shape, operation
from torchrbd.spatial.algebra import apply, join, transpose

POSE, POSITION = (4, 4), (3,)
ROWS: dict[Shape, int] = {POSE: 6, POSITION: 3}

Layout = tuple[tuple[str, Shape], ...]
"""Each frame's name, with the shape of its target."""


def _bind(
    constants: ModelConstants, layout: Layout, compute: Callable[..., Any], **more: Shape
) -> Binding:
    """For `compute(data, goal, *more)`."""
    frames = toolkit.select_frames(constants, [name for name, _ in layout]).ids
    arguments: dict[str, Shape] = {"weights": (sum(ROWS[shape] for _, shape in layout),)}
    arguments |= {f"targets[{name!r}]": shape for name, shape in layout}

    def with_goal(data: KinematicsCache, weights: Tensor, *rest: Tensor) -> Any:
        return compute(data, ik.Goal(frames, rest[: len(frames)], weights), *rest[len(frames) :])

    return Binding(arguments | more, with_goal)


@operation
def ik_iteration(constants: ModelConstants, layout: Layout) -> Binding:
    limits = (2, constants.nq)
    return _bind(constants, layout, ik.iterate, level=(), limits=limits, tolerances=(2,))


@operation
def ik_base_shift(constants: ModelConstants, layout: Layout) -> Binding:
    return _bind(constants, layout, ik.shift_base)


@operation
def ik_errors(constants: ModelConstants, layout: Layout) -> Binding:
    """The weighted errors, and `misses`."""

    def compute(data: KinematicsCache, goal: ik.Goal) -> tuple[Tensor, Tensor]:
        errors = ik.target_errors(data, goal)
        return goal.weights * join(errors, 0), ik.misses(goal, errors)

    return _bind(constants, layout, compute)


@operation
def ik_jacobian(constants: ModelConstants, layout: Layout) -> Binding:
    return _bind(constants, layout, lambda data, goal: ik.linearise(data, goal)[1])


@operation
def ik_descent(constants: ModelConstants, layout: Layout) -> Binding:
    """`Jᵀ r`: minus the gradient of half the cost."""

    def compute(data: KinematicsCache, goal: ik.Goal) -> Tensor:
        residual, matrix = ik.linearise(data, goal)
        return apply(transpose(matrix), residual)

    return _bind(constants, layout, compute)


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
        return [self.weights, *self.targets, *toolkit.replaced_of(self.model).values()]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Problems":
        parameters = {name: change(x) for name, x in toolkit.replaced_of(self.model).items()}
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
        return toolkit.evaluate(kernel, self.model, (self.layout,), inputs)

    def judge(self, q: Tensor) -> Verdict:
        residual, squares = self.run(ik_errors, q)
        # The root of an exact zero would have no finite gradient.
        exact = squares == 0
        misses = torch.where(exact, 0.0, torch.where(exact, 1.0, squares).sqrt())
        error = torch.linalg.vector_norm(residual, dim=-1)
        return Verdict((misses <= self.tolerances).all(-1), error, misses)
