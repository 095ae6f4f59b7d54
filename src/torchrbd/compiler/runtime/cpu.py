"""Compile and launch CPU kernels."""

import ctypes
import mmap
import struct
import sys
from collections.abc import Callable, Collection, Sequence
from time import perf_counter

import torch

from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.codegen.simd import HEADER_WORDS, LATE, simd_module
from torchrbd.compiler.listing import Listing
from torchrbd.compiler.runtime.cache import cached
from torchrbd.compiler.runtime.threads import note_late_thread, run_on_threads

_WORK_PER_THREAD = 20_000
"""Vector operations that repay waking a thread: about 10 µs."""
_CLAIMS_PER_THREAD = 8


def is_tested(target: llvm.Target) -> bool:
    """Whether the tests have run on real processors like it: x86-64 Linux, AVX2 or AVX-512."""
    has_avx2 = "+avx2" in target.features.split(",")
    return has_avx2 and target.triple.startswith("x86_64") and "linux" in target.triple


class CpuKernel:
    """Machine code for one listing. `vector_bits` defaults to the processor's widest."""

    def __init__(
        self,
        listing: Listing,
        widths: Sequence[int],
        bits: int,
        vector_bits: int | None = None,
        shared: Collection[int] = (),
    ) -> None:
        target = llvm.host()
        width = vector_bits or target.vector_bits
        digest, sizes = listing.identity()
        code = cached(
            (digest, tuple(widths), bits, width, tuple(shared), target, llvm.version()),
            lambda: llvm.object_code(simd_module(listing, widths, bits, width, shared), target),
        )
        self._library = llvm.Library(code, "kernel")
        self.needs_check = not is_tested(target)
        self._function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(self._library.address)
        # For a few microseconds of work it is quicker to keep the GIL, and to convert no argument.
        self._briefly = ctypes.PYFUNCTYPE(ctypes.c_int)(self._library.address)
        self._lanes, self._first_result = width // bits, 2 * len(widths)
        self._words = HEADER_WORDS + 2 * (len(widths) + len(listing.outputs))
        self.resize(sizes)
        work = 1 + listing.work() + 4 * sum(map(len, listing.outputs))
        self._samples_per_thread = self._lanes * -(-_WORK_PER_THREAD // work)

    def resize(self, sizes: dict[str, int]) -> None:
        """Set the sizes of `Listing.identity` for later launches."""
        pack, values = struct.Struct(f"{self._words + len(sizes)}q").pack, tuple(sizes.values())
        self._pack: Callable[..., bytes] = (lambda *words: pack(*words, *values)) if sizes else pack

    def launch(self, count: int, rows: list[int]) -> None:
        """Run `count` samples. `rows` holds each tensor's address and row stride in bytes."""
        # The kernel counts in its arguments. Nothing else has seen these bytes.
        if count < self._samples_per_thread:
            done = self._briefly(self._pack(0, count, count, *rows))
        else:
            done = self._launch_large(count, rows)
        if not done:
            raise MemoryError("A kernel could not allocate its scratch memory.")

    def _launch_large(self, count: int, rows: list[int]) -> bool:
        for k in range(self._first_result, len(rows), 2):
            prefer_huge_pages(rows[k], rows[k + 1] * count)
        threads = min(count // self._samples_per_thread, torch.get_num_threads())
        grain = self._lanes * -(-count // (self._lanes * threads * _CLAIMS_PER_THREAD))
        arguments = self._pack(0, count, grain, *rows)
        start = perf_counter()
        if threads > 1:
            run_on_threads(self._function, arguments, threads)
        else:
            self._function(arguments)
        claimed = int.from_bytes(arguments[:8], sys.byteorder)
        if claimed & LATE:
            note_late_thread(perf_counter() - start)
        return claimed >= count


_LARGE_BYTES = 4 * 2**20
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", None) if sys.platform == "linux" else None


def prefer_huge_pages(address: int, size: int) -> None:
    """Faulting in a fresh, large result 4 kB at a time takes longer than the arithmetic."""
    if size >= _LARGE_BYTES and _HUGE_PAGES is not None:
        skipped = -address % mmap.PAGESIZE
        length = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        start = ctypes.c_void_p(address + skipped)
        ctypes.pythonapi.madvise(start, ctypes.c_size_t(length), _HUGE_PAGES)
