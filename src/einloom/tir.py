"""TensorIR's script, to be imported as `T`. docs/tensorir.md lists its words."""

from typing import Any

from einloom.frontends.script.reading import ir_module, macro, prim_func
from einloom.frontends.script.words import T as _WORDS

__all__ = ["ir_module", "macro", "prim_func"]
__all__ += vars(_WORDS)
globals().update(vars(_WORDS))


def __getattr__(name: str) -> Any:
    """Tells type checkers that there are more names than they can see."""
    raise AttributeError(f"a script has no T.{name}")
