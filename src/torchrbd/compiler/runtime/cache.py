"""A per-user disk cache of compiled code. Losing it, or any entry, costs only time."""

import contextlib
import hashlib
import os
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MAX_BYTES = 256 * 2**20
_SUFFIX = ".kernel"
_ABANDONED_AFTER_SECONDS = 3600


def source_digest(folder: Path) -> str:
    """A digest of the Python source below `folder`."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# At import, so that it describes the code that runs even if the files are upgraded meanwhile.
_COMPILER_SOURCE = source_digest(Path(__file__).parents[1])


def folder() -> Path:
    """`TORCHRBD_CACHE_DIR`, or the system's place for a user's caches."""
    if chosen := os.environ.get("TORCHRBD_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs  # here, so that the GPU tests run on a machine without it

    return platformdirs.user_cache_path("torchrbd")


def cached(key: object, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from disk if this compiler has built `key` before."""
    name = hashlib.sha256(repr((key, _COMPILER_SOURCE)).encode()).hexdigest() + _SUFFIX
    with contextlib.suppress(OSError, RuntimeError):
        if (content := _read(folder() / name)) is not None:
            return content
    content = build()
    with contextlib.suppress(OSError, RuntimeError):
        _write(folder() / name, content)
        _trim(folder())
    return content


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    with path.open("rb") as file:
        # An entry is machine code, so one that another user could have written is not run.
        status = os.fstat(file.fileno())
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH):
            return None
        checksum, content = file.read(32), file.read()
    if checksum != _checksum(path, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(suffix=f"{_SUFFIX}.partial", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(_checksum(path, content) + content)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _trim(directory: Path) -> None:
    """Remove abandoned writes, then the entries least recently used, down to `MAX_BYTES`."""
    entries = []
    for entry in os.scandir(directory):
        with contextlib.suppress(OSError):
            status = entry.stat()
            if entry.name.endswith(_SUFFIX):
                entries.append((status.st_mtime, status.st_size, entry.path))
            elif (
                entry.name.endswith(f"{_SUFFIX}.partial")
                and time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS
            ):
                Path(entry.path).unlink()
    excess = sum(size for _, size, _ in entries) - MAX_BYTES
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess -= size
