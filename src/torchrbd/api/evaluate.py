"""The path that every public function takes."""

from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchrbd.api.backend import current_backend
from torchrbd.api.plan import Plan, plan_for
from torchrbd.compiler.execute import execute
from torchrbd.compiler.watchers import is_concrete, is_transformed
from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.model.model import Model

Array = TypeVar("Array", Tensor, NDArray[Any])


class Snapshot(Model):
    """A model that is used with one `q` only, so the torch backend can keep its kinematics."""

    __slots__ = ("data",)

    def __init__(self, model: Model) -> None:
        copies = {name: value.clone() for name, value in model._replaced.items()}
        super().__init__(model._constants, model._exposed, copies)
        self.data: dict[Any, Any] = {}


def evaluate(
    name: str,
    model: Model,
    options: tuple[Any, ...],
    inputs: dict[str, Any],
    out: Array | None = None,
) -> Array:
    """`evaluate_all` for an operation that has one result, which may go into `out`."""
    again = out is None and not is_dynamo_compiling() and _repeated(name, model, options, inputs)
    result: Array = (again or evaluate_all(name, model, options, inputs, out))[0]
    return result


def _repeated(
    name: str, model: Model, options: tuple[Any, ...], inputs: dict[str, Any]
) -> list[Any] | None:
    """The shortest way to what `execute` would try first: a launch like an earlier one."""
    try:
        replaced = model._replaced
        plan: Plan = model._constants.cache[name, options, (*replaced,)]
    except (AttributeError, KeyError, TypeError):  # a first call, or a mistake to be explained
        return None
    model._exposed.check(replaced)
    if current_backend() == "torch":
        return None
    return plan.program.repeats.run((*inputs.values(), *replaced.values()))


def evaluate_all(
    name: str, model: Model, options: tuple[Any, ...], inputs: dict[str, Any], out: Any = None
) -> tuple[Any, ...]:
    """Run the registered operation `name`. `inputs` holds `q` and then its other arguments.

    NumPy in gives NumPy out.
    """
    check_model(model)
    tensors, arrays = list(inputs.values()), 0
    for place, value in enumerate(tensors):
        if not isinstance(value, Tensor):
            tensors[place], arrays = as_tensor(list(inputs)[place], value), arrays + 1
    wants_numpy = arrays == len(tensors)
    target = out if out is None or isinstance(out, Tensor) else _out_tensor(out)
    replaced = model._replaced
    for value in replaced.values():
        tensors.append((value.detach() if wants_numpy else value).to(tensors[0].dtype))

    if is_dynamo_compiling():
        from torchrbd.api.compiled import opaque_evaluate

        key, backend = model._constants.key, current_backend()
        results = opaque_evaluate(key, name, options, tuple(replaced), backend, target, *tensors)
    else:
        model._exposed.check(replaced)
        plan = plan_for(model._constants, name, options, tuple(replaced))
        reference = None
        if type(model) is Snapshot and is_concrete(tensors) and not is_transformed():
            reference = partial(plan.reference, shared=model.data)
        results = execute(plan.program, tensors, current_backend(), target, reference)

    if out is not None:
        return (out,)
    return tuple([y.numpy() for y in results] if wants_numpy else results)


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise ArgumentTypeError(
            f"model must come from rbd.load, and cannot be a {type(model).__name__}."
        )


def as_tensor(name: str, value: object) -> Tensor:
    """A tensor, or a NumPy array as one. It shares the array's memory where PyTorch can."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, np.ndarray):
        raise ArgumentTypeError(
            f"{name} must be a tensor or a NumPy array, not {type(value).__name__}."
        )
    if is_dynamo_compiling():
        return torch.from_numpy(value)
    if value.dtype.kind not in "bf" or value.itemsize > 8:
        raise ArgumentTypeError(f"{name} has dtype {value.dtype}; expected float32 or float64.")
    return torch.from_numpy(
        value if _is_shareable(value) else np.array(value, value.dtype.newbyteorder("="))
    )


def _is_shareable(array: NDArray[Any]) -> bool:
    usable_strides = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    return array.flags.behaved and array.dtype.isnative and usable_strides


def _out_tensor(out: object) -> Tensor:
    if isinstance(out, np.ndarray) and not _is_shareable(out):
        raise ArgumentError(
            "out must be a writable array in native byte order, with no reversed axis."
        )
    return as_tensor("out", out)


def scalar_input(number: float, name: str, state: Any) -> Any:
    """`number` with no dimensions, and the type, dtype and device of the argument `name`."""
    like = as_tensor(name, state)
    if torch.compiler.is_dynamo_compiling():  # `full` would fix the value in the graph
        tensor = torch.ones((), dtype=like.dtype, device=like.device) * number
    else:
        tensor = torch.full((), number, dtype=like.dtype, device=like.device)
    return tensor if isinstance(state, Tensor) else tensor.numpy()
