"""Stand-ins for other libraries: `from torchrbd.compat import bard, pinocchio`."""

from torchrbd.compat.uncovered import NotCoveredError

__all__ = ["NotCoveredError"]
