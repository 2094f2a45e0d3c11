"""Rewrites the operations that have no instruction as branch-free ones with NumPy's meaning.

An integer division or shift that remains afterwards has operands for which the machine defines it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.formula import Datum, call
from einloom.lower import exponentials, halves, maths, trigonometry
from einloom.lower.skipping import with_work_skipped
from einloom.target import Target

# Up to this exponent, products lose only a few last bits against `pow`, and run many times faster.
_LARGEST_MULTIPLIED_POWER = 4
_USUAL_BITS = 5  # of an integer exponent; a vector with no more skips the other squares

_Remainder = Callable[[Datum, Datum], Datum]


def expand_ops(func: ir.Func, target: Target) -> ir.Func:
    expand = _expander(target)

    def rule(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Reduce):
            stmt = replace(stmt, reducer=_expand_reducer(stmt.reducer, target))
        return (ir.map_own_exprs(stmt, expand),)

    return replace(func, body=ir.transform(ir.transform(func.loops, with_work_skipped), rule))


@lru_cache(maxsize=256)
def _expand_reducer(reducer: ir.Reducer, target: Target) -> ir.Reducer:
    combine = reducer.combine
    if reducer.name in ("max", "min"):
        # The first operand is the one tested for NaN. As the item, it is off the loop's chain.
        combine = reducer.apply(reducer.items, reducer.accumulators)
    simpler = tuple(map(_expander(target), combine))
    return reducer if simpler == combine else replace(reducer, combine=simpler)


def _expander(target: Target) -> ir.ExprMap:
    def rule(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Cast):
            return halves.converted(node, target.converts_float16)
        if not isinstance(node, ir.Prim) or node.op == "rounded":  # code generation heeds it
            return node
        if target.has_fma and node.op in trigonometry.WAVES:
            return trigonometry.WAVES[node.op](Datum(*node.args)).expr
        if target.has_fma and node.op in _REMAINDERS and node.type in (ir.FLOAT32, ir.FLOAT64):
            a, b = map(Datum, node.args)
            return _REMAINDERS[node.op](a, b, _fused_fmod).expr
        return expanded(node)

    return ir.rewriter(rule)


def expanded(node: ir.Prim) -> ir.Expr:
    """One real operation in terms of those that machines have, none of which can then trap."""
    expansion = (_FLOAT_RULES if node.type.kind == "float" else _INTEGER_RULES).get(node.op)
    return expansion(*map(Datum, node.args)).expr if expansion else node


def _float_extreme(largest: bool, a: Datum, b: Datum) -> Datum:
    """NaN wins, and `b` wins a tie. Choosing on a strict comparison is one x86 instruction."""
    if b.constant == 0:  # the tie with the other zero shows in the sign
        return (a <= b if largest else a >= b).where(b, a)
    if b.constant is not None:
        a, b = b, a
    # With `a` for the NaN, LLVM would merge the two choices into a longer chain of masks.
    return a.is_nan.where(math.nan, (a > b if largest else a < b).where(a, b))


def _library_fmod(a: Datum, b: Datum) -> Datum:
    return call("fmod", a, b)


def _fused_fmod(a: Datum, b: Datum) -> Datum:
    """Exact while the quotient is: rounding can make it one too large, and the rest still fits."""
    size = abs(b)
    quotient = call("trunc", abs(a) / size)
    rest = call("fma", -quotient, size, abs(a))
    exact = (quotient < 2.0 ** np.finfo(a.dtype.numpy).nmant) & (size < math.inf)
    quick = call("copysign", (rest < 0).where(rest + size, rest), a)
    return Datum(ir.if_then_else(exact.expr, quick.expr, _library_fmod(a, b).expr))


def _float_mod(a: Datum, b: Datum, fmod: _Remainder = _library_fmod) -> Datum:
    rest = fmod(a, b)
    return rest.eq(0).where(call("copysign", 0, b), _signs_differ(rest, b).where(rest + b, rest))


def _float_floordiv(a: Datum, b: Datum, fmod: _Remainder = _library_fmod) -> Datum:
    """Agrees with `_float_mod`, which the floor of a rounded `a / b` would not."""
    rest = fmod(a, b)
    quotient = (a - rest) / b
    quotient = _signs_differ(rest, b).where(quotient - 1, quotient)
    floor = call("floor", quotient)
    nearest = (quotient - floor > 0.5).where(floor + 1, floor)
    return b.eq(0).where(a / b, quotient.eq(0).where(call("copysign", 0, a / b), nearest))


def _signs_differ(rest: Datum, divisor: Datum) -> Datum:
    """Whether a truncating division that left `rest` rounded up."""
    return (divisor < 0).where(rest > 0, rest < 0)


def _float_power(base: Datum, exponent: Datum) -> Datum:
    known = math.nan if exponent.constant is None else exponent.constant
    if known == 0.5:
        return call("sqrt", base)
    if known == -1:
        return 1 / base
    if 0 <= known <= _LARGEST_MULTIPLIED_POWER and known.is_integer():
        return base.multiplied_out(int(known))
    return maths.power(base, exponent)


def _integer_power(base: Datum, exponent: Datum) -> Datum:
    """A negative exponent, which NumPy refuses, gives the true power truncated."""
    if exponent.constant is not None and exponent.constant >= 0:
        return base.multiplied_out(int(exponent.constant))
    usual = result = base.like(1)
    square = base
    for bit in range(base.dtype.bits):
        result = (exponent & (1 << bit)).ne(0).where(result * square, result)
        square = square * square
        if bit + 1 == _USUAL_BITS:
            usual = result
    result = ((exponent < 0) & base.ne(1) & base.ne(-1)).where(0, result)
    is_large = (exponent & (1 << _USUAL_BITS) - 1).ne(exponent)
    return Datum(ir.if_then_else(is_large.expr, result.expr, usual.expr))


def _safe_divisor(b: Datum) -> Datum:
    """1 in place of those that can trap. Like them, it leaves no remainder."""
    traps = b.eq(0) | b.eq(-1) if b.dtype.kind == "int" else b.eq(0)
    return traps.where(1, b)


def _integer_div(a: Datum, b: Datum) -> Datum:
    quotient = call("div", a, _safe_divisor(b))
    if a.dtype.kind == "int":
        quotient = b.eq(-1).where(0 - a, quotient)
    return b.eq(0).where(0, quotient)


def _integer_fmod(a: Datum, b: Datum) -> Datum:
    return call("fmod", a, _safe_divisor(b))


def _integer_floordiv(a: Datum, b: Datum) -> Datum:
    if (size := _as_positive_size(b)) is not None:
        quotient = call("floordiv", a, size)
        return quotient if size == b else b.eq(0).where(0, quotient)
    if a.dtype.kind == "uint":
        return _integer_div(a, b)
    # Below zero, `x // d` is `~(~x // d)`. A negative divisor first negates both.
    negates, unsigned = b >> (b.dtype.bits - 1), a.dtype.unsigned
    flips = 0 - ((a ^ negates) < negates).astype(a.dtype)
    top, bottom = (((x ^ negates) - negates).astype(unsigned) for x in (a, b))
    size = call("div", top ^ flips.astype(unsigned), _safe_divisor(bottom))
    return b.eq(0).where(0, size.astype(a.dtype) ^ flips)


def _integer_mod(a: Datum, b: Datum) -> Datum:
    if (size := _as_positive_size(b)) is not None:
        return call("mod", a, size)
    if a.dtype.kind == "uint":
        return _integer_fmod(a, b)
    return b.eq(0).where(0, a - _integer_floordiv(a, b) * b)


def _as_positive_size(b: Datum) -> Datum | None:
    """An index that can't be negative, with 1 for 0. Code generation divides by these itself."""
    low = Bounds().low(b.expr) if b.dtype is ir.INDEX else None
    if low is None or low < 0:
        return None
    return b if low else call("max", b, 1)


