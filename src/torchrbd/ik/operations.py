"""The kernels of inverse kinematics. All take the arguments that a `Layout` implies."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchrbd.algorithms.collision.intrusions import Intrusions
from torchrbd.algorithms.ik import derivatives, pose
from torchrbd.algorithms.ik.bounds import Bounds
from torchrbd.algorithms.ik.faults import first_fault
from torchrbd.algorithms.ik.pose_problem import ALLOWED_INTRUSION, REACH, PoseProblem, Settings
from torchrbd.algorithms.ik.steps import damped_solve
from torchrbd.algorithms.ik.tasks import Avoidance, Posture, Target, Tasks, stepped
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Binding, ModelConstants, Shape, operation
from torchrbd.ik.layout import Goal, Layout, argument_shapes, checks_of, row_count
from torchrbd.spatial.algebra import join

Given = dict[str, Tensor]
_SHIFT_DAMPING = 1e-6


def targets_of(constants: ModelConstants, goals: tuple[Goal, ...]) -> list[Target]:
    def find(name: str | None) -> int | None:
        return None if name is None else constants.frame_id(name)

    return [Target(find(x.frame), x.shape, find(x.observer), x.is_soft) for x in goals]


def tasks_of(
    data: KinematicsCache,
    layout: Layout,
    given: Given,
    reach: float = REACH,
    allowed: float = ALLOWED_INTRUSION,
) -> Tasks:
    constants, avoidance = data.model.constants, None
    if layout.shapes:
        from torchrbd.collision.binding import hierarchy_of, world_from

        tensors = [x for name, x in given.items() if name.startswith("obstacles[")]
        reaches = reach + join([given[x][None] for x in ("margin", "self_margin")], 0)
        hierarchy, world = hierarchy_of(constants, layout.shapes), world_from(layout.kinds, tensors)
        avoidance = Avoidance(Intrusions(data, hierarchy, world, reaches), allowed)
    values = [given[goal.argument] for goal in layout.goals]
    targets = targets_of(constants, layout.goals)
    return Tasks(data.model, targets, values, layout.has_loops, avoidance)


def posture_of(data: KinematicsCache, given: Given) -> Posture | None:
    return Posture(data, given["posture"], given["posture_weight"]) if "posture" in given else None


def bind(
    constants: ModelConstants,
    layout: Layout,
    counts: tuple[int, ...],
    compute: Callable[[KinematicsCache, Given], Any],
    **more: Shape,
) -> Binding:
    """For `compute(data, given)`, where `given` has the arguments, then `more`, by name."""
    arguments = {**argument_shapes(constants, layout, counts), **more}
    targets_of(constants, layout.goals)  # raises for an unknown frame before anything is traced
    if layout.has_loops:
        toolkit.check_modelled(constants, "Inverse kinematics with loops=True", "loops")
    if layout.shapes:
        from torchrbd.collision.binding import hierarchy_of

        hierarchy_of(constants, layout.shapes)
    return Binding(
        arguments,
        lambda data, *tensors: compute(data, dict(zip(arguments, tensors, strict=True))),
        toolkit.check_mass if layout.has_com else None,
        counts=counts,
    )


def _fault(data: KinematicsCache, layout: Layout, given: Given) -> Tensor:
    replaced = data.model.replaced
    checks = [check for check, _ in checks_of(layout, (*replaced,))]
    return first_fault(data, checks, given | {f"model.{x}": y for x, y in replaced.items()})


def _problem(data: KinematicsCache, layout: Layout, given: Given) -> PoseProblem:
    return PoseProblem(
        data,
        tasks_of(data, layout, given),
        given["weights"],
        posture_of(data, given),
        Bounds(data, given["q0"].detach(), given.get("max_step")),
        Settings(*given["settings"]),
    )


@operation
def ik_fault(constants: ModelConstants, layout: Layout, counts: tuple[int, ...]) -> Binding:
    return bind(constants, layout, counts, lambda data, given: _fault(data, layout, given))


@operation
def ik_solve(
    constants: ModelConstants, layout: Layout, has_derivatives: bool, counts: tuple[int, ...]
) -> Binding:
    """From `q` to the answer, its `PoseProblem.verdict`, 1 if feasible, and the `first_fault`."""

    def compute(data: KinematicsCache, given: Given) -> list[Tensor]:
        constant = {name: x.detach() for name, x in given.items()}
        replaced = {name: x.detach() for name, x in data.model.replaced.items()}
        fixed = KinematicsCache(toolkit.ModelTensors(constants, data.tables, replaced), data.q)
        problem, fault = _problem(fixed, layout, constant), _fault(fixed, layout, constant)
        q, residual = map(Tensor.detach, pose.solve(problem, Bounds(fixed, data.q.detach()).start))
        success, *errors = problem.verdict(residual)
        success = torch.where(fault == 0, success, 0.0)
        feasible = ((fault == 0) & problem.is_feasible(residual)).to(q.dtype)
        if has_derivatives:
            problem = _problem(data, layout, given)
            q = derivatives.with_derivatives(problem, q, success)
            errors = list(problem.verdict(problem.tasks.residual(q))[1:])
        return [q, success, *errors, feasible, fault]

    return bind(constants, layout, counts, compute, settings=(4,))


@operation
def ik_verdict(constants: ModelConstants, layout: Layout, counts: tuple[int, ...]) -> Binding:
    def compute(data: KinematicsCache, given: Given) -> Any:
        problem = _problem(data, layout, given)
        return problem.verdict(problem.tasks.residual(data.q))

    return bind(constants, layout, counts, compute, settings=(4,))


@operation
def ik_unmet_rows(constants: ModelConstants, layout: Layout, counts: tuple[int, ...]) -> Binding:
    def compute(data: KinematicsCache, given: Given) -> Tensor:
        return _problem(data, layout._replace(has_loops=False, shapes=None), given).unmet_rows(
            data.q
        )

    return bind(constants, layout, counts, compute, settings=(4,))


@operation
def ik_conditions(constants: ModelConstants, layout: Layout, counts: tuple[int, ...]) -> Binding:
    def compute(data: KinematicsCache, given: Given) -> Any:
        problem = _problem(data, layout, given)
        return derivatives.conditions(problem, data.q, given["missed"], given["forces"])

    forces = (row_count(constants, layout),)
    return bind(constants, layout, counts, compute, settings=(4,), missed=(), forces=forces)


@operation
def ik_base_shift(constants: ModelConstants, layout: Layout, counts: tuple[int, ...]) -> Binding:
    """`q` with its floating base translated, and nothing turned, to where the targets are."""

    def compute(data: KinematicsCache, given: Given) -> Tensor:
        tasks = tasks_of(data, layout._replace(has_loops=False, shapes=None), given)
        residual, matrix = tasks.linearised(data.q)
        weights = given["weights"] / given["weights"].amax(0).clamp(min=1e-30)
        damping = data.tables.zeros() + _SHIFT_DAMPING
        step = damped_solve(weights[:, None] * matrix[:, :3], weights * residual, damping)
        step = torch.where(step.isfinite(), step, 0.0)
        return stepped(data, data.q, join([step, data.tables.zeros(constants.nv - 3)], 0))

    return bind(constants, layout, counts, compute)
