"""Functions of loops, as scf on memrefs. A sparse tensor is opened into its arrays."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from einloom import ir, lower
from einloom.plan import as_loops
from einloom.writers.mlir.arith import check, dynamic_sizes, evaluate, held_type, indices, sizes
from einloom.writers.mlir.code import SSA, MlirText, typed
from einloom.writers.mlir.spelling import listed, shaped_type, signless


def write_loops(code: MlirText, func: ir.Func) -> list[SSA]:
    """Writes the body, given the parameters in `code`, and gives the results."""
    flat = _with_trusted_parameters(lower.safeguard(ir.without_calls(as_loops(func))))
    flat = lower.lower_sparse(lower.dissolve_blocks(flat))
    params = iter(flat.params)
    for param in func.params:
        if isinstance(param, ir.Tensor) and param.is_sparse:
            _open(code, param, params)
        else:
            next(params)
    late = ir.allocated_tensors(flat.loops)
    early = tuple(ir.Alloc(result) for result in flat.results if result not in late)
    _LoopWriter(code, flat).body(ir.transform(early + flat.loops, _without_breaks))
    arrays = iter(flat.results)
    return [value for result in func.results for value in _close(code, result, arrays)]


def _with_trusted_parameters(func: ir.Func) -> ir.Func:
    """MLIR's sparse tensors are well formed, so nothing needs to check them."""

    @cache
    def trusted(tensor: ir.Tensor) -> ir.Tensor:
        if tensor.structure.trusted:
            return tensor
        return replace(tensor, trusted=True, pattern=tensor.pattern and trusted(tensor.pattern))

    def allocate(stmt: ir.Stmt) -> ir.Body:
        return (ir.Alloc(trusted(stmt.tensor)) if isinstance(stmt, ir.Alloc) else stmt,)

    retarget = ir.tensor_replacer({each: trusted(each) for each in ir.used_tensors(func.loops)})
    return replace(
        func,
        params=tuple(trusted(p) if isinstance(p, ir.Tensor) else p for p in func.params),
        results=tuple(map(trusted, func.results)),
        body=ir.map_exprs(ir.transform(func.loops, allocate), retarget),
    )


def _accessors(tensor: ir.Tensor) -> Iterator[tuple[str, str]]:
    """The op that gives each array of a sparse tensor, and its attributes."""
    assert tensor.format is not None
    for name, level in tensor.format.structure:
        yield name, f" {{level = {level} : index}}"
    yield "values", ""


def _open(code: MlirText, tensor: ir.Tensor, flat: Iterator[ir.Tensor | ir.Var]) -> None:
    whole = code.tensors[tensor]
    for axis in range(tensor.rank):
        size = next(flat)
        assert isinstance(size, ir.Var)
        code.sizes.setdefault(size, (whole, axis))
    for (name, level), array in zip(_accessors(tensor), flat, strict=False):
        assert isinstance(array, ir.Tensor)
        type = f"memref<?x{signless(array.dtype)}>" if level else shaped_type("memref", array)
        op = f"sparse_tensor.{name} {whole}{level} : {whole.type} to {type}"
        code.bind(array, code.early(op, type, array.name))


def _close(code: MlirText, tensor: ir.Tensor, flat: Iterator[ir.Tensor]) -> list[SSA]:
    """A result, from its arrays. MLIR can assemble a sparse one only if its shape is static."""
    first = code.tensors[next(flat)]
    if not tensor.is_sparse:
        return [first]
    arrays = [next(flat) for _ in _accessors(tensor)]
    if any(size.variables for size in tensor.shape):
        return [first, *[code.tensors[array] for array in arrays]]
    code.line(f"memref.dealloc {typed([first])}")
    levels, values = [_as_level(code, array) for array in arrays[:-1]], as_tensor(code, arrays[-1])
    type = code.tensor_type(tensor)
    operands = f"({listed(levels)}), {values} : ({listed(x.type for x in levels)}), {values.type}"
    return [code.op(f"sparse_tensor.assemble {operands} to {type}", type)]


def _as_level(code: MlirText, array: ir.Tensor) -> SSA:
    """Narrow positions and coordinates are unsigned for us, and signless for MLIR."""
    if array.dtype.kind != "uint":
        return as_tensor(code, array)
    own, element, at = code.tensors[array], signless(array.dtype), code.fresh("index", "at")
    size = code.op(f"memref.dim {own}, {code.index(0)} : {own.type}", "index")
    memref, type = (f"{kind}<?x{element}>" for kind in ("memref", "tensor"))
    copy = code.op(f"memref.alloc({size}) : {memref}", memref)
    with code.region(f"scf.for {at} = {code.index(0)} to {size} step {code.index(1)} {{"):
        item = code.op(f"memref.load {own}[{at}] : {own.type}", f"u{element}")
        item = code.convert("builtin.unrealized_conversion_cast", item, element)
        code.line(f"memref.store {item}, {copy}[{at}] : {memref}")
    code.line(f"memref.dealloc {typed([own])}")
    return code.op(f"bufferization.to_tensor {copy} restrict : {memref} to {type}", type)


