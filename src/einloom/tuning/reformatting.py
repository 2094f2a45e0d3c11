"""Giving a function's sparse parameter another format, and whether its results would show it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from einloom import ir
from einloom.calling.signature import Signature
from einloom.ir.sparsity import support
from einloom.plan.reformatting import with_sparse_tensors

_MOST_LEAVES = 8  # every combination of them is tried
# Each gives NaN for a NaN, or in the case of `select` ignores one that isn't chosen.
_PASS_NAN = {"add", "sub", "mul", "div", "fma", "muladd", "neg", "abs", "max", "min", "select"}


class _Effect(NamedTuple):
    """Values that are stored or folded where a condition holds."""

    where: ir.Expr
    values: tuple[ir.Expr, ...]
    outputs: tuple[ir.Tensor, ...]
    ignores_zeros: bool  # a value of zero changes nothing
    combine: tuple[ir.Expr, ...] = ()  # how they are folded


def _effects(func: ir.Func) -> Iterator[_Effect]:
    if not isinstance(func.body, ir.Region):
        yield from _effects_of(func.body, ir.TRUE)
        return
    for op in func.body.ops:
        outputs = tuple(out.tensor for out in op.outs)
        blank = all(out.init is None for out in op.outs)
        ignores = blank if op.reducer is None else op.reducer.name in ("add", "or")
        yield _Effect(
            op.where, op.values, outputs, ignores, op.reducer.combine if op.reducer else ()
        )


def _effects_of(body: ir.Body, where: ir.Expr) -> Iterator[_Effect]:
    for stmt in body:
        outputs = tuple(target.tensor for target in ir.targets(stmt))
        match stmt:
            case ir.Nested(inner):
                yield from _effects(inner)
            case ir.IfElse(condition, then, ()):
                yield from _effects_of(then, ir.all_of([where, condition]))
            case ir.Reduce(_, ir.Reducer("add"), values):
                yield _Effect(where, values, outputs, True)
            case ir.Reduce(_, reducer):
                yield _Effect(where, ir.own_exprs(stmt), outputs, False, reducer.combine)
            case _:
                inner_bodies = ir.bodies(stmt)
                yield _Effect(
                    ir.TRUE if inner_bodies else where, ir.own_exprs(stmt), outputs, False
                )
                for inner_body in inner_bodies:
                    yield from _effects_of(inner_body, where)


def sees_stored_zeros(func: ir.Func, param: ir.Tensor) -> bool:
    """False if the results are sure to keep their values when `param` stores more zeros."""
    effects, reached, count = list(_effects(func)), {param}, 0
    while count < len(reached):  # a loop may carry a pattern back to an earlier op
        count = len(reached)
        for effect in effects:
            if reached.intersection(ir.tensors_in(effect.where, *effect.values)):
                reached.update(tensor for tensor in effect.outputs if tensor.is_sparse)
    return not all(_is_blind(effect, reached) for effect in effects)


def _is_blind(effect: _Effect, padded: set[ir.Tensor]) -> bool:
    def asks(expr: ir.Expr) -> bool:
        kinds = ir.Stored | ir.Position | ir.Coordinate
        return any(isinstance(x, kinds) and x.tensor in padded for x in ir.subexprs(expr))

    if any(map(asks, effect.values)):
        return False
    tests = list(filter(asks, ir.conjuncts(effect.where)))
    if not tests:
        return True
    if not effect.ignores_zeros or any(map(_divides, ir.subexprs(*effect.values))):
        return False
    # Wherever a test fails now, and so may hold with more entries, the values must be zero.
    test, nonzero = ir.all_of(tests), ir.any_of(map(support, effect.values))
    leaves = [node for node in ir.subexprs(test) if isinstance(node, ir.Stored)]
    if not _is_and_or(test) or len(leaves) > _MOST_LEAVES:
        return False
    cases: Iterator[dict[ir.Expr, ir.Expr]] = (
        dict(zip(leaves, case, strict=True))
        for case in product((ir.FALSE, ir.TRUE), repeat=len(leaves))
    )
    return all(
        ir.substitute(test, case) is ir.TRUE or ir.substitute(nonzero, case) is ir.FALSE
        for case in cases
    )


def _is_and_or(condition: ir.Expr) -> bool:
    if isinstance(condition, ir.Prim) and condition.op in ("and", "or"):
        return all(map(_is_and_or, condition.args))
    return isinstance(condition, ir.Stored)


def _divides(node: ir.Expr) -> bool:
    """A stored zero over zero is NaN, where an unstored one is zero."""
    return isinstance(node, ir.Prim) and node.op == "div" and not isinstance(node.args[1], ir.Const)


def zeros_show_only_as_nan(func: ir.Func) -> bool:
    """Whether a call with added zeros is right if its results have no NaN, and can be made again.

    A stored zero times an infinity is NaN, and a sparse result would have more entries.
    """
    tensors = [param for param in func.params if isinstance(param, ir.Tensor)]
    written = Signature(func).written
    if any(result.is_sparse for result in func.results) or not written.isdisjoint(tensors):
        return False
    exprs = (x for each in _effects(func) for x in (each.where, *each.values, *each.combine))
    return not any(map(_may_hide_nan, ir.subexprs(*exprs)))


def _may_hide_nan(node: ir.Expr) -> bool:
    if not any(operand.dtype.is_inexact for operand in node.operands):
        return False
    if isinstance(node, ir.Prim) and len(node.args) > 1:
        return node.op not in _PASS_NAN
    return not node.dtype.is_inexact


def follows_levels(func: ir.Func, param: ir.Tensor) -> bool:
    """Whether the function is written for this parameter's own levels, as planned loops are."""
    assert param.format is not None
    for effect in _effects(func):
        if any(tensor.pattern and tensor.structure is param for tensor in effect.outputs):
            return True
        for node in ir.subexprs(effect.where, *effect.values):
            if isinstance(node, ir.Position | ir.Coordinate | ir.Stored) and node.tensor is param:
                whole = isinstance(node, ir.Stored) and len(node.path) == len(param.format.tree)
                if not whole:
                    return True
    loops = () if isinstance(func.body, ir.Region) else ir.statements(func.body)
    return any(isinstance(x, ir.For) and isinstance(x.domain, ir.Merge) for x in loops)


def with_format(func: ir.Func, param: ir.Tensor, format: ir.Format) -> ir.Func:
    return with_sparse_tensors(func, {param: replace(param, format=format, level_sizes=None)})
