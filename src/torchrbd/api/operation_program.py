"""An algorithm, bound to one robot and one set of options, as a program."""

import math
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.sparse_result import ZERO, SparseResult
from torchrbd.api.binding import BINDERS
from torchrbd.compiler.counts import template_counts
from torchrbd.compiler.graph import MAX_OPERATIONS, GraphTooLarge
from torchrbd.compiler.listing import Listing, Shape
from torchrbd.compiler.program import Program, cached_listing
from torchrbd.compiler.runtime.cache import source_digest
from torchrbd.compiler.signature import Signature
from torchrbd.compiler.tracing.trace import trace
from torchrbd.compiler.verification import SAMPLES, random_examples
from torchrbd.errors import ArgumentTypeError
from torchrbd.isolation import isolated
from torchrbd.model.constants import ModelConstants
from torchrbd.model.exposed import check_every_model
from torchrbd.model.sampling import sample_configurations
from torchrbd.model.tables import Tables
from torchrbd.model.tensors import ModelTensors

_SOURCE = source_digest(Path(__file__).parents[1])
_TO_KEEP_TABLES = ("get_dispatch_mode", "PROXY_MODE", "FAKE_MODE", "outside_transforms")


class OperationProgram(Program):
    """Its arguments are `q`, then the binding's, then the `replaced` parameters."""

    def __init__(
        self,
        constants: ModelConstants,
        name: str,
        options: tuple[Any, ...],
        replaced: tuple[str, ...],
    ) -> None:
        self._constants, self._replaced = constants, replaced
        self._binding = BINDERS[name](constants, *options)
        if (check := self._binding.check) is not None:
            isolated(lambda: check(constants, replaced))
        first, first_shape = self._binding.first or ("q", (constants.nq,))
        shapes = [
            first_shape,
            *self._binding.arguments.values(),
            *map(constants.shapes.__getitem__, replaced),
        ]
        super().__init__(name, Signature([first, *self._binding.arguments, *replaced], shapes))
        self._identity = (_SOURCE, torch.__version__, constants.key, name, options, replaced)
        counts = self._binding.counts
        if counts != (primes := template_counts(len(counts))):
            template = program_for(constants, name, (*options[:-1], primes), replaced)
            self.template = template, dict(zip(primes, counts, strict=True))

    def build(self) -> Listing:
        if self._binding.least_operations > MAX_OPERATIONS:
            raise GraphTooLarge
        return cached_listing(self._identity, self._trace)

    def guard(self) -> None:
        check_every_model(self._constants, self._replaced)

    def reference(
        self, *tensors: Tensor, shared: dict[Hashable, KinematicsCache] | None = None
    ) -> list[Tensor]:
        """The torch backend. Calls that pass the same `shared` and `q` share their kinematics."""
        batch = self.signature.check(tensors)
        shapes = self.signature.shapes
        columns = [samples_last(x, shape, batch) for x, shape in zip(tensors, shapes, strict=True)]
        # Kinematics may need few entries of `q`, so it is left to them to copy those.
        columns[1:] = [x.contiguous() for x in columns[1:]]
        tables = tables_for(self._constants, tensors[0])
        results = self._compute(columns, tables, shared, batch)
        return [_on_the_graph(samples_first(y, batch, tables), tensors) for y in results]

    def _compute(
        self,
        columns: list[Tensor],
        tables: Tables,
        shared: dict[Hashable, KinematicsCache] | None = None,
        batch: Shape = (),
    ) -> Sequence[Tensor | SparseResult]:
        split = 1 + len(self._binding.arguments)
        model = ModelTensors(
            self._constants, tables, dict(zip(self._replaced, columns[split:], strict=True))
        )
        data = KinematicsCache(model, columns[0])
        if shared is not None:
            # Kinematics computed without gradients must not answer a query that wants them.
            modes = (torch.is_grad_enabled(), torch.is_inference_mode_enabled())
            data = shared.setdefault((batch, modes), data)
        results = self._binding.compute(data, *columns[1:split])
        return [results] if isinstance(results, (Tensor, SparseResult)) else results

    def _trace(self) -> Listing:
        def one_sample(*tensors: Tensor) -> list[Tensor]:
            tables = tables_for(self._constants, tensors[0])
            results = self._compute([x[..., None] for x in tensors], tables)
            return [(y if isinstance(y, Tensor) else y.dense(tables))[..., 0] for y in results]

        return trace(one_sample, self.signature.shapes, bool(self._binding.counts))

    def examples(self) -> list[Tensor]:
        values = (torch.from_numpy(self._constants.parameters[name]) for name in self._replaced)
        q, shape = example_configurations(self._constants), self.signature.shapes[0]
        arguments = random_examples(list(self._binding.arguments.values()))
        for name, x in zip(self._binding.arguments, arguments, strict=True):
            # Redundant constraints conflict under an arbitrary motion, so one sample is at rest.
            if name in ("v", "a", "acceleration"):
                x[-1:] = 0
        return [
            q if q.shape[1:] == shape else random_examples([shape, shape])[1],
            *arguments,
            *(x.expand(SAMPLES, *x.shape).contiguous() for x in values),
        ]


