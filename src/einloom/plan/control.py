"""Gives memory to the values that control flow passes on, which makes plain statements of it.

A value lives in a cell. A scalar's cell, and that of a dense tensor which keeps its shape, is
memory that compiled code updates in place. Any other tensor is rebound by the host.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir.regions import with_tensors
from einloom.ir.scopes import Name, pruned, returns, run_of
from einloom.plan.coalescing import coalesce, made_by
from einloom.plan.host_steps import rebind
from einloom.plan.program import copy
from einloom.plan.scalar_runs import as_statements
from einloom.plan.trading import with_traded_buffers

_Cells = Sequence[ir.Tensor]


def has_control(func: ir.Func) -> bool:
    body = () if isinstance(func.body, ir.Region) else func.body
    return ir.contains(body, ir.Control)


def lower_control(func: ir.Func) -> ir.Func:
    if not has_control(func):
        return func
    func, apart = with_traded_buffers(func)
    lowered = _ControlLowering(func, coalesce(func, apart)).body(func.loops, (), ())
    return replace(func, body=pruned(as_statements(lowered, func.results), func.results))


class _ControlLowering:
    def __init__(self, func: ir.Func, homes: Mapping[Name, Name]) -> None:
        self._func = func
        cells = {
            home: home if isinstance(home, ir.Tensor) else ir.Tensor(home.name, home.dtype, ())
            for home in homes.values()
        }
        self._cells = {name: cells[home] for name, home in homes.items()}
        self._memory = {t: cell for t, cell in self._cells.items() if isinstance(t, ir.Tensor)}
        self._in_cells = ir.tensor_replacer(self._memory)
        self._unallocated = {*cells.values()}.difference(func.params)
        self._calls: list[_Cells] = []  # of each around: its results' cells, then "has returned"

    def body(self, body: ir.Body, ends: _Cells, exits: _Cells) -> ir.Body:
        """A Yield sets the cells `ends`, and an Exit `exits`."""
        own = {self._cells.get(name) for stmt in body for name in made_by(stmt)}
        lowered: list[ir.Stmt] = []
        for stmt in body:
            for name in (name for each in ir.statements((stmt,)) for name in made_by(each)):
                if (cell := self._cells.get(name)) in own and cell in self._unallocated:
                    self._unallocated.remove(cell)
                    lowered.append(ir.Alloc(cell))
            lowered += self._statement(stmt, ends, exits)
        return tuple(lowered)

    def _statement(self, stmt: ir.Stmt, ends: _Cells, exits: _Cells) -> Sequence[ir.Stmt]:
        match stmt:
            case ir.Loop():
                return self._loop(stmt)
            case ir.Cond(condition, _, _, results):
                cells = self._cells_of(results)
                then, otherwise = (self.body(side, cells, exits) for side in ir.bodies(stmt))
                test = self._in_cells(condition)
                branch = ir.IfElse(test, then, otherwise, location=stmt.location)
                return (branch, *self._load(results))
            case ir.Call():
                return self._call(stmt)
            case ir.Return(values):
                return (*self._assign(self._calls[-1], (*values, ir.TRUE), stmt), ir.Break())
            case ir.Exit(values):
                return (*self._assign(exits, values, stmt), ir.Break())
            case ir.Yield(values):
                return self._assign(ends, values, stmt)
        return ir.transform((stmt,), self._in_memory)

    def _cells_of(self, names: Sequence[ir.Binding]) -> list[ir.Tensor]:
        """One that the host rebinds is its own."""
        cells = [self._cells.get(name, name) for name in names]
        return [cell for cell in cells if isinstance(cell, ir.Tensor)]

    def _loop(self, loop: ir.Loop) -> list[ir.Stmt]:
        during = [each.during for each in loop.carried]
        cells = self._cells_of(during)
        exits = cells if loop.counter else self._cells_of(loop.results)
        lowered = self._assign(cells, [each.start for each in loop.carried], loop)
        body = (*self._load(during), *self.body(loop.body, cells, exits))
        if loop.counter:
            lowered += self._in_memory(ir.For(*loop.counter, body, location=loop.location))
        else:
            lowered.append(ir.While(ir.TRUE, body, location=loop.location))
        if any(returns(loop.body)):
            lowered.append(ir.IfElse(self._calls[-1][-1][()], (ir.Break(),)))
        for result, cell in zip(loop.results, exits, strict=True):
            if isinstance(result, ir.Tensor) and result not in self._cells and result is not cell:
                lowered.append(ir.Host(rebind, (cell,), (result,), location=loop.location))
        return lowered + self._load(loop.results)

    def _call(self, call: ir.Call) -> list[ir.Stmt]:
        """The body becomes a loop of one trip, which a Return breaks out of."""
        cells, returned = self._cells_of(call.results), ir.Tensor("returned", ir.BOOL, ())
        self._calls.append([*cells, returned])
        body = (*self.body(call.body, cells, ()), ir.Break())
        self._calls.pop()
        once = ir.While(ir.TRUE, body, location=call.location)
        return [
            ir.Alloc(returned),
            ir.Store(returned[()], ir.FALSE),
            once,
            *self._load(call.results),
        ]

    def _load(self, names: Sequence[ir.Binding]) -> list[ir.Stmt]:
        return [ir.Let(name, self._cells[name][()]) for name in names if isinstance(name, ir.Var)]

    def _assign(
        self, cells: _Cells, values: Sequence[ir.Operand | None], stmt: ir.Stmt
    ) -> list[ir.Stmt]:
        """Sets the cells all at once, as one's new value may read another's old one."""
        lets: list[ir.Stmt] = []
        stores: list[ir.Stmt] = []
        ops, updates, moves, location = [], [], dict[ir.Tensor, ir.Tensor](), stmt.location
        for cell, value in zip(cells, values, strict=True):
            if isinstance(value, ir.Expr):
                if isinstance(value, ir.Var) and self._cells.get(value) is cell:
                    continue
                if ir.tensors_in(value := self._in_cells(value)):
                    lets.append(
                        ir.Let(named := ir.Var("next", value.dtype), value, location=location)
                    )
                    value = named
                stores.append(ir.Store(cell[()], value, location=location))
            elif value is not None and (source := self._memory.get(value, value)) is not cell:
                if cell in self._memory:
                    updates.append((cell, source))
                elif source.is_sparse:
                    moves[cell] = source
                else:  # the source may be another cell, which is written in place
                    moves[cell] = ir.Tensor("copy", source.dtype, source.shape)
                    ops.append(copy(source, moves[cell], location))
        copies = [run_of(ops, updates, self._func.strict_fp)] if ops or updates else []
        host = ir.Host(rebind, tuple(moves.values()), tuple(moves), location=location)
        return [*lets, *copies, *stores, *[host] * bool(moves)]

    def _in_memory(self, stmt: ir.Stmt) -> ir.Body:
        """The statement itself, but not its bodies, with each value in its cell."""
        memory = self._memory
        match stmt:
            case ir.Nested(ir.Func(results=results, body=ir.Region(ops, updates))):
                # What is made for a cell gets another name, as the run may still read the cell.
                made = {each: replace(each) for each in results if each in memory}
                names = memory | made
                moves = [(param, names.get(value, value)) for param, value in updates]
                moves += [(memory[each], new) for each, new in made.items()]
                ops = tuple(with_tensors(op, names) for op in ops)
                return (run_of(ops, [m for m in moves if m[0] is not m[1]], self._func.strict_fp),)
            case ir.Nested(func):
                params = dict.fromkeys(
                    self._cells.get(p, p) if p in memory else p for p in func.params
                )
                body = ir.map_exprs(func.loops, self._in_cells)
                return (replace(stmt, func=replace(func, params=tuple(params), body=body)),)
            case ir.Host(arguments=arguments):
                given = (
                    self._in_cells(a) if isinstance(a, ir.Expr) else memory.get(a, a)
                    for a in arguments
                )
                return (replace(stmt, arguments=tuple(given)),)
        return (ir.map_own_exprs(stmt, self._in_cells),)
