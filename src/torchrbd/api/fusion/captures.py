"""Everything outside a function that it can read, so that no change to it goes unnoticed.

The search starts at the function's closure, defaults and the globals that its code names. It
follows containers, and those attributes of other objects that any code found so far names. The log
of a trace adds the code and the names that the search alone would miss. PyTorch's own guards cannot
do this job: they come out of Dynamo's interpreter, which takes seconds to import.
"""

import operator
import types
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.fusion.bytecode import ATTRIBUTE, UNKNOWN
from torchrbd.api.fusion.call_log import CallLog
from torchrbd.api.fusion.reachable import CACHED, MISSING, Part, Ran, Read, Reads, is_scalar
from torchrbd.compiler.tracing.symbolic import Symbolic
from torchrbd.errors import TraceError
from torchrbd.model.model import Model, Parameters

MAX_VALUES = 20_000
Holds = Callable[[Any, list[Any]], bool]


class _Step(NamedTuple):
    """A value, as `read` finds it in the value of an earlier step."""

    parent: int
    read: Read
    label: str
    holds: Holds


class Captures:
    """What `function` can reach now, itself or through `objects`, and a way to read it again."""

    def __init__(
        self, function: Callable[..., Any], objects: tuple[Any, ...], log: CallLog | None = None
    ) -> None:
        log = log or CallLog()
        own = function.__code__ if isinstance(function, types.FunctionType) else None
        others = [Ran(code, namespace) for code, namespace in log.ran.items() if code is not own]
        self._roots = (function, *objects, *log.modules, *others)
        self._steps: list[_Step] = []
        self._is_untouched: Callable[[], bool] | None = None
        self._values: list[Any] = [self._roots]
        self._places, self._followed = {id(self._roots): 0}, set[tuple[int, str]]()
        self._names: dict[int, set[str | None]] = {0: {None}}
        """The names by which each place is reached."""
        self._items: dict[int, list[tuple[int, Part]]] = {}
        """Where tensors lie in containers. They get steps of their own only if they are used."""
        # Code found late may name attributes of objects found early, so repeat until none is new.
        reads, known = Reads(log), None
        while known != (known := (len(self._steps), reads.progress(), repr(self._names))):
            for place in list(self._places.values()):
                reads.expose_if_compared(self._values[place], self._names[place])
                for part in reads.parts_of(self._values[place]):
                    self._follow(place, part)
                if isinstance(self._values[place], dict | list | tuple | deque):
                    self._follow_items(place, reads)
        # `hasattr`, or a default, lets a function depend on an attribute that is not there yet.
        for place in list(self._places.values()):
            if still_missing := reads.absences_of(self._values[place]):
                self._follow(place, Part(".<a new attribute>", still_missing))

    def __contains__(self, value: object) -> bool:
        return id(value) in self._places or id(value) in self._items

    def models(self) -> list[Model | Parameters]:
        return [value for value in self._values if isinstance(value, Model | Parameters)]

    def holds_traced_values(self) -> bool:
        """A cache may keep one, since it serves this trace. Any later use of it raises."""
        pairs = zip(self._steps, self._values[1:], strict=True)
        return any(isinstance(x, Symbolic) and CACHED not in step.label for step, x in pairs)

    def undo_later(self) -> Callable[[], None]:
        """A function that puts the dicts, lists and attributes found here back as they are now."""
        objects = [x for x in self._values if not isinstance(x, type | types.ModuleType | Tensor)]
        parts = [x if isinstance(x, dict | list) else getattr(x, "__dict__", None) for x in objects]
        copies = [(part, part.copy()) for part in parts if isinstance(part, dict | list)]

        def undo() -> None:
            for part, copy in copies:
                part.clear()
                (part.update if isinstance(part, dict) else part.extend)(copy)

        return undo

    def place_of(self, tensor: Tensor) -> int:
        """Where a tensor that the function used comes in the result of `read`."""
        for parent, part in self._items.pop(id(tensor), ()):
            self._follow(parent, part)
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
        version_of = torch_internals.version_of
        version = None if tensor.is_cpu or tensor.is_inference() else version_of(tensor)

        def holds(value: Any, _: list[Any]) -> bool:
            if version is not None and value is tensor and version_of(value) == version:
                return True
            is_comparable = isinstance(value, Tensor) and value.device == copy.device
            return is_comparable and torch.equal(value, copy)

        self._steps[place - 1] = self._steps[place - 1]._replace(holds=holds)
        self._is_untouched = None

    def read(self) -> list[Any] | str:
        """The values as they are now, or the name of one that changed in a way that matters."""
        self._is_untouched = self._is_untouched or _untouched(self._steps, self._values)
        if self._is_untouched():
            return self._values
        values: list[Any] = [self._roots]
        for parent, read, label, holds in self._steps:
            value = read(values[parent])
            if not holds(value, values):
                return label
            values.append(value)
        return values

    def _follow_items(self, place: int, reads: Reads) -> None:
        container, keys = self._values[place], reads.uses_of(self._names[place])
        if type(container) is dict and keys.isdisjoint((ATTRIBUTE, UNKNOWN)):
            for key in keys:
                self._follow(place, Part(f"[{key!r}]", operator.methodcaller("get", key, MISSING)))
        elif (place, "[...]") not in self._followed:
            self._follow(place, Part("[...]", _SameItems(container)))
            items = container.items() if isinstance(container, dict) else enumerate(container)
            for key, item in items:
                part = Part(f"[{key!r}]", operator.itemgetter(key))
                if not _is_leaf(item):
                    self._follow(place, part)
                elif isinstance(item, Tensor):
                    self._items.setdefault(id(item), []).append((place, part))

    def _follow(self, parent: int, part: Part) -> None:
        if (parent, part.label) in self._followed and part.name is not None:
            return
        value = part.read(self._values[parent])
        if (parent, part.label) not in self._followed:
            self._followed.add((parent, part.label))
            self._add_step(parent, part, value)
        if id(value) in self._places:
            self._names.setdefault(self._places[id(value)], set()).add(part.name)

    def _add_step(self, parent: int, part: Part, value: Any) -> None:
        if len(self._steps) >= MAX_VALUES:
            raise TraceError(
                f"The function can reach more than {MAX_VALUES:,} outside values, too many to "
                "watch for changes. Pass what it needs as arguments."
            )
        is_plain = is_scalar(value) or value is None or value is MISSING
        first = None if is_plain else self._places.get(id(value))
        holds = _unchanged(value) if first is None else lambda now, values: now is values[first]
        path = (self._steps[parent - 1].label + part.label).lstrip(".") if parent else ""
        self._steps.append(_Step(parent, part.read, path, holds))
        self._values.append(value)
        self._is_untouched = None
        if not is_plain:
            self._places.setdefault(id(value), len(self._values) - 1)


