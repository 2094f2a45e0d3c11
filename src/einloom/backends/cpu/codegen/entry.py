"""The part of the entry from Python that depends on the kernel.

The entry itself, in `binding.ll` and `entry.ll`, is shared and reads a table. That leaves two short
functions without loops to be compiled with each kernel: `expect`, which binds the sizes and works
out each array's layout from them, and `launch`, which passes the words on as arguments.
"""

import math
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.backends.cpu.codegen import abi
from einloom.backends.cpu.codegen.kernel import KernelText, emit_kernel
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.llvm.types import argument_type
from einloom.calling.signature import Signature
from einloom.lower.expand import expand_ops

_BRIEF_STEPS = 4096
_MISFIT = ir.Failure(ir.ArgumentError, "the arguments don't fit")


def slots_of(func: ir.Func) -> abi.SlotTable:
    signature = Signature(func)
    late, written = signature.late_results, signature.exclusive
    known = frozenset(Signature(replace(func, results=())).variables)
    slots, place, aligned = [], 0, _lends_inputs(func.loops)
    for item in signature.items:
        if isinstance(item, ir.Var):
            slots.append(abi.Slot(item.dtype, None, place, False, False, False))
            place += 2  # room for the widest scalar
        else:
            optional = item in late or (item in func.results and _can_be_made(item, known))
            flags = item in written, item in late, optional, aligned, _is_pointer(item, func)
            slots.append(abi.Slot(item.dtype, item.rank, place, *flags))
            place += 1 + 2 * item.rank
    count = len(func.params)
    brief = not late and _most_steps(func.loops, Bounds()) <= _BRIEF_STEPS
    return abi.SlotTable(tuple(slots[:count]), tuple(slots[count:]), place, brief)


def _is_pointer(tensor: ir.Tensor, func: ir.Func) -> bool:
    """Whether it is an argument of C, which has as many rows as the caller's elements fill."""
    if not (func.fallback and tensor in func.arguments and tensor.rank and tensor.strides is None):
        return False
    length, *row = tensor.shape
    is_free = isinstance(length, ir.Var) and length not in func.params
    return is_free and ir.variables_in(*row) <= set(func.params)


def _lends_inputs(body: ir.Body) -> bool:
    """Whether code that isn't ours reads an array. Our own loads assume no alignment."""
    calls = [stmt for stmt in ir.statements(body) if isinstance(stmt, ir.Invoke)]
    kernels = {id(call.kernel): call.kernel for call in calls if call.kernel}
    lends = any("r" in call.accesses for call in calls if not (call.kernel or call.is_intrinsic))
    return lends or any(_lends_inputs(kernel.loops) for kernel in kernels.values())


def _can_be_made(result: ir.Tensor, known: frozenset[ir.Var]) -> bool:
    """Whether the parameters decide its layout, and that is one which NumPy can allocate."""
    layout = (*result.shape, *result.steps)
    return all(entry.variables <= known for entry in layout) and result.is_gapless


def _most_steps(body: ir.Body, bounds: Bounds) -> float:
    """A limit on the statements that `body` runs."""
    steps: float = len(body)
    for stmt in body:
        if isinstance(stmt, ir.For) and isinstance(stmt.domain, ir.Range):
            trips = bounds.high(stmt.domain.extent)
            if trips is None or trips > _BRIEF_STEPS:
                return math.inf
            steps += max(trips, 1) * _most_steps(stmt.body, bounds.enter(stmt))
        elif isinstance(stmt, ir.While | ir.Invoke):
            return math.inf
        else:
            steps += sum(_most_steps(nested, bounds) for nested in ir.bodies(stmt))
    return steps


def emit_entry(func: ir.Func, table: abi.SlotTable, target: CpuTarget, symbol: str) -> KernelText:
    """`expect`, and a `launch` that calls the kernel `symbol`."""
    slots = (*table.params, *table.results)
    places = dict(zip((*func.params, *func.results), slots, strict=True))
    sources = _sources(places)
    expecter = expand_ops(_expecter(func, places, sources, table.words), target)
    expect = emit_kernel(expecter, target, abi.EXPECT)
    return replace(expect, text=expect.text + _launcher(func, places, sources, symbol))


