"""Error functions, hyperbolic functions, `hypot` and `fmod` in IR, the same for every target."""

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache

from torchrbd.compiler.codegen.exponentials import exp, expm1, log, log1p
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.series import economised, scaled_pi

_TAIL_BEGINS = 0.5
_TAIL_VANISHES = {32: 10.5, 64: 27.5}
_TAIL_CENTRE = 3
_ONE_VANISHES = 2.0**30
"""Beyond this, `x² ± 1` is `x²`."""


@cache
def _erf_series(bits: int) -> list[float]:
    """`erf(x) / x - 1`, in powers of `x²`."""
    scale = Fraction(2 << 100, math.isqrt(scaled_pi(200)))
    return economised(
        lambda k: scale * Fraction((-1) ** k, math.factorial(k) * (2 * k + 1)) - (k == 0),
        "0.25",
        5 if bits == 32 else 10,
    )


@cache
def _tail_series(bits: int) -> list[float]:
    """`(x + c) exp(x²) erfc(x)` in powers of `(x - c) / (x + c)`, through Chebyshev's points."""
    c, count = _TAIL_CENTRE, 10 if bits == 32 else 22
    low, high = ((x - c) / (x + c) for x in (_TAIL_BEGINS, _TAIL_VANISHES[bits]))

    def scaled_tail(t: Decimal) -> Decimal:
        rest = x = c * (1 + t) / (1 - t)
        for k in range(1500, 0, -1):  # Laplace's continued fraction
            rest = x + k / (2 * rest)
        return (x + c) / rest / (Decimal(scaled_pi(200)) / 2**200).sqrt()

    with localcontext(Context(prec=50)):
        angles = (math.pi * (k + 0.5) / count for k in range(count))
        points = [Decimal(f"{low + (high - low) * (1 + math.cos(a)) / 2:.6f}") for a in angles]
        series = [scaled_tail(t) for t in points]
        for k in range(1, count):  # Newton's divided differences
            for i in reversed(range(k, count)):
                series[i] = (series[i] - series[i - 1]) / (points[i] - points[i - k])
        for k in reversed(range(count - 1)):  # and his form multiplied out
            for i in range(k, count - 1):
                series[i] -= points[k] * series[i + 1]
    return [float(a) for a in series]


def _central_erf(b: Block, x: str) -> str:
    return b.fma(b.polynomial(_erf_series(b.bits), b.mul(x, x)), x, x)


def _tail(b: Block, size: str) -> str:
    """`erfc` from `_TAIL_BEGINS` on."""
    end, centre = b.const(_TAIL_VANISHES[b.bits]), b.const(_TAIL_CENTRE)
    x = b.select(b.compare("ogt", size, end), end, size)
    shifted, square = b.add(x, centre), b.mul(x, x)
    scaled = b.div(b.polynomial(_tail_series(b.bits), b.div(b.sub(x, centre), shifted)), shifted)
    excess = b.intrinsic("fma", b.neg(x), x, square)  # exp would magnify the square's rounding
    return b.mul(b.fma(scaled, excess, scaled), exp(b, b.neg(square)))


def _erf(b: Block, x: str) -> str:
    size = b.intrinsic("fabs", x)
    outer = b.intrinsic("copysign", b.sub(b.const(1.0), _tail(b, size)), x)
    return b.select(b.compare("olt", size, b.const(_TAIL_BEGINS)), _central_erf(b, x), outer)


def _erfc(b: Block, x: str) -> str:
    size = b.intrinsic("fabs", x)
    tail, inner = _tail(b, size), b.sub(b.const(1.0), _central_erf(b, x))
    outer = b.select(b.compare("olt", x, b.const(0.0)), b.sub(b.const(2.0), tail), tail)
    return b.select(b.compare("olt", size, b.const(_TAIL_BEGINS)), inner, outer)


