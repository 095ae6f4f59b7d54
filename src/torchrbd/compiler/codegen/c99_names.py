"""Users' text in C: as a name only if it is a harmless one, and else as an escaped comment."""

import re
from urllib.parse import quote

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
char16_t char32_t class compl concept const const_cast consteval constexpr constinit continue
co_await co_return co_yield decltype default delete do double dynamic_cast else enum explicit export
extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local
throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
while xor xor_eq"""
_MACROS = "I complex errno i386 imaginary linux math_errhandling stderr stdin stdout unix"
_MATH = """abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp
exp2 exp10 expm1 fabs fdim finite floor fma fmax fmin fmod fpclassify frexp gamma hypot ilogb
isfinite isinf isnan isnormal j0 j1 jn ldexp lerp lgamma llrint llround log log10 log1p log2 logb
lrint lround modf nan nearbyint nextafter pow remainder remquo rint round scalb scalbn signbit sin
sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn"""
_LIBRARY = """abort clock close conj div exit free index link main malloc memcpy memmove memset open
poll print printf puts raise rand random read remove select send signal sleep std system time wait
write"""
_RESERVED = {*_KEYWORDS.split(), *_MACROS.split()}
_TAKEN = {*_LIBRARY.split(), *(x + end for x in _MATH.split() for end in ("", "f", "l"))}


def is_parameter_name(name: str) -> bool:
    """Longer names in capitals are left to macros."""
    is_plain = re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) and len(name) < 48
    return bool(is_plain) and name not in _RESERVED and not (name.isupper() and len(name) > 1)


def is_function_name(name: str) -> bool:
    return is_parameter_name(name) and name not in _TAKEN


def comment(text: str) -> str:
    """Percent-encoded where it is not ASCII, or could end a comment or a line."""
    lines = (quote(x, " !\"#$&'()+,/:;<=>@[]^`{|}", errors="replace") for x in text.split("\n"))
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])
