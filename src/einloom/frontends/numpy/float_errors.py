"""Whether NumPy has been asked to act on floating-point errors, which kernels don't notice."""

from collections.abc import Callable
from contextvars import ContextVar

import numpy as np
from numpy._core import umath

_QUIET = {"ignore", "warn"}
# NumPy makes a new object for each change of the settings. Getting it is 50 times as fast as
# `geterr`, which matters in a guard.
variable: ContextVar[object] | None = vars(umath).get("_extobj_contextvar")
settings: Callable[[], object] = getattr(variable, "get", object)
latest_quiet: list[object] = [None]


def are_quiet() -> bool:
    now = settings()
    if now is not latest_quiet[0]:
        if not _QUIET.issuperset(np.geterr().values()):
            return False
        latest_quiet[0] = now
    return True
