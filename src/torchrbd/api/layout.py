"""Between users' tensors, with their samples first, and the algorithms', with them last."""

import math

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.patterned import ZERO, Patterned
from torchrbd.compiler.graph import Shape
from torchrbd.model.tables import Tables


def samples_last(x: Tensor, shape: Shape, batch: Shape) -> Tensor:
    """`(*shape, B)`, or `(*shape, 1)` for a value that the whole batch shares. It may be a view."""
    if all(isinstance(size, int) and size == 1 for size in x.shape[: x.dim() - len(shape)]):
        return x.reshape(*shape, 1)
    return x.expand((*batch, *shape)).reshape(math.prod(batch), *shape).movedim(0, -1)


def samples_first(y: Tensor | Patterned, batch: Shape, tables: Tables) -> Tensor:
    """A fresh, contiguous `(*batch, *shape)`."""
    if isinstance(y, Patterned):
        layout = y.layout.ravel()
        places = np.flatnonzero(layout != ZERO)
        places = places[np.argsort(layout[places], kind="stable")]  # then `take` may be a view
        values = tables.take(y.entries, layout[places])
        result = values.new_zeros((*batch, *y.layout.shape))
        result.view(math.prod(batch), len(layout)).T.index_put_((tables.index(places),), values)
        return result
    shape = y.shape[:-1]
    rows = y.expand(*shape, math.prod(batch)).movedim(-1, 0).reshape((*batch, *shape))
    return rows.clone(memory_format=torch.contiguous_format)
