"""Load and launch PTX through the CUDA driver. This is the only code that needs a GPU."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from torchrbd import torch_internals
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.codegen.simt import MAX_BLOCK, access_width, ptx_target, simt_module
from torchrbd.compiler.graph import Listing
from torchrbd.compiler.runtime.cache import cached
from torchrbd.compiler.runtime.kernel import Kernel, Unavailable
from torchrbd.errors import BackendError

_WARP = 32
_MAX_TENSORS = 255  # a kernel's parameters take at most 4 kB


def load_driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise Unavailable("cuda-bindings is missing; install torchrbd's `cuda` extra") from None
    return driver


def current_stream(index: int) -> int:
    return torch_internals.current_cuda_stream(index)


def is_capturing() -> bool:
    return torch.cuda.is_current_stream_capturing()


class Card:
    """One GPU, through the primary context that PyTorch also uses."""

    def __init__(self, index: int) -> None:
        self.index, self._driver = index, load_driver()
        self._call("cuInit", 0)
        handle = self._call("cuDeviceGet", index)
        self._context = self._call("cuDevicePrimaryCtxRetain", handle)
        major, minor, self.multiprocessors = (
            self._call(
                "cuDeviceGetAttribute",
                getattr(self._driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                handle,
            )
            for name in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MULTIPROCESSOR_COUNT",
            )
        )
        self.target = ptx_target(10 * major + minor)

    def load(self, ptx: bytes) -> Any:
        """The kernel of a module. It is never unloaded: a CUDA graph may hold on to it."""
        module = self._in_context("cuModuleLoadData", ptx + b"\0")
        return self._in_context("cuModuleGetFunction", module, b"kernel")

    def launch(self, function: Any, count: int, parameters: int) -> None:
        """Queue `count` threads on PyTorch's current stream, without waiting."""
        block = MAX_BLOCK
        while block > _WARP and count < 2 * block * self.multiprocessors:
            block //= 2
        grid, stream = -(-count // block), current_stream(self.index)
        self._in_context(
            "cuLaunchKernel", function, grid, 1, 1, block, 1, 1, 0, stream, parameters, 0
        )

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
            raise Unavailable(f"the CUDA driver answered {name} with {status.name}")
        return results[0] if results else None


card = cache(Card)


class CudaKernel:
    """One listing on one card, with wide accesses for aligned tensors and narrow ones for others.

    Each form is built when first needed, and must pass `verify` before it sees real data.
    """

    def __init__(
        self,
        listing: Listing,
        widths: Sequence[int],
        bits: int,
        index: int,
        verify: Callable[[Kernel], None],
    ) -> None:
        every = [*widths, *map(len, listing.outputs)]
        if len(every) > _MAX_TENSORS:
            raise Unavailable(f"it has {len(every)} tensors, and a GPU kernel takes {_MAX_TENSORS}")
        self._listing, self._widths, self._bits = listing, tuple(widths), bits
        self._card, self._verify = card(index), verify
        self._low_bits = [access_width(w, bits) * bits // 8 - 1 for w in every for _ in range(2)]
        self._forms: dict[bool, _Form] = {}

    def launch(self, count: int, rows: list[int]) -> None:
        wide = not any(map(int.__and__, rows, self._low_bits))
        (self._forms.get(wide) or self._prepare(wide)).launch(count, rows)

    def _prepare(self, wide: bool) -> "_Form":
        if is_capturing():
            raise BackendError(
                "Call this once, with the same layouts, before capturing a CUDA graph."
            )
        listing, target = self._listing, self._card.target
        ptx = cached(
            (listing.digest(), self._widths, self._bits, wide, target, llvm.VERSION),
            lambda: llvm.assembly(
                simt_module(listing, self._widths, self._bits, wide), target
            ).encode(),
        )
        form = _Form(self._card, self._card.load(ptx), 1 + len(self._low_bits))
        self._verify(form)
        return self._forms.setdefault(wide, form)


class _Form:
    def __init__(self, card: Card, function: Any, parameters: int) -> None:
        self._card, self._function, self._parameters = card, function, parameters
        self._buffer = ctypes.c_int64 * (2 * parameters)

    def launch(self, count: int, rows: list[int]) -> None:
        # The values, then the array of pointers to them that the driver reads while it queues.
        buffer = self._buffer()
        values, size = ctypes.addressof(buffer), 8 * self._parameters
        buffer[:] = [count, *rows, *range(values, values + size, 8)]
        self._card.launch(self._function, count, values + size)
