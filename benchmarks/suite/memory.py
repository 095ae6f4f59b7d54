"""The memory that one piece of work needs."""

import ctypes
import gc
import re
from pathlib import Path


def peak_host_bytes(work):
    """How far `work()` raises this process's resident memory, or None without Linux and glibc."""
    if not release():
        return None
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak
        before = _status("VmRSS")
    except OSError:
        return None
    result = work()
    peak = _status("VmHWM")
    del result
    return max(0, peak - before)


def release():
    """Hand freed memory back to the system: its reuse would not show. False if that cannot be."""
    gc.collect()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(0)
    return trim is not None


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])
