"""Pinocchio's data. Each field remembers the call that last wrote it, and is computed when read."""

from functools import cache
from typing import Any

import numpy as np
from typing_extensions import Self

from torchrbd.compat.pinocchio.arrays import cloned, same
from torchrbd.compat.pinocchio.columns import KINDS, Column, Placed
from torchrbd.compat.pinocchio.fields import FIELDS
from torchrbd.compat.pinocchio.model_fields import ModelFields
from torchrbd.compat.pinocchio.state import State
from torchrbd.compat.pinocchio.value import Entries, Value
from torchrbd.compat.uncovered import missing_name, not_covered
from torchrbd.errors import ArgumentError, ArgumentTypeError

_split = cache(str.split)


class Data:
    """What the algorithms leave behind: the same fields after the same calls as in Pinocchio."""

    _sizes: tuple[int, int, int, int]
    _states: dict[str, Any]
    """What last wrote each field."""
    _known: dict[str, tuple[Any, Any]]
    """The fields that were read or assigned, each with what had written it by then."""
    _columns: dict[str, Column]

    def __init__(self, model: ModelFields) -> None:
        if not isinstance(model, ModelFields):
            raise ArgumentTypeError(f"Data takes a Model, not {model!r}.")
        sizes = (model.nq, model.nv, model.njoints, model.nframes)
        vars(self).update(_sizes=sizes, _states={}, _known={}, _columns={})

    def __getattr__(self, name: str) -> Any:
        if name in KINDS:
            return Entries(f"data.{name}", self._column(name), KINDS[name])
        if name in FIELDS:
            return self._read(name)
        raise missing_name("Data", name, dir(self))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in KINDS:
            raise not_covered(f"Setting data.{name}", "Its entries can be set.")
        if name in FIELDS:
            self._known[name] = self._states.get(name), value
        else:
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *KINDS, *FIELDS]

    def copy(self) -> Self:
        """An independent `Data` with the same values, which keep their gradients."""
        other, states = object.__new__(type(self)), dict(self._states)
        known = {name: (state, _copied(x)) for name, (state, x) in self._known.items()}
        columns = {name: column.copy(states) for name, column in self._columns.items()}
        vars(other).update(_sizes=self._sizes, _states=states, _known=known, _columns=columns)
        return other

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if old := {name: x for name, x in self._columns.items() if "states" in vars(x)}:
            self._migrate(old)

    def _migrate(self, columns: dict[str, Any]) -> None:
        """0.1.0 kept a state for each entry of a column, and only entry 0 of a subtree's field."""
        known, self._columns, self._known = dict[str, Any](self._known), {}, {}
        for name, old in columns.items():
            for index, state in enumerate(old.states):
                self._column(name).write(
                    Placed(state, *state.frames) if state and name == "oMf" else state, [index]
                )
            self._column(name).known.update(old.known)
        for name, value in known.items():
            if name in KINDS:
                self._column(name)[0] = value
            else:
                setattr(self, name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Data) or self._sizes != other._sizes:
            return False
        used = (x for data in (self, other) for x in (*data._states, *data._known, *data._columns))
        pairs = ((getattr(self, x), getattr(other, x)) for x in {*used} & {*KINDS, *FIELDS})
        return all(x == y if isinstance(x, (Entries, Value)) else same(x, y) for x, y in pairs)

    __hash__ = object.__hash__

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(name, self._sizes[3 if name == "oMf" else 2], self._states)
        return self._columns[name]

    def _write(self, state: State, names: str) -> None:
        states = self._states
        for name in _split(names):
            states[name] = state

    def _read(self, name: str) -> Any:
        known, state = self._known.get(name), self._states.get(name)
        if known is None or known[0] is not state:
            known = self._known[name] = state, self._fresh(name)
        return known[1]

    def _fresh(self, name: str) -> Any:
        """A field's value in an array of its own."""
        state, (shape, compute, dims, kind) = self._states.get(name), FIELDS[name]
        if state is None:
            _, nv, joints, _ = self._sizes
            sizes = {"nv": nv, "parameters": 10 * (joints - 1), "moments": 4 * (joints - 1)}
            value = np.zeros([sizes.get(size, size) for size in shape])
        else:
            value = state.run(compute)
            value = state.layout.selected(value, *dims) if state.layout.is_planar else value
        return kind._of(value) if kind else value if shape else value[()]

    def _last(self, name: str) -> State:
        """The one call behind a whole column, for the overloads that take no `q`."""
        column = self._column(name)
        state: State | None = column.only_writer()
        if state is None:
            state, *others = {column.writer(index) for index in range(len(column))}
            if state is None or not all(x and same(x.q, state.q) for x in others):
                raise ArgumentError(f"data.{name} is not up to date. Call forwardKinematics first.")
        return state


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, Value) else cloned(value) if np.ndim(value) else value


def createDatas(*models: Any) -> tuple[Any, ...]:
    """An empty `Data` or `GeometryData` for each model."""
    return tuple(model and model.createData() for model in models)


def check_pair(model: ModelFields, data: Data) -> None:
    if not isinstance(model, ModelFields) or not isinstance(data, Data):
        kinds = f"{type(model).__name__} and {type(data).__name__}"
        raise ArgumentTypeError(f"The first two arguments are a Model and its Data, not {kinds}.")
    if data._sizes != (model.nq, model.nv, len(model.joints), len(model.frames)):
        raise ArgumentError("data has other sizes than the model. Call model.createData() again.")


def call(
    model: ModelFields,
    data: Data,
    writes: str,
    q: Any,
    v: Any = None,
    a: Any = None,
    tau: Any = None,
    fext: Any = None,
) -> State:
    """Record a call in `data`. `writes` names the fields that it updates, separated by spaces."""
    check_pair(model, data)
    state = State(model, q, v, a, tau, fext)
    data._write(state, writes)
    return state


def required(name: str, value: Any) -> Any:
    """Refuse None, which a `State` would take for an argument that the call does not have."""
    if value is None:
        raise ArgumentTypeError(f"{name} must be real numbers, not None.")
    return value


def recall(model: ModelFields, data: Data, column: str) -> State:
    """The state behind `column`, with the model's present parameters."""
    check_pair(model, data)
    last = data._last(column)
    q, v, *_ = last.given
    a = last.layout.selected(last.a, -1) if column == "a" else None
    state = State(model, q, None if column == "oMi" else v, a)
    if state.placed is not last.placed and not same(
        state.numbers.placements, last.numbers.placements
    ):
        raise ArgumentError(
            f"model.jointPlacements changed after data.{column} was computed. Pass q, or call "
            "forwardKinematics again."
        )
    return state


def placed(model: ModelFields, state: State) -> Placed:
    return Placed(
        state, [frame.parentJoint for frame in model.frames], model._frame_placements.whole()
    )
