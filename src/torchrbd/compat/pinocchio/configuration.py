"""Configurations `(..., nq)`, in which a continuous joint is (cos, sin)."""

from typing import Any

import numpy as np

from torchrbd.api import configuration, kinematic_derivatives
from torchrbd.compat.pinocchio.arrays import RANDOM, Values, cloned, lift, product, shaped, times
from torchrbd.compat.pinocchio.enums import ArgumentPosition
from torchrbd.compat.pinocchio.layout import Layout
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.value import PRECISION
from torchrbd.errors import ArgumentError, ArgumentTypeError


class UnboundedError(ArgumentError, RuntimeError):
    """What Pinocchio's users catch when a coordinate has no limits to sample within."""


def neutral(model: Model) -> Values:
    """The reference configuration `(nq,)`: every joint at zero, as a NumPy array."""
    layout, q = _layout(model), np.zeros(model.nq)
    q[layout.cosines] = q[[start + 3 for start in layout.quaternions]] = 1
    return q


def randomConfiguration(
    model: Model, lower_bound: Values = None, upper_bound: Values = None
) -> Values:
    """Uniform within the bounds, by default the model's limits, and uniform over rotations.

    Bounds `(..., nq)` give a batch.
    """
    low = shaped(
        "lower_bound", model.lowerPositionLimit if lower_bound is None else lower_bound, model.nq
    )
    high = shaped(
        "upper_bound", model.upperPositionLimit if upper_bound is None else upper_bound, model.nq
    )
    shape = np.broadcast_shapes(low.shape, high.shape)
    bounded = np.array(model.hasConfigurationLimit(), float)
    xp, (low, high, bounded, share, normal) = lift(
        low, high, bounded, RANDOM.random(shape), RANDOM.normal(size=shape)
    )
    largest, low, high = (
        xp.finfo(low.dtype).max,
        *(xp.where(bounded > 0, x, 0.0) for x in (low, high)),
    )
    if (unbounded := ~((abs(low) < largest) & (abs(high) < largest))).any():
        raise UnboundedError(
            f"q[{int(xp.argwhere(unbounded)[0, -1])}] has no limits to sample within. Set them in "
            "model.lowerPositionLimit and model.upperPositionLimit, or pass bounds."
        )
    return normalize(model, xp.where(bounded > 0, low + share * (high - low), normal))


def normalize(model: Model, q: Values) -> Values:
    """A copy of `q` whose quaternions and (cos, sin) pairs have unit length."""
    result = cloned(given := shaped("q", q, model.nq))
    for part in _layout(model).unit_parts():
        length = (given[..., part] ** 2).sum(-1)[..., None] ** 0.5
        result[..., part] = given[..., part] / (length + (length == 0))
    return result


def isNormalized(model: Model, q: Values, prec: float = PRECISION) -> bool:
    """Whether all quaternions and (cos, sin) pairs are within `prec` of unit length."""
    given = shaped("q", q, model.nq)
    lengths = ((given[..., part] ** 2).sum(-1) ** 0.5 for part in _layout(model).unit_parts())
    return all((abs(length - 1) < prec).all() for length in lengths)


def integrate(model: Model, q: Values, v: Values) -> Values:
    """The configuration after moving from `q` at `v (..., nv)` for unit time."""
    layout, (xp, (q, v)) = _layout(model), lift(shaped("q", q, model.nq), shaped("v", v, model.nv))
    moved = layout.from_robot(
        configuration.integrate(layout.robot, layout.to_robot(q), layout.embedded(v))
    )
    # Of a rotation's two quaternions, Pinocchio gives the one nearer to where it started.
    signs = xp.ones_like(moved)
    for start in layout.floating_quaternions:
        part = np.s_[..., start : start + 4]
        signs[part] = xp.where((moved[part] * q[part]).sum(-1)[..., None] < 0, -1.0, 1.0)
    return moved * signs


def difference(model: Model, q1: Values, q2: Values) -> Values:
    """The velocity `(..., nv)` from `q1` to `q2`. Continuous joints turn the short way."""
    layout, (xp, ends) = _layout(model), _ends(model, q1, q2)
    result = layout.selected(configuration.difference(layout.robot, *ends), -1)
    if layout.angle_rates:
        turns, result = result[..., layout.angle_rates], cloned(result)
        result[..., layout.angle_rates] = xp.arctan2(xp.sin(turns), xp.cos(turns))
    return result


def interpolate(model: Model, q1: Values, q2: Values, alpha: Values) -> Values:
    """The configuration a fraction `alpha`, a number or `(...)`, of the way from `q1` to `q2`."""
    _, (q1, q2, share) = lift(
        shaped("q1", q1, model.nq), shaped("q2", q2, model.nq), shaped("alpha", alpha)
    )
    return integrate(model, q1, share[..., None] * difference(model, q1, q2))


def squaredDistance(model: Model, q1: Values, q2: Values) -> Values:
    """`(..., njoints - 1)`: the squared length of each joint's `difference`."""
    columns = np.arange(model.nv)
    owners = [(x.idx_v <= columns) & (columns < x.idx_v + x.nv) for x in model.joints[1:]]
    return times(np.array(owners, float).reshape(-1, model.nv), difference(model, q1, q2) ** 2)


def distance(model: Model, q1: Values, q2: Values) -> Values:
    """The length `(...)` of `difference`."""
    return (difference(model, q1, q2) ** 2).sum(-1) ** 0.5


def isSameConfiguration(model: Model, q1: Values, q2: Values, prec: float = PRECISION) -> bool:
    """Whether no entry of their `difference` exceeds `prec`."""
    return bool((abs(difference(model, q1, q2)) <= prec).all())


def dIntegrate(model: Model, q: Values, v: Values, argument_position: Any = None) -> Any:
    """The derivatives `(..., nv, nv)` of `integrate` by `q` and by `v`, or one of the two."""
    layout, (_, (q, v)) = _layout(model), lift(shaped("q", q, model.nq), shaped("v", v, model.nv))
    both = kinematic_derivatives.integrate_derivatives(
        layout.robot, layout.to_robot(q), layout.embedded(v)
    )
    return _chosen(layout, both, argument_position)


def dIntegrateTransport(
    model: Model, q: Values, v: Values, Jin: Values, argument_position: Any
) -> Values:
    """`dIntegrate` times `Jin (..., nv, n)`."""
    return product(dIntegrate(model, q, v, ArgumentPosition(argument_position)), Jin)


def dDifference(model: Model, q1: Values, q2: Values, argument_position: Any = None) -> Any:
    """The derivatives `(..., nv, nv)` of `difference` by `q1` and by `q2`, or one of the two."""
    layout = _layout(model)
    both = kinematic_derivatives.difference_derivatives(layout.robot, *_ends(model, q1, q2)[1])
    return _chosen(layout, both, argument_position)


def _layout(model: Model) -> Layout:
    if not isinstance(model, Model):
        raise ArgumentTypeError(f"The first argument is a Model, not {type(model).__name__}.")
    return model._structure()


def _ends(model: Model, q1: Values, q2: Values) -> tuple[Any, list[Values]]:
    xp, ends = lift(shaped("q1", q1, model.nq), shaped("q2", q2, model.nq))
    return xp, [model._structure().to_robot(q) for q in ends]


def _chosen(layout: Layout, both: tuple[Values, Values], position: Any) -> Any:
    if position is None:
        return tuple(layout.selected(x, -1, -2) for x in both)
    return layout.selected(both[ArgumentPosition(position)], -1, -2)
