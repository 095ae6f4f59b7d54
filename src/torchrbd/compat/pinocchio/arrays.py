"""NumPy or PyTorch outside, tensors inside; and the random numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.errors import ArgumentTypeError, check_shape

Values = Any
"""A float64 NumPy array, or a tensor with any leading dimensions."""


class Medium:
    """What a call computes in: like its first tensor, or else in float64 with NumPy results."""

    def __init__(self, values: Iterable[Any]) -> None:
        first = next((x for x in values if isinstance(x, Tensor)), None)
        if first is not None and first.dtype not in (torch.float32, torch.float64):
            raise ArgumentTypeError(
                f"A tensor has dtype {first.dtype}; expected float32 or float64."
            )
        self.numpy = first is None
        self.dtype = torch.float64 if first is None else first.dtype
        self.device = torch.device("cpu") if first is None else first.device

    def tensor(self, value: Any, name: str = "An argument") -> Tensor:
        if isinstance(value, Tensor):
            return value
        return torch.from_numpy(_numbers(name, value)).to(self.device, self.dtype)

    def copy(self, name: str, value: Any, *shape: int) -> Tensor:
        """A copy of `value (..., *shape)` as a tensor."""
        return self.tensor(shaped(name, value, *shape))

    def result(self, value: Tensor) -> Values:
        if not self.numpy:
            return value
        return value.detach().numpy() if value.ndim else value.item()


def lift(*values: Any) -> tuple[Medium, list[Tensor]]:
    medium = Medium(values)
    return medium, [medium.tensor(value) for value in values]


def shaped(name: str, value: Any, *shape: int) -> Values:
    """A copy of `value (..., *shape)`. As in Pinocchio, a NumPy column counts as a vector."""
    values = value.clone() if isinstance(value, Tensor) else _numbers(name, value)
    if isinstance(values, np.ndarray) and shape != (1,) and values.shape == (shape[0], 1):
        values = values[:, 0]
    check_shape(name, values, *shape)
    return values


def joined(parts: list[Tensor], dim: int) -> Tensor:
    """`torch.cat` along a negative `dim`, with the dimensions before it broadcast."""
    batch = torch.broadcast_shapes(*(part.shape[:dim] for part in parts))
    return torch.cat([part.expand(*batch, *part.shape[dim:]) for part in parts], dim)


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[..., None, :]).sum(-1)


def cross(left: Tensor, right: Tensor) -> Tensor:
    product: Tensor = torch.linalg.cross(*torch.broadcast_tensors(left, right))
    return product


def hat(vector: Tensor) -> Tensor:
    """The matrix `(..., 3, 3)` of the cross product with `vector`."""
    return cross(torch.eye(3, dtype=vector.dtype, device=vector.device), vector[..., None, :])


def blocks(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """The matrix `[[a, b], [c, d]]` of blocks of one size."""
    a, b, c, d = torch.broadcast_tensors(a, b, c, d)
    return torch.cat([torch.cat([a, b], -1), torch.cat([c, d], -1)], -2)


def _numbers(name: str, value: Any) -> NDArray[np.float64]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu":
        raise ArgumentTypeError(f"{name} must be real numbers, not {type(value).__name__}.")
    return np.array(array, dtype=np.float64, order="C")


RANDOM = np.random.default_rng(0)
"""Like Pinocchio's, it starts from a fixed seed, apart from NumPy's own."""


def seed(seed_value: int) -> None:
    """Restart `randomConfiguration` and the `Random` constructors. Draws are not Pinocchio's."""
    RANDOM.bit_generator.state = np.random.default_rng(seed_value).bit_generator.state
