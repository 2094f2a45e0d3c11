"""How much memory a function's compiled form asks for, without running it."""

from einloom import analysis, ir
from einloom.driver import pipeline
from einloom.target import resolve


def scratch_bytes(module, target="native"):
    """Of all the temporaries of one thread."""
    (func,) = module.values()
    flat = pipeline.flattened(func, resolve(target), True)
    tensors = ir.allocated_tensors(flat.loops) - set(flat.results)
    return sum(analysis.estimate(ir.product(each.shape)) * each.dtype.size for each in tensors)
