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
from torchrbd.algorithms.tiers import Tiers
from torchrbd.api.binding import Binding, operation
from torchrbd.api.frames import select_frames
from torchrbd.compiler.graph import Shape
from torchrbd.model.skeleton import Skeleton
from torchrbd.spatial.algebra import apply, join, transpose

POSE, POSITION = (4, 4), (3,)
ROWS: dict[Shape, int] = {POSE: 6, POSITION: 3}

Layout = tuple[tuple[str, Shape], ...]
"""Each frame's name, with the shape of its target."""


def _bind(
    skeleton: Skeleton,
    layout: Layout,
    compute: Callable[..., Tensor | Sequence[Tensor]],
    **more: Shape,
) -> Binding:
    """For `compute(tiers, goal, *more)`."""
    frames = select_frames(skeleton, [name for name, _ in layout]).mounts
    arguments: dict[str, Shape] = {"weights": (sum(ROWS[shape] for _, shape in layout),)}
    arguments |= {f"targets[{name!r}]": shape for name, shape in layout}

    def with_goal(tiers: Tiers, weights: Tensor, *rest: Tensor) -> Tensor | Sequence[Tensor]:
        return compute(tiers, Goal(frames, rest[: len(frames)], weights), *rest[len(frames) :])

    return Binding(arguments | more, with_goal)


@operation
def ik_iteration(skeleton: Skeleton, layout: Layout) -> Binding:
    return _bind(skeleton, layout, iterate, level=(), limits=(2, skeleton.nq), tolerances=(2,))


@operation
def ik_base_shift(skeleton: Skeleton, layout: Layout) -> Binding:
    return _bind(skeleton, layout, shift_base)


@operation
def ik_errors(skeleton: Skeleton, layout: Layout) -> Binding:
    """The weighted errors, and `misses`."""

    def compute(tiers: Tiers, goal: Goal) -> tuple[Tensor, Tensor]:
        errors = target_errors(tiers, goal)
        return goal.weights * join(errors, 0), misses(goal, errors)

    return _bind(skeleton, layout, compute)


@operation
def ik_jacobian(skeleton: Skeleton, layout: Layout) -> Binding:
    return _bind(
        skeleton, layout, lambda tiers, goal: linearise(tiers, goal, target_errors(tiers, goal))[1]
    )


@operation
def ik_descent(skeleton: Skeleton, layout: Layout) -> Binding:
    """`Jᵀ r`: minus the gradient of half the cost."""

    def compute(tiers: Tiers, goal: Goal) -> Tensor:
        residual, matrix = linearise(tiers, goal, target_errors(tiers, goal))
        return apply(transpose(matrix), residual)

    return _bind(skeleton, layout, compute)
