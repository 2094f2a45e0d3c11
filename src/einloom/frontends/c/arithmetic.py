"""C's arithmetic, as on 64-bit Linux: literals, promotions, conversions and operators."""

import codecs
import math
import re
from decimal import Decimal

import numpy as np

from einloom import ir
from einloom.analysis.conditions import negation
from einloom.frontends.c.values import (
    PointerValue,
    Value,
    address,
    as_index,
    is_null_constant,
    number,
)

SIZE = ir.dtype("uint64")

_OPERATIONS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_INTEGER_OPERATIONS = {"%": "fmod", "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"}
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne"}
_MIRRORED = {">": "<", ">=": "<="}


def literal(text: str) -> ir.Expr:
    if text.endswith('"'):
        raise ir.ParseError("expected a number, not a string")
    if text.endswith("'"):
        character = codecs.decode(text[1:-1].replace(r"\?", "?"), "unicode_escape")
        if len(character) != 1:
            raise ir.ParseError(f"{text} is not a single character")
        return ir.cast(ir.const(ord(character), ir.dtype("int8")), ir.INT32)
    text = text.lower()
    if whole := re.fullmatch(r"(0x[\da-f]+|0b[01]+|\d+)([ul]*)", text):
        return _integer(*whole.groups())
    if text.endswith("l"):
        raise ir.ParseError("long double is not supported")
    try:
        return ir.const(real(text), ir.FLOAT32 if text[-1] == "f" else ir.FLOAT64)
    except OverflowError:
        raise ir.ParseError(f"{text} is too large for a double") from None


def real(text: str) -> float:
    """The value of a floating constant in lower case, rounded once."""
    digits = text.removesuffix("f")
    value = float.fromhex(digits) if "x" in digits else float(digits)
    if digits == text or abs(value) > 2.0**128:
        return value
    # The nearest double may lie just between two floats, though the number doesn't.
    may_tie = value and "x" not in digits and (math.frexp(value)[0] * 2**25).is_integer()
    if may_tie and (side := Decimal(digits).compare(Decimal(value))):
        value = math.nextafter(value, math.copysign(math.inf, side))
    return value if abs(value) > 3e38 else float(np.float32(value))


def _integer(digits: str, suffix: str) -> ir.Expr:
    value = int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
    kinds = ["uint"] if "u" in suffix else ["int", "uint"] if digits[0] == "0" else ["int"]
    widths = [64] if "l" in suffix else [32, 64]
    for type in (*[ir.dtype(f"{kind}{bits}") for bits in widths for kind in kinds], SIZE):
        if value <= type.limits[1]:
            return ir.const(value, type)
    raise ir.ParseError(f"{digits} is too large for any integer type")


def promoted(value: ir.Expr) -> ir.Expr:
    return ir.cast(value, ir.INT32) if value.dtype.bits < 32 else value


def balanced(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """The usual arithmetic conversions."""
    types = promoted(a).dtype, promoted(b).dtype
    common = max(types, key=lambda type: (type.is_inexact, type.bits, type.kind == "uint"))
    return ir.cast(a, common), ir.cast(b, common)


def truth(value: Value) -> ir.Expr:
    if isinstance(value, PointerValue):
        return negation(value.is_null)
    value = number(value)
    if isinstance(value, ir.Cast) and value.value.dtype is ir.BOOL:
        return value.value
    return value if value.dtype is ir.BOOL else ir.prim("ne", value, ir.const(0, value.dtype))


def convert(value: Value, type: ir.DType) -> ir.Expr:
    return truth(value) if type is ir.BOOL else ir.cast(number(value), type)


def unary(symbol: str, value: Value) -> ir.Expr:
    if symbol == "!":
        return negation(truth(value))
    operand = promoted(number(value))
    if symbol == "~" and operand.dtype.is_inexact:
        raise ir.ParseError("~ takes an integer")
    return operand if symbol == "+" else ir.prim("neg" if symbol == "-" else "not", operand)


def binary(symbol: str, left: Value, right: Value) -> Value:
    if symbol in _MIRRORED:
        return binary(_MIRRORED[symbol], right, left)
    if isinstance(left, PointerValue) or isinstance(right, PointerValue):
        return _on_pointers(symbol, left, right)
    a, b = number(left), number(right)
    if symbol in _INTEGER_OPERATIONS and (a.dtype.is_inexact or b.dtype.is_inexact):
        raise ir.ParseError(f"{symbol} takes integers")
    if symbol in ("<<", ">>"):
        b = ir.cast(b, promoted(a).dtype)
    return ir.prim((_OPERATIONS | _INTEGER_OPERATIONS | _COMPARISONS)[symbol], *balanced(a, b))


def _on_pointers(symbol: str, left: Value, right: Value) -> Value:
    pointer, other = (left, right) if isinstance(left, PointerValue) else (address(right), left)
    if symbol == "+" or (symbol == "-" and not isinstance(right, PointerValue)):
        return pointer.moved(as_index(other) * (1 if symbol == "+" else -1))
    if symbol in ("==", "!=") and (is_null_constant(left) or is_null_constant(right)):
        holds = truth(right if is_null_constant(left) else left)
        return holds if symbol == "!=" else negation(holds)
    if symbol not in ("-", *_COMPARISONS):
        raise ir.ParseError(f"{symbol} takes numbers, not pointers")
    a, b = address(left), address(right)
    if a.tensor is not b.tensor and not (a.has_no_array or b.has_no_array):
        raise ir.ParseError("pointers into different arrays can't be compared or subtracted")
    if symbol == "-":
        return (a.offset - b.offset) // a.step
    if symbol not in ("==", "!=") or a.nulled is b.nulled is ir.FALSE:
        return ir.prim(_COMPARISONS[symbol], a.offset, b.offset)
    alike = ir.prim("eq", a.is_null, b.is_null)
    same = ir.all_of([alike, ir.any_of([a.is_null, ir.prim("eq", a.offset, b.offset)])])
    return same if symbol == "==" else negation(same)
