"""What exported functions are called."""

import ctypes
import re
import sys
from collections.abc import Collection
from contextlib import suppress

from einloom.writers.c.spelling import is_reserved

# Beyond what C reserves: C++'s words, and the macros and types of the usual headers.
_WORDS = frozenset(
    """and and_eq bitand bitor catch class compl concept const_cast consteval constinit co_await
    co_return co_yield decltype delete dynamic_cast explicit export friend mutable namespace new
    noexcept not not_eq operator or or_eq private protected public reinterpret_cast requires
    static_assert static_cast std template this thread_local throw try typeid typename using virtual
    xor xor_eq alloca assert at_quick_exit atexit complex errno fpclassify imaginary isnormal
    offsetof pthread_atfork uint ulong ushort va_arg va_copy va_end va_list va_start EOF FILE I
    INFINITY NAN NULL""".split()  # noqa: SIM905
)
_TYPE_OR_LIMIT = re.compile(r"\w+_(t|MIN|MAX)")
# A search goes on to the libraries that this one needs, such as libc.
_C_LIBRARY = "libSystem.B.dylib" if sys.platform == "darwin" else "libm.so.6"


def function_name(wish: str, taken: Collection[str]) -> str:
    """An identifier that means nothing yet to C, C++, the C library or einloom."""
    name = re.sub(r"\W", "_", wish, flags=re.ASCII)
    if not re.match(r"(?!einloom_|EINLOOM_)(_?[a-z]|[A-Z])", name):
        name = f"f_{name}"
    while name in taken or _is_spoken_for(name):
        name += "_"
    return name


def _is_spoken_for(name: str) -> bool:
    if name in _WORDS or is_reserved(name) or _TYPE_OR_LIMIT.fullmatch(name):
        return True
    with suppress(OSError, AttributeError):
        return bool(ctypes.CDLL(_C_LIBRARY)[name])
    return False
