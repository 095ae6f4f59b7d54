"""The arguments of a fused function, split into tensors and everything else."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.evaluate import as_tensor
from torchrbd.api.fusion.libraries import is_library_code
from torchrbd.compiler.listing import Shape
from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.lazy import lazy
from torchrbd.model.model import Model, without_replaced
from torchrbd.torch_modes import is_concrete

_CONSTANTS = (bool, int, float, str, type(None), np.generic, torch.dtype)
_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Input(NamedTuple):
    """A tensor argument: its shape for one sample, and whether it has one value per sample."""

    name: str
    shape: Shape
    mapped: bool
    dtype: torch.dtype | None
    """Its own, if it holds integers or booleans."""


class _Given:
    """Stands where a tensor was."""


class _GivenModel(NamedTuple):
    """Stands where a model was; its replaced parameters are tensors like any other."""

    bare: Model
    replaced: tuple[str, ...]


class Structure(NamedTuple):
    """All that a trace depends on. It holds no tensor argument's memory."""

    tree: Any
    leaves: tuple[Any, ...]
    inputs: tuple[Input, ...]

    def key(self) -> tuple[Any, ...]:
        return _tree_key(self.tree), tuple(map(_leaf_key, self.leaves)), self.inputs

    def objects(self) -> tuple[Any, ...]:
        """Arguments, such as `self`, whose contents must be watched like captured values."""
        others = (x for x in self.leaves if x is not _Given and not isinstance(x, _GivenModel))
        return tuple(x for x in others if not _is_constant(x))

    def model_constants(self) -> list[Tensor]:
        """The tensors through which the models among the arguments show their own values."""
        models = (leaf for leaf in self.leaves if isinstance(leaf, _GivenModel))
        return [
            x
            for m in models
            for name, x in m.bare._exposed.tensors.items()
            if name not in m.replaced
        ]

    def rebuild(self, tensors: Iterable[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Positional and keyword arguments, around other tensors."""
        supply = iter(tensors)
        leaves: list[Any] = []
        for leaf in self.leaves:
            if isinstance(leaf, _GivenModel):
                replaced = {name: next(supply) for name in leaf.replaced}
                leaves.append(Model(leaf.bare._constants, leaf.bare._exposed, replaced))
            else:
                leaves.append(next(supply) if leaf is _Given else leaf)
        args, kwargs = torch_internals.tree_unflatten(leaves, self.tree)
        return args, kwargs


class Arguments:
    """`tensors` have any mapped dimension first. Models' parameters take the others' dtype."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], in_dims: Any) -> None:
        values, tree = torch_internals.tree_flatten((args, kwargs), is_leaf=is_model)
        dims = _dims_of_leaves(args, in_dims)
        dims += [None] * (len(values) - len(dims))
        self.tensors: list[Tensor] = []
        self._inputs: list[Input] = []
        self._parameters: list[int] = []
        leaves = [
            self._take(f"argument {k}", *pair)
            for k, pair in enumerate(zip(values, dims, strict=True))
        ]
        self.structure = Structure(tree, tuple(leaves), tuple(self._inputs))
        self.is_numpy = any(isinstance(x, np.ndarray) for x in values) and not any(
            isinstance(x, Tensor) for x in values
        )

        sizes = [
            x.shape[0] for x, given in zip(self.tensors, self._inputs, strict=True) if given.mapped
        ]
        if not sizes or any(size != sizes[0] for size in sizes):
            raise ArgumentError(
                f"The mapped dimensions have sizes {sizes}; expected at least one, and all equal. "
                "Give in_dims=None for an argument that the whole batch shares."
            )
        real = [k for k, x in enumerate(self.tensors) if x.is_floating_point()]
        real = [k for k in real if k not in self._parameters] or real
        # With integers alone, the kernel is one of float64, which holds the most of them exactly.
        self.has_real = bool(real)
        self.like = self.tensors[real[0]] if real else self.tensors[0].double()
        for k in self._parameters:
            self.tensors[k] = self.tensors[k].to(self.like.dtype)

    @lazy
    def key(self) -> Hashable:
        """Equal for calls that one trace can serve."""
        return self.structure.key(), self.like.dtype

    def _take(self, name: str, value: Any, dim: int | None) -> Any:
        if isinstance(value, Model):
            if not torch.compiler.is_dynamo_compiling():
                value._exposed.check(value._replaced)
            for parameter, x in value._replaced.items():
                is_shared = x.dim() == len(value._constants.shapes[parameter])
                if dim is None and not is_shared:
                    raise ArgumentError(
                        f"{name} has a per-environment {parameter} but is not mapped, so each "
                        "sample would see every environment's. Pass it by position, with in_dims 0."
                    )
                self._parameters.append(len(self.tensors))
                self._take_tensor(parameter, x, None if is_shared else dim)
            return _GivenModel(without_replaced(value), tuple(value._replaced))
        if not isinstance(value, (Tensor, np.ndarray)):
            return value
        x = as_tensor(name, value, kinds="biuf")
        if not x.is_floating_point() and x.dtype not in _WHOLE:
            raise ArgumentTypeError(
                f"{name} has dtype {x.dtype}; expected float32, float64, an integer or bool."
            )
        self._take_tensor(name, x, dim)
        return _Given

    def _take_tensor(self, name: str, x: Tensor, dim: int | None) -> None:
        if dim is not None and not -x.dim() <= dim < x.dim():
            raise ArgumentError(f"{name} has shape {tuple(x.shape)}, so no dimension {dim} to map.")
        self.tensors.append(x := x.movedim(dim, 0) if dim else x)
        shape = tuple(x.shape if dim is None else x.shape[1:])
        self._inputs.append(
            Input(name, shape, dim is not None, None if x.is_floating_point() else x.dtype)
        )


class Parser:
    """Makes `Arguments`. A call with just tensors, shaped like the last call's, skips the work."""

    def __init__(self, in_dims: Any) -> None:
        self._in_dims = in_dims
        self._last: tuple[object, Structure, Hashable] | None = None

    def parse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if kwargs or self._in_dims != 0 or not is_concrete(args):
            return Arguments(args, kwargs, self._in_dims)
        layout, last = [(x.shape, x.dtype) for x in args], self._last
        if last is None or last[0] != layout:
            arguments = Arguments(args, kwargs, 0)
            if arguments.like is args[0]:
                self._last = (layout, arguments.structure, arguments.key)
            return arguments
        arguments = Arguments.__new__(Arguments)
        _, arguments.structure, vars(arguments)["key"] = last
        arguments.tensors, arguments.like, arguments.is_numpy = list(args), args[0], False
        arguments.has_real = True
        return arguments


def is_model(value: object) -> bool:
    return isinstance(value, Model)


def _dims_of_leaves(value: Any, dims: Any) -> list[int | None]:
    if dims is None or isinstance(dims, int):
        return [dims] * len(torch_internals.tree_leaves(value, is_leaf=is_model))
    if isinstance(dims, dict) and isinstance(value, dict) and dims.keys() == value.keys():
        return [dim for key in value for dim in _dims_of_leaves(value[key], dims[key])]
    if (
        isinstance(dims, (tuple, list))
        and isinstance(value, (tuple, list))
        and len(dims) == len(value)
    ):
        return [dim for pair in zip(value, dims, strict=True) for dim in _dims_of_leaves(*pair)]
    raise ArgumentError(
        f"in_dims has {dims!r}, which does not fit the positional arguments. "
        "It needs an entry for each, and None for a method's self."
    )


def _leaf_key(leaf: Any) -> object:
    if isinstance(leaf, _GivenModel):
        return leaf.bare._constants, leaf.replaced
    return (type(leaf), leaf) if _is_constant(leaf) else id(leaf)


def _is_constant(value: Any) -> bool:
    """A user's own subclass of a number, or an enum, has attributes that may change."""
    return isinstance(value, _CONSTANTS) and is_library_code(type(value))


def _tree_key(tree: Any) -> Hashable:
    context = tuple(tree.context) if isinstance(tree.context, list) else tree.context
    return tree.type, context, tuple(map(_tree_key, torch_internals.children_of(tree)))
