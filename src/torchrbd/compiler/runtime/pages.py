"""Huge pages for large results.

A fresh result of many megabytes often has no memory behind it yet, and faulting that in 4 kB at a
time takes longer than the arithmetic. NumPy gives the same advice for its large arrays.
"""

import ctypes
import mmap
import sys

_LARGE_BYTES = 4 * 2**20
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", None) if sys.platform == "linux" else None


def prefer_huge_pages(address: int, size: int) -> None:
    """Advise the system about some memory, if it is large. The advice may be ignored."""
    if size >= _LARGE_BYTES and _HUGE_PAGES is not None:
        skipped = -address % mmap.PAGESIZE
        length = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        start = ctypes.c_void_p(address + skipped)
        ctypes.pythonapi.madvise(start, ctypes.c_size_t(length), _HUGE_PAGES)
