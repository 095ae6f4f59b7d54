"""Everything outside a function that it can read, so that no change to it goes unnoticed.

The search starts at the function's closure, defaults and the globals that its code names. It
follows containers whole, and those attributes of other objects that any code found so far names.
A witness of the trace adds the code and the names that the search alone would miss.
"""

import types
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.fusion.holder import ScalarHolder
from torchrbd.api.fusion.reachable import MISSING, SCALARS, Ran, Read, absences_of, parts_of
from torchrbd.api.fusion.witness import Witness
from torchrbd.compiler.tracing.symbolic import Symbolic
from torchrbd.errors import TraceError
from torchrbd.model.model import Model

MAX_VALUES = 20_000
_ALWAYS_READ = {"__call__", "__getitem__", "__getattr__", "__iter__", "__wrapped__", "forward"}


class _Step(NamedTuple):
    """A value, as `read` finds it in the value of an earlier step."""

    parent: int
    read: Read
    label: str
    holds: Callable[[Any, list[Any]], bool]


class Captures:
    """What `function` can reach now, itself or through `objects`, and a way to read it again."""

    def __init__(
        self, function: Callable[..., Any], objects: tuple[Any, ...], witness: Witness | None = None
    ) -> None:
        witness = witness or Witness()
        self._roots = (function, *objects, *map(Ran, witness.ran, witness.ran.values()))
        self._steps: list[_Step] = []
        self._values: list[Any] = [self._roots]
        self._places = {id(self._roots): 0}
        self._names, self._followed = _ALWAYS_READ | witness.names, set[tuple[int, str]]()
        # Code found late may name attributes of objects found early, so repeat until none is new.
        known = None
        while known != (known := (len(self._steps), len(self._names))):
            for place in list(self._places.values()):
                for label, read in parts_of(self._values[place], self._names):
                    self._follow(place, label, read)
        # `hasattr`, or a default, lets a function depend on an attribute that is not there yet.
        for place in list(self._places.values()):
            if still_missing := absences_of(self._values[place], self._names):
                self._follow(place, ".<a new attribute>", still_missing)

    def models(self) -> list[Model | ScalarHolder]:
        return [value for value in self._values if isinstance(value, Model | ScalarHolder)]

    def holds_traced_values(self) -> bool:
        return any(isinstance(value, Symbolic) for value in self._values)

    def undo_later(self) -> Callable[[], None]:
        """A function that puts the dicts, lists and attributes found here back as they are now."""
        objects = [
            value
            for value in self._values
            if not isinstance(value, type | types.ModuleType | Tensor)
        ]
        parts = [x if isinstance(x, dict | list) else getattr(x, "__dict__", None) for x in objects]
        copies = [(part, part.copy()) for part in parts if isinstance(part, dict | list)]

        def undo() -> None:
            for part, copy in copies:
                part.clear()
                (part.update if isinstance(part, dict) else part.extend)(copy)

        return undo

    def place_of(self, tensor: Tensor) -> int:
        """Where a tensor that the function used comes in the result of `read`."""
        if id(tensor) not in self._places:
            raise TraceError(
                f"The function uses a tensor of shape {tuple(tensor.shape)} that is none of its "
                "arguments and cannot be found from its variables, so a change to it would go "
                "unnoticed. Pass it as an argument."
            )
        return self._places[id(tensor)]

    def freeze(self, tensor: Tensor) -> None:
        """Make `read` fail once the values of a tensor change."""
        place, copy = self.place_of(tensor), tensor.clone()
        # Comparing values would wait for a GPU, so there the version counter has to do.
        version = (
            None if tensor.is_cpu or tensor.is_inference() else torch_internals.version_of(tensor)
        )

        def holds(value: Any, _: list[Any]) -> bool:
            if (
                version is not None
                and value is tensor
                and torch_internals.version_of(value) == version
            ):
                return True
            return (
                isinstance(value, Tensor)
                and value.device == copy.device
                and torch.equal(value, copy)
            )

        self._steps[place - 1] = self._steps[place - 1]._replace(holds=holds)

    def read(self) -> list[Any] | str:
        """The values as they are now, or the name of one that changed in a way that matters."""
        values: list[Any] = [self._roots]
        for parent, read, label, holds in self._steps:
            value = read(values[parent])
            if not holds(value, values):
                return label
            values.append(value)
        return values

    def _follow(self, parent: int, label: str, read: Read) -> None:
        if (parent, label) in self._followed:
            return
        self._followed.add((parent, label))
        if len(self._steps) >= MAX_VALUES:
            raise TraceError(
                f"The function can reach more than {MAX_VALUES:,} outside values, too many to "
                "watch for changes. Pass what it needs as arguments."
            )
        value = read(self._values[parent])
        is_part = isinstance(value, SCALARS) or value is None or value is MISSING
        first = None if is_part else self._places.get(id(value))
        holds = _unchanged(value) if first is None else lambda now, values: now is values[first]
        path = (self._steps[parent - 1].label + label).lstrip(".") if parent else ""
        self._steps.append(_Step(parent, read, path, holds))
        self._values.append(value)
        if not is_part:
            self._places.setdefault(id(value), len(self._values) - 1)


def _unchanged(then: Any) -> Callable[[Any, list[Any]], bool]:
    """A test that a value would still give the same trace. Its parts are tested separately."""
    kind = type(then)
    if isinstance(then, Tensor):
        shape, real = then.shape, then.is_floating_point()
        return lambda now, _: (
            isinstance(now, Tensor) and now.shape == shape and now.is_floating_point() == real
        )
    if isinstance(then, Model):
        constants = then._constants
        return lambda now, _: isinstance(now, Model) and now._constants is constants
    if isinstance(then, np.ndarray):
        content = (then.shape, then.dtype, then.tobytes())
        return lambda now, _: type(now) is kind and (now.shape, now.dtype, now.tobytes()) == content
    if isinstance(then, dict | set):
        keys = list(then)
        return lambda now, _: type(now) is kind and list(now) == keys
    if isinstance(then, list | tuple | deque):
        size = len(then)
        return lambda now, _: type(now) is kind and len(now) == size
    if isinstance(then, SCALARS):
        return lambda now, _: now is then or (type(now) is kind and now == then)
    return lambda now, _: now is then
