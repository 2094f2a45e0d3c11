"""Loops and branches. Those marked parallel run in order, so a wrong mark can't cause a race."""

from collections.abc import Callable, Sequence
from functools import partial

from einloom import ir
from einloom.frontends.mlir.forms import read_form
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import (
    I1,
    INDEX,
    BasicBlock,
    Name,
    Operation,
    ScalarType,
    yielding,
)
from einloom.frontends.mlir.table import OPS, define, op, terminator
from einloom.ops import control
from einloom.ops.linalg.named import signed_cast, unsigned_cast
from einloom.ops.values import ONE, ZERO, Indices, Value

Bounds = tuple[ir.Expr, ir.Expr, ir.Expr]  # start, stop and step
LoopBody = Callable[[Indices, Sequence[control.Item]], Sequence[Item]]

terminator("scf.yield scf.reduce.return")
define("scf.condition", "( %condition ) %values* ?( : T(values) ?)", terminates=True)
define("scf.forall.in_parallel", "region", terminates=True)


def carried(step: OpReader, items: Sequence[Item]) -> list[control.Item]:
    kept = [item for item in items if isinstance(item, ir.Expr | Value)]
    if len(kept) != len(items):
        raise step.unsupported("that passes on a memref")
    return kept


def _counted(
    step: OpReader, var: ir.Var, start: ir.Expr, stop: ir.Expr, stride: ir.Expr
) -> tuple[ir.Range, ir.Expr]:
    """The range of our variable, and MLIR's counter in terms of it."""
    builder, is_unsigned = step.translator, _is_unsigned(step)
    is_positive = ir.prim("ne", stride, ZERO) if is_unsigned else ir.less(0, stride)
    builder.require(is_positive, f"{step.op.name}: the step must be positive")
    is_signed = not is_unsigned or all(builder.bounds.at_most(0, n) for n in (start, stop, stride))
    if is_signed and stride is ONE:
        builder.magnitudes.bind(var, start, stop - 1)
        is_near = builder.fits(stop - start)
        return ir.Range(start, stop if is_near else ir.maximum(start, stop)), var
    if is_signed and builder.fits(stop - start + stride - 1):
        domain, index = ir.Range.below(ir.ceildiv(stop - start, stride)), start + var * stride
        builder.magnitudes.bind(var, ZERO, domain.stop - 1)
        return domain, index
    # The ends may be further apart than an int64 can say.
    first, end, each, one = (ir.cast(n, ir.INDEX.unsigned) for n in (start, stop, stride, ONE))
    later = ir.prim("div", ir.prim("sub", ir.prim("sub", end, first), one), each)
    most = ir.const(ir.INDEX.limits[1] - 1, later.dtype)
    runs = ir.less(start, stop) if is_signed else ir.prim("lt", first, end)
    trips = ir.select(runs, ir.cast(ir.prim("min", later, most), ir.INDEX) + 1, ZERO)
    index = ir.prim("add", start, ir.prim("mul", var, stride))
    return ir.Range.below(builder.bound(trips)), index


def _is_unsigned(step: OpReader) -> bool:
    return step.op.attributes.get("unsignedCmp", False) is not False


def loops(step: OpReader, bounds: Sequence[Bounds], body: LoopBody) -> list[Item]:
    """A nest that carries the operands called `starts`."""
    builder, names = step.translator, step.op.names("starts")
    if [name.type for name in names] != step.op.types:
        raise step.error("its results must have the types of the values that it starts from")

    def nest(point: Indices, items: Sequence[control.Item]) -> list[control.Item]:
        if len(point) == len(bounds):
            return carried(step, body(point, items))
        start, stop, stride = map(builder.bound, bounds[len(point)])
        var = ir.Var("ijklmn"[len(point) % 6])
        domain, index = _counted(step, var, start, stop, stride)
        return control.repeat(builder, var, domain, items, partial(nest, (*point, index)))

    return list(nest((), carried(step, step.items("starts"))))


