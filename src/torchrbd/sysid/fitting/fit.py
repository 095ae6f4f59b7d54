"""Identify a model's parameters from samples of its motion and torques."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.passive import FRICTION_SPEED
from torchrbd.api.toolkit import Array, Model, check_model
from torchrbd.errors import ArgumentError, IdentificationWarning, check_choice, require, warn
from torchrbd.sysid import parameters
from torchrbd.sysid.fitting.base import base_of
from torchrbd.sysid.fitting.fit_diagnostics import doubts_about
from torchrbd.sysid.fitting.parameterization import COLUMNS, KINDS, ROWS, Parameterization
from torchrbd.sysid.fitting.selection import Names, Selection, checked_prior_width, select
from torchrbd.sysid.fitting.sufficient_statistics import gather
from torchrbd.sysid.parameters import Floats, Values, predict_torque, values_of, with_values
from torchrbd.sysid.result import BaseEstimate, Estimate, Identification
from torchrbd.sysid.samples import Samples

METHODS = ("gauss-newton", "adam")


def identify(
    model: Model,
    q: Array,
    v: Array,
    a: Array,
    tau: Array,
    fit: Names = None,
    *,
    links: Names = None,
    joints: Names = None,
    method: str = "gauss-newton",
    prior_width: float = 1.0,
    rest_speed: float | Sequence[float] | Array = FRICTION_SPEED,
    measured: Any = None,
    progress: Callable[[float], None] | None = None,
) -> Identification:
    """Fit `tau = rnea - passive_torque + offset`, with `model` as a weak prior.

    Parameters that are not fitted keep their values and still count, damping and friction too.

    Args:
        q, v, a, tau: `(..., nq)` and `(..., nv)` in the model's convention, in order of time if
            they have one. `tau` is the whole generalised force in N m and N, on a floating base
            too.
        fit: Any of `mass`, `com`, `inertia`, `armature`, `damping`, `friction` and `offset`.
            The default is all of them.
        links: The links to fit, such as a payload. The default is every moving link with mass.
        joints: The joints to fit. The default is all, or the own joints of `links` if given.
        method: `"gauss-newton"` or `"adam"`.
        prior_width: Multiplies the prior's standard deviations; from 0.001 to 1000.
        rest_speed: In rad/s or m/s; one number or `(nv,)`. Where a joint with friction is
            slower, its torque is left out. 0 keeps every sample.
        measured: Booleans `(nv,)` or `(..., nv)`, false where a torque is missing or not to be
            used. It may be NaN there. That joint's motion still counts for the other torques.
        progress: Called with the share of the samples read so far.

    Returns:
        The fitted model, with each estimate's standard error. Diagnostics about the data come as
        `IdentificationWarning`s.
    """
    require("scipy", "sysid", "Identification")
    from torchrbd.sysid.fitting.solver import solve
    from torchrbd.sysid.fitting.uncertainty import assess

    check_model(model)
    check_choice("method", method, METHODS)
    width = checked_prior_width(prior_width)
    # The fit takes derivatives of its own, which inference mode would forbid.
    with torch.inference_mode(False), torch.no_grad():
        values = values_of(model)
        selection = select(model, values, fit, links, joints)
        samples = Samples(model, measured, q=q, v=v, a=a, tau=tau)
        slowest = _rest_speeds(rest_speed, values, selection)
        prior = with_values(model, values)
        statistics = gather(prior, values, selection, samples, slowest, progress)
        parameterization = Parameterization(values, selection, statistics, width)
        solution = solve(parameterization, statistics, method)
        base = base_of(prior, selection)
        found = assess(solution, base.matrix.numpy())
        fitted = with_values(model, scattered(found.natural, selection, values))
        residuals = _residuals(fitted, samples)
    for doubt in doubts_about(model, samples, residuals, slowest, solution, selection, method):
        warn(doubt, IdentificationWarning)

    estimates = tuple(
        Estimate(
            *label,
            float(parameterization.prior[k]),
            float(found.natural[k]),
            float(found.errors[k]),
            "determined" if found.determined[k] else "unseen" if found.unseen[k] else "partial",
        )
        for k, label in enumerate(labels(model, selection))
        if parameterization.free[k]
    )
    before, after = (
        base.matrix.numpy() @ parameterization.to_linear(x)
        for x in (parameterization.prior, found.natural)
    )
    numbers = (x.tolist() for x in (before, after, found.combination_errors))
    return Identification(
        fitted,
        found.rank,
        solution.converged,
        torch.from_numpy(solution.noise),
        estimates,
        by_parameter(found.errors, selection, values),
        by_parameter(found.determined, selection, values),
        residuals.numpy() if isinstance(tau, np.ndarray) else residuals,
        tuple(map(BaseEstimate, base.names, base.expressions, base.units, *numbers)),
    )


def _rest_speeds(given: Any, values: Values, selection: Selection) -> Floats:
    """The speed below which each torque is left out. Without friction nothing sticks."""
    sticky = values["friction"] > 0
    try:
        plain = given.tolist() if isinstance(given, torch.Tensor) else given
        speeds = np.broadcast_to(np.asarray(plain, dtype=np.float64), sticky.shape)
    except (TypeError, ValueError):
        speeds = np.array(math.nan)
    if not (speeds >= 0).all():
        raise ArgumentError(
            f"rest_speed must be one number or {len(sticky)}, from 0 up, not {given!r}."
        )
    for term in selection.terms:
        sticky[term.columns] |= term.parameter == "friction"
    return np.where(sticky, speeds, 0.0)


def _residuals(model: Model, samples: Samples) -> torch.Tensor:
    residuals = torch.empty_like(samples.tau, memory_format=torch.contiguous_format)
    for rows, (q, v, a, tau) in samples.pieces(0, samples.count):
        residuals[rows] = tau - predict_torque(model, q, v, a)
    residuals[torch.from_numpy(~samples.measured)] = math.nan
    return residuals.reshape(*samples.shape, -1)


_COMPONENTS = ("", "x", "y", "z", "xx", "xy", "yy", "xz", "yz", "zz")
_LINK_UNITS = {"mass": "kg", "com": "m", "inertia": "kg m²"}


def labels(model: Model, selection: Selection) -> list[tuple[str, str, str, str]]:
    """The owner, parameter, component and unit of each natural parameter."""
    names = model.link_names
    found = [
        (names[link], kind, component, _LINK_UNITS[kind])
        for link in selection.links
        for kind, component in zip(KINDS, _COMPONENTS, strict=True)
    ]
    return found + [(x.joint, x.parameter, "", x.unit) for x in selection.terms]


def scattered(vector: NDArray[Any], selection: Selection, background: Values) -> Values:
    """`background`, with a vector laid out like the natural parameters written over it."""
    values = {name: value.copy() for name, value in background.items()}
    split = 10 * len(selection.links)
    for link, row in zip(selection.links, vector[:split].reshape(-1, 10), strict=True):
        values["mass"][link], values["com"][link] = row[0], row[1:4]
        values["inertia"][link, ROWS, COLUMNS] = values["inertia"][link, COLUMNS, ROWS] = row[4:]
    for term, value in zip(selection.terms, vector[split:], strict=True):
        values[term.parameter][term.columns] = value
    return values


def by_parameter(vector: NDArray[Any], selection: Selection, like: Values) -> dict[str, Tensor]:
    zeros = {name: np.zeros(like[name].shape, vector.dtype) for name in parameters.PARAMETERS}
    return {name: torch.from_numpy(x) for name, x in scattered(vector, selection, zeros).items()}
