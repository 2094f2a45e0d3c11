"""Conditions, read as inequalities between indices. A gap is an index that is at most 0."""

from collections.abc import Callable, Iterator, Sequence

from einloom import ir
from einloom.ir.index import is_index

_OPPOSITES = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}


@ir.remembered
def excess(condition: ir.Expr) -> ir.Expr | None:
    """For a comparison of indices, the index that is at most 0 exactly when it holds."""
    match condition:
        case ir.Prim("lt" | "le" as op, (a, b)) if is_index(a) and is_index(b):
            return a - b + int(op == "lt")
    return None


def gaps_of(condition: ir.Expr) -> list[ir.Expr]:
    """The indices that are all at most 0 exactly when it holds, if there are such."""
    match condition:
        case ir.Prim("eq", (a, b)) if is_index(a) and is_index(b):
            return [a - b, b - a]
        case ir.Prim("not", (opposite,)) if (gap := excess(opposite)) is not None:
            return [1 - gap]
    return [] if (gap := excess(condition)) is None else [gap]


def negation(condition: ir.Expr) -> ir.Expr:
    """With comparisons of integers turned round, so that they can still be read as bounds."""
    match condition:
        case ir.Prim("not", (inner,)):
            return inner
        case ir.Prim("and" | "or" as op, parts):
            return (ir.any_of if op == "and" else ir.all_of)(map(negation, parts))
        case ir.Prim(op, (a, b)) if op in _OPPOSITES and not a.dtype.is_inexact:
            return ir.prim(_OPPOSITES[op], b, a)
    return ir.prim("not", condition)


def lazy_conjuncts(condition: ir.Expr) -> list[ir.Expr]:
    """Its conjuncts, even if the later ones are evaluated only where the earlier ones hold."""
    if isinstance(condition, ir.If) and condition.otherwise is ir.FALSE:
        return [*lazy_conjuncts(condition.condition), *lazy_conjuncts(condition.then)]
    return ir.conjuncts(condition)


def comparisons(condition: ir.Expr) -> Iterator[ir.Expr]:
    """Orderings of indices that follow from it, through negations and lazy operators."""
    match condition:
        case ir.Prim("and", (a, b)) | ir.If(a, b, ir.FALSE):
            yield from (*comparisons(a), *comparisons(b))
        case ir.Prim("not", (ir.If(a, ir.TRUE, b),)):
            yield from comparisons(negation(ir.any_of([a, b])))
        case ir.Prim("not", (inner,)) if (opposite := negation(inner)) is not condition:
            yield from comparisons(opposite)
        case ir.Prim("lt" | "le", (a, _)) if a.dtype is ir.INDEX:
            yield condition
        case ir.Prim("eq", (a, b)) if a.dtype is ir.INDEX:
            yield from (ir.prim("le", a, b), ir.prim("le", b, a))


def choice(condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
    """`condition ? then : otherwise`, which is lazy only where that spares an access."""
    if isinstance(condition, ir.Prim) and condition.op in ("lt", "le") and then.dtype.is_integer:
        for op, order in (("min", (then, otherwise)), ("max", (otherwise, then))):
            if condition.args == order:
                return ir.prim(op, *order)
    if (gap := excess(condition)) is not None and is_index(then) and is_index(otherwise):
        for op, lead in (("min", then - otherwise), ("max", otherwise - then)):
            if ir.constant(gap - lead) in (0, 1) and not ir.loads(then, otherwise):
                return ir.prim(op, then, otherwise)  # as in `i >= n ? n - 1 : i`
    certain = _certain_loads(condition)
    if any(load.indices and load not in certain for load in ir.loads(then, otherwise)):
        return ir.if_then_else(condition, then, otherwise)
    if then.dtype is ir.BOOL and (otherwise is ir.FALSE or then is ir.TRUE):
        return ir.any_of([ir.all_of([condition, then]), otherwise])
    return ir.select(condition, then, otherwise)


def _certain_loads(value: ir.Expr) -> list[ir.Load]:
    lazy = any(isinstance(node, ir.If) for node in ir.subexprs(value))
    return [] if lazy else ir.loads(value)


def merged(conditions: list[ir.Expr], pick: Callable[[int, int], int]) -> list[ir.Expr]:
    """With one for the comparisons that differ only by a constant. `max` picks the strictest."""
    offsets: dict[ir.Expr, int] = {}
    others = []
    for condition in dict.fromkeys(conditions):
        if (gap := excess(condition)) is None:
            others.append(condition)
        else:
            offset = ir.index.split_terms(gap)[1]
            offsets[gap - offset] = pick(offset, offsets.get(gap - offset, offset))
    return [*[_comparison(terms + offset) for terms, offset in offsets.items()], *others]


def _comparison(gap: ir.Expr) -> ir.Expr:
    """`gap <= 0`, with each term on the side where it is positive."""
    falling = {atom: -weight for atom, weight in ir.index.split_terms(gap)[0] if weight < 0}
    right = ir.index.from_terms(falling)
    return ir.prim("le", gap + right, right)


def equal_sizes(conditions: Sequence[ir.Expr], sizes: Sequence[ir.Expr]) -> dict[ir.Expr, ir.Expr]:
    """For each size that has to equal a constant or an earlier size, that one."""
    same: dict[ir.Expr, ir.Expr] = {}
    for condition in conditions:
        if isinstance(condition, ir.Prim) and condition.op == "eq":
            pair = [same.get(side, side) for side in _without_common_offset(*condition.args)]
            if all(side in sizes or isinstance(side, ir.Const) for side in pair):
                kept, gone = sorted(pair, key=lambda n: sizes.index(n) if n.variables else -1)
                if gone.variables and gone is not kept:
                    same = {old: kept if new is gone else new for old, new in same.items()}
                    same[gone] = kept
    return same


def _without_common_offset(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    if not (is_index(a) and is_index(b) and a.variables and b.variables):
        return a, b
    offset = ir.index.split_terms(a)[1]
    return a - offset, b - offset
