"""A temporary that is only read where some tensor stores an entry is only computed there."""

from dataclasses import replace

from einloom import ir
from einloom.ir.regions import expressions, inputs
from einloom.plan import sizes
from einloom.plan.conditions import implies, structural, tidy
from einloom.plan.patterns import following, level_order, stores_exactly, temporary
from einloom.plan.program import (
    Program,
    Renaming,
    accesses,
    axes_of,
    is_plain,
    presence,
    start_value,
)


def push_masks(program: Program) -> Program:
    """Consumers go first, so that a mask passes up through any number of producers.

    An op that takes a mask moves to just before its first reader, as the mask may be made late.
    """
    born = {out.tensor: place for place, op in enumerate(program.ops) for out in op.outs}
    placed: list[tuple[int, int, ir.Generic]] = []  # a place, the order within it, and the op
    readers: dict[ir.Tensor, list[tuple[int, ir.Generic]]] = {}
    renamed = Renaming()

    def put(op: ir.Generic, place: int, order: int) -> None:
        placed.append((place, order, op))
        born[op.outs[0].tensor] = place
        for tensor in inputs(op):
            readers.setdefault(tensor, []).append((place, op))

    for order, op in reversed(list(enumerate(program.ops))):
        tensor, place = op.outs[0].tensor, order
        if tensor not in program.outputs and _takes_mask(op):
            mask = tidy(ir.any_of(_mask(op, reader) for _, reader in readers[tensor]))
            ready = max([born.get(each, -1) for each in ir.tensors_in(mask)], default=-1)
            first_use = min(when for when, _ in readers[tensor])
            if ready < first_use and not implies(op.where, mask):
                place, (*patterns, op) = first_use, _masked(op, mask)
                for pattern in patterns:
                    put(pattern, ready, len(program.ops) + len(placed))
                renamed[tensor] = op.outs[0].tensor
        put(op, place, order)
    placed.sort(key=lambda entry: entry[:2])
    return program.having(renamed.applied(op) for _, _, op in placed)


def _takes_mask(op: ir.Generic) -> bool:
    out = op.outs[0]
    if len(op.outs) > 1 or not is_plain(op) or isinstance(out.init, ir.Tensor):
        return False
    return not out.tensor.is_sparse or (out.tensor.pattern is None and stores_exactly(op))


def _mask(producer: ir.Generic, reader: ir.Generic) -> ir.Expr:
    """Where `reader` may look at the producer's output, in terms of the producer's axes."""
    (out,) = producer.outs
    conditions = [
        part
        for part in ir.conjuncts(structural(reader.where))
        if out.tensor not in ir.tensors_in(part)
    ]
    if not conditions or any(each.init is out.tensor for each in reader.outs):
        return ir.TRUE
    extents: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in reader.axes}
    spans: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in producer.axes}
    cases = []
    for access in accesses(*expressions(reader)):
        if access.tensor is out.tensor:
            own = out.at if isinstance(access, ir.Load) else out.tensor.path(out.at)
            point = {
                index: position
                for index, position in zip(access.operands, own, strict=False)
                if index in extents and extents[index] is spans.get(position)
            }
            unknown = extents.keys() - point.keys()
            usable = [part for part in conditions if unknown.isdisjoint(part.variables)]
            cases.append(ir.substitute(ir.all_of(usable), point))
    mask = ir.any_of(cases)
    return mask if mask.variables & spans.keys() else ir.TRUE


def _masked(op: ir.Generic, mask: ir.Expr) -> list[ir.Generic]:
    (out,) = op.outs
    if out.tensor.is_sparse:
        return [replace(op, where=tidy(ir.all_of([mask, op.where])))]
    # A dense value has an element for each entry of the mask, so it follows the mask's pattern.
    ops = []
    follower = following(out.tensor, out.at, mask)
    if follower is None:
        axes = axes_of(op, "spatial")
        order, count = level_order(out.at, mask), sizes.points(axes, mask)
        pattern = temporary("mask", ir.BOOL, out.tensor.shape, order, count)
        marks = (ir.Output(pattern, out.at),)
        ops.append(ir.Generic("mask", axes, (ir.TRUE,), marks, mask, None, op.location))
        mask = presence(pattern, out.at)
        follower = replace(pattern, name=out.tensor.name, dtype=out.tensor.dtype, pattern=pattern)
    outs = (ir.Output(follower, out.at, start_value(op)),)
    return [*ops, replace(op, where=tidy(ir.all_of([mask, op.where])), outs=outs)]
