"""What the tracer's rules work on: arrays of graph nodes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Nodes = NDArray[np.int64]
Rule = Callable[..., Any]

NARROW = frozenset({torch.uint8, torch.int8, torch.int16})
NO_OVERFLOW = "a kernel's integers do not wrap around as narrow ones do; use .long()"


class Unsupported(Exception):
    """A rule cannot express this use of its operation. The text says why."""

    operation = "an operation"


@contextmanager
def naming(operation: str) -> Iterator[None]:
    """Blame `operation` for a refusal that names no other."""
    try:
        yield
    except Unsupported as error:
        vars(error).setdefault("operation", operation)
        raise


@contextmanager
def unprofiled() -> Iterator[None]:
    """Pause the profiler by which `fuse` logs the user's calls. It triples the time of ours."""
    watcher = sys.getprofile()
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(watcher)


def each(function: Callable[..., int], *arrays: Nodes) -> Nodes:
    """Apply a function of nodes element by element, with broadcasting."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=np.int64, order="C")
