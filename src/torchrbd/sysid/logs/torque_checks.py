"""Faults of a run's torques that show before any fit: a lag, and a wrong scale."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orth

from torchrbd.api.derivatives import regressor
from torchrbd.api.dynamics import rnea
from torchrbd.api.toolkit import Model
from torchrbd.errors import quoted
from torchrbd.sysid import faults
from torchrbd.sysid.logs.motion import Motion
from torchrbd.sysid.parameters import Floats, column_joints, joint_slope_matrix

MAX_LAG = 0.25  # s
_MOST_SAMPLES, _MOST_ENTRIES, _SHIFTS = 3000, 2**23, 25
_CLEARLY_BETTER = 0.9  # what a lag must leave of the residuals
_LEAST_ERROR = 1e-4  # of a joint's torque, so that exact joints do not outvote the rest
_PLAUSIBLE_SCALE, _CLEAR_CORRELATION = 3.0, 0.8


def torque_lag(model: Model, motion: Motion) -> float:
    """The seconds by which the torques trail the positions; 0 if unclear or harmless.

    It is the shift at which the joints' regressors, with any parameters, explain them best.
    """
    joints, time = column_joints(model), motion.time
    if not any(faults.traces_motion(q, joint) for q, joint in zip(motion.q.T, joints, strict=True)):
        return 0.0
    step = float(np.median(np.diff(time)))
    reach = int(min(MAX_LAG, np.ptp(time) / 8) / step)
    rows = np.flatnonzero(_is_within_a_stretch(time, -reach * step, reach * step))
    most = min(_MOST_SAMPLES, _MOST_ENTRIES // (10 * len(model.link_names) * model.nv))
    if reach < 2 or not len(rows):
        return 0.0
    rows = rows[:: -(-len(rows) // most)]
    slopes = regressor(model, motion.q[rows], motion.v[rows], motion.a[rows])
    bases = []
    for j, used in enumerate(motion.fittable()[rows].T):
        if used.any():
            basis = orth(np.c_[slopes[used, j], _joint_terms(motion, rows[used], j)], 1e-9)
            if len(basis) > 4 * basis.shape[1] and motion.tau[rows[used], j].any():
                bases.append((j, rows[used], basis))
    if not bases:
        return 0.0

    def errors(shift: int) -> Floats:
        # Whole samples only, since interpolating would average the noise and pass for a gain.
        found = []
        for j, own, basis in bases:
            tau = motion.tau[np.searchsorted(time, time[own] + (shift - 0.5) * step), j]
            found.append(np.square(tau - basis @ (tau @ basis)).sum() / (tau @ tau + 1e-300))
        return np.array([x + _LEAST_ERROR**2 for x in found])

    stride, best = max(1, reach // _SHIFTS), 0
    for shifts in (
        range(-(reach // stride) * stride, reach + 1, stride),
        range(-stride, stride + 1),
    ):
        near = [best + shift for shift in shifts if abs(best + shift) < reach]
        best = min(near, key=lambda shift: np.log(errors(shift)).sum())
    least = errors(best)
    before, after = ((errors(best + side) / least).mean() for side in (-1, 1))
    if not min(before, after) >= 1 - 1e-9 and abs(best) + 1 >= reach:
        return 0.0
    share = float(np.clip((before - after) / max(2 * (before + after - 2), 1e-12), -0.5, 0.5))
    left = max(1 - (before - after) * share / 4, 0) * np.exp(np.log(least / errors(0)).mean())
    lag, speed = (best + share) * step, np.linalg.norm(motion.v)
    is_harmful = abs(lag) * np.linalg.norm(motion.a) > faults.HARMFUL_LAG * speed
    return lag if is_harmful and left < _CLEARLY_BETTER**2 else 0.0


def synchronised(motion: Motion, lag: float) -> Motion:
    """With the torques of `lag` seconds later."""
    if not lag:
        return motion
    tau = np.column_stack([np.interp(motion.time + lag, motion.time, x) for x in motion.tau.T])
    tau[~_is_within_a_stretch(motion.time, min(lag, 0), max(lag, 0))] = np.nan
    return replace(motion, tau=tau, lag=lag)


def wrong_scale(model: Model, motion: Motion) -> str | None:
    """A message, if the torques follow the `model`'s weight and inertia at quite another scale."""
    rows = np.arange(0, len(motion.time), -(-len(motion.time) // _MOST_SAMPLES))
    expected, gains = rnea(model, motion.q[rows], motion.v[rows], motion.a[rows]), {}
    for j, (joint, used) in enumerate(
        zip(column_joints(model), motion.fittable()[rows].T, strict=True)
    ):
        if used.sum() > 40:
            basis = orth(_joint_terms(motion, rows[used], j))
            pair = np.c_[expected[used, j], motion.tau[rows[used], j]]
            x, y = (pair - basis @ (basis.T @ pair)).T
            is_clear = abs(x @ y) > _CLEAR_CORRELATION * np.linalg.norm(x) * np.linalg.norm(y)
            if (
                is_clear
                and (np.linalg.norm([x, y], axis=1) > 1e-3 * np.linalg.norm(pair, axis=0)).all()
            ):
                gains[joint.name] = (x @ x) / (x @ y)
    odd = {x: y for x, y in gains.items() if not 1 / _PLAUSIBLE_SCALE < y < _PLAUSIBLE_SCALE}
    # A payload that the file lacks multiplies a wrist's torque, and cannot shrink or flip one.
    if len(odd) < len(gains) / 2:
        odd = {name: gain for name, gain in odd.items() if gain < 0}
    if not odd:
        return None
    factors = ", ".join(f"{gain:.3g}" for gain in list(odd.values())[:8])
    return (
        f"{motion.label}: the scale of the torques looks wrong. Those of {quoted(odd)} would "
        f"match the robot's file with gains of about {factors}."
    )


def _joint_terms(motion: Motion, rows: NDArray[np.intp], j: int) -> Floats:
    return joint_slope_matrix(motion.v[rows, j], motion.a[rows, j])


def _is_within_a_stretch(time: Floats, earliest: float, latest: float) -> NDArray[np.bool_]:
    """Whether the samples go on without a gap from each `time + earliest` to `time + latest`."""
    gaps = faults.gaps_in(time)
    stretch = np.concatenate([[0], gaps.cumsum()])
    starts, ends = time[np.concatenate([[True], gaps])], time[np.concatenate([gaps, [True]])]
    return np.asarray((time + earliest >= starts[stretch]) & (time + latest <= ends[stretch]))