def counted_loop(step: OpReader, bounds: Bounds) -> list[Item]:
    translator, body = step.translator, step.region()
    translator.expect_yield(body, step.op.types)
    counter = body.arguments[0].type if body.arguments else INDEX
    dtype = counter.dtype if isinstance(counter, ScalarType) else ir.INDEX
    return loops(
        step, [bounds], lambda at, items: translator.run(body, [ir.cast(at[0], dtype), *items])
    )


def parse_carried(parser: Parser, loop: Operation, keyword: str) -> list[Name]:
    names: list[Name] = []
    if parser.take(keyword):
        names, loop.operands["starts"] = parser.assignments()
        parser.expect("->")
        loop.types = parser.result_types()
    return names


def _parse_for(parser: Parser, loop: Operation) -> None:
    loop.attributes["unsignedCmp"] = parser.take("unsigned")
    counter = parser.value_name()
    read_form(parser, loop, "= %start to %stop step %step", before_region=True)
    names = parse_carried(parser, loop, "iter_args")
    type = parser.type() if parser.take(":") else INDEX
    for group in ("start", "stop", "step"):
        parser.check_types(loop.operands[group], [type])
    loop.regions.append(parser.region([Name(counter, type), *names]))
    parser.attributes_of(loop)


@op("scf.for", "%start %stop %step %starts*", parse=_parse_for)
def _for(step: OpReader) -> list[Item]:
    start, stop, stride = (step.scalar(group) for group in ("start", "stop", "step"))
    if not all(each.dtype.is_integer for each in (start, stop, stride)):
        raise step.error("its bounds must be integers")
    cast = unsigned_cast if _is_unsigned(step) else signed_cast
    return counted_loop(step, (cast(start, ir.INDEX), cast(stop, ir.INDEX), cast(stride, ir.INDEX)))


def _parse_parallel(parser: Parser, loop: Operation) -> None:
    counters = [Name(text, INDEX) for text in parser.enclosed("(", parser.value_name)]
    form = "= ( %start* ) to ( %stop* ) step ( %step* ) ?( init ( %starts* ) ?) ?( -> T* ?)"
    read_form(parser, loop, form, before_region=True)
    loop.regions.append(parser.region(counters))
    parser.attributes_of(loop)


def _parse_reduce(parser: Parser, reduce: Operation) -> None:
    read_form(parser, reduce, "?( ( %values* : T(values) ) ?)", before_region=True)
    if reduce.names():
        reduce.regions = parser.separated(parser.region)


define("scf.reduce", "%values*", parse=_parse_reduce, terminates=True)


def zipped(step: OpReader, *parts: Indices) -> list[Bounds]:
    if len({len(part) for part in parts}) != 1:
        raise step.error("it needs as many lower bounds, upper bounds and steps")
    return list(zip(*parts, strict=True))


@op("scf.parallel", "%start* %stop* %step* %starts*", parse=_parse_parallel)
def _parallel(step: OpReader) -> list[Item]:
    translator, body = step.translator, step.region()
    translator.expect_yield(body, step.op.types)
    combiners = body.operations[-1].regions if step.op.types else []
    if len(combiners) != len(step.op.types):
        raise step.error("it must end in an scf.reduce with a region for each result")

    def iteration(point: Indices, totals: Sequence[control.Item]) -> list[Item]:
        folds = zip(combiners, totals, translator.run(body, point), step.op.types, strict=True)
        results = []
        for combiner, total, item, type in folds:
            translator.expect_yield(combiner, [type])
            results += translator.run(combiner, [total, item])
        return results

    return loops(step, zipped(step, *map(step.indices, ("start", "stop", "step"))), iteration)


def _parse_forall(parser: Parser, loop: Operation) -> None:
    counters = [Name(text, INDEX) for text in parser.enclosed("(", parser.value_name)]
    loop.attributes |= {"static_start": [0] * len(counters), "static_step": [1] * len(counters)}
    words = {"in": "stop"} if parser.sees("in") else {"=": "start", "to": "stop", "step": "step"}
    for word, group in words.items():
        parser.expect(word)
        parser.mixed(loop, group, "(")
    names = parse_carried(parser, loop, "shared_outs")
    loop.regions.append(parser.region([*counters, *names]))
    parser.attributes_of(loop)


