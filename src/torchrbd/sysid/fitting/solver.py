"""Minimise the weighted squared torque error plus the squared distance from the prior."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from torchrbd.sysid.fitting.parameterization import Parameterization
from torchrbd.sysid.fitting.sufficient_statistics import JointStatistics, triangular
from torchrbd.sysid.parameters import Floats

# Exact data would get infinite weights. This is relative to the largest joint's torque.
_LEAST_NOISE = 1e-8
_TIGHTENING = 5.0
_MOST_STAGES = 40
_STEPS_ON_THE_WAY, _MOST_STEPS = 4, 200
# In units of χ², where 1 is a move of one standard error.
_NEGLIGIBLE = 1e-3
_ADAM_STEPS, _ADAM_RATE = 600, 0.05


class Objective:
    """The cost at `x`, with each joint's residuals divided by its entry of `scales`."""

    def __init__(
        self, parameterization: Parameterization, statistics: list[JointStatistics], scales: Floats
    ) -> None:
        self.parameterization, self.statistics, self.scales = parameterization, statistics, scales
        parts = []
        for joint, scale in zip(statistics, scales, strict=True):
            parts.append(np.zeros((len(joint.factor), len(parameterization.free) + 1)))
            parts[-1][:, joint.columns] = joint.slopes / scale
            parts[-1][:, -1] = joint.factor[:, -1] / scale
        factor = triangular(np.concatenate(parts))[: len(parameterization.free)]
        self.slopes, self._target = factor[:, :-1], factor[:, -1]

    def residual(self, natural: Floats) -> Floats:
        return self._target - self.slopes @ self.parameterization.change(natural)

    def cost(self, x: Floats) -> float:
        natural = self.parameterization.natural(x)
        if not self.parameterization.is_physical(natural):
            return np.inf
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.square(self.residual(natural)).sum() + x @ x)

    def covariance_root(self, slopes: Floats) -> Floats:
        """`S`, with `S Sᵀ` the covariance of `x`, given the `linear_slopes` there."""
        identity = np.eye(slopes.shape[1])
        factor = triangular(np.concatenate([self.slopes @ slopes, identity]))
        root: Floats = solve_triangular(factor, identity)
        return root


class Solution(NamedTuple):
    x: Floats
    objective: Objective
    noise: Floats
    freedom: Floats
    """Each joint's samples, less the share of the parameters that they determine."""
    converged: bool
    change: Floats
    """How far the linear parameters lie from the prior's."""


def solve(
    parameterization: Parameterization, statistics: list[JointStatistics], method: str
) -> Solution:
    """Fit parameters and noise in turn.

    The data's weight starts low and grows by stages. Each stage then starts near its optimum, and
    the search does not jam against the limits of physical inertias.
    """
    x = np.zeros(len(parameterization.lower))
    freedom = counts = np.array([joint.count for joint in statistics], dtype=float)
    _, scales = _noise(statistics, parameterization.change(parameterization.natural(x)), freedom)
    if method == "gauss-newton":
        scales = scales * np.sqrt(max(1.0, counts.sum() / 1000))
    settled = converged = False
    for _ in range(_MOST_STAGES if method == "gauss-newton" else 3):
        objective = Objective(parameterization, statistics, scales)
        if method == "adam":
            x = _adam(objective, x)
            converged = _Step(objective, x).toward(0.0)[1] < 1
        else:
            steps = _MOST_STEPS if settled else _STEPS_ON_THE_WAY
            x, converged = _gauss_newton(objective, x, steps)
        freedom = counts - _leverages(objective, x)
        change = parameterization.change(parameterization.natural(x))
        noise, wanted = _noise(statistics, change, freedom)
        close = bool(np.abs(np.log(wanted / scales)).max() < 0.05)
        if close and (converged or settled):
            break
        settled = close
        scales = wanted if method == "adam" else np.maximum(wanted, scales / _TIGHTENING)
    return Solution(x, objective, np.where(counts > 0, noise, np.nan), freedom, converged, change)


