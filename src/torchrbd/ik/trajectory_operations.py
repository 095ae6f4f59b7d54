"""The kernels of `solve_ik_trajectory`.

In their layouts, the user's `fitted` goals are followed by those that hold frames still, and then
by the least heights. Their `settings` are the weight of all constraints, the coupling `c²`
and the robustness, as `algorithms.ik.trajectory` has them.
"""

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.ik import trajectory
from torchrbd.algorithms.ik.tasks import ROWS
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api.toolkit import Binding, ModelConstants, operation
from torchrbd.control import Tensors
from torchrbd.ik.layout import Layout
from torchrbd.ik.operations import Given, bind, posture_of, tasks_of
from torchrbd.spatial.algebra import dot, join
from torchrbd.spatial.choices import root

FLOOR_CLEARANCE = 1e-4
"""In m: how far above the floor frames aim, so that rounding leaves them above it."""
# A sweep has no line search, so it must see a collision coming, and meet it gently.
_REACH, _ALLOWED_INTRUSION, _COLLISION_SHARE = 0.012, 0.006, 0.2


def _frame(data: KinematicsCache, layout: Layout, fitted: int, given: Given) -> trajectory.Frame:
    tasks = tasks_of(data, layout, given, _REACH, _ALLOWED_INTRUSION)
    rows = sum(ROWS[goal.shape] for goal in layout.goals[:fitted])
    shares = np.where(tasks.is_inequality, _COLLISION_SHARE, 1.0)[tasks.target_rows :]
    always = data.tables.constant(shares)
    stiffness, _, robustness = given["settings"]
    constraints = stiffness * join([given["weights"][rows:], always], 0)
    weights = join([given["weights"][:rows], constraints], 0)
    return trajectory.Frame(tasks, weights, rows, posture_of(data, given), robustness)


@operation
def ik_follow(constants: ModelConstants, layout: Layout, counts: tuple[int]) -> Binding:
    """`trajectory.follow`. Each target, and the weights, have a row for each key frame."""
    keyed = layout.timed

    def compute(data: KinematicsCache, given: Given) -> tuple[Tensor, Tensor]:
        def frame_of(row: Tensors) -> trajectory.Frame:
            own = given | dict(zip(keyed, row, strict=True))
            return _frame(data, layout, len(layout.goals), own)

        rows = [given[name] for name in keyed]
        pulls = (given["settings"][1], given["attractor"], given["attraction"])
        return trajectory.follow(data, given["q0"], frame_of, rows, *pulls)

    more = {"settings": (3,), "attractor": (constants.nq,), "attraction": ()}
    binding = bind(constants, layout, (), compute, **more)
    shapes = {x: (*counts, *y) if x in keyed else y for x, y in binding.arguments.items()}
    return binding._replace(arguments=shapes, counts=counts)


@operation
def ik_sweep(
    constants: ModelConstants, layout: Layout, fitted: int, counts: tuple[int, ...]
) -> Binding:
    """`trajectory.sweep`. A state is `q`, then `ahead`. `exist` flags the two neighbours."""

    def compute(data: KinematicsCache, given: Given) -> tuple[Tensor, Tensor]:
        q, ahead = data.q.chunk(2)
        own = KinematicsCache(data.model, q)
        neighbours = [
            trajectory.Neighbour(*given[name].chunk(2), exists)  # type: ignore[call-arg]
            for name, exists in zip(("before", "after"), given["exist"], strict=True)
        ]
        settings = (given["settings"][1], given["step_limit"], given["momentum"])
        return trajectory.sweep(
            own, ahead, _frame(own, layout, fitted, given), neighbours, *settings
        )

    state = (2 * constants.nq,)
    more = {"before": state, "after": state, "exist": (2,), "step_limit": (constants.nv,)}
    binding = bind(constants, layout, counts, compute, **more, settings=(3,), momentum=())
    return binding._replace(first=("state", state))


@operation
def ik_frame_verdict(
    constants: ModelConstants, layout: Layout, fitted: int, counts: tuple[int, ...]
) -> Binding:
    """The weighted error, the largest distance and angle, and 1 where the constraints hold."""

    def compute(data: KinematicsCache, given: Given) -> Tensors:
        tasks, weights, rows, *_ = _frame(data, layout, fitted, given)
        residual = torch.where(weights > 0, tasks.residual(data.q), 0.0)
        is_fitted = [k < fitted for k in range(len(layout.goals))]
        misses, weighted = tasks.squared_misses(residual, is_fitted), (weights * residual)[:rows]
        constant, tolerances = data.tables.constant, given["tolerances"]
        allowed = torch.where(constant(tasks.is_angular), tolerances[1], tolerances[0])
        slack = [FLOOR_CLEARANCE] * tasks.target_rows
        slack += [_REACH - _ALLOWED_INTRUSION] * (tasks.rows - tasks.target_rows)
        allowed = torch.where(constant(tasks.is_inequality), constant(np.array(slack)), allowed)
        holds = (tasks.violation(residual).abs() <= allowed)[rows:].all(0)
        return root(dot(weighted, weighted)), *root(misses), holds.to(residual.dtype)

    return bind(constants, layout, counts, compute, settings=(3,), tolerances=(2,))
