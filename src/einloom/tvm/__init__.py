"""TVM's module paths and spellings, so that a TVM program needs only its imports changed."""

from einloom.tvm import ir, nd, runtime, script, target, te, tir
from einloom.tvm.ir import IRModule
from einloom.tvm.nd import cpu
from einloom.tvm.runtime import build, compile

__all__ = [
    "IRModule",
    "build",
    "compile",
    "cpu",
    "ir",
    "nd",
    "runtime",
    "script",
    "target",
    "te",
    "tir",
]
