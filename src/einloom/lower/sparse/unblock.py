"""A blocked tensor is an unblocked one of twice the rank, whose last levels are dense.

Its indices are `i // block` and `i % block`. With the ranges of the loops and the guards in hand,
those fold back to the coordinates that the loops step through, and so need no search. Likewise a
matrix by diagonals is a plain one with a row for each diagonal.
"""

from dataclasses import replace
from functools import cache

from einloom import analysis, ir
from einloom.ir.rewrite import Access


def unblock(func: ir.Func, *, only_skewed: bool = False) -> ir.Func:
    @cache
    def twin(tensor: ir.Tensor) -> ir.Tensor:
        if only_skewed and not (tensor.format and tensor.format.is_skewed):
            return tensor
        return _twin(tensor, tensor.pattern and twin(tensor.pattern))

    def rewriter(bounds: analysis.Bounds) -> ir.ExprMap:
        @cache
        def visit(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ir.If):
                then = rewriter(bounds.assume(expr.condition))(expr.then)
                return ir.if_then_else(visit(expr.condition), then, visit(expr.otherwise))
            expr = ir.map_operands(expr, visit)
            if not isinstance(expr, Access):
                return expr
            return _access(expr, twin(expr.tensor), bounds)

        return visit

    def rewrite(body: ir.Body, bounds: analysis.Bounds) -> ir.Body:
        result = []
        for stmt in body:
            new = ir.map_own_exprs(stmt, rewriter(bounds))
            match new:
                case ir.Alloc(tensor):
                    new = replace(new, tensor=twin(tensor))
                case ir.For():
                    new = replace(new, body=rewrite(new.body, bounds.enter(new)))
                case ir.IfElse(condition, then, otherwise):
                    then = rewrite(then, bounds.assume(condition))
                    new = replace(new, then=then, otherwise=rewrite(otherwise, bounds))
                case _:
                    new = ir.map_bodies(new, lambda inner: rewrite(inner, bounds))
            result.append(new)
        return tuple(result)

    return replace(
        func,
        params=tuple(twin(each) if isinstance(each, ir.Tensor) else each for each in func.params),
        results=tuple(map(twin, func.results)),
        body=rewrite(func.loops, analysis.Bounds()),
    )


def is_blocked(tensor: ir.Tensor) -> bool:
    return tensor.format is not None and (tensor.format.is_skewed or bool(tensor.format.block))


def _twin(tensor: ir.Tensor, pattern: ir.Tensor | None) -> ir.Tensor:
    if (format := tensor.format) is None or not is_blocked(tensor):
        return tensor
    kinds = tuple("compressed" if level.traits.is_skewed else level.kind for level in format.tree)
    plain = replace(format, levels=kinds, order=tuple(range(len(kinds))), block=None)
    return replace(tensor, shape=tensor.level_extents, format=plain, pattern=pattern)


def _access(access: Access, twin: ir.Tensor, bounds: analysis.Bounds) -> ir.Expr:
    tensor = access.tensor
    if twin is tensor:
        return access
    given = tensor.path(access.indices) if isinstance(access, ir.Load) else access.path
    path = tuple(_divided(coordinate, bounds) for coordinate in given)
    match access:
        case ir.Load():
            return twin[path]
        case ir.Stored():
            return ir.Stored(twin, path)
        case ir.Position(end=end):
            return ir.Position(twin, path, end)
        case ir.Coordinate(position=position):
            return ir.Coordinate(twin, path, position)


def _divided(coordinate: ir.Expr, bounds: analysis.Bounds) -> ir.Expr:
    """Simplifies only the divisions: the rest must stay as the loops spell it."""
    if isinstance(coordinate, ir.Linear):
        return ir.map_operands(coordinate, lambda term: _divided(term, bounds))
    match coordinate:
        case ir.Prim("floordiv" | "mod" as op, (x, size)) if bounds.within(x, size):
            return x if op == "mod" else ir.as_index(0)
    return coordinate
