"""The value of an expression."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from einloom.interp.buffers import Buffers, LevelTree, Point, Sparse
from einloom.ir import (
    SCALAR_OPS,
    Cast,
    Checked,
    Const,
    Coordinate,
    DType,
    Expr,
    If,
    Linear,
    Load,
    Position,
    Prim,
    Product,
    Stored,
    Tensor,
    Var,
)


def evaluate(expr: Expr, values: Mapping[Var, Any]) -> Any:
    """The value, as a NumPy scalar, of an expression that reads no tensor."""
    with np.errstate(all="ignore"):
        return Moment(values, {}).value(expr)


def _wrapped(index: int) -> int:
    return (index + 2**63) % 2**64 - 2**63


class Moment:
    """Evaluates expressions while no variable or tensor changes, each shared part once."""

    def __init__(self, values: Mapping[Var, Any], buffers: Buffers) -> None:
        self._values = values
        self._buffers = buffers
        self._known: dict[Expr, Any] = {}

    def value(self, expr: Expr) -> Any:
        if expr not in self._known:
            self._known[expr] = expr.dtype.numpy.type(self._compute(expr))
        return self._known[expr]

    def index(self, expr: Expr) -> int:
        return int(self.value(expr))

    def point(self, exprs: Iterable[Expr]) -> Point:
        return tuple(map(self.index, exprs))

    def _compute(self, expr: Expr) -> Any:
        match expr:
            case Var():
                return self._values[expr]
            case Const():
                return expr.value
            case Prim():
                return SCALAR_OPS[expr.op].evaluate(*map(self.value, expr.args))
            case Load():
                return self._buffers[expr.tensor].load(self.point(expr.indices))
            case Linear(terms, offset):
                return _wrapped(offset + sum([self.index(atom) * weight for atom, weight in terms]))
            case Product(factors):
                return _wrapped(math.prod(self.point(factors)))
            case Cast(value, type, bitwise):
                return self.value(value).view(type.numpy) if bitwise else self._cast(value, type)
            case If(condition, then, otherwise):
                return self.value(then if self.value(condition) else otherwise)
            case Checked(value, limit, failure):
                if not 0 <= self.index(value) < self.index(limit):
                    raise failure.exception()
                return self.index(value)
            case Stored(tensor, path):
                return self._tree(tensor).has(self.point(path))
            case Position(tensor, path, end):
                children = self._tree(tensor).children(len(path), self._node(tensor, path))
                return children.stop if end else children.start
            case Coordinate(tensor, path, position):
                node = self._node(tensor, path)
                return self._tree(tensor).coordinate(len(path), node, self.index(position))
        raise TypeError(f"can't evaluate a {expr.__class__.__name__}")

    def _cast(self, expr: Expr, type: DType) -> Any:
        value = self.value(expr)
        return (value if type.kind in ("bool", "complex") else value.real).astype(type.numpy)

    def _tree(self, tensor: Tensor) -> LevelTree:
        buffer = self._buffers[tensor]
        assert isinstance(buffer, Sparse)
        return buffer.tree

    def _node(self, tensor: Tensor, path: tuple[Expr, ...]) -> range:
        """Where `path` leads. A step that was read from a position leads to that one alone."""
        tree, node = self._tree(tensor), LevelTree.ROOT
        for depth, step in enumerate(path):
            node = tree.child(depth, node, self.index(step))
            if (
                isinstance(step, Coordinate)
                and step.tensor.structure is tensor.structure
                and step.path == path[:depth]
            ):
                node = range(self.index(step.position), self.index(step.position) + 1)
        return node
