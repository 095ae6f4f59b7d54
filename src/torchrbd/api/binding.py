"""The register of operations: how each public function binds its algorithm to a robot."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from torchrbd.algorithms.sparse_result import SparseResult
from torchrbd.compiler.listing import Shape
from torchrbd.model.constants import ModelConstants

Check = Callable[[ModelConstants, tuple[str, ...]], None]


class Binding(NamedTuple):
    """`compute(data, *arguments)` works on samples-last tensors, and returns one or a tuple."""

    arguments: dict[str, Shape]
    """The name and the shape, for one sample, of each argument after `q`."""
    compute: Callable[..., Tensor | SparseResult | Sequence[Tensor]]
    check: Check | None = None
    """Raises if the robot, with the named parameters replaced, cannot do this."""
    first: tuple[str, Shape] | None = None
    """The name and shape of the first argument, `data.q`, where it is not `q (nq,)`."""
    counts: tuple[int, ...] = ()
    """Numbers of rows, such as of obstacles, for all values of which one kernel serves.

    They must also be the last option. Each is at least 1, and is the first size of the arguments
    that it belongs to.
    """
    least_operations: int = 0
    """A lower bound on the graph's size, which saves tracing one that would be too large."""


Binder = Callable[..., Binding]
"""`binder(constants, *options)`. Options are None, numbers, strings or tuples of those."""

BINDERS: dict[str, Binder] = {}


def operation(binder: Binder) -> str:
    """Register a binder, and return the name by which `evaluate` and compiled graphs know it."""
    name = binder.__name__.lstrip("_")
    if BINDERS.setdefault(name, binder).__module__ != binder.__module__:
        raise AssertionError(f"two operations are named {name}")
    return name


def simple_operation(
    name: str, compute: Callable[..., Any], *vectors: str, check: Check | None = None
) -> str:
    """Register an algorithm without options. Its arguments after `q` are `vectors` of `(nv,)`."""

    def binder(constants: ModelConstants) -> Binding:
        return Binding(dict.fromkeys(vectors, (constants.nv,)), compute, check)

    binder.__name__, binder.__module__ = name, compute.__module__
    return operation(binder)
