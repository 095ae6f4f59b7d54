"""What the targets have in common."""

from typing import Protocol


class Kernel(Protocol):
    needs_check: bool
    """Whether it runs on hardware that the tests have not covered."""

    def launch(self, count: int, rows: list[int]) -> None:
        """Run `count` samples. `rows` holds each tensor's address and row stride in bytes."""
