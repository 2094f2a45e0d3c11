"""Scalar types."""

from functools import cached_property
from typing import Any, Literal, cast

import numpy as np

from einloom.ir.errors import ArgumentError
from einloom.ir.extras import optional_module
from einloom.ir.records import record

Kind = Literal["bool", "int", "uint", "float", "complex"]


@record(eq=False, repr=False)
class DType:
    """There is one instance for each type, so compare with `is`."""

    kind: Kind
    bits: int  # in memory, so 8 for bool
    prefix: str = ""  # tells bfloat16 from float16

    @property
    def name(self) -> str:
        return "bool" if self.kind == "bool" else f"{self.prefix}{self.kind}{self.bits}"

    @property
    def size(self) -> int:
        return self.bits // 8

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is not BFLOAT16:
            return np.dtype(self.name)
        return cast("np.dtype[Any]", np.dtype(optional_module("ml_dtypes", "bfloat16").bfloat16))

    @property
    def is_half(self) -> bool:
        """Such a type is only stored and cast. Its arithmetic is done in float32."""
        return self.kind == "float" and self.bits == 16

    @property
    def working(self) -> "DType":
        """The type that arithmetic on this one is done in."""
        return FLOAT32 if self.is_half else self

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def signed(self) -> "DType":
        """The signed integer of the same width."""
        return DTYPES[f"int{self.bits}"]

    @property
    def unsigned(self) -> "DType":
        return DTYPES[f"uint{self.bits}"]

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or a bool."""
        lowest = -(1 << self.bits - 1) if self.kind == "int" else 0
        return lowest, 1 if self is BOOL else lowest + (1 << self.bits) - 1

    @property
    def widest(self) -> "DType":
        """Of an inexact type, the one of its kind that rounds least."""
        return dtype("complex128" if self.kind == "complex" else "float64")

    @property
    def real(self) -> "DType":
        """The type of one part of a complex number; any other type is its own."""
        return dtype(f"float{self.bits // 2}") if self.kind == "complex" else self

    def can_view_as(self, other: "DType") -> bool:
        """Whether a bitcast is defined."""
        return self.bits == other.bits and not {self.kind, other.kind} & {"bool", "complex"}

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)


_WIDTHS: dict[Kind, tuple[int, ...]] = {
    "bool": (8,),
    "int": (8, 16, 32, 64),
    "uint": (8, 16, 32, 64),
    "float": (16, 32, 64),
    "complex": (64, 128),
}
DTYPES = {t.name: t for t in (DType(k, bits) for k, widths in _WIDTHS.items() for bits in widths)}
BFLOAT16 = DType("float", 16, "b")  # not among those, as NumPy alone doesn't have it
ALL_DTYPES = {**DTYPES, BFLOAT16.name: BFLOAT16}


def dtype(spec: Any) -> DType:
    """The type that NumPy would read `spec` as."""
    if isinstance(spec, DType):
        return spec
    try:
        name = spec if isinstance(spec, str) and spec in ALL_DTYPES else np.dtype(spec).name
    except TypeError:
        name = repr(spec)
    if name not in ALL_DTYPES:
        raise ArgumentError(f"dtype {name} is not supported; use one of {', '.join(ALL_DTYPES)}")
    return ALL_DTYPES[name]


BOOL, INT32, INT64 = DTYPES["bool"], DTYPES["int32"], DTYPES["int64"]
FLOAT16, FLOAT32, FLOAT64 = DTYPES["float16"], DTYPES["float32"], DTYPES["float64"]
INDEX = INT64
