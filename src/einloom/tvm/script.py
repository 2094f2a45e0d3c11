"""`tvm.script`: `tir` is the script's `T`, and `ir` its `I`."""

import sys
from types import SimpleNamespace

from einloom import tir
from einloom.frontends.languages import parse
from einloom.ir import Func, Module
from einloom.tir import ir_module

__all__ = ["from_source", "ir", "ir_module", "tir"]

ir = SimpleNamespace(ir_module=ir_module)
sys.modules[f"{__name__}.tir"] = tir  # for `import einloom.tvm.script.tir as T`


def from_source(text: str) -> Module | Func:
    """The module in `text`, or its function if that stands alone."""
    module = parse(text, "script")
    return module["main"] if len(module) == 1 and "ir_module" not in text else module
