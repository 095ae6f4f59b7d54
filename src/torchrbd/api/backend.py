"""The choice between the fused and the torch backend."""

import os
import threading
from contextlib import ContextDecorator

from torchrbd.errors import ArgumentError, check_choice, suggest

BACKENDS = ("auto", "fused", "torch")
_DEFAULT = os.environ.get("TORCHRBD_BACKEND", "").strip().lower() or "auto"


class _Choice(threading.local):
    """Per thread rather than a ContextVar, which torch.compile can neither read nor guard."""

    def __init__(self) -> None:
        self.stack: tuple[str, ...] = (_DEFAULT,)


_choice = _Choice()


class backend(ContextDecorator):
    """Within a `with` block, run this thread's calls on one backend.

    `"fused"` runs each call as one compiled kernel, and raises where it cannot. `"torch"` runs
    plain PyTorch operations. `"auto"` is fused wherever that can run. Outside any block, the
    variable `TORCHRBD_BACKEND` decides, as it was at import; its default is `"auto"`.
    """

    def __init__(self, name: str) -> None:
        check_choice("backend", name, BACKENDS)
        self._name = name

    def __enter__(self) -> None:
        _choice.stack = (self._name, *_choice.stack)

    def __exit__(self, *exception: object) -> None:
        _choice.stack = _choice.stack[1:]


def current_backend() -> str:
    name = _choice.stack[0]
    if name not in BACKENDS:
        raise ArgumentError(f"TORCHRBD_BACKEND is {name!r}. {suggest(name, BACKENDS)}")
    return name
