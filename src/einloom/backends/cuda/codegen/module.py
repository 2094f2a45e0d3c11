"""A flat function as the text of its kernels, and the host's statements that launch them."""

import math
import re

from einloom import ir
from einloom.backends.cuda.codegen.frame import KernelFrame
from einloom.backends.cuda.codegen.stmts import emit_body
from einloom.backends.cuda.mapping.host import Run, host_program, owners
from einloom.backends.cuda.mapping.nodes import Kernel
from einloom.backends.cuda.program import Launch, Release
from einloom.backends.cuda.target import MOST_THREADS, CudaTarget
from einloom.backends.llvm.builder import integer
from einloom.ir.records import record

_MOST_RESIDENT = 16  # blocks on one processor, of any card


@record
class Emitted:
    host: ir.Body
    definitions: list[str]
    declarations: set[str]
    failures: tuple[ir.Failure, ...]  # status k means failures[k - 1]


def module_text(*functions: Emitted) -> str:
    declarations = sorted(set().union(*[each.declarations for each in functions]))
    return "\n".join(
        [*[text for each in functions for text in each.definitions], *declarations, ""]
    )


def emit(func: ir.Func, target: CudaTarget, number: int = 0) -> Emitted:
    """`number` keeps the names of a module's functions apart."""
    emitter = _Emitter(func, host_program(func, target), number)
    host = _with_releases(ir.transform(emitter.program, emitter.launches), set(func.results))
    return Emitted(host, emitter.definitions, emitter.declarations, tuple(emitter.failures))


class _Emitter:
    def __init__(self, func: ir.Func, program: ir.Body, number: int) -> None:
        self.program, self._func, self._bases = program, func, owners(func.loops)
        self._prefix = f"einloom{number or ''}_" + re.sub(r"\W", "_", func.name, flags=re.ASCII)
        self.definitions: list[str] = []
        self.declarations: set[str] = set()
        self.failures: dict[ir.Failure, int] = {}
        self._may_fail = any(
            isinstance(s, Run) and s.kernel.may_fail for s in ir.statements(program)
        )

    def launches(self, stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Check):
            self.failures.setdefault(stmt.failure, len(self.failures) + 1)
        if not isinstance(stmt, Run):
            return (stmt,)
        kernel, symbol = stmt.kernel, f"{self._prefix}_{len(self.definitions)}"
        arguments = self._define(kernel, symbol)
        sizes = kernel.grid, kernel.block, kernel.shared_bytes
        launch = Launch(symbol, arguments, *sizes, kernel.may_fail)
        if not kernel.scratch:
            return (launch,)
        blocks = ir.Let(kernel.blocks, ir.product(ir.maximum(size, 0) for size in kernel.grid))
        return (blocks, *map(ir.Alloc, kernel.scratch), launch)

    def _define(self, kernel: Kernel, symbol: str) -> tuple[ir.Var | ir.Tensor, ...]:
        frame = KernelFrame(
            kernel, self._mutable(kernel), self._func.strict_fp, self.declarations, self.failures
        )
        builder = frame.builder
        with builder.scope():
            if self._may_fail:
                frame.leave_after_failure()
            emit_body(frame, kernel.body)
        builder.start("exit")
        status = builder.effect("i32", 0, f"load i32, {frame.status}")
        with builder.when(builder.binary("icmp ne", status, integer(0, "i32")), is_rare=True):
            builder.line(f"store volatile {status}, ptr %status")
        builder.line("ret void")
        parameters = ", ".join(["ptr %status", *frame.parameters.values()])
        threads = f'"nvvm.maxntid"="{math.prod(kernel.block)}"'
        if _walks_rows(kernel):  # else `ptxas` aims at 32 registers, and spills to get there
            blocks = min(MOST_THREADS // math.prod(kernel.block), _MOST_RESIDENT)
            threads = f'"nvvm.minctasm"="{blocks}" {threads}'
        header = f"define ptx_kernel void @{symbol}({parameters}) convergent {threads}"
        self.definitions.append(builder.finish(header))
        return tuple(frame.parameters)

    def _mutable(self, kernel: Kernel) -> set[ir.Tensor]:
        """Every name of the memory that the kernel writes."""
        views = ir.find_all(kernel.body, ir.View)
        names = {*ir.used_tensors(kernel.body), *[view.base for view in views]}
        if self._func.may_overlap:
            return names
        written = {self._bases.get(each, each) for each in ir.written_tensors(kernel.body)}
        return {name for name in names if self._bases.get(name, name) in written} | {
            *kernel.scratch
        }


def _walks_rows(kernel: Kernel) -> bool:
    loops = ir.find_all(kernel.body, ir.For)
    return any(ir.loads(*ir.own_exprs(loop)) for loop in loops)


def _with_releases(body: ir.Body, kept: set[ir.Tensor]) -> ir.Body:
    """Each buffer goes back to the allocator after its last use. A view holds on to its base."""
    last: dict[ir.Tensor, int] = {}
    for position, root in enumerate(body):
        used = ir.used_tensors((root,))
        for stmt in ir.statements((root,)):
            if isinstance(stmt, Launch):
                used += [each for each in stmt.arguments if isinstance(each, ir.Tensor)]
            elif isinstance(stmt, ir.View):
                used.append(stmt.base)
        if isinstance(root, ir.Alloc | ir.View) and root.tensor not in kept:
            last[root.tensor] = position
        last.update((tensor, position) for tensor in used if tensor in last)
    ending: dict[int, list[ir.Tensor]] = {}
    for tensor, position in last.items():
        ending.setdefault(position, []).append(tensor)
    result: list[ir.Stmt] = []
    for position, stmt in enumerate(body):
        result.append(ir.map_bodies(stmt, lambda inner: _with_releases(inner, kept)))
        result += [Release(tuple(ending[position]))] if position in ending else []
    return tuple(result)
