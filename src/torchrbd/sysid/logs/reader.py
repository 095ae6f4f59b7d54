"""Read a log, convert it to SI units, and run every check on it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from torchrbd.api.toolkit import Model, constants_of
from torchrbd.errors import LogFileError, quoted
from torchrbd.sysid.logs import checks
from torchrbd.sysid.logs.checks import Log
from torchrbd.sysid.logs.columns import SECONDS, TIME, Headings, plain_unit, units_of
from torchrbd.sysid.logs.rows import usable_rows
from torchrbd.sysid.logs.table import read_table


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
    table = usable_rows(path, table, required, notes)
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
