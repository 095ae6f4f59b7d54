"""Compile a graph for each dtype and device, check the kernel, and launch it on tensors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.codegen.simd import simd_module
from torchrbd.compiler.codegen.simt import ptx_target, simt_module
from torchrbd.compiler.evaluation import Values
from torchrbd.compiler.graph import MAX_OPERATIONS, GraphTooLarge
from torchrbd.compiler.launch_cache import LaunchCache
from torchrbd.compiler.listing import Listing, Shape, shortened
from torchrbd.compiler.one_sample import OneSample
from torchrbd.compiler.progress import Progress
from torchrbd.compiler.runtime.cpu import CpuKernel
from torchrbd.compiler.runtime.cuda import CudaKernel
from torchrbd.compiler.signature import BITS, Signature, as_rows
from torchrbd.compiler.verification import LONGEST, ROWS, verify
from torchrbd.errors import BackendError, BackendWarning, OutOfDeviceMemory, Unavailable, warn
from torchrbd.isolation import isolated
from torchrbd.lazy import lazy

Kernel = CpuKernel | CudaKernel
"""`launch(count, rows)` takes each tensor's address and row stride in bytes, inputs first."""
_Place = tuple[torch.dtype, torch.device, tuple[int, ...]]
"""What a kernel is made for: a dtype, a device, and the arrays that all samples share."""

TARGETS: dict[str, Callable[..., Kernel]] = {
    "cpu": lambda listing, widths, bits, _, shared: CpuKernel(listing, widths, bits, None, shared),
    "cuda": lambda listing, widths, bits, device, _: CudaKernel(listing, widths, bits, device),
}
if torch.version.hip:  # ROCm calls its devices "cuda" too
    del TARGETS["cuda"]

_reported: set[str] = set()


def report(name: str, reason: str, backend: str) -> None:
    """Raise if the fused backend was demanded; otherwise warn, once for each reason."""
    if backend == "fused":
        raise BackendError(f"The fused backend cannot run {name}: {reason}.") from None
    if reason not in _reported:
        _reported.add(reason)
        warn(f"The slower torch backend runs {name}: {reason}.", BackendWarning)


