"""Leave out the rows of a table that are incomplete or repeated, and check their order."""

from itertools import compress
from pathlib import Path

import numpy as np

from torchrbd.errors import LogFileError, quoted
from torchrbd.sysid.logs.columns import TIME
from torchrbd.sysid.logs.table import Table
from torchrbd.sysid.samples import MIN_SAMPLES


def usable_rows(path: Path, table: Table, required: list[str], notes: list[str]) -> Table:
    """Complete rows at increasing times. What is left out is added to `notes`."""
    table = _without_empty_columns(path, table, required, notes)
    return _in_order(path, _complete(path, table, notes), notes)


def _without_empty_columns(
    path: Path, table: Table, required: list[str], notes: list[str]
) -> Table:
    """Without the optional columns that would cost most of the rows."""
    absent, needed = np.isnan(table.numbers), np.isin(list(table.columns), required)
    usable = ~absent[:, needed].any(1)
    kept = needed | (absent[usable].sum(0) <= usable.sum() / 2)
    if kept.all():
        return table
    columns = dict(compress(table.columns.items(), kept))
    names = quoted(column.heading for column in compress(table.columns.values(), ~kept))
    notes.append(f"{path}: ignoring {names}, empty in most rows. The positions are used instead.")
    return Table(columns, table.numbers[:, kept], table.rows)


def _complete(path: Path, table: Table, notes: list[str]) -> Table:
    """Without the rows that lack a number."""
    absent = np.isnan(table.numbers)
    kept, first = ~absent.any(1), ""
    if not kept.all():
        row, place = np.argwhere(absent)[0]
        heading = list(table.columns.values())[place].heading
        first = f" The first empty cell is in row {table.rows[row]}, column {heading!r}."
        notes.append(f"{path}: {(~kept).sum():,} incomplete rows are left out.{first}")
        table = Table(table.columns, table.numbers[kept], table.rows[kept])
    if len(table.rows) < MIN_SAMPLES:
        raise LogFileError(
            f"{path}: expected {MIN_SAMPLES} complete rows or more, not {len(table.rows)}.{first}"
        )
    return table


def _in_order(path: Path, table: Table, notes: list[str]) -> Table:
    """With increasing times. A log that runs wholly backwards was sorted that way."""
    place = list(table.columns).index(TIME)
    if (np.diff(table.numbers[:, place]) <= 0).all():
        table = Table(table.columns, table.numbers[::-1], table.rows[::-1])
    steps = np.diff(table.numbers[:, place], prepend=-np.inf)

    def where(found: int) -> str:
        return f"{path}, row {table.rows[found]}, column {table.columns[TIME].heading!r}"

    if (steps < 0).any():
        raise LogFileError(
            f"{where(int(np.argmax(steps < 0)))}: time runs backwards. Sort the rows, or give each "
            "recording later times than the one before."
        )
    repeated = steps == 0
    if not repeated.any():
        return table
    first = where(int(np.argmax(repeated)))
    differing = (np.diff(table.numbers, axis=0) != 0).any(1) & repeated[1:]
    if differing.mean() > 0.1 or (~repeated).sum() < MIN_SAMPLES:
        raise LogFileError(f"{first}: many rows share their time. Save it with more digits.")
    notes.append(f"{first}: this time is repeated. {repeated.sum():,} such rows are left out.")
    return Table(table.columns, table.numbers[~repeated], table.rows[~repeated])
