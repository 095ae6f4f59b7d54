"""Choices that each sample makes for itself, in the forms that cost a kernel least."""

from collections.abc import Sequence

import torch
from torch import Tensor


def root(square: Tensor, at_zero: Tensor | float = 0.0) -> Tensor:
    """A square root whose gradient is finite at zero."""
    is_zero = square == 0
    return torch.where(is_zero, at_zero, torch.where(is_zero, 1.0, square).sqrt())


def larger(a: Tensor, b: Tensor) -> Tensor:
    """`maximum` in one instruction: `a` wins a tie, and only its NaN is passed on."""
    return torch.where(a < b, b, a)


def positive_part(x: Tensor) -> Tensor:
    return torch.where(x < 0, 0.0, x)


def clip(x: Tensor, lower: Tensor | float, upper: Tensor | float) -> Tensor:
    """`clamp` by comparisons, for any mix of tensors and numbers. A NaN bound is ignored."""
    return torch.where(x < lower, lower, torch.where(x > upper, upper, x))


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """The `rows (..., B)` of a `table (n, *shape, B)`, as `(..., *shape, B)`.

    The rows' numbers are floats, as all values in a kernel are. NaN reads row 0.
    """
    index = torch.where(rows > 0, rows, 0.0).long()
    if table.shape[-1] == 1:  # a gather would give each sample a gradient of the whole table
        found = table[..., 0].index_select(0, index.flatten())
        return torch.unflatten(found, 0, index.shape).movedim(index.dim() - 1, -1)
    samples = torch.arange(table.shape[-1], device=table.device)
    return table.movedim(-1, 1)[index, samples].movedim(index.dim() - 1, -1)


def least(values: Tensor, *tags: Tensor) -> Sequence[Tensor]:
    """The least of `values (k, B)`, and the same row of the `tags`. Only row 0's NaN is kept."""
    columns = [values, *tags]
    while (count := len(columns[0])) > 1:
        half = (count + 1) // 2
        is_less = columns[0][-half:] < columns[0][:half]
        columns = [torch.where(is_less, x[-half:], x[:half]) for x in columns]
    return [x[0] for x in columns]
