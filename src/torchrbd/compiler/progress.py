"""Tell the user about a compilation that takes long."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

QUIET_SECONDS = 5.0
_log = logging.getLogger("torchrbd")


class Progress:
    """The stages of one program's compilation. Once they have taken long, each is announced."""

    def __init__(self, name: str) -> None:
        self._name, self._spent = name, 0.0

    @contextmanager
    def of(self, stage: str) -> Iterator[None]:
        """`stage` is a phrase with `{}` for the name, such as `"tracing {}"`."""
        start, message = time.monotonic(), f"torchrbd is {stage.format(self._name)}."
        timer = threading.Timer(max(QUIET_SECONDS - self._spent, 0.1), _log.warning, [message])
        with suppress(RuntimeError):  # no thread starts while the interpreter exits
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
            self._spent += time.monotonic() - start
