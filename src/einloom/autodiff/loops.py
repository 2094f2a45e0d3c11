"""Runs the steps of a loop in reverse, each with the state that it began with.

The states are computed again from checkpoints, so n steps keep about 2√n of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from einloom import ir
from einloom.autodiff.activity import exits
from einloom.autodiff.chain_rule import NoRule
from einloom.autodiff.cotangents import shape_of, value_of
from einloom.autodiff.steps import Step, passed_on, replay
from einloom.ir.scopes import Name
from einloom.ops.runs import TYPICAL_SIZE, RunBuilder
from einloom.ops.values import ONE, ZERO, Unspecified, Value

State = list[Value]
Trip = Callable[[ir.Expr, State], State]

SPARE_BYTES = 1 << 24  # states that fit in this many are all kept, which saves a forward pass


def binding_for(value: Value) -> ir.Binding:
    if not value.shape:
        return ir.Var("carried", value.dtype)
    return ir.Tensor("carried", value.dtype, value.shape, value.format)


def operand_of(builder: RunBuilder, value: Value) -> ir.Operand | None:
    if isinstance(value.at, Unspecified):
        return None
    return builder.tensor_of(value) if value.shape else value.at(())


def _repeat(builder: RunBuilder, count: ir.Expr, state: State, trip: Trip) -> State:
    starts = [operand_of(builder, value) for value in state]
    var, during = ir.Var("trip"), [binding_for(value) for value in state]
    with builder.scope() as body:
        ends = trip(var, [value_of(name) for name in during])
        builder.add(ir.Yield(tuple(operand_of(builder, value) for value in ends)))
    carried, results = tuple(map(ir.Carried, during, starts)), tuple(map(binding_for, state))
    builder.add(ir.Loop((var, ir.Range.below(count)), carried, tuple(body), results))
    return [value_of(name) for name in results]


class Reversal:
    def __init__(self, builder: RunBuilder, loop: ir.Loop) -> None:
        self._builder, self._loop = builder, loop
        self._during = [each.during for each in loop.carried]
        if loop.sizes or any(value_of(name).format for name in self._during):
            raise NoRule("a loop that carries a sparse array, or one whose shape changes")
        self._body, self._leaves = _without_exit(loop)
        self._start = self._values([each.start for each in loop.carried])

    def step(self, number: ir.Expr, state: State) -> tuple[list[Name], list[Step]]:
        """Builds one step again. Gives the names of its state, and what it does with them."""
        given: dict[Name, Name] = {}
        counter = self._loop.counter
        counted = [(counter[0], Value.filled(counter[1].start + number))] if counter else []
        for name, value in (*zip(self._during, state, strict=True), *counted):
            if isinstance(name, ir.Tensor):
                given[name] = self._builder.tensor_of(value)
            else:
                given[name] = var = replace(name)
                self._builder.add(ir.Let(var, value.at(())))
        return [given[name] for name in self._during], replay(self._builder, self._body, given)

    def backwards(self, sums: State, trip: Callable[[ir.Expr, State, State], State]) -> State:
        """`trip` takes a step's number, its state and `sums`, and gives the next `sums`."""
        builder, count = self._builder, self._count()
        length = self._stretch(count)
        stretches = self._size(ir.ceildiv(count, length))

        def on_to_next(stretch: ir.Expr, state: State) -> State:
            steps = ir.select(ir.less(stretch + 1, stretches), length, ZERO)
            first, steps = stretch * length, builder.let("steps", steps)
            return _repeat(builder, steps, state, lambda n, now: self._advance(first + n, now))

        def back_through(passed: ir.Expr, sums: State) -> State:
            stretch = stretches - 1 - passed
            first = stretch * length
            steps = builder.let("steps", ir.minimum(length, count - first))
            start = _row(checkpoints, stretch)
            states = self._kept(length, steps, start, lambda n, now: self._advance(first + n, now))

            def back(done: ir.Expr, sums: State) -> State:
                return trip(first + steps - 1 - done, _row(states, steps - 1 - done), sums)

            return _repeat(builder, steps, sums, back)

        checkpoints = self._kept(stretches, stretches, self._start, on_to_next)
        return _repeat(builder, stretches, sums, back_through)

    def _values(self, operands: Sequence[ir.Operand | None]) -> State:
        pairs = zip(operands, self._during, strict=True)
        return [value_of(x) if x else Value.zeros(n.dtype, shape_of(n)) for x, n in pairs]

    def _advance(self, number: ir.Expr, state: State) -> State:
        return self._values(passed_on(self.step(number, state)[1])[:-1])

    def _count(self) -> ir.Expr:
        """How many steps were taken. A loop that may leave early is run again to tell."""
        builder, counter = self._builder, self._loop.counter
        if counter and self._leaves is ir.FALSE:
            return self._size(ir.maximum(counter[1].extent, 0))
        state = [*self._start, Value.filled(ZERO)]
        starts, during = [operand_of(builder, x) for x in state], [*map(binding_for, state)]
        *now, count = map(value_of, during)
        with builder.scope() as body:
            *ends, leaves = passed_on(self.step(count.at(()), now)[1])
            assert isinstance(leaves, ir.Expr)
            values = (*[operand_of(builder, x) for x in self._values(ends)], count.at(()) + 1)
            builder.add(ir.Cond(leaves, (ir.Exit(values),), (ir.Yield(()),), ()))
            builder.add(ir.Yield(values))
        carried, results = tuple(map(ir.Carried, during, starts)), tuple(map(binding_for, state))
        builder.add(ir.Loop(counter and (ir.Var("trip"), counter[1]), carried, (*body,), results))
        return self._size(value_of(results[-1]).at(()))

    def _size(self, count: ir.Expr) -> ir.Expr:
        if isinstance(count, ir.Const):
            return count
        self._builder.add(ir.Let(size := ir.Var("steps", low=0, hint=TYPICAL_SIZE), count))
        return size

    def _stretch(self, count: ir.Expr) -> ir.Expr:
        """The number of steps from one checkpoint to the next."""
        size = ir.total(ir.product(x.shape) * x.dtype.numpy.itemsize for x in self._start)
        root = ir.cast(ir.prim("sqrt", ir.cast(count, ir.FLOAT64)), ir.INDEX)
        most = ir.maximum(root, ir.index.floordiv(SPARE_BYTES, size + 1))
        return self._size(ir.maximum(ir.minimum(most, count), ONE))

    def _kept(self, room: ir.Expr, count: ir.Expr, start: State, trip: Trip) -> State:
        """The state before each of so many trips, as the rows of arrays."""
        empty = [Value(x.dtype, (room, *x.shape), Unspecified(x.dtype)) for x in start]

        def keeping(number: ir.Expr, both: State) -> State:
            tables, state = both[: len(start)], both[len(start) :]
            kept = [
                self._builder.overwrite(table, lambda at: (number, *at), value, "checkpoint")
                for table, value in zip(tables, state, strict=True)
            ]
            return [*kept, *trip(number, state)]

        return _repeat(self._builder, count, [*empty, *start], keeping)[: len(start)]


def _row(tables: State, number: ir.Expr) -> State:
    return [table.view(table.shape[1:], lambda at: (number, *at)) for table in tables]


def _without_exit(loop: ir.Loop) -> tuple[ir.Body, ir.Expr]:
    """A body that yields the next state and then whether the loop is over, and that condition."""
    *body, end = loop.body
    assert isinstance(end, ir.Yield)
    leaves: ir.Expr = ir.TRUE if isinstance(end, ir.Exit) else ir.FALSE
    match body[-1:]:
        case [ir.Cond(condition, (ir.Exit(values),), (ir.Yield(()),))] if values == end.values:
            leaves = ir.any_of([leaves, condition])
            body.pop()
    if exits(tuple(body)) or len(end.values) != len(loop.carried):
        raise NoRule("a loop that is left in the middle of a step")
    return (*body, ir.Yield((*end.values, leaves))), leaves
