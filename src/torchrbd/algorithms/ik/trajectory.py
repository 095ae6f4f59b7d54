"""Inverse kinematics for a trajectory, which minimises over all its frames `t`

    |w r(q_t)|² + |w_posture (q_t - posture)|² + c² |q_t - q_(t-1)|²

`follow` gives a first guess, by tracking the targets from one key frame to the next. Then each
`sweep` takes one Gauss-Newton step in all frames at once, with their neighbours fixed and with
Nesterov's momentum. So frames are a kernel's samples, and time and memory are linear in them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.configuration import difference, joint_layout
from torchrbd.algorithms.ik.bounds import Bounds, limit_entries, step_reach
from torchrbd.algorithms.ik.steps import Springs, gram, quadratic_program
from torchrbd.algorithms.ik.tasks import Posture, Tasks, stepped, with_diagonal
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.control import Tensors, control_for
from torchrbd.spatial.algebra import apply, dot, join, transpose
from torchrbd.spatial.choices import clip

_LONGEST_STEP = 0.5  # in rad
_CURVATURE_SHARE = 0.5
_DEEP = 2e-3  # in m: a frame that is deeper in collision gets no momentum
_LEAD = 0.8  # the share of its last motion with which the robot arrives at a key frame
_CLEAR = 0.7  # the share of its range beyond which a joint is pushed back
# A key frame is left once the steps are short, and the error is small or has stopped falling.
_SHORT, _SMALL, _FALLING, _MOST_STEPS = 0.2, 1e-3, 0.8, 60
_FIRST_RIGIDITY, _LAST_RIGIDITY = 4.0, 2e-3


class Frame(NamedTuple):
    """One frame's `tasks`, and `weights (rows, B)` for all their rows.

    The first `fitted` rows are least squares, and the rest are constraints. A position or rotation
    of weighted length `x` costs `2 (√(1 + k² x²) - 1) / k²`, where `k (B,)` is the `robustness`.
    That is the pseudo-Huber loss, and `x²` at zero.
    """

    tasks: Tasks
    weights: Tensor
    fitted: int
    posture: Posture | None
    robustness: Tensor


def follow(
    data: KinematicsCache,
    reference: Tensor,
    frame_of: Callable[[Tensors], Frame],
    rows: Tensors,
    coupling: Tensor,
    attractor: Tensor,
    attraction: Tensor,
) -> tuple[Tensor, Tensor]:
    """From `data.q`, the configurations `(keys, nq, B)` at the key frames, and their cost `(B,)`.

    `rows` have what `frame_of` needs for each. `coupling (B,)` is `c²`, by which the first is
    drawn to the `reference (nq, B)`. At each, joints that are free move the share `attraction (B,)`
    of the way to the `attractor (nq, B)`, which costs nothing. A floating robot starts rigid, so
    that it turns as a whole and does not twist its limbs round.
    """
    tables, control, bounds = data.tables, control_for(data.q), Bounds(data, data.q)
    floating, one = data.tree.table(joint_layout)[1][2], torch.ones_like(tables.zeros())
    is_jointed = tables.constant(~np.isin(np.arange(data.model.constants.nv), floating))

    def key_frame(values: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        (q, before, motion, rigidity, total), frame = values, frame_of(row)
        scale = frame.weights[: frame.fitted].amax(0).square()
        # Going on as before carries an arm through a singularity, where it could turn back.
        lead = _LEAD * motion
        aim = bounds.to_the_middle(q)
        aim = aim - aim.clamp(-_CLEAR, _CLEAR) + 0.5 * lead
        aim = aim + attraction * difference(data, q, attractor, straight=True)

        def iterate(values: Tensors) -> Tensors:
            q, rigidity, *_ = values
            away = difference(data, q, before, straight=True)
            is_rigid = rigidity > _LAST_RIGIDITY
            stiffness = coupling + torch.where(is_jointed & is_rigid, scale * rigidity, 0.0)
            load = coupling * (away + aim)
            step, cost, left, _ = _step(data, frame, q, stiffness, load, bounds.room(q))
            is_closing = (left < _FALLING * cost) & (cost > scale * _SMALL**2)
            goes_on = torch.where(is_rigid | is_closing | (step.abs().amax(0) > _SHORT), one, 0.0)
            moved = bounds.within(stepped(data, q, step))
            return moved, 0.5 * rigidity, left + coupling * dot(away, away), goes_on

        is_seen, is_under_way = scale > 0, total > 0
        led = torch.where(is_seen, bounds.within(stepped(data, q, lead)), q)
        first = (led, rigidity, 0 * one, torch.where(is_seen, one, 0.0))
        q, rigidity, cost, _ = control.while_loop(lambda x: x[3] > 0, iterate, first, _MOST_STEPS)
        motion = torch.where(is_under_way, -difference(data, q, before, straight=True), 0.0)
        motion = motion.clamp(-_LONGEST_STEP, _LONGEST_STEP)
        return (q, torch.where(is_seen, q, before), motion, rigidity, total + cost), [q]

    rigidity = _FIRST_RIGIDITY * bool(len(floating)) * one
    start = (bounds.start, reference, tables.zeros(data.model.constants.nv), rigidity, 0 * one)
    last, (path,) = control.scan(key_frame, start, rows)
    return path, last[-1]


class Neighbour(NamedTuple):
    """A frame's `q` and its extrapolation `ahead`, each `(nq, B)`. `exists (B,)` is 1 or 0."""

    q: Tensor
    ahead: Tensor
    exists: Tensor


