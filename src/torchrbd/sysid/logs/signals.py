"""From a log to samples of `q`, `v`, `a` and `tau`, by zero-phase filtering where needed."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.signal import butter, sosfiltfilt

from torchrbd.algorithms.passive import FRICTION_SPEED
from torchrbd.errors import ArgumentError, LogFileError
from torchrbd.sysid.faults import gaps_in, traces_motion, unwrapped
from torchrbd.sysid.logs.log import Log
from torchrbd.sysid.logs.motion import Motion
from torchrbd.sysid.parameters import Floats
from torchrbd.sysid.samples import MIN_SAMPLES

CUTOFFS = (30.0, 20.0, 15.0, 10.0, 7.0, 5.0)
"""In Hz. The first that leaves little noise in the accelerations is used."""
_ORDER = 4
_SETTLING = 2.0  # periods of the cutoff
# Noise in the accelerations shrinks the fitted inertias by about the square of this share.
_TOLERABLE_NOISE = 0.05
_NEGLIGIBLE_NOISE = 0.01


def motion_of(log: Log, cutoff: float | None, notes: list[str]) -> Motion:
    """The samples as logged, if complete and clean and no `cutoff` is given; else filtered."""
    names = [joint.name for joint in log.joints]
    roles = [[f"{kind}_{name}" for name in names] for kind in ("q", "v", "a", "tau")]
    if cutoff is not None or not all(role in log.signals for row in roles[:3] for role in row):
        return _smooth_motion(log, cutoff, notes)
    if (noise := _logged_noise(log)) > _TOLERABLE_NOISE:
        try:
            return _smooth_motion(log, None, notes)
        except LogFileError:
            notes.append(
                f"About {noise:.0%} of a logged acceleration is noise, which makes inertias come "
                "out too small, and the log is too short to filter."
            )
    absent = np.full(len(log.time), np.nan)
    q, v, a, tau = (np.column_stack([log.signals.get(x, absent) for x in row]) for row in roles)
    return Motion(log.label, log.time, q, v, a, tau, np.full(len(names), FRICTION_SPEED))


def _logged_noise(log: Log) -> float:
    """The largest share of noise in a moving joint's logged `v` or `a`."""
    moving = [j.name for j in log.joints if traces_motion(log.signals[f"q_{j.name}"], j)]
    stretches = [rows for rows in _Grid(log.time).rows if len(rows) > 4] if moving else []
    signals = [log.signals[f"{kind}_{name}"] for name in moving for kind in "va"]
    shares = [
        _noise_in([signal[rows] for rows in stretches]) / np.sqrt(np.square(signal).mean())
        for signal in signals
        if stretches and signal.any()
    ]
    return float(max(shares, default=0))


def _noise_in(stretches: list[Floats]) -> float:
    # A fourth difference holds almost no motion, and 70 times white noise's variance.
    roughness = np.concatenate([np.diff(each, 4) for each in stretches])
    return float(np.sqrt(np.square(roughness).mean() / 70))


def _smooth_motion(log: Log, cutoff: float | None, notes: list[str]) -> Motion:
    grid = _Grid(log.time)
    if cutoff is not None and not 1e-4 / grid.step <= cutoff < 0.5 / grid.step:
        raise ArgumentError(
            f"--cutoff must lie from {1e-4 / grid.step:g} Hz to below half the sampling rate, "
            f"{0.5 / grid.step:g} Hz, not {cutoff:g}."
        )
    options = [cutoff] if cutoff else sorted({min(c, 0.2 / grid.step) for c in CUTOFFS})[::-1]
    for option in options:
        smoother = _Filter(grid, option)
        if len(smoother.time) < MIN_SAMPLES:
            raise LogFileError(
                f"{log.label}: too short, or too broken by gaps, to filter at {option:g} Hz. It "
                f"needs stretches of well over {2 * _SETTLING / option:.2g} s."
            )
        motion, noise = _filtered(log, smoother)
        if noise <= _TOLERABLE_NOISE:
            break
    if noise > 2 * _TOLERABLE_NOISE:
        notes.append(
            f"About {noise:.0%} of the accelerations is noise, which makes inertias come out too "
            "small. Record faster motion, or lower --cutoff."
        )
    return motion


