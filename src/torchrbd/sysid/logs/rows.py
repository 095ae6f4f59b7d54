"""Leave out the rows and columns of a table that cannot be used, and say so."""

import numpy as np

from torchrbd.errors import LogFileError, quoted
from torchrbd.sysid.logs.columns import TIME, kind_of
from torchrbd.sysid.logs.table import Table
from torchrbd.sysid.samples import MIN_SAMPLES


def usable(table: Table, notes: list[str]) -> Table:
    """Complete rows, at increasing times."""
    table = _without_empty_columns(_without_zero_rows(table, notes), notes)
    return _in_order(_complete(table, notes), notes)


def is_zero(table: Table) -> bool:
    """Whether it has positions, and nothing but zeros."""
    is_signal = [role != TIME for role in table.columns]
    return (
        "q" in map(kind_of, table.columns) and not np.nan_to_num(table.numbers[:, is_signal]).any()
    )


def _without_zero_rows(table: Table, notes: list[str]) -> Table:
    """A second publisher sends zeros. Unlike a rest at zero, they are far from their neighbours."""
    kinds = np.array([*map(kind_of, table.columns)])
    q = np.nan_to_num(table.numbers[:, kinds == "q"])
    zero = ~np.nan_to_num(table.numbers[:, kinds != TIME]).any(1)
    zero &= (table.numbers[:, kinds == "q"] == 0).any(1)
    others = np.flatnonzero(q.any(1))
    if not zero.any() or len(others) < 2:
        return table
    usual = np.quantile(np.abs(np.diff(q[others], axis=0)).max(1), 0.99)
    zero &= np.interp(np.arange(len(q)), others, np.abs(q[others]).max(1)) > 3 * usual
    if not zero.any():
        return table
    notes.append(
        f"{table.where(None, int(zero.argmax()))}: all zeros in the middle of a motion, as from a "
        f"second publisher. {zero.sum():,} such {table.row_name}s are left out."
    )
    return table.only(~zero)


def _without_empty_columns(table: Table, notes: list[str]) -> Table:
    """Without the optional columns that would cost most of the rows."""
    absent, kinds = np.isnan(table.numbers), np.array([*map(kind_of, table.columns)])
    needed = np.isin(kinds, (TIME, "q"))
    # Torques may well be sampled less often than positions.
    is_torque = np.isin(kinds, ("tau", "current"))
    needed |= is_torque & ((~absent).sum(0) >= min(MIN_SAMPLES, len(absent)))
    complete = ~absent[:, needed].any(1)
    kept = needed | (~is_torque & (absent[complete].sum(0) <= complete.sum() / 2))
    if empty := [role for role, is_kept in zip(table.columns, kept, strict=True) if not is_kept]:
        names = quoted(table.columns[role].heading for role in empty)
        notes.append(f"{table.label}: ignoring {names}, empty in most {table.row_name}s.")
    return table.without(empty)


def _complete(table: Table, notes: list[str]) -> Table:
    """Without the rows that lack a number."""
    absent, rows = np.isnan(table.numbers), f"{table.row_name}s"
    kept, first = ~absent.any(1), ""
    if not kept.all():
        row, place = np.argwhere(absent)[0]
        cell = table.where(list(table.columns)[place], row).removeprefix(f"{table.label}, ")
        first = f" The first empty cell is in {cell}."
        notes.append(f"{table.label}: {(~kept).sum():,} incomplete {rows} are left out.{first}")
        table = table.only(kept)
    if (count := len(table.rows)) < MIN_SAMPLES:
        raise LogFileError(
            f"{table.label}: expected {MIN_SAMPLES} complete {rows} or more, not {count}.{first}"
        )
    return table


def _in_order(table: Table, notes: list[str]) -> Table:
    """With increasing times. A log that runs wholly backwards was sorted that way."""
    if (np.diff(table.column(TIME)) <= 0).all():
        table = table.only(slice(None, None, -1))
    steps = np.diff(table.column(TIME), prepend=-np.inf)
    if (steps < 0).any():
        raise LogFileError(
            f"{table.where(TIME, int(np.argmax(steps < 0)))}: time runs backwards. Sort the rows, "
            "or put each recording in a file of its own."
        )
    repeated = steps == 0
    if not repeated.any():
        return table
    first = table.where(TIME, int(np.argmax(repeated)))
    differing = (np.diff(table.numbers, axis=0) != 0).any(1) & repeated[1:]
    if differing.mean() > 0.1 or (~repeated).sum() < MIN_SAMPLES:
        raise LogFileError(f"{first}: many rows share their time. Save it with more digits.")
    notes.append(f"{first}: this time is repeated. {repeated.sum():,} such rows are left out.")
    return table.only(~repeated)
