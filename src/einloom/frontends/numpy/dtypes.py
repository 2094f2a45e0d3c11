"""The stand-in for a dtype, whose `.type` is the very `np.float32` that traced code sees."""

from functools import cache
from typing import Any, cast

import numpy as np


class TracedDType:
    """NumPy takes anything with a `dtype` attribute for that dtype."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = self.__wrapped__ = dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.__class__

    def __getattr__(self, name: str) -> Any:
        from einloom.frontends.numpy.libraries import from_library

        return from_library(getattr(self.dtype, name))

    def __eq__(self, other: object) -> bool:
        return bool(self.dtype == other)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __str__(self) -> str:
        return str(self.dtype)

    def __repr__(self) -> str:
        return repr(self.dtype)


@cache
def traced_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return cast("np.dtype[Any]", TracedDType(dtype))
