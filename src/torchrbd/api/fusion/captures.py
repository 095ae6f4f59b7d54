"""Everything outside a function that it can read, so that no change to it goes unnoticed.

The search starts at the function's closure, defaults and the globals that its code names. It
follows containers whole, and those attributes of other objects that any code found so far names.
A witness of the trace adds the code and the names that the search alone would miss.
"""

import functools
import inspect
import operator
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.api.fusion.holder import ScalarHolder
from torchrbd.api.fusion.witness import Witness
from torchrbd.compiler.tracing.symbolic import Symbolic
from torchrbd.errors import TraceError
from torchrbd.model.model import Model

MAX_VALUES = 20_000
_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "torchrbd"}
_SCALARS = (bool, int, float, complex, str, bytes, range, slice, frozenset, np.generic)
_ALWAYS_READ = {"__call__", "__getitem__", "__getattr__", "__iter__", "__wrapped__", "forward"}
_MODULE_PARTS = {"_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"}
_MISSING = object()

Read = Callable[[Any], Any]


class _Step(NamedTuple):
    """A value, as `read` finds it in the value of an earlier step."""

    parent: int
    read: Read
    label: str
    holds: Callable[[Any, list[Any]], bool]


class _Ran:
    """Code that ran during a trace, whose function may be out of reach."""

    def __init__(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self.__code__, self.__globals__ = code, namespace


class Captures:
    """What `function` can reach now, itself or through `objects`, and a way to read it again."""

    def __init__(
        self, function: Callable[..., Any], objects: tuple[Any, ...], witness: Witness | None = None
    ) -> None:
        witness = witness or Witness()
        self._roots = (function, *objects, *map(_Ran, witness.ran, witness.ran.values()))
        self._steps: list[_Step] = []
        self._values: list[Any] = [self._roots]
        self._places = {id(self._roots): 0}
        self._names, self._followed = _ALWAYS_READ | witness.names, set[tuple[int, str]]()
        # Code found late may name attributes of objects found early, so repeat until none is new.
        known = None
        while known != (known := (len(self._steps), len(self._names))):
            for place in list(self._places.values()):
                for label, read in self._parts(self._values[place]):
                    self._follow(place, label, read)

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
        parts = [x if isinstance(x, dict | list) else _attribute("__dict__", x) for x in objects]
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
        version = None if tensor.is_cpu or tensor.is_inference() else tensor._version

        def holds(value: Any, _: list[Any]) -> bool:
            if version is not None and value is tensor and value._version == version:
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
        is_part = isinstance(value, _SCALARS) or value is None or value is _MISSING
        first = None if is_part else self._places.get(id(value))
        holds = _unchanged(value) if first is None else lambda now, values: now is values[first]
        path = (self._steps[parent - 1].label + label).lstrip(".") if parent else ""
        self._steps.append(_Step(parent, read, path, holds))
        self._values.append(value)
        if not is_part:
            self._places.setdefault(id(value), len(self._values) - 1)

    def _parts(self, value: Any) -> Iterator[tuple[str, Read]]:
        if type(value) in weakref.ProxyTypes:
            yield "", lambda proxy: proxy.__repr__.__self__
            return
        if isinstance(value, weakref.ref):
            yield "", operator.call
            return
        if isinstance(value, _Ran):
            self._names |= set(value.__code__.co_names)
            yield from _globals_of(value)
            return
        if isinstance(value, ScalarHolder):
            yield "", operator.attrgetter("_replaced")
            return
        if isinstance(value, Model):
            yield "", operator.attrgetter("_replaced")
            for name in self._names & value._exposed.tensors.keys():
                yield f".{name}", operator.attrgetter(name)
            return
        if isinstance(value, dict | list | tuple | deque):
            for key in value if isinstance(value, dict) else range(len(value)):
                yield f"[{key!r}]", operator.itemgetter(key)
        if isinstance(value, types.FunctionType):
            yield from self._function_parts(value)
        elif isinstance(
            value, types.MethodType | functools.partial | property | staticmethod | classmethod
        ):
            for name in ("__self__", "__func__", "func", "args", "keywords", "fget"):
                yield f".{name}", functools.partial(_attribute, name)
        elif not isinstance(value, Tensor | np.ndarray) and not _is_library_code(value):
            is_module = isinstance(value, torch.nn.Module)
            for name in sorted(self._names | _MODULE_PARTS if is_module else self._names):
                if (part := _stored(name, value)) is not _MISSING and not _is_builtin_member(part):
                    yield f".{name}", functools.partial(_stored, name)

    def _function_parts(self, function: types.FunctionType) -> Iterator[tuple[str, Read]]:
        if function.__name__ == "forward" or not _is_library_code(function):
            self._names |= _names_in(function.__code__)
        if hasattr(function, "__wrapped__"):
            yield "", operator.attrgetter("__wrapped__")
        if not _is_library_code(function):
            for place, name in enumerate(function.__code__.co_freevars):
                yield f".{name}", functools.partial(_cell, place)
            yield from _globals_of(function)
            for name in ("__defaults__", "__kwdefaults__"):
                yield f".{name}", operator.attrgetter(name)


def _globals_of(function: types.FunctionType | _Ran) -> Iterator[tuple[str, Read]]:
    code = function.__code__
    for name in sorted(_names_in(code) & function.__globals__.keys() - {*code.co_freevars}):
        yield f".{name}", functools.partial(_global, name)


def _unchanged(then: Any) -> Callable[[Any, list[Any]], bool]:
    """A test that a value would still give the same trace. Its parts are tested separately."""
    kind = type(then)
    if isinstance(then, Tensor):
        shape, real = then.shape, then.is_floating_point()
        return lambda now, _: (
            isinstance(now, Tensor) and now.shape == shape and now.is_floating_point() == real
        )
    if isinstance(then, Model):
        skeleton = then._skeleton
        return lambda now, _: isinstance(now, Model) and now._skeleton is skeleton
    if isinstance(then, np.ndarray):
        content = (then.shape, then.dtype, then.tobytes())
        return lambda now, _: type(now) is kind and (now.shape, now.dtype, now.tobytes()) == content
    if isinstance(then, dict | set):
        keys = list(then)
        return lambda now, _: type(now) is kind and list(now) == keys
    if isinstance(then, list | tuple | deque):
        size = len(then)
        return lambda now, _: type(now) is kind and len(now) == size
    if isinstance(then, _SCALARS):
        return lambda now, _: now is then or (type(now) is kind and now == then)
    return lambda now, _: now is then


def _names_in(code: types.CodeType) -> set[str]:
    names = {
        *code.co_names,
        *(text for text in code.co_consts if isinstance(text, str) and text.isidentifier()),
    }
    return names.union(
        *(_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    )


def _is_library_code(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    if isinstance(value, types.FunctionType):  # `functools.wraps` rewrites `__module__`
        return str(value.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES
    is_code = inspect.isroutine(value) or isinstance(value, type)
    return (
        is_code
        and (getattr(value, "__module__", None) or "builtins").partition(".")[0] in _LIBRARIES
    )


def _is_builtin_member(value: Any) -> bool:
    return isinstance(
        value, types.GetSetDescriptorType | types.MethodDescriptorType | types.WrapperDescriptorType
    )


def _stored(name: str, owner: Any) -> Any:
    """An attribute as it is stored, without running a property."""
    with suppress(AttributeError, KeyError):
        attributes = object.__getattribute__(owner, "__dict__")
        return (
            attributes if name == "__dict__" and isinstance(attributes, dict) else attributes[name]
        )
    value = inspect.getattr_static(owner, name, _MISSING)
    return (
        getattr(owner, name, _MISSING) if isinstance(value, types.MemberDescriptorType) else value
    )


def _attribute(name: str, owner: Any) -> Any:
    return getattr(owner, name, None)


def _global(name: str, function: types.FunctionType | _Ran) -> Any:
    return function.__globals__.get(name, _MISSING)


def _cell(place: int, function: Any) -> Any:
    try:
        return function.__closure__[place].cell_contents
    except ValueError:
        return _MISSING
