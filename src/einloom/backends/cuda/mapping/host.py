"""Cuts a flat function into kernels, and the statements that the host runs around them.

The host allocates, and runs the loops and branches that have kernels in them. All else is the
device's, down to single numbers, so the host waits for it only where data decides one of those.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from einloom import ir
from einloom.backends.cuda.mapping.memory import is_local, room_for
from einloom.backends.cuda.mapping.nodes import (
    BLOCK_AXES,
    MMA,
    SHUFFLE,
    THREAD_AXES,
    Kernel,
    axis_of,
    bound_loop,
)
from einloom.backends.cuda.mapping.threads import kernel_of
from einloom.backends.cuda.target import CudaTarget
from einloom.ir.records import record

_THREADS = 128  # in a block of a parallel loop
# What work that is cut up by `ir.THREADS` takes that to be. Each part may have a workspace.
_PRETENDED_THREADS = 256


@record
class Run(ir.Stmt):
    kernel: Kernel


def owners(body: ir.Body) -> dict[ir.Tensor, ir.Tensor]:
    """For each view, the tensor whose memory it is."""
    bases: dict[ir.Tensor, ir.Tensor] = {}
    for stmt in ir.statements(body):
        if isinstance(stmt, ir.View):
            bases[stmt.tensor] = bases.get(stmt.base, stmt.base)
    return bases


def host_program(func: ir.Func, target: CudaTarget) -> ir.Body:
    for stmt in ir.statements(func.loops):
        if isinstance(stmt, ir.Invoke) and stmt.function not in (SHUFFLE, MMA):
            message = f"{func.name} calls {stmt.function}, which a GPU can't; build it for a CPU"
            raise ir.ScheduleError(message, stmt.location or func.location)
    threads = ir.Let(ir.THREADS, ir.as_index(_PRETENDED_THREADS))
    cutter = _Cutter(func, target)
    return (threads, *cutter.body(cutter.with_host_flags(func.loops)))


def _is_spread(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and (
        stmt.kind in ("parallel", "scatter") or bool(axis_of(stmt))
    )


class _Cutter:
    def __init__(self, func: ir.Func, target: CudaTarget) -> None:
        self._results, self._target, self._bases = func.results, target, owners(func.loops)
        self._needed: set[ir.Var] = set()  # by the host
        self._find_needs(func.loops)

    def _allocates_late(self, stmt: ir.Stmt) -> bool:
        """Whether it makes a buffer that can't be set aside before it starts."""
        inner, tensors = ir.defined_variables((stmt,)), ir.allocated_tensors((stmt,))
        return any(each in self._results or room_for(each, inner) is None for each in tensors)

    def _is_kernel(self, stmt: ir.Stmt) -> bool:
        return _is_spread(stmt) and not self._allocates_late(stmt)

    def _is_control(self, stmt: ir.Stmt) -> bool:
        if ir.leaves_loop((stmt,)):
            return True
        if not ir.bodies(stmt) or self._is_kernel(stmt):
            return False
        return any(map(_is_spread, ir.statements((stmt,)))) or self._allocates_late(stmt)

    def _find_needs(self, body: ir.Body) -> None:
        for stmt in reversed(body):
            for each in ir.statements((stmt,)):
                if isinstance(each, ir.Alloc | ir.View):
                    self._needed |= ir.variables_in(*each.tensor.shape, *each.tensor.steps)
            if self._is_control(stmt):
                for inner in ir.bodies(stmt):
                    self._find_needs(inner)
            if self._is_control(stmt) or (isinstance(stmt, ir.Let) and stmt.var in self._needed):
                self._needed |= ir.variables_in(*ir.own_exprs(stmt))

    def with_host_flags(self, body: ir.Body) -> ir.Body:
        """A scalar that only the host's own branches set, to constants, stays with the host."""
        own = list(self._own_statements(body))
        flags = {s.tensor for s in own if isinstance(s, ir.Alloc) and not s.tensor.shape}
        settings = {id(s) for s in own if isinstance(s, ir.Store) and isinstance(s.value, ir.Const)}
        others = (stmt for stmt in ir.statements(body) if id(stmt) not in settings)
        flags -= {target.tensor for stmt in others for target in ir.targets(stmt)}
        flags -= {*self._results, *self._bases.values()}
        names: dict[ir.Expr, ir.Var] = {each[()]: ir.Var(each.name, each.dtype) for each in flags}

        def rebinding(stmt: ir.Stmt) -> ir.Body:
            if isinstance(stmt, ir.Alloc) and stmt.tensor in flags:
                return (ir.Let(names[stmt.tensor[()]], ir.const(0, stmt.tensor.dtype)),)
            if isinstance(stmt, ir.Store) and stmt.target in names:
                return (ir.Let(names[stmt.target], stmt.value),)
            return (stmt,)

        return ir.map_exprs(ir.transform(body, rebinding), ir.substituter(names)) if flags else body

    def _own_statements(self, body: ir.Body) -> Iterator[ir.Stmt]:
        for stmt in body:
            yield stmt
            for inner in ir.bodies(stmt) if self._is_control(stmt) else ():
                yield from self._own_statements(inner)

    def body(self, body: ir.Body) -> ir.Body:
        parts = [list(run) for _, run in groupby(self._with_cells(body), self._is_serial)]
        users: dict[ir.Tensor, set[int]] = {}
        for number, part in enumerate(parts):
            viewed = [s.base for s in ir.find_all(tuple(part), ir.View)]
            for tensor in (*ir.used_tensors(tuple(part)), *viewed):
                users.setdefault(tensor, set()).add(number)
        cut: list[ir.Stmt] = []
        for number, part in enumerate(parts):
            if not self._is_serial(part[0]):
                cut += [each for stmt in part for each in self._statement(stmt)]
                continue
            lasting = [
                stmt
                for stmt in part
                if isinstance(stmt, ir.Alloc) and not users.get(stmt.tensor, set()) <= {number}
            ]
            rest = tuple(stmt for stmt in part if all(stmt is not each for each in lasting))
            is_idle = all(isinstance(stmt, ir.Alloc) for stmt in rest)
            cut += lasting if is_idle else [*lasting, self._run(rest)]
        return tuple(cut)

    def _with_cells(self, body: ir.Body) -> Iterator[ir.Stmt]:
        """A number that the host has no use for is kept in the device's memory."""
        cells: dict[ir.Var, ir.Expr] = {}
        for stmt in body:
            if cells and not ir.used_variables((stmt,)).isdisjoint(cells):
                (stmt,) = ir.map_exprs((stmt,), ir.substituter(cells))
            if isinstance(stmt, ir.Let) and stmt.var not in self._needed and _is_data(stmt.value):
                cell = cells[stmt.var] = ir.Tensor(stmt.var.name, stmt.var.dtype, ())[()]
                yield from (ir.Alloc(cell.tensor), ir.Store(cell, stmt.value))
            else:
                yield stmt

    def _is_serial(self, stmt: ir.Stmt) -> bool:
        """Whether it is for a kernel of one thread."""
        match stmt:
            case ir.Alloc(tensor):
                return is_local(tensor) and tensor not in self._results
            case ir.Let() | ir.View():
                return False
            case ir.Check(condition):
                return _is_data(condition)
        return not (self._is_kernel(stmt) or self._is_control(stmt))

    def _statement(self, stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.For) and self._is_kernel(stmt):
            return (self._run((stmt if axis_of(stmt) else _bound(stmt),)),)
        return (ir.map_bodies(stmt, self.body),)

    def _run(self, body: ir.Body) -> Run:
        return Run(kernel_of(body, self._target, self._bases))


