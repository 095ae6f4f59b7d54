"""The base of `SE3`, `Motion` and the like: one array, which a model or a `Data` may hold."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor
from typing_extensions import Self

from torchrbd.compat.pinocchio.arrays import Values, cloned, lift, same, shaped, stacked
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentTypeError

PRECISION = 1e-12


class Value(StandIn):
    """An array `(..., *_SHAPE)`, kept at `_index` of `_store`: a list, a `Table` or a `Column`."""

    _SHAPE: tuple[int, ...]
    _store: Any
    _index: int
    # NumPy then leaves `np.float64(2) * motion` to us.
    __array_priority__ = 100

    @classmethod
    def _at(cls, store: Any, index: int) -> Self:
        value = object.__new__(cls)
        fields = value.__dict__
        fields["_store"], fields["_index"] = store, index
        return value

    @classmethod
    def _of(cls, array: Values) -> Self:
        return cls._at([array], 0)

    def _hold(self, array: Any) -> None:
        own = array._array if type(array) is type(self) else array
        vars(self).update(_store=[shaped(type(self).__name__, own, *self._SHAPE)], _index=0)

    @property
    def _array(self) -> Values:
        return self._store[self._index]

    def _write(self, part: Any, value: Any, *shape: int) -> None:
        """Set `array[..., *part]`. A NumPy array changes in place, so its views follow."""
        new, old = shaped(f"The new part of the {type(self).__name__}", value, *shape), self._array
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and new.shape == shape:
            old[(..., *part)] = new
            return
        xp, (old, new) = lift(old, new)
        batches = old.shape[: -len(self._SHAPE)], new.shape[: new.ndim - len(shape)]
        array = cloned(xp.broadcast_to(old, (*np.broadcast_shapes(*batches), *self._SHAPE)))
        array[(..., *part)] = new
        self._store[self._index] = array

    def _like(self, other: Any) -> Values:
        if type(other) is not type(self):
            raise ArgumentTypeError(
                f"Expected a {type(self).__name__}, not {type(other).__name__}."
            )
        return other._array

    def copy(self) -> Self:
        """An independent value, which follows no later call and keeps its gradient."""
        return self._of(cloned(self._array))

    __copy__ = copy

    def isApprox(self, other: Self, prec: float = PRECISION) -> bool:
        """Whether every sample is within `prec` of `other`, relative to the smaller norm."""
        (xp, (a, b)), axes = (
            lift(self._array, self._like(other)),
            tuple(range(-len(self._SHAPE), 0)),
        )
        gap, first, second = ((x * x).sum(axes) for x in (a - b, a, b))
        return bool((gap <= prec**2 * xp.minimum(first, second)).all())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and same(self._array, other._array)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not isinstance(getattr(type(self), name, None), property):
            raise not_covered(f"Setting {type(self).__name__}.{name}")
        super().__setattr__(name, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.np
        return np.array(array.numpy(force=True) if isinstance(array, Tensor) else array, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), self._array)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._array!r})"

    np: Any


def _restored(kind: type[Value], array: Values) -> Value:
    return kind._of(array)


def part(*where: Any, shape: tuple[int, ...], doc: str) -> Any:
    """A property that reads and writes `array[..., *where]`."""
    place = (..., *where)
    return property(
        lambda self: self._store[self._index][place],
        lambda self, value: self._write(where, value, *shape),
        doc=doc,
    )


class Table:
    """A model's values of one `shape`, in one `array`, so that an edit in place is quick to find.

    The rows that have become tensors or batches are in `others`.
    """

    def __init__(self, *shape: int) -> None:
        self.array = np.zeros((0, *shape))
        self.others: dict[int, Values] = {}

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: int) -> Values:
        return self.others[index] if index in self.others else self.array[index]

    def __setitem__(self, index: int, value: Values) -> None:
        if isinstance(value, Tensor) or value.ndim >= self.array.ndim:
            self.others[index] = value
        else:
            self.array[index] = value
            self.others.pop(index, None)

    def append(self, value: Values) -> None:
        self.array = np.concatenate([self.array, np.zeros((1, *self.array.shape[1:]))])
        self[len(self) - 1] = cloned(value)

    def whole(self) -> Values:
        """A copy of all, as `(..., rows, *shape)`."""
        if not self.others:
            return self.array.copy()
        return stacked([self[k] for k in range(len(self))], self.array.ndim - 1)


class Entries:
    """A store as a list of arrays or of a `kind` of value. As in Pinocchio, an entry is a view."""

    def __init__(self, name: str, store: Any, kind: type[Value] | None) -> None:
        self._name, self._store, self._kind = name, store, kind

    def __len__(self) -> int:
        return len(self._store)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [copied(self[place]) for place in range(len(self))[index]]
        place = self._place(index)
        return self._kind._at(self._store, place) if self._kind else self._store[place]

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._kind and not isinstance(value, self._kind):
            raise ArgumentTypeError(f"{self._name} holds a {self._kind.__name__} in each entry.")
        self._store[self._place(index)] = copied(value._array if self._kind else value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (Entries, list)) or len(other) != len(self):
            return False
        equal = operator.eq if self._kind else same
        return all(equal(x, y) for x, y in zip(self, other, strict=True))

    def tolist(self) -> list[Any]:
        return list(self)

    def _place(self, index: Any) -> int:
        try:
            place: int = range(len(self._store))[index]
        except IndexError:
            raise IndexError(
                f"Index out of range: {self._name} has {len(self)} entries, so none at {index}. "
                "getFrameId and getJointId give the count for an unknown name."
            ) from None
        except TypeError:
            raise ArgumentTypeError(
                f"Invalid index type: {self._name} takes ids, not {index!r}."
            ) from None
        return place


def copied(value: Any) -> Any:
    """A copy of a `Value`, an array or a tensor. A plain number needs none."""
    return value if isinstance(value, (int, float)) else cloned(value)
