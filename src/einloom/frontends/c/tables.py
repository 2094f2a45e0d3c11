"""Long lists of plain numbers, such as a network's weights, which are data and not code.

They are taken out before the preprocessor, which would take minutes over them, and they become
the function's constants in place of an assignment for each element.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from einloom import analysis, ir
from einloom.frontends.c.arithmetic import real

_SHORTEST = 17  # numbers; with fewer, the compiler gains from seeing each
_LIST = re.compile(rf"(=\s*\{{)([\w\s.,+-]{{{2 * _SHORTEST - 1},}})(?=\}})")
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d{0,8}|0x[0-7]?[\da-f]{1,7})")
_REAL = re.compile(
    r"[+-]?((\d+\.\d*|\.\d+|\d+(?=e))(e[+-]?\d+)?|0x[\da-f]+\.?[\da-f]*p[+-]?\d\d?)f?"
)


def without_tables(text: str, tables: dict[str, np.ndarray]) -> str:
    """With a name in place of each list, and all that follows it on the same line and column."""

    def taken(found: re.Match[str]) -> str:
        values = list(map(_number, found[2].lower().rstrip().removesuffix(",").split(",")))
        if len(values) < _SHORTEST or None in values:
            return found[0]
        tables[name := f"__table_{len(tables)}"] = np.array(values, np.float64)
        lines = found[2].split("\n")
        blank = "\n" * (len(lines) - 1) + " " * len(lines[-1])
        return found[1] + name + (blank if lines[1:] else blank[len(name) :])

    return _LIST.sub(taken, text)


def _number(item: str) -> float | None:
    if _INTEGER.fullmatch(item := item.strip()):
        return int(item, 0)
    if not _REAL.fullmatch(item):
        return None
    value = real(item)
    return None if abs(value) > 3e38 else value


class StaticArray(NamedTuple):
    data: np.ndarray
    is_state: bool  # it is a variable, which the file's functions share between calls


def with_constants(func: ir.Func, tables: Sequence[StaticArray]) -> ir.Func:
    """The function's first arrays hold these tables, and become its last parameters."""
    body, params, constants, state = func.loops, [], list(func.constants), list(func.state)
    arrays = [stmt for stmt in body if isinstance(stmt, ir.Alloc) and stmt.tensor.rank]
    written = ir.written_tensors(func.loops)
    for alloc, (data, is_state) in zip(arrays, tables, strict=False):
        array, place = alloc.tensor, body.index(alloc)
        if array in written and not is_state:
            raise ir.ParseError(f"{array.name} is const, and is assigned to", alloc.location)
        state += [len(constants)] * is_state
        before, after = body[:place], body[place + 1 :]
        if ir.constant(ir.product(array.shape)) == data.size and not ir.variables_in(*array.shape):
            body = before + after
            params.append(array)
            constants.append(data.reshape([ir.constant(size) or 0 for size in array.shape]))
            continue
        # Its rows are as long as an argument says, or don't fill it.
        params.append(flat := ir.Tensor(array.name, array.dtype, (ir.as_index(data.size),)))
        constants.append(data)
        if is_state or not ir.variables_in(*array.shape):
            body = ir.map_exprs(before + after, ir.load_replacer({array: _in_order(flat, array)}))
        else:
            body = (*before, alloc, *_copy(flat, array), *after)
    return replace(
        func,
        params=(*func.params, *params),
        body=body,
        constants=tuple(constants),
        state=tuple(state),
    )


def _in_order(flat: ir.Tensor, array: ir.Tensor) -> Callable[[tuple[ir.Expr, ...]], ir.Expr]:
    return lambda indices: flat[ir.flattened(indices, array.shape)]


def _copy(flat: ir.Tensor, array: ir.Tensor) -> ir.Body:
    point = tuple(ir.Var("at") for _ in array.shape)
    store = ir.Store(array[point], _in_order(flat, array)(point))
    return analysis.nest(analysis.axis_loops(list(map(ir.Axis, point, array.shape))), (store,))
