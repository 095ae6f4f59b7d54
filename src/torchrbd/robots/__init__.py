"""The built-in robots, as URDF files that simulators can import too."""

from pathlib import Path

from torchrbd.errors import ArgumentError, suggest

__all__ = ["NAMES", "path"]

NAMES = ("arm7", "spined_quadruped")
"""The names that `load` accepts in place of a file."""
# These float when loaded by name. Their files have no floating joint: simulators add their own.
FLOATING = ("spined_quadruped",)


def path(name: str) -> Path:
    """The URDF file of the built-in robot `name`."""
    if name not in NAMES:
        raise ArgumentError(f"There is no built-in robot {name!r}. {suggest(str(name), NAMES)}")
    return Path(__file__).with_name(f"{name}.urdf")
