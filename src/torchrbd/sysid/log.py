"""A robot's log in SI units, checked for the mistakes that would spoil a fit silently."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from torchrbd.errors import LogFileError, quoted
from torchrbd.model.description import Joint
from torchrbd.model.model import Model
from torchrbd.sysid import faults
from torchrbd.sysid.columns import SECONDS, TIME, Headings, plain_unit, units_of
from torchrbd.sysid.parameters import Floats
from torchrbd.sysid.samples import MIN_SAMPLES
from torchrbd.sysid.table import Table, read_table

_BEYOND_LIMIT = 1.0  # rad or m
_FASTEST_UNRATED = 50.0  # rad/s


@dataclass
class Log:
    """Columns `(samples,)` by role, such as `q_elbow`, at increasing `time` in s from the start."""

    label: str
    joints: list[Joint]
    time: Floats
    signals: dict[str, Floats]


def read_log(
    path: Path,
    model: Model,
    notes: list[str],
    columns: Mapping[str, str] | None = None,
    angle_unit: str | None = None,
    time_unit: str | None = None,
) -> Log:
    """Read a CSV log. The units apply to columns that state none. Doubts are added to `notes`."""
    joints = [slot.joint for slot in model._skeleton.coordinates.slots.values()]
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
        _drop_dead_rates(log, table, joint, notes)
        if f"tau_{joint.name}" not in (columns or {}):
            _check_torque(log, table, joint)
    step = float(np.median(np.diff(log.time)))
    derived = any(f"{kind}_{j.name}" not in signals for j in joints for kind in "va")
    if derived and step > 0.2:
        raise LogFileError(
            f"{path}, column {table.columns[TIME].heading!r}: samples are {step:g} s apart, too "
            "far to differentiate. If the times are not in seconds, pass --time-unit."
        )
    for joint in joints:
        if not (angle_unit and joint.kind != "prismatic"):
            _check_range(log, table, joint, derived)
        if joint.kind != "prismatic" and derived:
            signals[f"q_{joint.name}"] = np.unwrap(signals[f"q_{joint.name}"])
        _check_rates(log, table, joint)
    log = _without_freezes(log, table, notes)
    _check_lags(log, table, notes)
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


def _drop_dead_rates(log: Log, table: Table, joint: Joint, notes: list[str]) -> None:
    """Drivers fill what they do not measure with zeros."""
    q = log.signals[f"q_{joint.name}"]
    for order, kind in enumerate("va", 1):
        rate = log.signals.get(role := f"{kind}_{joint.name}")
        if order == 1 and rate is not None and faults.is_constant(q):
            _check_rest(log, table, joint, rate)
        if rate is None or not faults.traces_motion(q, joint):
            continue
        if faults.is_dead(log.time, faults.unwrapped(q, joint), rate, order):
            del log.signals[role]
            notes.append(
                f"{log.label}, column {table.columns[role].heading!r}: it never changes, although "
                "the joint moves. It is ignored, and derived from the motion."
            )


def _check_rest(log: Log, table: Table, joint: Joint, v: Floats) -> None:
    """Refuse a constant position whose velocity swings. A mere bias is no motion."""
    travel = np.cumsum(v - v.mean()) * np.median(np.diff(log.time))
    if faults.travels(travel, joint) and faults.traces_motion(v, joint):
        names = [table.columns[f"{kind}_{joint.name}"].heading for kind in "qv"]
        raise LogFileError(
            f"{log.label}, column {names[0]!r}: it never changes, but {names[1]!r} shows motion."
        )


def _check_torque(log: Log, table: Table, joint: Joint) -> None:
    role = f"tau_{joint.name}"
    q, heading = log.signals[f"q_{joint.name}"], table.columns[role].heading
    if faults.is_constant(log.signals[role]) and faults.travels(q, joint):
        raise LogFileError(
            f"{log.label}, column {heading!r}: it never changes, although the joint moves. A "
            "torque that was not measured would spoil the other joints too. If it is true, as for "
            f"a joint without a motor, confirm it with --column {role}={heading}."
        )


def _without_freezes(log: Log, table: Table, notes: list[str]) -> Log:
    frozen, first = np.zeros(len(log.time), dtype=bool), ""
    for joint in log.joints:
        q = log.signals[role := f"q_{joint.name}"]
        if faults.traces_motion(q, joint):
            frozen |= faults.frozen_rows(log.time, faults.unwrapped(q, joint))
        if frozen.any() and not first:
            first = f"row {table.rows[frozen.argmax()]}, column {table.columns[role].heading!r}"
    if not first:
        return log
    notes.append(
        f"{log.label}, {first}: the position freezes, and later jumps. {frozen.sum():,} such rows "
        "are left out."
    )
    signals = {role: signal[~frozen] for role, signal in log.signals.items()}
    return Log(log.label, log.joints, log.time[~frozen], signals)


def _check_lags(log: Log, table: Table, notes: list[str]) -> None:
    """Name the logged derivatives that are out of step with what they derive from."""
    lags = {}
    for joint in log.joints:
        q = log.signals[f"q_{joint.name}"]
        v, a = (log.signals.get(f"{kind}_{joint.name}") for kind in "va")
        if (v is None and a is None) or not faults.traces_motion(q, joint):
            continue
        q = faults.unwrapped(q, joint)
        if v is not None and (lag := faults.lag_of(log.time, q, v)):
            lags[table.columns[f"v_{joint.name}"].heading] = lag
            v = None  # against a late v, a punctual a would seem early
        speed = np.gradient(q, log.time) if v is None else v
        if a is not None and (lag := faults.lag_of(log.time, speed, a)):
            lags[table.columns[f"a_{joint.name}"].heading] = lag
    if lags:
        worst = max(lags.values(), key=abs)
        notes.append(
            f"{log.label}: out of step with the motion, by up to {1e3 * abs(worst):.2g} ms "
            f"{'late' if worst > 0 else 'early'}: {quoted(lags)}. That biases damping and inertias "
            "beyond their standard errors. Shift or remove such columns."
        )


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


def _check_range(log: Log, table: Table, joint: Joint, smooth: bool) -> None:
    """Refuse positions that only another unit explains."""
    q, column = log.signals[f"q_{joint.name}"], table.columns[f"q_{joint.name}"]
    if column.unit:
        return
    slides = joint.kind == "prismatic"
    reach = max(abs(joint.lower), abs(joint.upper)) if joint.lower < joint.upper else np.inf
    suspect = np.abs(q) > max(reach + _BEYOND_LIMIT, 0 if slides else 2 * np.pi)
    reason = f"lies far outside the limits, {joint.lower:g} to {joint.upper:g}"
    if smooth and not slides and not suspect.any() and np.ptp(q) > 2 * np.pi + 0.1:
        fastest = min(5 * joint.velocity or np.inf, max(_FASTEST_UNRATED, 2 * joint.velocity))
        fastest = fastest if np.isfinite(fastest) else _FASTEST_UNRATED
        suspect = np.abs(np.gradient(q, log.time)) > fastest
        suspect &= suspect.mean() > 0.1
        reason = f"changes by more than {fastest:g} a second"
    if suspect.any():
        first = int(np.argmax(suspect))
        advice = (
            "If it is in millimetres, end the heading with [mm]; if not, with [m]."
            if slides
            else "The angles look like degrees: pass --angle-unit deg, or else --angle-unit rad."
        )
        raise LogFileError(
            f"{log.label}, row {table.rows[first]}, column {column.heading!r}: {q[first]:g} "
            f"{reason}. {advice}"
        )


def _check_rates(log: Log, table: Table, joint: Joint) -> None:
    """Refuse a logged derivative that follows the true one, but at another scale."""
    for lower, higher in ("qv", "va"):
        roles = [f"{kind}_{joint.name}" for kind in (lower, higher)]
        if not all(role in log.signals for role in roles):
            continue
        change, rate = np.diff(log.signals[roles[0]]), log.signals[roles[1]]
        implied = (rate[1:] + rate[:-1]) / 2 * np.diff(log.time)
        product, norms = change @ implied, np.linalg.norm(change) * np.linalg.norm(implied)
        if (
            abs(product) > 0.95 * norms > 0
            and not 0.7 < (ratio := implied @ implied / product) < 1.4
        ):
            names = [table.columns[role].heading for role in roles]
            raise LogFileError(
                f"{log.label}, column {names[1]!r}: it is {ratio:.3g} times the rate of "
                f"{names[0]!r}. Check the units of both, and of time."
            )
