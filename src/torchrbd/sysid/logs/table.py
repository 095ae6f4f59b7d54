"""Read the numbers of a log from a CSV file, as people and spreadsheets save them."""

import csv
import difflib
import itertools
import math
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import LogFileError, quoted, require
from torchrbd.io.markup import is_web_page
from torchrbd.io.source import BYTE_ORDER_MARKS, encoding_of
from torchrbd.sysid.logs.columns import TIME, Column, Headings
from torchrbd.sysid.parameters import Floats

MAX_CELLS = 200_000_000
MAX_LINE = 2**20
MAX_TITLE_ROWS = 100
_DELIMITERS = ",;\t| "
_ROWS_AT_ONCE = 4096
_ABSENT = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:([ ',.\u00a0\u202f])\d{3})(?:\1\d{3})*(?!\1)[.,]\d+")
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")


class Table(NamedTuple):
    """`numbers (rows, columns)`, NaN where a cell is empty, and the row of the file of each."""

    columns: dict[str, Column]
    numbers: Floats
    rows: NDArray[np.int64]


def read_table(path: Path, headings: Headings, required: list[str], notes: list[str]) -> Table:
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
        start, delimiter, cells = _header(path, top, headings)
        columns = _columns(f"{path}, row {start + 1}", cells, headings, required)
        body = _split(itertools.chain(top[start + 1 :], lines), delimiter)
        parser = _Parser(path, columns, cells, notes)
        try:
            return parser.table(enumerate(body, start + 2))
        except csv.Error as error:
            raise LogFileError(f"{path}, after row {parser.row}: {error}.") from None


def _lines(path: Path, lines: Iterable[str]) -> Iterator[str]:
    for row, line in enumerate(lines, 1):
        if len(line) == MAX_LINE:
            raise LogFileError(f"{path}, row {row}: longer than {MAX_LINE:,} characters.")
        yield line.lstrip(BYTE_ORDER_MARKS).strip("\ufeff\0\x1a\n")


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    tidy = map(str.strip, lines) if delimiter == " " else lines
    return csv.reader(tidy, delimiter=delimiter, skipinitialspace=True)


def _header(path: Path, top: list[str], headings: Headings) -> tuple[int, str, list[str]]:
    """The row, and the way to split it, that name the most columns."""
    candidates = [
        (row, delimiter, next(_split([line[:100_000].lstrip("#% ")], delimiter)))
        for row, line in enumerate(top)
        for delimiter in _DELIMITERS
        if line.strip()
    ]
    if not candidates:
        raise LogFileError(f"{path} is empty.")
    return max(
        candidates, key=lambda found: (len(headings.match(found[2])), -found[0], len(found[2]))
    )


def _columns(
    where: str, cells: list[str], headings: Headings, required: list[str]
) -> dict[str, Column]:
    found = headings.match(cells)
    if missing := [r for r in dict.fromkeys([*headings.chosen, *required]) if r not in found]:
        names = [headings.chosen.get(role, role) for role in missing]
        known = [cell.strip()[:80] for cell in cells if cell.strip()]
        taken = {column.heading for options in found.values() for column in options}
        unknown = [heading for heading in known if heading not in taken]
        nearest = difflib.get_close_matches(names[0], unknown, n=len(unknown) + 1, cutoff=0)
        hint = f" Headings that were not recognised: {quoted(nearest)}." if nearest else ""
        raise LogFileError(
            f"{where}: there is no column for {quoted(names)}.{hint} Name one "
            f"with --column {missing[0]}=HEADING, or hold a joint that was not logged "
            "with --lock JOINT=POSITION."
        )
    columns: dict[str, Column] = {}
    for role, options in found.items():
        exact = [column for column in options if column.heading == role] or options
        if len(exact) > 1 or exact[0] in columns.values():
            raise LogFileError(
                f"{where}: it is unclear whether {quoted(c.heading for c in exact)} holds {role}. "
                f"Give each column its own heading, or choose with --column {role}=HEADING."
            )
        columns[role] = exact[0]
    return columns


class _Parser:
    def __init__(
        self, path: Path, columns: dict[str, Column], header: list[str], notes: list[str]
    ) -> None:
        self._path, self._columns, self._header, self._notes = path, columns, header, notes
        self._places = [column.place for column in columns.values()]
        self._marks: dict[str, tuple[int, str]] = {}
        """Where each decimal mark was first seen."""
        self.row = 0

    def table(self, body: Iterable[tuple[int, list[str]]]) -> Table:
        records, numbers, rows, cells = self._records(body), [], [], 0
        while batch := list(itertools.islice(records, _ROWS_AT_ONCE)):
            numbers.append(self._numbers(batch))
            rows.append(np.array([row for row, _ in batch]))
            if (cells := cells + numbers[-1].size) > MAX_CELLS:
                raise LogFileError(f"{self._path}: more than the limit of {MAX_CELLS:,} numbers.")
        if not numbers:
            raise LogFileError(f"{self._path}: there are no samples below the headings.")
        return Table(self._columns, np.concatenate(numbers), np.concatenate(rows))

    def _records(self, body: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
        width = max(place for place, cell in enumerate(self._header) if cell.strip()) + 1
        first, short = True, None
        for self.row, cells in body:
            if not any(map(str.strip, cells)) or cells[0].startswith("#") or cells == self._header:
                continue
            problem = f"{self._path}, row {self.row}: {len(cells)} cells under {width} headings."
            if short:
                raise LogFileError(short)
            if len(cells) < width:
                short = problem
                continue
            if any(map(str.strip, cells[len(self._header) :])):
                raise LogFileError(f"{problem} Decimal commas need quotes or another separator.")
            picked = [cells[place] for place in self._places]
            if first and not any(re.match(r"\W*\d", cell) for cell in picked):
                self._columns = {
                    role: column._replace(unit=column.unit or unit.strip())
                    for (role, column), unit in zip(self._columns.items(), picked, strict=True)
                }
            else:
                yield self.row, picked
            first = False
        if short:
            self._notes.append(f"{short} This last row is left out.")

    def _numbers(self, batch: list[tuple[int, list[str]]]) -> Floats:
        cells = [cell for _, picked in batch for cell in picked]
        text = "".join(cells)
        marks = {mark for mark in ".," if mark in text}
        # Most batches are plain. The first, and any that is not, goes cell by cell.
        if marks <= self._marks.keys() and "_" not in text and text.isascii():
            try:
                plain = [cell.replace(",", ".") for cell in cells] if "," in marks else cells
                numbers = np.array(list(map(float, plain))).reshape(len(batch), -1)
                if not np.isinf(numbers).any():
                    return numbers
            except ValueError:
                pass
        rows = (map(partial(self._cell, row), self._columns, own) for row, own in batch)
        return np.array(list(map(list, rows)))

    def _cell(self, row: int, role: str, cell: str) -> float:
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        if text.casefold() in _ABSENT:
            return math.nan
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        number = text.replace(",", ".")
        if _NUMBER.fullmatch(number) and math.isfinite(float(number)):
            for mark, other in (".,", ",."):
                if mark in text:
                    self._marks.setdefault(mark, (row, text))
                    if other in self._marks:
                        before, example = self._marks[other]
                        raise self._error(
                            row, role, f"{text!r} has another decimal mark than {example!r} in "
                            f"row {before}. Use one mark, and none for thousands."
                        )  # fmt: skip
            return float(number)
        if role == TIME:
            try:
                moment = _read_date(f"2000-01-01 {text}" if text[2:3] == ":" else text)
                return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
            except ValueError:
                pass
        raise self._error(row, role, f"expected a number, not {cell[:80]!r}.")

    def _error(self, row: int, role: str, message: str) -> LogFileError:
        heading = self._columns[role].heading
        return LogFileError(f"{self._path}, row {row}, column {heading!r}: {message}")


def _read_date(text: str) -> datetime:
    if sys.version_info >= (3, 11):
        return datetime.fromisoformat(text)
    # Python 3.10 reads only what it writes itself: no "Z", and no nanoseconds.
    moment: datetime = require("dateutil.parser", "sysid", "Reading dates").isoparse(text)
    return moment
