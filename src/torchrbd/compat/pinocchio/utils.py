"""`pinocchio.utils`."""

from typing import Any

import numpy as np
import numpy.linalg as npl
from numpy.typing import NDArray

from torchrbd.compat.pinocchio.rpy import matrixToRpy, rotate, rpyToMatrix

__all__ = [
    "eye",
    "isapprox",
    "matrixToRpy",
    "np",
    "npToTTuple",
    "npToTuple",
    "npl",
    "rand",
    "rotate",
    "rpyToMatrix",
    "zero",
]

eye, zero = np.eye, np.zeros


def rand(n: Any) -> NDArray[np.float64]:
    """Numbers from 0 to 1 in a shape, from NumPy's global generator."""
    return np.asarray(np.random.random(np.atleast_1d(n).tolist()))


def isapprox(a: Any, b: Any, epsilon: float = 1e-6) -> bool:
    """Whether arrays agree to the share `epsilon`, or two numbers differ by less than it."""
    if np.ndim(a) or np.ndim(b):
        return bool(np.allclose(np.asarray(a), np.asarray(b), epsilon))
    return bool(abs(a - b) < epsilon)


def npToTTuple(M: NDArray[Any]) -> tuple[tuple[Any, ...], ...]:
    """A matrix as a tuple of rows."""
    return tuple(map(tuple, M.tolist()))


def npToTuple(M: NDArray[Any]) -> tuple[Any, ...]:
    """A vector, a row or a column as one tuple, and any other matrix as `npToTTuple`."""
    return tuple(M.ravel().tolist()) if M.ndim == 1 or 1 in M.shape else npToTTuple(M)