@op("scf.forall", "[start] [stop] [step] %starts*", parse=_parse_forall)
def _forall(step: OpReader) -> list[Item]:
    for group, generic in {"start": "LowerBound", "stop": "UpperBound", "step": "Step"}.items():
        step.op.attributes.setdefault(f"static_{group}", step.op.attributes.get(f"static{generic}"))
    bounds, body = zipped(step, *map(step.mixed, ("start", "stop", "step"))), step.region()
    operations = list(body.operations)
    if operations and operations[-1].name == "scf.forall.in_parallel":
        operations[-1:] = [each for block in operations[-1].regions for each in block.operations]
    ending = yielding(body.arguments[len(bounds) :], step.op.location)
    whole = BasicBlock(body.arguments, [*operations, ending])
    return loops(step, bounds, lambda point, items: step.translator.run(whole, [*point, *items]))


def branch(step: OpReader, condition: ir.Expr) -> list[Item]:
    translator = step.translator
    then, otherwise = (
        step.region(),
        step.op.regions[1] if step.op.regions[1:] else BasicBlock([], []),
    )
    for block in (then, otherwise):
        translator.expect_yield(block, step.op.types)
    if isinstance(condition, ir.Const):
        return translator.run(then if condition.value else otherwise, [])
    if translator.in_expression or (step.op.types and _only_computes(step.op)):
        dtypes = [type.dtype for type in step.op.types if isinstance(type, ScalarType)]
        tests = ((then, condition), (otherwise, ir.prim("not", condition)))
        sides = [step.evaluate(block, [], *dtypes, only_if=test) for block, test in tests]
        return [ir.if_then_else(condition, *pair) for pair in zip(*sides, strict=True)]

    def side(block: BasicBlock) -> list[control.Item]:
        return carried(step, translator.run(block, []))

    return list(control.choose(translator, condition, lambda: side(then), lambda: side(otherwise)))


def _only_computes(op: Operation) -> bool:
    """Whether it can stand as an expression, and so needs no statement that would end a run."""
    row = OPS[op.name]
    is_plain = row.terminates or (row.pure and op.name.startswith(("arith.", "math.", "scf.")))
    inner = [each for block in op.regions for each in block.operations]
    return (
        is_plain
        and all(isinstance(t, ScalarType) for t in op.types)
        and len(inner) < 32
        and all(map(_only_computes, inner))
    )


@op("scf.if", "%condition ?( -> T* ?) region ?( else region ?)", pure=True)
def _if(step: OpReader) -> list[Item]:
    return branch(step, step.scalar("condition", ir.BOOL))


@op("scf.execute_region", "?( -> T* ?) region", pure=True)
def _execute(step: OpReader) -> list[Item]:
    step.translator.expect_yield(step.region(), step.op.types)
    return step.translator.run(step.region(), [])


def _parse_while(parser: Parser, loop: Operation) -> None:
    names, loop.operands["starts"] = parser.assignments() if parser.sees("(") else ([], [])
    parser.expect(":")
    loop.types = parser.function_type(loop.operands["starts"])
    loop.regions.append(parser.region(names))
    read_form(parser, loop, "do region ?( attributes ?)")


@op("scf.while", "%starts*", parse=_parse_while)
def _while(step: OpReader) -> list[Item]:
    translator, before, after = step.translator, step.region(0), step.region(1)
    translator.expect_yield(before, [I1, *step.op.types])
    translator.expect_yield(after, [name.type for name in step.op.names()])

    def test(items: Sequence[control.Item]) -> tuple[ir.Expr, list[control.Item]]:
        condition, *passed = carried(step, translator.run(before, items))
        assert isinstance(condition, ir.Expr)
        return condition, passed

    def advance(items: Sequence[control.Item]) -> list[control.Item]:
        return carried(step, translator.run(after, items))

    return list(control.repeat_while(translator, carried(step, step.items()), test, advance))
