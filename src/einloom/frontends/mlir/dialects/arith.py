"""Constants, arithmetic, comparisons and casts. Integers have no sign, so operations give one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from einloom import ir, storage
from einloom.frontends.mlir.dialects.elementwise import Needs, apply, check_alike, elementwise
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import I1, INDEX, Operation, ScalarType, Typed
from einloom.frontends.mlir.table import define, op
from einloom.frontends.mlir.wrapping import RING, is_short
from einloom.ir import prim
from einloom.ir.extremes import extreme, skipping_nan
from einloom.ir.formula import Formula
from einloom.ops.formulas.ufuncs import widened
from einloom.ops.linalg.named import signed_cast, unsigned_cast
from einloom.ops.values import Value


def _parse_constant(parser: Parser, constant: Operation) -> None:
    parser.attributes_of(constant)
    start, value = parser.position, parser.attribute()
    if isinstance(value, bool):
        value = Typed(np.bool_(value), I1)
    if not isinstance(value, Typed):
        raise parser.error("expected a constant with its type, such as `1 : i32`", start)
    constant.attributes["value"], constant.types = value, [value.type]


@op("builtin.unrealized_conversion_cast", "%x : T(x) to T*", pure=True)
def _change_sign(step: OpReader) -> Item:
    old, new = step.array(step.name("x")).dtype, step.result_element.dtype
    if old is new:
        return step.items()[0]
    if not (old.is_integer and new.is_integer and old.bits == new.bits):
        raise step.unsupported(f"from {step.name('x').type} to {step.op.types[0]}")
    return apply(step, lambda x: _undoing(ir.cast(x, new)), "first")


def _undoing(value: ir.Expr) -> ir.Expr:
    """A change of sign and back is none, which lets a fold of unsigned numbers show as one."""
    match value:
        case ir.Cast(ir.Cast(first, between), last) if first.dtype is last and last.is_integer:
            return first if between.is_integer and between.bits == last.bits else value
    return value


@op("arith.constant", "", parse=_parse_constant, pure=True)
def _constant(step: OpReader) -> Item:
    translator, value = step.translator, step.op.attributes.get("value")
    if not isinstance(value, Typed):
        return ir.Const(step.attribute("value", bool), ir.BOOL)
    data, type = value
    if isinstance(type, ScalarType):
        return ir.const(data, type.dtype)
    if isinstance(data, storage.SparseTensor):
        dense = translator.store(translator.constant(data), None, "constant")
        translator.listed[translator.tensor_of(dense)] = data
        return dense
    if data.ndim:
        return translator.constant(data)
    shape = tuple(ir.as_index(size or 0) for size in type.shape or ())
    return Value.filled(ir.const(data[()], type.element.dtype), shape)


def _signed(formula: Formula) -> Formula:
    return partial(_converted, formula, signed_cast, "int")


def _unsigned(formula: Formula) -> Formula:
    return partial(_converted, formula, unsigned_cast, "uint")


def _converted(formula: Formula, cast: Formula, kind: str, *operands: ir.Expr) -> ir.Expr:
    dtype = operands[0].dtype
    working = ir.DTYPES[f"{kind}{dtype.bits}"]
    result = formula(*[_undoing(cast(operand, working)) for operand in operands])
    return result if result.dtype is ir.BOOL else cast(result, dtype)


def _ceildiv(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    is_inexact = prim("ne", prim("mod", a, b), ir.const(0, a.dtype))
    return prim("add", prim("floordiv", a, b), ir.cast(is_inexact, a.dtype))


def _on_indices(
    step: OpReader, formula: Formula, affine: Formula, a: ir.Expr, b: ir.Expr
) -> ir.Expr:
    """An operation that minds signs keeps an index affine if both are known to be positive."""
    translator, at_most = step.translator, step.translator.bounds.at_most
    if at_most(0, a) and at_most(1, b) and is_short(a) and is_short(b):
        result = affine(a, b)
        if all(translator.fits(n) for n in ir.subexprs(result) if isinstance(n, ir.Linear)):
            return result
    return formula(a, b)


def _integer(name: str, formula: Formula, needs: Needs, affine: Formula | None) -> None:
    def meaning(step: OpReader) -> Item:
        check_alike(step, step.op.names(), "biu")
        if step.name("a").type != INDEX:
            return apply(step, formula, needs)
        if name[:-1] in RING:
            return apply(step, partial(step.translator.arithmetic, name[:-1]), needs)
        return apply(
            step, partial(_on_indices, step, formula, affine) if affine else formula, needs
        )

    define(f"arith.{name}", "%a , %b : T(*) =same", meaning, pure=True)


_INTEGER: dict[str, tuple[Formula, Needs, Formula | None]] = {
    "addi": (_signed(partial(prim, "add")), None, None),
    "subi": (_signed(partial(prim, "sub")), None, None),
    "muli": (_signed(partial(prim, "mul")), "all", None),
    "divsi": (_signed(partial(prim, "div")), "first", ir.index.floordiv),
    "divui": (_unsigned(partial(prim, "div")), "first", ir.index.floordiv),
    "floordivsi": (_signed(partial(prim, "floordiv")), "first", None),
    "ceildivsi": (_signed(_ceildiv), "first", ir.ceildiv),
    "ceildivui": (_unsigned(_ceildiv), "first", ir.ceildiv),
    "remsi": (_signed(partial(prim, "fmod")), "first", ir.index.mod),
    "remui": (_unsigned(partial(prim, "fmod")), "first", ir.index.mod),
    "maxsi": (_signed(partial(prim, "max")), None, None),
    "minsi": (_signed(partial(prim, "min")), None, None),
    "maxui": (_unsigned(partial(prim, "max")), None, ir.maximum),
    "minui": (_unsigned(partial(prim, "min")), None, ir.minimum),
    "andi": (partial(prim, "and"), "all", None),
    "ori": (partial(prim, "or"), None, None),
    "xori": (partial(prim, "xor"), None, None),
    "shli": (_unsigned(partial(prim, "shl")), "first", None),
    "shrsi": (_signed(partial(prim, "shr")), "first", None),
    "shrui": (_unsigned(partial(prim, "shr")), "first", None),
}
_FLOAT: dict[str, tuple[Formula, Needs]] = {
    "addf": (partial(prim, "add"), None),
    "subf": (partial(prim, "sub"), None),
    "mulf": (partial(prim, "mul"), "all"),
    "divf": (partial(prim, "div"), "first"),
    "remf": (partial(prim, "fmod"), "first"),
    **dict.fromkeys(["maximumf", "maxf"], (partial(extreme, "max"), None)),
    **dict.fromkeys(["minimumf", "minf"], (partial(extreme, "min"), None)),
    "maxnumf": (partial(skipping_nan, "max"), None),
    "minnumf": (partial(skipping_nan, "min"), None),
}
for _name, _row in _INTEGER.items():
    _integer(_name, *_row)
for _name, (_formula, _needs) in _FLOAT.items():
    elementwise(f"arith.{_name}", 2, "f", _formula, _needs)
elementwise("arith.negf", 1, "f", partial(prim, "neg"))


def _not(formula: Formula) -> Formula:
    return lambda a, b: prim("not", formula(a, b))


_ORDER: dict[str, Formula] = {
    "lt": partial(prim, "lt"),
    "le": partial(prim, "le"),
    "gt": lambda a, b: prim("lt", b, a),
    "ge": lambda a, b: prim("le", b, a),
}
_ORDERED: dict[str, Formula] = {
    "oeq": partial(prim, "eq"),
    **{f"o{name}": _ORDER[name] for name in ("gt", "ge", "lt", "le")},
    "one": lambda a, b: ir.any_of([prim("lt", a, b), prim("lt", b, a)]),
    "ord": lambda a, b: ir.all_of([prim("eq", a, a), prim("eq", b, b)]),
}
# Generic syntax gives a predicate by its place here.
_INTEGER_TESTS: dict[str, Formula] = {
    "eq": partial(prim, "eq"),
    "ne": partial(prim, "ne"),
    **{f"s{name}": _signed(test) for name, test in _ORDER.items()},
    **{f"u{name}": _unsigned(test) for name, test in _ORDER.items()},
}
_FLOAT_TESTS: dict[str, Formula] = {
    "false": lambda a, b: ir.FALSE,
    **_ORDERED,
    "ueq": _not(_ORDERED["one"]),
    **{
        f"u{a}": _not(_ORDER[b])
        for a, b in (("gt", "le"), ("ge", "lt"), ("lt", "ge"), ("le", "gt"))
    },
    "une": partial(prim, "ne"),
    "uno": _not(_ORDERED["ord"]),
    "true": lambda a, b: ir.TRUE,
}


@op("arith.cmpi arith.cmpf", "#predicate , %a , %b : T(*) =mask", pure=True)
def _compare(step: OpReader) -> Item:
    is_float = step.op.name == "arith.cmpf"
    check_alike(step, step.op.names(), "f" if is_float else "biu")
    tests = _FLOAT_TESTS if is_float else _INTEGER_TESTS
    return apply(step, widened(tests[step.choice("predicate", tests)]))


def _parse_select(parser: Parser, select: Operation) -> None:
    condition, *choices = parser.separated(parser.use)
    select.operands = {"condition": [condition], "choices": choices}
    parser.attributes_of(select)
    parser.expect(":")
    select.types = parser.separated(parser.type)[-1:]
    parser.check_types(choices, select.types * len(choices))


@op("arith.select", "%condition %choices*", parse=_parse_select, pure=True)
def _select(step: OpReader) -> Item:
    if len(choices := step.op.names("choices")) != 2:
        raise step.error("it needs a condition and two values")
    check_alike(step, step.op.names("condition"), "b")
    check_alike(step, choices, "biufc")
    return apply(step, ir.select, "either")


def _bitcast(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    if isinstance(value, ir.Const) and not dtype.is_inexact:
        return ir.const(value.dtype.numpy.type(value.value).view(dtype.numpy), dtype)
    return ir.bitcast(value, dtype)


_ROUNDINGS = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


def _width(dtype: ir.DType) -> int:
    return 1 if dtype is ir.BOOL else dtype.bits


def _cast(
    names: str,
    kinds: tuple[str, str],
    cast: Formula,
    widths: Callable[[int, int], bool] | None = None,
) -> None:
    def meaning(step: OpReader) -> Item:
        old, new = step.array(step.name("x")).dtype, step.result_element.dtype
        fits = widths is None or widths(_width(old), _width(new))
        if not (fits and old.kind[0] in kinds[0] and new.kind[0] in kinds[1]):
            raise step.error(f"it can't turn {step.name('x').type} into {step.op.types[0]}")
        if "roundingmode" in step.op.attributes:
            mode = step.choice("roundingmode", _ROUNDINGS)
            if mode != _ROUNDINGS[0]:
                raise step.unsupported(f"that rounds {mode}")
        return apply(step, lambda x: cast(x, new), "first")

    define(names, "%x : T(x) to T*", meaning, pure=True)


_cast("arith.extsi", ("biu", "iu"), signed_cast, int.__lt__)
_cast("arith.extui", ("biu", "iu"), unsigned_cast, int.__lt__)
_cast("arith.trunci", ("iu", "biu"), signed_cast, int.__gt__)
_cast("arith.index_cast", ("biu", "biu"), signed_cast)
_cast("arith.index_castui", ("biu", "biu"), unsigned_cast)
_cast("arith.extf", ("f", "f"), ir.cast, int.__lt__)
_cast("arith.truncf", ("f", "f"), ir.cast, int.__gt__)
_cast("arith.sitofp", ("biu", "f"), signed_cast)
_cast("arith.uitofp", ("biu", "f"), unsigned_cast)
_cast("arith.fptosi", ("f", "biu"), signed_cast)
_cast("arith.fptoui", ("f", "biu"), unsigned_cast)
_cast("arith.bitcast vector.bitcast", ("iuf", "iuf"), _bitcast, int.__eq__)
