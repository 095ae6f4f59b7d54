"""Arithmetic that serves NumPy arrays and tensors alike, and the generator of random numbers."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.errors import ArgumentTypeError, check_shape

Values = Any
"""A float64 NumPy array or a tensor, with any leading dimensions."""
Medium = SimpleNamespace  # 0.1.0's pickles name it

_FLOAT64 = np.dtype(np.float64)
_HAT = np.cross(np.eye(3)[:, None], np.eye(3)).swapaxes(1, 2).reshape(3, 9)


def lift(*values: Any) -> tuple[Any, Any]:
    """`numpy` and the `values`, or if any is a tensor, `torch` and all as tensors like that one."""
    for like in values:
        if isinstance(like, Tensor):
            if like.dtype not in (torch.float32, torch.float64):
                raise ArgumentTypeError(
                    f"A tensor has dtype {like.dtype}; expected float32 or float64."
                )
            return torch, [x if isinstance(x, Tensor) else like.new_tensor(x) for x in values]
    return np, values


def shaped(name: str, value: Any, *shape: int) -> Values:
    """A copy of `value (..., *shape)`. As in Pinocchio, a NumPy column or row is a vector."""
    if type(value) is np.ndarray and value.shape == shape and value.dtype is _FLOAT64:
        return value.copy()
    values = value.clone() if isinstance(value, Tensor) else _numbers(name, value)
    if (
        isinstance(values, np.ndarray)
        and len(shape) == 1 != shape[0]
        and values.shape == (*shape, 1)
    ):
        values = values[:, 0]
    if shape:
        check_shape(name, values, *shape)
    return values


def cloned(value: Values) -> Values:
    return value.clone() if isinstance(value, Tensor) else value.copy()


def joined(parts: Any, dim: int) -> Values:
    """The `parts` side by side along a negative `dim`, with the dimensions before it broadcast."""
    xp, parts = lift(*parts)
    if len(batches := {part.shape[:dim] for part in parts}) > 1:
        batch = np.broadcast_shapes(*batches)
        parts = [xp.broadcast_to(part, (*batch, *part.shape[dim:])) for part in parts]
    return xp.concatenate(parts, dim)


def stacked(parts: Any, rank: int) -> Values:
    """`parts` that have `rank` dimensions of their own, along a new one before those."""
    return joined([part[(..., None, *[slice(None)] * rank)] for part in parts], -1 - rank)


def product(left: Values, right: Values) -> Values:
    if type(left) is not type(right):
        _, (left, right) = lift(left, right)
    return left @ right


def times(matrix: Values, vector: Values) -> Values:
    xp, (matrix, vector) = lift(matrix, vector)
    return (
        matrix @ vector
        if xp is np and vector.ndim == 1
        else (matrix * vector[..., None, :]).sum(-1)
    )


def transposed(matrix: Values) -> Values:
    return matrix.swapaxes(-1, -2)


def inverted(matrix: Values) -> Values:
    return lift(matrix)[0].linalg.inv(matrix)


def hat(vector: Values) -> Values:
    """The matrix `(..., 3, 3)` of the cross product with `vector`."""
    return times(_HAT.T, vector).reshape(*vector.shape, 3)


def cross(left: Values, right: Values) -> Values:
    return times(hat(left), right)


def blocks(a: Values, b: Values, c: Values, d: Values) -> Values:
    """The matrix `[[a, b], [c, d]]`."""
    if (
        type(a) is type(b) is type(c) is type(d) is np.ndarray
        and a.ndim + b.ndim + c.ndim + d.ndim == 8
    ):
        return np.concatenate((np.concatenate((a, b), 1), np.concatenate((c, d), 1)))
    return joined([joined([a, b], -1), joined([c, d], -1)], -2)


def same(left: Values, right: Values) -> bool:
    _, (left, right) = lift(left, right)
    return np.shape(left) == np.shape(right) and bool(np.asarray(_on_host(left == right)).all())


def _on_host(flags: Any) -> Any:
    return flags.cpu() if isinstance(flags, Tensor) else flags


def _numbers(name: str, value: Any) -> NDArray[np.float64]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu":
        raise ArgumentTypeError(f"{name} must be real numbers, not {type(value).__name__}.")
    return np.array(array, dtype=np.float64, order="C")


RANDOM = np.random.default_rng(0)
"""Like Pinocchio's generator, it starts from a fixed seed and is independent of NumPy's."""


def seed(seed_value: int) -> None:
    """Restart `randomConfiguration` and the `Random` constructors. Draws are not Pinocchio's."""
    RANDOM.bit_generator.state = np.random.default_rng(seed_value).bit_generator.state


def completed(given: Sequence[Any], *defaults: Any) -> tuple[Any, ...]:
    """The positional arguments of one of Pinocchio's overloads, with defaults for the rest."""
    return (*given, *defaults[len(given) :])
