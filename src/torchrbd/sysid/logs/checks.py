"""Refuse or mend the mistakes in a log that would spoil a fit silently.

Each check takes the `table` that the log came from, to name the row and the column at fault.
"""

from dataclasses import dataclass

import numpy as np

from torchrbd.api.toolkit import Joint
from torchrbd.errors import LogFileError, quoted
from torchrbd.sysid import faults
from torchrbd.sysid.logs.table import Table
from torchrbd.sysid.parameters import Floats


@dataclass
class Log:
    """Columns `(samples,)` by role, such as `q_elbow`, at increasing `time` in s from the start."""

    label: str
    joints: list[Joint]
    time: Floats
    signals: dict[str, Floats]


_BEYOND_LIMIT = 1.0  # rad or m
_FASTEST_UNRATED = 50.0  # rad/s


def drop_dead_rates(log: Log, table: Table, joint: Joint, notes: list[str]) -> None:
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


def check_torque(log: Log, table: Table, joint: Joint) -> None:
    """Refuse a constant torque on a joint that moves."""
    role = f"tau_{joint.name}"
    q, heading = log.signals[f"q_{joint.name}"], table.columns[role].heading
    if faults.is_constant(log.signals[role]) and faults.travels(q, joint):
        raise LogFileError(
            f"{log.label}, column {heading!r}: it never changes, although the joint moves. A "
            "torque that was not measured would spoil the other joints too. If it is true, as for "
            f"a joint without a motor, confirm it with --column {role}={heading}."
        )


def check_range(log: Log, table: Table, joint: Joint, smooth: bool) -> None:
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


def check_rates(log: Log, table: Table, joint: Joint) -> None:
    """Refuse a logged derivative that follows the true one, but at another scale."""
    for lower, higher in ("qv", "va"):
        roles = [f"{kind}_{joint.name}" for kind in (lower, higher)]
        if not all(role in log.signals for role in roles):
            continue
        change, rate = np.diff(log.signals[roles[0]]), log.signals[roles[1]]
        implied = (rate[1:] + rate[:-1]) / 2 * np.diff(log.time)
        product, norms = change @ implied, np.linalg.norm(change) * np.linalg.norm(implied)
        follows = abs(product) > 0.95 * norms > 0
        if follows and not 0.7 < (ratio := implied @ implied / product) < 1.4:
            names = [table.columns[role].heading for role in roles]
            raise LogFileError(
                f"{log.label}, column {names[1]!r}: it is {ratio:.3g} times the rate of "
                f"{names[0]!r}. Check the units of both, and of time."
            )


def without_freezes(log: Log, table: Table, notes: list[str]) -> Log:
    """Without the rows in which some position is a stale copy."""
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


def check_lags(log: Log, table: Table, notes: list[str]) -> None:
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
