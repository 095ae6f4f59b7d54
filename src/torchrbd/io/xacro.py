"""Expand xacro with `xacrodoc`. This runs the Python expressions in the file."""

import copy
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from torchrbd.errors import ArgumentTypeError, RobotFileError, quoted, require, suggest
from torchrbd.io import markup
from torchrbd.io.source import Document, as_document

# xacro keeps its arguments and its stack of files in globals.
_EXPANDING = threading.Lock()
_FINDING_PACKAGES = (
    " Only a package that holds the file is found unaided. For another, add its workspace to "
    "ROS_PACKAGE_PATH, or call xacrodoc.packages.look_in([folder]). package_dirs and --package-dir "
    "serve too, but rbd.load has neither."
)
_FOLDERS: ContextVar[tuple[str, ...]] = ContextVar("folders", default=())


@contextmanager
def finding_in(folders: Iterable[Path]) -> Iterator[None]:
    """Let `$(find)` look in `folders` too, for whatever this thread loads meanwhile."""
    token = _FOLDERS.set(tuple(map(str, folders)))
    try:
        yield
    finally:
        _FOLDERS.reset(token)


def is_named_xacro(document: Document) -> bool:
    return document.path is not None and document.path.suffix.lower() == ".xacro"


def expand(
    document: Document, arguments: Mapping[str, Any], packages: Mapping[str, str], notes: list[str]
) -> Document:
    """The document with its macros expanded. `packages` maps names to folders for `$(find)`."""
    given = _Arguments({name: _spelt(name, value) for name, value in arguments.items()})
    xacrodoc = require("xacrodoc", "xacro", f"{document.label}: expanding xacro")
    with _EXPANDING, _rooted_at(xacrodoc, document.path, packages):
        try:
            text = markup.without_asides(document.text)
            expanded = xacrodoc.XacroDoc.from_string(text, given, resolve_packages=False)
        except Exception as error:  # an expression can raise anything
            reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            hint = " Pass it in xacro_args." if "substitution argument" in reason else ""
            if missing := re.findall(r"Package not found: (\S+)", reason):
                reason, hint = f"the package {missing[-1]!r} was not found", _FINDING_PACKAGES
            raise RobotFileError(
                f"{document.label}: xacro cannot expand it: {reason}.{hint}"
            ) from error
    if unused := [name for name in arguments if name not in given.asked]:
        hint = suggest(unused[0], sorted(given.asked))
        notes.append(f"The xacro_args {quoted(unused)} are no arguments of the file. {hint}")
    label = f"{document.label} (expanded)"
    return as_document(expanded.dom.toprettyxml(indent="  "), label, document.path)


class _Arguments(dict[str, str]):
    """Notes the names that xacro asks for, since it passes over a misspelt one in silence."""

    def __init__(self, values: dict[str, str]) -> None:
        super().__init__(values)
        self.asked: set[str] = set()

    def __contains__(self, name: object) -> bool:
        self.asked.add(str(name))
        return super().__contains__(name)

    def __getitem__(self, name: str) -> str:
        self.asked.add(name)
        return super().__getitem__(name)


def _spelt(name: object, value: object) -> str:
    """An argument as it would be typed on xacro's command line."""
    if isinstance(name, str) and isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(name, str) and isinstance(value, str | Real | os.PathLike):
        return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    raise ArgumentTypeError(
        f"xacro_args maps names to strings, numbers, booleans or paths, not {name!r} to {value!r}."
    )


@contextmanager
def _rooted_at(xacrodoc: Any, path: Path | None, packages: Mapping[str, str]) -> Iterator[None]:
    """Find includes and packages from `path`, and forget them afterwards.

    Left alone, xacrodoc includes from the working directory, and remembers each package for
    good, so that a second checkout of it would be given the first one's files.
    """
    xacro, users = xacrodoc.xacrodoc.xacro, xacrodoc.packages._finder
    ours = copy.copy(users)
    # The last finder is the default one, which read ROS_PACKAGE_PATH once, on import.
    ours.finder_funcs = users.finder_funcs[:-1] + type(users)().finder_funcs
    ours.package_cache = dict(users.package_cache)
    ours.update_package_cache(packages)
    if path is not None:
        ours.walk_up_from(path)
    if folders := _FOLDERS.get():
        # Last, so that a file expands as it did for its model, which was loaded without them.
        ours.look_in(folders, priority=len(ours.finder_funcs))
    xacrodoc.packages._finder = ours
    xacro.init_stacks(path and str(path.absolute()))
    try:
        yield
    finally:
        xacrodoc.packages._finder = users
        xacro.init_stacks(None)
