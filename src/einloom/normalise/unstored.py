"""What unstored entries mean in a script that treats its sparse buffers as if they were dense."""

from dataclasses import replace

from einloom import ir
from einloom.ir.sparsity import support

# The attribute by which a printed function asks for nothing to be added to it.
LITERAL = "einloom.literal"


def with_zeros_stated(func: ir.Func) -> ir.Func:
    """States by conditions that they annihilate, and that a parameter doesn't gain entries.

    A script that speaks of stored entries itself is left to mean just what it says.
    """
    if LITERAL in dict(func.attributes):
        return replace(func, attributes=tuple(x for x in func.attributes if x[0] != LITERAL))
    nodes = ir.subexprs(*ir.all_exprs(func.loops))
    if any(isinstance(node, ir.Stored | ir.Position | ir.Coordinate) for node in nodes):
        return func

    def stated(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Block):
            return (replace(stmt, init=() if _starts_new_sums(stmt, func) else stmt.init),)
        fixed = [t for t in ir.targets(stmt) if t.tensor in func.params or t.tensor.pattern]
        guard = ir.all_of(ir.stored(target.tensor, target.indices) for target in fixed)
        match stmt:
            case ir.Reduce(_, ir.Reducer("add"), (value,)):
                guard = ir.all_of([guard, support(value)])
            case ir.Store(target, value) if target.tensor.is_sparse and not fixed:
                guard = support(value)
        stmt = ir.map_own_exprs(stmt, _annihilator(guard))
        return (stmt,) if guard is ir.TRUE else (ir.IfElse(guard, (stmt,), location=stmt.location),)

    if not any(tensor.is_sparse for tensor in ir.used_tensors(func.loops)):
        return func
    return replace(func, body=ir.transform(func.loops, stated))


def _starts_new_sums(block: ir.Block, func: ir.Func) -> bool:
    """An entry that a sum adds starts as zero by itself, and the others should stay unstored."""
    match block.init, [s for s in ir.statements(block.body) if ir.targets(s)]:
        case [ir.Store(target, ir.Const(0))], [ir.Reduce((total,), ir.Reducer("add"))]:
            return target is total and func.assembles(target.tensor)
    return False


def _annihilator(known: ir.Expr) -> ir.ExprMap:
    """Makes a product or a quotient of an unstored entry zero, even with NaN or infinity."""

    def rule(node: ir.Expr) -> ir.Expr:
        if not (isinstance(node, ir.Prim) and node.op in ("mul", "div") and node.type.is_inexact):
            return node
        needed = [part for part in ir.conjuncts(support(node)) if part not in ir.conjuncts(known)]
        return ir.if_then_else(ir.all_of(needed), node, ir.const(0, node.dtype))

    return ir.rewriter(rule)
