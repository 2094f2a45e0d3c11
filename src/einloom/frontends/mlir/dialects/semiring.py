"""The sparse operations in a structured op's body, which say themselves where they have a value."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from einloom import ir
from einloom.frontends.mlir.forms import read_form
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader, yielded
from einloom.frontends.mlir.syntax import BasicBlock, Name, Operation, yielding
from einloom.frontends.mlir.table import op, terminator
from einloom.ir.sparsity import support
from einloom.ops.values import IndexMap, Indices, Value

terminator("sparse_tensor.yield")


def starts(step: OpReader, body: BasicBlock, outs: Sequence[Value]) -> list[Value]:
    """An output that `sparse_tensor.reduce` folds into starts from that operation's identity."""
    totals, started = body.arguments[-len(outs) :], list(outs)
    for reduce in (each for each in body.operations if each.name == "sparse_tensor.reduce"):
        for number, (total, out) in enumerate(zip(totals, outs, strict=False)):
            if total not in reduce.names("x", "y") or (out.format and out.tensor):
                continue
            (name,) = reduce.names("identity")
            local = [each for each in body.operations if name in each.results]
            definition = BasicBlock([], [*local, yielding([name], reduce.location)])
            (identity,) = step.evaluate(definition, [], out.dtype)
            if out.format and not isinstance(identity, ir.Const):
                raise step.unsupported("with a sparse output whose identity is not a constant")
            started[number] = replace(Value.filled(identity, out.shape), format=out.format)
    return started


def track_entries(
    step: OpReader,
    body: BasicBlock,
    operands: Sequence[Value],
    maps: Sequence[IndexMap],
    point: Indices,
) -> Callable[[Sequence[ir.Expr]], ir.Expr]:
    """Gives a function that tells, from the body's values, which of the op's points count.

    That is left to the op's builder, unless the body decides it or a new pattern depends on it.
    """
    presence, first_out = step.translator.presence, len(step.op.names("ins"))
    is_explicit = any(each.name.startswith("sparse_tensor.") for each in body.operations)
    makes_pattern = all(out.format and not out.tensor for out in operands[first_out:])
    if not (is_explicit or makes_pattern):
        return lambda _: ir.TRUE
    triples = zip(body.arguments, operands, maps, strict=False)
    for number, (name, value, indexing) in enumerate(triples):
        is_total = number >= first_out and not (value.format and value.tensor)
        stored = support(value.at(indexing(point))) if value.format else ir.TRUE
        presence[name] = None if is_total else stored

    def written(name: Name, value: ir.Expr) -> ir.Expr:
        """A plain zero, or a new entry's own start, adds nothing to a pattern."""
        where = presence.get(name, None if ir.is_zero(value) else ir.TRUE)
        return where or ir.Const(not makes_pattern, ir.BOOL)

    return lambda values: ir.any_of(map(written, yielded(body), values))


def _present(step: OpReader, group: str) -> ir.Expr:
    return step.translator.presence.get(step.name(group)) or ir.TRUE


def _give(step: OpReader, value: ir.Expr, where: ir.Expr) -> Item:
    step.translator.presence[step.op.results[0]] = where
    return value


def _branch(step: OpReader, number: int, *operands: ir.Expr) -> ir.Expr | None:
    """What a region gives. An empty one gives no entry."""
    if not step.region(number).operations:
        return None
    return step.evaluate(step.region(number), operands, step.result_element.dtype)[0]


def _or_zero(step: OpReader, value: ir.Expr | None) -> ir.Expr:
    return value or ir.const(0, step.result_element.dtype)


@op("sparse_tensor.unary", "%x : T(x) to T* present = region absent = region", pure=True)
def _unary(step: OpReader) -> Item:
    stored = _present(step, "x")
    present, absent = _branch(step, 0, step.scalar("x")), _branch(step, 1)
    where = ir.any_of(
        [stored if present else ir.FALSE, ir.prim("not", stored) if absent else ir.FALSE]
    )
    value = ir.if_then_else(stored, _or_zero(step, present), _or_zero(step, absent))
    return _give(step, value, ir.TRUE if present and absent else where)


def _parse_binary(parser: Parser, binary: Operation) -> None:
    read_form(parser, binary, "%x , %y : T(x) , T(y) to T* overlap = region")
    for side in ("left", "right"):
        parser.expect(side, "=")
        binary.attributes[f"{side}_identity"] = is_identity = parser.take("identity")
        binary.regions.append(BasicBlock([], []) if is_identity else parser.region())


@op("sparse_tensor.binary", "%x %y", parse=_parse_binary, pure=True)
def _binary(step: OpReader) -> Item:
    def alone(number: int, side: str, group: str) -> ir.Expr | None:
        if step.attribute(f"{side}_identity", bool, False):
            return step.scalar(group, step.result_element.dtype)
        return _branch(step, number, step.scalar(group))

    both = _branch(step, 0, step.scalar("x"), step.scalar("y"))
    left, right = alone(1, "left", "x"), alone(2, "right", "y")
    x, y = _present(step, "x"), _present(step, "y")
    sides = ir.any_of([x if left else ir.FALSE, y if right else ir.FALSE])
    if both:
        where = sides if left or right else ir.all_of([x, y])
    else:
        where = ir.all_of([sides, ir.prim("not", ir.all_of([x, y]))])
    with_x = ir.if_then_else(y, _or_zero(step, both), _or_zero(step, left))
    without_x = ir.if_then_else(y, _or_zero(step, right), _or_zero(step, None))
    return _give(step, ir.if_then_else(x, with_x, without_x), where)


@op("sparse_tensor.select", "%x : T(*) =same region", pure=True)
def _select(step: OpReader) -> Item:
    x = step.scalar("x")
    (keep,) = step.evaluate(step.region(), [x], ir.BOOL)
    where = ir.all_of([_present(step, "x"), keep])
    return _give(step, ir.if_then_else(keep, x, ir.const(0, x.dtype)), where)


@op("sparse_tensor.reduce", "%x , %y , %identity : T(*) =same region", pure=True)
def _reduce(step: OpReader) -> Item:
    x, y = step.scalar("x"), step.scalar("y")
    (value,) = step.evaluate(step.region(), [x, y], x.dtype)
    items = [
        name for name in step.op.names("x", "y") if step.translator.presence.get(name, ir.TRUE)
    ]
    return _give(step, value, ir.all_of(step.translator.presence.get(n) or ir.TRUE for n in items))
