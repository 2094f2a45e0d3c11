"""TVM's module paths and spellings, so that a TVM program needs only its imports changed."""

from einloom.tvm import ir, nd, script, te, tir
from einloom.tvm.ir import IRModule
from einloom.tvm.nd import cpu
from einloom.tvm.runtime import build

__all__ = ["IRModule", "build", "cpu", "ir", "nd", "script", "te", "tir"]
