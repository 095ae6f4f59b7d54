"""Split a text file into headings and rows of cells, as people and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from torchrbd.errors import LogFileError
from torchrbd.io.markup import is_web_page
from torchrbd.io.source import BYTE_ORDER_MARKS, encoding_of

MAX_LINE = 2**20
MAX_TITLE_ROWS = 100
_DELIMITERS = ",;\t| "
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")
_FORMULA_ERROR = re.compile(r"#[^\d\s]*(?:0!)?")
_NUMERAL = re.compile(r"\s*[-+\u2212]?[.,]?\d[-+\d.,eE]*\s*")

Rows = Iterator[tuple[int, list[str]]]


class Sheet(NamedTuple):
    """The `header` is in the row `start`, and `rows` follow it, each with its number.

    A file without headings has its first row of numbers as both the header and the first row.
    """

    path: Path
    start: int
    header: list[str]
    rows: Rows

    @property
    def has_headings(self) -> bool:
        return not _is_numeric(self.header)


@contextmanager
def opened(path: Path, recognised: Callable[[list[str]], int] | None) -> Iterator[Sheet]:
    """The header is the row with the most `recognised` cells. With None, there is none to find."""
    if not path.is_file():
        raise LogFileError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}.")
    with path.open("rb") as raw:
        head = raw.read(2**16) + raw.readline(MAX_LINE)
    if head.startswith(_ARCHIVES):
        raise LogFileError(f"{path}: this is a workbook or an archive. Save the log as CSV.")
    head += bytes(-len(head) % 4)  # a line feed of UTF-16 or UTF-32 was cut after one byte
    with path.open(encoding=encoding_of(head), errors="replace") as file:
        lines = _lines(path, iter(lambda: file.readline(MAX_LINE), ""))
        top = list(itertools.islice(lines, MAX_TITLE_ROWS + 1))
        if is_web_page("\n".join(top)):
            raise LogFileError(f"{path}: this is a saved web page. Download the raw file instead.")
        if not any(map(str.strip, top)):
            raise LogFileError(f"{path} is empty.")
        start, delimiter, cells = _header(top, recognised) if recognised else _numbers(path, top)
        first = start + bool(recognised)
        reader = _split(itertools.chain(top[first:], lines), delimiter)
        try:
            yield Sheet(path, start + 1, cells, _filled(enumerate(reader, first + 1), cells))
        except csv.Error as error:
            raise LogFileError(f"{path}, row {first + reader.line_num}: {error}.") from None


def _lines(path: Path, lines: Iterable[str]) -> Iterator[str]:
    for row, line in enumerate(lines, 1):
        if len(line) == MAX_LINE:
            raise LogFileError(f"{path}, row {row}: longer than {MAX_LINE:,} characters.")
        yield line.lstrip(BYTE_ORDER_MARKS).strip("\ufeff\0\x1a\n")


def _split(lines: Iterable[str], delimiter: str) -> Any:
    tidy = map(str.strip, lines) if delimiter == " " else lines
    return csv.reader(tidy, delimiter=delimiter, skipinitialspace=True)


def _readings(top: list[str], prefixes: str) -> list[tuple[int, str, list[str]]]:
    return [
        (row, delimiter, next(_split([line[:100_000].lstrip(prefixes)], delimiter)))
        for row, line in enumerate(top)
        for delimiter in _DELIMITERS
        if line.strip()
    ]


def _header(top: list[str], recognised: Callable[[list[str]], int]) -> tuple[int, str, list[str]]:
    """The row, and the way to split it, that name the most columns."""
    return max(_readings(top, "#% "), key=lambda x: (recognised(x[2]), -x[0], len(x[2])))


def _numbers(path: Path, top: list[str]) -> tuple[int, str, list[str]]:
    """The first row of numbers. Commas separate them only if nothing else does."""
    found = [x for x in _readings(top, " ") if _is_numeric(x[2]) and x[2][0][:1] not in ("#", "%")]
    if not found:
        raise LogFileError(f"{path}: there is no row of numbers among the first {len(top)}.")
    return min(
        found, key=lambda x: (x[0], ";\t|, ".index(x[1]) if ", " in top[x[0]] else x[1] == ",")
    )


def _is_numeric(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return len(filled) > 1 and 2 * sum(bool(_NUMERAL.fullmatch(x)) for x in filled) > len(filled)


def _filled(rows: Iterable[tuple[int, list[str]]], header: list[str]) -> Rows:
    """Without empty rows, comments and repeats of the headings."""
    repeat = None if _is_numeric(header) else header
    for row, cells in rows:
        if not any(map(str.strip, cells)) or cells == repeat:
            continue
        if not cells[0].startswith("#") or _starts_with_an_error(cells, len(header)):
            yield row, cells


def _starts_with_an_error(cells: list[str], width: int) -> bool:
    """Whether a row that looks like a comment is data, with a spreadsheet's `#N/A` or the like."""
    return (
        len(cells) == width > 1
        and all(_FORMULA_ERROR.fullmatch(cell) or cell[:1] != "#" for cell in cells)
        and (cells[0].isupper() or _is_numeric(cells))
    )
