"""Read a log, leave out its unusable rows, convert it to SI units, and run every check on it."""

from collections.abc import Mapping
from itertools import compress
from pathlib import Path

import numpy as np

from torchrbd.api.toolkit import Model, constants_of
from torchrbd.errors import LogFileError, quoted
from torchrbd.sysid.logs import checks
from torchrbd.sysid.logs.checks import Log
from torchrbd.sysid.logs.columns import SECONDS, TIME, Headings, plain_unit, units_of
from torchrbd.sysid.logs.table import Table, read_table
from torchrbd.sysid.samples import MIN_SAMPLES


def read_log(
    path: Path,
    model: Model,
    notes: list[str],
    columns: Mapping[str, str] | None = None,
    angle_unit: str | None = None,
    time_unit: str | None = None,
) -> Log:
    """Read a CSV log. The units apply to columns that state none. Warnings go to `notes`."""
    joints = [slot.joint for slot in constants_of(model).coordinates.slots.values()]
    if wide := [joint.name for joint in joints if joint.nv > 1]:
        raise LogFileError(
            f"A log has one column per joint, which cannot describe {quoted(wide)}. For a robot "
            "on a stand, pass --fixed-base; otherwise call torchrbd.sysid.identify."
        )
    required = [TIME, *(f"{kind}_{joint.name}" for joint in joints for kind in ("q", "tau"))]
    table = read_table(path, Headings(model.joint_names, columns or {}), required, notes)
    table = _without_empty_columns(path, table, required, notes)
    table = _in_order(path, _complete(path, table, notes), notes)
    signals = dict(zip(table.columns, table.numbers.T, strict=True))

    def convert(role: str, units: Mapping[str, float], default: float) -> None:
        _, heading, unit = table.columns[role]
        if plain_unit(unit) and plain_unit(unit) not in units:
            raise LogFileError(
                f"{path}, column {heading!r}: expected a unit among {quoted(units)}, not {unit!r}."
            )
        signals[role] *= units.get(plain_unit(unit), default)

    signals[TIME] -= signals[TIME][0]
    convert(TIME, SECONDS, SECONDS[time_unit or "s"])
    for joint in joints:
        for kind in ("q", "v", "a", "tau"):
            if (role := f"{kind}_{joint.name}") in signals:
                degrees = angle_unit == "deg" and kind != "tau" and joint.kind != "prismatic"
                convert(role, units_of(kind, joint.kind), np.pi / 180 if degrees else 1.0)
    log = Log(str(path), joints, signals.pop(TIME), signals)
    for joint in joints:
        checks.drop_dead_rates(log, table, joint, notes)
        if f"tau_{joint.name}" not in (columns or {}):
            checks.check_torque(log, table, joint)
    step = float(np.median(np.diff(log.time)))
    derived = any(f"{kind}_{j.name}" not in signals for j in joints for kind in "va")
    if derived and step > 0.2:
        raise LogFileError(
            f"{path}, column {table.columns[TIME].heading!r}: samples are {step:g} s apart, too "
            "far to differentiate. If the times are not in seconds, pass --time-unit."
        )
    for joint in joints:
        if not (angle_unit and joint.kind != "prismatic"):
            checks.check_range(log, table, joint, derived)
        if joint.kind != "prismatic" and derived:
            signals[f"q_{joint.name}"] = np.unwrap(signals[f"q_{joint.name}"])
        checks.check_rates(log, table, joint)
    log = checks.without_freezes(log, table, notes)
    checks.check_lags(log, table, notes)
    return log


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
