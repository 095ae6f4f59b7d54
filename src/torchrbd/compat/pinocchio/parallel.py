"""The `InParallel` calls. Their samples are columns, and run as one batch on PyTorch's threads."""

from collections.abc import Callable
from typing import Any

import torch

from torchrbd.compat.pinocchio.arrays import Values, transposed
from torchrbd.compat.pinocchio.dynamics import aba, rnea
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.uncovered import StandIn


def omp_get_max_threads() -> int:
    """`torch.get_num_threads()`."""
    return torch.get_num_threads()


class ModelPool(StandIn):
    """A copy of a model, which serves any number of threads."""

    def __init__(self, model: Model, size: int | None = None) -> None:
        self._model, self._size = model.copy(), size or omp_get_max_threads()

    def size(self) -> int:
        """The number that it was given, which limits nothing."""
        return self._size

    def resize(self, new_size: int) -> None:
        """Set `size`."""
        self._size = new_size


def rneaInParallel(
    num_thread: int, pool: ModelPool, q: Values, v: Values, a: Values, tau: Values = None
) -> Values:
    """`rnea` of `q (nq, batch)` and the rest, as `(nv, batch)`. It fills `tau` if that is given."""
    return _by_columns(rnea, pool._model, (q, v, a), tau)


def abaInParallel(
    num_thread: int, pool: ModelPool, q: Values, v: Values, tau: Values, a: Values = None
) -> Values:
    """The same for `aba`."""
    return _by_columns(aba, pool._model, (q, v, tau), a)


def _by_columns(
    algorithm: Callable[..., Any], model: Model, given: tuple[Values, ...], out: Values
) -> Values:
    rows = (transposed(x.reshape(len(x), -1)) for x in given)
    result = transposed(algorithm(model, model.createData(), *rows))
    if out is None:
        return result
    out[...] = result.reshape(out.shape)
    return None
