"""Cuts a function that needs Python into kernels, and the steps that the host takes between."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from einloom import ir
from einloom.ir.scopes import Name, defined_by, free_names, named_by


def is_one_kernel(func: ir.Func, *, allocates: bool = False) -> bool:
    """One that `allocates` asks its caller for each result once it knows the size."""
    if isinstance(func.body, ir.Region):
        return True
    late = sized_late(func)
    is_simple = allocates and not any(result.is_sparse for result in func.results)
    varies = any(isinstance(s, ir.Control) and s.sizes for s in ir.statements(func.body))
    passed = (n for s in ir.statements(func.body) if isinstance(s, ir.Control) for n in s.results)
    if any(isinstance(name, ir.Tensor) and name.is_sparse for name in passed):
        return False
    return not _needs_host(func.body) and (not late or (is_simple and not varies))


def sized_late(func: ir.Func) -> list[ir.Tensor]:
    """The results whose shapes the arguments don't give."""
    known = named_by(*func.params).keys()
    return [each for each in func.results if not named_by(*each.shape).keys() <= known]


def with_kernels(func: ir.Func) -> ir.Func:
    """The function itself if it can be one kernel, and otherwise a hosted one."""
    if is_one_kernel(func):
        return func
    return func.at_stage(ir.HostedFunc, body=_KernelCutter(func).cut(func.loops))


def _needs_host(body: ir.Body) -> bool:
    return ir.contains(body, ir.Host)


def _host_can_read(expr: ir.Expr) -> bool:
    """The host handles sizes and counts. All other arithmetic is left to kernels."""
    return isinstance(expr, ir.Const | ir.Var) or all(
        node.dtype in (ir.INDEX, ir.BOOL) and not isinstance(node, ir.Load | ir.Stored)
        for node in ir.subexprs(expr)
    )


class _KernelCutter:
    """Makes a kernel of each stretch of statements between the host's."""

    def __init__(self, func: ir.Func) -> None:
        self._func = func
        self._numbers = count()

    def cut(self, body: ir.Body) -> ir.Body:
        stmts = [part for stmt in body for part in self._with_readable_operands(stmt)]
        last_use = {name: len(stmts) for name in named_by(*self._func.results)}
        for place in reversed(range(len(stmts))):
            for name in free_names((stmts[place],)):
                last_use.setdefault(name, place)
        hosted: list[ir.Stmt] = []
        stretch: list[ir.Stmt] = []
        for place, stmt in enumerate(stmts):
            is_hosts = _needs_host((stmt,)) or ir.leaves_loop([stmt])
            # A kernel's results are allocated before it runs, so it can't work out their sizes.
            sizes = named_by(*[t for t in defined_by(stmt) if isinstance(t, ir.Tensor)])
            if is_hosts or any(isinstance(s, ir.Let) and s.var in sizes for s in stretch):
                hosted += self._kernel(stretch, {n for n, use in last_use.items() if use >= place})
                stretch = []
            if is_hosts:
                hosted.append(ir.map_bodies(stmt, self.cut))
            elif isinstance(stmt, ir.Let | ir.Check) and not stretch and _is_readable(stmt):
                hosted.append(stmt)
            else:
                stretch.append(stmt)
        return (*hosted, *self._kernel(stretch, set(named_by(*self._func.results))))

    def _with_readable_operands(self, stmt: ir.Stmt) -> ir.Body:
        lets: list[ir.Stmt] = []

        def readable(operand: ir.Expr) -> ir.Expr:
            if _host_can_read(operand):
                return operand
            lets.append(ir.Let(var := ir.Var("operand", operand.dtype), operand))
            return var

        if isinstance(stmt, ir.Host):
            arguments = (a if isinstance(a, ir.Tensor) else readable(a) for a in stmt.arguments)
            stmt = replace(stmt, arguments=tuple(arguments))
        elif _needs_host((stmt,)) or ir.leaves_loop([stmt]):
            stmt = ir.map_own_exprs(stmt, readable)
        return (*lets, stmt)

    def _kernel(self, stretch: Sequence[ir.Stmt], live: set[Name]) -> list[ir.Stmt]:
        if not stretch:
            return []
        made = [name for stmt in stretch for name in defined_by(stmt) if name in live]
        cells = {v: _cell(v) for v in made if isinstance(v, ir.Var)}
        results = (*[name for name in made if isinstance(name, ir.Tensor)], *cells.values())
        kept = [s for s in stretch if not (isinstance(s, ir.Alloc) and s.tensor in results)]
        free = free_names(tuple(stretch))
        # A kernel takes a complex number from memory.
        boxes = {v: _cell(v) for v in free if isinstance(v, ir.Var) and v.dtype.kind == "complex"}
        params = tuple(boxes.get(name, name) if isinstance(name, ir.Var) else name for name in free)
        body = (*_reads(boxes), *kept, *[ir.Store(cell[()], var) for var, cell in cells.items()])
        name = f"{self._func.name}.{next(self._numbers)}"
        kernel = ir.Func(name, params, results, body, self._func.strict_fp)
        if len(body) == 1 and isinstance(body[0], ir.Nested) and body[0].func.results == results:
            kernel = body[0].func
        boxing = [ir.Host(rebind, tuple(boxes), tuple(boxes.values()))] if boxes else []
        call = ir.Nested(replace(kernel, name=name, location=self._func.location))
        return [*boxing, call, *_reads(cells)]


def rebind(*arrays: Any) -> Sequence[Any]:
    """The host's step that only gives new names."""
    return arrays


def _cell(var: ir.Var) -> ir.Tensor:
    return ir.Tensor(var.name, var.dtype, ())


def _reads(cells: Mapping[ir.Var, ir.Tensor]) -> list[ir.Stmt]:
    return [ir.Let(var, cell[()]) for var, cell in cells.items()]


def _is_readable(stmt: ir.Stmt) -> bool:
    return all(map(_host_can_read, ir.own_exprs(stmt)))