def _cosh(b: Block, x: str) -> str:
    # From the root of eˣ, which overflows no sooner than the result.
    root, half = exp(b, b.mul(b.intrinsic("fabs", x), b.const(0.5))), b.const(0.5)
    return b.fma(b.mul(root, half), root, b.div(half, b.mul(root, root)))


def _sinh(b: Block, x: str) -> str:
    size, one = b.intrinsic("fabs", x), b.const(1.0)
    rise = expm1(b, size)
    near = b.mul(b.add(rise, b.div(rise, b.add(rise, one))), b.const(0.5))
    far = b.compare("ogt", size, b.const(80.0))
    return b.intrinsic("copysign", b.select(far, _cosh(b, x), near), x)


def _log_of_double_if_huge(b: Block, x: str, otherwise: str) -> str:
    huge = b.compare("ogt", x, b.const(_ONE_VANISHES))
    return b.select(huge, b.add(log(b, x), b.const(math.log(2))), otherwise)


def _asinh(b: Block, x: str) -> str:
    size, one = b.intrinsic("fabs", x), b.const(1.0)
    root = b.intrinsic("sqrt", b.fma(x, x, one))
    near = log1p(b, b.fma(size, b.div(size, b.add(root, one)), size))
    return b.intrinsic("copysign", _log_of_double_if_huge(b, size, near), x)


def _acosh(b: Block, x: str) -> str:
    one = b.const(1.0)
    above = b.sub(x, one)
    near = log1p(b, b.fma(b.intrinsic("sqrt", above), b.intrinsic("sqrt", b.add(x, one)), above))
    return _log_of_double_if_huge(b, x, near)


def _atanh(b: Block, x: str) -> str:
    size = b.intrinsic("fabs", x)
    twice = log1p(b, b.div(b.add(size, size), b.sub(b.const(1.0), size)))
    return b.intrinsic("copysign", b.mul(twice, b.const(0.5)), x)


def _hypot(b: Block, x: str, y: str) -> str:
    x, y, one = b.intrinsic("fabs", x), b.intrinsic("fabs", y), b.const(1.0)
    steep = b.compare("olt", x, y)
    long, short = b.select(steep, y, x), b.select(steep, x, y)
    ratio = b.select(b.compare("oeq", x, y), one, b.div(short, long))  # for 0/0
    length = b.mul(long, b.intrinsic("sqrt", b.fma(ratio, ratio, one)))
    for side in (x, y):  # even if the other is NaN
        length = b.select(b.compare("oeq", side, b.const(math.inf)), side, length)
    return length


def _fmod(b: Block, x: str, y: str) -> str:
    """Exact: each round takes off a multiple of `y` unrounded. Only huge quotients need two."""
    size, modulus = b.intrinsic("fabs", x), b.intrinsic("fabs", y)
    before, loop = b.current, f"fmod{len(b.lines)}"
    b.do(f"br label %{loop}")
    b.label(loop)
    old = b.let(f"phi {b.real} [{size}, %{before}], [%{loop}.rest, %{loop}]")
    less = b.intrinsic("fma", b.neg(b.intrinsic("rint", b.div(old, modulus))), modulus, old)
    done = b.compare("olt", b.intrinsic("fabs", old), modulus)
    b.do(f"%{loop}.rest = select {b.flag} {done}, {b.real} {old}, {b.real} {less}")
    rest = f"%{loop}.rest"
    again = b.compare("oge", b.intrinsic("fabs", rest), modulus)
    if b.lanes > 1:
        again = b.let(f"icmp ne i{b.lanes} {b.let(f'bitcast {b.flag} {again} to i{b.lanes}')}, 0")
    b.do(f"br i1 {again}, label %{loop}, label %{loop}.done")
    b.label(f"{loop}.done")
    rest = b.select(b.compare("olt", rest, b.const(0.0)), b.add(rest, modulus), rest)
    return b.intrinsic("copysign", rest, x)


RULES: dict[str, Callable[..., str]] = {
    "erf": _erf,
    "erfc": _erfc,
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "hypot": _hypot,
    "fmod": _fmod,
}
