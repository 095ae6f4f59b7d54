"""The slow path of sine and cosine: Payne and Hanek's exact reduction of a huge angle."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache, partial, reduce

import numpy as np

from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.series import scaled_pi

FAST_ANGLE = {32: 1e6, 64: 1e15}
"""Larger angles, in rad, take the slow path."""
_TURN_WORDS = 20


@cache
def quarter_turn(bits: int) -> list[float]:
    """π/2 as a sum of two floats, which is enough below `FAST_ANGLE`."""
    rest, parts = Fraction(scaled_pi(256), 1 << 257), []
    for _ in range(2):
        parts.append(float(np.float32(rest)) if bits == 32 else float(rest))
        rest -= Fraction(parts[-1])
    return parts


def within_fast_range(b: Block, x: str) -> tuple[str, str]:
    """`x`, less some quarter turns in any lane where it is huge, and their number modulo 4."""
    mask = b.let(f"bitcast {b.flag} {_is_huge(b, x)} to i{b.lanes}")
    with _rarely(b, b.let(f"icmp ne i{b.lanes} {mask}, 0")) as (before, slow):
        pair = b.let(f"call {_pair(b)} @reduce_angles{b.lanes}({b.real} {x})")
        rest, quarters = (b.let(f"extractvalue {_pair(b)} {pair}, {k}") for k in (0, 1))
    b.needs[_reduce_angles(b.bits, b.lanes)] = None
    return (
        b.let(f"phi {b.real} [{x}, %{before}], [{rest}, %{slow}]"),
        b.let(f"phi {b.whole} [zeroinitializer, %{before}], [{quarters}, %{slow}]"),
    )


def all_within_fast_range(b: Block, angles: list[str]) -> list[str]:
    """Scalar angles, each less its whole turns if it is huge. One branch serves them all."""
    largest = reduce(partial(b.intrinsic, "maxnum"), [b.intrinsic("fabs", x) for x in angles])
    with _rarely(b, _is_huge(b, largest)) as (before, slow):
        rests = [b.let(f"call {b.real} @reduce_angle({b.real} {x})") for x in angles]
    b.needs[_reduce_angle(b.bits)] = None
    return [
        b.let(f"phi {b.real} [{x}, %{before}], [{rest}, %{slow}]")
        for x, rest in zip(angles, rests, strict=True)
    ]


@contextmanager
def _rarely(b: Block, flag: str) -> Iterator[tuple[str, str]]:
    """Write code that runs only if `flag` is set. Gives the labels before it and of it."""
    before, slow, after = b.current, f"slow{len(b.lines)}", f"after{len(b.lines)}"
    b.do(f"br i1 {flag}, label %{slow}, label %{after}, !prof !0")
    b.label(slow)
    b.needs[_turns()] = None
    yield before, slow
    b.do(f"br label %{after}")
    b.label(after)


def _is_huge(b: Block, x: str) -> str:
    return b.compare("ogt", b.intrinsic("fabs", x), b.const(FAST_ANGLE[b.bits]))


def _pair(b: Block) -> str:
    return f"{{{b.real}, {b.whole}}}"


@cache
def _reduce_angles(bits: int, lanes: int) -> str:
    """The slow path for a vector."""
    b = Block(bits, lanes)
    rest, quarters = _reduce_huge_lanes(b, "%x")
    pair = b.let(f"insertvalue {_pair(b)} poison, {b.real} {rest}, 0")
    pair = b.let(f"insertvalue {_pair(b)} {pair}, {b.whole} {quarters}, 1")
    b.do(f"ret {_pair(b)} {pair}")
    return b.define(
        f"internal {_pair(b)} @reduce_angles{lanes}({b.real} %x) noinline cold nounwind"
    )


@cache
def _reduce_angle(bits: int) -> str:
    """The slow path for a scalar. Its result lies within ±5π/4, where rounding costs least."""
    b = Block(bits, 1)
    rest, quarters = _reduce_scalar(b, "%x")
    signed = b.bitwise("ashr", b.bitwise("shl", quarters, bits - 2), bits - 2)
    count = b.let(f"sitofp {b.whole} {signed} to {b.real}")
    for part in reversed(quarter_turn(bits)):
        rest = b.intrinsic("fma", count, b.const(part), rest)
    b.do(f"ret {b.real} {b.select(_is_huge(b, '%x'), rest, '%x')}")
    return b.define(f"internal {b.real} @reduce_angle({b.real} %x) noinline cold nounwind")


@cache
def _turns() -> str:
    """The binary digits of 1/2π, after one word of zeros; and the odds of the slow path."""
    digits = (1 << 64 * (_TURN_WORDS - 1) + 1400) // (2 * scaled_pi(1400))
    words = ", ".join(
        f"i64 {digits >> 64 * k & (1 << 64) - 1}" for k in reversed(range(_TURN_WORDS))
    )
    table = f"@turns = internal constant [{_TURN_WORDS} x i64] [{words}], align 8"
    return table + '\n!0 = !{!"branch_weights", i32 1, i32 100000}'


def _reduce_huge_lanes(b: Block, x: str) -> tuple[str, str]:
    b.do("br label %lane")
    b.label("lane")
    b.do("%i = phi i32 [0, %entry], [%next, %lane]")
    b.do(f"%rests_before = phi {b.real} [poison, %entry], [%rests, %lane]")
    b.do(f"%counts_before = phi {b.whole} [poison, %entry], [%counts, %lane]")
    rest, quarters = _reduce_scalar(b, b.let(f"extractelement {b.real} {x}, i32 %i"))
    b.do(f"%rests = insertelement {b.real} %rests_before, {b.scalar} {rest}, i32 %i")
    b.do(f"%counts = insertelement {b.whole} %counts_before, i{b.bits} {quarters}, i32 %i")
    b.do("%next = add i32 %i, 1")
    b.do(f"br i1 {b.let(f'icmp ult i32 %next, {b.lanes}')}, label %lane, label %done")
    b.label("done")
    huge = _is_huge(b, x)
    counts = b.let(f"select {b.flag} {huge}, {b.whole} %counts, {b.whole} zeroinitializer")
    return b.select(huge, "%rests", x), counts


def _reduce_scalar(b: Block, x: str) -> tuple[str, str]:
    wide = x if b.bits == 64 else b.let(f"fpext float {x} to double")
    turn = _fraction_of_a_turn(b, b.let(f"bitcast double {wide} to i64"))
    quarters = b.let(f"lshr i128 {b.let(f'add i128 {turn}, {1 << 125}')}, 126")
    # Without its two top bits, and read as signed, it is the distance to the nearest quarter.
    high = b.let(f"trunc i128 {b.let(f'lshr i128 {turn}, 62')} to i64")
    low = b.let(f"trunc i128 {b.let(f'and i128 {turn}, {(1 << 62) - 1}')} to i64")
    rest = b.let(f"fsub double {wide}, {wide}")  # NaN for infinity
    for word, unit in ((low, 2.0**-128), (high, 2.0**-66)):
        number, scale = b.let(f"sitofp i64 {word} to double"), Block(64, 1).const(math.tau * unit)
        rest = b.let(
            f"call double @llvm.fmuladd.f64(double {number}, double {scale}, double {rest})"
        )
    rest = rest if b.bits == 64 else b.let(f"fptrunc double {rest} to float")
    return rest, b.let(f"trunc i128 {quarters} to i{b.bits}")


def _fraction_of_a_turn(b: Block, raw: str) -> str:
    """For the bits of a double `m 2ᵉ`. Only 128 digits of 1/2π, from the e-th on, affect it."""
    exponent = b.let(f"and i64 {b.let(f'lshr i64 {raw}, 52')}, 2047")
    mantissa = b.let(f"or i64 {b.let(f'and i64 {raw}, {(1 << 52) - 1}')}, {1 << 52}")
    start = b.let(f"call i64 @llvm.usub.sat.i64(i64 {exponent}, i64 {1075 - 64})")
    first = b.let(f"getelementptr i64, ptr @turns, i64 {b.let(f'lshr i64 {start}, 6')}")
    places = (b.let(f"getelementptr i64, ptr {first}, i64 {k}") for k in range(3))
    words = [b.let(f"load i64, ptr {place}, align 8") for place in places]
    shifted = [
        b.let(f"call i64 @llvm.fshl.i64(i64 {words[k]}, i64 {words[k + 1]}, i64 {start})")
        for k in (0, 1)
    ]
    high, low, mantissa = (b.let(f"zext i64 {word} to i128") for word in (*shifted, mantissa))
    window = b.let(f"or i128 {b.let(f'shl i128 {high}, 64')}, {low}")
    turn = b.let(f"mul i128 {mantissa}, {window}")
    negative, opposite = b.let(f"icmp slt i64 {raw}, 0"), b.let(f"sub i128 0, {turn}")
    return b.let(f"select i1 {negative}, i128 {opposite}, i128 {turn}")
