"""Gives memory to the values that control flow passes on, which makes plain statements of it.

A value lives in a cell. A scalar's cell, and that of a dense tensor which keeps its shape, is
memory that compiled code updates in place. Any other tensor is rebound by the host.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir.regions import inputs, with_tensors
from einloom.ir.scopes import Name, own_names, pruned, returns, run_of
from einloom.plan.host_steps import rebind
from einloom.plan.program import copy

_Cells = Sequence[ir.Tensor]


def lower_control(func: ir.Func) -> ir.Func:
    body = () if isinstance(func.body, ir.Region) else func.body
    if not any(isinstance(stmt, ir.Control) for stmt in ir.statements(body)):
        return func
    homes = {each.home for stmt in body if isinstance(stmt, ir.Loop) for each in stmt.carried}
    owned = {target.tensor for target in ir.targets(body[-1]) if target.tensor in homes}
    lowering = _Lowering(func)
    lowered = lowering.body(body, owned, (), ())
    results = tuple(lowering.memory.get(result, result) for result in func.results)
    return replace(func, results=results, body=pruned(lowered, results))


def _reads(root: ir.Stmt) -> Iterator[Name]:
    for stmt in ir.statements((root,)):
        if isinstance(stmt, ir.Nested) and isinstance(region := stmt.func.body, ir.Region):
            yield from (tensor for op in region.ops for tensor in inputs(op))
            yield from dict(region.updates).values()
        else:
            yield from own_names(stmt)


def _last_run(lowered: Sequence[ir.Stmt]) -> ir.Region | None:
    match lowered:
        case [*_, ir.Nested(ir.Func(body=ir.Region() as run))]:
            return run
    return None


class _Lowering:
    def __init__(self, func: ir.Func) -> None:
        self._func = func
        self.memory: dict[ir.Tensor, ir.Tensor] = {}  # for each value that is in another's cell
        self._rebound: set[ir.Tensor] = set()
        self._calls: list[_Cells] = []  # of each around: its results' cells, then "has returned"

    def body(self, body: ir.Body, owned: set[ir.Tensor], ends: _Cells, exits: _Cells) -> ir.Body:
        """A Yield sets the cells `ends`, and an Exit `exits`.

        The `owned` values are in cells that nothing outside the body expects to find unchanged.
        """
        last_read = {name: place for place, stmt in enumerate(body) for name in _reads(stmt)}
        lowered: list[ir.Stmt] = []
        for place, stmt in enumerate(body):
            match stmt:
                case ir.Loop():
                    spent = {each for each in owned if last_read.get(each, place) <= place}
                    spent -= {*_reads(replace(stmt, carried=())), *self._func.results}
                    owned -= self._loop(lowered, stmt, spent)
                    owned |= self._in_place(stmt.results if stmt.counter else ())
                case ir.Cond():
                    self._cond(lowered, stmt, exits)
                case ir.Call():
                    self._call(lowered, stmt)
                case ir.Return(values):
                    self._assign(lowered, self._calls[-1], (*values, ir.TRUE), stmt.location)
                    lowered.append(ir.Break())
                case ir.Exit(values):
                    self._assign(lowered, exits, values, stmt.location)
                    lowered.append(ir.Break())
                case ir.Yield(values):
                    self._assign(lowered, ends, values, stmt.location)
                case _:
                    lowered += ir.transform((stmt,), self._in_memory)
        return tuple(lowered)

    def _loop(self, lowered: list[ir.Stmt], loop: ir.Loop, spent: set[ir.Tensor]) -> set[ir.Tensor]:
        """Carries on in the cells of `spent` values, and tells which it took.

        That is what spares an inner loop two copies for each outer trip.
        """
        taken: set[ir.Tensor] = set()
        during = [each.during for each in loop.carried]
        cells = self._cells(during, loop.sizes)
        for number, each in enumerate(loop.carried):
            home, cell = each.home or each.start, cells[number]
            if cell in self._rebound:
                continue
            if isinstance(home, ir.Tensor) and home in spent - taken:
                cells[number] = self.memory.get(home, home)
                taken.add(home)
            else:  # ahead of the run that will fill it
                lowered.insert(len(lowered) - bool(_last_run(lowered)), ir.Alloc(cell))
        exits = cells if loop.counter else self._cells(loop.results, loop.sizes)
        self._assign(lowered, cells, [each.start for each in loop.carried], loop.location)
        body = self._load(during, cells, loop.location)
        body += self.body(loop.body, self._in_place(during), cells, exits)
        if loop.counter:
            lowered += self._in_memory(ir.For(*loop.counter, body, location=loop.location))
        else:
            lowered += [*self._allocations(exits), ir.While(ir.TRUE, body, location=loop.location)]
        if any(returns(loop.body)):
            lowered.append(ir.IfElse(self._calls[-1][-1][()], (ir.Break(),)))
        lowered += self._load(loop.results, exits, loop.location)
        return taken

    def _cond(self, lowered: list[ir.Stmt], cond: ir.Cond, exits: _Cells) -> None:
        cells = self._cells(cond.results, cond.sizes)
        then, otherwise = (self.body(side, set(), cells, exits) for side in ir.bodies(cond))
        condition = ir.tensor_replacer(self.memory)(cond.condition)
        lowered += self._allocations(cells)
        lowered.append(ir.IfElse(condition, then, otherwise, location=cond.location))
        lowered += self._load(cond.results, cells, cond.location)

    def _call(self, lowered: list[ir.Stmt], call: ir.Call) -> None:
        """The body becomes a loop of one trip, which a Return breaks out of."""
        cells, returned = self._cells(call.results, call.sizes), ir.Tensor("returned", ir.BOOL, ())
        self._calls.append([*cells, returned])
        body = (*self.body(call.body, set(), cells, ()), ir.Break())
        lowered += [*self._allocations(self._calls.pop()), ir.Store(returned[()], ir.FALSE)]
        lowered.append(ir.While(ir.TRUE, body, location=call.location))
        lowered += self._load(call.results, cells, call.location)

    def _cells(self, bindings: Sequence[ir.Binding], sizes: Sequence[ir.Var]) -> list[ir.Tensor]:
        cells = [
            b if isinstance(b, ir.Tensor) else ir.Tensor(b.name, b.dtype, ()) for b in bindings
        ]
        self._rebound.update(c for c in cells if c.is_sparse or not {*sizes}.isdisjoint(c.shape))
        return cells

    def _in_place(self, bindings: Sequence[ir.Binding]) -> set[ir.Tensor]:
        tensors = {each for each in bindings if isinstance(each, ir.Tensor)}
        return {each for each in tensors if each not in self._rebound}

    def _allocations(self, cells: _Cells) -> list[ir.Stmt]:
        return [ir.Alloc(cell) for cell in cells if cell not in self._rebound]

    def _load(
        self, names: Sequence[ir.Binding], cells: _Cells, location: ir.Location | None
    ) -> ir.Body:
        """Gives these names to what the cells hold."""
        stmts: list[ir.Stmt] = []
        for name, cell in zip(names, cells, strict=True):
            if isinstance(name, ir.Var):
                stmts.append(ir.Let(name, cell[()], location=location))
            elif cell not in self._rebound:
                self.memory[name] = cell
            elif name is not cell:
                self._rebound.add(name)
                stmts.append(ir.Host(rebind, (cell,), (name,), location=location))
        return tuple(stmts)

    def _assign(
        self,
        lowered: list[ir.Stmt],
        cells: _Cells,
        values: Sequence[ir.Operand | None],
        location: ir.Location | None,
    ) -> None:
        """Sets the cells all at once, as one's new value may read another's old one.

        That joins the run just before, whose plan can then compute the values in their cells.
        """
        run, in_memory = _last_run(lowered), ir.tensor_replacer(self.memory)
        ops, updates = ([*run.ops], [*run.updates]) if run else ([], [])
        if run:
            lowered.pop()
        stores: list[ir.Stmt] = []
        moves: dict[ir.Tensor, ir.Tensor] = {}
        for cell, value in zip(cells, values, strict=True):
            if isinstance(value, ir.Expr):
                value = in_memory(value)
                if run and ir.tensors_in(value):
                    held = replace(cell, name="next")
                    ops.append(ir.Generic("next", (), (value,), (ir.Output(held, ()),)))
                    value = held[()]
                elif not isinstance(value, ir.Const | ir.Var):
                    named = ir.Var("next", value.dtype)
                    lowered.append(ir.Let(named, value, location=location))
                    value = named
                stores.append(ir.Store(cell[()], value, location=location))
            elif value is not None and (source := self.memory.get(value, value)) is not cell:
                if cell not in self._rebound:
                    updates.append((cell, source))
                elif source.is_sparse:
                    moves[cell] = source
                else:  # the source may be another cell, which is written in place
                    moves[cell] = ir.Tensor("copy", source.dtype, source.shape)
                    ops.append(copy(source, moves[cell], location))
        if ops or updates:
            lowered.append(run_of(ops, updates, self._func.strict_fp))
        lowered += stores
        if moves:
            lowered.append(ir.Host(rebind, tuple(moves.values()), tuple(moves), location=location))

    def _in_memory(self, stmt: ir.Stmt) -> ir.Body:
        """The statement itself, but not its bodies, with each value read from its cell."""
        memory = self.memory
        match stmt:
            case ir.Nested(ir.Func(body=ir.Region(ops, updates))):
                moves = [(param, memory.get(value, value)) for param, value in updates]
                ops = tuple(with_tensors(op, memory) for op in ops)
                return (run_of(ops, [m for m in moves if m[0] is not m[1]], self._func.strict_fp),)
            case ir.Nested(func):
                params = (memory.get(p, p) if isinstance(p, ir.Tensor) else p for p in func.params)
                body = ir.map_exprs(func.loops, ir.tensor_replacer(memory))
                func = replace(func, params=tuple(dict.fromkeys(params)), body=body)
                return (replace(stmt, func=func),)
            case ir.Host(arguments=arguments):
                change = ir.tensor_replacer(memory)
                given = (
                    change(a) if isinstance(a, ir.Expr) else memory.get(a, a) for a in arguments
                )
                return (replace(stmt, arguments=tuple(given)),)
        return (ir.map_own_exprs(stmt, ir.tensor_replacer(memory)),)
