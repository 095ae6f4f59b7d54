"""States from one model of a robot to another."""

from typing import Any

from torchrbd.algorithms.conversion import Conversion
from torchrbd.api.binding import Binding, operation
from torchrbd.api.evaluate import Array, check_model, evaluate
from torchrbd.api.joint_matching import paired_slots
from torchrbd.errors import ArgumentError
from torchrbd.isolation import isolated
from torchrbd.model.constants import ModelConstants
from torchrbd.model.model import CONSTANTS_BY_KEY, Model, without_replaced


def convert(
    source: Model,
    target: Model,
    q: Array,
    v: Array | None = None,
    a: Array | None = None,
    tau: Array | None = None,
) -> Any:
    """A state of `source`, in the convention and joint order of `target`.

    `q` is `(..., nq)`, and `v`, `a` and `tau` are `(..., nv)`. `a` needs `v`. The result is `q`
    if that is all that was given, and otherwise a tuple of what was given, in the order `q`, `v`,
    `a`, `tau`. The two models must have the same joints, but may come from different files.
    """
    check_model(source, "source")
    check_model(target, "target")
    if a is not None and v is None:
        raise ArgumentError("a needs v: accelerations differ between conventions by ω × v.")
    rates = {name: x for name, x in (("v", v), ("a", a), ("tau", tau)) if x is not None}
    # No parameter plays a part, so none should add batch dimensions or ask for a gradient.
    plain = without_replaced(source)
    return evaluate(_convert, plain, (target._constants.key, tuple(rates)), {"q": q, **rates})


@operation
def _convert(constants: ModelConstants, target_key: str, names: tuple[str, ...]) -> Binding:
    target = CONSTANTS_BY_KEY[target_key]
    pairs = isolated(lambda: paired_slots(constants, target))
    conversion = Conversion(constants.coordinates, target.coordinates, pairs)
    return Binding(
        dict.fromkeys(names, (constants.nv,)),
        lambda data, *rates: conversion(data.tables, data.q, dict(zip(names, rates, strict=True))),
    )
