"""What `SE3`, `Motion` and `Force` share: one array, which may be an entry of a `Data`."""

from typing import Any

import numpy as np
from torch import Tensor
from typing_extensions import Self

from torchrbd.compat.pinocchio.arrays import Values, lift, shaped
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentTypeError

PRECISION = 1e-12


class Value(StandIn):
    """An array `(..., *_SHAPE)`, kept at `_index` of `_store`: a list or a `Column`."""

    _SHAPE: tuple[int, ...]
    _store: Any
    _index: int
    # NumPy then leaves `np.float64(2) * motion` to us.
    __array_priority__ = 100

    @classmethod
    def _at(cls, store: Any, index: int) -> Self:
        value = object.__new__(cls)
        value._store, value._index = store, index
        return value

    @classmethod
    def _of(cls, array: Values) -> Self:
        return cls._at([array], 0)

    def _hold(self, array: Any) -> None:
        own = array._array if type(array) is type(self) else array
        self._store, self._index = [shaped(type(self).__name__, own, *self._SHAPE)], 0

    @property
    def _array(self) -> Values:
        return self._store[self._index]

    def _write(self, part: Any, value: Any, *shape: int) -> None:
        """Set `array[..., *part]`. A NumPy array changes in place, so its views follow."""
        new, old = shaped(f"The new part of the {type(self).__name__}", value, *shape), self._array
        if isinstance(old, np.ndarray) and not old.flags.writeable:
            raise not_covered("Editing a model's placements", "Edit a copy().")
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and new.shape == shape:
            old[(..., *part)] = new
            return
        medium, (old, new) = lift(old, new)
        batch = np.broadcast_shapes(old.shape[: -len(self._SHAPE)], new.shape[: -len(shape)])
        array = old.expand(*batch, *self._SHAPE).clone()
        array[(..., *part)] = new
        self._store[self._index] = medium.result(array)

    def _like(self, other: Any) -> Values:
        if type(other) is not type(self):
            raise ArgumentTypeError(
                f"Expected a {type(self).__name__}, not {type(other).__name__}."
            )
        return other._array

    def copy(self) -> Self:
        """An independent value, which follows no later call and keeps its gradient."""
        return self._of(shaped(type(self).__name__, self._array, *self._SHAPE))

    __copy__ = copy

    def isApprox(self, other: Self, prec: float = PRECISION) -> bool:
        """Whether every sample is within `prec` of `other`, relative to the smaller norm."""
        _, pair = lift(self._array, self._like(other))
        a, b = (x.flatten(-len(self._SHAPE)) for x in pair)
        return bool(((a - b).norm(dim=-1) <= prec * a.norm(dim=-1).minimum(b.norm(dim=-1))).all())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.isApprox(other, 0.0)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not isinstance(getattr(type(self), name, None), property):
            raise not_covered(f"Setting {type(self).__name__}.{name}")
        super().__setattr__(name, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self._array
        return np.array(array.numpy(force=True) if isinstance(array, Tensor) else array, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._array,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._array!r})"


def part(*where: Any, shape: tuple[int, ...], doc: str) -> Any:
    """A property that reads and writes `array[..., *where]`."""
    return property(
        lambda self: self._array[(..., *where)],
        lambda self, value: self._write(where, value, *shape),
        doc=doc,
    )