def _untouched(steps: list[_Step], values: list[Any]) -> Callable[[], bool]:
    """A quicker test for the usual case, in which each value is still the very same object."""
    pairs = list(zip(steps, values[1:], strict=True))
    reads = [(step.read, values[step.parent], x) for step, x in pairs if step.parent]
    changeable = [(step.holds, x) for step, x in pairs if isinstance(x, Tensor | np.ndarray)]

    def test() -> bool:
        for read, parent, value in reads:
            if read(parent) is not value:
                return False
        return not changeable or all(holds(x, values) for holds, x in changeable)

    return test


def _is_leaf(item: Any) -> bool:
    is_bare_tensor = type(item) in (Tensor, torch.nn.Parameter) and not vars(item)
    return is_bare_tensor or item is None or is_scalar(item)


class _SameItems:
    """Tells whether a container has the keys, numbers and kinds of tensor that it has now.

    A dict that has not been written to takes no time, whatever its size.
    """

    def __init__(self, container: Any) -> None:
        self._keys = list(container) if isinstance(container, dict) else len(container)
        self._tests = [_unchanged(x) if _is_leaf(x) else None for x in _items_of(container)]
        self._last: tuple[Any, Any, list[Any]] = (None, None, [])

    def __call__(self, container: Any) -> bool:
        last, last_version, items = self._last
        version = torch_internals.dict_version(container) if type(container) is dict else None
        if container is last and (isinstance(last, tuple) or (version and version == last_version)):
            return True
        if not container:
            return not self._keys
        if self._keys != (list(container) if isinstance(container, dict) else len(container)):
            return False
        now = _items_of(container)
        is_same = bool(items) and all(map(operator.is_, now, items))
        pairs = zip(self._tests, now, strict=True)
        if not is_same and not all(test is None or test(x, []) for test, x in pairs):
            return False
        self._last = (container, version, now)
        return True


def _items_of(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _unchanged(then: Any) -> Holds:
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
    if isinstance(then, dict | set | list | tuple | deque):
        return lambda now, _: type(now) is kind
    if is_scalar(then):
        return lambda now, _: now is then or (type(now) is kind and now == then)
    return lambda now, _: now is then
