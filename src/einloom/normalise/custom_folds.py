"""Folds by a reducer that a user wrote, which keep their order unless trials show no need."""

import cmath
import itertools
import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from einloom import ir
from einloom.ir.constant_folding import evaluate
from einloom.normalise.folds import NAMED, Exprs

# These only compare and choose, so three values of each operand try every case.
_ORDER_OPS = frozenset(["select", "lt", "le", "eq", "ne", "and", "or", "not", "max", "min"])
_MOST_TRIALS = 729

State = Sequence[Any]  # a number for each of a reducer's values


def custom_reducer(
    combine: Callable[[Exprs, Exprs], Sequence[ir.Expr]],
    identity: Sequence[ir.Expr],
    item_types: Sequence[ir.DType] | None = None,
) -> ir.Reducer:
    starts = tuple(each for each in identity if isinstance(each, ir.Const))
    if len(starts) != len(identity) or not starts:
        raise ir.ArgumentError(f"the identity of a reducer must be constant, unlike {identity}")
    types = [start.dtype for start in starts]
    totals = tuple(ir.Var(f"x{n}", type) for n, type in enumerate(types))
    items = tuple(ir.Var(f"y{n}", type) for n, type in enumerate(item_types or types))
    exprs = tuple(combine(totals, items))
    if ir.tensors_in(*exprs) or any(expr.variables - {*totals, *items} for expr in exprs):
        raise ir.ArgumentError("a reducer can only combine its own operands, and constants")
    rounds = any(start.dtype.is_inexact for start in starts)
    return ir.Reducer("custom", totals, items, exprs, starts, rounds)


def is_lawful(reducer: ir.Reducer) -> bool:
    """Whether trials find it commutative and associative, with its identity."""
    fold, identity = partial(_fold, reducer, {}), [start.value for start in reducer.identity]
    numbers = [[ir.const(n, item.dtype).value for n in (0, 1, 2)] for item in reducer.items]
    return (
        all(_agree(fold(identity, a), a) for a in itertools.product(*numbers))
        and all(
            _agree(fold(a, b), fold(b, a)) and _agree(fold(a, b, c), fold(a, fold(b, c)))
            for a, b, c in _triples(numbers)
        )
        and _splits(reducer, [_awkward(reducer, item.dtype) for item in reducer.items])
    )


def _fold(reducer: ir.Reducer, steps: dict[str, State], total: State, *items: State) -> State:
    """Trials repeat a few `steps`. They are kept by their text, which tells -0.0 from 0.0."""
    for item in items:
        operands = [*total, *item]
        if (key := repr([*map(_plain, operands)])) not in steps:
            values = dict(zip(reducer.accumulators + reducer.items, operands, strict=True))
            steps[key] = [evaluate(expr, values) for expr in reducer.combine]
        total = steps[key]
    return total


def _agree(a: State, b: State) -> bool:
    return all(
        x == y or (x != x and y != y) or (not isinstance(x, Integral) and _is_close(x, y))
        for x, y in zip(map(_plain, a), map(_plain, b), strict=True)
    )


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def _is_close(x: complex, y: complex) -> bool:
    return cmath.isclose(x, y, rel_tol=1e-4, abs_tol=1e-4)


def _triples(numbers: Sequence[Sequence[Any]]) -> Iterable[Sequence[State]]:
    if math.prod(map(len, numbers)) ** 3 <= _MOST_TRIALS:
        return itertools.product(itertools.product(*numbers), repeat=3)
    choice = random.Random(0).choice
    return ([list(map(choice, numbers)) for _ in range(3)] for _ in range(_MOST_TRIALS))


def _awkward(reducer: ir.Reducer, dtype: ir.DType) -> list[Any]:
    """Numbers of both signs, and on both sides of each constant that the reducer may compare."""
    constants = [x.value.real for x in ir.subexprs(*reducer.combine) if isinstance(x, ir.Const)]
    near = [x * times for x in constants if math.isfinite(x) for times in (1, -1, 2)]
    ends = dtype.limits if dtype.is_integer else (0.5, *[math.nan] * dtype.is_inexact)
    return list(dict.fromkeys(ir.const(x, dtype).value for x in (-3, 1, 7, *near, *ends)))


def _splits(reducer: ir.Reducer, numbers: Sequence[Sequence[Any]]) -> bool:
    """Whether totals of alternate items join to give the plain loop's, as those of lanes must."""
    fold, start = partial(_fold, reducer, {}), [each.value for each in reducer.identity]
    return all(
        _agree(fold(start, a, b, c), fold(start, fold(start, a, c), fold(start, b)))
        for a, b, c in _triples(numbers)
    )


