"""A function of one sample that can run as a kernel over a batch, and its derivatives."""

import marshal
import math
import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchrbd.compiler import derivatives, references
from torchrbd.compiler.graph import MAX_OPERATIONS, GraphTooLarge, Listing, Shape
from torchrbd.compiler.references import Reference
from torchrbd.compiler.repeats import Repeats
from torchrbd.compiler.runtime.cache import cached
from torchrbd.compiler.runtime.cpu import CpuKernel
from torchrbd.compiler.runtime.cuda import CudaKernel
from torchrbd.compiler.runtime.kernel import Kernel
from torchrbd.compiler.signature import BITS, Signature, as_rows
from torchrbd.compiler.verification import SAMPLES, Values, verify
from torchrbd.errors import OutOfDeviceMemory, Unavailable
from torchrbd.isolation import isolated
from torchrbd.lazy import lazy

Recipe = tuple[str, tuple[int, ...], tuple[int, ...]]
"""`("vjp", wanted inputs, seeded outputs)` or `("jvp", moved inputs, ())`."""

TOO_LARGE = f"it needs more than {MAX_OPERATIONS:,} operations per sample"


class Program:
    """`build` makes the graph, and `reference` is the same function in plain PyTorch.

    `examples` gives `SAMPLES` well-conditioned rows of each input. `guard` raises if compiled code
    may no longer use this program.
    """

    def __init__(
        self,
        name: str,
        signature: Signature,
        build: Callable[[], Listing],
        reference: Reference,
        examples: Callable[[], Sequence[Tensor]],
        guard: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.signature, self.reference = name, signature, reference
        self.examples, self.guard, self._build = examples, guard, build
        self.root = self
        """The program of which this one is a derivative, of any order, or else itself."""
        self.obstacles: dict[tuple[torch.dtype, torch.device], str] = {}
        """Why no kernel could be built, for each dtype and device where that is so."""
        self.repeats = Repeats()
        self._kernels: dict[tuple[torch.dtype, torch.device], Kernel] = {}
        self._derivatives: dict[Recipe, Program] = {}

    @lazy
    def listing(self) -> Listing | None:
        """The graph, or None if it is too large."""
        try:
            return self._build()
        except GraphTooLarge:
            return None

    def graph(self) -> Listing:
        if self.listing is None:
            raise GraphTooLarge
        return self.listing

    @lazy
    def result_shapes(self) -> Sequence[Shape]:
        return self.graph().shapes

    @lazy
    def key(self) -> str:
        """A name that means the same in every process."""
        return self.graph().digest() + repr(self.signature.shapes)

    def run(
        self, tensors: Sequence[Tensor], batch: Shape, out: Tensor | None = None
    ) -> list[Tensor]:
        """Launch the kernel on checked tensors, or raise `Unavailable`. `out` is packed."""
        place = (tensors[0].dtype, tensors[0].device)
        if place in self.obstacles:
            raise Unavailable(self.obstacles[place])
        kernel = self._kernels.get(place) or self._compile(*place)
        results, rows = self._launch(kernel, tensors, batch, out)
        if rows and out is None:
            self.repeats.remember(kernel, math.prod(batch), rows, tensors, results)
        return results

    def derivative(self, recipe: Recipe) -> "Program":
        """A program that takes this one's inputs, and then cotangents or tangents."""
        if recipe not in self._derivatives:
            self._derivatives.setdefault(recipe, _Derivative(self, recipe))
        return self._derivatives[recipe]

    def _compile(self, dtype: torch.dtype, device: torch.device) -> Kernel:
        if self.listing is None:
            raise Unavailable(TOO_LARGE)
        try:
            kernel = TARGETS[device.type](self.listing, self.signature.widths, BITS[dtype], device)
            if kernel.needs_check:
                isolated(lambda: self._verify(kernel, dtype, device))
        except Unavailable as error:
            if not isinstance(error, OutOfDeviceMemory):
                self.obstacles[dtype, device] = str(error)
            raise
        return self._kernels.setdefault((dtype, device), kernel)

    def _launch(
        self, kernel: Kernel, tensors: Sequence[Tensor], batch: Shape, out: Tensor | None = None
    ) -> tuple[list[Tensor], list[int]]:
        """The results, and the addresses and row strides that the kernel was given."""
        first, count = tensors[0], math.prod(batch)
        results = (
            [first.new_empty(batch + shape) for shape in self.result_shapes]
            if out is None
            else [out]
        )
        if not count:
            return results, []
        size, rows, alive = first.itemsize, list[int](), []
        for x, shape, width in zip(
            tensors, self.signature.shapes, self.signature.widths, strict=True
        ):
            address = x.data_ptr()
            if not (
                address and x.is_contiguous() and x.numel() == count * width and not x.is_neg()
            ):
                x, width = as_rows(x, batch, shape)
                address = x.data_ptr()
                alive.append(x)
            rows += (address, width * size)
        for y in results:
            rows += (y.data_ptr(), y.nbytes // count)
        kernel.launch(count, rows)
        return results, rows

    def _verify(self, kernel: Kernel, dtype: torch.dtype, device: torch.device) -> None:
        def run(inputs: list[Values]) -> list[Values]:
            count, shapes = len(inputs[0]), self.signature.shapes
            tensors = [
                torch.from_numpy(x).to(device).view(count, *shape)
                for x, shape in zip(inputs, shapes, strict=True)
            ]
            return [_matrix(y.cpu()) for y in self._launch(kernel, tensors, (count,))[0]]

        verify(run, self.graph(), [_matrix(x.to(dtype)) for x in self.examples()])


def _matrix(rows: Tensor) -> Values:
    return rows.reshape(len(rows), math.prod(rows.shape[1:])).numpy()


class _Derivative(Program):
    def __init__(self, parent: Program, recipe: Recipe) -> None:
        self._parent, self._recipe = parent, recipe
        mode, inputs, outputs = recipe
        shapes, results = parent.signature.shapes, parent.result_shapes
        chosen = [shapes[k] for k in inputs]
        extra = [results[k] for k in outputs] if mode == "vjp" else chosen
        self.result_shapes = chosen if mode == "vjp" else results
        signature = Signature(
            [*parent.signature.names, *[f"a {mode} seed"] * len(extra)], [*shapes, *extra]
        )
        options = (inputs, outputs) if mode == "vjp" else (inputs,)
        derive, stand_in = _MODES[mode]

        def build() -> Listing:
            return cached_listing(
                (parent.key, recipe), lambda: derive(parent.graph(), shapes, *options)
            )

        def examples() -> list[Tensor]:
            return [*parent.examples(), *random_examples(extra)]

        name = f"the {'backward pass' if mode == 'vjp' else 'forward derivative'} of {parent.name}"
        super().__init__(
            name, signature, build, stand_in(parent.reference, signature, *options), examples
        )
        self.root = parent.root

    @lazy
    def key(self) -> str:
        return f"{self._parent.key}/{self._recipe!r}"


_MODES: dict[str, tuple[Callable[..., Listing], Callable[..., Reference]]] = {
    "vjp": (derivatives.vjp, references.vjp_reference),
    "jvp": (derivatives.jvp, references.jvp_reference),
}

TARGETS: dict[str, Callable[..., Kernel]] = {
    "cpu": lambda listing, widths, bits, device: CpuKernel(listing, widths, bits),
    "cuda": lambda listing, widths, bits, device: CudaKernel(listing, widths, bits, device.index),
}
if torch.version.hip:  # ROCm calls its devices "cuda" too
    del TARGETS["cuda"]


def cached_listing(key: object, build: Callable[[], Listing]) -> Listing:
    """A listing from the disk cache. `key` must cover all that `build` depends on."""
    stored = cached(("listing", key, sys.version), lambda: marshal.dumps(tuple(build())))
    return Listing(*marshal.loads(stored))


def random_examples(shapes: Sequence[Shape]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(SAMPLES, *shape, dtype=torch.float64, generator=generator) for shape in shapes
    ]
