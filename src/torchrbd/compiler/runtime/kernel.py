"""What the targets have in common."""

from typing import Protocol


class Kernel(Protocol):
    def launch(self, count: int, rows: list[int]) -> None:
        """Run `count` samples. `rows` holds each tensor's address and row stride in bytes."""


class Unavailable(Exception):
    """A kernel cannot be built or run, or is not to be trusted. The text says why."""
