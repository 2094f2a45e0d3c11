"""How C spells types, constants and names."""

import math
import re

import numpy as np

from einloom import ir

# math.h has each of these for doubles, and with a final `f` for floats.
_MATHS = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2
    expm1 fabs fdim floor fma fmax fmin fmod hypot ldexp lgamma log log10 log1p log2 logb nearbyint
    nextafter pow remainder rint round sin sinh sqrt tan tanh tgamma trunc"""
MATHS = frozenset(name + end for name in _MATHS.split() for end in ("", "f"))

_KEYWORDS = """alignas alignof asm auto bool break case char const constexpr continue default do
    double else enum extern false float for goto if inline int long nullptr register restrict return
    short signed sizeof static struct switch true typedef typeof union unsigned void volatile while
    isinf isnan isfinite signbit linux unix free malloc memcpy"""
_OWN = frozenset(("allocate", "apart", "floor_div", "floor_mod", "status", "done"))
# A variable may hide one of these, but a function can't share its name.
_LIBRARY = """main abort abs calloc div exit frexp gamma index j0 j1 jn labs memcmp memmove memset
    modf nan qsort rand random realloc select system y0 y1 yn"""
_RESERVED = MATHS | frozenset(_KEYWORDS.split())
_MACRO_OR_TYPE = re.compile(
    r"NAN|NULL|INFINITY|(M|FP|HUGE|EXIT)_\w+|\w+_(t|MIN|MAX|\w*(8|16|32|64))"
)


def is_reserved(name: str) -> bool:
    """Whether C or its library has a meaning for it, as the name of a function."""
    return name in _RESERVED or name in _LIBRARY.split()


class Identifiers:
    """Gives out identifiers that are valid, and all different."""

    def __init__(self, outer: "Identifiers | None" = None) -> None:
        self._names: ir.Names = ir.Names(outer._names.taken if outer else ())

    def function(self, wish: str) -> str:
        return self.fresh(f"{wish}_" if wish in _LIBRARY.split() else wish)

    def fresh(self, wish: str) -> str:
        stem = re.sub(r"\W", "_", wish, flags=re.ASCII)
        stem = stem if re.match(r"_?[a-z]|[A-Z]", stem) else f"v{stem}"
        stem += "_" if stem in _RESERVED | _OWN or _MACRO_OR_TYPE.fullmatch(stem) else ""
        return self._names.fresh(stem)


def type_name(type: ir.DType) -> str:
    """A 16-bit float is held as its bits, and a complex number as its two parts."""
    if type.is_integer:
        return f"{type.name}_t"
    return {8: "bool", 16: "uint16_t", 32: "float", 64: "double"}[type.real.bits]


def literal(constant: ir.Const) -> str:
    value, type = constant.value, constant.dtype
    if type is ir.BOOL:
        return str(value).lower()
    if type.is_half:
        return hex(int(np.array(value, type.numpy).view(np.uint16)))
    if type.kind == "uint":
        return f"{value}u" if type.bits >= 32 else str(value)
    if type.kind == "int":
        return f"INT{type.bits}_MIN" if value == -(1 << type.bits - 1) else str(value)
    if math.isfinite(value):
        return f"{np.float32(value)!s}f" if type is ir.FLOAT32 else repr(value)
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
