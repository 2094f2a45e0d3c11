"""The value of an `#if`, in which every integer is an `intmax_t` or a `uintmax_t`."""

import re
from collections.abc import Collection, Sequence

from pycparser import c_ast, c_parser

from einloom import ir
from einloom.frontends.c import arithmetic
from einloom.frontends.c.arithmetic import SIZE, truth
from einloom.frontends.c.library import CONSTANTS
from einloom.frontends.c.values import integer


def holds(words: Sequence[str], macros: Collection[str]) -> bool:
    """`words` are expanded already. A name that is left is 0, unless it is a header's constant."""

    def spelled(word: str) -> str:
        is_constant = word in macros and word in CONSTANTS
        return "0" if word.isidentifier() and not is_constant else word

    try:
        (parsed,) = c_parser.CParser().parse(f"int x = ({' '.join(map(spelled, words))});").ext
    except (c_parser.ParseError, ValueError):
        raise _malformed() from None
    return truth(_value(parsed.init, True)) is ir.TRUE


def _malformed() -> ir.ParseError:
    return ir.ParseError("this condition is not arithmetic on integer constants")


def _widened(value: ir.Expr) -> ir.Expr:
    return ir.cast(value, SIZE if integer(value).dtype.kind == "uint" else ir.INT64)


def _value(node: c_ast.Node, is_evaluated: bool) -> ir.Expr:
    """An operand that is skipped still has a type, and may divide by zero."""
    match node:
        case c_ast.Constant(value=text):
            value = _widened(arithmetic.literal(text))
            fits = isinstance(value, ir.Const) and value.value <= ir.INT64.limits[1]
            return ir.cast(value, ir.INT64) if fits and not re.search("(?i)ul*$", text) else value
        case c_ast.ID(name=name):
            return _widened(CONSTANTS[name])
        case c_ast.UnaryOp(op="+" | "-" | "~" | "!" as op, expr=operand):
            return _widened(arithmetic.unary(op, _value(operand, is_evaluated)))
        case c_ast.BinaryOp(op="&&" | "||" as op, left=left, right=right):
            first = truth(_value(left, is_evaluated))
            is_open = first is (ir.TRUE if op == "&&" else ir.FALSE)
            second = truth(_value(right, is_evaluated and is_open))
            return _widened(second if is_open else first)
        case c_ast.BinaryOp(op=op, left=left, right=right):
            a, b = _value(left, is_evaluated), _value(right, is_evaluated)
            if op in ("/", "%") and is_evaluated and ir.is_zero(b):
                raise ir.ParseError("this condition divides by zero")
            return _widened(integer(arithmetic.binary(op, a, b)))
        case c_ast.TernaryOp(cond=test, iftrue=then, iffalse=otherwise):
            chosen = truth(_value(test, is_evaluated)) is ir.TRUE
            a = _value(then, is_evaluated and chosen)
            b = _value(otherwise, is_evaluated and not chosen)
            return arithmetic.balanced(a, b)[not chosen]
    raise _malformed()
