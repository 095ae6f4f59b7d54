"""A slider for each coordinate of a joint. A rotation's are roll, pitch and yaw."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from torchrbd.api.toolkit import Model, Slot, constants_of
from torchrbd.errors import require
from torchrbd.viewer.instances import Floats

_DIGITS = 3
# In m, for a translation that has no limits.
_TRAVEL = 1.0


def add_sliders(gui: Any, model: Model, q: Floats, moved: Callable[[], None]) -> dict[str, Any]:
    """The sliders by their labels. Each writes its own entries of `q`, and then calls `moved`."""
    so3 = require("viser.transforms", "viewer", "The viewer").SO3
    coordinates, sliders = constants_of(model).coordinates, {}

    def add(label: str, value: float, lower: float, upper: float) -> Any:
        # What is shown may lie beyond the limits.
        lower, upper, value = (
            round(float(x), _DIGITS) for x in (min(lower, value), max(upper, value), value)
        )
        sliders[label] = gui.add_slider(label, lower, upper, 10.0**-_DIGITS, value, hint=label)
        return sliders[label]

    def slide(entry: int, event: Any) -> None:
        q[entry] = event.target.value
        moved()

    def turn(entries: list[int], angles: list[Any], _: Any) -> None:
        q[entries] = so3.from_rpy_radians(*(x.value for x in angles)).as_quaternion_xyzw()
        moved()

    for slot in coordinates.slots.values():
        joint = slot.joint
        name = "base" if joint is coordinates.base else joint.name
        if joint.nq == 1:
            add(name, q[slot.q], *_range(slot, q[slot.q])).on_update(partial(slide, slot.q))
            continue
        for entry, axis in enumerate("xyz" if joint.kind == "floating" else "", slot.q):
            slider = add(f"{name} {axis}", q[entry], q[entry] - _TRAVEL, q[entry] + _TRAVEL)
            slider.on_update(partial(slide, entry))
        entries = coordinates.quaternion(slot)
        rpy = so3.from_quaternion_xyzw(q[entries] / np.linalg.norm(q[entries])).as_rpy_radians()
        angles = [
            add(f"{name} {axis}", np.nan_to_num(angle), -math.pi, math.pi)
            for axis, angle in zip(("roll", "pitch", "yaw"), rpy, strict=True)
        ]
        for slider in angles:
            slider.on_update(partial(turn, entries, angles))
    return sliders


def _range(slot: Slot, value: float) -> tuple[float, float]:
    """The limits, where they are near enough for a slider to be of use."""
    joint = slot.joint
    if joint.upper - joint.lower <= 100:
        return joint.lower, joint.upper
    span = _TRAVEL if joint.kind == "prismatic" else math.pi
    return max(joint.lower, value - span), min(joint.upper, value + span)
