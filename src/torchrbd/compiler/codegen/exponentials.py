"""Exponentials and logarithms in IR, the same for every target."""

import math
from fractions import Fraction
from functools import cache

from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.series import economised
from torchrbd.compiler.codegen.trigonometry import nearest_whole

_LOG_TWO = {
    32: (0.6931471824645996, -1.904654299957768e-09),
    64: (math.log(2), 2.3190468138462996e-17),
}
_BIAS = {32: 127, 64: 1023}
_BEYOND_EXP = {32: 110.0, 64: 760.0}
_ONE_VANISHES = 45.0


def _clip(b: Block, x: str, bound: float) -> str:
    x = b.select(b.compare("olt", x, b.const(-bound)), b.const(-bound), x)
    return b.select(b.compare("ogt", x, b.const(bound)), b.const(bound), x)


def _split(b: Block, x: str) -> tuple[str, str]:
    """`k` and `p` with `eˣ = 2ᵏ (1 + p)`."""
    k, _ = nearest_whole(b, x, 1 / math.log(2))
    for part in _LOG_TWO[b.bits]:
        x = b.intrinsic("fma", k, b.const(-part), x)
    series = [1 / math.factorial(n) for n in range(2, 8 if b.bits == 32 else 14)]
    return k, b.fma(b.polynomial(series, x), b.mul(x, x), x)


def _two_to(b: Block, k: str) -> str:
    biased = b.bitwise("add", nearest_whole(b, k, 1.0)[1], _BIAS[b.bits])
    return b.from_bits(b.bitwise("shl", biased, b.mantissa))


def exp(b: Block, x: str) -> str:
    k, p = _split(b, _clip(b, x, _BEYOND_EXP[b.bits]))
    # In two factors, so that overflow and underflow happen as they should.
    half, _ = nearest_whole(b, k, 0.5)
    return b.mul(b.mul(b.add(p, b.const(1.0)), _two_to(b, half)), _two_to(b, b.sub(k, half)))


def _bounded_expm1(b: Block, x: str) -> str:
    k, p = _split(b, _clip(b, x, _ONE_VANISHES))
    scale = _two_to(b, k)
    return b.fma(scale, p, b.sub(scale, b.const(1.0)))


def expm1(b: Block, x: str) -> str:
    return b.select(b.compare("ogt", x, b.const(_ONE_VANISHES)), exp(b, x), _bounded_expm1(b, x))


def tanh(b: Block, x: str) -> str:
    t = _bounded_expm1(b, b.mul(b.intrinsic("fabs", x), b.const(-2.0)))
    return b.intrinsic("copysign", b.div(t, b.add(t, b.const(2.0))), x)


@cache
def _artanh_series(bits: int) -> list[float]:
    return economised(lambda k: Fraction(1, 2 * k + 3), "0.0295", 3 if bits == 32 else 7)


def log(b: Block, x: str) -> str:
    zero, one, boost = b.const(0.0), b.const(1.0), b.mantissa + 2
    tiny = b.compare("olt", x, b.const(2.0 ** (1 - _BIAS[b.bits])))
    raw = b.to_bits(b.select(tiny, b.mul(x, b.const(2.0**boost)), x))
    # x = 2ᵏ m, with m between √½ and √2.
    power = b.bitwise("ashr", b.bitwise("sub", raw, b.to_bits(b.const(0.5**0.5))), b.mantissa)
    m = b.from_bits(b.bitwise("sub", raw, b.bitwise("shl", power, b.mantissa)))
    k = b.let(f"sitofp {b.whole} {power} to {b.real}")
    k = b.select(tiny, b.sub(k, b.const(boost)), k)
    s = b.div(b.sub(m, one), b.add(m, one))
    z, twice = b.mul(s, s), b.add(s, s)
    result = b.fma(b.polynomial(_artanh_series(b.bits), z), b.mul(z, twice), twice)
    for part in reversed(_LOG_TWO[b.bits]):
        result = b.fma(k, b.const(part), result)
    result = b.select(b.compare("oeq", x, b.const(math.inf)), x, result)
    result = b.select(b.compare("oeq", x, zero), b.const(-math.inf), result)
    return b.select(b.compare("ult", x, zero), b.const(math.nan), result)


def log1p(b: Block, x: str) -> str:
    rounded = b.add(x, b.const(1.0))
    lost = b.div(b.sub(x, b.sub(rounded, b.const(1.0))), rounded)
    return b.add(log(b, rounded), b.select(b.compare("ord", lost, lost), lost, b.const(0.0)))


def power(b: Block, base: str, exponent: str) -> str:
    zero, one, size = b.const(0.0), b.const(1.0), b.intrinsic("fabs", base)
    result = b.select(b.compare("oeq", size, one), one, exp(b, b.mul(exponent, log(b, size))))

    def is_fraction(value: str) -> str:
        return b.compare("une", b.intrinsic("floor", value), value)

    odd = is_fraction(b.mul(exponent, b.const(0.5)))
    of_negative = b.select(odd, b.neg(result), result)
    no_root = b.select(b.compare("oeq", size, b.const(math.inf)), result, b.const(math.nan))
    of_negative = b.select(is_fraction(exponent), no_root, of_negative)
    result = b.select(b.compare("olt", base, zero), of_negative, result)
    return b.select(b.compare("oeq", exponent, zero), one, result)
