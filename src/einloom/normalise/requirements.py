"""States what has been assumed of a function's arguments, as their bounds and its `requires`."""

import math
from dataclasses import replace

from einloom import analysis, ir
from einloom.analysis.conditions import merged
from einloom.normalise.assumptions import LARGEST_SIZE, Assumptions

_TYPICAL_SIZE = 1024
_TYPICAL_DIVISOR = 16  # such as a number of heads, a stride or a filter's width
_LARGEST_INDEX = 2.0**62
_CAPS = (48, 40, 31, 30, 28, 24, 20, 18, 15, 14, 12, 10, 8, 6)  # powers of two
_ROOMY = 28


def with_assumptions(
    func: ir.Func, assumptions: Assumptions, in_bounds: ir.Expr
) -> tuple[ir.Func, ir.Expr] | None:
    """The function, and `in_bounds` in its terms. None if even small sizes overflow an index."""
    conditions = merged(assumptions.conditions, max)
    tensors = [each for each in func.params if isinstance(each, ir.Tensor)]
    exprs = [*conditions, in_bounds, *[extent for tensor in tensors for extent in tensor.shape]]
    used = ir.variables_in(*exprs, *ir.all_exprs(func.loops))
    sizes = {param: size for param, size in assumptions.sizes.items() if size in used}
    if (caps := _caps(list(sizes.values()), exprs, func.loops)) is None:
        return None

    lengths = [tensor.shape[0] for tensor in tensors]
    ranges = {size: [max(size.low or 0, -cap), cap] for size, cap in caps.items()}
    ranges |= {length: [0, LARGEST_SIZE] for length in lengths if isinstance(length, ir.Var)}
    conditions += [ir.less(-1, extent) for tensor in tensors for extent in tensor.shape[1:]]
    conditions = [each for each in conditions if not _narrows(each, ranges)]
    nodes = ir.subexprs(*exprs, *ir.all_exprs(func.loops))
    divisors = {x.args[1] for x in nodes if isinstance(x, ir.Prim) and x.op == "floordiv"}
    final = {
        var: ir.Var(var.name, low=low, high=high, hint=_hint(low, high, var in divisors))
        for var, (low, high) in ranges.items()
    }
    params = {param: final[size] for param, size in sizes.items()}
    typed = {param: ir.cast(size, param.dtype) for param, size in params.items()}
    rename = ir.substituter(dict([*final.items(), *typed.items()]))

    allocs = [stmt.tensor for stmt in ir.find_all(func.loops, ir.Alloc)]
    shaped = {t: replace(t, shape=tuple(map(rename, t.shape))) for t in tensors + allocs}
    retarget = ir.tensor_replacer(shaped)
    body = ir.map_exprs(ir.redeclared(func.loops, shaped), lambda expr: retarget(rename(expr)))
    requires = (analysis.Bounds().simplify(rename(condition)) for condition in conditions)
    func = replace(
        func,
        params=tuple(
            shaped[p] if isinstance(p, ir.Tensor) else params.get(p, p) for p in func.params
        ),
        body=body,
        requires=tuple(dict.fromkeys(each for each in requires if each is not ir.TRUE)),
    )
    return func, rename(in_bounds)


def _caps(sizes: list[ir.Var], exprs: list[ir.Expr], body: ir.Body) -> dict[ir.Var, int] | None:
    """One limit for all, which is then raised for each size that is in no long product."""
    for common in _CAPS:
        caps = {size: min(1 << common, size.high or 0) for size in sizes}
        if _is_small(exprs, body, caps):
            break
    else:
        return None
    for size in sizes:
        for cap in (size.high or 0, 1 << _ROOMY):
            if caps[size] < cap <= (size.high or 0) and _is_small(exprs, body, caps | {size: cap}):
                caps[size] = cap
    return caps


def _narrows(condition: ir.Expr, ranges: dict[ir.Var, list[int]]) -> bool:
    """Moves a condition on one variable into its range, unless that would leave it empty."""
    gap = analysis.excess(condition)
    match None if gap is None else ir.index.split_terms(gap):
        case (((ir.Var() as var, weight),), offset) if var in ranges:
            low, high = ranges[var]
            if weight > 0:
                high = min(high, -offset // weight)
            else:
                low = max(low, -(-offset // -weight))
            if low <= high:
                ranges[var] = [low, high]
                return True
    return False


def _hint(low: int, high: int, divides: bool) -> int:
    """A size that an array's constant extent limits is likely to reach it."""
    typical = _TYPICAL_DIVISOR if divides else _TYPICAL_SIZE
    return max(high if high < 1 << 14 else typical, low, 1)


def _is_small(exprs: list[ir.Expr], body: ir.Body, magnitudes: dict[ir.Var, int]) -> bool:
    """Whether no index comes near to overflowing. Those that are read from memory are checked."""
    known: dict[ir.Expr, float] = {size: float(cap) for size, cap in magnitudes.items()}

    def fits(*roots: ir.Expr) -> bool:
        for node in ir.subexprs(*roots):
            if node not in known:
                known[node] = _magnitude(node, [known[operand] for operand in node.operands])
                if isinstance(node, ir.Linear | ir.Product) and known[node] > _LARGEST_INDEX:
                    return False
        return True

    for stmt in ir.statements(body):
        if not fits(*ir.own_exprs(stmt)):
            return False
        if isinstance(stmt, ir.For):
            known[stmt.var] = max(known[bound] for bound in ir.own_exprs(stmt))
    return fits(*exprs)


def _magnitude(node: ir.Expr, operands: list[float]) -> float:
    match node:
        case ir.Const(value) if node.dtype.is_integer:
            return float(abs(value))
        case ir.Linear(terms, offset):
            return abs(offset) + sum(abs(w) * x for (_, w), x in zip(terms, operands, strict=True))
        case ir.Product():
            return math.prod(operands)
        case ir.Prim("min" | "max" | "floordiv" | "mod"):
            return max(operands)
        case ir.Cast(value) if value.dtype.is_integer and not ir.loads(value):
            return min(value.dtype.limits[1] + 1, _LARGEST_INDEX / 4)
    return 1
