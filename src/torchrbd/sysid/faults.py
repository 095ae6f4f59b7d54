"""Faults of a recording that show against its own positions: dead columns, lags and freezes."""

import math

import numpy as np
from numpy.typing import NDArray

from torchrbd.api.toolkit import Joint
from torchrbd.sysid.parameters import Floats

_LEAST_TRAVEL = {"prismatic": 2e-3, "revolute": 2e-2}  # m and rad
_GAP = 5.0  # usual steps
_LAG_WINDOW = 0.1  # s; long enough for an encoder's noise to be small beside the travel
HARMFUL_LAG = 0.01  # rad of the motion's phase
_SHORTEST_FREEZE = 5  # usual waits between two changes


def usual_step(time: Floats) -> float:
    """In s. Loggers that write in bursts have many tiny steps, so the median is no guide."""
    return float(np.quantile(np.diff(time), 0.9))


def gaps_in(time: Floats) -> NDArray[np.bool_]:
    """For each step between two samples, whether the recording was interrupted there."""
    return np.diff(time) > _GAP * usual_step(time)


def unwrapped(q: Floats, joint: Joint) -> Floats:
    return q if joint.kind == "prismatic" else np.unwrap(q)


def travels(q: Floats, joint: Joint) -> bool:
    """Whether positions `(samples,)` differ by more than an encoder's noise."""
    return bool(np.ptp(q) > _LEAST_TRAVEL.get(joint.kind, _LEAST_TRAVEL["revolute"]))


def traces_motion(q: Floats, joint: Joint) -> bool:
    """Whether positions follow a motion, unlike those of a rest, of poses or of random samples."""
    steps = np.diff(q)
    small = np.abs(steps) < 0.1 * np.ptp(q)
    if not travels(q, joint) or small.mean() < 0.8:
        return False
    return bool(np.ptp(np.cumsum(steps * small)) > 0.5 * np.ptp(q))


def is_constant(signal: Floats) -> bool:
    return bool(np.ptp(signal) <= 1e-9 * abs(signal[0]))


def is_dead(time: Floats, q: Floats, rate: Floats, order: int) -> bool:
    """Whether a logged derivative of some `order` is a constant that `q` contradicts."""
    if not is_constant(rate):
        return False
    rest = q - rate[0] * time**order / math.factorial(order)
    unexplained = rest - np.polynomial.Polynomial.fit(time, rest, order - 1)(time)
    return bool(np.ptp(unexplained) > 0.05 * np.ptp(q))


def lag_of(time: Floats, signal: Floats, rate: Floats) -> float:
    """The seconds by which `rate` trails the derivative of `signal`; 0 if unclear or harmless.

    Over any window, the integral of a late rate falls short by the lag times the rate's change.
    """
    steps = np.diff(time)
    width = int(np.clip(_LAG_WINDOW / usual_step(time), 1, max(1, len(time) // 10)))
    area = np.concatenate([[0], np.cumsum((rate[1:] + rate[:-1]) / 2 * steps)])
    gaps = np.concatenate([[0], np.cumsum(gaps_in(time))])
    whole = gaps[width:] == gaps[:-width]
    travel, integral, change = ((x[width:] - x[:-width])[whole] for x in (signal, area, rate))
    shortfall = travel - integral
    product, size = shortfall @ change, np.linalg.norm(change)
    least = max(0.5 * np.linalg.norm(shortfall), HARMFUL_LAG * np.linalg.norm(travel))
    return float(product / size**2) if abs(product) > least * size else 0.0


def frozen_rows(time: Floats, q: Floats) -> NDArray[np.bool_]:
    """Where `q` repeats a stale value. Unlike a true rest, that ends with a jump."""
    frozen = np.zeros(len(q), dtype=bool)
    steps = np.abs(np.diff(q))
    changes = np.flatnonzero(steps)
    if len(changes) < 2:
        return frozen
    waits = np.diff(changes, prepend=-1)
    suspect = (waits > _SHORTEST_FREEZE * np.median(waits)) & (steps[changes] > 0.01 * np.ptp(q))
    suspect &= ~gaps_in(time)[changes]
    for k in np.flatnonzero(suspect):
        if steps[changes[k]] > 3 * steps[changes[k + 1 : k + 4]].max(initial=0):
            frozen[changes[k] - waits[k] + 2 : changes[k] + 1] = True
    return frozen
