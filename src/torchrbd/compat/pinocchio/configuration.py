"""Configurations `(..., nq)`, in which a continuous joint is (cos, sin)."""

import numpy as np
import torch
from torch import Tensor

from torchrbd.api import configuration
from torchrbd.compat.pinocchio.arrays import RANDOM, Medium, Values
from torchrbd.compat.pinocchio.model import Model
from torchrbd.errors import ArgumentError


class UnboundedError(ArgumentError, RuntimeError):
    """What Pinocchio's users catch when a coordinate has no limits to sample within."""


def neutral(model: Model) -> Values:
    """The reference configuration `(nq,)`: every joint at zero, as a NumPy array."""
    return model._layout.from_angles(model._robot.neutral(dtype=torch.float64)).numpy()


def randomConfiguration(
    model: Model, lower_bound: Values = None, upper_bound: Values = None
) -> Values:
    """Uniform within the bounds, by default the model's limits, and uniform over rotations.

    Bounds `(..., nq)` give a batch.
    """
    low = model.lowerPositionLimit if lower_bound is None else lower_bound
    high = model.upperPositionLimit if upper_bound is None else upper_bound
    medium = Medium([low, high])
    low, high = torch.broadcast_tensors(
        medium.copy("lower_bound", low, model.nq), medium.copy("upper_bound", high, model.nq)
    )
    on_sphere = torch.zeros(model.nq, dtype=torch.bool, device=medium.device)
    for part in model._layout.unit_parts():
        on_sphere[part] = True
    largest = torch.finfo(low.dtype).max
    if (unbounded := ~((low.abs() < largest) & (high.abs() < largest) | on_sphere)).any():
        raise UnboundedError(
            f"q[{int(unbounded.nonzero()[0, -1])}] has no limits to sample within. Set them in "
            "model.lowerPositionLimit and model.upperPositionLimit, or pass bounds."
        )
    low, high = low.masked_fill(on_sphere, 0), high.masked_fill(on_sphere, 0)
    uniform = torch.lerp(low, high, medium.tensor(RANDOM.random(low.shape)))
    normal = medium.tensor(RANDOM.normal(size=low.shape))
    return normalize(model, medium.result(torch.where(on_sphere, normal, uniform)))


def normalize(model: Model, q: Values) -> Values:
    """A copy of `q` whose quaternions and (cos, sin) pairs have unit length."""
    medium = Medium([q])
    given = medium.copy("q", q, model.nq)
    result = given.clone()
    for part in model._layout.unit_parts():
        result[..., part] = torch.nn.functional.normalize(given[..., part], dim=-1)
    return medium.result(result)


def integrate(model: Model, q: Values, v: Values) -> Values:
    """The configuration after moving from `q` at `v (..., nv)` for unit time."""
    medium = Medium([q, v])
    step = medium.copy("v", v, model.nv)
    return medium.result(_integrate(model, medium.copy("q", q, model.nq), step))


def difference(model: Model, q1: Values, q2: Values) -> Values:
    """The velocity `(..., nv)` from `q1` to `q2`. Continuous joints turn the short way."""
    medium = Medium([q1, q2])
    ends = medium.copy("q1", q1, model.nq), medium.copy("q2", q2, model.nq)
    return medium.result(_difference(model, *ends))


def interpolate(model: Model, q1: Values, q2: Values, alpha: Values) -> Values:
    """The configuration a fraction `alpha`, a number or `(...)`, of the way from `q1` to `q2`."""
    medium = Medium([q1, q2, alpha])
    start, end = medium.copy("q1", q1, model.nq), medium.copy("q2", q2, model.nq)
    step = medium.tensor(alpha, "alpha")[..., None] * _difference(model, start, end)
    return medium.result(_integrate(model, start, step))


def _integrate(model: Model, q: Tensor, v: Tensor) -> Tensor:
    layout = model._layout
    result = layout.from_angles(configuration.integrate(model._robot, layout.to_angles(q), v))
    # Of a rotation's two quaternions, Pinocchio gives the one nearer to where it started.
    signs = torch.ones_like(result)
    for start in layout.quaternions:
        part = np.s_[..., start : start + 4]
        signs[part] = torch.where((result[part] * q[part]).sum(-1, keepdim=True) < 0, -1.0, 1.0)
    return result * signs if layout.quaternions else result


def _difference(model: Model, start: Tensor, end: Tensor) -> Tensor:
    layout = model._layout
    result = configuration.difference(model._robot, layout.to_angles(start), layout.to_angles(end))
    if layout.angle_rates:
        turns, result = result[..., layout.angle_rates], result.clone()
        result[..., layout.angle_rates] = torch.atan2(turns.sin(), turns.cos())
    return result
