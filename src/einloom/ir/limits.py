"""Every limit on what einloom takes. `docs/limits.md` has the same rows."""

from typing import NamedTuple

from einloom.ir.errors import LimitError, Location

_MIB = 1 << 20


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, count: int, subject: str, location: Location | None = None) -> None:
        if count > self.most:
            raise self.error(subject, location)

    def error(self, subject: str, location: Location | None = None) -> LimitError:
        return LimitError(f"{subject} is past the limit of {self.most:,} {self.unit}", location)


RANK = Limit(32, "dimensions")
ARGUMENTS = Limit(16_384, "arguments and results")
FACTORS = Limit(512, "operands of one product")
OPERANDS = Limit(4096, "operands of one operator")
NESTING = Limit(256, "levels of nesting")
EXPRESSION_DEPTH = Limit(1000, "levels in one expression")
AFFINE_TERMS = Limit(64, "terms or levels in an affine expression")
SOURCE = Limit(16 * _MIB, "bytes of source")
SOURCE_WITH_DATA = Limit(2048 * _MIB, "bytes of program and data")
MACRO_TOKENS = Limit(100_000, "tokens made by the macros of one line")
MACRO_CALLS = Limit(20_000, "calls of macros")
INCLUDES = Limit(20_000, "included files")
INLINED_CALLS = Limit(2000, "inlined calls")
INLINED_OPERATIONS = Limit(200_000, "operations once calls are inlined")
TRACED_OPERATIONS = Limit(50_000, "traced operations")

# Past these, a step or a setting is refused, or the oldest items go.
UNROLLED_TRIPS = Limit(1024, "trips of an unrolled loop")
UNROLLED_COPIES = Limit(16_384, "copies of an unrolled statement")
ISL_STEPS = Limit(2_000_000, "steps of isl for one question")
THREADS = Limit(1024, "threads")
VARIANTS = Limit(64, "compiled variants of a jitted function")
CACHE = Limit(256 * _MIB, "bytes in the disk cache")

# Python's frames, for passes that recurse over a program at the limits of nesting and depth.
FRAMES = 12_000
# With many more, Python 3.11 overflows its stack on a user's `__getattr__` that calls itself.
USERS_FRAMES = 6000
