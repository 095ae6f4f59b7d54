"""The exceptions and warnings of torchrbd."""

import difflib
import importlib
import inspect
import warnings
from collections.abc import Collection, Iterable
from typing import Any

_MOST_NAMES_LISTED = 8


class Error(Exception):
    """The base of every error that torchrbd raises."""


class RobotFileError(Error, ValueError):
    """A robot's file cannot be read, or does not describe a robot."""


class LogFileError(Error, ValueError):
    """A recording cannot be read, or does not suit its robot."""


class ArgumentError(Error, ValueError):
    """An argument has the wrong shape, device or value."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument has the wrong type or dtype."""


class SingularModelError(Error, ValueError):
    """A joint moves no inertia, so forward dynamics has no answer."""


class NotModelledError(Error, ValueError):
    """A function needs a part of a robot's file that is not modelled, such as a muscle."""


class TraceError(Error, TypeError):
    """A function does something that a kernel cannot."""


class BackendError(Error, RuntimeError):
    """The fused backend was demanded where it cannot run."""


class Unavailable(BackendError):
    """A kernel cannot be built or run, or is not to be trusted. The torch backend can stand in."""


class OutOfDeviceMemory(Unavailable):
    """The GPU's driver found no memory this time."""


class MissingExtraError(Error, ImportError):
    """A feature needs an optional package that is not installed."""


class ModelWarning(UserWarning):
    """A robot loaded, but its file holds something doubtful or not modelled."""


class IdentificationWarning(UserWarning):
    """A log was read or fitted, but something about it is doubtful."""


class BackendWarning(UserWarning):
    """A call that would normally be fused runs on the slower torch backend."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep within torchrbd or PyTorch the cause was met."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("torchrbd", "torch"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid names nearest to a wrong one."""
    names = list(valid)
    if not names:
        return "There are none."
    if len(names) <= _MOST_NAMES_LISTED:
        return f"Valid names: {quoted(names)}."
    by_folded = {candidate.casefold(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name[:200].casefold(), by_folded, n=5, cutoff=0)
    return f"The nearest of the {len(names)} valid names: {quoted(by_folded[n] for n in nearest)}."


def check_choice(kind: str, name: object, valid: Collection[str]) -> None:
    if not isinstance(name, str) or name not in valid:
        raise ArgumentError(f"Unknown {kind} {name!r}. {suggest(str(name), valid)}")


def check_shape(name: str, value: Any, *shape: int) -> None:
    """Raise unless a tensor or an array is `(..., *shape)`."""
    if tuple(value.shape[-len(shape) :]) != shape:
        expected = ", ".join(map(str, shape))
        raise ArgumentError(f"{name} has shape {tuple(value.shape)}; expected (..., {expected}).")


def quoted(names: Iterable[str]) -> str:
    """Names for a message: quoted, and cut short where there are many."""
    every = list(names)
    shown = ", ".join(repr(name) for name in every[:_MOST_NAMES_LISTED])
    hidden = len(every) - _MOST_NAMES_LISTED
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def require(package: str, extra: str, purpose: str) -> Any:
    """Import `package`, or say which extra brings it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {package}, which cannot be imported ({error}). "
            f'Install the `{extra}` extra: run `pip install ".[{extra}]"` in torchrbd\'s folder.'
        ) from error