def as_tensor(code: MlirText, tensor: ir.Tensor) -> SSA:
    """The value that a memref holds."""
    buffer, type = code.tensors[tensor], code.tensor_type(tensor)
    return code.op(f"bufferization.to_tensor {buffer} restrict : {buffer.type} to {type}", type)


def _without_breaks(loop: ir.Stmt) -> ir.Body:
    """The scf dialect has no break, so a flag skips whatever would come after one."""
    if not isinstance(loop, ir.For | ir.While) or not ir.may_break(loop.body):
        return (loop,)
    going = ir.Tensor("going", ir.BOOL, ())[()]

    def flagged(body: ir.Body) -> ir.Body:
        for place, stmt in enumerate(body):
            if isinstance(stmt, ir.Break):
                return (*body[:place], ir.Store(going, ir.FALSE))
            if ir.may_break((stmt,)):
                rest = ir.IfElse(going, flagged(body[place + 1 :]))
                return (*body[:place], ir.map_bodies(stmt, flagged), rest)
        return body

    if isinstance(loop, ir.While):
        loop = ir.While(ir.if_then_else(going, loop.condition, ir.FALSE), flagged(loop.body))
    else:
        loop = replace(loop, body=(ir.IfElse(going, flagged(loop.body)),))
    return (ir.Alloc(going.tensor), ir.Store(going, ir.TRUE), loop)


class _LoopWriter:
    def __init__(self, code: MlirText, func: ir.Func) -> None:
        self._code, self._func = code, func

    def body(self, body: ir.Body) -> None:
        for stmt in body:
            self._stmt(stmt)
        for stmt in body:
            if isinstance(stmt, ir.Alloc) and stmt.tensor not in self._func.results:
                self._code.line(f"memref.dealloc {typed([self._code.tensors[stmt.tensor]])}")

    def _stmt(self, stmt: ir.Stmt) -> None:
        code = self._code
        match stmt:
            case ir.For():
                self._loop(stmt)
            case ir.Store(target, value):
                self._store((target,), (value,))
            case ir.Reduce(targets, reducer, values):
                self._store(targets, reducer.apply(targets, values))
            case ir.Let(var, value):
                code.variables[var] = evaluate(
                    code, value, "index" if var.dtype is ir.INDEX else None
                )
            case ir.Alloc(tensor):
                type = shaped_type("memref", tensor)
                op = f"memref.alloc({dynamic_sizes(code, tensor)}) : {type}"
                code.tensors[tensor] = code.op(op, type, tensor.name)
            case ir.IfElse(condition, then, otherwise):
                with code.region(
                    f"scf.if {evaluate(code, condition)} {{", "" if otherwise else "}"
                ):
                    self.body(then)
                if otherwise:
                    with code.region("} else {"):
                        self.body(otherwise)
            case ir.While(condition, body):
                code.forget()
                with code.region("scf.while : () -> () {", closing=""):
                    code.line(f"scf.condition({evaluate(code, condition)})")
                with code.region("} do {"):
                    self.body(body)
                    code.line("scf.yield")
            case ir.Check(condition, failure):
                check(code, condition, failure.message)
            case ir.View(tensor, base) if tensor.dtype is base.dtype and base.strides is None:
                self._view(tensor, code.tensors[base])
            case ir.Prefetch():
                pass
            case _:
                what = "a call of a C function" if isinstance(stmt, ir.Invoke) else "this view"
                raise ir.Error(f"{what} can't be written as MLIR", stmt.location)

    def _loop(self, loop: ir.For) -> None:
        assert isinstance(loop.domain, ir.Range)
        code = self._code
        start, stop = (
            evaluate(code, end, "index") for end in (loop.domain.start, loop.domain.stop)
        )
        var = code.variables[loop.var] = code.fresh("index", loop.var.name)
        if loop.kind == "parallel":
            header = f"scf.parallel ({var}) = ({start}) to ({stop}) step ({code.index(1)}) {{"
        else:
            header = f"scf.for {var} = {start} to {stop} step {code.index(1)} {{"
            header += f"  // {loop.kind}" * (loop.kind != "serial")
        code.forget()
        with code.region(header):
            self.body(loop.body)

    def _store(self, targets: tuple[ir.Load, ...], values: tuple[ir.Expr, ...]) -> None:
        code, lines = self._code, []
        for target, value in zip(targets, values, strict=True):
            buffer = code.tensors[target.tensor]
            stored = evaluate(code, value, held_type(buffer, value.dtype))
            lines.append(
                f"memref.store {stored}, {buffer}[{indices(code, target.indices)}] : {buffer.type}"
            )
        for line in lines:
            code.line(line)
        code.forget()

    def _view(self, tensor: ir.Tensor, base: SSA) -> None:
        code = self._code
        steps = listed(s.value if isinstance(s, ir.Const) else "?" for s in tensor.steps)
        type = f"{shaped_type('memref', tensor)[:-1]}, strided<[{steps}]>>"
        layout = f"sizes: [{sizes(code, tensor.shape)}], strides: [{sizes(code, tensor.steps)}]"
        op = f"memref.reinterpret_cast {base} to offset: [0], {layout} : {base.type} to {type}"
        code.tensors[tensor] = code.op(op, type, tensor.name)