class _Grid:
    """Evenly spaced times over each stretch of a log that has no gap."""

    def __init__(self, time: Floats) -> None:
        steps, gaps = np.diff(time), gaps_in(time)
        self.step = float(steps[~gaps].mean())
        if np.quantile(np.abs(steps / np.median(steps) - 1), 0.9) < 1e-3:
            self.step = float(steps[np.abs(steps / np.median(steps) - 1) < 1e-3].mean())
        # A spline through two samples almost at one time would magnify their noise.
        spaced = np.concatenate([[True], steps > self.step / 4])
        edges = [0, *(np.flatnonzero(gaps) + 1), len(time)]
        self.rows = [start + np.flatnonzero(spaced[start:stop]) for start, stop in pairwise(edges)]
        self.logged = time

    def times(self, rows: NDArray[np.intp]) -> Floats:
        start, stop = self.logged[rows[[0, -1]]]
        times: Floats = start + self.step * np.arange(int((stop - start) / self.step + 1e-6) + 1)
        return times


class _Filter:
    """A Butterworth low-pass, run both ways, without the ends at which it has not settled."""

    def __init__(self, grid: _Grid, cutoff: float) -> None:
        self.grid, self.cutoff = grid, cutoff
        self._sections = butter(_ORDER, cutoff, fs=1 / grid.step, output="sos")
        self._margin = round(_SETTLING / cutoff / grid.step)
        stretches = [(rows, grid.times(rows)) for rows in grid.rows if len(rows) > 3]
        self.stretches = [each for each in stretches if len(each[1]) > 2 * self._margin + 2]
        inner = [times[self._margin : -self._margin] for _, times in self.stretches]
        self.time = np.concatenate([np.zeros(0), *inner])
        impulse = np.zeros(8 * self._margin + 1)
        impulse[4 * self._margin] = 1
        self.gains = [float(np.linalg.norm(x)) for x in self._smoothed(impulse)]
        """How much of white noise is left in a signal and in its two derivatives."""

    def apply(self, signal: Floats) -> tuple[list[Floats], float]:
        """A signal and its two derivatives at `time`, and the noise in the raw signal."""
        logged = self.grid.logged
        even = [CubicSpline(logged[rows], signal[rows])(times) for rows, times in self.stretches]
        parts = map(self._smoothed, even)
        return [np.concatenate(each) for each in zip(*parts, strict=True)], _noise_in(even)

    def _smoothed(self, even: Floats) -> list[Floats]:
        x = sosfiltfilt(self._sections, even, padlen=min(len(even) - 1, 3 * self._margin))
        before2, before, here, after, after2 = (
            x[self._margin + shift : len(x) - self._margin + shift] for shift in range(-2, 3)
        )
        step = self.grid.step
        return [
            here,
            (8 * (after - before) - (after2 - before2)) / (12 * step),
            (16 * (after + before) - (after2 + before2) - 30 * here) / (12 * step**2),
        ]


def _filtered(log: Log, smoother: _Filter) -> tuple[Motion, float]:
    """The motion, and the share of noise in the accelerations of the joints that move."""
    q, v, a, tau = (np.empty((len(smoother.time), len(log.joints))) for _ in range(4))
    rest_speed, noise, power = np.empty(len(log.joints)), 0.0, 0.0
    for j, joint in enumerate(log.joints):
        torque = log.signals.get(f"tau_{joint.name}")
        tau[:, j] = np.nan if torque is None else smoother.apply(torque)[0][0]
        levels = np.zeros(3)
        # A logged derivative replaces the derived one, and those above it.
        for order, kind in enumerate("qva"):
            if (signal := log.signals.get(f"{kind}_{joint.name}")) is not None:
                derivatives, level = smoother.apply(signal if order else unwrapped(signal, joint))
                # Differences of an encoder's readings are noisier than our own derivatives.
                if order and level * smoother.gains[2 - order] > max(
                    levels[2], _NEGLIGIBLE_NOISE * a[:, j].std()
                ):
                    continue
                for target, derivative in zip((q, v, a)[order:], derivatives, strict=False):
                    target[:, j] = derivative
                levels[order:] = level * np.array(smoother.gains[: 3 - order])
        rest_speed[j] = max(FRICTION_SPEED, 4 * levels[1])
        if (np.abs(v[:, j]) > rest_speed[j]).mean() > 0.01:
            noise, power = noise + levels[2] ** 2, power + float(np.square(a[:, j]).mean())
    motion = Motion(
        log.label, smoother.time, q, v, a, tau, rest_speed, smoother.cutoff, len(smoother.stretches)
    )
    return motion, float(np.sqrt(noise / power)) if power else 0.0
