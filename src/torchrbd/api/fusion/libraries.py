"""Which code belongs to a library, whose own state a fused function is taken not to depend on.

The name alone does not tell: a user's `signal.py` or `trace.py` hides Python's.
"""

import inspect
import sys
import types
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

# The last two run when a trace builds a kernel. Watching them would cost milliseconds per call.
_DEPENDENCIES = frozenset({"torchrbd", "torch", "numpy", "llvmlite", "platformdirs"})
_PYTHON = Path(inspect.__file__).resolve().parent


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals are those of Python itself or of what torchrbd is built on."""
    package = _package(namespace)
    return package in _DEPENDENCIES or package.startswith("namedtuple_") or _is_python(namespace)


def is_library_code(value: Any) -> bool:
    """Whether `value` is a library's module, function or class."""
    return is_library(_namespace_of(value))


def is_python_code(value: Any) -> bool:
    """Whether `value` is a module, function or class of the standard library."""
    return _is_python(_namespace_of(value))


def _namespace_of(value: Any) -> Mapping[str, Any]:
    if isinstance(value, types.ModuleType):
        return vars(value)
    if isinstance(value, types.FunctionType):  # `functools.wraps` rewrites `__module__`
        return value.__globals__
    if not inspect.isroutine(value) and not isinstance(value, type):
        return {}
    name = getattr(value, "__module__", None) or "builtins"
    return getattr(sys.modules.get(name), "__dict__", {"__name__": name})


def _package(namespace: Mapping[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _is_python(namespace: Mapping[str, Any]) -> bool:
    return _package(namespace) in sys.stdlib_module_names and _is_pythons_file(
        str(namespace.get("__file__"))
    )


@cache
def _is_pythons_file(file: str) -> bool:
    """A module without Python source is built in, or is one of its extensions."""
    return not file.endswith(".py") or Path(file).resolve().is_relative_to(_PYTHON)
