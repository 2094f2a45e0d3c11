"""Buffers as CBLAS takes them, and what it needs to be told of their layout."""

from dataclasses import replace
from typing import Any

from einloom import tir as T

_LARGEST_INT = (1 << 31) - 1
_ROW_MAJOR, _COLUMN_MAJOR = 101, 102
AS_STORED, _TRANSPOSED = 111, 112


def size(name: str, low: int = 0) -> Any:
    """One that fits C's int."""
    scalar = T.int64(low=low, high=_LARGEST_INT)
    scalar.expr = replace(scalar.expr, name=name)  # only a script's assignment would name it
    return scalar


def vector(real: str, length: Any) -> Any:
    return T.Buffer((length,), real, strides=[size("increment", -_LARGEST_INT)])


def matrix(real: str, rows: Any, columns: Any) -> Any:
    return T.Buffer((rows, columns), real, strides=[size("row_step", 1), size("column_step", 1)])


def _by_rows(operand: Any) -> Any:
    return operand.strides[1] == 1


def _leading(operand: Any) -> Any:
    if len(operand.shape) == 1:
        return operand.strides[0]
    return T.Select(_by_rows(operand), *operand.strides)


def suitable(*operands: Any) -> Any:
    """A matrix is contiguous one way, and its rows or columns lie apart."""
    found = []
    for operand in operands:
        if len(operand.shape) == 1:
            found.append(operand.strides[0] != 0)
        else:
            found.append(_by_rows(operand) | (operand.strides[0] == 1))
            found.append(_leading(operand) >= T.Select(_by_rows(operand), *operand.shape[::-1]))
    return T.And(*found)


def passed(operand: Any, access: str = "r") -> tuple[Any, Any]:
    """Its lowest address, and its increment or leading dimension."""
    step, last = _leading(operand), operand.shape[0] - 1
    offset = T.Select(step < 0, last, 0) if len(operand.shape) == 1 else 0
    return operand.access_ptr(access, offset=offset), T.int32(step)


def ints(*values: Any) -> list[Any]:
    return list(map(T.int32, values))


def order(operand: Any) -> Any:
    return T.int32(T.Select(_by_rows(operand), _ROW_MAJOR, _COLUMN_MAJOR))


def agree(first: Any, second: Any) -> Any:
    """Whether both lie by rows, or both by columns."""
    return _by_rows(first) == _by_rows(second)


def transposition(operand: Any, leader: Any) -> Any:
    """Whether it is transposed, given that the order of the call is the leader's."""
    return T.int32(T.Select(agree(operand, leader), AS_STORED, _TRANSPOSED))
