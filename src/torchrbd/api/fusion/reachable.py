"""The values that a function can reach in one step from some other value."""

import array
import functools
import gc
import inspect
import operator
import re
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.fusion import bytecode
from torchrbd.api.fusion.bytecode import ATTRIBUTE, UNKNOWN, names_read, steps_of
from torchrbd.api.fusion.call_log import REFLECTIVE, CallLog
from torchrbd.api.fusion.libraries import is_library_code, is_python_code
from torchrbd.model.model import Model, Parameters

_SCALARS = (bool, int, float, complex, str, bytes, range, slice, frozenset, np.generic)
MISSING = object()
CACHED = ".<cache>"
_ALWAYS_READ = ("__call__", "__getitem__", "__getattr__", "__iter__", "__wrapped__", "forward")
_WRAPPERS = (types.MethodType, functools.partial, property, staticmethod, classmethod)
_CACHE = type(functools.cache(int))

Read = Callable[[Any], Any]


class Ran:
    """Code that ran during a trace, whose function may be out of reach."""

    def __init__(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self.__code__, self.__globals__ = code, namespace


_WITHOUT_ATTRIBUTES = (Ran, np.ndarray, types.CodeType)
_FOLLOWED_OTHERWISE = (*_WITHOUT_ATTRIBUTES, *weakref.ProxyTypes, tuple, list, dict, Model)


class Part(NamedTuple):
    """A value within another. If it has a `name`, the user's code can reach it only by that."""

    label: str
    read: Read
    name: str | None = None


def is_scalar(value: Any) -> bool:
    """Whether `value` is a number or a string, and no more: a user's subclass has attributes."""
    kind = type(value)
    return kind in _SCALARS or (isinstance(value, _SCALARS) and is_library_code(kind))


class Reads:
    """What the code found so far can read: `keys` has each name, and what is looked up in it."""

    def __init__(self, log: CallLog) -> None:
        self.keys: dict[str, set[Any]] = {}
        self.exposes_all, self._exposed = log.exposes_all, set(map(id, log.exposed))
        self._ran, self._modules = log.ran, list[Any]()
        self._compares = any(map(bytecode.compares_or_prints, log.ran))
        self._add((*_ALWAYS_READ, *log.names))

    def progress(self) -> tuple[int, bool]:
        return sum(map(len, self.keys.values())), self.exposes_all

    def uses_of(self, names: Iterable[str | None]) -> set[Any]:
        """How a value that goes by these `names` is used, in the terms of `names_read`."""
        return set[Any]().union(*(self.keys.get(name or "", {UNKNOWN}) for name in names))

    def expose_if_compared(self, value: Any, names: Iterable[str | None]) -> None:
        """Python's own `==` and `repr`, as of a `SimpleNamespace`, read every attribute."""
        if self._compares and _is_pythons("__eq__", value):
            has_methods = not is_library_code(type(value))  # which see it as `self`
            if has_methods or self.uses_of(names) != {ATTRIBUTE}:
                self._exposed.add(id(value))

    def parts_of(self, value: Any) -> Iterator[Part]:
        """All but the items of a dict, list or tuple. Code adds what it reads."""
        if type(value) in weakref.ProxyTypes:
            yield Part("", lambda proxy: proxy.__repr__.__self__)
        elif isinstance(value, weakref.ref):
            yield Part("", lambda reference: reference())
        elif isinstance(value, Model | Parameters):
            yield Part("", operator.attrgetter("_replaced"))
            for name in value._exposed.tensors if isinstance(value, Model) else ():
                if name in self.keys or self._is_exposed(value):
                    yield Part(f".{name}", operator.attrgetter(name))
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self._add(re.findall(r"\w+", repr(value)))
        elif isinstance(value, _WRAPPERS):
            for name in ("__self__", "__func__", "func", "args", "keywords", "fget"):
                yield Part(f".{name}", functools.partial(_attribute, name))
        else:
            self.exposes_all |= any(value is function for function in REFLECTIVE.values())
            if isinstance(value, types.FunctionType | Ran):
                yield from self._parts_of_code(value)
            yield from _contents_of(value)
            yield from self._relatives_of(value)
            yield from self._attributes_of(value)

    def absences_of(self, value: Any) -> Read | None:
        """A reader that tells whether `value` still lacks the attributes that it lacks now."""
        if type(value) in _FOLLOWED_OTHERWISE or is_library_code(value):
            return None
        classes, is_exposed = _users_classes(value), self._is_exposed(value)
        present = set(_own_attributes(value)).union(*classes)
        missing = {name for name in self.keys if _stored(name, value) is MISSING}
        test = present.issuperset if is_exposed else missing.isdisjoint
        if isinstance(value, types.FunctionType):  # the commonest kind, so worth a quicker test
            return lambda function: test(function.__dict__)
        return lambda owner: test(_own_attributes(owner)) and all(map(test, classes))

    def _add(self, names: Iterable[str]) -> None:
        for name in names:
            self.keys.setdefault(name, set()).add(UNKNOWN)

    def _is_exposed(self, value: Any) -> bool:
        is_ours = type(value).__module__.startswith("torchrbd.api")  # its state is not the user's
        return (self.exposes_all or id(value) in self._exposed) and not is_ours

    def _relatives_of(self, value: Any) -> Iterator[Part]:
        """What Python or TorchScript reads of an object on behalf of the user's code."""
        kind = value if isinstance(value, type) else type(value)
        if "__match_args__" in self.keys:
            self._add(getattr(kind, "__match_args__", ()))
        for depth, base in enumerate(kind.__mro__ if "super" in self.keys else ()):
            if depth and not is_library_code(base):
                yield Part(f".<{base.__name__}>", lambda _, base=base: base)  # type: ignore[misc]
        if "__subclasses__" in self.keys and kind is value and not is_library_code(value):
            yield Part(".__subclasses__()", type.__subclasses__)
        if isinstance(value, torch.jit.ScriptModule) and hasattr(value, "forward"):
            for name in set(re.findall(r'\bself(?:\.|, ")(\w+)', value.code)):
                yield Part(f".<{name}>", functools.partial(_attribute, name))

    def _attributes_of(self, value: Any) -> Iterator[Part]:
        is_ours, is_module = is_library_code(value), isinstance(value, torch.nn.Module)
        if type(value) in _WITHOUT_ATTRIBUTES or (is_ours and not inspect.ismodule(value)):
            return
        whole = set(torch_internals.module_state() if is_module else ())
        if self._is_exposed(value) and not is_ours:
            every = set(_own_attributes(value)).union(*_users_classes(value))
            whole |= {name for name in every if isinstance(name, str) and name[:2] != "__"}
        named = set(self.keys)
        if isinstance(value, Tensor | types.FunctionType):
            named.intersection_update(_own_attributes(value))
        for name in sorted(whole | named):
            part = _stored(name, value)
            is_there = _is_slot(name, value) if part is MISSING else not _is_builtin_member(part)
            # Of a library's own module, only settings such as numbers are the user's to change.
            if is_there and (not is_ours or isinstance(part, _SCALARS)):
                read = functools.partial(_stored, name)
                yield Part(f".{name}", read, None if name in whole else name)
        self._modules += [value] * is_module  # the first one stands for the hooks of all
        is_first = is_module and value is self._modules[0]
        for name in torch_internals.GLOBAL_MODULE_HOOKS if is_first else ():
            yield Part(f".{name}", functools.partial(_entry, vars(torch.nn.modules.module), name))

    def _parts_of_code(self, function: types.FunctionType | Ran) -> Iterator[Part]:
        code, is_theirs = function.__code__, not is_library_code(function)
        for name in vars(function).keys() & {"__wrapped__", "registry"}:  # of `singledispatch`
            yield Part(f".{name}", operator.attrgetter(name))
        if is_theirs and self._ran and code not in self._ran:  # so nothing that it reads mattered
            return
        reads = list(names_read(code)) if is_theirs or code.co_name == "forward" else []
        for name, key in reads:
            self.keys.setdefault(name, set()).add(key)
        if not is_theirs:
            return
        names, namespace = {name for name, _ in reads}, function.__globals__
        if takes_any := not names.isdisjoint(("globals", "eval")):
            names |= {name for name in namespace if name[:2] != "__"}
        for name in sorted(names & namespace.keys() - {*code.co_freevars}):
            read = functools.partial(_global, name)
            yield Part(f".{name}", read, None if takes_any else name)
        for name in _imports_of(code, namespace.get("__package__") or ""):
            yield Part(f".<{name}>", functools.partial(_entry, sys.modules, name))
        if isinstance(function, types.FunctionType):
            for place, name in enumerate(code.co_freevars):
                yield Part(f".{name}", functools.partial(_cell, place), name)
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                yield Part(f".{name}", operator.attrgetter(name))


def _imports_of(code: types.CodeType, package: str) -> set[str]:
    """The loaded modules that some code may import, by absolute or by relative names."""
    is_by_text = not {"__import__", "modules"}.isdisjoint(code.co_names)
    kinds = ("IMPORT_NAME", "LOAD_CONST") if is_by_text else ("IMPORT_NAME",)
    names = {x.argument for x in steps_of(code) if x.op in kinds and isinstance(x.argument, str)}
    parents = [package.rsplit(".", up)[0] for up in range(package.count(".") + 1)]
    relative = {f"{parent}.{name}".strip(".") for parent in parents for name in names}
    return (names | relative | {name.partition(".")[0] for name in names}) & sys.modules.keys()


def _users_classes(value: Any) -> list[Collection[str]]:
    kinds = (value if isinstance(value, type) else type(value)).__mro__
    return [vars(kind).keys() for kind in kinds if not is_library_code(kind)]


def _own_attributes(owner: Any) -> Mapping[str, Any]:
    kind = threading.local if isinstance(owner, threading.local) else object
    try:
        attributes: Mapping[str, Any] = kind.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    return attributes


def _is_slot(name: str, owner: Any) -> bool:
    return isinstance(inspect.getattr_static(owner, name, None), types.MemberDescriptorType)


def _contents_of(value: Any) -> Iterator[Part]:
    """What a container holds. Python's own code reads it, so no name in the user's leads there."""
    if isinstance(value, dict | list | tuple | deque):
        if isinstance(value, dict) and not all(map(is_scalar, value)):
            yield Part(".keys()", list)
    elif isinstance(value, bytearray | memoryview | array.array):
        yield Part("", bytes)
    elif isinstance(value, np.ndarray):
        if value.dtype == object:
            yield Part("", np.ndarray.tolist)
    elif isinstance(value, Collection) and _is_pythons("__iter__", value):
        yield Part("", _plain_copy)
    elif isinstance(value, ContextVar):
        yield Part("", operator.methodcaller("get", MISSING))
    elif isinstance(value, types.BuiltinMethodType):  # such as `gains.get`
        yield Part("", functools.partial(_attribute, "__self__"))
    elif type(value) is _CACHE and (keys := list(_entries_of(value))):
        # An entry that is added later cannot be one that the trace has read.
        yield Part(CACHED, functools.partial(_cached, keys))


def _is_pythons(method: str, value: Any) -> bool:
    """Whether a class of the standard library, other than `object`, gives `value` a method."""
    owners = (kind for kind in type(value).__mro__[:-1] if method in vars(kind))
    return is_python_code(next(owners, None))


def _entries_of(cache: Any) -> dict[Any, Any]:
    """What an `lru_cache` holds, which it shows only to the garbage collector."""
    parts = gc.get_referents(cache)
    *_, entries = (x for x in parts if type(x) is dict and x is not vars(cache))
    if cache.cache_info().maxsize is None:
        return entries
    # After its type, a bounded one lists a key, a result and a link's type for each entry.
    links = parts[1 : 1 + 3 * len(entries)]
    return dict(zip(links[::3], links[1::3], strict=False))


def _cached(keys: list[Any], cache: Any) -> list[Any]:
    entries = _entries_of(cache)
    return [entries.get(key, MISSING) for key in keys]


def _plain_copy(container: Collection[Any]) -> Any:
    try:
        return dict(container) if isinstance(container, Mapping) else list(container)
    except Exception:  # such as a setting that does not interpolate, which the function avoids
        return MISSING


def _is_builtin_member(value: Any) -> bool:
    return isinstance(
        value, types.GetSetDescriptorType | types.MethodDescriptorType | types.WrapperDescriptorType
    )


def _stored(name: str, owner: Any) -> Any:
    """An attribute as it is stored, without running a property."""
    attributes = _own_attributes(owner)
    if name == "__dict__" and isinstance(attributes, dict) and attributes:
        return attributes
    if (value := attributes.get(name, MISSING)) is MISSING:
        value = inspect.getattr_static(owner, name, MISSING)
    return getattr(owner, name, MISSING) if isinstance(value, types.MemberDescriptorType) else value


def _entry(table: Mapping[str, Any], name: str, _: object) -> Any:
    return table.get(name)


def _attribute(name: str, owner: Any) -> Any:
    return getattr(owner, name, None)


def _global(name: str, function: types.FunctionType | Ran) -> Any:
    return function.__globals__.get(name, MISSING)


def _cell(place: int, function: Any) -> Any:
    try:
        return function.__closure__[place].cell_contents
    except ValueError:
        return MISSING
