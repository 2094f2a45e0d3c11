"""Reductions, each as one object: a combiner and its identity."""

import math
from functools import cache

from einloom.ir.dtypes import INDEX, DType
from einloom.ir.exprs import Const, Expr, Var
from einloom.ir.records import record
from einloom.ir.rewrite import substitute
from einloom.ir.scalar import all_of, any_of, const, prim, select

# `if item > total: total = item` and its like. They pass over NaN, and keep the first or the last
# of equal items, which shows in the sign of a zero.
RUNNING_BESTS = ("first_max", "first_min", "last_max", "last_min")


@record(eq=False)
class Reducer:
    """An associative and commutative way to fold `items` into `accumulators` of the same types."""

    name: str
    accumulators: tuple[Var, ...]
    items: tuple[Var, ...]
    combine: tuple[Expr, ...]
    identity: tuple[Const, ...]
    rounds: bool  # the order shows in the last bits, so `strict_fp` forbids changing it
    # The exception: any update at all, of any items. Its steps keep the order of the reduce axes,
    # and `identity` is only what a new sparse entry starts from.
    ordered: bool = False

    @property
    def neutral(self) -> tuple[Const, ...]:
        """What a part of a total starts from. Adding 0.0 would change a total of -0.0."""
        (start, *_), is_sum = self.identity, self.name == "add" and not self.ordered
        return (
            (const(-0.0, start.dtype),) if is_sum and start.dtype.kind == "float" else self.identity
        )

    @property
    def is_running_best(self) -> bool:
        """It is ordered, but associative: runs of adjacent items may be folded apart."""
        return self.name in RUNNING_BESTS

    def keeps_order(self, strict_fp: bool) -> bool:
        """In another order, a product could overflow or vanish where the source's doesn't."""
        return self.ordered or (self.rounds and (strict_fp or self.name == "mul"))

    @property
    def why_in_order(self) -> str:
        """What fixes the order, if `keeps_order`."""
        if self.ordered:
            return "the result depends on it"
        return "a product could overflow in another" if self.name == "mul" else "strict_fp fixes it"

    def apply(self, accumulators: tuple[Expr, ...], items: tuple[Expr, ...]) -> tuple[Expr, ...]:
        bound: dict[Expr, Expr] = dict(
            zip(self.accumulators + self.items, accumulators + items, strict=True)
        )
        return tuple(substitute(expr, bound) for expr in self.combine)


def _extreme(type: DType, largest: bool) -> Const:
    if type.is_inexact:
        bound = math.inf if largest else -math.inf
        return const(complex(bound, bound) if type.kind == "complex" else bound, type)
    return const(type.limits[largest], type)


@cache
def reducer(name: str, type: DType) -> Reducer:
    """One of add, mul, max, min, and, or, xor and `RUNNING_BESTS`; or argmax or argmin, over
    (value, index) pairs."""
    total, item = Var("total", type), Var("item", type)
    if name in ("argmax", "argmin"):
        return _arg_reducer(name, total, item)
    if name in RUNNING_BESTS:
        is_max, beats = name.endswith("max"), "lt" if name.startswith("first") else "le"
        wins = prim(beats, total, item) if is_max else prim(beats, item, total)
        combine, identity = select(wins, item, total), _extreme(type, largest=not is_max)
        return Reducer(name, (total,), (item,), (combine,), (identity,), False, ordered=True)
    if name in ("max", "min"):
        identity = _extreme(type, largest=name == "min")
    else:
        identity = const({"add": 0, "mul": 1, "and": -1, "or": 0, "xor": 0}[name], type)
    rounds = type.is_inexact and name in ("add", "mul")
    return Reducer(name, (total,), (item,), (prim(name, total, item),), (identity,), rounds)


def _arg_reducer(name: str, best: Var, item: Var) -> Reducer:
    """NaN beats every number and ties go to the lower index, so any order gives NumPy's answer."""
    best_at, item_at = Var("best_at"), Var("item_at")
    better = prim("lt", best, item) if name == "argmax" else prim("lt", item, best)
    tied = prim("eq", best, item)
    if best.dtype.is_inexact:
        item_is_nan = prim("ne", item, item)
        better = any_of([better, all_of([item_is_nan, prim("eq", best, best)])])
        tied = any_of([tied, item_is_nan])
    wins = any_of([better, all_of([tied, prim("lt", item_at, best_at)])])
    combine = (select(wins, item, best), select(wins, item_at, best_at))
    identity = (_extreme(best.dtype, largest=name == "argmin"), _extreme(INDEX, largest=True))
    return Reducer(name, (best, best_at), (item, item_at), combine, identity, rounds=False)
