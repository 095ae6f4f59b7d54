"""The values that a function can reach in one step from some other value."""

import array
import functools
import inspect
import operator
import types
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.fusion.holder import ScalarHolder
from torchrbd.api.fusion.libraries import is_library_code, is_python_code
from torchrbd.model.model import Model

SCALARS = (bool, int, float, complex, str, bytes, range, slice, frozenset, np.generic)
MISSING = object()

Read = Callable[[Any], Any]


class Ran:
    """Code that ran during a trace, whose function may be out of reach."""

    def __init__(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self.__code__, self.__globals__ = code, namespace


_FOLLOWED_OTHERWISE = (*weakref.ProxyTypes, tuple, list, dict, types.FunctionType, Ran, Model)


def parts_of(value: Any, names: set[str]) -> Iterator[tuple[str, Read]]:
    """A label and a reader for each part of `value`. Code adds what it reads to `names`."""
    if type(value) in weakref.ProxyTypes:
        yield "", lambda proxy: proxy.__repr__.__self__
        return
    if isinstance(value, weakref.ref):
        yield "", lambda reference: reference()
        return
    if isinstance(value, Ran):
        names |= set(value.__code__.co_names)
        yield from _globals_of(value)
        return
    if isinstance(value, ScalarHolder):
        yield "", operator.attrgetter("_replaced")
        return
    if isinstance(value, Model):
        yield "", operator.attrgetter("_replaced")
        for name in names & value._exposed.tensors.keys():
            yield f".{name}", operator.attrgetter(name)
        return
    yield from _contents_of(value)
    if isinstance(value, types.FunctionType):
        yield from _function_parts(value, names)
    elif isinstance(
        value, types.MethodType | functools.partial | property | staticmethod | classmethod
    ):
        for name in ("__self__", "__func__", "func", "args", "keywords", "fget"):
            yield f".{name}", functools.partial(_attribute, name)
    elif _has_users_attributes(value):
        is_module = isinstance(value, torch.nn.Module)
        for name in sorted(names | torch_internals.module_state() if is_module else names):
            part = _stored(name, value)
            if _is_slot(name, value) if part is MISSING else not _is_builtin_member(part):
                yield f".{name}", functools.partial(_stored, name)
        for name in torch_internals.GLOBAL_MODULE_HOOKS if is_module else ():
            yield f".{name}", functools.partial(_global_hooks, name)


def absences_of(value: Any, names: set[str]) -> Read | None:
    """A reader that tells whether all of `names` that `value` lacks now are still missing."""
    if type(value) in _FOLLOWED_OTHERWISE or not _has_users_attributes(value):
        return None
    kinds = (value if isinstance(value, type) else type(value)).__mro__
    classes = [vars(kind).keys() for kind in kinds if not is_library_code(kind)]
    missing = {name for name in names if _stored(name, value) is MISSING}

    def still_missing(owner: Any) -> bool:
        with suppress(AttributeError):
            if not object.__getattribute__(owner, "__dict__").keys().isdisjoint(missing):
                return False
        return all(keys.isdisjoint(missing) for keys in classes)

    return still_missing


def _has_users_attributes(value: Any) -> bool:
    return not isinstance(value, Tensor | np.ndarray) and not is_library_code(value)


def _is_slot(name: str, owner: Any) -> bool:
    return isinstance(inspect.getattr_static(owner, name, None), types.MemberDescriptorType)


def _global_hooks(name: str, _: object) -> Any:
    return getattr(torch.nn.modules.module, name)


def _contents_of(value: Any) -> Iterator[tuple[str, Read]]:
    """What a container holds. Python's own code reads it, so no name in the user's leads there."""
    if isinstance(value, dict | list | tuple | deque):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield f"[{key!r}]", operator.itemgetter(key)
        if isinstance(value, dict) and not all(isinstance(key, SCALARS) for key in value):
            yield ".keys()", list
    elif isinstance(value, bytearray | memoryview | array.array):
        yield "", bytes
    elif isinstance(value, np.ndarray):
        if value.dtype == object:
            yield "", np.ndarray.tolist
    elif _is_standard_container(value):
        yield "", _plain_copy
    elif isinstance(value, ContextVar):
        yield "", operator.methodcaller("get", MISSING)
    elif isinstance(value, types.BuiltinMethodType):  # such as `gains.get`
        yield "", operator.attrgetter("__self__")


def _is_standard_container(value: Any) -> bool:
    iterable = (kind for kind in type(value).__mro__ if "__iter__" in vars(kind))
    return isinstance(value, Collection) and is_python_code(next(iterable, None))


def _plain_copy(container: Collection[Any]) -> Any:
    try:
        return dict(container) if isinstance(container, Mapping) else list(container)
    except Exception:  # such as a setting that does not interpolate, which the function avoids
        return MISSING


def _function_parts(function: types.FunctionType, names: set[str]) -> Iterator[tuple[str, Read]]:
    if function.__name__ == "forward" or not is_library_code(function):
        names |= _names_in(function.__code__)
    if hasattr(function, "__wrapped__"):
        yield "", operator.attrgetter("__wrapped__")
    if not is_library_code(function):
        for place, name in enumerate(function.__code__.co_freevars):
            yield f".{name}", functools.partial(_cell, place)
        yield from _globals_of(function)
        for name in ("__defaults__", "__kwdefaults__"):
            yield f".{name}", operator.attrgetter(name)


def _globals_of(function: types.FunctionType | Ran) -> Iterator[tuple[str, Read]]:
    code = function.__code__
    for name in sorted(_names_in(code) & function.__globals__.keys() - {*code.co_freevars}):
        yield f".{name}", functools.partial(_global, name)


def _names_in(code: types.CodeType) -> set[str]:
    names = {
        *code.co_names,
        *(text for text in code.co_consts if isinstance(text, str) and text.isidentifier()),
    }
    return names.union(
        *(_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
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
    value = inspect.getattr_static(owner, name, MISSING)
    return getattr(owner, name, MISSING) if isinstance(value, types.MemberDescriptorType) else value


def _attribute(name: str, owner: Any) -> Any:
    return getattr(owner, name, None)


def _global(name: str, function: types.FunctionType | Ran) -> Any:
    return function.__globals__.get(name, MISSING)


def _cell(place: int, function: Any) -> Any:
    try:
        return function.__closure__[place].cell_contents
    except ValueError:
        return MISSING
