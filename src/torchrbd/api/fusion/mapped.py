"""A fused function without its kernel: `torch.vmap`."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.fusion.arguments import Structure
from torchrbd.api.fusion.reachable import ScalarParameters
from torchrbd.compiler.tracing.foreign import Swapping
from torchrbd.errors import TraceError
from torchrbd.model.model import Model

_FACTORIES = (torch.zeros, torch.ones, torch.empty, torch.full, torch.eye)
_NEEDS_THE_ORIGINAL = re.compile(r"[a-z]\w*_|__(i(add|sub|mul|truediv|pow)|setitem|set)__")
"""The operations that write to their first argument."""


def vmapped(
    function: Callable[..., Any],
    structure: Structure,
    tensors: Sequence[Tensor],
    mapped: Sequence[bool],
    swap: Callable[[Tensor, Sequence[Tensor]], Tensor] = lambda x, extra: x,
    captured: Container[object] | None = None,
) -> Any:
    """Map over the flagged tensors. Those beyond the structure's go to `swap`, as `extra`.

    As in a kernel, `captured` tensors and models' limits take the arguments' device and dtype.
    """
    count, constants = len(structure.inputs), set[int]()
    if captured is not None:
        constants = set(map(id, structure.model_constants()))
        dtype = next(x.dtype for x in tensors if x.is_floating_point())

    def one_sample(*sample: Tensor) -> Any:
        anchor = next(x for x, flag in zip(sample, mapped, strict=True) if flag)

        def converted(x: Tensor) -> Tensor:
            if captured is None or not (x in captured or id(x) in constants):
                return x
            return x.to(anchor.device, dtype if x.is_floating_point() else x.dtype)

        def run(func: Any, args: Any, kwargs: Any) -> Any:
            if captured is not None:
                kept = int(bool(_NEEDS_THE_ORIGINAL.fullmatch(getattr(func, "__name__", ""))))
                rest, kwargs = torch_internals.tree_map_only(
                    Tensor, converted, (args[kept:], kwargs)
                )
                args = (*args[:kept], *rest)
                if func in (*_FACTORIES, torch.tensor, torch.arange, torch.linspace):
                    kwargs = {"device": anchor.device} | kwargs
            result = func(*args, **kwargs)
            # vmap lets a sample's values be written only into a tensor that is mapped too.
            if func in _FACTORIES and result.is_floating_point() and result.device == anchor.device:
                return anchor.new_zeros(result.shape, dtype=result.dtype) + result
            return result

        args, kwargs = structure.rebuild(sample[:count])
        with Swapping(lambda x: swap(x, sample[count:]), run):
            return function(*args, **kwargs)

    return torch.vmap(one_sample, tuple(0 if flag else None for flag in mapped))(*tensors)


def per_environment_check(models: Iterable[Model | ScalarParameters]) -> Callable[[Tensor], None]:
    """A function that raises for any per-environment parameter of some captured models."""
    names = {
        id(x): (type(model).__name__.lower(), name)
        for model in models
        for name, x in model._replaced.items()
        if x.dim() > (len(model._constants.shapes[name]) if isinstance(model, Model) else 0)
    }

    def check(x: Tensor) -> None:
        if id(x) in names:
            owner, name = names[id(x)]
            raise TraceError(
                f"The function captures a {owner} with a per-environment {name}, so each "
                f"sample would see every environment's. Pass the {owner} as an argument."
            )

    return check