def _noise(
    statistics: list[JointStatistics], change: Floats, freedom: Floats
) -> tuple[Floats, Floats]:
    """Each joint's noise, and the larger noise that independent samples as useful would have."""
    squares = np.array([np.square(joint.residual(change)).sum() for joint in statistics])
    noise = np.sqrt(squares / np.maximum(freedom, 1))
    floor = _LEAST_NOISE * (max(joint.torque for joint in statistics) or 1.0)
    redundancy = np.array([joint.redundancy(change) for joint in statistics])
    return noise, np.maximum(noise * np.sqrt(redundancy), floor)


def _leverages(objective: Objective, x: Floats) -> Floats:
    slopes = objective.parameterization.linear_slopes(x)
    spread = slopes @ objective.covariance_root(slopes)
    squares = [np.square(each.slopes @ spread[each.columns]).sum() for each in objective.statistics]
    return np.asarray(squares / objective.scales**2)


class _Step:
    """The cost about `x`, with the residuals taken as linear."""

    def __init__(self, objective: Objective, x: Floats) -> None:
        parameterization = objective.parameterization
        self.natural, self.slopes = parameterization.natural(x), parameterization.linear_slopes(x)
        self._matrix = np.concatenate([objective.slopes @ self.slopes, np.eye(len(x))])
        self._target = np.concatenate([objective.residual(self.natural), -x])
        self._lower = parameterization.lower - x

    def toward(self, damping: float) -> tuple[Floats, float]:
        """The best step within the bounds, and the fall in cost that it promises."""
        # With the bounded coordinates last, the factor's corner is a problem in them alone.
        order = np.argsort(np.isfinite(self._lower), kind="stable")
        size, free = len(order), int(np.isinf(self._lower).sum())
        system = np.column_stack([self._matrix[:, order], self._target])
        brake = np.sqrt(damping) * np.eye(size, size + 1)
        factor = triangular(np.concatenate([system, brake]))[:size]
        step, lower = np.zeros(size), self._lower[order[free:]]
        if free < size:
            corner = factor[free:, free:-1]
            norms = np.linalg.norm(corner, axis=0)
            excess = nnls(corner / norms, factor[free:, -1] - corner @ lower, maxiter=50 * size)[0]
            step[free:] = lower + excess / norms
        if free:
            rest = factor[:free, -1] - factor[:free, free:-1] @ step[free:]
            step[:free] = solve_triangular(factor[:free, :free], rest)
        step = step[np.argsort(order)]
        explained = self._matrix @ step
        return step, float(explained @ (2 * self._target - explained))


def _gauss_newton(objective: Objective, x: Floats, steps: int) -> tuple[Floats, bool]:
    parameterization, cost, damping = objective.parameterization, objective.cost(x), 0.0
    for _ in range(steps):
        model = _Step(objective, x)
        linear = parameterization.to_linear(model.natural)
        while True:
            step, promised = model.toward(damping)
            if promised < _NEGLIGIBLE:
                return x, True
            # The data's valleys are straight in the linear parameters, and the prior's are
            # straight in x. So the step is tried along both.
            trials = [parameterization.locate(linear + model.slopes @ step), x + step]
            costs = [np.inf if trial is None else objective.cost(trial) for trial in trials]
            best = trials[int(np.argmin(costs))]
            if best is not None and cost - min(costs) > 0.1 * promised:
                break
            damping = max(4 * damping, 0.25)
            if damping > 1e30:
                return x, False
        x, cost, damping = best, min(costs), damping / 4
    return x, False


def _adam(objective: Objective, start: Floats) -> Floats:
    parameterization, x = objective.parameterization, torch.tensor(start)
    optimiser, best, least = torch.optim.Adam([x]), start, objective.cost(start)
    for step in range(_ADAM_STEPS):
        optimiser.param_groups[0]["lr"] = _ADAM_RATE * (1 - step / _ADAM_STEPS) ** 2
        here = x.numpy()
        pull = objective.residual(parameterization.natural(here)) @ objective.slopes
        x.grad = torch.from_numpy(here - pull @ parameterization.linear_slopes(here))
        optimiser.step()
        x.clamp_(min=torch.from_numpy(parameterization.lower))
        if (cost := objective.cost(x.numpy())) < least:
            best, least = x.numpy().copy(), cost
    return best
