"""One Levenberg-Marquardt iteration of inverse kinematics, within joint limits.

Each target has three rows of error for its position and, if it is a pose, three for its rotation,
all in world axes. The cost is the squared length of the weighted errors.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.configuration import integrate, pose_error
from torchrbd.algorithms.forward_kinematics import frame_poses
from torchrbd.algorithms.jacobian import jacobian, supports_of
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import apply, compose, dot, identity, join, transpose
from torchrbd.spatial.factors import SymmetricFactor
from torchrbd.spatial.lie import RotationVector
from torchrbd.spatial.pose import Pose

_LEAST_DAMPING = 1e-12
_SHIFT_DAMPING = 1e-6
_LEAST_LOG_DAMPING = -20.0
_STALLED_LOG_DAMPING = 12.0
_LOG_FACTOR = math.log(4)
# Stopping well inside the tolerances keeps a solution within them when it is rounded or rechecked.
_TOLERANCE_SHARE = 0.1


class Goal(NamedTuple):
    """A pose `(4, 4, B)` or a position `(3, B)` for each frame, and `weights (rows, B)`."""

    frames: tuple[int, ...]
    targets: tuple[Tensor, ...]
    weights: Tensor


def target_errors(data: KinematicsCache, goal: Goal) -> list[Tensor]:
    """For each target, the error `(6, B)` or `(3, B)` from its frame to it, in world axes."""
    errors = []
    poses = frame_poses(data, goal.frames)
    for target, rotation, offset, base in zip(goal.targets, *poses, strict=True):
        if target.dim() == 2:
            errors.append(target - base - offset)
        else:
            wanted = Pose.from_matrix(target)
            from_base = Pose(wanted.rotation, wanted.translation - base)
            errors.append(pose_error(Pose(rotation, offset), from_base, "world_aligned"))
    return errors


def linearise(
    data: KinematicsCache, goal: Goal, errors: list[Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """The weighted errors `r (rows, B)`, and `J (rows, nv, B)`: a step `d` leaves `r - J d`."""
    errors, blocks = errors or target_errors(data, goal), []
    for error, matrix in zip(errors, jacobian(data, goal.frames, "world_aligned"), strict=True):
        blocks.append(matrix[:3])
        if len(error) == 6:
            columns = RotationVector(-error[3:]).inverse_jacobian(transpose(matrix[3:]))
            blocks.append(transpose(columns))
    return goal.weights * join(errors, 0), goal.weights[:, None] * join(blocks, 0)


def misses(goal: Goal, errors: list[Tensor]) -> Tensor:
    """`(2, B)`: the largest squared error of position and of rotation, over weighted rows."""
    counted = torch.where(goal.weights > 0, join(errors, 0), 0.0).unflatten(0, (-1, 3))
    worst = [torch.zeros_like(counted[0, 0])] * 2
    kinds = [kind for error in errors for kind in range(len(error) // 3)]
    for kind, square in zip(kinds, dot(counted, counted), strict=True):
        worst[kind] = torch.maximum(worst[kind], square)
    return torch.stack(worst)


def iterate(
    data: KinematicsCache, goal: Goal, log_damping: Tensor, limits: Tensor, tolerances: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Try one step, and keep it if it lowers the cost.

    The damping is `exp(log_damping (B,))` times the error's length. `limits` is `(2, nq, B)` and
    `tolerances` is `(2, B)`. Returns the next `q` and `log_damping`, and 1 for unfinished samples.
    """
    q, columns = data.q, _moving_columns(data, goal.frames)
    if not len(columns):
        return q, log_damping, torch.zeros_like(log_damping)
    errors = target_errors(data, goal)
    residual, matrix = linearise(data, goal, errors)
    cost = dot(residual, residual)
    damping = log_damping.exp() * cost.sqrt() + _LEAST_DAMPING

    matrix = data.tables.take(matrix, columns, 1)
    room = data.tables.take(limits - q, data.tree.table(limit_entries)[columns], 1)
    step = _bounded_step(matrix, residual, damping, room[0], room[1])
    moved = _clip(_stepped(data, step, columns), limits[0], limits[1])

    left = goal.weights * join(target_errors(KinematicsCache(data.model, moved), goal), 0)
    predicted = residual - apply(matrix, step)
    gain, predicted_gain = cost - dot(left, left), cost - dot(predicted, predicted)
    unmet = (misses(goal, errors) > (_TOLERANCE_SHARE * tolerances) ** 2).any(0)
    working = unmet & (log_damping < _STALLED_LOG_DAMPING)
    # A step that is NaN compares as false, so it is dropped and the damping rises.
    fair, good = (gain > 0) & (gain > 0.25 * predicted_gain), gain > 0.75 * predicted_gain
    lowered = (log_damping - _LOG_FACTOR).clamp(min=_LEAST_LOG_DAMPING)
    adapted = torch.where(fair, torch.where(good, lowered, log_damping), log_damping + _LOG_FACTOR)
    log_damping = torch.where(working, adapted, log_damping)
    return torch.where(working & (gain > 0), moved, q), log_damping, working.to(q.dtype)


def shift_base(data: KinematicsCache, goal: Goal) -> Tensor:
    """`q` with its floating base translated, and nothing turned, to where the cost is least."""
    residual, matrix = linearise(data, goal)
    damping = data.tables.constant(np.array(_SHIFT_DAMPING))
    return _stepped(data, _damped_solve(matrix[:, :3], residual, damping), np.arange(3))


def _stepped(data: KinematicsCache, step: Tensor, columns: Index) -> Tensor:
    # A screw would curve a long step of the base away from where the Jacobian aimed it.
    v = data.tables.add_up(step, columns, data.model.constants.nv)
    return integrate(data, data.q, v, straight=True)


def _moving_columns(data: KinematicsCache, frames: tuple[int, ...]) -> Index:
    """The columns of `v` that move at least one of the frames."""
    return np.unique(data.tree.axis_columns[supports_of(data, frames).axes])


def limit_entries(tree: Tree) -> Index:
    """For each column of `v`, the entry of `q` whose limits bound it."""
    return index(slot.q for slot in tree.coordinates.slots.values() for _ in range(slot.joint.nv))


def _bounded_step(
    matrix: Tensor, residual: Tensor, damping: Tensor, lower: Tensor, upper: Tensor
) -> Tensor:
    """Joints that press on a limit stay there. If the step carries others past theirs, those stop
    at the limit, and a second solve lets the rest make up for them."""
    descent = apply(transpose(matrix), residual)
    held = ((lower >= 0) & (descent < 0)) | ((upper <= 0) & (descent > 0))
    step = _damped_solve(torch.where(held, 0.0, matrix), residual, damping)
    held = held | (step < lower) | (step > upper)
    fixed = torch.where(held, _clip(step, lower, upper), 0.0)
    rest = _damped_solve(torch.where(held, 0.0, matrix), residual - apply(matrix, fixed), damping)
    return _clip(fixed + rest, lower, upper)


def _damped_solve(matrix: Tensor, residual: Tensor, damping: Tensor) -> Tensor:
    """`(JᵀJ + λ)⁻¹ Jᵀ r`, which is also `Jᵀ (J Jᵀ + λ)⁻¹ r`: whichever system is smaller."""
    back, (rows, columns) = transpose(matrix), matrix.shape[:2]
    ridge = damping * identity(min(rows, columns), matrix)
    if rows < columns:
        return apply(back, SymmetricFactor(compose(matrix, back) + ridge).solve(residual))
    return SymmetricFactor(compose(back, matrix) + ridge).solve(apply(back, residual))


def _clip(x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    return torch.where(x < lower, lower, torch.where(x > upper, upper, x))
