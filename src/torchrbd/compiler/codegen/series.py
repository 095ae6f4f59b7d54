"""Polynomial approximations, worked out in exact arithmetic."""

from collections.abc import Callable
from fractions import Fraction
from math import comb

_TAYLOR_TERMS = 26


def economised(term: Callable[[int], Fraction], reach: str, count: int) -> list[float]:
    """`count` coefficients that fit the series `Σ term(k) zᵏ` almost best on `[0, reach]`.

    The highest power is removed, again and again, by subtracting a Chebyshev polynomial.
    """
    series, scale = [term(k) for k in range(_TAYLOR_TERMS)], 4 / Fraction(reach)
    for n in range(_TAYLOR_TERMS - 1, count - 1, -1):
        chebyshev = [
            (-1) ** k * Fraction(n * comb(n + k, 2 * k), n + k) * scale**k for k in range(n + 1)
        ]
        amount = series.pop() / chebyshev.pop()
        series = [a - amount * b for a, b in zip(series, chebyshev, strict=True)]
    return [float(a) for a in series]


def scaled_pi(bits: int) -> int:
    """`π 2^bits`, to within a few thousand, by Machin's formula."""

    def arctan_of_inverse(x: int) -> int:
        return sum(
            (-1) ** k * ((1 << bits) // (x ** (2 * k + 1) * (2 * k + 1))) for k in range(bits // 4)
        )

    return 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)
