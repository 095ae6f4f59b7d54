"""What a function really reads while it is traced.

Reading its code misses what it reaches through `super()`, or by a name that it computes.
"""

import dataclasses
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torchrbd.api.fusion.libraries import is_library

_thread = threading.local()


class Witness:
    """The code that ran, with the globals that it ran in, and the attribute names it computed."""

    def __init__(self) -> None:
        self.ran: dict[types.CodeType, dict[str, Any]] = {}
        self.names: set[str] = set()
        self._shadowed: list[tuple[dict[str, Any], str]] = []

    @contextmanager
    def observing(self) -> Iterator[None]:
        _thread.witness = self
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(None)
            del _thread.witness
            for namespace, name in self._shadowed:
                namespace.pop(name, None)

    def pass_on(self) -> None:
        """Tell the witness of an enclosing trace, which will not see this function run."""
        if outer := getattr(_thread, "witness", None):
            outer.ran |= self.ran
            outer.names |= self.names

    def _on_event(self, frame: types.FrameType, event: str, _: object) -> None:
        namespace = frame.f_globals
        # `dataclasses.replace` and `asdict` read the user's attributes by computed names.
        if event != "call" or (is_library(namespace) and namespace is not vars(dataclasses)):
            return
        self.ran[frame.f_code] = namespace
        # A profiler is not shown a built-in's arguments, so stand in front of these two meanwhile.
        for name, spy in (("getattr", _getattr), ("vars", _vars)):
            if name in frame.f_code.co_names and name not in namespace:
                namespace[name] = spy
                self._shadowed.append((namespace, name))


def _note(*names: str) -> None:
    if witness := getattr(_thread, "witness", None):
        witness.names.update(names)


def _getattr(owner: object, name: str, *default: object) -> Any:
    _note(name)
    return getattr(owner, name, *default)


def _vars(*owner: object) -> Any:
    _note("__dict__")
    return vars(*owner) if owner else sys._getframe(1).f_locals