class Runnable(ABC):
    """The part of a `Program` that runs it: by a kernel, or failing that in plain PyTorch."""

    listing: lazy[Listing | None]
    """The graph, or None if it is too large."""
    too_large = f"it needs more than {MAX_OPERATIONS:,} operations per sample"

    def __init__(self, name: str, signature: Signature) -> None:
        self.name, self.signature = name, signature
        self.obstacles: dict[tuple[torch.dtype, torch.device], str] = {}
        """Why no kernel could be built, for each dtype and device where that is so."""
        self.summed: tuple[int, ...] = ()
        """The results that are summed over the batch, such as the gradient of a shared table."""
        self.launches, self.progress = LaunchCache(), Progress(name)
        self.one_sample: OneSample | None = None
        self._kernels: dict[_Place, Kernel] = {}

    @abstractmethod
    def reference(self, *tensors: Tensor) -> Sequence[Tensor]:
        """The torch backend. It takes and returns batch-first tensors, and broadcasts."""

    @abstractmethod
    def examples(self) -> Sequence[Tensor]:
        """`SAMPLES` well-conditioned rows of each input, on the CPU."""

    def graph(self) -> Listing:
        if self.listing is None:
            raise GraphTooLarge
        return self.listing

    @lazy
    def result_shapes(self) -> Sequence[Shape]:
        return self.graph().shapes

    @lazy
    def arrays(self) -> tuple[int, ...]:
        """The inputs that a kernel leaves in memory."""
        return self.graph().arrays

    @lazy
    def array_results(self) -> Sequence[int]:
        return self.graph().array_results()

    def shared(self, tensors: Sequence[Tensor]) -> tuple[int, ...]:
        """Those of the `arrays` that all samples share, as they have no batch dimensions."""
        return tuple(k for k in self.arrays if tensors[k].dim() == len(self.signature.shapes[k]))

    def allocate(self, like: Tensor, batch: Shape) -> list[Tensor]:
        """Memory for the results. A kernel adds to the arrays among them."""
        return [
            (like.new_zeros if k in self.array_results else like.new_empty)(
                shape if k in self.summed else batch + shape
            )
            for k, shape in enumerate(self.result_shapes)
        ]

    def run(
        self,
        tensors: Sequence[Tensor],
        backend: str,
        out: Tensor | None = None,
        batch: Shape | None = None,
    ) -> list[Tensor]:
        """Run the kernel, or failing that plain PyTorch, unseen by autograd.

        `out` must be contiguous. `batch` is given if the tensors have been checked.
        """
        batch = self.signature.check(tensors) if batch is None else batch
        place = (tensors[0].dtype, tensors[0].device, self.arrays and self.shared(tensors))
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
            zeroed = self.array_results
            self.launches.remember(kernel.launch, math.prod(batch), rows, tensors, results, zeroed)
        return results

    def prepare_one_sample(self) -> None:
        """Set `one_sample`, if a kernel for it has been built and reads no array in memory."""
        kernel = self._kernels.get((torch.float64, torch.device("cpu"), ()))
        if kernel and not (self.one_sample or self.arrays or self.array_results):
            self.one_sample = OneSample(kernel.launch, self.signature.shapes, self.result_shapes)

    @lazy
    def widths(self) -> list[int]:
        """How many numbers of each input a kernel moves into registers."""
        return [0 if k in self.arrays else n for k, n in enumerate(self.signature.widths)]

    def _compile(self, dtype: torch.dtype, device: torch.device, shared: tuple[int, ...]) -> Kernel:
        if (listing := self.listing) is None or (dtype, device) in self.obstacles:
            raise Unavailable(self.obstacles.get((dtype, device), self.too_large))
        tensors = (*shared, *(len(self.widths) + k for k in self.summed))
        try:
            with self.progress.of(f"compiling {{}} for {device}, and will keep the result"):
                kernel = TARGETS[device.type](listing, self.widths, BITS[dtype], device, tensors)
                if kernel.needs_check:
                    isolated(lambda: self._verify(kernel, dtype, device, shared))
        except Unavailable as error:
            if not isinstance(error, OutOfDeviceMemory):
                self.obstacles[dtype, device] = str(error)
            raise
        return self._kernels.setdefault((dtype, device, shared), kernel)

    def _launch(
        self, kernel: Kernel, tensors: Sequence[Tensor], batch: Shape, out: Tensor | None = None
    ) -> tuple[list[Tensor], list[int]]:
        """The results, and the addresses and row strides that the kernel was given."""
        first, count = tensors[0], math.prod(batch)
        results = self.allocate(first, batch) if out is None else [out]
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
        for k, y in enumerate(results):
            rows += (y.data_ptr(), 0 if k in self.summed else y.nbytes // count)
        kernel.launch(count, rows)
        return results, rows

    def _verify(
        self, kernel: Kernel, dtype: torch.dtype, device: torch.device, shared: tuple[int, ...]
    ) -> None:
        def run(inputs: list[Values]) -> list[Values]:
            tensors = [
                torch.from_numpy(x if k in shared else x[ROWS]).to(device)
                for k, x in enumerate(inputs)
            ]
            tensors = [
                x.view(len(x), *s) for x, s in zip(tensors, self.signature.shapes, strict=True)
            ]
            results = self._launch(kernel, tensors, (len(ROWS),))[0]
            return [
                _matrix((y[None] if k in self.summed else y).cpu()) for k, y in enumerate(results)
            ]

        examples = [x[:1] if k in shared else x for k, x in enumerate(self.examples())]
        _, sizes = self.graph().identity()
        kernel.resize(shortened(sizes, LONGEST))
        verify(run, self.graph(), [_matrix(x.to(dtype)) for x in examples], self.summed)
        kernel.resize(sizes)


def _matrix(rows: Tensor) -> Values:
    return rows.reshape(len(rows), math.prod(rows.shape[1:])).numpy()


def assembly_of(program: Runnable, bits: int, target: str) -> str:
    """A kernel as text, for `"cpu"` or an NVIDIA architecture such as `"sm_90"`."""
    listing, widths = program.graph(), program.widths
    if target == "cpu":
        return llvm.assembly(
            simd_module(listing, widths, bits, llvm.host().vector_bits), llvm.host()
        )
    return llvm.assembly(simt_module(listing, widths, bits), ptx_target(int(target[3:])))
