"""Ops that only one side of a choice reads, as behind a guard, run only if it takes that side."""

from collections.abc import Iterable, Sequence

from einloom import ir
from einloom.ir.regions import expressions, inputs
from einloom.ir.rewrite import Access
from einloom.plan.program import Program


def demands(
    ops: Sequence[ir.Generic], wanted: Iterable[ir.Tensor], *, in_order: bool = False
) -> list[ir.Expr]:
    """For each op, a condition without which nothing looks at its outputs.

    If the ops run `in_order`, one that comes before its flag always runs.
    """
    needs: dict[ir.Tensor, ir.Expr] = dict.fromkeys(wanted, ir.TRUE)
    found, later = [], set[ir.Tensor]()
    for op in reversed(ops):
        own = {needs[out.tensor] for out in op.outs if out.tensor in needs}
        demand = own.pop() if len(own) == 1 else ir.TRUE
        later.update(out.tensor for out in op.outs)
        if in_order and not later.isdisjoint(ir.tensors_in(demand)):
            demand = ir.TRUE
        found.append(demand)
        reads = _alternatives(op)
        for tensor in inputs(op):
            need = reads.get(tensor, demand)
            for each in (tensor, tensor.structure):
                needs[each] = need if needs.get(each, need) is need else ir.TRUE
    return found[::-1]


def _alternatives(op: ir.Generic) -> dict[ir.Tensor, ir.Expr]:
    """The tensors that the op reads only where a stored flag is false, and the flags themselves."""
    roots = expressions(op)
    choices = [node for node in ir.subexprs(*roots) if _is_fallback(node)]
    if not choices:
        return {}
    found: dict[ir.Tensor, set[ir.Expr]] = {}
    for choice in choices:
        flag, _, otherwise = choice.operands
        for tensor in ir.tensors_in(otherwise):
            found.setdefault(tensor, set()).add(ir.prim("not", flag))
    taken = ir.rewriter(lambda node: node.operands[1] if _is_fallback(node) else node)
    elsewhere = {*ir.tensors_in(*map(taken, roots)), *(out.init for out in op.outs)}
    lazy = {t: each.pop() for t, each in found.items() if len(each) == 1 and t not in elsewhere}
    return lazy | dict.fromkeys(ir.tensors_in(*[c.operands[0] for c in choices]), ir.TRUE)


def _is_fallback(node: ir.Expr) -> bool:
    if not isinstance(node, ir.If) or not isinstance(node.otherwise, Access):
        return False
    return isinstance(node.condition, ir.Load) and not node.condition.indices


def defer(program: Program) -> Program:
    """Moves each such op to just before its first reader, when its flag is known."""
    conditions = demands(program.ops, program.outputs)
    if all(condition is ir.TRUE for condition in conditions):
        return program
    held: dict[ir.Tensor, ir.Generic] = {}
    ops: list[ir.Generic] = []

    def place(op: ir.Generic) -> None:
        for out in op.outs:
            held.pop(out.tensor, None)
        for tensor in [each for read in inputs(op) for each in (read.structure, read)]:
            if tensor in held:
                place(held[tensor])
        ops.append(op)

    for op, condition in zip(program.ops, conditions, strict=True):
        if condition is ir.TRUE:
            place(op)
        else:
            held.update((out.tensor, op) for out in op.outs)
    return program.having(ops)
