"""Reads a scalar body as a reduction: which reducer it applies, to what, and under what guard."""

from collections.abc import Sequence
from functools import partial, reduce

from einloom import ir
from einloom.ir.extremes import bare_extreme, extreme_reducer, skipping_nan, skipping_nan_reducer
from einloom.ir.records import record
from einloom.ir.reducers import RUNNING_BESTS

Exprs = tuple[ir.Expr, ...]
Totals = tuple[ir.Var, ...]

ASSOCIATIVE = ("add", "mul", "max", "min", "and", "or", "xor")
NAMED = (*ASSOCIATIVE, "argmax", "argmin", *RUNNING_BESTS)


@record
class Fold:
    reducer: ir.Reducer
    items: Exprs


@record
class RunningBest:
    """A running best, with whatever else the body keeps from the point where it was met."""

    largest: bool
    ties_replace: bool
    best: int  # the output that holds it
    kept: Exprs  # what each output takes at a winning point


def recognised(stmt: ir.Stmt) -> ir.Stmt:
    """`C = C + x`, and the like, as a Reduce of one step. It rounds just as the Store does."""
    match stmt:
        case ir.Store(target, ir.Prim("sub", (first, item))) if first is target:
            op, item = "add", ir.prim("neg", item)
        case ir.Store(target, ir.Prim(op, args)) if op in ASSOCIATIVE and target in args:
            item = args[args[0] is target]
        case _:
            return stmt
    return _as_reduce(stmt, Fold(ir.reducer(op, target.dtype), (item,)))


def regrouped(store: ir.Store, strict_fp: bool) -> ir.Stmt:
    """Any update that gives the same total in any order, such as `C = C + x - y`, as a Reduce."""
    total = ir.Var("total", store.target.dtype)
    value = ir.substitute(store.value, {store.target: total})
    rounds_twice = isinstance(value, ir.Cast) and total.dtype.is_inexact
    is_fused = isinstance(value, ir.Prim) and value.op in ("fma", "muladd") and strict_fp
    if _is_free(value, [total]) or rounds_twice or is_fused:
        return store
    fold = associative(total, value, strict_fp)
    return _as_reduce(store, fold) if fold else store


def running_best(store: ir.Store) -> ir.Reduce | None:
    """`m = x > m ? x : m` for floats, as the fold that keeps the zero which the loop would."""
    total = ir.Var("total", store.target.dtype)
    if total.dtype.kind != "float" or total.dtype.is_half or store.target.tensor.is_sparse:
        return None
    if not (found := search((total,), (ir.substitute(store.value, {store.target: total}),))):
        return None
    name = f"{'last' if found.ties_replace else 'first'}_{'max' if found.largest else 'min'}"
    reducer = ir.reducer(name, total.dtype)
    return ir.Reduce((store.target,), reducer, found.kept, location=store.location)


def _as_reduce(store: ir.Store, fold: Fold) -> ir.Stmt:
    if store.target.tensor.is_sparse and fold.reducer.name != "add":
        return store  # a new entry would start as the identity, not zero
    return ir.Reduce((store.target,), fold.reducer, fold.items, location=store.location)


def unguarded(totals: Totals, values: Exprs) -> tuple[Exprs, ir.Expr]:
    """The body without the conditions under which it changes nothing, and those conditions."""
    match values[0]:
        case ir.If(condition) | ir.Prim("select", (condition, _, _)) if _is_free(condition, totals):
            branches = [_branches(value, condition) for value in values]
            for side, guard in enumerate((condition, ir.prim("not", condition))):
                if tuple(pair[1 - side] for pair in branches) == totals:
                    inner, where = unguarded(totals, tuple(pair[side] for pair in branches))
                    return inner, ir.all_of([guard, where])
    return values, ir.TRUE


def _branches(value: ir.Expr, condition: ir.Expr) -> Exprs:
    """What the value is where the condition holds, and where it doesn't."""
    match value:
        case ir.If() | ir.Prim("select") if value.operands[0] is condition:
            return value.operands[1:]
        case ir.Cast(wide, dtype, False) if _widens(dtype, wide.dtype):
            return tuple(_narrowed(branch, dtype) for branch in _branches(wide, condition))
    return value, value


def _widens(narrow: ir.DType, wide: ir.DType) -> bool:
    return narrow.kind == wide.kind and narrow.bits < wide.bits


def _narrowed(wide: ir.Expr, dtype: ir.DType) -> ir.Expr:
    was_narrow = isinstance(wide, ir.Cast) and wide.value.dtype is dtype
    return wide.operands[0] if was_narrow else ir.cast(wide, dtype)


def _is_free(value: ir.Expr, totals: Sequence[ir.Var]) -> bool:
    return value.variables.isdisjoint(totals)


def associative(total: ir.Var, value: ir.Expr, strict_fp: bool) -> Fold | None:
    """The fold that gives the body's result in any order, if there is one."""
    if total.dtype.is_half:  # only stored: each step goes through another type, and rounds
        return None
    if isinstance(value, ir.Cast) and (item := _added_widely(total, value, strict_fp)):
        return Fold(ir.reducer("add", total.dtype), (ir.cast(item, total.dtype),))
    for name in ASSOCIATIVE:
        if total.dtype.kind[0] not in ir.SCALAR_OPS[name].kinds:
            continue
        reducer, items = ir.reducer(name, total.dtype), _chained(name, total, value)
        if items and not (len(items) > 1 and reducer.keeps_order(strict_fp)):
            return Fold(reducer, (reduce(partial(ir.prim, name), items),))
    if found := search((total,), (value,)):
        reducer = ir.reducer("max" if found.largest else "min", total.dtype)
        (item,) = found.kept
        return Fold(reducer, (ir.select(is_number(item), item, reducer.identity[0]),))
    match bare_extreme(value):
        case ir.Prim("max" | "min" as op, (a, b)) if total in (a, b):
            if _is_free(item := b if a is total else a, [total]):
                return Fold(extreme_reducer(op, total.dtype), (item,))
    return _fold_skipping_nan(total, value)