def sweep(
    data: KinematicsCache,
    ahead: Tensor,
    frame: Frame,
    neighbours: list[Neighbour],
    coupling: Tensor,
    max_step: Tensor,
    momentum: Tensor,
) -> tuple[Tensor, Tensor]:
    """The next `q` and `ahead`, joined as `(2 nq, B)`, and the frame's cost `(B,)` at `ahead`.

    Each end of an interval stays within half of `max_step (nv, B)` of its middle. So if no joint
    changes by more than that between two frames, none does after the sweep.
    """
    tables, q, bounds = data.tables, data.q, Bounds(data, data.q)
    reach = step_reach(data, 0.5 * max_step)
    lower, upper, stiffness, load = bounds.lower, bounds.upper, tables.zeros(), tables.zeros()
    rough = tables.zeros()
    for other in neighbours:
        middle = 0.5 * (q + other.q)
        lower = torch.where((other.exists > 0) & (middle - reach > lower), middle - reach, lower)
        upper = torch.where((other.exists > 0) & (middle + reach < upper), middle + reach, upper)
        # The neighbour moves too, so the spring counts as one of half the length.
        stiffness = stiffness + 2 * coupling * other.exists
        way = other.exists * difference(data, ahead, other.ahead, straight=True)
        load, rough = load + coupling * way, rough + 0.5 * coupling * dot(way, way)
    least, most = (tables.take(x - ahead, data.tree.table(limit_entries)) for x in (lower, upper))
    step, cost, _, depth = _step(data, frame, ahead, stiffness, load, (least, most))
    # Momentum would carry a frame that is pushed out of an obstacle to where it no longer sees it.
    momentum = torch.where(depth > _DEEP, 0.0, momentum)
    moved = bounds.within(clip(stepped(data, ahead, step), lower, upper))
    further = stepped(data, moved, -momentum * difference(data, moved, q, straight=True))
    return join([moved, bounds.within(further)], 0), cost + rough


def _step(
    data: KinematicsCache,
    frame: Frame,
    q: Tensor,
    stiffness: Tensor,
    load: Tensor,
    room: tuple[Tensor, Tensor],
) -> Tensors:
    """A step `(nv, B)` that needs no line search, and each `(B,)`: the cost, what the step should
    leave of it, and the depth of the worst collision.

    The neighbours add a `stiffness` to the Hessian's diagonal, and a `load` to the descent.
    """
    (tasks, weights, fitted, posture, robustness), tables = frame, data.tables
    residual, matrix = tasks.linearised(q)
    depth = join([tables.zeros(1), residual[tasks.loop_rows.stop :]], 0).amax(0)
    residual, matrix = weights * residual, weights[:, None] * matrix
    lengths = tasks.lengths(residual)[:fitted]
    share = (1 + (robustness * lengths).square()).rsqrt().sqrt()
    r, J = share * residual[:fitted], share[:, None] * matrix[:fitted]
    turns = np.ones(data.model.constants.nv, bool)
    turns[data.tree.axis_columns] = data.tree.axes[:, 3:].any(1)
    # Gauss-Newton leaves out `r · ∂²r`, which for a hinge is at most the error times the lever.
    curvature = ((share * lengths)[:, None] * J.abs()).sum(0)
    stiffness = stiffness + torch.where(tables.constant(turns), _CURVATURE_SHARE * curvature, 0.0)
    pull, error = (
        (posture.weights.square(), posture.error(q)) if posture else (tables.zeros(1),) * 2
    )
    step, forces = quadratic_program(
        tables,
        with_diagonal(gram(J), stiffness + pull + 1e-12),
        load + pull * error + apply(transpose(J), r),
        Springs(matrix[fitted:], residual[fitted:], tasks.is_inequality[fitted:]),
        room,
        guesses=4 if tasks.is_inequality.any() else 2,  # the next step mends a wrong one
        stiffenings=int(fitted < tasks.rows),
    )
    angle = torch.where(tables.constant(turns), step.abs(), 0.0).amax(0)
    step = step * (_LONGEST_STEP / angle.clamp(min=_LONGEST_STEP))
    left, away = r - apply(J, step), error - step
    cost = dot(r, r) + dot(pull * error, error)
    return step, cost, dot(left, left) + dot(pull * away, away) + dot(forces, forces), depth
