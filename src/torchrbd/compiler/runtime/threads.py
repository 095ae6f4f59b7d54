"""Run a C function on several threads: PyTorch's own where possible, else a small pool.

A second pool would compete with OpenMP's threads, which spin for a while after each operation.
But OpenMP waits for every thread, even one that has no core and no work. The pool does not, so it
takes over while the machine is busy.
"""

import ctypes
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

from torchrbd import torch_internals

_FORKED_WITHOUT_EXEC = 0x40
_PAUSE_SOFT = 1
_STALL, _BUSY = 1e-3, 1.0
"""In s: a wait that waking a thread does not explain, and how long the pool then serves."""


def _was_forked() -> bool:
    """Whether this process was forked before it imported this module. Only Linux tells."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


@cache
def _find_openmp() -> ctypes.CDLL | None:
    """A handle that reaches the OpenMP runtime that PyTorch is linked against."""
    try:
        library = ctypes.CDLL(torch_internals.extension_file)
        library.GOMP_parallel.argtypes = (
            ctypes.c_void_p,
            ctypes.c_void_p,
            ctypes.c_uint,
            ctypes.c_uint,
        )
    except (OSError, AttributeError):
        return None
    library.GOMP_parallel.restype = None
    return library


_forked = _was_forked()
_pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="torchrbd")
_last_stall = _busy_until = -math.inf


def note_late_thread(seconds: float) -> None:
    """A call took `seconds`, and one of its threads came too late to claim any work."""
    global _last_stall, _busy_until
    if seconds > _STALL and (now := monotonic()) > _busy_until:
        if now - _last_stall < 2 * _BUSY:  # one alone also happens on an idle machine
            _busy_until = now + _BUSY
        _last_stall = now


def run_on_threads(function: Any, arguments: Any, threads: int) -> None:
    """Call `function(arguments)` on up to `threads` threads, this one included, and wait."""
    if not _forked and monotonic() > _busy_until and (openmp := _find_openmp()):
        openmp.GOMP_parallel(function, arguments, threads, 0)
        return
    helpers: list[Future[None]] = []
    try:
        helpers += (_pool.submit(function, arguments) for _ in range(threads - 1))
    except RuntimeError:  # the interpreter is exiting; the caller does all the work
        pass
    finally:
        # The helpers write into the caller's tensors, so not even Ctrl-C may leave before them.
        _finish(function, arguments, helpers)


def _finish(function: Any, arguments: Any, helpers: list[Future[None]]) -> None:
    try:
        function(arguments)
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def _before_fork() -> None:
    # A child inherits the record of OpenMP's threads but not the threads, and PyTorch's next
    # large operation there would wait for them for ever. They restart when next needed.
    if not _forked and (openmp := _find_openmp()) and hasattr(openmp, "omp_pause_resource_all"):
        openmp.omp_pause_resource_all(_PAUSE_SOFT)


def _after_fork_in_child() -> None:
    global _forked, _pool
    _forked, _pool = True, ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="torchrbd")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
