"""The NumPy door: ordinary NumPy code, traced into structured ops."""

from einloom.frontends.numpy.eager import einsum, softmax, stored
from einloom.frontends.numpy.jitted import jit

__all__ = ["einsum", "jit", "softmax", "stored"]
