"""Run one-off work, such as folding constants or tracing, unaffected by the caller's modes."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import torch

from torchrbd import torch_internals

T = TypeVar("T")

_running: set[threading.Thread] = set()
_starting = threading.Lock()


def _finish_before_fork() -> None:
    """PyTorch imports modules on first use. A child would wait for ever for one half imported."""
    _starting.acquire()
    while others := [
        x for x in tuple(_running) if x.is_alive() and x != threading.current_thread()
    ]:
        _starting.release()  # their work may start more
        others[0].join()
        _starting.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_finish_before_fork,
        after_in_parent=_starting.release,
        after_in_child=_starting.release,
    )


def isolated(work: Callable[[], T]) -> T:
    """Run our own `work` free of the caller's grad mode, autocast, transforms and dispatch modes.

    PyTorch keeps all of those per thread, so a new thread has none. Nor does it have the OpenMP
    threads that a forked child remembers but lacks.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="torchrbd-setup")
    try:
        # Python 3.12.0 to 3.12.2 start no thread once the main one has ended.
        with _starting, suppress(RuntimeError):
            thread.start()
            _running.add(thread)
        if thread.ident is None:
            with without_modes():
                return work()
        return outcome.result()
    finally:
        if thread.ident is not None:
            if not outcome.done():  # Ctrl-C: stop the work too
                arguments = ctypes.c_ulong(thread.ident), ctypes.py_object(KeyboardInterrupt)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(*arguments)
            thread.join()
            _running.discard(thread)


@contextmanager
def without_modes() -> Iterator[None]:
    """The same freedom on this thread, for the user's code, which may read thread-local values."""
    with ExitStack() as stack:
        for _ in range(torch_internals.function_mode_count()):
            stack.callback(torch_internals.push_function_mode, torch_internals.pop_function_mode())
        stack.enter_context(torch_internals.outside_all_transforms())
        stack.enter_context(torch_internals.without_dispatch_modes())
        stack.enter_context(torch.inference_mode(False))  # this switches gradients on
        stack.enter_context(torch.autocast("cpu", enabled=False))
        yield