def _on_the_graph(result: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """A result that happens to be constant still has a gradient, of zero, as a kernel's has."""
    if torch.is_grad_enabled() and not result.requires_grad:
        for x in inputs:
            if x.requires_grad:
                result = result + x.flatten()[:0].sum()
    return result


def program_for(
    constants: ModelConstants, name: str, options: tuple[Any, ...], replaced: tuple[str, ...]
) -> OperationProgram:
    key = (name, options, replaced)
    try:
        program: OperationProgram | None = constants.cache.get(key)
    except TypeError:
        raise ArgumentTypeError(
            f"{name} expects names and plain values, not {options!r}."
        ) from None
    return program or constants.cache.setdefault(key, OperationProgram(constants, *key))


def example_configurations(constants: ModelConstants) -> Tensor:
    """A few configurations `(SAMPLES, nq)` in general position, the same every time."""
    generator = torch.Generator().manual_seed(0)
    return sample_configurations(
        constants, (SAMPLES,), torch.float64, torch.device("cpu"), generator
    )


def tables_for(constants: ModelConstants, like: Tensor) -> Tables:
    """The robot's constants, with the dtype and device of `like`."""
    if (
        torch.compiler.is_compiling()
        or torch_internals.lack_of(*_TO_KEEP_TABLES)
        or torch_internals.get_dispatch_mode(torch_internals.PROXY_MODE)
        or torch_internals.is_jit_tracing()
    ):
        return Tables(like.dtype, like.device)  # what a tracer creates belongs to that trace
    # Fake tensors belong to their mode, so only the latest mode's are kept.
    mode = torch_internals.get_dispatch_mode(torch_internals.FAKE_MODE)
    key = (Tables, like.dtype, like.device, mode is None)
    kept: tuple[Tables, Any] | None = constants.cache.get(key)
    if kept is None or kept[1] is not mode:
        kept = constants.cache[key] = Tables(like.dtype, like.device), mode
    return kept[0]


def samples_last(x: Tensor, shape: Shape, batch: Shape) -> Tensor:
    """`(*shape, B)`, or `(*shape, 1)` for a value that the whole batch shares. It may be a view."""
    if all(isinstance(size, int) and size == 1 for size in x.shape[: x.dim() - len(shape)]):
        return x.reshape(*shape, 1)
    return x.expand((*batch, *shape)).reshape(math.prod(batch), *shape).movedim(0, -1)


def samples_first(y: Tensor | SparseResult, batch: Shape, tables: Tables) -> Tensor:
    """A fresh, contiguous `(*batch, *shape)`."""
    if isinstance(y, SparseResult):
        layout = y.layout.ravel()
        places = np.flatnonzero(layout != ZERO)
        places = places[np.argsort(layout[places], kind="stable")]  # then `take` may be a view
        values = tables.take(y.entries, layout[places])
        result = values.new_zeros((*batch, *y.layout.shape))
        result.view(math.prod(batch), len(layout)).T.index_put_((tables.index(places),), values)
        return result
    shape = y.shape[:-1]
    rows = y.expand(*shape, math.prod(batch)).movedim(-1, 0).reshape((*batch, *shape))
    return rows.clone(memory_format=torch.contiguous_format)
