"""When a block's `init` runs: before its reduction loops, for each point of its other loops."""

from dataclasses import replace
from itertools import count

from einloom.ir import (
    Block,
    Body,
    Expr,
    For,
    IfElse,
    Let,
    Range,
    Stmt,
    Var,
    all_of,
    conjuncts,
    map_bodies,
    own_exprs,
)

# A statement around a block, or a Let before it, and which of its bodies the block is in.
Step = tuple[Stmt, int]


def with_explicit_inits(body: Body) -> Body:
    """The same program, in which each `init` is a block of its own."""
    before: dict[Var, list[Stmt]] = {}  # what runs just before each loop

    def visit(body: Body, path: tuple[Step, ...]) -> Body:
        result: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, Let):
                path = (*path, (stmt, 0))
            if isinstance(stmt, Block):
                result += visit_block(stmt, path)
                continue
            visited = visit_nested(stmt, path)
            result += [*before.pop(stmt.var, []), visited] if isinstance(stmt, For) else [visited]
        return tuple(result)

    def visit_nested(stmt: Stmt, path: tuple[Step, ...]) -> Stmt:
        branches = count()
        return map_bodies(stmt, lambda nested: visit(nested, (*path, (stmt, next(branches)))))

    def visit_block(block: Block, path: tuple[Step, ...]) -> Body:
        init, update = visit(block.init, ()), visit(block.body, ())
        reducing = _reduction_loops(block, path) if init else set()
        for depth, (stmt, _) in enumerate(path):
            if isinstance(stmt, For) and stmt.var in reducing:
                nest = _init_nest(replace(block, init=init), path[depth:], reducing)
                before.setdefault(stmt.var, []).extend(nest)
                return (replace(block, init=(), body=update),)
        return (replace(block, init=(), body=init + update),)

    return visit(body, ())


def _reduction_loops(block: Block, path: tuple[Step, ...]) -> set[Var]:
    """The variables that only reduce axes depend on, directly or through where a loop starts."""
    needs: dict[str, set[Var]] = {"spatial": set(), "reduce": set()}
    for axis, binding in zip(block.axes, block.bindings, strict=True):
        needs[axis.kind] |= binding.variables
    for stmt, _ in reversed(path):
        for kind, needed in needs.items():
            if not isinstance(stmt, For | Let) or stmt.var not in needed:
                continue
            if kind == "reduce" and isinstance(stmt, For) and isinstance(stmt.domain, Range):
                needed.update(stmt.domain.start.variables)
            else:
                needed.update(*[expr.variables for expr in own_exprs(stmt)])
    loops = {stmt.var for stmt, _ in path if isinstance(stmt, For)}
    return (needs["reduce"] - needs["spatial"]) & loops


def _init_nest(block: Block, path: tuple[Step, ...], reducing: set[Var]) -> Body:
    """The statements of `path` that don't depend on a reduction loop, around the block's init."""
    gone = set(reducing)

    def survives(*exprs: Expr) -> bool:
        return all(gone.isdisjoint(expr.variables) for expr in exprs)

    for stmt, _ in path:
        if isinstance(stmt, For | Let) and not survives(*own_exprs(stmt)):
            gone.add(stmt.var)
    kept = [n for n, axis in enumerate(block.axes) if axis.kind == "spatial"]
    nest: Body = (
        Block(
            block.name,
            tuple(block.axes[n] for n in kept),
            tuple(block.bindings[n] for n in kept),
            block.init,
            where=all_of(filter(survives, conjuncts(block.where))),
        ),
    )
    for stmt, branch in reversed(path):
        match stmt:
            case For() if stmt.var not in gone:
                nest = (replace(stmt, body=nest),)
            case Let() if stmt.var not in gone:
                nest = (stmt, *nest)
            case IfElse(condition) if survives(condition):
                nest = (IfElse(condition, (), nest) if branch else IfElse(condition, nest),)
    return nest
