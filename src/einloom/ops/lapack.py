"""Calls of SciPy's LAPACK from compiled loops, for matrices too large to gain from our own."""

from collections.abc import Iterator
from contextlib import contextmanager

from einloom import ir
from einloom.analysis import estimate
from einloom.calling.externs import LAPACK
from einloom.ir.code import Code
from einloom.ops.procedures import points
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Indices, Shape

_THREADED = 128  # from about this order on, the library uses threads of its own
_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def suits(builder: RunBuilder, order: ir.Expr, largest_generated: int = 32) -> bool:
    return builder.calls_libraries and estimate(order) > largest_generated


def by_columns(name: str, dtype: ir.DType, shape: Shape) -> ir.Tensor:
    """Matrices as Fortran lays them out."""
    rank = len(shape)
    strides = ir.packed_strides(shape, [*range(rank - 2), rank - 1, rank - 2])
    return ir.Tensor(name, dtype, shape, strides=strides)


@contextmanager
def matrices(builder: RunBuilder, code: Code, shape: Shape) -> Iterator[Indices]:
    """Each matrix of a stack that has any elements."""
    rows, columns = shape[-2:]
    is_shared = builder.bounds.at_most(ir.maximum(rows, columns), _THREADED - 1)
    with (
        code.when(ir.less(0, rows * columns)),
        points(code, shape[:-2], rows * rows * columns if is_shared else None) as batch,
    ):
        yield batch


def call(
    code: Code, name: str, dtype: ir.DType, *given: str | ir.Expr | tuple[ir.Load, str]
) -> ir.Expr:
    """Passes letters, sizes, and arrays by their first element and access. Gives `info`."""
    letters, sizes = (code.array("options", ir.dtype(t), len(given) + 1) for t in ("int8", "int32"))
    passed = []
    for place, each in enumerate(given):
        if not isinstance(each, tuple):
            cell, value = (letters, ord(each)) if isinstance(each, str) else (sizes, each)
            code.set(cell[place], value)
            each = cell[place], "r"
        passed.append(each)
    code.set(info := sizes[len(given)], 0)
    arguments, accesses = zip(*passed, (info, "w"), strict=True)
    code.add(ir.Invoke(_PREFIXES[dtype.name] + name, arguments, accesses, library=LAPACK))
    return code.let("info", ir.cast(info, ir.INDEX))
