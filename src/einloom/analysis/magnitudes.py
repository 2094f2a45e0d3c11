"""The values that integer data can take, going by the types that it was widened from."""

from einloom import ir


def type_range(dtype: ir.DType) -> tuple[int, int]:
    if dtype.kind == "int":
        return -(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1
    return 0, 1 if dtype is ir.BOOL else (1 << dtype.bits) - 1


def fits(value: ir.Expr, dtype: ir.DType) -> bool:
    """Whether a cast to that integer type is sure to lose nothing."""
    return value.dtype.is_integer and dtype.is_integer and _within(_range(value), dtype)


def _within(limits: tuple[int, int], dtype: ir.DType) -> bool:
    lowest, highest = type_range(dtype)
    return lowest <= limits[0] and limits[1] <= highest


def _range(value: ir.Expr, depth: int = 6) -> tuple[int, int]:
    found = whole = type_range(value.dtype)
    match value if depth else None:
        case ir.Const(number):
            found = int(number), int(number)
        case ir.Cast(inner, _, False) if not inner.dtype.is_inexact:
            found = _range(inner, depth - 1)
        case ir.Prim("add" | "sub" as op, (a, b)):
            (low, high), (least, most) = _range(a, depth - 1), _range(b, depth - 1)
            found = (low + least, high + most) if op == "add" else (low - most, high - least)
        case ir.If(_, a, b) | ir.Prim("select" | "min" | "max", (*_, a, b)):
            ends = (*_range(a, depth - 1), *_range(b, depth - 1))
            found = min(ends), max(ends)
    return found if _within(found, value.dtype) else whole
