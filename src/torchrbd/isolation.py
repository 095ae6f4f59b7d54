"""Run one-off work, such as folding constants or tracing, unaffected by the caller."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def isolated(work: Callable[[], T]) -> T:
    """Run `work` free of the caller's grad mode, autocast, transforms and dispatch modes.

    PyTorch keeps all of those per thread, so a new thread has none. Nor does it have the OpenMP
    threads that a forked child remembers but lacks.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="torchrbd-setup") as worker:
        return worker.submit(work).result()
