"""The outcome of fitting logs, as the tables that the terminal and the report both show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.api.toolkit import Model
from torchrbd.sysid.logs.motion import Motion
from torchrbd.sysid.parameters import Floats, column_joints, predict_torque
from torchrbd.sysid.result import Estimate, Identification

STATUS_KEY = (
    "determined: the data cut the starting uncertainty at least tenfold; the standard error may "
    "still exceed a small value. partial: shown only faintly or in combination with others, "
    "so it leans on the file's value. unseen: the data say too little, so that value is kept."
)
# A joint whose torque is all noise has an error near 100%, whatever the model.
_USELESS_JOINT, _POOR_JOINT, _POOR_MEDIAN = 1.5, 0.7, 0.5
_ODD_MASS_RATIO, _ODD_MASS_SHARE = 4.0, 0.25  # the second is of all moving links' mass
_EXACT = 1e-6  # a relative error that no sensor has


class Grid(NamedTuple):
    """A table of text. Its first `text_columns` are words and the others numbers."""

    headings: list[str]
    rows: list[list[str]]
    text_columns: int


class Run(NamedTuple):
    """A `motion`, the samples that were `held` out of the fit, and the predicted torques."""

    motion: Motion
    held: NDArray[np.bool_]
    before: Floats
    after: Floats

    @classmethod
    def of(cls, motion: Motion, held: NDArray[np.bool_], prior: Model, fitted: Model) -> "Run":
        state = (motion.q, motion.v, motion.a)
        return cls(motion, held, predict_torque(prior, *state), predict_torque(fitted, *state))


class Score(NamedTuple):
    """For each joint: the `rms` torque, and the relative errors. NaN where there is no torque.

    `together` has those of all joints as one vector, before and after.
    """

    scope: str
    rms: Floats
    before: Floats
    after: Floats
    together: Floats

    @classmethod
    def of(cls, scope: str, runs: Sequence[Run]) -> "Score":
        """Over the moving joints, in the held-out samples if there are any."""
        sums = []
        for motion, held, before, after in runs:
            scored = motion.scored() & (held[:, None] | (not held.any()))
            parts = (scored, motion.tau, before - motion.tau, after - motion.tau)
            sums.append([np.square(np.where(scored, x, 0.0)).sum(0) for x in parts])
        count, size, *misses = np.sum(sums, 0)
        together = np.sqrt(np.sum(misses, 1) / (size.sum() or np.nan))
        # A torque that is zero but for rounding has no relative error.
        size = np.where(size > 1e-12 * size.max(), size, np.nan)
        before, after = np.sqrt(misses / size)
        return cls(scope, np.sqrt(size / count), before, after, together)


@dataclass
class Summary:
    """A fit to `runs`, and what it makes of the `validation` runs. `remarks` are further facts."""

    prior: Model
    result: Identification
    runs: list[Run]
    validation: list[Run]
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.scores = [Score.of("held-out" if self.runs[0].held.any() else "fitted", self.runs)]
        self.scores += [Score.of("validation", self.validation)] if self.validation else []
        self._names = self.prior.joint_names

    def facts(self) -> list[str]:
        motions, result = [run.motion for run in self.runs], self.result
        cutoffs = sorted({motion.cutoff for motion in motions if motion.cutoff})
        treatment = "used as logged"
        if cutoffs:
            treatment = f"filtered at {' and '.join(dict.fromkeys(f'{x:.3g}' for x in cutoffs))} Hz"
            stretches = sum(motion.stretches for motion in motions)
            treatment += f" in {stretches} stretches" * (stretches > len(motions))
        return [
            f"{sum(len(x.time) for x in motions):,} samples over "
            f"{sum(np.ptp(x.time) for x in motions):.4g} s"
            f"{f' in {len(motions)} runs' * (len(motions) > 1)}, {treatment}; "
            f"{sum(run.held.sum() for run in self.runs):,} held out.",
            *self.remarks,
            f"The data determine {result.rank} combinations of the {len(result.estimates)} "
            "fitted parameters.",
        ]

    def verdicts(self) -> list[str]:
        """By joint, since in a sum over all of them the strongest would hide the rest."""
        lines = []
        for scope, _, before, after, _ in self.scores:
            if np.isnan(after).all():
                lines.append(f"No joint with a torque moves in the {scope} data.")
                continue
            worst = self._names[int(np.nanargmax(after))]
            lines.append(
                f"Relative torque error on {scope} data: {np.nanmedian(after):.1%} for the median "
                f"joint, and {np.nanmax(after):.1%} for the worst, {worst!r} (before the fit: "
                f"{np.nanmedian(before):.1%} and {np.nanmax(before):.1%})."
            )
        if len(self.runs) > 1:
            errors = ((run.motion.label, Score.of("", [run]).after) for run in self.runs)
            listed = [f"{name} {np.nanmedian(x):.1%}" for name, x in errors if np.isfinite(x).any()]
            lines.append(f"The median joint's by run: {', '.join(listed)}.")
        if np.fmax.reduce(self.scores[0].before) < _EXACT:
            lines.append("The file predicted these torques exactly: is this a plan, not a log?")
        return lines

    def odd_mass(self) -> str | None:
        """A link whose mass changed more than a wrong file explains, in words."""
        masses = [x for x in self.result.estimates if x.parameter == "mass"]
        least = _ODD_MASS_SHARE * sum(x.before for x in masses)
        for x in masses:
            small, large = sorted((x.before, x.after))
            if large > max(_ODD_MASS_RATIO * small, small + least):
                return f"the mass of {x.owner!r} went from {x.before:.3g} to {x.after:.3g} kg"
        return None

    def flaw(self, strict: bool) -> str | None:
        """Why the fitted model should not be used, if so. `strict` also counts one poor joint."""
        for scope, _, before, after, _ in self.scores:
            if np.isnan(after).all():
                continue
            worst, median = int(np.nanargmax(after)), np.nanmedian(after)
            if after[worst] > (_POOR_JOINT if strict else _USELESS_JOINT):
                name = self._names[worst]
                return f"it misses the {scope} torques of {name!r} by {after[worst]:,.0%}"
            if median > _POOR_MEDIAN:
                return f"it misses the {scope} torques of the median joint by {median:.0%}"
            if np.nanmean(after) > 1.2 * np.nanmean(before) + 0.02:
                return f"it predicts the {scope} torques worse than the robot's file does"
        return None

    def torque_errors(self, most: int | None = None) -> Grid:
        """A row for each joint, or for the `most` with the largest errors."""
        first, joints = self.scores[0], column_joints(self.prior)
        headings = ["joint", "unit", "rms torque", "error before", "error after"]
        headings += ["validation before", "validation after"] * (len(self.scores) - 1)
        errors = np.array([x for score in self.scores for x in (score.before, score.after)]).T
        rows = [
            [
                joints[j].name,
                "N" if joints[j].kind == "prismatic" else "N m",
                *(
                    _text(x, style)
                    for x, style in ((first.rms[j], ".3g"), *((y, ".1%") for y in errors[j]))
                ),
            ]
            for j in sorted(np.argsort(-first.after, kind="stable")[:most])
        ]
        if len({row[1] for row in rows}) == 1 < len(rows):  # newtons and N m do not add up
            totals = (_text(x, ".1%") for score in self.scores for x in score.together)
            rows.append(["all together", "", "", *totals])
        return Grid(headings, rows, 2)

    def parameters(self) -> Grid:
        return estimate_grid(self.result.estimates, "link or joint")

    def base_parameters(self) -> Grid:
        rows = [
            [x.name, x.unit, *_numbers(x.before, x.after, x.standard_error)]
            for x in self.result.base_estimates
        ]
        return Grid(["base parameter", "unit", "before", "after", "std. error"], rows, 2)

    def regroupings(self) -> list[str]:
        """What each base parameter stands for, where that is more than its name says."""
        return [x.expression for x in self.result.base_estimates if x.expression != x.name]


def estimate_grid(estimates: Sequence[Estimate], owner: str) -> Grid:
    rows = [
        [
            x.owner,
            f"{x.parameter} {x.component}".strip(),
            x.unit,
            x.status,
            *_numbers(x.before, x.after, x.standard_error),
        ]
        for x in estimates
    ]
    return Grid([owner, "parameter", "unit", "status", "before", "after", "std. error"], rows, 4)


def _numbers(before: float, after: float, standard_error: float) -> list[str]:
    return [f"{before:.4g}", f"{after:.4g}", f"{standard_error:.2g}"]


def _text(number: float, style: str) -> str:
    return "-" if np.isnan(number) else format(number, style)
