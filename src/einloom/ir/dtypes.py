"""Scalar types."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from einloom.ir.errors import ArgumentError

Kind = Literal["bool", "int", "uint", "float", "complex"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """There is one instance for each type, so compare with `is`."""

    kind: Kind
    bits: int  # in memory, so 8 for bool

    @property
    def name(self) -> str:
        return "bool" if self.kind == "bool" else f"{self.kind}{self.bits}"

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.name)

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def real(self) -> "DType":
        """The type of one part of a complex number; any other type is its own."""
        return dtype(f"float{self.bits // 2}") if self.kind == "complex" else self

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


def dtype(spec: Any) -> DType:
    """The type that NumPy would read `spec` as."""
    if isinstance(spec, DType):
        return spec
    try:
        name = spec if isinstance(spec, str) and spec in DTYPES else np.dtype(spec).name
    except TypeError:
        name = repr(spec)
    if name not in DTYPES:
        raise ArgumentError(f"dtype {name} is not supported; use one of {', '.join(DTYPES)}")
    return DTYPES[name]


BOOL, INT32, INT64 = DTYPES["bool"], DTYPES["int32"], DTYPES["int64"]
FLOAT16, FLOAT32, FLOAT64 = DTYPES["float16"], DTYPES["float32"], DTYPES["float64"]
INDEX = INT64
