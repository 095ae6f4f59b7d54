"""The base parameters: the combinations of a robot's parameters that its torques determine.

They are found numerically (Gautier, 1991). Of the regressor's columns at random states, those that
are independent of the ones before them are kept, and the others are regrouped onto them.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from torchrbd.api.derivatives import inertial_parameters, regressor
from torchrbd.api.toolkit import Array, Model, as_tensor, check_model, constants_of
from torchrbd.sysid.fitting.parameterization import KINDS
from torchrbd.sysid.fitting.selection import Names, Selection, select
from torchrbd.sysid.parameters import LINK_PARAMETERS, Floats, joint_slopes, values_of, with_values

_INERTIAL = ("m", "mx", "my", "mz", "Ixx", "Ixy", "Iyy", "Ixz", "Iyz", "Izz")
_UNITS = ("kg", *["kg m"] * 3, *["kg m²"] * 6)
_PREFERENCE = (9, 4, 5, 7, 8, 6, 1, 2, 3, 0)  # as is usual, Iyy, mz and m are the first to go
# Above what a right angle that is written as 1.5708 leaves of a dependent column.
_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class BaseParameters:
    """`n` combinations of a model's standard parameters, in which its torques are linear.

    A link's standard parameters are those of `torchrbd.inertial_parameters`: `m`, its first moment
    `mx, my, mz`, and its inertia about its origin. Tensors are float64 and on the CPU.
    """

    names: tuple[str, ...]
    """The leading term of each, such as `link1.Izz`."""
    expressions: tuple[str, ...] = field(repr=False)
    """Each in full, such as `link1.Izz + link2.Iyy + 0.09 link3.m`, to four digits."""
    units: tuple[str, ...] = field(repr=False)
    """That of each leading term."""
    values: Tensor = field(repr=False)
    """`(n,)`: the model's own."""
    standard_names: tuple[str, ...] = field(repr=False)
    """Ten for each chosen link, then the joints' parameters."""
    matrix: Tensor = field(repr=False)
    """`(n, standard)`: it gives the base parameters from the standard ones."""
    _model: Model = field(repr=False)
    _selection: Selection = field(repr=False)
    _columns: list[int] = field(repr=False)

    def regressor(self, q: Array, v: Array, a: Array) -> Array:
        """`Y (..., nv, n)`, for which `Y @ values` is the torque that these parameters cause."""
        state = (as_tensor(name, x) for name, x in zip("qva", (q, v, a), strict=True))
        slopes = _regressor(self._model, self._selection, self._columns, *state)
        is_tensor = any(isinstance(x, Tensor) for x in (q, v, a))
        result: Array = slopes if is_tensor else slopes.numpy()  # type: ignore[assignment]
        return result


def base_parameters(
    model: Model, fit: Names = LINK_PARAMETERS, *, links: Names = None, joints: Names = None
) -> BaseParameters:
    """The combinations of some parameters that torques determine, given enough motion.

    The arguments choose the parameters, as for `identify`, but by default only the inertial ones.
    A dependence counts to one part in 10,000, so that 1.5708 is a right angle.
    """
    check_model(model)
    values = values_of(model)
    return base_of(with_values(model, values), select(model, values, fit, links, joints))


def base_of(model: Model, selection: Selection) -> BaseParameters:
    links, terms, link_names = selection.links, selection.terms, model.link_names
    names = [f"{link_names[link]}.{x}" for link in links for x in _INERTIAL]
    names += [f"{term.joint}.{term.parameter}" for term in terms]
    units = [*_UNITS * len(links), *(term.unit for term in terms)]
    preferred = [k for k in _PREFERENCE if KINDS[k] in selection.inertial]
    order = [10 * place + k for place in range(len(links)) for k in preferred]
    order += range(10 * len(links), len(names))

    generator, count = torch.Generator().manual_seed(0), 60
    q = _spread_out(model, count, generator)
    v, a = 3 * torch.randn(2, count, model.nv, dtype=torch.float64, generator=generator)
    slopes = _regressor(model, selection, range(len(names)), q, v, a).flatten(0, 1).numpy()
    factor = np.linalg.qr(slopes, mode="r") / np.sqrt(count)
    kept = _independent(factor, order)
    matrix = np.linalg.lstsq(factor[:, kept], factor, rcond=None)[0]
    matrix[np.abs(matrix) < 1e-11] = 0
    matrix[:, np.setdiff1d(np.arange(len(names)), order)] = 0  # those that were not chosen
    matrix[:, kept] = np.eye(len(kept))

    values, inertial = values_of(model), inertial_parameters(model).view(-1, 10)[links]
    standard = np.r_[inertial.ravel(), [values[x.parameter][x.columns[0]] for x in terms]]
    return BaseParameters(
        tuple(names[k] for k in kept),
        tuple(_expression(row, k, names) for row, k in zip(matrix, kept, strict=True)),
        tuple(units[k] for k in kept),
        torch.from_numpy(matrix @ standard),
        tuple(names),
        torch.from_numpy(matrix),
        model,
        selection,
        kept,
    )


def _spread_out(model: Model, count: int, generator: torch.Generator) -> Tensor:
    """Configurations that ignore the limits, since a narrow range is no dependence."""
    q = model.sample(count, dtype=torch.float64, generator=generator)
    for slot in constants_of(model).coordinates.slots.values():
        if slot.joint.nq == 1:
            q[:, slot.q].uniform_(-1, 1, generator=generator)
            q[:, slot.q] *= 0.5 if slot.joint.kind == "prismatic" else np.pi
    return q


def _regressor(
    model: Model, selection: Selection, columns: range | list[int], q: Tensor, v: Tensor, a: Tensor
) -> Tensor:
    """Some `columns` of the derivative of the torques by the selection's standard parameters."""
    split, slopes = 10 * len(selection.links), regressor(model, q, v, a)
    inertial = [10 * selection.links[k // 10] + k % 10 for k in columns if k < split]
    parts, drive = [slopes[..., inertial]], joint_slopes(*torch.broadcast_tensors(v, a))
    terms = [selection.terms[k - split] for k in columns if k >= split]
    if terms:
        masks = slopes.new_tensor([[j in x.columns for x in terms] for j in range(model.nv)])
        own = masks * torch.stack([drive[x.parameter] for x in terms], -1)
        parts.append(own.expand(*slopes.shape[:-1], -1))
    return torch.cat(parts, -1)


def _independent(factor: Floats, order: list[int]) -> list[int]:
    """The columns, taken in `order`, that do not depend on those before them."""
    basis, kept = np.zeros((len(factor), 0)), list[int]()
    for k in order:
        rest = factor[:, k] - basis @ (factor[:, k] @ basis)
        rest -= basis @ (rest @ basis)  # a second pass, since one leaves too much rounding
        if (size := np.linalg.norm(rest)) > _TOLERANCE * max(
            float(np.linalg.norm(factor[:, k])), 10.0
        ):
            basis, kept = np.column_stack([basis, rest / size]), [*kept, k]
    return kept


def _expression(row: Floats, leading: int, names: list[str]) -> str:
    text = names[leading]
    for k in np.flatnonzero(np.abs(row) > _TOLERANCE):
        if k != leading:
            factor = f"{abs(row[k]):.4g} "
            text += f" {'-' if row[k] < 0 else '+'} {'' if factor == '1 ' else factor}{names[k]}"
    return text
