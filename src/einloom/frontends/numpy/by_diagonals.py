"""A product with one of SciPy's DIA arrays reads its diagonals where they lie."""

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.magnitudes import argument_behind
from einloom.frontends.numpy.parameters import sparse_parameter
from einloom.frontends.numpy.trace import Tracer, current
from einloom.ir import regions, scopes
from einloom.storage.tensor import by_diagonals


def whole_diagonals_of(a: Array) -> Array | None:
    """With the zeros on them, which SciPy multiplies too. Other operations get a copy without."""
    trace, param = current(), a.buffer.param
    if a.kind != "dia" or param is None or trace.history.standalone or trace.history.is_tuned:
        return None
    if param not in trace.diagonals:
        source = f"{trace.constant(by_diagonals)}({trace.params[param]})"
        if (tensor := by_diagonals(argument_behind(param))) is None:
            trace.guard(f"{source} is None")
            return None
        trace.arguments[own := f"d{len(trace.diagonals)}"] = tensor  # so that a call makes it once
        trace.guard(f"({own} := {source}) is not None")
        classes = set(trace.history.sparse_classes)
        trace.diagonals[param] = sparse_parameter(trace, tensor, own, param.name).value
        trace.history.sparse_classes = classes  # the caller has passed no SparseTensor
    whole = trace.diagonals[param]
    return Array.of(whole.view(a.extents, a.window) if a.window else whole)


def forget_unused_copies(trace: Tracer, body: ir.Region | ir.Body) -> None:
    """A call then converts nothing, if products were all that read the array."""
    if isinstance(body, ir.Region):
        used = {tensor for op in body.ops for tensor in regions.inputs(op)}
    else:
        used = {name for name in scopes.free_names(body) if isinstance(name, ir.Tensor)}
    for param, whole in trace.diagonals.items():
        if param not in used and param not in trace.written and param.shape == whole.shape:
            del trace.params[param]
