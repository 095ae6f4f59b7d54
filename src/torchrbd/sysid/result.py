"""What `identify` returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.model.model import Model
from torchrbd.sysid.chart import COLUMNS, KINDS, ROWS
from torchrbd.sysid.parameters import PARAMETERS, Values, torque_offset
from torchrbd.sysid.selection import Selection

Status = Literal["determined", "partial", "unseen"]

_COMPONENTS = ("", "x", "y", "z", "xx", "xy", "yy", "xz", "yz", "zz")
_LINK_UNITS = {"mass": "kg", "com": "m", "inertia": "kg m²"}
_TURNING_UNITS = {"armature": "kg m²", "damping": "N m s/rad", "friction": "N m", "offset": "N m"}
_SLIDING_UNITS = {"armature": "kg", "damping": "N s/m", "friction": "N", "offset": "N"}


@dataclass(frozen=True)
class Estimate:
    """One fitted number, such as the `component` `"xy"` of the `"inertia"` of the link `owner`.

    `status` is `"determined"` if the standard error is under a tenth of the prior's, which can
    still exceed `after`; `"partial"` if the data show it only faintly or in combination with
    others, so that it leans on the prior; or `"unseen"`, and then `after` equals `before`.
    """

    owner: str
    parameter: str
    component: str
    unit: str
    before: float
    after: float
    standard_error: float
    status: Status


@dataclass(frozen=True, eq=False)
class Identification:
    """A fitted model, and how far to trust it. Tensors are float64 and on the CPU."""

    model: Model
    rank: int
    """How many combinations of the fitted numbers the data know better than the prior does."""
    converged: bool
    noise: Tensor
    """`(nv,)`: the standard deviation of each joint's residuals; NaN if it never moved."""
    estimates: tuple[Estimate, ...] = field(repr=False)
    standard_errors: dict[str, Tensor] = field(repr=False)
    """For every parameter, in its shape. Entries that were not fitted are zero."""
    determined: dict[str, Tensor] = field(repr=False)
    """For every parameter, in its shape: whether an entry was fitted and is determined."""
    residuals: Any = field(repr=False)
    """Measured less predicted torques `(..., nv)`, with the type, dtype and device of `tau`."""

    @property
    def offset(self) -> Tensor:
        """`(nv,)`: the `torque_offset` of `model`."""
        return torque_offset(self.model)


def labels(model: Model, selection: Selection) -> list[tuple[str, str, str, str]]:
    """The owner, parameter, component and unit of each natural parameter."""
    names, slots = model.link_names, model._skeleton.coordinates.slots
    found = [
        (names[link], kind, component, _LINK_UNITS[kind])
        for link in selection.links
        for kind, component in zip(KINDS, _COMPONENTS, strict=True)
    ]
    for parameter, joint, _ in selection.terms:
        units = _SLIDING_UNITS if slots[joint].joint.kind == "prismatic" else _TURNING_UNITS
        found.append((joint, parameter, "", units[parameter]))
    return found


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
    zeros = {name: np.zeros(like[name].shape, vector.dtype) for name in PARAMETERS}
    return {name: torch.from_numpy(x) for name, x in scattered(vector, selection, zeros).items()}
