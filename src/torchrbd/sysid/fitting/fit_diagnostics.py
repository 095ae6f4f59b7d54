"""Reasons not to trust a fit that its numbers alone would not give away."""

import math
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from torchrbd.api.toolkit import Model
from torchrbd.errors import quoted
from torchrbd.sysid.faults import is_constant, traces_motion, travels
from torchrbd.sysid.fitting.selection import Selection
from torchrbd.sysid.parameters import Floats, column_joints
from torchrbd.sysid.samples import Samples

if TYPE_CHECKING:
    from torchrbd.sysid.fitting.solver import Solution

_FEWEST_SPARE_SAMPLES = 5
_POOR_FIT = 0.5
_POOR_JOINT = 0.7  # a real wrist can miss by half; a flipped sign misses by about the whole
_NOTABLE_MISFIT = 0.05
_FEW = 0.01  # of the samples; with normal noise, the worst of them hold 8% of the squared error


def doubts_about(
    model: Model,
    samples: Samples,
    residuals: Tensor,
    rest_speed: Floats,
    solution: "Solution",
    selection: Selection,
    method: str,
) -> Iterator[str]:
    yield from dead_columns(model, samples)
    # Wild samples cause a misfit of their own, for which signs and units are not to blame.
    if poor := wild_samples(model, samples, residuals, rest_speed) or misfit(
        model, solution, selection
    ):
        yield poor
    yield from weak_search(solution, method)


def dead_columns(model: Model, samples: Samples) -> Iterator[str]:
    """Columns that never change although their joint moves. Those of a base or a ball may not."""
    for j, joint in enumerate(column_joints(model)):
        if joint.nv > 1:
            continue
        v, a, tau = (samples.column(name, j) for name in ("v", "a", "tau"))
        if v.any():
            varies = travels(v, joint)
            tau = tau[samples.measured[:, j]]
            dead = {
                "a": varies and is_constant(a),
                "tau": varies and len(tau) > 1 and is_constant(tau),
            }
        else:
            dead = {"v": model.nq == model.nv and traces_motion(samples.column("q", j), joint)}
        for name in filter(dead.get, dead):
            yield (
                f"{name} of {joint.name!r} is the same in every sample, although the joint moves. "
                "If it was not measured, the other joints' parameters are wrong too."
            )


def wild_samples(
    model: Model, samples: Samples, residuals: Tensor, rest_speed: Floats
) -> str | None:
    """A message, if a few samples hold most of a joint's error and that error matters."""
    found = []
    for j, joint in enumerate(column_joints(model)):
        moving = np.abs(samples.column("v", j)) >= rest_speed[j]
        rows = np.flatnonzero(moving & samples.measured[:, j])
        if not len(rows):
            continue
        misses = residuals.reshape(samples.count, -1)[:, j].abs().cpu().double().numpy()[rows]
        squares, few = np.square(misses), math.ceil(_FEW * len(rows))
        if (
            np.partition(squares, -few)[-few:].sum() > squares.sum() / 2
            and misses.max() > 10 * np.median(misses)
            and squares.sum() > _NOTABLE_MISFIT**2 * np.square(samples.column("tau", j)[rows]).sum()
            and misses.max() > 1e-6 * float(samples.tau.abs().max())
        ):
            found.append((misses.max(), joint.name, rows[misses.argmax()]))
    if not found:
        return None
    miss, name, row = max(found)
    return (
        f"A few samples hold most of the error, and may have spoilt the fit. The worst is at "
        f"sample {samples.place(row)}, where the torque of {name!r} is off by {miss:.3g}. Look "
        "there for a wild or frozen reading or a collision, and leave it out."
    )


def with_times(message: str, moment_of: Callable[[int], str]) -> str:
    """A message of `wild_samples` for a log, whose samples were resampled and have no row."""
    return re.sub(
        r"(?<=The worst is )at sample (\d+)",
        lambda found: moment_of(int(found[1])),
        message,
        count=1,
    )


def misfit(model: Model, solution: "Solution", selection: Selection) -> str | None:
    """A message, if the torques of the whole robot or of any one joint are poorly explained."""
    statistics = solution.objective.statistics
    residuals = [joint.residual(solution.change) for joint in statistics]
    squares = np.array([r @ r for r in residuals])
    without = sum(
        np.square(r + j.passive).sum() for r, j in zip(residuals, statistics, strict=True)
    )
    measured = np.array([joint.torque**2 * joint.count for joint in statistics])
    fitted = {term.parameter for term in selection.terms}
    if without < squares.sum() / 2 and not fitted >= {"damping", "friction"}:
        return (
            "The torques fit far better without the model's damping and friction, which bias this "
            "fit. If they come from inverse dynamics alone, replace both by zeros, or fit them."
        )
    limit = _POOR_FIT if squares.sum() > _POOR_FIT**2 * measured.sum() else _POOR_JOINT
    # A torque that is zero but for rounding has no relative error.
    poor = np.flatnonzero((squares > limit**2 * measured) & (measured > 1e-12 * measured.max()))
    if not len(poor):
        return None
    joints = column_joints(model)
    names = quoted(dict.fromkeys(joints[j].name for j in poor))
    worst = math.sqrt((squares[poor] / measured[poor]).max())
    return (
        f"The fit still misses the torques of {names} by {'up to ' * (len(poor) > 1)}{worst:.0%}. "
        "Unless they are mostly noise, check their signs and units, the order of the joints, "
        "that they are not logged late (see --lag), and that the right parameters are fitted."
    )


def weak_search(solution: "Solution", method: str) -> Iterator[str]:
    used = np.array([joint.count > 0 for joint in solution.objective.statistics])
    if (solution.freedom[used] < _FEWEST_SPARE_SAMPLES).any():
        yield "Some joints move in too few samples for reliable standard errors."
    if not solution.converged:
        advice = " Gauss-Newton copes better with many parameters." * (method == "adam")
        yield f"The fit stopped before it converged.{advice}"
