"""The Fourier transform that audio models start with, as products with its matrices."""

from collections.abc import Hashable

import numpy as np

from einloom import ir
from einloom.frontends.tflite.node import Build, Node, as_shape, require
from einloom.ops import arranging
from einloom.ops.values import ZERO, Value

_LONGEST = 4096


def _matrix(node: Node, terms: int, frequencies: int, length: int) -> Value:
    turns = np.outer(np.arange(terms), np.arange(frequencies)) % length / length
    return node.builder.array(np.exp(-2j * np.pi * turns).astype(np.complex64))


def _transformed(node: Node, x: Value, axis: int, frequencies: int, length: int) -> Value:
    """Along one axis, which is cut or padded with zeros to that length."""
    terms = min(node.input(0).shape[axis], length)
    x = arranging.strided(x, axis, ZERO, 1, ir.as_index(terms)).cast(ir.dtype("complex64"))
    sizes = dict[Hashable, ir.Expr](enumerate((*x.shape, *as_shape([frequencies]))))
    *own, frequency = sizes
    operands = [(x, own), (_matrix(node, terms, frequencies, length), [axis, frequency])]
    result = [frequency if each == axis else each for each in own]
    return node.builder.contract("fourier", operands, result, sizes, sparse=False)


def _rfft2d(node: Node) -> Value:
    x, (height, width) = node.input(0).value, node.integers(1, 2)
    require(x.dtype is ir.FLOAT32 and x.rank >= 2, "its input must be float32 matrices")
    require(
        0 < min(height, width) <= max(height, width) <= _LONGEST, f"it takes 1 to {_LONGEST} points"
    )
    rows = _transformed(node, x, x.rank - 1, width // 2 + 1, width)
    return _transformed(node, rows, x.rank - 2, height, height)


OPERATORS: dict[str, Build] = {"RFFT2D": _rfft2d}
