"""The numbers of a sheet's columns, by role."""

import difflib
import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import LogFileError, quoted
from torchrbd.sysid.logs.cells import Cells
from torchrbd.sysid.logs.columns import TIME, Column, Headings
from torchrbd.sysid.logs.sheet import Rows, Sheet
from torchrbd.sysid.parameters import Floats

MAX_CELLS = 200_000_000
ROWS_AT_ONCE = 4096


class Table(NamedTuple):
    """`numbers (rows, columns)`, NaN where a cell is empty, and the row of the file of each.

    `unread` are the headings without a role, and `row_name` is what the file calls a row.
    """

    label: str
    columns: dict[str, Column]
    numbers: Floats
    rows: NDArray[np.int64]
    unread: tuple[str, ...] = ()
    row_name: str = "row"

    def column(self, role: str) -> Floats:
        return self.numbers[:, list(self.columns).index(role)]

    def only(self, rows: Any) -> "Table":
        return self._replace(numbers=self.numbers[rows], rows=self.rows[rows])

    def without(self, roles: list[str]) -> "Table":
        kept = {role: column for role, column in self.columns.items() if role not in roles}
        places = [role in kept for role in self.columns]
        return self._replace(columns=kept, numbers=self.numbers[:, places]) if roles else self

    def where(self, role: str | None, sample: int | None = None) -> str:
        """The file, and as far as given the row of a `sample` and the column, for a message."""
        row = "" if sample is None else f", {self.row_name} {self.rows[sample]}"
        return self.label + row + (f", column {self.columns[role].heading!r}" if role else "")


def check_size(label: str, count: int) -> None:
    if count > MAX_CELLS:
        raise LogFileError(f"{label}: more than the limit of {MAX_CELLS:,} numbers.")


def unrecognised(unread: list[str], wanted: str) -> str:
    """A sentence that lists the `unread` headings, with those most like `wanted` first."""
    nearest = difflib.get_close_matches(wanted, unread, n=len(unread) + 1, cutoff=0)
    return f" Headings that were not recognised: {quoted(nearest)}." if nearest else ""


def named_columns(sheet: Sheet, headings: Headings) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for role, options in headings.match(sheet.header).items():
        exact = [column for column in options if column.heading == role] or options
        if len(exact) > 1 or exact[0] in columns.values():
            raise LogFileError(
                f"{sheet.path}, row {sheet.start}: it is unclear whether "
                f"{quoted(c.heading for c in exact)} holds {role}. Give each column its own "
                f"heading, or choose with --column {role}=HEADING."
            )
        columns[role] = exact[0]
    return columns


def numbered_columns(sheet: Sheet, layout: Mapping[str, int]) -> dict[str, Column]:
    """`layout` counts from 1."""
    if (last := max(layout.values())) > len(sheet.header):
        raise LogFileError(
            f"{sheet.path}, row {sheet.start}: --layout names column {last}, and there are only "
            f"{len(sheet.header)}."
        )
    return {role: Column(number - 1, str(number), "") for role, number in layout.items()}


def read_table(sheet: Sheet, columns: dict[str, Column], notes: list[str]) -> Table:
    label, columns, cells = str(sheet.path), dict(columns), Cells(sheet.path)
    records, numbers, rows = _records(sheet, columns, notes), [], []
    headings = [column.heading for column in columns.values()]
    clock = list(columns).index(TIME) if TIME in columns else None
    while batch := list(itertools.islice(records, ROWS_AT_ONCE)):
        numbers.append(cells.numbers(batch, headings, clock))
        rows += [row for row, _ in batch]
        check_size(label, len(rows) * len(columns))
    if not numbers:
        raise LogFileError(f"{label}: there are no samples below the headings.")
    taken = {column.place for column in columns.values()}
    others = (x.strip()[:80] for k, x in enumerate(sheet.header) if k not in taken and x.strip())
    unread = tuple(others) if sheet.has_headings else ()
    return Table(label, columns, np.concatenate(numbers), np.array(rows), unread)


def _records(sheet: Sheet, columns: dict[str, Column], notes: list[str]) -> Rows:
    """The cells of the `columns`. A row of units is put into those."""
    width = max(place for place, cell in enumerate(sheet.header) if cell.strip()) + 1
    places, first, short = [column.place for column in columns.values()], True, None
    width = max(width, *(place + 1 for place in places))
    expected = f"under {width} headings" if sheet.has_headings else f"after rows of {width}"
    for row, cells in sheet.rows:
        if short:
            raise LogFileError(short)
        if len(cells) < width or any(map(str.strip, cells[len(sheet.header) :])):
            short = f"{sheet.path}, row {row}: {len(cells)} cells {expected}."
            if len(cells) < width:
                continue
            raise LogFileError(f"{short} Decimal commas need quotes or another separator.")
        picked = [cells[place] for place in places]
        if first and not any(re.match(r"\W*\d|#", cell) for cell in picked):
            for (role, column), unit in zip(list(columns.items()), picked, strict=True):
                columns[role] = column._replace(unit=column.unit or unit.strip())
        else:
            yield row, picked
        first = False
    if short:
        notes.append(f"{short} This last row is left out.")
