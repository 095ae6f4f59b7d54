"""From the arguments that both solvers take to `Problems`. Their kernels check the values."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Real
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.ik.tasks import POSE, POSITION, ROWS
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Model, as_tensor, constants_of
from torchrbd.errors import ArgumentError, ArgumentTypeError, suggest
from torchrbd.ik.layout import Goal, Layout
from torchrbd.ik.problems import Problems, numbers
from torchrbd.spatial.algebra import join
from torchrbd.validation import positive_number

COM, POSTURE_WEIGHT = "com", 0.01
P = ParamSpec("P")
T = TypeVar("T")
_MOST_FILLED = 128


def uncompiled(solver: Callable[P, T]) -> Callable[P, T]:
    """Keep `torch.compile` out of a solver, whose work is in kernels already."""

    @wraps(solver)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        # Only here, since `disable` imports the compiler, which takes seconds.
        is_compiling = torch.compiler.is_dynamo_compiling()
        run: Callable[P, T] = torch.compiler.disable(solver) if is_compiling else solver
        return run(*args, **kwargs)

    return call


class Request(NamedTuple):
    """The arguments as they were given. `solve_ik` describes them."""

    targets: Any
    q0: Any
    weights: Any
    relative_to: Any
    com: Any
    posture: Any
    posture_weight: Any
    loops: Any
    avoid: Any
    margin: Any
    self_margin: Any
    soft: Any = ()
    max_step: Any = None

    def wants_numpy(self) -> bool:
        given = [*self, *self.targets.values(), *(self.weights or {}).values()]
        return not any(isinstance(x, Tensor) for x in given)


def read_request(model: Model, request: Request) -> Problems:
    constants = constants_of(model)
    goals, values = _goals(model, request)
    given = {goal.argument: x for goal, x in zip(goals, values, strict=True)}
    posture = None if request.posture is None else as_tensor("posture", request.posture)
    if (like := values[0] if values else posture) is None:
        raise ArgumentError("targets is empty; expected a pose or a position for some frame.")
    given["weights"] = _weights(goals, request.weights or {}, like)
    q0 = request.q0
    given["q0"] = numbers(constants.neutral, like) if q0 is None else as_tensor("q0", q0).detach()
    if posture is not None:
        given["posture"] = posture
        given["posture_weight"] = per_joint(model, "posture_weight", request.posture_weight, like)
    elif _differs(request.posture_weight, POSTURE_WEIGHT) and _differs(request.posture_weight, 0):
        raise ArgumentError("posture_weight needs a posture to pull towards.")
    if request.max_step is not None:
        if q0 is None:
            raise ArgumentError("max_step is measured from q0, so it needs one.")
        given["max_step"] = per_joint(model, "max_step", request.max_step, like, np.inf).detach()
    shapes, kinds, counts = _avoidance(request, like, given)
    if not isinstance(request.loops, (bool, np.bool_)):
        raise ArgumentTypeError(f"loops must be True or False, not {request.loops!r}.")
    has_loops = bool(request.loops and constants.description.loops)
    layout = Layout(goals, posture is not None, "max_step" in given, has_loops, shapes, kinds)
    replaced = {name: x.to(like.dtype) for name, x in toolkit.replaced_of(model).items()}
    problems = Problems(toolkit.with_replaced(model, replaced), layout, counts, given)
    return problems.map(Tensor.detach) if request.wants_numpy() else problems


def checked_tolerances(position: Any, rotation: Any) -> tuple[float, float]:
    return (
        positive_number("position_tolerance", position),
        positive_number("rotation_tolerance", rotation),
    )


def check_mapping(name: str, value: Any) -> None:
    if not isinstance(value, Mapping):
        raise ArgumentTypeError(
            f"{name} maps frame names to values, and cannot be a {type(value).__name__}."
        )


def reals(name: str, value: Any, like: Tensor) -> Tensor:
    """Numbers, flags or an array as a tensor with the dtype of `like`."""
    if not isinstance(value, Tensor):
        try:
            array = np.array(value, dtype=np.float64)
        except (TypeError, ValueError, RuntimeError):
            raise ArgumentTypeError(f"{name} must be a tensor or numbers, not {value!r}.") from None
        if array.ndim < 2 and array.size <= _MOST_FILLED:
            return numbers(array.ravel().tolist(), like).reshape(array.shape)
        value = torch.from_numpy(array).to(like.device)
    if value.is_complex():
        raise ArgumentTypeError(f"{name} must hold real numbers, not {value.dtype}.")
    tensor: Tensor = value.to(like.dtype)
    return tensor


def per_joint(model: Model, name: str, value: Any, like: Tensor, others: float = 0.0) -> Tensor:
    """`(..., nv)`, from that, from one number, or from numbers by name, with `others` elsewhere."""
    if isinstance(value, Mapping):
        slots, columns = constants_of(model).coordinates.slots, [others] * model.nv
        for joint, number in value.items():
            if joint not in slots:
                raise ArgumentError(
                    f"{name}: no independent joint is named {joint!r}. {suggest(str(joint), slots)}"
                )
            slot = slots[joint]
            columns[slot.v : slot.v + slot.joint.nv] = [number] * slot.joint.nv
        value = columns
    return _spread(name, value, model.nv, "entry of v", like)


def _differs(value: Any, default: float) -> bool:
    return not isinstance(value, Real) or float(value) != default


def _spread(name: str, value: Any, size: int, each: str, like: Tensor) -> Tensor:
    if isinstance(value, (float, int)):
        return like.new_full((size,), value)
    tensor = reals(name, value, like)
    if tensor.dim() and tensor.shape[-1] not in (1, size):
        raise ArgumentError(
            f"{name} has shape {tuple(tensor.shape)}; expected a number, (..., 1) for one "
            f"{'weight' if 'weight' in name else 'number'} per sample, or (..., {size}) for one "
            f"per {each}."
        )
    return tensor.expand(*tensor.shape[:-1], size)


def _goals(model: Model, request: Request) -> tuple[tuple[Goal, ...], list[Tensor]]:
    targets, observers = request.targets, request.relative_to
    check_mapping("targets", targets)
    if isinstance(observers, str):
        observers = dict.fromkeys(targets, observers)
    soft = request.soft
    soft = list(soft) if isinstance(soft, Iterable) and not isinstance(soft, str) else [soft]
    names = [*targets, *[COM] * (request.com is not None)]
    if names.count(COM) > 1:
        raise ArgumentError("A frame named 'com' cannot have a target beside com=.")
    for label, mapping in (("weights", request.weights), ("relative_to", observers)):
        if mapping is not None:
            check_mapping(label, mapping)
    for label, named, known in (
        ("weights", request.weights or (), names),
        ("relative_to", observers or (), targets),
        ("soft", soft, names),
    ):
        for name in named:
            if name not in known:
                raise ArgumentError(
                    f"{label} names {name!r}, which has no target. {suggest(str(name), known)}"
                )
    goals, values = [], []
    for frame, value in targets.items():
        observer, argument = (observers or {}).get(frame), f"targets[{frame!r}]"
        for name in (frame,) if observer is None else (frame, observer):
            constants_of(model).frame_id(name)
        values.append(tensor := as_tensor(argument, value))
        goals.append(Goal(argument, frame, shape_of(argument, tensor), observer, frame in soft))
    if request.com is not None:
        values.append(as_tensor(COM, request.com))
        goals.append(Goal("the com target", None, POSITION, None, COM in soft))
    return tuple(goals), values


def shape_of(name: str, target: Tensor) -> tuple[int, ...]:
    for shape in (POSE, POSITION):
        if target.shape[-len(shape) :] == shape:
            return shape
    raise ArgumentError(
        f"{name} has shape {tuple(target.shape)}; expected a pose (..., 4, 4) "
        "or a position (..., 3)."
    )


def _weights(goals: tuple[Goal, ...], weights: Mapping[str, Any], like: Tensor) -> Tensor:
    named = [(goal.frame or COM, ROWS[goal.shape]) for goal in goals]
    if all(isinstance(x, (float, int)) for x in weights.values()):
        return numbers([weights.get(name, 1.0) for name, rows in named for _ in range(rows)], like)
    labels = [f"weights[{name!r}]" for name, _ in named]
    parts = [
        _spread(label, weights.get(name, 1.0), rows, "axis", like)
        for label, (name, rows) in zip(labels, named, strict=True)
    ]
    rank = len(toolkit.Signature(labels, [(rows,) for _, rows in named]).check(parts))
    return join([x[(None,) * (rank + 1 - x.dim())] for x in parts], -1).contiguous()


def _avoidance(
    request: Request, like: Tensor, given: dict[str, Tensor]
) -> tuple[str | None, tuple[str, ...], tuple[int, ...]]:
    """The options for `avoid`. Its tensors are added to `given`."""
    if request.avoid is None:
        if _differs(request.margin, 0) or _differs(request.self_margin, 0):
            raise ArgumentError("margin and self_margin need avoid=(shapes, world).")
        return None, (), ()
    from torchrbd.collision.binding import obstacle_inputs, shapes_option

    is_pair = isinstance(request.avoid, (tuple, list)) and len(request.avoid) == 2
    shapes, world = request.avoid if is_pair else (request.avoid, None)
    if world is None and _differs(request.margin, 0):
        raise ArgumentError("margin is from the world, and avoid has none. Use self_margin.")
    text, (kinds, counts, tensors) = shapes_option(shapes), obstacle_inputs(world, like)
    given["margin"] = reals("margin", request.margin, like)
    given["self_margin"] = reals("self_margin", request.self_margin, like)
    given.update(tensors)
    return text, kinds, counts
