"""Sine, cosine and arctangent in IR, the same for every target."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.series import economised, scaled_pi

FAST_ANGLE = {32: 1e6, 64: 1e15}
"""Larger angles, in rad, take the slow path."""
_TURN_WORDS = 20


@cache
def _sine_and_cosine_series(bits: int) -> tuple[list[float], list[float]]:
    # A little beyond (π/4)²: near FAST_ANGLE, the nearest quarter turn is only estimated.
    def fit(first: int, count: int) -> list[float]:
        return economised(
            lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + first)), "0.7", count
        )

    return (fit(3, 3), fit(2, 4)) if bits == 32 else (fit(3, 6), fit(2, 7))


@cache
def _quarter_turn(bits: int) -> list[float]:
    """π/2 as a sum of three floats."""
    rest, parts = Fraction(scaled_pi(256), 1 << 257), []
    for _ in range(3):
        parts.append(float(np.float32(rest)) if bits == 32 else float(rest))
        rest -= Fraction(parts[-1])
    return parts


def nearest_whole(b: Block, x: str, scale: float) -> tuple[str, str]:
    """`x scale` rounded: as a float, and as an integer whose low bits are right."""
    magic = b.const(1.5 * 2**b.mantissa)
    shifted = b.intrinsic("fma", x, b.const(scale), magic)
    return b.sub(shifted, magic), b.to_bits(shifted)


def sincos(b: Block, x: str) -> tuple[str, str]:
    x = _within_fast_range(b, x)
    turns, quadrant = nearest_whole(b, x, 2 / math.pi)
    for part in _quarter_turn(b.bits):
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


def _within_fast_range(b: Block, x: str) -> str:
    """`x`, less whole turns in any lane where it is huge."""
    huge = b.compare("ogt", b.intrinsic("fabs", x), b.const(FAST_ANGLE[b.bits]))
    if b.lanes > 1:
        mask = b.let(f"bitcast {b.flag} {huge} to i{b.lanes}")
        huge = b.let(f"icmp ne i{b.lanes} {mask}, 0")
    before, slow, after = b.current, f"slow{len(b.lines)}", f"after{len(b.lines)}"
    b.do(f"br i1 {huge}, label %{slow}, label %{after}, !prof !0")
    b.label(slow)
    reduced = b.let(f"call {b.real} @less_turns({b.real} {x})")
    b.do(f"br label %{after}")
    b.label(after)
    b.needs[_less_turns(b.bits, b.lanes)] = None
    return b.let(f"phi {b.real} [{x}, %{before}], [{reduced}, %{slow}]")


@cache
def _less_turns(bits: int, lanes: int) -> str:
    """A function that brings each huge lane into [-π, π], and makes infinity NaN."""
    b = Block(bits, lanes)
    if lanes == 1:
        b.do(f"ret {b.real} {_payne_hanek(b, '%x')}")
    else:
        b.do("br label %lane")
        b.label("lane")
        b.do("%i = phi i32 [0, %entry], [%next, %lane]")
        b.do(f"%so_far = phi {b.real} [%x, %entry], [%updated, %lane]")
        reduced = _payne_hanek(b, b.let(f"extractelement {b.real} %x, i32 %i"))
        b.do(f"%updated = insertelement {b.real} %so_far, {b.scalar} {reduced}, i32 %i")
        b.do("%next = add i32 %i, 1")
        b.do(f"br i1 {b.let(f'icmp ult i32 %next, {lanes}')}, label %lane, label %done")
        b.label("done")
        huge = b.compare("ogt", b.intrinsic("fabs", "%x"), b.const(FAST_ANGLE[bits]))
        b.do(f"ret {b.real} {b.select(huge, '%updated', '%x')}")
    # The binary digits of 1/2π, after one word of zeros.
    digits = (1 << 64 * (_TURN_WORDS - 1) + 1400) // (2 * scaled_pi(1400))
    words = ", ".join(
        f"i64 {digits >> 64 * k & (1 << 64) - 1}" for k in reversed(range(_TURN_WORDS))
    )
    return "\n".join(
        [
            f"@turns = internal constant [{_TURN_WORDS} x i64] [{words}]",
            b.define(f"internal {b.real} @less_turns({b.real} %x) noinline cold nounwind"),
            '!0 = !{!"branch_weights", i32 1, i32 100000}',
        ]
    )


def _payne_hanek(b: Block, x: str) -> str:
    """For the scalar `x = m 2ᵉ`, only 128 digits of 1/2π, from the e-th on, affect the angle."""
    wide = x if b.bits == 64 else b.let(f"fpext float {x} to double")
    raw = b.let(f"bitcast double {wide} to i64")
    exponent = b.let(f"and i64 {b.let(f'lshr i64 {raw}, 52')}, 2047")
    mantissa = b.let(f"or i64 {b.let(f'and i64 {raw}, {(1 << 52) - 1}')}, {1 << 52}")
    start = b.let(f"call i64 @llvm.usub.sat.i64(i64 {exponent}, i64 {1075 - 64})")
    first = b.let(f"getelementptr i64, ptr @turns, i64 {b.let(f'lshr i64 {start}, 6')}")
    words = [
        b.let(f"load i64, ptr {b.let(f'getelementptr i64, ptr {first}, i64 {k}')}")
        for k in range(3)
    ]
    high, low = (
        b.let(f"call i64 @llvm.fshl.i64(i64 {words[k]}, i64 {words[k + 1]}, i64 {start})")
        for k in (0, 1)
    )
    long_mantissa, long_low = (b.let(f"zext i64 {value} to i128") for value in (mantissa, low))
    carry = b.let(f"lshr i128 {b.let(f'mul i128 {long_mantissa}, {long_low}')}, 64")
    carry = b.let(f"trunc i128 {carry} to i64")
    fraction = b.let(f"add i64 {b.let(f'mul i64 {mantissa}, {high}')}, {carry}")
    scale = b.let(
        f"call double @llvm.copysign.f64(double {Block(64, 1).const(math.tau / 2**64)}, double {wide})"
    )
    angle = b.let(f"fmul double {b.let(f'sitofp i64 {fraction} to double')}, {scale}")
    angle = b.let(f"fadd double {angle}, {b.let(f'fsub double {wide}, {wide}')}")
    return angle if b.bits == 64 else b.let(f"fptrunc double {angle} to float")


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