def _added_widely(total: ir.Var, value: ir.Cast, strict_fp: bool) -> ir.Expr | None:
    """The item of a sum whose steps are taken in a wider type, and then narrowed again."""
    wide = ir.Var("wide", value.value.dtype)
    if not _widens(total.dtype, wide.dtype) or (strict_fp and total.dtype.is_inexact):
        return None
    items = _chained("add", wide, ir.substitute(value.value, {ir.cast(total, wide.dtype): wide}))
    return items[0] if items and len(items) == 1 and _is_free(items[0], [total]) else None


def _chained(name: str, total: ir.Var, value: ir.Expr) -> list[ir.Expr] | None:
    """What a chain of the operation `name` combines with `total`, if `value` is such a chain."""
    match value:
        case ir.Var() if value is total:
            return []
        case ir.Linear() if name == "add" and _is_free(value - total, [total]):
            return [value - total]
        case ir.Prim("sub", (inner, item)) if name == "add" and _is_free(item, [total]):
            item = ir.prim("neg", item)
        case ir.Prim("fma" | "muladd", (a, b, inner)) if name == "add":
            item = ir.prim("mul", a, b)
        case ir.Prim(op, (a, b)) if op == name:
            inner, item = (b, a) if _is_free(a, [total]) else (a, b)
        case _:
            return None
    earlier = _chained(name, total, inner) if _is_free(item, [total]) else None
    return None if earlier is None else [*earlier, item]


def is_number(value: ir.Expr) -> ir.Expr:
    return ir.prim("eq", value, value) if value.dtype.is_inexact else ir.TRUE


def _fold_skipping_nan(total: ir.Var, value: ir.Expr) -> Fold | None:
    if total.dtype.kind != "float":
        return None
    for item in _free_parts((total,), (value,)):
        for name in ("max", "min") if item.dtype is total.dtype else ():
            if value in (skipping_nan(name, total, item), skipping_nan(name, item, total)):
                return Fold(skipping_nan_reducer(name, total.dtype), (item,))
    return None


def arg_extreme(totals: Totals, values: Exprs) -> Fold | None:
    """Recognises NumPy's argmax and argmin, which is how our own text spells them."""
    match values:
        case (ir.Prim("select", (_, item, _)), ir.Prim("select", (_, place, _), ir.INDEX)):
            items = (item, place)
            for reducer in (ir.reducer(name, item.dtype) for name in ("argmax", "argmin")):
                is_free = all(_is_free(each, totals) for each in items)
                if is_free and reducer.apply(totals, items) == values:
                    return Fold(reducer, items)
    return None


def search(totals: Totals, values: Exprs) -> RunningBest | None:
    """Recognises `select(x > best, x, best)`, alone or with the likes of an index beside it."""
    for value in values:
        match value.value if isinstance(value, ir.Cast) else value:
            case ir.Prim("select", (ir.Prim("lt" | "le" as op, (low, high)) as wins, _, _)):
                break
    else:
        return None
    if low.dtype.kind == "complex":
        return None
    # Without NaN, a test that keeps the old values is the opposite of one that takes new ones.
    for side in (0,) if low.dtype.is_inexact else (0, 1):
        largest = (low in totals) != bool(side)
        total, item = (low, high) if low in totals else (high, low)
        if total not in totals:
            return None
        best = totals.index(total)
        branches = [_branches(value, wins) for value in values]
        extreme = "max" if largest else "min"
        if not item.dtype.is_inexact and _chained(extreme, totals[best], values[best]) == [item]:
            branches[best] = (total, item) if side else (item, total)
        kept, old = (tuple(pair[each] for pair in branches) for each in (side, 1 - side))
        if old == totals and kept[best] is item and all(_is_free(each, totals) for each in kept):
            return RunningBest(largest, (op == "le") != bool(side), best, kept)
    return None


def in_order(totals: Totals, values: Exprs, starts: Sequence[ir.Const]) -> Fold:
    """Any body at all, as a fold whose steps must keep their order."""
    parts = _free_parts(totals, values) or [ir.TRUE]
    items = tuple(ir.Var(f"item{number}", part.dtype) for number, part in enumerate(parts))
    named = {part: item for part, item in zip(parts, items, strict=True) if part is not ir.TRUE}
    combine = tuple(map(ir.substituter(named), values))
    reducer = ir.Reducer("fold", totals, items, combine, tuple(starts), rounds=True, ordered=True)
    return Fold(reducer, tuple(parts))


def _free_parts(totals: Totals, values: Exprs) -> list[ir.Expr]:
    """The largest subexpressions that don't depend on the totals, constants aside."""
    users = [node for node in ir.subexprs(*values) if not _is_free(node, totals)]
    parts = dict.fromkeys([*values, *[operand for node in users for operand in node.operands]])
    return [part for part in parts if _is_free(part, totals) and not isinstance(part, ir.Const)]
