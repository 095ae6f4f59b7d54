"""Checks of the plain numbers among a function's arguments."""

import math
from numbers import Integral, Real
from typing import Any

from torchrbd.errors import ArgumentError, ArgumentTypeError


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ArgumentTypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= int(value) <= most:
        raise ArgumentError(f"{name} is {value}; expected {least} to {most:,}.")
    return int(value)


def positive_number(name: str, value: Any, finite: bool = False) -> float:
    if not isinstance(value, Real):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}.")
    if not float(value) > 0:
        raise ArgumentError(f"{name} must be positive, not {value}.")
    if finite and math.isinf(value):
        raise ArgumentError(f"{name} must be finite, not {value}.")
    return float(value)
