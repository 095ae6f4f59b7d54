"""From the arguments of `solve_ik` to a checked, flat batch of problems."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.api import toolkit
from torchrbd.api.toolkit import Model, ModelConstants, Shape, as_tensor, constants_of
from torchrbd.errors import ArgumentError, ArgumentTypeError, suggest
from torchrbd.ik.problem import POSE, POSITION, ROWS, Problems

# Loose enough for a rotation that was typed with three decimals.
_RIGID_WITHIN = 1e-2


class Request(NamedTuple):
    """`start` is `(problems, nq)`, within the limits. `scale` is each problem's largest weight."""

    problems: Problems
    start: Tensor
    scale: Tensor
    batch: Shape
    wants_numpy: bool


class _Argument(NamedTuple):
    name: str
    value: Tensor
    shape: Shape

    def rows(self, batch: Shape) -> Tensor:
        return self.value.expand((*batch, *self.shape)).reshape(math.prod(batch), *self.shape)


def read_request(
    model: Model, targets: Any, q0: Any, weights: Any, tolerances: tuple[float, float]
) -> Request:
    constants, weights = constants_of(model), {} if weights is None else weights
    _check_mappings(model, targets, weights)
    wants_numpy = not any(isinstance(x, Tensor) for x in (q0, *targets.values(), *weights.values()))
    goals = [_target(frame, value) for frame, value in targets.items()]
    like = goals[0].value
    shares = [
        _weight(frame, weights.get(frame, 1.0), ROWS[goal.shape], like)
        for frame, goal in zip(targets, goals, strict=True)
    ]
    q = like.new_tensor(constants.neutral) if q0 is None else as_tensor("q0", q0)
    start = _Argument("q0", q.detach(), (model.nq,))
    parameters = [
        _Argument(name, (x.detach() if wants_numpy else x).to(like.dtype), constants.shapes[name])
        for name, x in toolkit.replaced_of(model).items()
    ]
    names, values, shapes = zip(*goals, *shares, start, *parameters, strict=True)
    batch = toolkit.Signature(names, shapes).check(values)
    origins = [parameter for parameter in parameters if parameter.name == "origin"]
    for argument in (*goals, *shares, start, *origins):
        if not argument.value.isfinite().all():
            raise ArgumentError(f"{argument.name} holds NaN or infinity.")
    for goal in goals:
        _check_rigid(goal)
    for share in shares:
        if (share.value < 0).any():
            raise ArgumentError(f"{share.name} is negative.")

    rows = torch.cat([share.rows(batch) for share in shares], -1)
    largest = rows.detach().amax(-1)
    scale = torch.where(largest > 0, largest, 1.0)
    problems = Problems(
        toolkit.without_replaced(model).replace(**{x.name: x.rows(batch) for x in origins}),
        tuple((frame, goal.shape) for frame, goal in zip(targets, goals, strict=True)),
        rows / scale[:, None],
        tuple(goal.rows(batch) for goal in goals),
        limits := _limits(constants, like),
        like.new_tensor(tolerances),
    )
    feasible = _with_unit_quaternions(constants, start.rows(batch).clamp(*limits))
    return Request(problems, feasible, scale, batch, wants_numpy)


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ArgumentTypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= int(value) <= most:
        raise ArgumentError(f"{name} is {value}; expected {least} to {most:,}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}.")
    if not float(value) > 0:
        raise ArgumentError(f"{name} must be positive, not {value}.")
    return float(value)


def _check_mappings(model: Model, targets: Any, weights: Any) -> None:
    for name, value in (("targets", targets), ("weights", weights)):
        if not isinstance(value, Mapping):
            raise ArgumentTypeError(
                f"{name} maps frame names to values, and cannot be a {type(value).__name__}."
            )
    if not targets:
        raise ArgumentError("targets is empty; expected a pose or a position for some frame.")
    for frame in targets:
        constants_of(model).frame_id(frame)
    for frame in weights:
        if frame not in targets:
            raise ArgumentError(
                f"weights names {frame!r}, which has no target. {suggest(str(frame), targets)}"
            )


def _target(frame: str, value: Any) -> _Argument:
    name = f"targets[{frame!r}]"
    tensor = as_tensor(name, value)
    for shape in (POSE, POSITION):
        if tensor.shape[-len(shape) :] == shape:
            return _Argument(name, tensor, shape)
    raise ArgumentError(
        f"{name} has shape {tuple(tensor.shape)}; expected a pose (..., 4, 4) "
        "or a position (..., 3)."
    )


def _weight(frame: str, value: Any, rows: int, like: Tensor) -> _Argument:
    name = f"weights[{frame!r}]"
    if not isinstance(value, Tensor):
        try:
            value = torch.from_numpy(np.array(value, dtype=np.float64)).to(like.device)
        except (TypeError, ValueError, RuntimeError):
            raise ArgumentTypeError(f"{name} must be a tensor or numbers, not {value!r}.") from None
    if value.is_complex():
        raise ArgumentTypeError(f"{name} must hold real numbers, not {value.dtype}.")
    if value.dim() and value.shape[-1] not in (1, rows):
        raise ArgumentError(
            f"{name} has shape {tuple(value.shape)}; expected a number, (..., 1) for one weight "
            f"per sample, or (..., {rows}) for one per axis."
        )
    return _Argument(name, value.to(like.dtype).expand(*value.shape[:-1], rows), (rows,))


def _check_rigid(target: _Argument) -> None:
    if target.shape == POSE:
        pose = target.value.detach()
        x, y, z = pose[..., :3, :3].unbind(-2)
        # Only the rows of a rotation, or of a zero matrix, are each other's cross products.
        faults = [torch.linalg.cross(a, b) - c for a, b, c in ((x, y, z), (y, z, x), (z, x, y))]
        faults += [(x * x).sum(-1, keepdim=True) - 1, pose[..., 3, :3]]
        if not (torch.cat(faults, -1).abs() < _RIGID_WITHIN).all():
            raise ArgumentError(
                f"{target.name} is not a rigid transform: expected a rotation, with the position "
                "in the last column."
            )


def _limits(constants: ModelConstants, like: Tensor) -> Tensor:
    """`(2, nq)`, rounded inwards, so that a float32 result lies within the float64 limits."""
    exact = torch.from_numpy(np.array([constants.limits[f"{x}_limit"] for x in ("lower", "upper")]))
    rounded = exact.to(like.dtype)
    outside = torch.stack([rounded[0] < exact[0], rounded[1] > exact[1]])
    return torch.where(outside, rounded.nextafter(rounded.flip(0)), rounded).to(like.device)


def _with_unit_quaternions(constants: ModelConstants, q: Tensor) -> Tensor:
    for slot in constants.coordinates.slots.values():
        if slot.joint.nq > 1:
            quaternion = q[:, slot.q + slot.joint.nq - 4 : slot.q + slot.joint.nq]
            length = torch.linalg.vector_norm(quaternion, dim=-1, keepdim=True)
            if not (length > 0).all():
                raise ArgumentError(
                    f"q0 has a zero quaternion for {slot.joint.name!r}. Start from model.neutral()."
                )
            quaternion /= length
    return q