# Where each variable gets its value: a word, and what to divide it by.
_Sources = dict[ir.Var, tuple[int, int]]
_Places = dict[ir.Tensor | ir.Var, abi.Slot]


def _layout(tensor: ir.Tensor, slot: abi.Slot) -> list[tuple[ir.Expr, int, int]]:
    """Each extent and stride, with its word and the unit that the word counts it in."""
    entries = [(extent, 1) for extent in tensor.shape]
    entries += [(step, tensor.dtype.size) for step in tensor.steps]
    return [(entry, word, unit) for word, (entry, unit) in enumerate(entries, slot.place + 1)]


def _sources(places: _Places) -> _Sources:
    sources = {item: (slot.place, 1) for item, slot in places.items() if isinstance(item, ir.Var)}
    for item, slot in places.items():
        if isinstance(item, ir.Tensor) and not slot.optional:
            for entry, word, unit in _layout(item, slot):
                if isinstance(entry, ir.Var):
                    sources.setdefault(entry, (word, unit))
    return sources


def _expecter(func: ir.Func, places: _Places, sources: _Sources, size: int) -> ir.Func:
    words = ir.Tensor("words", ir.INT64, (ir.as_index(size),))
    body: list[ir.Stmt] = []
    pointers = {x.shape[0]: x for x in places if isinstance(x, ir.Tensor) and places[x].pointer}
    for var, (word, unit) in sources.items():
        if array := pointers.get(var):
            left: ir.Expr = words[word + array.rank]
            for width in array.shape[1:]:  # one at a time, as their product could overflow
                body.append(ir.Check(ir.less(0, width), _MISFIT))
                left = left // ir.maximum(width, 1)
            body.append(ir.Store(words[word], left))
        value = _from_word(words[word] // unit, var.dtype)
        # On the value, as the compiler takes the variable's own bounds on trust.
        pairs = [(var.low, value), (value, var.high)]
        limits = [_at_most(a, b, var.dtype) for a, b in pairs if a is not None and b is not None]
        body += [*[ir.Check(limit, _MISFIT) for limit in limits], ir.Let(var, value)]
    body += [ir.Check(condition, _MISFIT) for condition in func.requires]
    for item, slot in places.items():
        if isinstance(item, ir.Tensor) and not (slot.late or slot.pointer):
            computed = [extent for extent in item.shape if extent.operands and slot.optional]
            body += [ir.Check(ir.less(-1, extent), _MISFIT) for extent in computed]
            body += [ir.Store(words[at], entry * unit) for entry, at, unit in _layout(item, slot)]
    return ir.Func("expect", (words,), (), tuple(body), strict_fp=True)


def _from_word(word: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """The scalar that the first bytes of `word` hold."""
    bits = ir.cast(word, dtype.signed)
    return ir.bitcast(bits, dtype) if dtype.kind == "float" else ir.cast(bits, dtype)


def _at_most(a: ir.Expr | int, b: ir.Expr | int, dtype: ir.DType) -> ir.Expr:
    return ir.prim("le", *[ir.const(x, dtype) if isinstance(x, int) else x for x in (a, b)])


def _launcher(func: ir.Func, places: _Places, sources: _Sources, symbol: str) -> str:
    lines, passed = [], ["ptr %host"]
    for number, argument in enumerate(Signature(func).kernel_arguments):
        word, unit = (
            sources[argument] if isinstance(argument, ir.Var) else (places[argument].place, 1)
        )
        type, value = argument_type(argument), f"%argument{number}"
        lines.append(f"{value}.at = getelementptr i64, ptr %words, i64 {word}")
        lines.append(f"{value} = load {type}, ptr {value}.at")
        if unit > 1:
            lines.append(f"{value}.elements = sdiv exact i64 {value}, {unit}")
            value += ".elements"
        passed.append(f"{type} {value}")
    lines += [f"%status = call i32 @{symbol}({', '.join(passed)})", "ret i32 %status"]
    return "\n".join([f"define i32 @{abi.LAUNCH}(ptr %host, ptr %words) {{", *lines, "}", ""])
