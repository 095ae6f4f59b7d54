"""What each entry of a vector of natural parameters means for the model."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.api.toolkit import Model, constants_of
from torchrbd.sysid.fitting.parameterization import COLUMNS, KINDS, ROWS
from torchrbd.sysid.fitting.selection import Selection
from torchrbd.sysid.parameters import PARAMETERS, Values

_COMPONENTS = ("", "x", "y", "z", "xx", "xy", "yy", "xz", "yz", "zz")
_LINK_UNITS = {"mass": "kg", "com": "m", "inertia": "kg m²"}
_TURNING_UNITS = {"armature": "kg m²", "damping": "N m s/rad", "friction": "N m", "offset": "N m"}
_SLIDING_UNITS = {"armature": "kg", "damping": "N s/m", "friction": "N", "offset": "N"}


def labels(model: Model, selection: Selection) -> list[tuple[str, str, str, str]]:
    """The owner, parameter, component and unit of each natural parameter."""
    names, slots = model.link_names, constants_of(model).coordinates.slots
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
