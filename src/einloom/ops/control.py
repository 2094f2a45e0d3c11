"""Loops, branches and calls that pass values on: scalars, and dense or sparse tensors.

A body is a function from items to items. It is called once more whenever a size turns out to vary.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from einloom import ir
from einloom.ir.control import operands
from einloom.ir.scopes import defined_by, returns
from einloom.ops.runs import RunBuilder, unknown_size
from einloom.ops.values import Shape, Value

Item = ir.Expr | Value
_T = TypeVar("_T", bound=Item)
Axes = set[tuple[int, int]]  # each is the number of an item, and an axis of it


def repeat(
    builder: RunBuilder,
    var: ir.Var,
    domain: ir.Range,
    starts: Sequence[_T],
    step: Callable[[Sequence[_T]], Sequence[_T]],
) -> list[_T]:
    """The items after a `step` for each value of `var`."""
    first, varying = _operands(builder, starts), Axes()
    while True:
        during = _bindings(starts, varying)
        with builder.scope(builder.bounds.bind(var, domain.start, domain.stop)) as body:
            builder.add(ir.Yield(nexts := _operands(builder, step(_items(during)))))
        if not _widen(varying, during, nexts):
            break
    results = _bindings(starts, varying)
    carried, sizes = tuple(map(ir.Carried, during, first)), _sizes(varying, during, results)
    builder.add(ir.Loop((var, domain), carried, tuple(body), results, sizes))
    return _items(results)


def repeat_while(
    builder: RunBuilder,
    starts: Sequence[_T],
    test: Callable[[Sequence[_T]], tuple[ir.Expr, Sequence[_T]]],
    step: Callable[[Sequence[_T]], Sequence[_T]],
) -> list[_T]:
    """`test` gives a condition, and the items for `step` or, once it fails, for the caller."""
    first, varying = _operands(builder, starts), Axes()
    while True:
        during = _bindings(starts, varying)
        with builder.scope() as body:
            condition, passed = test(_items(during))
            _leave_if(builder, ir.prim("not", condition), ir.Exit, passed)
            builder.add(ir.Yield(nexts := _operands(builder, step(passed))))
        if not _widen(varying, during, nexts):
            break
    results = _bindings(passed, new := _new_axes(passed, starts))
    sizes = _sizes(varying, during) + _sizes(new, results)
    builder.add(ir.Loop(None, tuple(map(ir.Carried, during, first)), tuple(body), results, sizes))
    return _items(results)


def choose(
    builder: RunBuilder,
    condition: ir.Expr,
    then: Callable[[], Sequence[_T]],
    otherwise: Callable[[], Sequence[_T]],
) -> list[_T]:
    with builder.scope(builder.bounds.assume(condition), is_branch=True) as first:
        builder.add(ir.Yield(ones := _operands(builder, items := then())))
    with builder.scope(is_branch=True) as second:
        builder.add(ir.Yield(others := _operands(builder, otherwise())))
    _widen(varying := Axes(), ones, others)
    results = _bindings(items, varying)
    builder.add(ir.Cond(condition, tuple(first), tuple(second), results, _sizes(varying, results)))
    return _items(results)


def call(builder: RunBuilder, name: str, function: Callable[[], Sequence[_T]]) -> list[_T]:
    """What `function` gives, unless a `return_if` in it holds first.

    No op fuses across a call's edge, so a function that can't return early is better inlined.
    """
    with builder.scope(is_branch=True) as stmts:
        builder.add(ir.Yield(last := _operands(builder, items := function())))
    body = tuple(stmts)
    inner = {name for stmt in ir.statements(body) for name in defined_by(stmt)}
    varying = {axis for axis, size in _extents(last).items() if size.variables & inner}
    for early in returns(body):
        _widen(varying, last, operands(early))
    results = _bindings(items, varying)
    builder.add(ir.Call(name, body, results, _sizes(varying, results)))
    return _items(results)


def return_if(builder: RunBuilder, condition: ir.Expr, items: Sequence[Item]) -> None:
    """Ends the innermost `call`, from any depth of loops and branches."""
    _leave_if(builder, condition, ir.Return, items)


def _leave_if(
    builder: RunBuilder, condition: ir.Expr, how: type[ir.Yield], items: Sequence[Item]
) -> None:
    with builder.scope(is_branch=True) as leaving:
        builder.add(how(_operands(builder, items)))
    builder.add(ir.Cond(condition, tuple(leaving), (ir.Yield(()),), ()))


def _operands(builder: RunBuilder, items: Sequence[Item]) -> tuple[ir.Operand, ...]:
    return tuple(item if isinstance(item, ir.Expr) else builder.tensor_of(item) for item in items)


def _items(bindings: Sequence[ir.Binding]) -> list[Any]:
    return [each if isinstance(each, ir.Var) else Value.of(each) for each in bindings]


def _bindings(like: Sequence[Item], varying: Axes) -> tuple[ir.Binding, ...]:
    """New names for such items, with new sizes along the axes that vary."""

    def binding(number: int, item: Item) -> ir.Binding:
        if isinstance(item, ir.Expr):
            return ir.Var("carried", item.dtype)
        axes = enumerate(item.shape)
        shape = tuple(unknown_size("n") if (number, axis) in varying else n for axis, n in axes)
        return ir.Tensor("carried", item.dtype, shape, item.format)

    return tuple(binding(*each) for each in enumerate(like))


def _extents(items: Iterable[Item | ir.Tensor]) -> dict[tuple[int, int], ir.Expr]:
    shapes: list[Shape] = [() if isinstance(item, ir.Expr) else item.shape for item in items]
    return {(n, axis): size for n, shape in enumerate(shapes) for axis, size in enumerate(shape)}


def _widen(varying: Axes, ones: Sequence[ir.Operand], others: Sequence[ir.Operand]) -> bool:
    """Adds the axes on which the two disagree, and tells whether any was new."""
    new = {axis for axis, _ in _extents(ones).items() - _extents(others).items()} - varying
    varying |= new
    return bool(new)


def _sizes(varying: Axes, *groups: Sequence[ir.Binding]) -> tuple[ir.Var, ...]:
    sizes = (_extents(group)[axis] for group in groups for axis in sorted(varying))
    return tuple(size for size in sizes if isinstance(size, ir.Var))


def _new_axes(items: Sequence[Item], starts: Sequence[Item]) -> Axes:
    """The axes whose sizes may be known only inside a loop."""
    known = ir.variables_in(*_extents(starts).values())
    return {axis for axis, size in _extents(items).items() if not size.variables <= known}
