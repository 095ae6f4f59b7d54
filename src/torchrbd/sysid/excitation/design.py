"""Periodic trajectories that excite a robot's base parameters (Swevers and others, 1997).

Each joint follows a Fourier series, scaled down to its limits on position, speed and acceleration.
Adam lowers the regressor's condition number from several random starts at once, with penalties on
torques and collisions. The best is then checked on a fine grid.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchrbd.api.toolkit import Model, check_model
from torchrbd.errors import ArgumentError, quoted
from torchrbd.sysid.excitation.limits import Limits
from torchrbd.sysid.fitting.base import BaseParameters, base_parameters
from torchrbd.sysid.parameters import PARAMETERS, column_joints, values_of, with_values
from torchrbd.validation import positive_number, whole_number

if TYPE_CHECKING:
    from torchrbd.collision import Shapes, World

MAX_HARMONICS = 50
_STARTS, _COARSE, _FINE = 12, 24, 480  # the last two in samples for each harmonic
_RATE, _PENALTY, _SHARPNESS = 0.08, 3.0, 2.0


@dataclass(frozen=True, eq=False)
class Excitation:
    """`q(t) = start + Σ sines[k] sin(k ω t) + cosines[k] (cos(k ω t) - 1)`, for `k` from 1.

    It starts and ends at rest, with no acceleration. Tensors are float64 and on the CPU.
    """

    period: float
    """In s; `ω` is `2π / period`."""
    start: Tensor
    """`(nq,)`."""
    sines: Tensor = field(repr=False)
    """`(harmonics, nv)`, in rad or m."""
    cosines: Tensor = field(repr=False)
    """The same."""
    condition_number: float
    """That of the regressor of the base parameters over a period, in SI units. Armature, damping,
    friction and offsets are among them."""
    random_condition_number: float
    """The median one of the random trajectories that the search began with."""

    def at(self, time: Any) -> tuple[Tensor, Tensor, Tensor]:
        """`q`, `v` and `a`, each `(..., nv)`, at times `(...)` in s."""
        time = torch.as_tensor(time, dtype=torch.float64).cpu()
        q, v, a = _series(torch.stack([self.sines, self.cosines]), self.period, time.reshape(-1))
        return (
            (self.start + q).view(*time.shape, -1),
            v.view(*time.shape, -1),
            a.view(*time.shape, -1),
        )


def design_excitation(
    model: Model,
    *,
    period: float = 10.0,
    harmonics: int = 5,
    start: Mapping[str, float] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    limit_share: float = 0.8,
    max_velocity: float | None = None,
    max_acceleration: float | None = None,
    shapes: "Shapes | None" = None,
    world: "World | None" = None,
    margin: float = 0.01,
    iterations: int = 300,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> Excitation:
    """A motion to record for `identify`, for a robot with a fixed base, hinges and sliders.

    Args:
        period: In s.
        harmonics: How many multiples of `1 / period` each joint moves at.
        start: Where some joints are to start and end, in rad or m. The rest are chosen.
        ranges: For some joints, a lower and an upper position within their limits.
        limit_share: How much of the model's limits on speed and torque may be used.
        max_velocity: A further limit for all joints, in rad/s or m/s. A joint that has neither
            gets 2 rad/s or 0.5 m/s.
        max_acceleration: A limit for all joints, in rad/s² or m/s².
        shapes: The robot's, from `collision.load`. Without them, nothing is kept from colliding.
        world: Obstacles. Spheres whose distance from them never changes, as on a base, may touch.
        margin: The distance to keep, in m. Parts that never get 4 cm beyond it may keep less.
        iterations: The steps of the search.
        seed: Chooses its starts. PyTorch's global generator is not used.
        progress: Called with the share of the steps taken so far.
    """
    check_model(model)
    period = positive_number("period", period, finite=True)
    harmonics = whole_number("harmonics", harmonics, 2, MAX_HARMONICS)
    iterations = whole_number("iterations", iterations, 1, 100_000)
    generator = torch.Generator().manual_seed(whole_number("seed", seed, 0, 2**64 - 1))
    if wide := {x.name: None for x in column_joints(model) if x.nv > 1}:
        raise ArgumentError(f"An excitation is for hinges and sliders, and not for {quoted(wide)}.")
    with torch.inference_mode(False), torch.enable_grad():
        model = with_values(model, values_of(model))
        base = base_parameters(model, PARAMETERS)
        speeds = (limit_share, max_velocity, max_acceleration)
        limits = Limits(model, start or {}, ranges or {}, speeds, shapes, world, margin, generator)
        search = _Search(base, limits, period, harmonics)
        poses = limits.resting_shares(_STARTS)
        waves = torch.randn(
            _STARTS, 2, harmonics, model.nv, dtype=torch.float64, generator=generator
        )
        found = search.descend(poses, 0.5 * waves, iterations, progress)
        with torch.no_grad():
            random = search.condition_numbers(*search.trajectory(poses, waves, _FINE)[2])
            pose, coefficients, condition = search.best(*found)
    return Excitation(
        period, pose, coefficients[0], coefficients[1], condition, float(random.median())
    )


def _series(coefficients: Tensor, period: float, time: Tensor) -> list[Tensor]:
    """From `(..., 2, harmonics, nv)`: the way from the start, `v` and `a`, `(..., times, nv)`."""
    rates = 2 * math.pi / period * torch.arange(1.0, coefficients.shape[-2] + 1).double()
    sin, cos = (time[:, None] * rates).sin(), (time[:, None] * rates).cos()
    bases = ((sin, cos - 1), (rates * cos, -rates * sin), (-(rates**2) * sin, -(rates**2) * cos))
    return [torch.cat(pair, 1) @ coefficients.flatten(-3, -2) for pair in bases]


@dataclass
class _Search:
    """A candidate is its start `(..., nv)` as shares of the ranges, and its `waves`, which are its
    velocities' coefficients `(..., 2, harmonics, nv)` before they are made to fit the limits."""

    base: BaseParameters
    limits: Limits
    period: float
    harmonics: int

    def trajectory(
        self, shares: Tensor, waves: Tensor, samples: int
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The start, the coefficients, and `q`, `v` and `a`, with `samples` for each harmonic."""
        limits, k = self.limits, torch.arange(1.0, self.harmonics + 1).double()[:, None]
        # At rest, the first sum to zero, and the second when weighted by k.
        normals = torch.stack([torch.ones_like(k), k])
        along = (waves * normals).sum(-2, keepdim=True) / normals.square().sum(-2, keepdim=True)
        coefficients = (waves - along * normals) / k * limits.amplitude(self.period)
        count, start = samples * self.harmonics, limits.start_at(shares)
        time = torch.arange(count, dtype=torch.float64) * (self.period / count)
        way, v, a = _series(coefficients, self.period, time)
        scale = limits.scale(start, way, v, a)[..., None, :]
        state = [start[..., None, :] + scale * way, scale * v, scale * a]
        return start, coefficients * scale[..., None, :], state

    def eigenvalues(self, q: Tensor, v: Tensor, a: Tensor) -> Tensor:
        """Those of `YᵀY`, in rising order."""
        slopes = self.base.regressor(q, v, a).flatten(-3, -2)
        values: Tensor = torch.linalg.eigvalsh(slopes.mT @ slopes)
        return values.maximum(1e-16 * values[..., -1:].detach())

    def condition_numbers(self, q: Tensor, v: Tensor, a: Tensor) -> Tensor:
        values = torch.stack([self.eigenvalues(*state) for state in zip(q, v, a, strict=True)])
        return (values[:, -1] / values[:, 0]).sqrt()

    def descend(
        self,
        shares: Tensor,
        waves: Tensor,
        iterations: int,
        progress: Callable[[float], None] | None,
    ) -> tuple[Tensor, Tensor]:
        """For each candidate, the best that kept the limits on the coarse grid, or the last."""
        best, least = [shares.clone(), waves.clone()], torch.full((len(shares),), math.inf).double()
        shares, waves = shares.clone().requires_grad_(), waves.clone().requires_grad_()
        optimiser = torch.optim.Adam([{"params": [shares]}, {"params": [waves]}])
        for step in range(iterations):
            done = step / iterations
            for group, rate in zip(optimiser.param_groups, (0.2 * _RATE, _RATE), strict=True):
                group["lr"] = rate * (1 - done)
            q, v, a = self.trajectory(shares, waves, _COARSE)[2]
            # Friction's step has a slope only at the few samples that happen to be on it.
            logs = self.eigenvalues(q, torch.where(v.abs() < 0.05, v.detach(), v), a).log()
            soft = sum((x * _SHARPNESS * logs).logsumexp(-1) for x in (1, -1)) / (2 * _SHARPNESS)
            excess = self.limits.excess(q, v, a)
            penalty = (excess + 1).relu().square().sum(-1).mean(-1)
            optimiser.zero_grad()
            (soft + _PENALTY * (0.1 + 3 * done) * (penalty + 1).log()).sum().backward()
            with torch.no_grad():
                cost = torch.where(excess.amax((-2, -1)) < 0, logs[:, -1] - logs[:, 0], math.inf)
                is_kept, least = cost <= least, least.minimum(cost)
                best[0][is_kept], best[1][is_kept] = shares[is_kept], waves[is_kept]
                optimiser.step()
                shares.clamp_(0.05, 0.95)
            if progress:
                progress((step + 1) / iterations)
        return best[0], best[1]

    def best(self, shares: Tensor, waves: Tensor) -> tuple[Tensor, Tensor, float]:
        """The start, coefficients and condition number of the best on the fine grid.

        A candidate that breaks a limit there shrinks towards its start until it does not.
        """
        starts, coefficients, (q, v, a) = self.trajectory(shares, waves, _FINE)
        found = []
        for k, start in enumerate(starts):
            for scale in (1 - 0.002 * n**2 for n in range(22)):
                state = torch.stack([start + scale * (q[k] - start), scale * v[k], scale * a[k]])
                if self.limits.excess(*state).max() < 0:
                    condition = float(self.condition_numbers(*state[:, None]))
                    found.append((start, scale * coefficients[k], condition))
                    break
        if not found:
            raise ArgumentError(
                f"No motion was found within {self.limits.tightest(q[0], v[0], a[0])}."
            )
        return min(found, key=lambda x: x[2])
