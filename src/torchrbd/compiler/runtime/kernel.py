"""What the targets have in common."""

from collections.abc import Callable
from typing import Protocol


class Kernel(Protocol):
    needs_check: bool
    """Whether it runs on hardware that the tests have not covered."""

    @property
    def launch(self) -> Callable[[int, list[int]], None]:
        """Takes the number of samples, and each tensor's address and row stride in bytes."""
