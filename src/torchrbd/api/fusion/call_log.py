"""What a function really does while it is traced.

Reading its code misses what it reaches through `super()`, an import, or a name that it computes.
"""

import dataclasses
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchrbd.api.fusion.bytecode import UNKNOWN, calls_in, steps_of, value_of
from torchrbd.api.fusion.libraries import is_library

REFLECTIVE = {"getattr": getattr, "hasattr": hasattr, "vars": vars, "dir": dir}
_UNFOLLOWABLE = {"attrgetter", "methodcaller", "__getattribute__", "getmembers", "eval", "globals"}
_thread = threading.local()


class CallLog:
    """The code that `ran`, with its globals, and the `modules` and attribute `names` that it used.

    Where a name could not be worked out, any attribute of the `exposed` objects may have been read,
    or of any object at all if that `exposes_all`.
    """

    def __init__(self) -> None:
        self.ran: dict[types.CodeType, dict[str, Any]] = {}
        self.names: set[str] = set()
        self.modules: set[types.ModuleType] = set()
        self.exposed: list[Any] = []
        self.exposes_all = self.asks_for_modes = False
        self._importing: types.FrameType | None = None

    @contextmanager
    def logging(self) -> Iterator[None]:
        outer, profiler = getattr(_thread, "log", None), sys.getprofile()
        _thread.log = self
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            _thread.log = outer
            getattr(profiler, "enable", int)()  # cProfile's is no function

    def pass_on(self) -> None:
        """Tell the log of an enclosing trace, which will not see this function run."""
        if outer := getattr(_thread, "log", None):
            outer.ran |= self.ran
            outer.names |= self.names
            outer.modules |= self.modules
            outer.exposed += self.exposed
            outer.exposes_all |= self.exposes_all
            outer.asks_for_modes |= self.asks_for_modes

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self._importing:  # what a module runs as it loads, the function does not run again
            if event == "return" and frame is self._importing:
                self._importing = None
        elif event == "call" and frame.f_code.co_name == "_find_and_load":
            self._importing = frame
        elif event == "call":
            # `dataclasses.replace` and `asdict` read the user's attributes by computed names.
            is_theirs = not is_library(frame.f_globals) or frame.f_globals is vars(dataclasses)
            if is_theirs and frame.f_code not in self.ran:
                self._add_code(frame.f_code, frame.f_globals)
        elif event == "c_call" and frame.f_code in self.ran:
            if argument in REFLECTIVE.values():
                self._add_read(frame)
            elif argument in (torch.is_inference_mode_enabled, torch.is_autocast_enabled):
                self.asks_for_modes = True
        elif event == "return" and frame.f_code.co_name == "import_module" and argument:
            self.modules.add(argument)

    def _add_code(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self.ran[code] = namespace
        # As in `reduce(getattr, path, settings)`, where no event shows the calls.
        mentions = sum(x.op == "LOAD_GLOBAL" and x.argument in REFLECTIVE for x in steps_of(code))
        is_passed_on = mentions > sum(x.function in REFLECTIVE for x in calls_in(code).values())
        self.exposes_all |= is_passed_on or not _UNFOLLOWABLE.isdisjoint(code.co_names)

    def _add_read(self, frame: types.FrameType) -> None:
        call = calls_in(frame.f_code).get(frame.f_lasti)
        values = [value_of(steps, frame) for steps in call.arguments[:2]] if call else []
        owner, name, *_ = *values, UNKNOWN, UNKNOWN
        if isinstance(name, str):
            self.names.add(name)
        elif owner is UNKNOWN:
            self.exposes_all = True
        else:
            self.exposed.append(owner)
