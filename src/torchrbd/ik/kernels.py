"""The operations that inverse kinematics launches. Each takes `q`, the weights and the targets."""

from collections.abc import Callable, Sequence

from torch import Tensor

from torchrbd.algorithms.inverse_kinematics import (
    Goal,
    iterate,
    linearise,
    misses,
    shift_base,
    target_errors,
)
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api.toolkit import Binding, ModelConstants, Shape, operation, select_frames
from torchrbd.spatial.algebra import apply, join, transpose

POSE, POSITION = (4, 4), (3,)
ROWS: dict[Shape, int] = {POSE: 6, POSITION: 3}

Layout = tuple[tuple[str, Shape], ...]
"""Each frame's name, with the shape of its target."""


def _bind(
    constants: ModelConstants,
    layout: Layout,
    compute: Callable[..., Tensor | Sequence[Tensor]],
    **more: Shape,
) -> Binding:
    """For `compute(data, goal, *more)`."""
    frames = select_frames(constants, [name for name, _ in layout]).ids
    arguments: dict[str, Shape] = {"weights": (sum(ROWS[shape] for _, shape in layout),)}
    arguments |= {f"targets[{name!r}]": shape for name, shape in layout}

    def with_goal(
        data: KinematicsCache, weights: Tensor, *rest: Tensor
    ) -> Tensor | Sequence[Tensor]:
        return compute(data, Goal(frames, rest[: len(frames)], weights), *rest[len(frames) :])

    return Binding(arguments | more, with_goal)


@operation
def ik_iteration(constants: ModelConstants, layout: Layout) -> Binding:
    return _bind(constants, layout, iterate, level=(), limits=(2, constants.nq), tolerances=(2,))


@operation
def ik_base_shift(constants: ModelConstants, layout: Layout) -> Binding:
    return _bind(constants, layout, shift_base)


@operation
def ik_errors(constants: ModelConstants, layout: Layout) -> Binding:
    """The weighted errors, and `misses`."""

    def compute(data: KinematicsCache, goal: Goal) -> tuple[Tensor, Tensor]:
        errors = target_errors(data, goal)
        return goal.weights * join(errors, 0), misses(goal, errors)

    return _bind(constants, layout, compute)


@operation
def ik_jacobian(constants: ModelConstants, layout: Layout) -> Binding:
    return _bind(
        constants, layout, lambda data, goal: linearise(data, goal, target_errors(data, goal))[1]
    )


@operation
def ik_descent(constants: ModelConstants, layout: Layout) -> Binding:
    """`Jᵀ r`: minus the gradient of half the cost."""

    def compute(data: KinematicsCache, goal: Goal) -> Tensor:
        residual, matrix = linearise(data, goal, target_errors(data, goal))
        return apply(transpose(matrix), residual)

    return _bind(constants, layout, compute)