def fold_in(
    block: ir.Block, reducer: ir.Reducer, targets: Sequence[ir.Load], items: Sequence[ir.Expr]
) -> ir.Reduce:
    """The block's update. It keeps its order, unless any order is shown to give the same."""
    if reducer.name not in NAMED:
        bound = zip(block.axes, block.bindings, strict=True)
        axes = [a.var if isinstance(b, ir.Var) else None for a, b in bound if a.kind == "reduce"]
        lawful = filter(is_lawful, [reducer, *_with_ties_settled(axes, reducer, items)])
        reducer = next(lawful, replace(reducer, ordered=True))
    return ir.Reduce(tuple(targets), reducer, tuple(items), location=block.location)


def refusing_nan(block: ir.Block, fold: ir.Reduce, counter: ir.Expr) -> ir.Reduce:
    """If only a NaN could make the order show: a fold in any order, which fails if it meets one.

    `counter` numbers the trips of the reduction's loops.
    """
    bound = zip(block.axes, block.bindings, strict=True)
    axes = [a.var if b is counter else None for a, b in bound if a.kind == "reduce"]
    is_number = ir.all_of(ir.prim("eq", y, y) for y in fold.reducer.items if y.dtype.is_inexact)
    pairs = zip(fold.reducer.combine, fold.reducer.accumulators, strict=True)
    passing_over = tuple(ir.select(is_number, *pair) for pair in pairs)
    free = replace(fold.reducer, combine=passing_over, ordered=False)
    candidates = [free, *_with_ties_settled(axes, free, fold.values)]
    reducer = next(filter(is_lawful, candidates), None)
    if reducer is None:
        return fold
    message = (
        f'block "{block.name}" has met a NaN, for which rfactor could change its result\n'
        "  remove the step, or let the reducer take an item only if `item > best`"
    )
    failure = ir.Failure(ir.ArgumentError, message, block.location)
    items = (
        ir.provided(ir.prim("eq", x, x), x, failure) if x.dtype.is_inexact else x
        for x in fold.values
    )
    return replace(fold, reducer=reducer, values=tuple(items))


def _with_ties_settled(
    axes: Sequence[ir.Var | None], reducer: ir.Reducer, items: Sequence[ir.Expr]
) -> list[ir.Reducer]:
    """An argmax keeps the first or the last of equal values. When one item is the position in the
    only reduction loop, sorting the two operands by it gives that answer in any order."""
    for place, item in enumerate(items):
        position = item.value if isinstance(item, ir.Cast) and item.dtype.bits >= 32 else item
        if [position] == axes and item.dtype.kind == "int" and reducer.identity[place].value < 0:
            in_order = ir.prim("le", reducer.accumulators[place], reducer.items[place])
            alone = reducer.apply(reducer.identity, reducer.items)  # which may pass over a NaN
            swapped = reducer.apply(alone, reducer.accumulators)
            pairs = zip(reducer.combine, swapped, strict=True)
            return [replace(reducer, combine=tuple(ir.select(in_order, *pair) for pair in pairs))]
    return []


def with_joint_fold(block: ir.Block) -> ir.Block:
    """Reads TVM's spelling of an argmax, which names each new value and then stores them all."""
    count = len(block.init)
    lets = [stmt for stmt in block.body[:count] if isinstance(stmt, ir.Let)]
    stores = [stmt for stmt in block.body[count:] if isinstance(stmt, ir.Store)]
    starts = {stmt.target: stmt.value for stmt in block.init if isinstance(stmt, ir.Store)}
    named: dict[ir.Expr, ir.Expr] = {let.var: let.value for let in lets}
    if count < 2 or len(block.body) != 2 * count or not len(lets) == len(stores) == count:
        return block
    targets = [store.target for store in stores]
    if starts.keys() != set(targets) or not all(isinstance(x, ir.Const) for x in starts.values()):
        return block
    updates = [named.get(store.value, store.value) for store in stores]
    outputs = {target.tensor for target in targets}
    mixed = [n for n in ir.subexprs(*updates) if n not in starts and outputs & {*ir.tensors_in(n)}]
    found = dict.fromkeys(x for n in mixed for x in n.operands if x not in (*mixed, *targets))
    if len(found) != count or not all(isinstance(n, ir.Prim) and n.op in _ORDER_OPS for n in mixed):
        return block
    for items in itertools.permutations(found):
        if [item.dtype for item in items] == [target.dtype for target in targets]:
            combine = partial(_in_place_of, updates, (*targets, *items))
            reducer = custom_reducer(combine, [starts[target] for target in targets])
            return replace(block, body=(fold_in(block, reducer, targets, items),))
    return block


def _in_place_of(updates: list[ir.Expr], operands: Exprs, totals: Exprs, items: Exprs) -> Exprs:
    return tuple(map(ir.substituter(dict(zip(operands, totals + items, strict=True))), updates))
