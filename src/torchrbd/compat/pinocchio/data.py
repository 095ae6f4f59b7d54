"""Pinocchio's data. Each field remembers the call that last wrote it, and is computed when read."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from typing_extensions import Self

from torchrbd.compat.pinocchio.arrays import Values
from torchrbd.compat.pinocchio.fields import FIELDS, of_frame
from torchrbd.compat.pinocchio.model_fields import ModelFields
from torchrbd.compat.pinocchio.parts import Inertia
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.state import State
from torchrbd.compat.pinocchio.vectors import Force, Motion
from torchrbd.compat.uncovered import missing_name, not_covered
from torchrbd.errors import ArgumentError, ArgumentTypeError

_COLUMNS = ("oMi", "liMi", "oMf", "v", "a")
_PER_SUBTREE = ("com", "vcom", "acom", "mass")


class Column:
    """The arrays of a field that has one for each joint or frame, and the calls that wrote them."""

    def __init__(self, name: str, count: int) -> None:
        self.name = name
        self.states: list[State | None] = [None] * count
        self.known: dict[int, Values] = {}

    def write(self, state: State | None, indices: Iterable[int] | None = None) -> None:
        if indices is None:
            self.states, self.known = [state] * len(self.states), {}
        for index in indices or ():
            self.states[index] = state
            self.known.pop(index, None)

    def __getitem__(self, index: int) -> Values:
        if index not in self.known:
            state = self.states[index]
            if state is None:
                self.known[index] = np.zeros(6) if self.name in ("v", "a") else np.eye(4)
            else:
                with state.as_called():
                    self.known[index] = state.medium.result(self._compute(state, index))
        return self.known[index]

    def __setitem__(self, index: int, value: Values) -> None:
        self.known[index] = value

    def _compute(self, state: State, index: int) -> torch.Tensor:
        layout = state.layout
        frame = index if self.name == "oMf" else layout.joint_frames[index]
        if self.name in ("v", "a"):
            return of_frame(state, self.name, frame, "local")
        if self.name != "liMi":
            return state.pose(frame)
        parent = SE3(state.pose(layout.joint_frames[layout.parents[index]]))
        relative: torch.Tensor = parent.actInv(SE3(state.pose(frame))).homogeneous
        return relative


class Entries:
    """A column as a list. As in Pinocchio, an entry follows later calls until it is copied."""

    def __init__(self, column: Column) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column.states)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[place].copy() for place in range(len(self))[index]]
        kind = Motion if self._column.name in ("v", "a") else SE3
        try:
            return kind._at(self._column, range(len(self))[index])
        except IndexError:
            raise IndexError(
                f"data.{self._column.name} has {len(self)} entries, so none at {index}. "
                "getFrameId and getJointId give the count for an unknown name."
            ) from None

    def __setitem__(self, index: Any, value: Any) -> None:
        raise not_covered(f"Setting an entry of data.{self._column.name}")

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def tolist(self) -> list[Any]:
        return list(self)


class WholeRobot:
    """A field that Pinocchio has for each subtree. Entry 0 is the whole robot's."""

    def __init__(self, data: "Data", name: str) -> None:
        self._data, self._name = data, name

    def __getitem__(self, index: Any) -> Values:
        if index != 0:
            raise not_covered(f"data.{self._name}[{index}]", "Entry 0, the whole robot's, is.")
        return self._data._read(self._name)


class Data:
    """What the algorithms leave behind: the same fields after the same calls as in Pinocchio."""

    def __init__(self, model: ModelFields) -> None:
        if not isinstance(model, ModelFields):
            raise ArgumentTypeError(f"model must come from buildModelFromUrdf, not be {model!r}.")
        self._sizes = (model.nq, model.nv, model.njoints, model.nframes)
        self._columns = {
            name: Column(name, model.nframes if name == "oMf" else model.njoints)
            for name in _COLUMNS
        }
        self._states: dict[str, State] = {}
        self._known: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name in _COLUMNS:
            return Entries(self._columns[name])
        if name in FIELDS:
            return WholeRobot(self, name) if name in _PER_SUBTREE else self._read(name)
        raise missing_name("Data", name, dir(self))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIELDS and name not in _PER_SUBTREE:
            self._known[name] = value
        elif name.startswith("_"):
            super().__setattr__(name, value)
        else:
            raise not_covered(f"Setting data.{name}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_COLUMNS, *FIELDS]

    def copy(self) -> Self:
        """An independent `Data` with the same values, which keep their gradients."""
        states = [*self._states.values(), *(s for c in self._columns.values() for s in c.states)]
        shared: dict[int, Any] = {id(state): state for state in states}
        entries = [x for column in self._columns.values() for x in column.known.values()]
        for value in (*self._known.values(), *entries):
            # `deepcopy` refuses a tensor with a history, and `hg` and `Ig` each hold one.
            for x in (value, getattr(value, "_array", None), getattr(value, "inertia", None)):
                if isinstance(x, torch.Tensor):
                    shared[id(x)] = x.clone()
        return copy.deepcopy(self, shared)

    __copy__ = copy

    def _write(self, state: State, names: str) -> None:
        for name in names.split():
            if name in _COLUMNS:
                self._columns[name].write(state)
            else:
                self._states[name] = state
                self._known.pop(name, None)

    def _read(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self._fresh(name)
        return self._known[name]

    def _fresh(self, name: str) -> Any:
        """A field's value in an array of its own."""
        state, field = self._states.get(name), FIELDS[name]
        if state is None:
            value = np.zeros([self._sizes[1] if size == "nv" else size for size in field.shape])[()]
        else:
            with state.as_called():
                value = state.medium.result(field.compute(state))
        if name == "Ig":
            return Inertia(state.layout.moving_mass() if state else 0.0, np.zeros(3), value)
        return Force(value) if name == "hg" else value

    def _last(self, column: str) -> State:
        """The one call behind a whole column, for the overloads that take no `q`."""
        states = set(self._columns[column].states)
        written = [state for state in states if state is not None]
        if None in states or not all(torch.equal(s.q, written[0].q) for s in written[1:]):
            raise ArgumentError(f"data.{column} is not up to date. Call forwardKinematics first.")
        return written[0]


def createDatas(*models: ModelFields) -> tuple[Data, ...]:
    """An empty `Data` for each model."""
    return tuple(map(Data, models))


def check_pair(model: ModelFields, data: Data) -> None:
    if not isinstance(model, ModelFields) or not isinstance(data, Data):
        kinds = f"{type(model).__name__} and {type(data).__name__}"
        raise ArgumentTypeError(f"The first two arguments are a Model and its Data, not {kinds}.")
    if not model.check(data):
        raise ArgumentError("data has other sizes than the model. Call model.createData() again.")


def call(
    model: ModelFields, data: Data, writes: str, q: Any, fext: Any = None, **vectors: Any
) -> State:
    """Record a call that `writes` some fields."""
    check_pair(model, data)
    state = State(model, q, fext, **vectors)
    data._write(state, writes)
    return state


def recall(model: ModelFields, data: Data, column: str) -> State:
    """The state behind `column`, with the model's present parameters."""
    check_pair(model, data)
    last = data._last(column)
    vectors = {} if column == "oMi" else {"v": last.v} | ({"a": last.a} if column == "a" else {})
    results = {name: last.medium.result(x) for name, x in vectors.items()}
    return State(model, last.medium.result(last.layout.from_angles(last.q)), **results)
