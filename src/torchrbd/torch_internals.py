"""Every private name of PyTorch that torchrbd uses, with what happens in a release that lacks it.

A name is looked up when it is first read, as in `torch_internals.is_jit_tracing()`. Its fallback
is right but slower. Where there is none, reading it raises a `BackendError`.
"""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torchrbd.errors import BackendError

_REQUIRED = object()
_here: Any = sys.modules[__name__]  # a name that is read through it is looked up only once


def _assume_so(*_: object) -> bool:
    """A call that is taken to be watched goes through PyTorch's dispatcher, which knows."""
    return True


def _seems_legacy_batched(x: Tensor) -> bool:
    try:
        x.untyped_storage()
    except RuntimeError:
        return not __getattr__("is_transform_tensor")(x)
    return False


_NAMES: dict[str, tuple[str, Any]] = {
    # What is watching a call.
    "any_requires_grad": (
        "torch._C:_any_requires_grad",
        lambda *tensors: any(x.requires_grad for x in tensors),
    ),
    "is_jit_tracing": ("torch._C:_is_tracing", torch.jit.is_tracing),  # type: ignore[attr-defined]
    "dispatch_mode_count": ("torch._C:_len_torch_dispatch_stack", _assume_so),
    "is_dispatch_key_included": ("torch._C:_dispatch_tls_is_dispatch_key_included", _assume_so),
    "PRE_DISPATCH": ("torch._C:DispatchKey.PreDispatch", None),
    "may_be_in_transform": ("torch._C:_are_functorch_transforms_active", _assume_so),
    "is_transform_tensor": ("torch._C:_functorch.is_functorch_wrapped_tensor", _assume_so),
    "get_dispatch_mode": ("torch._C:_get_dispatch_mode", None),
    "PROXY_MODE": ("torch._C:_TorchDispatchModeKey.PROXY", None),
    "FAKE_MODE": ("torch._C:_TorchDispatchModeKey.FAKE", None),
    "outside_transforms": ("torch._C:_DisableFuncTorch", nullcontext),
    # Tensors, and quick launches.
    "version_of": ("torch:Tensor._version.__get__", lambda x: None),
    "is_zero_tensor": ("torch:Tensor._is_zerotensor", lambda x: False),
    "TensorGuards": ("torch._C:_dynamo.guards.TensorGuards", None),
    "empty_strided_cpu": ("torch._C:_dynamo.guards._empty_strided_cpu", None),
    "extension_file": ("torch._C:__file__", None),
    "current_cuda_stream": (
        "torch._C:_cuda_getCurrentRawStream",
        lambda index: torch.cuda.current_stream(index).cuda_stream,
    ),
    # The older vmap, behind `is_grads_batched=True`.
    "is_legacy_batched": ("torch._C:_functorch.is_legacy_batchedtensor", _seems_legacy_batched),
    "enter_legacy_vmap": ("torch._C:_vmapmode_increment_nesting", _REQUIRED),
    "leave_legacy_vmap": ("torch._C:_vmapmode_decrement_nesting", _REQUIRED),
    "add_batch_dim": ("torch:_add_batch_dim", _REQUIRED),
    "remove_batch_dim": ("torch:_remove_batch_dim", _REQUIRED),
    # The tracer.
    "make_wrapper_subclass": ("torch:Tensor._make_wrapper_subclass", _REQUIRED),
    "without_torch_function": ("torch._C:DisableTorchFunction", nullcontext),
    "without_dispatch": ("torch._C:_DisableTorchDispatch", _REQUIRED),
    "without_dispatch_modes": ("torch.utils._python_dispatch:_disable_current_modes", _REQUIRED),
    "some_schema": ("torch:ops.aten.add.Tensor._schema", _REQUIRED),
    # `fuse`.
    "TorchDispatchMode": ("torch.utils._python_dispatch:TorchDispatchMode", _REQUIRED),
    "is_in_transform": ("torch._C:_are_functorch_transforms_active", _REQUIRED),
    "outside_all_transforms": (
        "torch._functorch.pyfunctorch:temporarily_clear_interpreter_stack",
        _REQUIRED,
    ),
    "active_transforms": ("torch._C:_functorch.get_interpreter_stack", lambda: None),
    "VMAP": ("torch._C:_functorch.TransformType.Vmap", None),
    "transform_level": ("torch._C:_functorch.maybe_get_level", lambda x: -1),
    "is_batched": ("torch._C:_functorch.is_batchedtensor", _REQUIRED),
    "unwrap": ("torch._C:_functorch.get_unwrapped", _REQUIRED),
    "unwrap_batched": ("torch._C:_functorch._unwrap_batched", _REQUIRED),
    "wrap_batched": ("torch._C:_functorch._add_batch_dim", _REQUIRED),
    "function_mode_count": ("torch._C:_len_torch_function_stack", _REQUIRED),
    "pop_function_mode": ("torch._C:_pop_torch_function_stack", _REQUIRED),
    "push_function_mode": ("torch._C:_push_on_torch_function_stack", _REQUIRED),
    "dict_version": ("torch._C:_dynamo.guards.dict_version", lambda x: None),
    "is_forward_grad_enabled": ("torch._C:_is_fwd_grad_enabled", _REQUIRED),
    **{
        name: (f"torch.utils._pytree:{name}", _REQUIRED)
        for name in ("tree_flatten", "tree_unflatten", "tree_leaves", "tree_map_only", "GetAttrKey")
    },
    "register_pytree_node": ("torch.utils._pytree:register_pytree_node", _REQUIRED),
}

