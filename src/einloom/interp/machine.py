"""Running structured ops and statements, one point at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product, repeat
from typing import Any

from einloom.calling.externs import invoke
from einloom.interp.buffers import Dense, Point, Sparse
from einloom.interp.evaluation import Moment
from einloom.interp.threads import Threads, Watched
from einloom.ir import (
    THREADS,
    Alloc,
    Binding,
    Block,
    Body,
    BoundsError,
    Break,
    Call,
    Check,
    Cond,
    Exit,
    Expr,
    For,
    Generic,
    IfElse,
    Invoke,
    Let,
    Load,
    Loop,
    MatchedCall,
    Merge,
    Nested,
    Operand,
    Output,
    Prefetch,
    Range,
    Reduce,
    Reducer,
    Region,
    Return,
    Stmt,
    Store,
    Tensor,
    Var,
    View,
    While,
    Yield,
)

# Loops run in order, but work that is divided by THREADS is divided unevenly, as it may be.
_PRETENDED_THREADS = 3


class _LeaveLoop(Exception):
    pass


class _Exited(Exception):
    """Its arguments are the results of the innermost Loop."""


class _Returned(Exception):
    """Its arguments are the results of the innermost Call."""


class Machine:
    """The variables and tensors of one call."""

    def __init__(self) -> None:
        self.values: dict[Var, Any] = {THREADS: _PRETENDED_THREADS}
        self.buffers: dict[Tensor, Dense | Sparse] = {}
        self._threads: Threads | None = None

    def now(self) -> Moment:
        return Moment(self.values, self.buffers)

    def allocate(self, tensor: Tensor) -> Dense | Sparse:
        shape = self.now().point(tensor.shape)
        if min(shape, default=0) < 0:
            raise BoundsError(f"{tensor.name} would have the shape {shape}")
        if tensor.is_sparse:
            self.buffers[tensor] = Sparse(tensor, shape, self.buffers)
        else:
            new = Dense(tensor, shape, self.now().point(tensor.steps))
            self.buffers[tensor] = Watched(new, self._threads, True) if self._threads else new
        return self.buffers[tensor]

    def run_region(self, region: Region) -> None:
        for op in region.ops:
            self.run_op(op)
        values = [value for _, value in region.updates]
        for number, value in enumerate(values):
            if any(value is param for param, _ in region.updates):  # it is about to change
                values[number] = replace(value, strides=None)
                self.copy(value, self.allocate(values[number]))
        for (param, _), value in zip(region.updates, values, strict=True):
            self.copy(value, self.buffers[param])

    def run_op(self, op: Generic) -> None:
        for number, out in enumerate(op.outs):
            self._initialise(out, op.reducer.identity[number].value if op.reducer else 0)
        targets = tuple(Load(out.tensor, out.at) for out in op.outs)
        variables = [axis.var for axis in op.axes]
        for point in product(*[range(self.now().index(axis.extent)) for axis in op.axes]):
            self.values.update(zip(variables, point, strict=True))
            now = self.now()
            if not now.value(op.where):
                continue
            reducer = op.reducer
            for along in [axis.var for axis in op.axes if axis.kind == "scan"]:
                if self.values[along] == 0:
                    reducer = None
                else:
                    before = Moment({**self.values, along: self.values[along] - 1}, self.buffers)
                    self._write(now, targets, None, list(map(before.value, targets)))
            values = op.values if reducer else op.values[: len(targets)]
            self._write(now, targets, reducer, [now.value(value) for value in values])

    def _initialise(self, out: Output, default: Any) -> None:
        buffer = self.allocate(out.tensor)
        if isinstance(buffer, Sparse):
            buffer.entries = dict.fromkeys(buffer.points(), default)  # none without a pattern
        elif isinstance(out.init, Tensor):
            self.copy(out.init, buffer)
        else:
            buffer.array[...] = default if out.init is None else self.now().value(out.init)

    def copy(self, source: Tensor, target: Dense | Sparse) -> None:
        """Sets each element of `target`, or each entry that either of two sparse tensors has."""
        origin = self.buffers[source]
        if isinstance(target, Dense):
            points = list(product(*map(range, target.array.shape)))
        else:
            points = [*target.entries, *(origin.entries if isinstance(origin, Sparse) else ())]
        for at in points:
            target.store(at, origin.load(at))

    def _write(
        self, now: Moment, targets: tuple[Load, ...], reducer: Reducer | None, values: list[Any]
    ) -> None:
        places = [(self.buffers[target.tensor], now.point(target.indices)) for target in targets]
        if self._threads:
            self._threads.reducer = reducer
        if reducer is not None:
            values = _fold(reducer, places, values)
        for (buffer, at), value in zip(places, values, strict=True):
            buffer.store(at, value)
        if self._threads:
            self._threads.reducer = None

    def run(self, body: Body) -> None:
        for stmt in body:
            self._step(stmt, self.now())

    def _step(self, stmt: Stmt, now: Moment) -> None:
        match stmt:
            case Store(target, value):
                self._write(now, (target,), None, [now.value(value)])
            case Reduce(targets, reducer, values):
                self._write(now, targets, reducer, [now.value(value) for value in values])
            case Block():
                self._run_block(stmt, now)
            case For() if self._threads:
                self._threads.fill(stmt, self.values, self.buffers, partial(self._run_loop, stmt))
            case For(kind="thread"):
                self._run_kernel(stmt)
            case For():
                self._run_loop(stmt)
            case Loop():
                self._bind(stmt.results, self._results_of(stmt), stmt.sizes)
            case Cond(condition, then, otherwise, results, sizes):
                chosen = then if now.value(condition) else otherwise
                self._bind(results, self._yielded(chosen), sizes)
            case Call(_, body, results, sizes):
                try:
                    self._bind(results, self._yielded(body), sizes)
                except _Returned as leaving:
                    self._bind(results, leaving.args, sizes)
            case While(condition, body):
                self._repeat(iter(lambda: bool(self.now().value(condition)), False), body)
            case Break():
                raise _LeaveLoop
            case IfElse(condition, then, otherwise):
                self.run(then if now.value(condition) else otherwise)
            case Let(var, value):
                self.values[var] = now.value(value)
            case Alloc(tensor):
                self.allocate(tensor)
            case View(tensor, base):
                memory = self.buffers[base]
                assert isinstance(memory, Dense)
                shape, steps = now.point(tensor.shape), now.point(tensor.steps)
                self.buffers[tensor] = Dense(tensor, shape, steps, memory)
            case Check(condition, failure):
                if not now.value(condition):
                    raise failure.exception()
            case MatchedCall():
                self.run(stmt.meaning)
            case Invoke():
                self._invoke(stmt, now)
            case Nested(func) if isinstance(func.body, Region):
                self.run_region(func.body)
            case Nested(func):
                for result in func.results:
                    self.allocate(result)
                self.run(func.loops)
            case Prefetch():
                pass
            case _:
                raise TypeError(f"can't run a {type(stmt).__name__}")

    def _run_kernel(self, loop: For) -> None:
        self._threads = threads = Threads(loop)
        plain = {t: x for t in threads.written if isinstance(x := self.buffers.get(t), Dense)}
        self.buffers.update({t: Watched(buffer, threads, False) for t, buffer in plain.items()})
        self._run_loop(loop)
        self.buffers.update(plain)
        self._threads = None

    def _run_loop(self, loop: For) -> None:
        turns = self._iterations(loop.var, loop.domain)
        if loop.kind != "thread" or not self._threads:
            self._repeat(turns, loop.body)
            return
        outer = self._threads.turns
        for _ in turns:
            self._threads.take_turn(outer, turns, loop, self.values[loop.var])
            self.run(loop.body)
        self._threads.turns = outer

    def _results_of(self, loop: Loop) -> Sequence[Any]:
        carried = [self._passed(each.start) for each in loop.carried]
        try:
            for _ in self._iterations(*loop.counter) if loop.counter else repeat(None):
                self._bind([each.during for each in loop.carried], carried, loop.sizes)
                carried = self._yielded(loop.body)
        except _Exited as leaving:
            return leaving.args
        return carried

    def _yielded(self, body: Body) -> list[Any]:
        self.run(body[:-1])
        end = body[-1]
        assert isinstance(end, Yield)
        values = list(map(self._passed, end.values))
        if isinstance(end, Exit):
            raise _Exited(*values)
        if isinstance(end, Return):
            raise _Returned(*values)
        return values

    def _passed(self, operand: Operand | None) -> Any:
        """Values never change, so a tensor's buffer can be shared."""
        if isinstance(operand, Tensor):
            return self.buffers[operand]
        return operand and self.now().value(operand)

    def _bind(self, names: Sequence[Binding], values: Sequence[Any], sizes: Sequence[Var]) -> None:
        for name, value in zip(names, values, strict=True):
            if isinstance(name, Var):
                self.values[name] = name.dtype.numpy.type(0) if value is None else value
            elif value is None:
                self.allocate(name)
            else:
                self.buffers[name] = value
                shape = value.array.shape if isinstance(value, Dense) else value.shape
                extents = dict(zip(name.shape, shape, strict=True))
                self.values.update({size: extents[size] for size in sizes if size in extents})

    def _invoke(self, call: Invoke, now: Moment) -> None:
        def address(element: Expr) -> int:
            assert isinstance(element, Load)
            buffer = self.buffers[element.tensor]
            assert isinstance(buffer, Dense)
            steps = zip(now.point(element.indices), buffer.array.strides, strict=True)
            return buffer.array.ctypes.data + sum(index * stride for index, stride in steps)

        passed = zip(call.arguments, call.accesses, strict=True)
        returned = invoke(call, [address(x) if access else now.value(x) for x, access in passed])
        if call.result:
            self._write(now, (call.result,), None, [returned])

    def _run_block(self, block: Block, now: Moment) -> None:
        assert not block.init, "inits are made explicit first"
        if not now.value(block.where):
            return
        point, extents = now.point(block.bindings), now.point(axis.extent for axis in block.axes)
        for axis, value, extent in zip(block.axes, point, extents, strict=True):
            if not 0 <= value < extent:
                raise BoundsError(
                    f"block {block.name!r} runs at {axis.var.name} = {value}, of {extent}"
                )
            self.values[axis.var] = value
        self.run(block.body)

    def _iterations(self, var: Var, domain: Range | Merge) -> Iterator[None]:
        """Sets a loop's variable to each of its values in turn."""
        start = self.now().index(domain.start) if isinstance(domain, Range) else 0
        for value in range(start, self.now().index(domain.stop)):
            self.values[var] = value
            if not isinstance(domain, Merge) or self.now().value(domain.support):
                yield

    def _repeat(self, iterations: Iterator[object], body: Body) -> None:
        with suppress(_LeaveLoop):
            for _ in iterations:
                self.run(body)


def _fold(
    reducer: Reducer, places: list[tuple[Dense | Sparse, Point]], items: list[Any]
) -> list[Any]:
    totals = [
        identity.value if isinstance(buffer, Sparse) and buffer.would_add(at) else buffer.load(at)
        for (buffer, at), identity in zip(places, reducer.identity, strict=True)
    ]
    bound = dict(zip(reducer.accumulators + reducer.items, totals + items, strict=True))
    return list(map(Moment(bound, {}).value, reducer.combine))
