"""The outcome of fitting a log, as the tables that the terminal and the report both show."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.api.toolkit import Model
from torchrbd.sysid.parameters import Floats, column_joints, predict_torque
from torchrbd.sysid.result import Identification

if TYPE_CHECKING:
    from torchrbd.sysid.logs.signals import Motion

STATUS_KEY = (
    "determined: the data cut the starting uncertainty at least tenfold; the standard error may "
    "still exceed a small value. partial: shown only faintly or in combination with others, "
    "so it leans on the file's value. unseen: the data say too little, so that value is kept."
)


class Grid(NamedTuple):
    """A table of text. Its first `text_columns` are words and the others numbers."""

    headings: list[str]
    rows: list[list[str]]
    text_columns: int


@dataclass
class Summary:
    """A fit to the samples of `motion` that were not `held` out."""

    prior: Model
    result: Identification
    motion: "Motion"
    held: NDArray[np.bool_]

    def __post_init__(self) -> None:
        state = (self.motion.q, self.motion.v, self.motion.a)
        self.before: Floats = predict_torque(self.prior, *state)
        self.after: Floats = predict_torque(self.result.model, *state)
        moving = np.abs(self.motion.v) >= self.motion.rest_speed
        self._scored = moving & (self.held[:, None] if self.held.any() else True)
        self.scope = "held-out" if self.held.any() else "fitted"

    def facts(self) -> list[str]:
        motion, result = self.motion, self.result
        treatment = "used as logged"
        if motion.cutoff:
            treatment = f"filtered at {motion.cutoff:.3g} Hz"
            treatment += f" in {motion.stretches} stretches" * (motion.stretches > 1)
        return [
            f"{len(motion.time):,} samples over {np.ptp(motion.time):.4g} s, {treatment}; "
            f"{self.held.sum():,} held out.",
            f"The data determine {result.rank} combinations of the {len(result.estimates)} "
            "fitted parameters.",
        ]

    def verdict(self) -> str:
        _, before, after = self._errors(slice(None))
        return f"Relative torque error on {self.scope} data: {after} (before the fit: {before})."

    def parameters(self) -> Grid:
        rows = []
        for each in self.result.estimates:
            name = f"{each.parameter} {each.component}".strip()
            numbers = f"{each.before:.4g}", f"{each.after:.4g}", f"{each.standard_error:.2g}"
            rows.append([each.owner, name, each.unit, each.status, *numbers])
        headings = ["link or joint", "parameter", "unit", "status", "before", "after", "std. error"]
        return Grid(headings, rows, 4)

    def torque_errors(self) -> Grid:
        rows = [
            [joint.name, "N" if joint.kind == "prismatic" else "N m", *self._errors(j)]
            for j, joint in enumerate(column_joints(self.prior))
        ]
        return Grid(["joint", "unit", "rms torque", "error before", "error after"], rows, 2)

    def _errors(self, joints: int | slice) -> list[str]:
        scored = self._scored[:, joints]
        tau = self.motion.tau[:, joints][scored]
        if not (size := np.linalg.norm(tau)):
            return ["-"] * 3
        misses = (np.linalg.norm(x[:, joints][scored] - tau) for x in (self.before, self.after))
        return [f"{size / np.sqrt(tau.size):.3g}", *(f"{miss / size:.1%}" for miss in misses)]
