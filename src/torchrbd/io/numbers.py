"""Numbers in XML attributes: read where there is one reading, and refused otherwise."""

import math
import re

from torchrbd.io.markup import Element
from torchrbd.model.description import Vector

# Far above any physical value, and low enough that an inertia's products stay finite.
MAX_MAGNITUDE = 1e30

# Stricter than float(), which also takes "1_0" and the digits of other scripts.
_NUMBER = re.compile(
    r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan)", re.ASCII | re.IGNORECASE
)
_COMMA_BETWEEN_DIGITS = re.compile(r"\d,\d")


def vector(element: Element | None, name: str, default: Vector) -> Vector:
    """As many finite numbers as `default` has, which stands in for an absent attribute."""
    if element is None or name not in element.attributes:
        return default
    return _finite(element, name, len(default))


def scalar(element: Element, name: str, default: float | None = None) -> float:
    """One finite number. Without a `default` the attribute must be there."""
    if default is not None and name not in element.attributes:
        return default
    return _finite(element, name, 1)[0]


def not_negative(element: Element, name: str, default: float | None) -> float:
    """`scalar`, from zero up."""
    value = scalar(element, name, default)
    if value < 0:
        raise element.error(f"{element.show(name)} is negative; expected zero or more.")
    return value


def bound(element: Element, name: str, default: float) -> float:
    """One number, which may be infinite."""
    return _parse(element, name, 1)[0] if name in element.attributes else default


def agree(text: str, value: float) -> bool:
    """Whether every word of `text`, which is not otherwise read, is the number `value`."""
    return all(_NUMBER.fullmatch(word) and float(word) == value for word in text.split())


def _finite(element: Element, name: str, count: int) -> Vector:
    values = _parse(element, name, count)
    if max(map(abs, values)) > MAX_MAGNITUDE:
        raise element.error(
            f"{element.show(name)} must be finite, and at most {MAX_MAGNITUDE:g} in size."
        )
    return values


def _parse(element: Element, name: str, count: int) -> Vector:
    text = element.attribute(name).replace("\N{MINUS SIGN}", "-")
    words = _split(text, count)
    if len(words) != count or not all(map(_NUMBER.fullmatch, words)):
        expected = "one number" if count == 1 else f"{count} numbers separated by spaces"
        hint = " Write decimals with a point, not a comma." if "," in text else ""
        raise element.error(f"expected {expected}, but found {element.show(name)}.{hint}")
    values = tuple(map(float, words))
    if any(map(math.isnan, values)):
        raise element.error(f"{element.show(name)} holds NaN, where a number is expected.")
    return values


def _split(text: str, count: int) -> list[str]:
    if "," not in text:
        return text.split(maxsplit=count)
    # In "1,5, 2" the two commas are used differently, so the first may be a decimal comma.
    if "." not in text and _COMMA_BETWEEN_DIGITS.search(text) and len(text.split()) > 1:
        return []
    return [word.strip() for word in text.split(",", count)]
