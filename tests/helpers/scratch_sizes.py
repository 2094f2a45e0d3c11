"""How much memory a function's compiled form asks for, without running it."""

from einloom import analysis, ir
from einloom.backends.cpu.target import resolve
from einloom.driver import pipeline


def scratch_bytes(module, target="native"):
    """Of all the temporaries of one thread."""
    (func,) = module.values()
    flat = pipeline.flattened(func, resolve(target), True)
    tensors = ir.allocated_tensors(flat.loops) - set(flat.results)
    return sum(analysis.estimate(ir.product(each.shape)) * each.dtype.size for each in tensors)
