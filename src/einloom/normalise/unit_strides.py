"""Finds the strides that a loop has from memory, as `*incx` or `int inc = steps[0]`.

No assumption can be made of those, so the loop gets a second version for when they are 1.
"""

from einloom import ir
from einloom.normalise.counting import Known, increment


def looked_up_strides(loop: ir.While, known: Known, aliased: set[ir.Tensor]) -> list[ir.Load]:
    """Of an innermost loop: what it adds to a subscript, or multiplies a whole one by."""
    inner = list(ir.statements(loop.body))
    if any(isinstance(stmt, ir.While | ir.For) for stmt in inner):
        return []
    changing = {*ir.written_tensors(loop.body), *aliased}
    indices = [_bare(at) for each in ir.loads(*ir.all_exprs(loop.body)) for at in each.indices]
    subscripts = set(ir.loads(*indices))
    found = [
        step
        for stmt in loop.body
        if (step := increment(stmt)) is not None and ir.targets(stmt)[0] in subscripts
    ]
    for index in indices:
        is_product = isinstance(index, ir.Prim) and index.op == "mul"
        if is_product and not changing.isdisjoint(ir.tensors_in(index)):
            found += index.operands
    return [
        stride
        for stride in dict.fromkeys(map(_bare, found))
        if isinstance(stride, ir.Load) and stride.dtype.is_integer and not stride.indices
        if stride.tensor not in changing and stride not in known
    ]


def _bare(value: ir.Expr) -> ir.Expr:
    while isinstance(value, ir.Cast) and value.value.dtype.is_integer:
        value = value.value
    return value
