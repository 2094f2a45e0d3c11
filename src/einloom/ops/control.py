"""Loops and branches that pass values on: scalars, and dense or sparse tensors.

A value lives in a cell. A scalar's cell, and that of a dense tensor which keeps its shape, is
memory that compiled code updates in place. Any other tensor is rebound by the host.
"""

from collections.abc import Callable, Collection, Sequence

from einloom import ir
from einloom.ops.finishing import rebind
from einloom.ops.programs import MutableBuffer, ProgramBuilder, unknown_size
from einloom.ops.values import Value

Item = ir.Expr | Value
Step = Callable[[Sequence[Item]], Sequence[Item]]
Axes = set[tuple[int, int]]  # each is the number of an item, and an axis of it


class _Cells:
    def __init__(self, builder: ProgramBuilder, like: Sequence[Item], varying: Axes) -> None:
        self._builder = builder
        self._is_scalar = [isinstance(item, ir.Expr) for item in like]
        self.tensors: list[ir.Tensor] = []
        self.rebound: set[int] = set()
        self.mismatched: Axes = set()
        for number, value in enumerate(map(_as_value, like)):
            shape = tuple(
                unknown_size("n") if (number, axis) in varying else size
                for axis, size in enumerate(value.shape)
            )
            self.tensors.append(ir.Tensor("carried", value.dtype, shape, value.format))
            if value.format or shape != value.shape:
                self.rebound.add(number)
        self._varying = varying

    def allocations(self) -> list[ir.Stmt]:
        return [ir.Alloc(t) for number, t in enumerate(self.tensors) if number not in self.rebound]

    def start(self, items: Sequence[Item], consumed: Collection[int]) -> None:
        """Sets the cells before a loop. A `consumed` item is a cell that may be taken over."""
        for number, item in enumerate(items):
            if isinstance(item, ir.Expr):
                self._builder.add(ir.Alloc(self.tensors[number]))
            elif number not in self.rebound:
                taken = item.tensor if number in consumed else None
                self.tensors[number] = taken or self._builder.materialise(item)
        self.assign(
            items, [n for n in range(len(items)) if self._is_scalar[n] or n in self.rebound]
        )

    def read(self) -> list[Item]:
        return [
            self._builder.let("carried", tensor[()]) if is_scalar else Value.of(tensor)
            for tensor, is_scalar in zip(self.tensors, self._is_scalar, strict=True)
        ]

    def assign(self, items: Sequence[Item], only: Sequence[int] | None = None) -> None:
        """Sets the cells all at once, as one's new value may read another's old one."""
        builder, stores, moves = self._builder, [], {}
        for number in range(len(items)) if only is None else only:
            item, tensor = items[number], self.tensors[number]
            if isinstance(item, ir.Expr):
                # Within a run it is one more op, so that the tensors' updates stay in that run.
                now = builder.materialise(_as_value(item))[()] if builder.ops else None
                stores.append(ir.Store(tensor[()], now or builder.let("next", item)))
                continue
            sizes = enumerate(zip(item.shape, tensor.shape, strict=True))
            self.mismatched |= {(number, a) for a, (x, y) in sizes if x is not y} - self._varying
            if number in self.rebound:
                # A dense tensor may be another cell, which is written in place.
                moves[tensor] = (builder.tensor_of if item.format else builder.materialise)(item)
        for number, item in enumerate(items if only is None else ()):
            if isinstance(item, Value) and number not in self.rebound:
                builder.write(MutableBuffer(item, self.tensors[number]), item)
        builder.end_run()
        for store in stores:
            builder.add(store)
        if moves:
            builder.host(rebind, list(moves.values()), list(moves))


def _as_value(item: Item) -> Value:
    return Value.filled(item) if isinstance(item, ir.Expr) else item


def _settle(builder: ProgramBuilder, attempt: Callable[[Axes], _Cells]) -> _Cells:
    """Takes shapes to be steady, and builds again if one turns out not to be."""
    varying: Axes = set()
    while True:
        with builder.scope() as stmts:
            cells = attempt(varying)
        if not cells.mismatched:
            builder.extend(stmts)
            return cells
        varying = varying | cells.mismatched


def repeat(
    builder: ProgramBuilder,
    var: ir.Var,
    domain: ir.Range,
    starts: Sequence[Item],
    step: Step,
    consumed: Collection[int] = (),
) -> list[Item]:
    def attempt(varying: Axes) -> _Cells:
        cells = _Cells(builder, starts, varying)
        cells.start(starts, consumed)
        with builder.scope(builder.bounds.bind(var, domain.start, domain.stop)) as body:
            cells.assign(step(cells.read()))
        builder.add(ir.For(var, domain, tuple(body)))
        return cells

    return _settle(builder, attempt).read()


def repeat_while(
    builder: ProgramBuilder,
    starts: Sequence[Item],
    test: Callable[[Sequence[Item]], tuple[ir.Expr, Sequence[Item]]],
    step: Step,
) -> list[Item]:
    """`test` gives a condition, and the items for `step` or, once it fails, for the caller."""
    final: list[_Cells] = []

    def attempt(varying: Axes) -> _Cells:
        cells = _Cells(builder, starts, varying)
        cells.start(starts, ())
        with builder.scope() as body:
            condition, passed = test(cells.read())
            final[:] = [_Cells(builder, passed, _new_axes(passed, starts))]
            with builder.scope() as leaving:
                final[0].assign(passed)
            builder.add(ir.IfElse(ir.prim("not", condition), (*leaving, ir.Break())))
            cells.assign(step(passed))
        builder.extend([*final[0].allocations(), ir.While(ir.TRUE, tuple(body))])
        return cells

    _settle(builder, attempt)
    return final[0].read()


def _new_axes(items: Sequence[Item], starts: Sequence[Item]) -> Axes:
    """The axes whose sizes may be known only inside a loop."""
    known = {var for start in starts for size in _as_value(start).shape for var in size.variables}
    return {
        (number, axis)
        for number, item in enumerate(items)
        for axis, size in enumerate(_as_value(item).shape)
        if not size.variables <= known
    }


def choose(
    builder: ProgramBuilder,
    condition: ir.Expr,
    then: Callable[[], Sequence[Item]],
    otherwise: Callable[[], Sequence[Item]],
) -> list[Item]:
    def attempt(varying: Axes) -> _Cells:
        with builder.scope(builder.bounds.assume(condition), is_branch=True) as first:
            items = then()
            cells = _Cells(builder, items, varying)
            cells.assign(items)
        with builder.scope(is_branch=True) as second:
            cells.assign(otherwise())
        builder.extend(cells.allocations())
        builder.add(ir.IfElse(condition, tuple(first), tuple(second)))
        return cells

    return _settle(builder, attempt).read()
