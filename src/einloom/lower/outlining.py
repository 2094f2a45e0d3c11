"""Makes each parallel loop a function of its own, whose parameters are all that it needs."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.ir.records import record
from einloom.target import Target


@record(kw_only=True)
class Outlined(ir.For):
    """A parallel loop whose body names nothing from outside it but `params` and its variable.

    It stays where it is launched, so that questions of effects and cost see into it. Its domain and
    `grain` are for the launcher to evaluate.
    """

    params: tuple[ir.Var | ir.Tensor, ...]


def outline_tasks(func: ir.Func, _: Target | None = None) -> ir.Func:
    return replace(func, body=ir.transform(func.loops, _outlined))


def has_tasks(body: ir.Body) -> bool:
    return ir.contains(body, Outlined)


def _outlined(loop: ir.Stmt) -> ir.Body:
    if not isinstance(loop, ir.For) or loop.kind != "parallel":
        return (loop,)
    grain, params = analysis.grain(loop), _free_names(loop)
    parts = loop.var, loop.domain, loop.body, loop.kind, grain
    return (Outlined(*parts, annotations=loop.annotations, location=loop.location, params=params),)


def _free_names(loop: ir.For) -> tuple[ir.Var | ir.Tensor, ...]:
    """In order of appearance. An element's address takes its tensor's steps too."""
    names: list[ir.Var | ir.Tensor] = []
    own: set[ir.Var | ir.Tensor] = {*ir.defined_variables((loop,))}
    exprs = ir.all_exprs(loop.body)
    for stmt in ir.statements(loop.body):
        if isinstance(stmt, ir.Alloc | ir.View):
            own.add(stmt.tensor)
        if isinstance(stmt, ir.View):
            names.append(stmt.base)
        elif isinstance(stmt, Outlined):
            exprs.append(analysis.grain(stmt))
        elif isinstance(stmt, ir.Reduce):
            own.update(stmt.reducer.accumulators + stmt.reducer.items)
            exprs += stmt.reducer.combine
    for node in ir.subexprs(*exprs, *map(analysis.offset, ir.loads(*exprs))):
        if isinstance(node, ir.Var | ir.Load):
            names.append(node.tensor if isinstance(node, ir.Load) else node)
    return tuple(name for name in dict.fromkeys(names) if name not in own)
