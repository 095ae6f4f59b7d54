"""The path that every public function takes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchrbd.api.backend import current_backend
from torchrbd.api.operation_program import program_for
from torchrbd.compiler.dispatch import dispatch, repeat
from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.model.model import Model
from torchrbd.torch_modes import is_plain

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
    """Run the registered operation `name`: its result, or a tuple where it has several.

    `inputs` holds `q` and then its other arguments. NumPy in gives NumPy out.
    """
    is_eager, backend = not is_dynamo_compiling(), current_backend()
    if type(model) is not Model:
        check_model(model)
    replaced: dict[str, Tensor] = model._replaced
    try:
        known = is_eager and out is None and model._constants.cache[name, options, (*replaced,)]
    except (KeyError, TypeError):  # a first call, or a mistake to be explained
        known = None
    if is_eager:
        model._exposed.check(replaced)
    if known and known.one_sample and backend != "torch":
        arrays = _with_parameters(inputs, replaced) if replaced else inputs.values()
        if (found := known.one_sample.run(arrays)) is not None:
            return found  # type: ignore[no-any-return]
    results: Any = known and repeat(known, (*inputs.values(), *replaced.values()), backend)
    if results:
        return results[0] if len(results) == 1 else tuple(results)  # type: ignore[return-value]

    tensors, wants_numpy = _converted(inputs, replaced)
    target = out if out is None or isinstance(out, Tensor) else _out_tensor(out)

    if is_eager:
        program, reference = program_for(model._constants, name, options, (*replaced,)), None
        if type(model) is Snapshot and is_plain(tensors):
            reference = partial(program.reference, shared=model.data)
        results = dispatch(program, tensors, backend, target, reference)
        if wants_numpy and tensors[0].dim() == len(program.signature.shapes[0]):
            program.prepare_one_sample()
    else:
        from torchrbd.api.compiled import opaque_evaluate

        key = model._constants.key
        results = opaque_evaluate(key, name, options, (*replaced,), backend, target, *tensors)

    if out is not None:
        return out
    if wants_numpy:
        results = [y.numpy() for y in results]
    return results[0] if len(results) == 1 else tuple(results)  # type: ignore[return-value]


evaluate_all = cast("Callable[..., tuple[Any, ...]]", evaluate)
"""The same function, typed for an operation that has several results."""


def _with_parameters(inputs: dict[str, Any], replaced: dict[str, Tensor]) -> Iterator[Any]:
    """The inputs, and then the parameters as NumPy arrays where they are plain CPU tensors."""
    yield from inputs.values()
    is_readable = is_plain(values := list(replaced.values()))
    for x in values:
        yield x.numpy(force=True) if is_readable and x.is_cpu and x.dtype is torch.float64 else x


def _converted(inputs: dict[str, Any], replaced: dict[str, Tensor]) -> tuple[list[Tensor], bool]:
    """The arguments as tensors, and whether all were NumPy arrays.

    Parameters take the state's dtype. So does a float64 `tau` beside a float32 state, which is
    what clamping it to the model's float64 limits gives.
    """
    tensors: list[Tensor] = []
    is_numpy = True
    for name, x in inputs.items():
        is_numpy = is_numpy and not isinstance(x, Tensor)
        x = as_tensor(name, x)
        is_widened = name == "tau" and (tensors[0].dtype, x.dtype) == (torch.float32, torch.float64)
        tensors.append(x.float() if is_widened else x)
    for x in replaced.values():
        tensors.append((x.detach() if is_numpy else x).to(tensors[0].dtype))
    return tensors, is_numpy


def check_model(model: object, name: str = "model") -> None:
    if not isinstance(model, Model):
        raise ArgumentTypeError(
            f"{name} must come from rbd.load, and cannot be a {type(model).__name__}."
        )


def as_tensor(name: str, value: object, kinds: str = "bf") -> Tensor:
    """A tensor, or a NumPy array of some `kinds` as one, in the same memory if PyTorch can."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, np.ndarray):
        raise ArgumentTypeError(
            f"{name} must be a tensor or a NumPy array, not {type(value).__name__}."
        )
    if is_dynamo_compiling():
        return torch.from_numpy(value)
    if value.dtype.kind not in kinds or value.itemsize > 8:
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
    if is_dynamo_compiling():  # `full` would fix the value in the graph
        tensor = torch.ones((), dtype=like.dtype, device=like.device) * number
    else:
        tensor = torch.full((), number, dtype=like.dtype, device=like.device)
    return tensor if isinstance(state, Tensor) else tensor.numpy()
