"""Compiles a function, unless this process or the disk cache already has an equal one."""

import pickle
from collections import deque
from weakref import WeakValueDictionary

from einloom import ir
from einloom.driver import externals, pipeline
from einloom.ir.printing import fingerprint
from einloom.runtime import cache, llvm, support
from einloom.runtime.function import Binary, CompiledFunction, source_locations
from einloom.target import Target, host, resolve

_in_use: WeakValueDictionary[str, Binary] = WeakValueDictionary()
# Kept in use for a loop that makes and drops one function.
_latest: deque[Binary] = deque(maxlen=16)


def compile_function(
    func: ir.Func, *, target: str | Target = "native", auto: bool = True
) -> CompiledFunction:
    """`func` may be of either level. Without `auto` its loops are compiled as they stand."""
    target = resolve(target)
    if missing := host().lacks(target):
        raise ir.Error(
            f"code for {target.cpu} can't run here: this {host().cpu} lacks {', '.join(missing)}"
        )
    imports = tuple(externals.imports(func, target).items())
    if pipeline.debugging():
        return CompiledFunction(func, _compile(func, target, auto), imports)
    key = _key(func, target, auto)
    binary = _in_use.get(key)
    if binary is None:
        if (stored := cache.load(key)) is not None:
            binary = pickle.loads(stored)  # `load` has made sure that we wrote it
        else:
            binary = _compile(func, target, auto)
            cache.store(key, pickle.dumps(binary))
        _in_use[key] = binary
        _latest.append(binary)
    return CompiledFunction(func, binary, imports)


def _key(func: ir.Func, target: Target, auto: bool) -> str:
    # Positions may differ between equal functions, as long as one's translate into the other's.
    numbers: dict[ir.Location, int] = {}
    sharing = [numbers.setdefault(each, len(numbers)) for each in source_locations(func)]
    return cache.key(fingerprint(func), sharing, target, bool(auto))


def _compile(func: ir.Func, target: Target, auto: bool) -> Binary:
    support.anticipate()
    from einloom.codegen.entry import emit_entry, signature_of
    from einloom.codegen.kernel import emit_kernel

    flat, symbol = pipeline.flattened(func, target, auto), pipeline.kernel_symbol(func.name)
    kernel, signature = emit_kernel(flat, target, symbol, polled=True), signature_of(flat)
    text = pipeline.module_text(kernel, emit_entry(flat, signature, target, symbol))
    code = llvm.object_code(text, target, thorough=pipeline.needs_llvm_passes(func, auto))
    return Binary(code, signature, kernel.failures, tuple(source_locations(func)))
