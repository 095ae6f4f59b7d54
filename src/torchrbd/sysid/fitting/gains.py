"""Torque gains from two runs, one of them with a payload of known mass (Gautier and Briot, 2014).

A joint's logged signal is its torque divided by its gain. The robot's parameters are the same in
both runs, so the payload sets the scale. Its centre of mass and inertia are fitted too.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag, orth
from scipy.optimize import least_squares

from torchrbd.api.derivatives import inertial_parameters, regressor
from torchrbd.api.toolkit import Model
from torchrbd.errors import LogFileError
from torchrbd.sysid.fitting.parameterization import Parameterization
from torchrbd.sysid.fitting.selection import select
from torchrbd.sysid.fitting.sufficient_statistics import triangular
from torchrbd.sysid.logs.motion import Motion
from torchrbd.sysid.parameters import LINK_PARAMETERS, Floats, joint_slope_matrix, values_of

_MOST_SAMPLES, _MOST_ENTRIES, _FEWEST_SAMPLES, _BLOCKS = 6000, 2**24, 40, 64
_PAYLOAD_SIZE = 0.3  # in m: the prior's standard deviation of its centre of mass
_PRIOR_WIDTH = 2.0  # so that the payload, and not the file, decides
_CLEARLY_WORSE = 1.5


class Gain(NamedTuple):
    """N m or N for each unit that was logged. Both are NaN where the runs say nothing."""

    value: float
    standard_error: float


def fit_gains(
    model: Model,
    unloaded: list[Motion],
    loaded: list[Motion],
    link: str,
    mass: float,
    known: Mapping[str, float],
) -> dict[str, Gain]:
    """Those of the joints that are not `known`, with a payload of `mass` kg on `link`."""
    (gains, misfit), (_, swapped) = (
        _fit(model.joint_names, _signals(model, *runs, link, mass), known)
        for runs in ((unloaded, loaded), (loaded, unloaded))
    )
    if misfit > _CLEARLY_WORSE * swapped:
        raise LogFileError(
            "The torques fit far better with the load in the other runs. Only those of --payload "
            "may carry it."
        )
    return gains


def _fit(
    names: list[str], joints: dict[int, Floats], known: Mapping[str, float]
) -> tuple[dict[str, Gain], float]:
    """The gains, and the geometric mean of the joints' noise."""
    fitted = [j for j in joints if names[j] not in known]
    factors = {j: triangular(x) for j, x in joints.items()}
    size = next(iter(joints.values())).shape[1] - 2 if joints else 0

    def split(x: Floats) -> tuple[Floats, dict[int, float]]:
        inverses = {j: 1 / known[names[j]] for j in joints if j not in fitted}
        return np.append(x[:size], 1.0), inverses | dict(zip(fitted, x[size:], strict=True))

    def residuals(x: Floats) -> Floats:
        z, inverse = split(x)
        parts = [(R[:, -1] - inverse[j] * R[:, :-1] @ z) / noise[j] for j, R in factors.items()]
        return np.concatenate([x[:size], *parts])

    def slopes(x: Floats) -> Floats:
        (z, inverse), parts = split(x), [np.eye(size, len(x))]
        for j, R in factors.items():
            by_inverse = np.outer(R[:, :-1] @ z, np.equal(fitted, j))
            parts.append(-np.c_[inverse[j] * R[:, :-2], by_inverse] / noise[j])
        return np.concatenate(parts)

    gains = {name: Gain(np.nan, np.nan) for name in names if name not in known}
    if not fitted:
        return gains, 0.0
    first = [
        joints[j][:, -2] @ joints[j][:, -1] / (np.square(joints[j][:, -2]).sum() + 1e-9)
        for j in fitted
    ]
    x = np.r_[np.zeros(size), first]
    noise = {
        j: _noise(y[:, -1] - y[:, :-1] @ np.linalg.lstsq(y[:, :-1], y[:, -1], 1e-9)[0], y[:, -1])
        for j, y in joints.items()
    }
    for _ in range(3):
        x = least_squares(residuals, x, slopes, x_scale="jac", max_nfev=300).x
        z, inverse = split(x)
        noise = {
            j: _noise(y[:, -1] - inverse[j] * y[:, :-1] @ z, y[:, -1]) for j, y in joints.items()
        }
    precision = triangular(np.concatenate([slopes(x), 1e-9 * np.eye(len(x))]))
    errors = np.linalg.norm(np.linalg.inv(precision), axis=1)[size:]
    for j, inverse_gain, error in zip(fitted, x[size:], errors, strict=True):
        if inverse_gain:
            gains[names[j]] = Gain(float(1 / inverse_gain), float(error / inverse_gain**2))
    return gains, float(np.exp(np.log([*noise.values()]).mean()))


def _signals(
    model: Model, unloaded: list[Motion], loaded: list[Motion], link: str, mass: float
) -> dict[int, Floats]:
    """For each joint, `[slopes by unit Gaussians | the prior's torque | the logged signal]`.

    What the joint's own parameters could explain is taken out. Friction and offset may differ
    between runs, since they change with load and warmth.
    """
    values = values_of(model)
    selection = select(model, values, LINK_PARAMETERS, None, None)
    parameterization = Parameterization(values, selection, [], _PRIOR_WIDTH)
    by_prior = parameterization.linear_slopes(np.zeros(len(parameterization.lower)))
    columns = selection.link_columns()
    inertial, start = inertial_parameters(model).numpy(), 10 * model.link_names.index(link)
    spread = np.repeat([_PAYLOAD_SIZE, _PAYLOAD_SIZE**2], [3, 6])
    most = min(_MOST_SAMPLES, _MOST_ENTRIES // (len(inertial) * model.nv))

    parts: dict[int, list[tuple[Floats, Floats]]] = {}
    for motion, load in [*((x, 0.0) for x in unloaded), *((x, mass) for x in loaded)]:
        rows = slice(None, None, -(-len(motion.time) // most))
        q, v, a, tau = (x[rows] for x in (motion.q, motion.v, motion.a, motion.tau))
        every = regressor(model, *map(torch.tensor, (q, v, a))).numpy()
        for j, used in enumerate(motion.fittable()[rows].T):
            Y = every[used, j]
            payload = load * Y[:, start : start + 10]
            own = [Y[:, columns] @ by_prior, spread * payload[:, 1:], Y @ inertial + payload[:, 0]]
            if used.sum() >= _FEWEST_SAMPLES:
                terms = joint_slope_matrix(v[used, j], a[used, j])
                parts.setdefault(j, []).append((np.column_stack([*own, tau[used, j]]), terms))
    joints = {}
    for j, runs in parts.items():
        matrix, terms = (np.concatenate([run[k] for run in runs]) for k in range(2))
        # The first term is the armature, which all runs share.
        basis = orth(np.c_[terms[:, 0], block_diag(*(run[1][:, 1:] for run in runs))])
        joints[j] = matrix - basis @ (basis.T @ matrix)
    return joints


def _noise(residuals: Floats, signal: Floats) -> float:
    """The standard deviation that independent samples as useful would have."""
    sums = [block.sum() for block in np.array_split(residuals, _BLOCKS)]
    squares = max(residuals @ residuals, np.square(sums).sum(), 1e-12 * (signal @ signal), 1e-200)
    return float(np.sqrt(squares / len(residuals)))
