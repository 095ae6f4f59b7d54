"""What `identify` returns. Pickles name these classes, so they must stay here."""

from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor

from torchrbd.api.toolkit import Model
from torchrbd.sysid.parameters import torque_offset

Status = Literal["determined", "partial", "unseen"]


@dataclass(frozen=True)
class Estimate:
    """One fitted number, such as the `component` `"xy"` of the `"inertia"` of the link `owner`.

    `status` is `"determined"` if the standard error is under a tenth of the prior's, which can
    still exceed `after`; `"partial"` if the data show it only faintly or in combination with
    others, so that it leans on the prior; or `"unseen"`, and then `after` equals `before`.

    `before`, `after` and `standard_error` are in `unit`. A `"com"` is in its link's frame, and an
    `"inertia"` is about that point, in the link's axes.
    """

    owner: str
    parameter: str
    component: str
    unit: str
    before: float
    after: float
    standard_error: float
    status: Status


@dataclass(frozen=True)
class BaseEstimate:
    """One of the `base_parameters` before and after a fit, with its standard error, in `unit`."""

    name: str
    expression: str
    unit: str
    before: float
    after: float
    standard_error: float


@dataclass(frozen=True, eq=False)
class Identification:
    """A fitted model, and how far to trust it. Tensors are float64 and on the CPU."""

    model: Model
    """The robot with the fitted values, in the convention and joint order of the prior."""
    rank: int
    """How many combinations of the fitted numbers the data know better than the prior does."""
    converged: bool
    """Whether the search reached a minimum within its limit of steps."""
    noise: Tensor
    """`(nv,)`: the standard deviation of a joint's residuals in N m or N; NaN if none was used."""
    estimates: tuple[Estimate, ...] = field(repr=False)
    """One for each fitted number: the links' first, then the joints'."""
    standard_errors: dict[str, Tensor] = field(repr=False)
    """For every parameter, in its shape and unit. Entries that were not fitted are zero."""
    determined: dict[str, Tensor] = field(repr=False)
    """For every parameter, in its shape: whether an entry was fitted and is determined."""
    residuals: Any = field(repr=False)
    """Measured less predicted torques `(..., nv)`, with the type, dtype and device of `tau`. They
    are NaN where a torque was not `measured`."""
    base_estimates: tuple[BaseEstimate, ...] = field(default=(), repr=False)
    """One for each combination of the fitted numbers that torques can determine."""

    @property
    def offset(self) -> Tensor:
        """`(nv,)`: the `torque_offset` of `model`, in N m or N."""
        return torque_offset(self.model)
