"""Machine integers, which wrap and truncate, as index arithmetic wherever the two agree.

Signed arithmetic is taken not to overflow: C leaves that undefined.
"""

from collections.abc import Callable
from dataclasses import dataclass

from einloom import ir
from einloom.analysis.conditions import choice, negation
from einloom.normalise.assumptions import LARGEST_SIZE, Facts

_UINT64 = ir.INT64.unsigned
_RING: dict[str, Callable[..., ir.Expr]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "neg": lambda a: -a,
}


@dataclass(frozen=True)
class Indices:
    facts: Facts
    ensure: Callable[..., bool]  # whether some indices can be taken to be at most 0

    @staticmethod
    def under(facts: Facts) -> "Indices":
        return Indices(facts, facts.ensure)

    def congruent(self, value: ir.Expr) -> ir.Expr:
        """An index that differs from the value by a multiple of its type's range."""
        match value:
            case ir.Const() if value.dtype.kind == "uint":
                return self.congruent(ir.cast(value, value.dtype.signed))
            case ir.Prim(op, args) if op in _RING:
                return _RING[op](*map(self.congruent, args))
            case ir.Prim("shl", (x, ir.Const(count))) if 0 <= count < 31:
                return self.congruent(x) * (1 << int(count))
            case ir.Linear() | ir.Product():
                return ir.map_operands(value, self.congruent)
            case ir.Cast(inner, type, False) if inner.dtype.is_integer:
                if inner.dtype.bits >= type.bits:
                    return self.congruent(inner)
                return self.exact(inner) or _opaque(value)
        return self._other(value) or _opaque(value)

    def unwrapped(self, value: ir.Expr, type: ir.DType) -> ir.Expr:
        """Congruent within this type's range, without the conversions that only wrap beyond it."""

        def term(atom: ir.Expr) -> ir.Expr:
            match atom:
                case ir.Cast(inner, _, False) if inner.dtype.is_integer and not ir.loads(inner):
                    if inner.dtype.bits >= type.bits and _opaque(inner) is not self.congruent(
                        inner
                    ):
                        return self.unwrapped(inner, type)
            return atom

        terms, offset = ir.index.split_terms(self.congruent(value))
        return ir.total(term(atom) * weight for atom, weight in terms) + offset

    def exact(self, value: ir.Expr) -> ir.Expr | None:
        """An index that equals the value. Not every uint64 has one."""
        type = value.dtype
        if isinstance(value, ir.Const) or not type.is_integer:
            return _opaque(value) if type is not _UINT64 or _is_small(value) else None
        converts = isinstance(value, ir.Cast)
        wraps = isinstance(value, ir.Prim) and value.op in (*_RING, "shl")
        # Signed overflow is undefined. What comes from memory is better left whole, in its range.
        if type is ir.INDEX or (wraps and type.kind == "int" and not ir.loads(value)):
            return self.congruent(value)
        if not (wraps or converts):
            index = self._other(value)
        else:
            index, (low, high) = self.congruent(value), type.limits
            gaps = [low - index] if type is _UINT64 else [low - index, index - high]
            index = index if self.ensure(*gaps) else None
        return index or (None if type is _UINT64 else _opaque(value))

    def _other(self, value: ir.Expr) -> ir.Expr | None:
        """For an operation that needs the true values of its operands."""
        if isinstance(value, ir.Var):
            return self.facts.assumptions.sizes.get(value)
        if not isinstance(value, ir.Prim) or ir.loads(value):
            return None
        if value.op == "select":
            test = map_in_context(value.args[0], self.facts, as_indices)
            a, b = (
                Indices.under(self.facts.given(holds)).exact(each)
                for holds, each in zip((test, negation(test)), value.args[1:], strict=True)
            )
            return a and b and choice(test, a, b)
        if value.op not in ("min", "max", "div", "fmod", "floordiv", "mod", "shr", "and"):
            return None
        a, b = map(self.exact, value.args)
        if a is None or b is None or not (_is_small(a) and _is_small(b)):
            return None
        count = ir.constant(b)
        match value.op:
            case "min" | "max":
                return ir.prim(value.op, a, b)
            case "floordiv" | "mod" if self.ensure(1 - b):
                return ir.prim(value.op, a, b)
            case "div" | "fmod" if self.ensure(-a, 1 - b):
                whole = ir.coefficient(a, b) if isinstance(b, ir.Var) else 0
                return whole + (a - whole * b) // b if value.op == "div" else a % b
            case "shr" if count is not None and 0 <= count < 31:
                return a // (1 << count)
            case "and" if count is not None and count > 0 and count & (count + 1) == 0:
                return a % (count + 1)
        return None


def _opaque(value: ir.Expr) -> ir.Expr:
    return ir.cast(value, ir.INDEX)


def _is_small(value: ir.Expr) -> bool:
    known = ir.constant(value)
    return value.dtype is not _UINT64 if known is None else abs(known) <= LARGEST_SIZE


def map_in_context(
    expr: ir.Expr, facts: Facts, rule: Callable[[ir.Expr, Facts], ir.Expr]
) -> ir.Expr:
    """Applies `rule` to each node after its operands, with the facts where it is evaluated."""
    memo: dict[ir.Expr, ir.Expr] = {}

    def visit(node: ir.Expr) -> ir.Expr:
        if node in memo:
            return memo[node]
        if isinstance(node, ir.If):
            condition = visit(node.condition)
            then = map_in_context(node.then, facts.given(condition), rule)
            otherwise = map_in_context(node.otherwise, facts.given(negation(condition)), rule)
            memo[node] = ir.if_then_else(condition, then, otherwise)
        else:
            memo[node] = rule(ir.map_operands(node, visit), facts)
        return memo[node]

    return visit(expr)


def as_indices(node: ir.Expr, facts: Facts) -> ir.Expr:
    """A subscript, or a comparison of integers that no array has a part in, on indices."""
    indices = Indices.under(facts)
    match node:
        case ir.Load(tensor, subscripts):
            return tensor[tuple(facts.bounds.simplify(indices.congruent(s)) for s in subscripts)]
        case ir.Prim("not", (inner,), ir.BOOL):
            return negation(inner)
        case ir.Prim("eq" | "ne" as op, (ir.Cast(flag), ir.Const(0))) if flag.dtype is ir.BOOL:
            return flag if op == "ne" else negation(flag)
        case ir.Prim("lt" | "le" | "eq" | "ne" as op, args) if args[0].dtype.is_integer:
            a, b = (None, None) if ir.loads(node) else map(indices.exact, args)
            if a is not None and b is not None and _is_small(a) and _is_small(b):
                return facts.bounds.simplify(ir.prim(op, a, b))
    return node
