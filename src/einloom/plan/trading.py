"""A step that can't work in place is taken twice a trip, so that two buffers trade roles."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis import estimate
from einloom.ir.regions import expressions, with_exprs, with_tensors
from einloom.ir.scopes import Name, defined_by, is_procedure, pruned, run_of

_FEW_ELEMENTS = 256  # copying fewer costs less than compiling the step again


def with_traded_buffers(func: ir.Func) -> tuple[ir.Func, list[tuple[Name, Name]]]:
    """With the pairs of tensors that must then have memory of their own."""
    apart: list[tuple[Name, Name]] = []

    def visit(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Loop) or not _can_be_doubled(stmt):
            return (stmt,)
        during, shifted = [each.during for each in stmt.carried], _shifted(stmt)
        pairs = zip(during, _passed(stmt.body[-1], during), strict=True)
        moves = any(new in during and new is not old and _is_large(old) for old, new in pairs)
        if not (shifted or moves):
            return (stmt,)
        loop, halfway = _doubled(stmt)
        apart.extend(
            (a, b) for a in shifted for b in halfway if isinstance(b, ir.Tensor) and b not in during
        )
        return (loop,)

    return replace(func, body=pruned(ir.transform(func.loops, visit), func.results)), apart


def _ops(body: ir.Body) -> list[ir.Generic]:
    runs = [stmt.func.body for stmt in ir.find_all(body, ir.Nested)]
    return [op for run in runs if isinstance(run, ir.Region) for op in run.ops]


def _changing(loop: ir.Loop) -> set[Name]:
    return {name for stmt in ir.statements((loop,)) for name in defined_by(stmt)}


def _is_large(name: ir.Binding) -> bool:
    if isinstance(name, ir.Var) or name.is_sparse:
        return False
    return estimate(ir.product(name.shape)) >= _FEW_ELEMENTS


def _can_be_doubled(loop: ir.Loop) -> bool:
    if type(loop.body[-1]) is not ir.Yield or loop.sizes:
        return False
    sizes = [size for op in _ops(loop.body) for out in op.outs for size in out.tensor.shape]
    is_steady = _changing(loop).isdisjoint(ir.variables_in(*sizes))
    return is_steady and all(map(_can_be_copied, ir.statements(loop.body)))


def _shifted(loop: ir.Loop) -> list[ir.Tensor]:
    """What is carried, and most of which a map reads at other places than it writes."""
    large, changing = {c.during for c in loop.carried if _is_large(c.during)}, _changing(loop)

    def shifts(op: ir.Generic, load: ir.Load) -> bool:
        points = estimate(ir.product(axis.extent for axis in op.axes))
        is_most = points <= estimate(ir.product(load.tensor.shape)) < 2 * points
        is_elsewhere = load.indices != op.outs[0].at[-len(load.indices) :]
        return is_most and is_elsewhere and changing.isdisjoint(load.variables)

    maps = [op for op in _ops(loop.body) if not op.reducer]
    reads = [(op, load) for op in maps for load in ir.loads(*expressions(op))]
    return [load.tensor for op, load in reads if load.tensor in large and shifts(op, load)]


def _can_be_copied(stmt: ir.Stmt) -> bool:
    if isinstance(stmt, ir.Nested):
        return not is_procedure(stmt) and not ir.targets(stmt)
    is_plain = isinstance(stmt, ir.Cond) and not stmt.sizes
    return is_plain or isinstance(stmt, ir.Let | ir.Check | ir.Yield)


def _doubled(loop: ir.Loop) -> tuple[ir.Loop, Sequence[ir.Operand]]:
    """With what its first step passes to its second."""
    during: list[ir.Binding] = [each.during for each in loop.carried]
    if not loop.counter:
        *first, end = loop.body
        passed = _passed(end, during)
        return replace(loop, body=(*first, *_again(loop.body, during, passed))), passed
    (var, domain), trip = loop.counter, ir.Var("trip")
    step = domain.start + 2 * trip
    *first, end = _again(loop.body, [var], [step])
    passed = _passed(end, during)
    if ir.constant(domain.extent % 2) != 0:
        first.append(
            ir.Cond(ir.less(domain.stop, step + 2), (ir.Exit(passed),), (ir.Yield(()),), ())
        )
    second = _again(loop.body, [var, *during], [step + 1, *passed])
    trips = ir.Range.below(ir.ceildiv(domain.extent, 2))
    return replace(loop, counter=(trip, trips), body=(*first, *second)), passed


def _passed(end: ir.Stmt, during: Sequence[ir.Binding]) -> tuple[ir.Operand, ...]:
    assert isinstance(end, ir.Yield)
    return tuple(value or name for value, name in zip(end.values, during, strict=True))


def _again(body: ir.Body, names: Sequence[ir.Binding], values: Sequence[ir.Operand]) -> ir.Body:
    """A copy with names of its own, and with these values for those from outside."""
    made = [name for stmt in ir.statements(body) for name in defined_by(stmt)]
    for op in _ops(body):
        made += [*[axis.var for axis in op.axes], *[out.tensor for out in op.outs]]
    variables = {name: replace(name) for name in made if isinstance(name, ir.Var)}
    tensors = {name: replace(name) for name in made if isinstance(name, ir.Tensor)}
    scalars: dict[ir.Var, ir.Expr] = {**variables}
    for name, value in zip(names, values, strict=True):
        if isinstance(name, ir.Tensor) and isinstance(value, ir.Tensor):
            tensors[name] = value
        elif isinstance(name, ir.Var) and isinstance(value, ir.Expr):
            scalars[name] = value
    retarget, substitute = ir.tensor_replacer(tensors), ir.substituter(scalars)

    def renamed(op: ir.Generic) -> ir.Generic:
        op = with_exprs(with_tensors(op, tensors), substitute)
        return replace(op, axes=tuple(replace(axis, var=variables[axis.var]) for axis in op.axes))

    def visit(stmt: ir.Stmt) -> ir.Body:
        match stmt := ir.map_own_exprs(stmt, lambda expr: substitute(retarget(expr))):
            case ir.Nested(ir.Func(body=ir.Region(ops), strict_fp=strict_fp)):
                stmt = run_of([*map(renamed, ops)], (), strict_fp)
            case ir.Let(var):
                stmt = replace(stmt, var=variables[var])
            case ir.Cond(results=results):
                new = (variables[x] if isinstance(x, ir.Var) else tensors[x] for x in results)
                stmt = replace(stmt, results=tuple(new))
            case ir.Yield(passed):
                given = (tensors.get(x, x) if isinstance(x, ir.Tensor) else x for x in passed)
                stmt = replace(stmt, values=tuple(given))
        return (stmt,)

    return ir.transform(body, visit)
