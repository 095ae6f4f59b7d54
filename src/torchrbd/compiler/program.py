"""A function of one sample that can run as a kernel over a batch, and its derivatives."""

import marshal
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from torchrbd.compiler import derivatives
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.codegen.simd import simd_module
from torchrbd.compiler.codegen.simt import ptx_target, simt_module
from torchrbd.compiler.graph import MAX_OPERATIONS, GraphTooLarge, Listing, Shape
from torchrbd.compiler.launch_cache import LaunchCache
from torchrbd.compiler.runtime.cache import cached
from torchrbd.compiler.runtime.cpu import CpuKernel
from torchrbd.compiler.runtime.cuda import CudaKernel
from torchrbd.compiler.signature import BITS, Signature, as_rows
from torchrbd.compiler.verification import SAMPLES, Values, verify
from torchrbd.errors import BackendError, BackendWarning, OutOfDeviceMemory, Unavailable, warn
from torchrbd.isolation import isolated
from torchrbd.lazy import lazy

Kernel = CpuKernel | CudaKernel
"""`launch(count, rows)` takes each tensor's address and row stride in bytes, inputs first."""
Recipe = tuple[str, tuple[int, ...], tuple[int, ...]]
"""`("vjp", wanted inputs, seeded outputs)` or `("jvp", moved inputs, ())`."""

TOO_LARGE = f"it needs more than {MAX_OPERATIONS:,} operations per sample"


_reported: set[str] = set()


def report(name: str, reason: str, backend: str) -> None:
    """Raise if the fused backend was demanded; otherwise warn, once for each reason."""
    if backend == "fused":
        raise BackendError(f"The fused backend cannot run {name}: {reason}.") from None
    if reason not in _reported:
        _reported.add(reason)
        warn(f"The slower torch backend runs {name}: {reason}.", BackendWarning)


class Program(ABC):
    """A function in two forms: a graph, which becomes its kernels, and plain PyTorch."""

    def __init__(self, name: str, signature: Signature) -> None:
        self.name, self.signature = name, signature
        self.root = self
        """The program of which this one is a derivative, of any order, or else itself."""
        self.obstacles: dict[tuple[torch.dtype, torch.device], str] = {}
        """Why no kernel could be built, for each dtype and device where that is so."""
        self.launches = LaunchCache()
        self._kernels: dict[tuple[torch.dtype, torch.device], Kernel] = {}
        self._derivatives: dict[Recipe, Program] = {}

    @abstractmethod
    def build(self) -> Listing:
        """Make the graph, or raise `GraphTooLarge`."""

    @abstractmethod
    def reference(self, *tensors: Tensor) -> Sequence[Tensor]:
        """The torch backend. It takes and returns batch-first tensors, and broadcasts."""

    @abstractmethod
    def examples(self) -> Sequence[Tensor]:
        """`SAMPLES` well-conditioned rows of each input, on the CPU."""

    def guard(self) -> None:  # noqa: B027
        """Raise if compiled code may no longer use this program."""

    @lazy
    def listing(self) -> Listing | None:
        """The graph, or None if it is too large."""
        try:
            return self.build()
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
        self,
        tensors: Sequence[Tensor],
        backend: str,
        out: Tensor | None = None,
        batch: Shape | None = None,
    ) -> list[Tensor]:
        """Run the kernel, or failing that plain PyTorch, unseen by autograd.

        `out` is packed. `batch` is given if the tensors have been checked.
        """
        batch = self.signature.check(tensors) if batch is None else batch
        place = (tensors[0].dtype, tensors[0].device)
        try:
            kernel = self._kernels.get(place) or self._compile(*place)
            results, rows = self._launch(kernel, tensors, batch, out)
        except Unavailable as error:
            report(self.name, str(error), backend)
            results = [y.detach() for y in self.reference(*(x.detach() for x in tensors))]
            if out is not None:
                return [out.copy_(results[0])]
            return [y.clone(memory_format=torch.contiguous_format) for y in results]
        if rows and out is None:
            every = (*tensors, *results)
            self.launches.remember(kernel.launch, math.prod(batch), rows, every, len(tensors))
        return results

    def derivative(self, recipe: Recipe) -> "Program":
        """A program that takes this one's inputs, and then cotangents or tangents."""
        if recipe not in self._derivatives:
            self._derivatives.setdefault(recipe, _Derivative(self, recipe))
        return self._derivatives[recipe]

    def _compile(self, dtype: torch.dtype, device: torch.device) -> Kernel:
        if self.listing is None or (dtype, device) in self.obstacles:
            raise Unavailable(self.obstacles.get((dtype, device), TOO_LARGE))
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
        self._parent, self._recipe, (mode, inputs, outputs) = parent, recipe, recipe
        shapes, results = parent.signature.shapes, parent.result_shapes
        chosen = [shapes[k] for k in inputs]
        self._seeds = [results[k] for k in outputs] if mode == "vjp" else chosen
        names = [*parent.signature.names, *[f"a {mode} seed"] * len(self._seeds)]
        name = f"the {'backward pass' if mode == 'vjp' else 'forward derivative'} of {parent.name}"
        super().__init__(name, Signature(names, [*shapes, *self._seeds]))
        self.root, self.result_shapes = parent.root, chosen if mode == "vjp" else results

    def build(self) -> Listing:
        parent, (mode, inputs, outputs) = self._parent, self._recipe
        derive = partial(derivatives.vjp, seeded=outputs) if mode == "vjp" else derivatives.jvp
        return cached_listing(
            (parent.key, self._recipe),
            lambda: derive(parent.graph(), parent.signature.shapes, inputs),
        )

    def reference(self, *tensors: Tensor) -> Sequence[Tensor]:
        (mode, chosen, seeded), batch = self._recipe, self.signature.check(tensors)
        with torch.inference_mode(False), torch.enable_grad():
            rows = [
                _tracked(x, k in chosen).expand((*batch, *self.signature.shapes[k]))
                for k, x in enumerate(tensors)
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
        return f"{self._parent.key}/{self._recipe!r}"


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


TARGETS: dict[str, Callable[..., Kernel]] = {
    "cpu": lambda listing, widths, bits, device: CpuKernel(listing, widths, bits),
    "cuda": lambda listing, widths, bits, device: CudaKernel(listing, widths, bits, device.index),
}
if torch.version.hip:  # ROCm calls its devices "cuda" too
    del TARGETS["cuda"]


def assembly_of(program: Program, bits: int, target: str) -> str:
    """A kernel as text, for `"cpu"` or an NVIDIA architecture such as `"sm_90"`."""
    listing, widths = program.graph(), program.signature.widths
    if target == "cpu":
        return llvm.assembly(
            simd_module(listing, widths, bits, llvm.host().vector_bits), llvm.host()
        )
    return llvm.assembly(simt_module(listing, widths, bits), ptx_target(int(target[3:])))


def cached_listing(key: object, build: Callable[[], Listing]) -> Listing:
    """A listing from the disk cache. `key` must cover all that `build` depends on."""
    stored = cached(("listing", key, sys.version), lambda: marshal.dumps(tuple(build())))
    return Listing(*marshal.loads(stored))


def random_examples(shapes: Sequence[Shape]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(SAMPLES, *shape, dtype=torch.float64, generator=generator) for shape in shapes
    ]
