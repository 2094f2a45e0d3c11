"""States a backward op's sparsity by the patterns that the others were copied from.

It asks about a value, its cotangent and its operands, which mostly have one pattern. The planner
would take them for independent ones, and intersect them.
"""

from collections.abc import Sequence

from einloom import ir
from einloom.ir.sparsity import support
from einloom.ops.result_formats import without_padding


def by_first_patterns(where: ir.Expr, ops: Sequence[ir.Generic]) -> ir.Expr:
    if support(where) is ir.TRUE:
        return where
    makers = {op.outs[0].tensor: op for op in ops if op.outs[0].tensor.is_sparse}

    def traced(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Stored) or (op := makers.get(node.tensor)) is None:
            return node
        point = _point(op, node)
        if point is None or support(op.where) is not op.where:
            return node
        source = visit(ir.substitute(op.where, point))
        return source if isinstance(source, ir.Stored) else node

    visit = ir.rewriter(traced)
    return visit(where)


def _point(op: ir.Generic, entry: ir.Stored) -> dict[ir.Expr, ir.Expr] | None:
    """The op's axes at an entry of its output, if its condition alone says which are stored."""
    tensor, at = entry.tensor, op.outs[0].at
    extents: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in op.axes}
    assert tensor.format is not None
    is_plain = len({*at}) == len(at) and [extents.get(i) for i in at] == [*tensor.shape]
    if not is_plain or without_padding(tensor.format) != tensor.format:
        return None
    if not (op.where.variables & extents.keys()) <= {*at}:
        return None
    return dict(zip(tensor.path(at), entry.path, strict=True))
