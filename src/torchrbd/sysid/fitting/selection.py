"""Which parameters of which links and joints are fitted."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.api.toolkit import WORLD, Model, constants_of, index
from torchrbd.errors import ArgumentError, ArgumentTypeError, suggest
from torchrbd.sysid.parameters import JOINT_PARAMETERS, LINK_PARAMETERS, PARAMETERS, Values

MAX_FITTED_LINKS = 64

_UNITS = {
    "armature": ("kg m²", "kg"),
    "damping": ("N m s/rad", "N s/m"),
    "friction": ("N m", "N"),
    "offset": ("N m", "N"),
}
"""For a joint that turns, and for one that slides."""

Names = str | Iterable[str] | None


class JointTerm(NamedTuple):
    """One number of a joint, which acts on these `columns` of `v`: three for a ball joint."""

    parameter: str
    joint: str
    columns: range
    unit: str


class Selection(NamedTuple):
    """`inertial` parameters of `links`, which are `named` or else the default, and `terms`."""

    inertial: tuple[str, ...]
    links: list[int]
    named: bool
    terms: list[JointTerm]

    def link_columns(self) -> NDArray[np.int64]:
        """The columns of `regressor` that belong to the `links`: ten each."""
        return (10 * index(self.links)[:, None] + np.arange(10)).ravel()


def select(model: Model, values: Values, fit: Names, links: Names, joints: Names) -> Selection:
    constants, link_names = constants_of(model), model.link_names
    wanted = PARAMETERS if fit is None else names_among("fit", "parameter", fit, PARAMETERS)
    inertial = tuple(name for name in LINK_PARAMETERS if name in wanted)
    if links is None:
        bodies = map(constants.body_of, link_names)
        chosen = [k for k, body in enumerate(bodies) if body != WORLD and values["mass"][k] > 0]
    else:
        chosen = [
            link_names.index(name) for name in names_among("links", "link", links, link_names)
        ]

    if joints is not None:
        driven = names_among("joints", "independent joint", joints, model.joint_names)
    elif links is None:
        driven = model.joint_names
    else:
        own = {joint.name for k in chosen for joint in constants.description.links[k].joints}
        driven = [name for name in model.joint_names if name in own]
    terms = [
        JointTerm(
            parameter,
            slot.joint.name,
            range(slot.v, slot.v + slot.joint.nv),
            _UNITS[parameter][slot.joint.kind == "prismatic"],
        )
        for slot in map(constants.coordinates.slots.__getitem__, driven)
        for parameter in JOINT_PARAMETERS
        if parameter in wanted
        and (slot.joint.nv == 1 or (slot.joint.kind == "ball" and parameter != "offset"))
    ]

    chosen = chosen if inertial else []
    for k in chosen:
        if "mass" not in inertial and not values["mass"][k]:
            raise ArgumentError(f"The link {link_names[k]!r} has no mass, so fit its mass too.")
    if len(chosen) > MAX_FITTED_LINKS:
        raise ArgumentError(
            f"{len(chosen)} links are more than the limit of {MAX_FITTED_LINKS} for one fit. "
            "Choose some with `links`."
        )
    if not model.nv or not (chosen or terms):
        raise ArgumentError(
            "There is nothing to fit: no moving link or joint that was chosen has the parameters "
            "in `fit`. A link without mass is fitted only if it is named in `links`."
        )
    return Selection(inertial, chosen, links is not None, terms)


def checked_prior_width(width: Any) -> float:
    if not isinstance(width, Real) or not 1e-3 <= float(width) <= 1e3:
        raise ArgumentError(f"prior_width must lie from 0.001 to 1000, not {width!r}.")
    return float(width)


def names_among(argument: str, kind: str, given: Names, valid: Sequence[str]) -> list[str]:
    """The `given` names, once each and in the order of `valid`."""
    if not isinstance(given, Iterable):
        raise ArgumentTypeError(f"{argument} is a list of names, not {given!r}.")
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if not isinstance(name, str) or name not in valid:
            hint = suggest(str(name), valid)
            raise ArgumentError(f"{argument}: no {kind} is named {name!r}. {hint}")
    return [name for name in valid if name in names]
