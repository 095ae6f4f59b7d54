"""Named tensors whose leading dimensions count environments."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.toolkit import Parameters, Shape, float_dtype
from torchrbd.errors import ArgumentError

Kind = TypeVar("Kind", bound="Batched")


class Batched(Parameters):
    """An immutable pytree. As its leaves, all its tensors have the same leading dimensions."""

    _shapes: dict[str, Shape]
    """The shape of each tensor for one environment."""
    _kinds: tuple[type, ...] = ()
    """The classes of the objects that it is made of."""

    def __init_subclass__(cls) -> None:
        torch_internals.register_pytree(cls, _flatten, _unflatten)

    def to(self: Kind, *args: Any, **kwargs: Any) -> Kind:
        """The same on another device or in another dtype, given as to `Tensor.to`.

        A tensor that has to be converted is copied, and no longer follows writes to the original.
        """
        float_dtype(torch.empty(0).to(*args, **kwargs).dtype)
        return self._around(x.to(*args, **kwargs) for x in self._replaced.values())

    def __getitem__(self: Kind, environments: Any) -> Kind:
        """Index the leading dimensions: `[3]` is one environment, and `[:, None]` adds an axis.

        As with a tensor, numbers and slices give a view, and a list or a mask gives a copy.
        """
        if not self._batch():
            raise IndexError(f"{self!r} is shared by all environments, so it cannot be indexed.")
        key = environments if isinstance(environments, tuple) else (environments,)
        torch.empty(()).expand(self._batch())[key]  # so that an error names the right shape
        return self._around(
            x[(*key, *[slice(None)] * self._rank(name))] if self._leading(name) else shared
            for (name, x), shared in zip(
                self._spread().items(), self._replaced.values(), strict=True
            )
        )

    def _around(self: Kind, tensors: Iterable[Tensor]) -> Kind:
        result: Kind = _unflatten(tensors, self._context())
        return result

    def _context(self) -> tuple[Any, ...]:
        return type(self), self._kinds, tuple(self._shapes.items())

    def _rank(self, name: str) -> int:
        return len(self._shapes[name])

    def _leading(self, name: str) -> Shape:
        x = self._replaced[name]
        return tuple(x.shape[: max(x.dim() - self._rank(name), 0)])

    def _batch(self) -> Shape:
        leading = {name: shape for name in self._shapes if (shape := self._leading(name))}
        try:
            return tuple(torch.broadcast_shapes(*leading.values())) if leading else ()
        except RuntimeError:
            listed = ", ".join(f"{name} {shape}" for name, shape in leading.items())
            raise ArgumentError(f"The leading dimensions do not broadcast: {listed}.") from None

    def _spread(self) -> dict[str, Tensor]:
        if not (batch := self._batch()):
            return self._replaced
        return {name: x.expand(*batch, *self._shapes[name]) for name, x in self._replaced.items()}


def assemble(kind: type[Kind], shapes: dict[str, Shape], tensors: Iterable[Tensor]) -> Kind:
    """An object around tensors that need no check."""
    result = kind.__new__(kind)
    result._shapes, result._replaced = shapes, dict(zip(shapes, tensors, strict=True))
    return result


def contents(value: Batched) -> tuple[dict[str, Shape], dict[str, Tensor]]:
    """Each tensor's shape for one environment, and the tensors."""
    return value._shapes, value._replaced


def _flatten(value: Batched) -> tuple[dict[str, Tensor], Any]:
    # A transform also puts other leaves into a tree, such as its `in_dims`.
    has_tensors = all(isinstance(x, Tensor) for x in value._replaced.values())
    return value._spread() if has_tensors else value._replaced, value._context()


def _unflatten(leaves: Iterable[Tensor], context: Any) -> Any:
    kind, kinds, shapes = context
    result = assemble(kind, dict(shapes), leaves)
    result._kinds = kinds
    return result
