"""TVM's module paths and spellings, so that a TVM program needs only its imports changed."""

from einloom.ir import Error as TVMError
from einloom.tvm import ir, nd, runtime, script, target, te, testing, tir, transform
from einloom.tvm.ir import IRModule
from einloom.tvm.nd import cpu, cuda, device
from einloom.tvm.runtime import build, compile, lower

__all__ = [
    "IRModule",
    "TVMError",
    "build",
    "compile",
    "cpu",
    "cuda",
    "device",
    "ir",
    "lower",
    "nd",
    "runtime",
    "script",
    "target",
    "te",
    "testing",
    "tir",
    "transform",
]
