"""Refuse or mend the mistakes in a log that would spoil a fit silently."""

import numpy as np

from torchrbd.api.toolkit import Joint
from torchrbd.errors import LogFileError, quoted
from torchrbd.sysid import faults
from torchrbd.sysid.logs.log import Log
from torchrbd.sysid.parameters import Floats

_BEYOND_LIMIT = 1.0  # rad or m
_FASTEST_UNRATED = 50.0  # rad/s


def drop_dead_rates(log: Log, joint: Joint, notes: list[str]) -> None:
    """Drivers fill what they do not measure with zeros."""
    q = log.signals[f"q_{joint.name}"]
    for order, kind in enumerate("va", 1):
        rate = log.signals.get(role := f"{kind}_{joint.name}")
        if order == 1 and rate is not None and faults.is_constant(q):
            _check_rest(log, joint, rate)
        if rate is None or not faults.traces_motion(q, joint):
            continue
        if faults.is_dead(log.time, faults.unwrapped(q, joint), rate, order):
            del log.signals[role]
            notes.append(
                f"{log.where(role)}: it never changes, although the joint moves. It is ignored, "
                "and derived from the motion."
            )


def _check_rest(log: Log, joint: Joint, v: Floats) -> None:
    """Refuse a constant position whose velocity swings. A mere bias is no motion."""
    travel = np.cumsum(v - v.mean()) * np.median(np.diff(log.time))
    if faults.travels(travel, joint) and faults.traces_motion(v, joint):
        where, heading = log.where(f"q_{joint.name}"), log.column(f"v_{joint.name}").heading
        raise LogFileError(f"{where}: it never changes, but {heading!r} shows motion.")


def check_torque(log: Log, joint: Joint) -> None:
    """Refuse a constant torque on a joint that moves."""
    role = f"tau_{joint.name}"
    q, heading = log.signals[f"q_{joint.name}"], log.column(role).heading
    if faults.is_constant(log.signals[role]) and faults.travels(q, joint):
        raise LogFileError(
            f"{log.where(role)}: it never changes, although the joint moves. If it was not "
            f"measured, pass --ignore-torque {joint.name}. If it is true, as for a joint without a "
            f"motor, confirm it with --column {role}={heading}."
        )


def check_range(log: Log, joint: Joint, smooth: bool) -> None:
    """Refuse positions that only another unit explains."""
    q = log.signals[role := f"q_{joint.name}"]
    if log.column(role).unit:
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
        raise LogFileError(f"{log.where(role, first)}: {q[first]:g} {reason}. {advice}")


def check_rates(log: Log, joint: Joint) -> None:
    """Refuse a logged derivative that follows the true one, but at another scale."""
    for lower, higher in ("qv", "va"):
        roles = [f"{kind}_{joint.name}" for kind in (lower, higher)]
        if not all(role in log.signals for role in roles):
            continue
        change, rate = np.diff(log.signals[roles[0]]), log.signals[roles[1]]
        implied = (rate[1:] + rate[:-1]) / 2 * np.diff(log.time)
        change, implied = (x[~faults.gaps_in(log.time)] for x in (change, implied))
        product, norms = change @ implied, np.linalg.norm(change) * np.linalg.norm(implied)
        follows = abs(product) > 0.95 * norms > 0
        if follows and not 0.7 < (ratio := implied @ implied / product) < 1.4:
            raise LogFileError(
                f"{log.where(roles[1])}: it is {ratio:.3g} times the rate of "
                f"{log.column(roles[0]).heading!r}. Check the units of both, and of time."
            )


def without_freezes(log: Log, notes: list[str]) -> Log:
    """Without the rows in which some position is a stale copy."""
    frozen, first = np.zeros(len(log.time), dtype=bool), ""
    for joint in log.joints:
        q = log.signals[role := f"q_{joint.name}"]
        if faults.traces_motion(q, joint):
            frozen |= faults.frozen_rows(log.time, faults.unwrapped(q, joint))
        if frozen.any() and not first:
            first = log.where(role, int(frozen.argmax()))
    if not first:
        return log
    notes.append(
        f"{first}: the position freezes, and later jumps. {frozen.sum():,} such rows are left out."
    )
    return log.only(~frozen)


def drop_late_rates(log: Log, notes: list[str]) -> None:
    """A logged derivative that is out of step with the motion biases damping and inertias."""
    lags = {}
    for joint in log.joints:
        q = log.signals[f"q_{joint.name}"]
        v, a = (log.signals.get(f"{kind}_{joint.name}") for kind in "va")
        if (v is None and a is None) or not faults.traces_motion(q, joint):
            continue
        q = faults.unwrapped(q, joint)
        if v is not None and (lag := faults.lag_of(log.time, q, v)):
            lags[f"v_{joint.name}"] = lag
            v = None  # against a late v, a punctual a would seem early
        speed = np.gradient(q, log.time) if v is None else v
        if a is not None and (lag := faults.lag_of(log.time, speed, a)):
            lags[f"a_{joint.name}"] = lag
    if lags:
        worst, names = max(lags.values(), key=abs), quoted(log.column(x).heading for x in lags)
        notes.append(
            f"{log.sources[next(iter(lags))].label}: out of step with the motion, by up to "
            f"{1e3 * abs(worst):.3g} ms {'late' if worst > 0 else 'early'}: {names}. Such columns "
            "are ignored, and derived from the motion."
        )
        log.signals = {role: x for role, x in log.signals.items() if role not in lags}
