"""`pinocchio.explog`."""

from torchrbd.compat.pinocchio.logarithms import exp, log

__all__ = ["exp", "log"]
