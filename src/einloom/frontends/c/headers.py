"""The macros that a compiler for 64-bit Linux predefines, and those of the standard headers."""

import re

from einloom.frontends.c.library import CONSTANTS, GENERIC, ROUTINES

_SIZES = {"SHORT": 2, "INT": 4, "FLOAT": 4, "WCHAR_T": 4, "LONG_DOUBLE": 16} | dict.fromkeys(
    ("LONG", "LONG_LONG", "POINTER", "DOUBLE", "SIZE_T", "PTRDIFF_T"), 8
)
_PLATFORM = """__STDC__ __STDC_HOSTED__ __STDC_IEC_559__ __LP64__ _LP64 __x86_64__ __x86_64
    __amd64__ __amd64 __linux__ __linux __gnu_linux__ __unix__ __unix __ELF__"""
_ORDERS = {"LITTLE": 1234, "BIG": 4321, "PDP": 3412}

# `__GNUC__` and the instruction sets are left out, as they lead to builtins and intrinsics.
PREDEFINED = (
    *(f"{name} 1" for name in _PLATFORM.split()),
    "__STDC_VERSION__ 201710L",
    *(f"__SIZEOF_{name}__ {size}" for name, size in _SIZES.items()),
    *(f"__ORDER_{name}_ENDIAN__ {order}" for name, order in _ORDERS.items()),
    *(f"__{name}_ORDER__ __ORDER_LITTLE_ENDIAN__" for name in ("BYTE", "FLOAT_WORD")),
    *(f"{name} {name}" for name in CONSTANTS if name.startswith("__")),
    # Spellings that compilers accept and pycparser doesn't.
    "__extension__",
    "_Pragma(text)",
    "__builtin_expect(value, likely) (value)",
    "__builtin_assume_aligned(pointer, ...) (pointer)",
    *(f"__{word}{end} {word}" for word in ("restrict", "inline", "const") for end in ("", "__")),
    *(f"{name}_C(value) value" for name in ("INT8", "INT16", "INT32", "UINT8", "UINT16")),
    "UINT32_C(value) value ## U",
    *(f"INT{width}_C(value) value ## L" for width in ("64", "MAX")),
    *(f"UINT{width}_C(value) value ## UL" for width in ("64", "MAX")),
)


def _constants(pattern: str) -> list[str]:
    """Each stands for itself, so the preprocessor knows of it and `library` gives its value."""
    return [f"{name} {name}" for name in CONSTANTS if re.fullmatch(pattern, name)]


_NULL = ["NULL ((void *)0)"]
_GLIBC = ["__WORDSIZE 64"]
_ENDIAN = [
    f"{prefix}{definition}"
    for prefix in ("", "__")
    for definition in ["BYTE_ORDER 1234", *(f"{name}_ENDIAN {n}" for name, n in _ORDERS.items())]
]
_STDINT = _constants(r"(U?INT(\d+|_LEAST\d+|_FAST\d+|PTR|MAX)|SIZE|PTRDIFF|WCHAR)_M(IN|AX)")
_MATH = [
    *_constants(r"(M|FP|MATH)_\w+|HUGE_VALF?|INFINITY|NAN"),
    *(
        f"{name} {name}"
        for name in ("isnan", "isinf", "isfinite", "isnormal", "signbit", "fpclassify")
    ),
]
_GENERIC = [f"{name} {GENERIC}{name}" for name in ROUTINES if f"{name}f" in ROUTINES]

HEADERS: dict[str, list[str]] = {
    "assert.h": [*_GLIBC, "static_assert _Static_assert"],
    "endian.h": _GLIBC + _ENDIAN,
    "float.h": _constants(r"(FLT|DBL)_\w+"),
    "inttypes.h": _GLIBC + _STDINT,
    "limits.h": _GLIBC + _constants(r"CHAR_BIT|([SU]?CHAR|U?(SHRT|INT|L?LONG)|SSIZE)_M(IN|AX)"),
    "math.h": _GLIBC + _MATH,
    "omp.h": [],
    "stdbool.h": ["bool _Bool", "true 1", "false 0", "__bool_true_false_are_defined 1"],
    "stddef.h": _NULL,
    "stdint.h": _GLIBC + _STDINT,
    "stdlib.h": _GLIBC + _NULL + _ENDIAN + _constants(r"RAND_MAX|EXIT_\w+"),
    "tgmath.h": _GLIBC + _MATH + _GENERIC,
    "sys/types.h": _GLIBC + _ENDIAN,
    **dict.fromkeys(("ctype.h", "errno.h", "sys/time.h"), _GLIBC),
    **dict.fromkeys(("stdio.h", "string.h", "time.h", "unistd.h"), _GLIBC + _NULL),
}
