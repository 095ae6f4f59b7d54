"""Find what a source names, and decode it to text."""

import codecs
import itertools
import math
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Protocol

from charset_normalizer import from_bytes, utils

from torchrbd import robots
from torchrbd.errors import ArgumentTypeError, RobotFileError, quoted, suggest
from torchrbd.io.markup import is_web_page


class MujocoObject(Protocol):
    """A `mujoco.MjModel` or a `mujoco.MjSpec`. MuJoCo is optional, so neither can be named."""

    @property
    def nuserdata(self) -> int: ...


RobotSource = str | bytes | os.PathLike[str] | ModuleType | MujocoObject

MAX_BYTES = 32 * 2**20
# The mark, and what it reads as where other bytes of the file are not UTF-8.
BYTE_ORDER_MARKS = "\ufeff\xef\xbb\xbf"

_TEXT_LABEL = "the XML text"
_MOST_NEIGHBOURS = 1000
_SUFFIXES = (".urdf", ".xacro", ".xml", ".mjcf")
# Among all code pages, a few accents would be taken for another script's letters.
_ENCODINGS = (
    *("ascii", "utf_8", "cp1252", "latin_1"),
    *("utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"),
)
_ARCHIVE_MARKS = (b"PK\x03\x04", b"\x1f\x8b")


@dataclass(frozen=True)
class Document:
    """A source's `text`, what messages call it, and its file if it has one."""

    text: str
    label: str
    path: Path | None = None


def fetch(source: RobotSource) -> Document:
    """The text of a path, of XML given as text or bytes, or of a built-in robot."""
    if isinstance(source, bytes):
        return as_document(source, _TEXT_LABEL)
    if isinstance(source, str):
        if source in robots.NAMES:
            return _from_file(robots.path(source))
        if _is_content(source):
            return as_document(source, _TEXT_LABEL)
    elif not isinstance(source, os.PathLike):
        raise ArgumentTypeError(
            "source must be a path, XML text, a built-in robot's name, a mujoco.MjModel or a "
            f"robot_descriptions module, not {type(source).__name__}."
        )
    return _from_file(Path(os.fsdecode(source)))


def _is_content(source: str) -> bool:
    return "<" in source or "\n" in source.strip() or not source.strip("\ufeff \t\r\n")


def _from_file(path: Path) -> Document:
    try:
        path = path.expanduser()
        mode = path.stat().st_mode
        # Opening a pipe or a device could block for ever.
        if stat.S_ISREG(mode):
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise RobotFileError(
            f"{path}: no such file.{_neighbours(path.parent, path.name)} "
            f"The built-in robots are {quoted(robots.NAMES)}."
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RobotFileError(f"{str(path)[:500]}: cannot be read: {reason}.") from None
    if stat.S_ISDIR(mode):
        raise RobotFileError(f"{path}: expected a file, not a directory.{_neighbours(path, '')}")
    if not stat.S_ISREG(mode):
        raise RobotFileError(f"{path}: expected a regular file, not a device or a pipe.")
    return as_document(content, str(path), path)


def _neighbours(folder: Path, name: str) -> str:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in itertools.islice(entries, _MOST_NEIGHBOURS)]
    except OSError:
        return ""
    found = sorted(each for each in names if each.lower().endswith(_SUFFIXES))
    return f" That folder has robot files. {suggest(name, found)}" if found else ""


def as_document(content: str | bytes, label: str, path: Path | None = None) -> Document:
    """`content` decoded, once it is known to be neither too large nor plainly something else."""
    if len(content) > MAX_BYTES:
        raise RobotFileError(f"{label}: larger than the size limit of {MAX_BYTES >> 20} MiB.")
    if isinstance(content, bytes):
        if content.startswith(_ARCHIVE_MARKS):
            raise RobotFileError(f"{label}: this is a compressed archive, not XML. Unpack it.")
        content = content.decode(encoding_of(content))
    # Some editors pad a file with NULs or end it with Ctrl-Z.
    text = content.lstrip(BYTE_ORDER_MARKS).rstrip("\0\x1a \t\r\n")
    if not text:
        raise RobotFileError(f"{label} is empty.")
    if text.lstrip().startswith("version https://git-lfs"):
        raise RobotFileError(
            f"{label}: this is a Git LFS pointer, not the robot. Run `git lfs pull` to fetch it."
        )
    if is_web_page(text):
        raise RobotFileError(f"{label}: this is a saved web page. Download the raw file instead.")
    return Document(text, label, path)


def encoding_of(content: bytes) -> str:
    """The encoding of `content`: Unicode, the one that it declares, or Windows-1252."""
    candidates = [utils.any_specified_encoding(content) or "utf_8", *_ENCODINGS]
    match = from_bytes(content, cp_isolation=candidates, threshold=math.inf).best()
    assert match is not None  # Latin-1 decodes any bytes
    return match.encoding


def decoded_for_editing(content: bytes) -> tuple[str, str]:
    """The whole text of `content`, and the encoding in which to write it back."""
    encoding = encoding_of(content)
    if content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        encoding += "_be"  # or Python would write it back little-endian
    return content.decode(encoding), encoding
