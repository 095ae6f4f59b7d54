"""A fused function without its kernel: `torch.vmap`."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from torchrbd import torch_internals
from torchrbd.api.fusion.arguments import Structure
from torchrbd.api.fusion.captures import Captures
from torchrbd.compiler.tracing.foreign import Intercepting
from torchrbd.compiler.tracing.lookups import get_item
from torchrbd.compiler.tracing.scatter import axis_of
from torchrbd.errors import TraceError
from torchrbd.model.model import Model

_FACTORIES = (torch.zeros, torch.ones, torch.empty, torch.full, torch.eye)
_WRITES_IN_PLACE = re.compile(r"[a-z]\w*_|__(i(add|sub|mul|truediv|pow)|setitem|set)__")
_LOOK_UPS = {
    "gather": ("dim", "index"),
    "index_select": ("dim", "index"),
    "take": ("index",),
    "take_along_dim": ("indices", "dim"),
}
"""The names of each function's positional arguments after the first."""


def _take_along_dim_wraps() -> bool:
    """Newer releases take its indices modulo the size, and a kernel does as the release does."""
    index = torch.tensor([-1], device="cpu")
    try:
        index.take_along_dim(index, 0)
    except (IndexError, RuntimeError):
        return False
    return True


_TAKE_ALONG_DIM_WRAPS = _take_along_dim_wraps()  # at import, since Dynamo could not run it


def vmapped(
    function: Callable[..., Any],
    structure: Structure,
    tensors: Sequence[Tensor],
    swap: Callable[[Tensor], Tensor] | None = None,
) -> Any:
    """Map over the arguments that the structure marks. `swap` sees every tensor that is read."""
    dims = tuple(0 if given.mapped else None for given in structure.inputs)

    def one_sample(*sample: Tensor) -> Any:
        return call_on_sample(function, structure, swap, sample[dims.index(0)], sample)

    return torch.vmap(one_sample, dims)(*tensors)


def call_on_sample(
    function: Callable[..., Any],
    structure: Structure,
    swap: Callable[[Tensor], Tensor] | None,
    anchor: Tensor,
    sample: Sequence[Tensor],
) -> Any:
    """The body of a `vmap`. `anchor` is one of the tensors that it maps."""

    def run(func: Any, args: Any, kwargs: Any) -> Any:
        if swap is not None:
            kept = int(bool(_WRITES_IN_PLACE.fullmatch(getattr(func, "__name__", ""))))
            level = torch_internals.transform_level(anchor)  # the function may have a vmap too
            change = partial(torch_internals.beneath_vmap, swap, level)
            rest, kwargs = torch_internals.tree_map_only(Tensor, change, (args[kept:], kwargs))
            args = (*args[:kept], *rest)
            if func in (*_FACTORIES, torch.tensor, torch.arange, torch.linspace):
                kwargs = {"device": anchor.device} | kwargs
        if func is torch.lstm_cell:  # vmap has a rule for its parts, but not for the whole
            return _lstm_cell(*args)
        result = _with_clamped_indices(func, args, kwargs)
        # vmap lets a sample's values be written only into a tensor that is mapped too.
        if func in _FACTORIES and result.is_floating_point() and result.device == anchor.device:
            return anchor.new_zeros(result.shape, dtype=result.dtype) + result
        return result

    args, kwargs = structure.rebuild(sample)
    with Intercepting(run):
        return function(*args, **kwargs)


def _lstm_cell(x: Tensor, state: Sequence[Tensor], *weights: Tensor) -> tuple[Tensor, Tensor]:
    gates = functional.linear(x, *weights[::2]) + functional.linear(state[0], *weights[1::2])
    admit, forget, new, emit = gates.chunk(4, -1)
    cell = forget.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _with_clamped_indices(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """As in a kernel, no index that differs by sample is out of range."""
    name = getattr(func, "__name__", "")
    if name == "__getitem__":
        x, parts = args[0], list(args[1]) if isinstance(args[1], tuple) else [args[1]]
        if any(map(_is_mapped_index, parts)):
            for k in [k for k, part in enumerate(parts) if _is_mapped_index(part)]:
                size = x.shape[axis_of(x, parts, k)]
                parts[k] = parts[k].clamp(-size, size - 1)
            return get_item(x, tuple(parts), _is_mapped_index)
    elif name in _LOOK_UPS:
        given = dict(zip(["input", *_LOOK_UPS[name]], args, strict=False)) | kwargs
        x, dim = given.pop("input"), given.get("dim")
        key = "indices" if "indices" in given else "index"
        wraps = name == "take_along_dim" and dim is not None and _TAKE_ALONG_DIM_WRAPS
        if _is_mapped_index(given.get(key)) and not wraps:
            size = x.numel() if dim is None or not x.dim() else x.shape[dim]
            given[key] = given[key].clamp(-size if name == "take" else 0, size - 1)
            return func(x, **given)
    return func(*args, **kwargs)


def _is_mapped_index(x: Any) -> bool:
    if not isinstance(x, Tensor) or x.dtype not in (torch.int32, torch.int64):
        return False
    return torch.compiler.is_dynamo_compiling() or bool(torch_internals.is_transform_tensor(x))


def converter(
    captures: Captures, structure: Structure, like: Tensor, casts: bool = True
) -> Callable[[Tensor], Tensor]:
    """As in a kernel, captured tensors and models' limits take the arguments' device and dtype."""
    check, limits = per_environment_check(captures), set(map(id, structure.model_constants()))
    device, dtype = like.device, like.dtype

    def convert(x: Tensor) -> Tensor:
        check(x)
        is_outside = x in captures or id(x) in limits
        return (
            x.to(device, dtype if casts and x.is_floating_point() else x.dtype) if is_outside else x
        )

    return convert


def per_environment_check(captures: Captures) -> Callable[[Tensor], None]:
    """A function that raises for any per-environment parameter of a captured model."""
    names = {
        id(x): (type(model).__name__.lower(), name)
        for model in captures.models()
        for name, x in model._replaced.items()
        if x.dim()
        > (len(model._constants.shapes[name]) if isinstance(model, Model) else model._rank(name))
    }

    def check(x: Tensor) -> None:
        if id(x) in names:
            owner, name = names[id(x)]
            raise TraceError(
                f"The function captures a {owner} with a per-environment {name}, so each "
                f"sample would see every environment's. Pass the {owner} as an argument."
            )

    return check
