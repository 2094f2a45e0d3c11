"""Sizes that depend on an array's values. A kernel of their own finds them ahead of each call."""

from einloom import ir
from einloom.frontends.numpy.parameters import symbolic_shape
from einloom.frontends.numpy.trace import current
from einloom.ir import regions
from einloom.ops.values import ONE, Value, point_in


def known_limit(integers: Value) -> ir.Expr | None:
    """A number that they are all below, where their type or their origin gives one."""
    element = integers.at(point_in(integers.shape))
    source = element.tensor if isinstance(element, ir.Load) else None
    for op in current().ops:
        if op.outs[-1].tensor is source and op.reducer and op.reducer.name.startswith("arg"):
            return ir.product(axis.extent for axis in op.axes if axis.kind == "reduce")
    if integers.dtype.bits > 16:
        return None
    return ir.as_index(integers.dtype.limits[1] + 1)


def measured_size(size: Value) -> ir.Expr:
    """Like a size of an argument, it is a constant until it changes."""
    from einloom.driver import compile_function

    trace = current()
    result = trace.materialise(size)
    body = ir.Region(regions.live_ops(trace.ops, [result]))
    if trace.stmts or trace.depth or trace.history.on_gpu:  # only the kernel itself can tell
        return trace.size(result[()])
    func = ir.Func(
        "size", tuple(trace.params), (result,), body, trace.strict_fp, (*trace.requires,)
    )
    source = f"int({trace.constant(compile_function(func))}({', '.join(trace.params.values())}))"
    number = eval(source, {**trace.constants, **trace.arguments})
    if number < 0:  # the count has wrapped around
        raise ir.LimitError("this result would have more than 2**63 elements", trace.location())
    known = set(trace.sizes.values())
    trace.measured += 1
    (extent,) = symbolic_shape(trace, (number,), trace.measured)
    if isinstance(extent, ir.Const):
        trace.guard(f"{source} == {number}")
    elif isinstance(extent, ir.Var) and extent not in known:
        trace.params[extent] = source
    else:
        measure = trace.variable(ir.Var("size"), number)
        trace.params[measure] = source
        trace.holds(ir.equal(measure, extent))
    return extent


def is_measured_true(condition: ir.Expr) -> bool:
    """Whether a condition on the arguments' values holds. Each later call checks it again."""
    return measured_size(Value.filled(ir.cast(condition, ir.INDEX))) is ONE
