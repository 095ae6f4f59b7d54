"""A function of one sample that can run as a kernel over a batch, and its derivatives."""

import pickle
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from torchrbd.compiler.counts import with_counts
from torchrbd.compiler.forward_mode import jvp
from torchrbd.compiler.graph import GraphTooLarge
from torchrbd.compiler.listing import Listing
from torchrbd.compiler.reverse_mode import vjp
from torchrbd.compiler.runnable import Runnable
from torchrbd.compiler.runtime.cache import cached
from torchrbd.compiler.signature import Signature
from torchrbd.compiler.verification import random_examples
from torchrbd.lazy import lazy

Recipe = tuple[str, tuple[int, ...], tuple[int, ...]]
"""`("vjp", wanted inputs, seeded outputs)` or `("jvp", moved inputs, ())`."""


class Program(Runnable):
    """A function in two forms: a graph, which becomes its kernels, and plain PyTorch."""

    def __init__(self, name: str, signature: Signature) -> None:
        super().__init__(name, signature)
        self.root = self
        """The program of which this one is a derivative, of any order, or else itself."""
        self.template: tuple[Program, dict[int, int]] | None = None
        """A program to take the graph from, and the count for each of its primes (`counts.py`)."""
        self._derivatives: dict[tuple[Recipe, tuple[int, ...]], Program] = {}

    @abstractmethod
    def build(self) -> Listing:
        """Make the graph, or raise `GraphTooLarge`."""

    def guard(self) -> None:
        """Raise if compiled code may no longer use this program."""

    @lazy
    def listing(self) -> Listing | None:
        """The graph, or None if it is too large."""
        try:
            if self.template:
                return with_counts(self.template[0].graph(), self.template[1])
            with self.progress.of("tracing {}"):
                return self.build()
        except GraphTooLarge:
            return None

    @lazy
    def key(self) -> str:
        """A name that means the same in every process."""
        listing = self.graph()
        return repr((*listing.identity(), self.signature.shapes, listing.shapes))

    @lazy
    def solved(self) -> "Solved | None":
        """What a backward pass can differentiate instead, if some results are worth keeping."""
        has_solutions = not self.template and self.listing and self.listing.solutions()
        return Solved(self) if has_solutions else None

    def derivative(self, recipe: Recipe, shared: tuple[int, ...] = ()) -> "Program":
        """A program that takes this one's inputs, and then cotangents or tangents.

        The cotangent of an array that is `shared` is summed over the batch.
        """
        if (key := (recipe, shared)) not in self._derivatives:
            self._derivatives.setdefault(key, _Derivative(self, recipe, shared))
        return self._derivatives[key]


class Solved(Program):
    """A program that also takes the results that it `kept`, and so need not solve for them."""

    def __init__(self, parent: Program) -> None:
        self._parent, self.kept, given = parent, parent.graph().solutions(), parent.signature
        shapes = [*given.shapes, *(parent.result_shapes[k] for k in self.kept)]
        super().__init__(
            parent.name, Signature([*given.names, *["a result"] * len(self.kept)], shapes)
        )

    def build(self) -> Listing:
        return self._parent.graph().given_solutions(len(self._parent.signature.shapes))

    def reference(self, *tensors: Tensor) -> Sequence[Tensor]:
        return self._parent.reference(*tensors[: -len(self.kept)])

    def examples(self) -> list[Tensor]:
        return [
            *self._parent.examples(),
            *random_examples(self.signature.shapes[-len(self.kept) :]),
        ]


class _Derivative(Program):
    """One pass of differentiation. Its *seeds* are the cotangents or tangents that it is given."""

    def __init__(self, parent: Program, recipe: Recipe, shared: tuple[int, ...]) -> None:
        self._parent, self._recipe, (mode, inputs, outputs) = parent, recipe, recipe
        shapes, results = parent.signature.shapes, parent.result_shapes
        chosen = [shapes[k] for k in inputs]
        self._seeds = [results[k] for k in outputs] if mode == "vjp" else chosen
        names = [*parent.signature.names, *[f"a {mode} seed"] * len(self._seeds)]
        name = f"the {'backward pass' if mode == 'vjp' else 'forward derivative'} of {parent.name}"
        super().__init__(name, Signature(names, [*shapes, *self._seeds]))
        self.root, self._shared = parent.root, shared
        if parent.template:
            self.template = parent.template[0].derivative(recipe, shared), parent.template[1]
        if mode == "vjp":
            self.result_shapes, seeded, in_memory = chosen, outputs, parent.array_results
            self.summed = tuple(n for n, k in enumerate(inputs) if k in shared)
        else:
            self.result_shapes, seeded, in_memory = results, inputs, parent.arrays
            self.summed = parent.summed
        seeds = (n for n, k in enumerate(seeded, len(shapes)) if k in in_memory)
        self.arrays = (*parent.arrays, *seeds)

    def build(self) -> Listing:
        parent, (mode, inputs, outputs) = self._parent, self._recipe
        derive = partial(vjp, seeded=outputs) if mode == "vjp" else jvp
        return cached_listing(
            (parent.key, self._recipe),
            lambda: derive(parent.graph(), parent.signature.shapes, inputs),
        )

    def reference(self, *tensors: Tensor) -> Sequence[Tensor]:
        (mode, chosen, seeded), batch = self._recipe, self.signature.check(tensors)
        shared = self.shared(tensors)
        with torch.inference_mode(False), torch.enable_grad():
            rows = [
                _tracked(x, k in chosen).expand(shape if k in shared else (*batch, *shape))
                for k, (x, shape) in enumerate(zip(tensors, self.signature.shapes, strict=True))
            ]
            inputs, seeds = rows[: -len(self._seeds)], rows[-len(self._seeds) :]
            outputs, moved = self._parent.reference(*inputs), [inputs[k] for k in chosen]
            if mode == "vjp":
                return _gradients([outputs[k] for k in seeded], moved, seeds)
            # Forward mode does not nest, so transpose the pullback, which is linear in its seeds.
            dummies = [torch.zeros_like(output, requires_grad=True) for output in outputs]
            return _gradients(_gradients(outputs, moved, dummies), dummies, seeds)

    def examples(self) -> list[Tensor]:
        return [*self._parent.examples(), *random_examples(self._seeds)]

    @lazy
    def key(self) -> str:
        return f"{self._parent.key}/{(self._recipe, self._shared)!r}"


def _tracked(x: Tensor, is_wanted: bool) -> Tensor:
    x = x.clone() if x.is_inference() else x
    return x.detach().requires_grad_() if is_wanted and not x.requires_grad else x


def _gradients(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], seeds: Sequence[Tensor]
) -> Sequence[Tensor]:
    varying = [k for k, output in enumerate(outputs) if output.requires_grad]
    if not varying:
        return [torch.zeros_like(x) for x in inputs]
    chosen, weights = [outputs[k] for k in varying], [seeds[k] for k in varying]
    return torch.autograd.grad(chosen, inputs, weights, create_graph=True, materialize_grads=True)


def cached_listing(key: object, build: Callable[[], Listing]) -> Listing:
    """A listing from the disk cache. `key` must cover all that `build` depends on."""
    listing: Listing = pickle.loads(cached(("listing", key), lambda: pickle.dumps(build())))
    return listing
