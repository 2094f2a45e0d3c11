"""Matches one expression with another, through the laws of sums and products.

Elements of the description's tensors pair off with elements that the loops use. One of its scalar
parameters takes a value that the loops don't change, or as a factor all such factors and the sign.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import partial, reduce

from einloom import ir
from einloom.ir.records import record

Term = tuple[bool, tuple[ir.Expr, ...]]  # whether it is negative, and its factors


@record
class Pairing:
    elements: tuple[tuple[ir.Load, ir.Load], ...] = ()  # the description's, and the loops'
    scalars: Mapping[ir.Expr, ir.Expr] = field(default_factory=dict)
    # Parts that hold only loop variables and sizes, and so are compared once those are known.
    indices: tuple[tuple[ir.Expr, ir.Expr], ...] = ()


@record
class Matcher:
    parameters: Collection[ir.Expr]  # the description's scalars
    is_steady: Callable[[ir.Expr], bool]  # whether the loops leave a value alone

    def pair(self, wanted: ir.Expr, found: ir.Expr, so_far: Pairing) -> Iterator[Pairing]:
        if wanted.dtype is not found.dtype:
            return
        if wanted in self.parameters:
            yield from self._bind(wanted, found, so_far)
        elif not ir.loads(wanted) and wanted.variables.isdisjoint(self.parameters):
            if not ir.loads(found):
                yield replace(so_far, indices=(*so_far.indices, (wanted, found)))
        elif _is_arithmetic(wanted):
            ours = _terms(wanted, lambda part: not ir.loads(part))
            yield from self._sums(ours, _terms(found, self.is_steady), wanted.dtype, so_far)
        else:
            yield from self._nodes(wanted, found, so_far)

    def _nodes(self, wanted: ir.Expr, found: ir.Expr, so_far: Pairing) -> Iterator[Pairing]:
        orders = []
        match wanted, found:
            case ir.Load(), ir.Load() if dict(so_far.elements).get(wanted, found) is found:
                if wanted.variables and (self.is_steady(found) or not found.variables):
                    return
                yield replace(so_far, elements=(*so_far.elements, (wanted, found)))
            case ir.Prim(op), ir.Prim(other, args) if op == other:
                swaps = ir.SCALAR_OPS[op].commutative and args[0] is not args[-1]
                orders = [args, args[::-1]] if swaps else [args]
            case ir.Cast(), ir.Cast() if wanted.bitwise == found.bitwise:
                orders = [found.operands]
            case ir.If(), ir.If():
                orders = [found.operands]
        for operands in orders:
            yield from self.pair_all(wanted.operands, operands, so_far)

    def pair_all(
        self, wanted: Sequence[ir.Expr], found: Sequence[ir.Expr], so_far: Pairing
    ) -> Iterator[Pairing]:
        if not wanted:
            yield so_far
            return
        for further in self.pair(wanted[0], found[0], so_far):
            yield from self.pair_all(wanted[1:], found[1:], further)

    def _bind(self, parameter: ir.Expr, value: ir.Expr, so_far: Pairing) -> Iterator[Pairing]:
        if self.is_steady(value) and so_far.scalars.get(parameter, value) is value:
            yield replace(so_far, scalars={**so_far.scalars, parameter: value})

    def _sums(
        self, wanted: list[Term], found: list[Term], dtype: ir.DType, so_far: Pairing
    ) -> Iterator[Pairing]:
        if not wanted and not found:
            yield so_far
        for position, (negative, factors) in enumerate(found if len(wanted) == len(found) else ()):
            others = found[:position] + found[position + 1 :]
            flips = negative != wanted[0][0]
            for further in self._products(wanted[0][1], factors, flips, dtype, so_far):
                yield from self._sums(wanted[1:], others, dtype, further)

    def _products(
        self,
        wanted: tuple[ir.Expr, ...],
        found: tuple[ir.Expr, ...],
        flips: bool,
        dtype: ir.DType,
        so_far: Pairing,
    ) -> Iterator[Pairing]:
        fixed = next((n for n, factor in enumerate(wanted) if factor not in self.parameters), None)
        if fixed is not None:
            rest = wanted[:fixed] + wanted[fixed + 1 :]
            for position, factor in enumerate(found):
                others = found[:position] + found[position + 1 :]
                for further in self.pair(wanted[fixed], factor, so_far):
                    yield from self._products(rest, others, flips, dtype, further)
        elif wanted:
            ordered = sorted(found, key=lambda factor: factor.serial) or [ir.const(1, dtype)]
            value = reduce(partial(ir.prim, "mul"), ordered)
            for further in self._bind(wanted[0], ir.prim("neg", value) if flips else value, so_far):
                yield from self._products(wanted[1:], (), False, dtype, further)
        elif not (found or flips):
            yield so_far


def unfused(expr: ir.Expr) -> ir.Expr:
    """With a product and a sum in place of each `muladd`."""

    def rule(node: ir.Expr) -> ir.Expr:
        match node:
            case ir.Prim("muladd", (a, b, c)):
                return ir.prim("add", ir.prim("mul", a, b), c)
        return node

    return ir.rewriter(rule)(expr)


def _is_arithmetic(expr: ir.Expr) -> bool:
    if isinstance(expr, ir.Prim):
        return (
            expr.op in ("add", "sub", "neg", "mul", "fma", "muladd") and expr.dtype is not ir.BOOL
        )
    return isinstance(expr, ir.Linear | ir.Product)


def _terms(expr: ir.Expr, is_steady: Callable[[ir.Expr], bool]) -> list[Term]:
    """As a sum of products. Only steady factors are distributed, and steady sums stay whole."""
    terms = partial(_terms, is_steady=is_steady)

    def negated(part: ir.Expr) -> list[Term]:
        return [(not negative, factors) for negative, factors in terms(part)]

    def times(*parts: ir.Expr) -> list[Term]:
        spreads = sum(not is_steady(part) for part in parts) == 1
        result: list[Term] = [(False, ())]
        for part in parts:
            if len(own := terms(part)) > 1 and (is_steady(part) or not spreads):
                own = [(False, (part,))]
            result = [(a != b, left + right) for a, left in result for b, right in own]
        return result

    match expr if isinstance(expr, ir.Const) or _is_arithmetic(expr) else None:
        case ir.Const(value) if expr.dtype.kind in ("int", "float") and value < 0:
            size = ir.const(-value, expr.dtype)
            return [(False, (expr,))] if size is expr else negated(size)
        case ir.Const(1):
            return [(False, ())]
        case ir.Prim("add", (a, b)):
            return terms(a) + terms(b)
        case ir.Prim("sub", (a, b)):
            return terms(a) + negated(b)
        case ir.Prim("neg", (a,)):
            return negated(a)
        case ir.Prim("mul", parts) | ir.Product(parts):
            return times(*parts)
        case ir.Prim("fma" | "muladd", (a, b, c)):
            return times(a, b) + terms(c)
        case ir.Linear(parts, offset):
            weighted = [term for atom, n in parts for term in times(atom, ir.as_index(n))]
            return weighted + (terms(ir.as_index(offset)) if offset else [])
    return [(False, (expr,))]
