"""A batch of inverse-kinematics problems: the tensors that its kernels are launched with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Model, Shape
from torchrbd.errors import ArgumentError
from torchrbd.ik.layout import Layout, argument_shapes, checks_of
from torchrbd.torch_modes import is_concrete, is_transformed


@dataclass(frozen=True)
class Problems:
    """`given` has the `argument_shapes`, by name. They broadcast with the model's parameters."""

    model: Model
    layout: Layout
    counts: tuple[int, ...]
    given: dict[str, Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        """All that an answer is a function of."""
        return [*self.given.values(), *toolkit.replaced_of(self.model).values()]

    @property
    def q0(self) -> Tensor:
        return self.given["q0"]

    @property
    def shapes(self) -> dict[str, Shape]:
        """Those of `given`, for one problem."""
        return argument_shapes(toolkit.constants_of(self.model), self.layout, self.counts)

    def batch(self) -> Shape:
        """The leading dimensions. It raises if the tensors do not fit together."""
        constants, replaced = toolkit.constants_of(self.model), toolkit.replaced_of(self.model)
        shapes = self.shapes
        every = [*shapes.values(), *map(constants.shapes.__getitem__, replaced)]
        return toolkit.Signature([*shapes, *replaced], every).check(self.tensors)

    def is_traced(self) -> bool:
        """Whether the values cannot be read, so that all must happen in one kernel."""
        if toolkit.active_recording():
            return True
        if is_transformed():
            return any(map(torch_internals.is_mapped, self.tensors))
        return not is_concrete(self.tensors)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Problems":
        return self._changed(lambda x, _: change(x))

    def map_batched(self, change: Callable[[Tensor, Shape], Tensor]) -> "Problems":
        """With `change(x, shape)` of the tensors that differ by sample. The others stay shared."""
        return self._changed(lambda x, shape: change(x, shape) if x.dim() > len(shape) else x)

    def flattened(self, batch: Shape) -> "Problems":
        """With one leading dimension, which `q0` has in any case."""
        spread = self.with_given(q0=self.q0.expand(*batch, -1) if batch else self.q0[None])
        return spread.map_batched(
            lambda x, shape: x.expand((*(batch or (1,)), *shape)).reshape(math.prod(batch), *shape)
        )

    def take(self, rows: Tensor) -> "Problems":
        return self.map_batched(lambda x, _: x.index_select(0, rows))

    def with_given(self, **tensors: Tensor) -> "Problems":
        return replace(self, given={**self.given, **tensors})

    def run(self, kernel: str, q: Tensor, *options: Any, **more: Tensor) -> Any:
        """A kernel's result, or a tuple where it has several."""
        inputs = {"q": q, **self.given, **more}
        return toolkit.evaluate(kernel, self.model, (self.layout, *options, self.counts), inputs)

    def check(self, faults: Tensor) -> None:
        """Raise for the `first_fault` of any sample."""
        if faults.any():
            number = int(faults[faults > 0].min())
            replaced = (*toolkit.replaced_of(self.model),)
            raise ArgumentError(checks_of(self.layout, replaced)[number - 1][1])

    def _changed(self, change: Callable[[Tensor, Shape], Tensor]) -> "Problems":
        constants, replaced = toolkit.constants_of(self.model), toolkit.replaced_of(self.model)
        shapes = self.shapes
        parameters = {name: change(x, constants.shapes[name]) for name, x in replaced.items()}
        given = {name: change(x, shapes[name]) for name, x in self.given.items()}
        return replace(self, model=toolkit.with_replaced(self.model, parameters), given=given)


def numbers(values: Sequence[float], like: Tensor) -> Tensor:
    """A vector that is filled in on the device, since a copy from the host would wait for it."""
    runs = [like.new_full((len([*run]),), value) for value, run in groupby(values)]
    return runs[0] if len(runs) == 1 else torch.cat([like.new_zeros(0), *runs])