def _shift(name: str, a: Datum, amount: Datum) -> Datum:
    """A negative amount counts as a huge one, which shifts every bit out."""
    last = a.dtype.bits - 1
    unsigned = amount.astype(a.dtype.unsigned)
    if name == "shr" and a.dtype.kind == "int":
        return a >> call("min", unsigned, last).astype(a.dtype)
    return (unsigned <= last).where(call(name, a, amount & last), 0)


_REMAINDERS: dict[str, Callable[[Datum, Datum, _Remainder], Datum]] = {
    "fmod": lambda a, b, fmod: fmod(a, b),
    "mod": _float_mod,
    "floordiv": _float_floordiv,
}

_FLOAT_RULES: dict[str, Callable[..., Datum]] = {
    "floordiv": _float_floordiv,
    "mod": _float_mod,
    "pow": _float_power,
    "rounded": lambda a: a,
    "max": partial(_float_extreme, True),
    "min": partial(_float_extreme, False),
    "exp": maths.exp,
    "log": maths.log,
    "tanh": maths.tanh,
    "erf": maths.erf,
    **exponentials.RULES,
    **trigonometry.INVERSES,
}

_INTEGER_RULES: dict[str, Callable[..., Datum]] = {  # bool's too
    "div": _integer_div,
    "fmod": _integer_fmod,
    "floordiv": _integer_floordiv,
    "mod": _integer_mod,
    "pow": _integer_power,
    "shl": partial(_shift, "shl"),
    "shr": partial(_shift, "shr"),
    "not": lambda a: a ^ -1,
    "neg": lambda a: 0 - a,
    "abs": lambda a: call("max", a, 0 - a) if a.dtype.kind == "int" else a,
}
