"""Affine expressions, maps and sets, read straight into the IR's index arithmetic."""

from collections.abc import Callable

from einloom import ir
from einloom.frontends.mlir.lexer import INTEGER, WORD, Lexer
from einloom.frontends.mlir.syntax import AffineMap
from einloom.ir import limits

Variable = Callable[[], ir.Expr]

_DIVISIONS: dict[str, Callable[[ir.Expr, ir.Expr], ir.Expr]] = {
    "floordiv": lambda a, b: a // b,
    "ceildiv": ir.ceildiv,
    "mod": lambda a, b: a % b,
}


def expression(lexer: Lexer, variable: Variable) -> ir.Expr:
    total = _term(lexer, variable)
    while sign := int(lexer.take("+")) or -int(lexer.take("-")):
        total += _term(lexer, variable) * sign
    return total


def _term(lexer: Lexer, variable: Variable) -> ir.Expr:
    value = _factor(lexer, variable)
    while operator := next(filter(lexer.take, ("*", *_DIVISIONS)), None):
        start, other = lexer.position, _factor(lexer, variable)
        if operator != "*" and isinstance(other, ir.Const) and other.value <= 0:
            raise lexer.error(f"{operator} needs a positive divisor, not {other}", start)
        value = value * other if operator == "*" else _DIVISIONS[operator](value, other)
        terms, offset = ir.index.split_terms(value)
        largest = max([abs(offset), *[abs(weight) for _, weight in terms]])
        if max(len(terms), value.depth) > limits.AFFINE_TERMS.most:
            raise limits.AFFINE_TERMS.error("this", lexer.location(start))
        if largest >= 2**63:
            raise ir.LimitError("this affine expression is too large", lexer.location(start))
    return value


def _factor(lexer: Lexer, variable: Variable) -> ir.Expr:
    if lexer.sees(INTEGER):
        return ir.as_index(lexer.integer())
    with lexer.nested():
        if lexer.take("-"):
            return -_factor(lexer, variable)
        if not lexer.take("("):
            return variable()
        value = expression(lexer, variable)
    lexer.expect(")")
    return value


def declared_inputs(lexer: Lexer) -> tuple[tuple[ir.Var, ...], Variable]:
    """Reads `(d0, d1)[s0]`, and gives those variables and a way to read a use of one."""
    inputs: dict[str, ir.Var] = {}

    def declare() -> None:
        start, name = lexer.position, lexer.need(WORD, "the name of a dimension")
        if name in inputs:
            raise lexer.error(f"{name} is declared twice", start)
        inputs[name] = ir.Var(name)
        if lexer.take(":"):  # the slice of a sparse tensor, which a view doesn't need to be told
            lexer.expect("#sparse_tensor")
            lexer.skip_brackets()

    def use() -> ir.Expr:
        start, name = lexer.position, lexer.need(WORD, "a dimension or an integer")
        if name not in inputs:
            raise lexer.error(f"{name} is not among this map's ({', '.join(inputs)})", start)
        return inputs[name]

    lexer.enclosed("(", declare)
    if lexer.sees("["):
        lexer.enclosed("[", declare)
    return tuple(inputs.values()), use


def affine_map(lexer: Lexer) -> AffineMap:
    inputs, variable = declared_inputs(lexer)
    lexer.expect("->")
    return AffineMap(inputs, tuple(lexer.enclosed("(", lambda: expression(lexer, variable))))


def affine_set(lexer: Lexer) -> AffineMap:
    inputs, variable = declared_inputs(lexer)

    def constraint() -> ir.Expr:
        left = expression(lexer, variable)
        relation = next(filter(lexer.take, (">=", "<=", "==")), None)
        if relation is None:
            raise lexer.expected("'>=', '<=' or '=='")
        gap = left - expression(lexer, variable)
        return (
            ir.equal(gap, 0)
            if relation == "=="
            else ir.less(-1, gap * {">=": 1, "<=": -1}[relation])
        )

    lexer.expect(":")
    return AffineMap(inputs, tuple(lexer.enclosed("(", constraint)))