def _is_data(value: ir.Expr) -> bool:
    is_index = value.dtype in (ir.INDEX, ir.BOOL) and not ir.has_check(value)
    return bool(ir.loads(value)) or not (is_index or isinstance(value, ir.Var | ir.Const))


def _bound(loop: ir.For) -> ir.For:
    """A parallel loop goes to threads, or to blocks if it has a use for threads or for scratch."""
    inner = list(ir.statements(loop.body))
    if any(map(axis_of, inner)) or not all(map(is_local, ir.allocated_tensors(loop.body))):
        body = ir.transform(loop.body, _off_blocks)
        return replace(loop, kind="thread", thread=BLOCK_AXES[0], body=body)
    block, thread, domain = ir.Var("block"), ir.Var("thread"), loop.range
    step = block * _THREADS + thread
    work = ir.IfElse(
        ir.less(step, domain.extent), (ir.Let(loop.var, domain.start + step), *loop.body)
    )
    team = bound_loop(thread, _THREADS, THREAD_AXES[0], (work,))
    return bound_loop(block, ir.ceildiv(domain.extent, _THREADS), BLOCK_AXES[0], (team,))


def _off_blocks(stmt: ir.Stmt) -> ir.Body:
    if isinstance(stmt, ir.For) and axis_of(stmt) in BLOCK_AXES:
        return (replace(stmt, kind="serial", thread=None),)
    return (stmt,)