TRACER = (
    "TorchDispatchMode",
    "make_wrapper_subclass",
    "without_torch_function",
    "without_dispatch",
    "without_dispatch_modes",
    "some_schema",
)
"""The names without which no kernel can be traced."""

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GLOBAL_MODULE_HOOKS = tuple(f"_global{name}" for name in _HOOKS)
"""Where `torch.nn.modules.module` keeps the hooks of all modules."""
_MODULE_STATE = ("_parameters", "_buffers", "_modules", *_HOOKS)


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    path, fallback = _NAMES[name]
    value = fallback if (found := _find(path)) is None else found
    if value is _REQUIRED:
        raise _refusal(path)
    globals()[name] = value
    return value


def _find(path: str) -> Any:
    with suppress(AttributeError, ImportError):
        return pkgutil.resolve_name(path)


def _lacks(path: str) -> str:
    return f"torch {torch.__version__} has no {path.replace(':', '.')}"


def _refusal(path: str) -> BackendError:
    return BackendError(f"{_lacks(path)}, which this call needs. Try a newer torchrbd.")


@cache
def lack_of(*names: str) -> str | None:
    """A phrase about the first of `names` that this release lacks, or None if it has them all."""
    paths = (_NAMES[name][0] for name in names)
    return next((_lacks(path) for path in paths if _find(path) is None), None)


def may_be_in_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def is_only_in_vmap() -> bool:
    """Whether some transforms are known to be active, and each is a `vmap`."""
    transforms = _here.active_transforms()
    return bool(transforms) and all(x.key() == _here.VMAP for x in transforms)


def is_mapped(x: Tensor) -> bool:
    """Whether a `vmap` maps over `x`, beneath any other transforms."""
    while _here.transform_level(x) >= 0:
        if _here.is_batched(x):
            return True
        x = _here.unwrap(x)
    return False


def beneath_vmap(change: Callable[[Tensor], Tensor], level: int, x: Tensor) -> Tensor:
    """`change(x)`, but of the tensor that was given to any `vmap` deeper than `level`."""
    own = _here.transform_level(x)
    if own <= level or not _here.is_batched(x):
        return change(x)
    inner, dim = _here.unwrap_batched(x, own)
    changed = beneath_vmap(change, level, inner)
    return x if changed is inner else _here.wrap_batched(changed, dim, own)


def schema_of(operation: Any) -> Any:
    """An ATen operation's arguments, and whether it writes to them."""
    return operation._schema


def children_of(tree: Any) -> Sequence[Any]:
    """The subtrees of a pytree's structure."""
    try:
        subtrees: Sequence[Any] = (
            tree.children() if hasattr(tree, "children") else tree.children_specs
        )
    except AttributeError:
        raise _refusal("torch.utils._pytree:TreeSpec.children") from None
    return subtrees


def register_pytree(
    kind: type,
    flatten: Callable[[Any], tuple[dict[str, Tensor], Any]],
    unflatten: Callable[[Iterable[Tensor], Any], Any],
) -> None:
    """Let PyTorch's transforms see the named tensors of a class. Without this they refuse it."""

    def leaves(value: Any) -> tuple[list[Tensor], Any]:
        tensors, context = flatten(value)
        return list(tensors.values()), context

    def named_leaves(value: Any) -> tuple[list[tuple[Any, Tensor]], Any]:
        tensors, context = flatten(value)
        return [(key(name), x) for name, x in tensors.items()], context

    with suppress(BackendError):
        key, register = map(__getattr__, ("GetAttrKey", "register_pytree_node"))
        register(kind, leaves, unflatten, flatten_with_keys_fn=named_leaves)


@cache
def module_state() -> frozenset[str]:
    """The attributes in which an `nn.Module` keeps what its `forward` depends on."""
    owners = ((torch.nn.Module(), _MODULE_STATE), (torch.nn.modules.module, GLOBAL_MODULE_HOOKS))
    for owner, names in owners:
        for name in names:
            if not hasattr(owner, name):
                raise _refusal(f"{name} for an nn.Module")
    return frozenset(_MODULE_STATE)


def dispatch_mode(handle: Callable[[Any, Any, dict[str, Any]], Any]) -> Any:
    """A context in which `handle(operation, args, kwargs)` runs every ATen operation."""
    mode = _handing_over()()
    mode.handle = handle
    return mode


@cache
def _handing_over() -> Any:
    class HandingOver(__getattr__("TorchDispatchMode")):  # type: ignore[misc]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # otherwise PyTorch imports Dynamo, which takes seconds

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return self.handle(func, args, kwargs or {})

    return HandingOver
