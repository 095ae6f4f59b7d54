"""Write a file so that it is either whole or untouched."""

import os
import secrets
import shutil
from pathlib import Path

from torchrbd.errors import ArgumentError


def check_destination(path: Path) -> Path:
    """The file that writing to `path` would replace, after links. Raises if there can be none."""
    target = Path(os.path.realpath(path.expanduser()))
    if target.exists() and not target.is_file():
        raise ArgumentError(f"Cannot write {path}: it is a directory, a device or a pipe.")
    if not target.parent.is_dir():
        raise ArgumentError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise ArgumentError(f"Cannot write {path}: the folder {target.parent} is read-only.")
    return target


def write_atomically(path: Path, content: bytes) -> None:
    target = check_destination(path)
    draft = target.with_name(f".torchrbd-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
