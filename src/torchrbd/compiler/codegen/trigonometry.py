"""Sine, cosine and arctangent in IR, the same for every target."""

import math
from fractions import Fraction
from functools import cache

from torchrbd.compiler.codegen.huge_angles import quarter_turn, within_fast_range
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.series import economised


@cache
def _sine_and_cosine_series(bits: int) -> tuple[list[float], list[float]]:
    # A little beyond (π/4)²: near FAST_ANGLE, the nearest quarter turn is only estimated.
    def fit(first: int, count: int) -> list[float]:
        return economised(
            lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + first)), "0.7", count
        )

    return (fit(3, 3), fit(2, 4)) if bits == 32 else (fit(3, 6), fit(2, 7))


def nearest_whole(b: Block, x: str, scale: float) -> tuple[str, str]:
    """`x scale` rounded: as a float, and as an integer whose low bits are right."""
    magic = b.const(1.5 * 2**b.mantissa)
    shifted = b.intrinsic("fma", x, b.const(scale), magic)
    return b.sub(shifted, magic), b.to_bits(shifted)


def sincos(b: Block, x: str) -> tuple[str, str]:
    return fast_sincos(b, *within_fast_range(b, x))


def fast_sincos(b: Block, x: str, quarters: str | None = None) -> tuple[str, str]:
    """The sine and cosine of `x`, which is below `FAST_ANGLE`, plus some quarter turns."""
    turns, quadrant = nearest_whole(b, x, 2 / math.pi)
    quadrant = b.bitwise("add", quadrant, quarters) if quarters else quadrant
    for part in quarter_turn(b.bits):
        x = b.intrinsic("fma", turns, b.const(-part), x)
    z, (sines, cosines) = b.mul(x, x), _sine_and_cosine_series(b.bits)
    sine = b.fma(b.polynomial(sines, z), b.mul(z, x), x)
    cosine = b.polynomial([1.0, *cosines], z)

    odd, upper = (b.bitwise("shl", quadrant, b.bits - shift) for shift in (1, 2))
    swap, sine_sign = b.is_negative(odd), b.bitwise("and", upper, -(1 << b.bits - 1))

    def signed(value: str, sign: str) -> str:
        return b.from_bits(b.bitwise("xor", b.to_bits(value), sign))

    return (
        signed(b.select(swap, cosine, sine), sine_sign),
        signed(b.select(swap, sine, cosine), b.bitwise("xor", sine_sign, odd)),
    )


@cache
def _arctangent_series(bits: int) -> list[float]:
    return economised(
        lambda k: Fraction((-1) ** (k + 1), 2 * k + 3), "0.172", 5 if bits == 32 else 11
    )


def atan2(b: Block, y: str, x: str) -> str:
    rise, run, one = b.intrinsic("fabs", y), b.intrinsic("fabs", x), b.const(1.0)
    steep = b.compare("ogt", rise, run)
    ratio = b.div(b.select(steep, run, rise), b.select(steep, rise, run))
    on_diagonal = b.select(b.compare("oeq", run, b.const(0.0)), run, one)  # for 0/0 and ∞/∞
    ratio = b.select(b.compare("oeq", rise, run), on_diagonal, ratio)
    far = b.compare("ogt", ratio, b.const(math.tan(math.pi / 8)))
    t = b.select(far, b.div(b.sub(ratio, one), b.add(ratio, one)), ratio)
    z = b.mul(t, t)
    angle = b.fma(b.polynomial(_arctangent_series(b.bits), z), b.mul(z, t), t)
    angle = b.select(far, b.add(angle, b.const(math.pi / 4)), angle)
    angle = b.select(steep, b.sub(b.const(math.pi / 2), angle), angle)
    angle = b.select(b.is_negative(b.to_bits(x)), b.sub(b.const(math.pi), angle), angle)
    return b.intrinsic("copysign", angle, y)


def _cofunction(b: Block, x: str) -> str:
    return b.intrinsic("sqrt", b.mul(b.sub(b.const(1.0), x), b.add(b.const(1.0), x)))


def asin(b: Block, x: str) -> str:
    return atan2(b, x, _cofunction(b, x))


def acos(b: Block, x: str) -> str:
    return atan2(b, _cofunction(b, x), x)
