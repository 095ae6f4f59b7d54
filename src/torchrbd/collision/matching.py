"""Whether a file or some shapes belong to a model.

Robots of one family share their links' names, so the joints' places are compared too.
"""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from torchrbd.api.toolkit import Description
from torchrbd.errors import ArgumentError, ModelWarning, quoted
from torchrbd.io import RobotSource, read

Places = Mapping[str, tuple[str, Any]]
"""For each link on a one-axis joint, its parent's name and the top three rows of its `origin`."""

# In m, and in the entries of a rotation. Calibration moves a joint by less.
_SAME_PLACE = 0.02


def places_of(robot: Description) -> Places:
    """No option of `load` changes them."""
    return {
        link.name: (robot.links[link.parent].name, np.round(link.origin[:3], 4).tolist())
        for link in robot.links
        if link.parent >= 0 and any(joint.nv == 1 for joint in link.joints)
    }


def check_shapes(places: Places, model: Description) -> None:
    """Raise unless `model` has its joints at the `places` that some shapes were made for."""
    _check_places(places, model, f"These shapes were made for another robot than {model.name!r}")


def check_file(
    source: RobotSource,
    xacro_args: Mapping[str, Any] | None,
    model: Description,
    shaped: Iterable[str],
) -> Description:
    """The robot in `source`, if `model` has its `shaped` links, and its joints in their places.

    A model that has none of the file's jointed links is refused, whatever is `shaped`.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # they came with the model
        file = read(source, mimic=False, xacro_args=xacro_args)
    mismatch = f"The file of {file.name!r} does not match the model of {model.name!r}"
    ours, places = {link.name for link in model.links}, places_of(file)
    needed = [*shaped, *(places if ours.isdisjoint(places) else ())]
    if unknown := [name for name in dict.fromkeys(needed) if name not in ours]:
        raise ArgumentError(f"{mismatch}: the model has no links {quoted(unknown)}.")
    _check_places(places, model, mismatch)
    return file


def _check_places(places: Places, model: Description, mismatch: str) -> None:
    ours = places_of(model)
    moved = [
        name
        for name, (parent, origin) in places.items()
        if name in ours
        and ours[name][0] == parent
        and not np.allclose(origin, ours[name][1], rtol=0, atol=_SAME_PLACE)
    ]
    if moved:
        raise ArgumentError(f"{mismatch}: the joints of the links {quoted(moved)} lie elsewhere.")
