"""Load and launch PTX through the CUDA driver. This is the only code that needs a GPU."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from torchrbd import torch_internals
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.codegen.scope import kernel_scope
from torchrbd.compiler.codegen.simt import ptx_target, simt_module
from torchrbd.compiler.codegen.tiles import WARP
from torchrbd.compiler.listing import Listing
from torchrbd.compiler.runtime.cache import cached
from torchrbd.errors import BackendError, OutOfDeviceMemory, Unavailable

MAX_GPU_OPERATIONS = 150_000  # the time that the driver takes to assemble grows faster than this
_MAX_TENSORS = 255  # a kernel's parameters take at most 4 kB


class Card:
    """One GPU, through the primary context that PyTorch also uses."""

    def __init__(self, index: int) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise Unavailable("cuda-bindings is missing; install torchrbd's `cuda` extra") from None
        self._index, self._driver, self._functions = index, driver, dict[bytes, Any]()
        self._call("cuInit", 0)
        handle = self._call("cuDeviceGet", index)
        self._context = self._call("cuDevicePrimaryCtxRetain", handle)
        major, minor = (
            self._call("cuDeviceGetAttribute", attribute, handle)
            for attribute in (
                driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.target = ptx_target(10 * major + minor)

    def is_capturing(self) -> bool:
        """Whether PyTorch's current stream is being recorded into a CUDA graph."""
        stream = torch_internals.current_cuda_stream(self._index)
        return bool(self._in_context("cuStreamIsCapturing", stream))

    def load(self, ptx: bytes) -> Any:
        """The kernel of a module. It is never unloaded: a CUDA graph may hold on to it."""
        if ptx not in self._functions:
            module = self._with_memory("cuModuleLoadData", ptx + b"\0")
            self._functions[ptx] = self._with_memory("cuModuleGetFunction", module, b"kernel")
        return self._functions[ptx]

    def launcher(self, function: Any, words: int) -> Callable[[int, list[int]], None]:
        """A `Kernel.launch` that queues threads on PyTorch's current stream, without waiting."""
        # Every look-up is done here: the host's time per call is as long as a small kernel's.
        get_context, launch_kernel = self._driver.cuCtxGetCurrent, self._driver.cuLaunchKernel
        get_stream, index = torch_internals.current_cuda_stream, self._index
        context, parameters = int(self._context), _Parameters(1 + words)
        pack = struct.Struct(f"{1 + words}q").pack_into

        def launch(count: int, rows: list[int]) -> None:
            values, pointers = parameters.memory
            pack(values, 0, count, *rows)
            grid, current = (count + WARP - 1) // WARP, get_context()[1]
            arguments = (function, grid, 1, 1, WARP, 1, 1, 0, get_stream(index), pointers, 0)
            if current is None or int(current) != context or launch_kernel(*arguments)[0]:
                self._with_memory("cuLaunchKernel", *arguments)

        return launch

    def _with_memory(self, name: str, *arguments: Any) -> Any:
        """The driver needs memory for code and stacks, and PyTorch may be sitting on all of it."""
        try:
            return self._in_context(name, *arguments)
        except OutOfDeviceMemory:
            if self.is_capturing():
                raise
        torch.cuda.empty_cache()
        return self._in_context(name, *arguments)

    def _in_context(self, name: str, *arguments: Any) -> Any:
        # A backward thread may have no context yet, and any thread may have another card's.
        if int(self._call("cuCtxGetCurrent")) == int(self._context):
            return self._call(name, *arguments)
        self._call("cuCtxPushCurrent", self._context)
        try:
            return self._call(name, *arguments)
        finally:
            self._call("cuCtxPopCurrent")

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            status, *results = getattr(self._driver, name)(*arguments)
        except (RuntimeError, OSError) as error:  # the bindings found no driver library
            raise Unavailable(f"the CUDA driver could not run {name}: {error}") from error
        if status:
            kind = OutOfDeviceMemory if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else Unavailable
            raise kind(f"the CUDA driver answered {name} with {status.name}")
        return results[0] if results else None


card = cache(Card)


class CudaKernel:
    """One listing on one card."""

    needs_check = True

    def __init__(
        self, listing: Listing, widths: Sequence[int], bits: int, device: torch.device
    ) -> None:
        if listing.operations() > MAX_GPU_OPERATIONS:
            raise Unavailable(f"it needs more than {MAX_GPU_OPERATIONS:,} operations per sample")
        digest, sizes = listing.identity()
        arrays = kernel_scope(listing, len(widths)).scratch if listing.has_sums() else []
        self._scratch, self._device = bits // 8 * sum(x.size for x in arrays), device
        words = 2 * (len(widths) + len(listing.outputs)) + bool(arrays) + len(sizes)
        if (tensors := (words + 1) // 2) > _MAX_TENSORS:
            raise Unavailable(f"it has {tensors} tensors, and a GPU kernel takes {_MAX_TENSORS}")
        gpu = card(device.index)
        if gpu.is_capturing():
            raise BackendError("Call this once, and its backward pass, before capturing a graph.")
        target = gpu.target
        ptx = cached(
            (digest, tuple(widths), bits, target, llvm.version()),
            lambda: llvm.assembly(simt_module(listing, widths, bits), target).encode(),
        )
        self._launch, self._has_scratch = gpu.launcher(gpu.load(ptx), words), bool(arrays)
        self.launch = self._launch_with_arrays if arrays or sizes else self._launch
        self.resize(sizes)

    def resize(self, sizes: dict[str, int]) -> None:
        """Set the sizes of `Listing.identity` for later launches."""
        self._sizes = list(sizes.values())

    def _launch_with_arrays(self, count: int, rows: list[int]) -> None:
        # PyTorch hands freed memory only to later work on the same stream.
        size = -(-count // WARP) * WARP * self._scratch
        scratch = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._launch(count, [*rows, *[scratch.data_ptr()] * self._has_scratch, *self._sizes])


class _Parameters(threading.local):
    """A thread's values, and the address of the pointers to them that the driver reads at once."""

    def __init__(self, count: int) -> None:
        words = (ctypes.c_int64 * (2 * count))()
        first = ctypes.addressof(words)
        words[count:] = [first + 8 * k for k in range(count)]
        self.memory = words, first + 8 * count
