"""Loops, branches and accesses whose indices are given by affine maps."""

from functools import reduce

from einloom import ir
from einloom.frontends.mlir.affine_maps import expression
from einloom.frontends.mlir.dialects import memref, scf
from einloom.frontends.mlir.forms import read_form
from einloom.frontends.mlir.lexer import unsupported
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import INDEX, AffineMap, Name, Operation, Use
from einloom.frontends.mlir.table import define, op, terminator
from einloom.ops.values import Indices

_INPUTS = "( %inputs* ) ?( [ %symbols* ] ?)"

terminator("affine.yield")


def _applied(step: OpReader, attribute: str, *groups: str) -> Indices:
    indexing = step.attribute(attribute, AffineMap)
    inputs = step.indices(*groups or ("inputs", "symbols"))
    if len(inputs) != len(indexing.inputs):
        raise step.error(f"its map takes {len(indexing.inputs)} operands, not {len(inputs)}")
    return indexing(inputs)


def _extreme(step: OpReader, name: str, attribute: str, *groups: str) -> ir.Expr:
    results = _applied(step, attribute, *groups)
    if not results or (name == "apply" and len(results) > 1):
        raise step.error(f"its map can't have {len(results)} results")
    return reduce(ir.minimum if name == "min" else ir.maximum, results)


@op("affine.apply affine.min affine.max", f"#map {_INPUTS} =index", order="%inputs*", pure=True)
def _apply(step: OpReader) -> Item:
    return _extreme(step, step.op.name.removeprefix("affine."), "map")


def _subscripts(parser: Parser, opener: str) -> tuple[AffineMap, list[Use]]:
    """`[%i + 1, symbol(%n)]`, as a map and its operands."""
    inputs: dict[Name, ir.Var] = {}
    uses: list[Use] = []

    def variable() -> ir.Expr:
        use = parser.enclosed("(", parser.use)[:1] if parser.take("symbol") else [parser.use()]
        if not use:
            raise parser.expected("a value")
        if use[0].name not in inputs:
            uses.append(use[0])
        return inputs.setdefault(use[0].name, ir.Var("d"))

    results = parser.enclosed(opener, lambda: expression(parser, variable))
    return AffineMap(tuple(inputs.values()), tuple(results)), uses


def _parse_access(parser: Parser, access: Operation) -> None:
    is_load = access.name == "affine.load"
    read_form(parser, access, "%x" if is_load else "%value , %x")
    access.attributes["map"], access.operands["inputs"] = _subscripts(parser, "[")
    read_form(parser, access, ": T(x) =element" if is_load else ": T(x)")


define(
    "affine.load",
    "%x %inputs*",
    lambda step: memref.load(step, _applied(step, "map")),
    parse=_parse_access,
    pure=True,
)
define(
    "affine.store",
    "%value %x %inputs*",
    lambda step: memref.store(step, _applied(step, "map")),
    parse=_parse_access,
)


def _parse_bound(parser: Parser, loop: Operation, side: str, extreme: str) -> None:
    parser.take(extreme)
    if parser.sees("%"):
        var = ir.Var("s")
        bound, uses = AffineMap((var,), (var,)), [parser.use()]
    elif parser.sees("#") or parser.sees("affine_map"):
        bound, uses = parser.attribute(), parser.enclosed("(", parser.use)
        uses += parser.enclosed("[", parser.use) if parser.sees("[") else []
    else:
        bound, uses = AffineMap((), (ir.as_index(parser.integer()),)), []
    loop.attributes[f"{side}BoundMap"], loop.operands[side] = bound, uses


def _parse_for(parser: Parser, loop: Operation) -> None:
    counter = Name(parser.value_name(), INDEX)
    parser.expect("=")
    _parse_bound(parser, loop, "lower", "max")
    parser.expect("to")
    _parse_bound(parser, loop, "upper", "min")
    loop.attributes["step"] = parser.integer() if parser.take("step") else 1
    names = scf.parse_carried(parser, loop, "iter_args")
    loop.regions.append(parser.region([counter, *names]))
    parser.attributes_of(loop)


@op("affine.for", "%lower* %upper* %starts*", parse=_parse_for)
def _for(step: OpReader) -> list[Item]:
    start = _extreme(step, "max", "lowerBoundMap", "lower")
    stop = _extreme(step, "min", "upperBoundMap", "upper")
    return scf.counted_loop(step, (start, stop, ir.as_index(step.attribute("step", int))))


def _parse_parallel(parser: Parser, loop: Operation) -> None:
    counters = [Name(text, INDEX) for text in parser.enclosed("(", parser.value_name)]
    for word, side in {"=": "lower", "to": "upper"}.items():
        parser.expect(word)
        loop.attributes[f"{side}BoundsMap"], loop.operands[side] = _subscripts(parser, "(")
    stepped = parser.take("step")
    loop.attributes["steps"] = (
        parser.enclosed("(", parser.integer) if stepped else [1] * len(counters)
    )
    if parser.sees("reduce"):
        raise unsupported("affine.parallel with a reduction", parser.location())
    loop.regions.append(parser.region(counters))
    parser.attributes_of(loop)


@op("affine.parallel", "%lower* %upper*", parse=_parse_parallel)
def _parallel(step: OpReader) -> list[Item]:
    if "lowerBoundsGroups" in step.op.attributes:  # generic syntax has one list of operands
        uses, count = (
            step.op.operands["lower"] + step.op.operands["upper"],
            len(step.attribute("lowerBoundsMap", AffineMap).inputs),
        )
        step.op.operands = {"lower": uses[:count], "upper": uses[count:]}
    ends = [_applied(step, f"{side}BoundsMap", side) for side in ("lower", "upper")]
    bounds = scf.zipped(step, *ends, tuple(map(ir.as_index, step.list_of("steps", int))))
    step.translator.expect_yield(step.region(), [])
    return scf.loops(step, bounds, lambda point, _: step.translator.run(step.region(), point))


@op(
    "affine.if",
    f"#condition {_INPUTS} ?( -> T* ?) region ?( else region ?)",
    order="%inputs*",
    pure=True,
)
def _if(step: OpReader) -> list[Item]:
    constraints = _applied(step, "condition")
    if any(each.dtype is not ir.BOOL for each in constraints):
        raise step.error("its condition must be an affine_set")
    return scf.branch(step, ir.all_of(constraints))
