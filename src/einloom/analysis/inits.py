"""Where a block's `init` runs: before its first reduction loop, in copies of its other loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from einloom import ir

# What a block stands under: a loop, a condition that holds, or a name that is in scope.
Frame = ir.For | ir.IfElse | ir.Let


def reduction_variables(block: ir.Block, around: Sequence[ir.Stmt] = ()) -> frozenset[ir.Var]:
    """The variables that only reduce axes need, directly or through the statements `around`."""
    needs: dict[str, set[ir.Var]] = {"spatial": set(), "reduce": set()}
    for axis, binding in zip(block.axes, block.bindings, strict=True):
        needs[axis.kind] |= binding.variables
    if not needs["reduce"]:
        return frozenset()
    for stmt in reversed(around):
        for kind, needed in needs.items():
            if isinstance(stmt, ir.For | ir.Let) and stmt.var in needed:
                exprs = ir.own_exprs(stmt)
                if kind == "reduce" and isinstance(stmt, ir.For):
                    # What only moves a range's end visits the same terms again, in a new sum.
                    exprs = exprs[:1] if isinstance(stmt.domain, ir.Range) else exprs
                needed.update(*[expr.variables for expr in exprs])
    return frozenset(needs["reduce"] - needs["spatial"])


def start_of(
    block: ir.Block, frames: Sequence[Frame], reducing: frozenset[ir.Var]
) -> tuple[list[Frame], ir.Block]:
    """The block's init as a block, and those of `frames` that don't depend on a reduction loop."""
    gone = {frame.var for frame in frames if isinstance(frame, ir.For)} & reducing
    kept: list[Frame] = []
    for frame in frames:
        fixed = all(gone.isdisjoint(expr.variables) for expr in ir.own_exprs(frame))
        if isinstance(frame, ir.IfElse):
            kept += [frame] if fixed else []
        elif fixed and frame.var not in gone:
            kept.append(frame)
        else:
            gone.add(frame.var)
    spatial = [n for n, axis in enumerate(block.axes) if axis.kind == "spatial"]
    return kept, replace(
        block,
        axes=tuple(block.axes[n] for n in spatial),
        bindings=tuple(block.bindings[n] for n in spatial),
        where=ir.all_of(g for g in ir.conjuncts(block.where) if gone.isdisjoint(g.variables)),
        body=block.init,
        init=(),
        complete=False,
    )


def nest(frames: Sequence[Frame], body: ir.Body) -> ir.Body:
    """`body` inside `frames`, which are given outermost first."""
    for frame in reversed(frames):
        match frame:
            case ir.For():
                body = (replace(frame, body=body),)
            case ir.IfElse(condition):
                body = (ir.IfElse(condition, body),)
            case ir.Let():
                body = (frame, *body)
    return body


def without_blocks(body: ir.Body) -> ir.Body:
    """As plain statements: inits are hoisted, axes replaced, and guards made explicit."""

    def dissolve(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Block):
            return (stmt,)
        bindings = zip([axis.var for axis in stmt.axes], stmt.bindings, strict=True)
        body = ir.map_exprs(stmt.body, ir.substituter(dict(bindings)))
        for guard in reversed(ir.conjuncts(stmt.where)):
            body = (ir.IfElse(guard, body),)
        return body

    return ir.transform(hoist_inits(body, ir.fresh_copy), dissolve)


def hoist_inits(body: ir.Body, copy: Callable[[ir.Body], ir.Body] = tuple) -> ir.Body:
    """The same program with no `init`. Unless `copy` renames them, new loops share variables."""
    starts: dict[ir.Var, ir.Body] = {}

    def visit(body: ir.Body, frames: tuple[Frame, ...]) -> ir.Body:
        result: list[ir.Stmt] = []
        for stmt in body:
            match stmt:
                case ir.For():
                    stmt = replace(stmt, body=visit(stmt.body, (*frames, stmt)))
                    result += starts.pop(stmt.var, ())
                case ir.IfElse(condition, then, otherwise):
                    fails = ir.IfElse(ir.prim("not", condition), ())
                    then = visit(then, (*frames, stmt))
                    stmt = replace(stmt, then=then, otherwise=visit(otherwise, (*frames, fails)))
                case ir.While():
                    stmt = replace(stmt, body=visit(stmt.body, frames))
                case ir.Block():
                    stmt = hoist(replace(stmt, init=visit(stmt.init, ())), frames)
                case ir.Let():
                    frames = (*frames, stmt)
            result.append(stmt)
        return tuple(result)

    def hoist(block: ir.Block, frames: tuple[Frame, ...]) -> ir.Block:
        update = visit(block.body, ())
        reducing = reduction_variables(block, frames) if block.init else frozenset()
        for depth, frame in enumerate(frames):
            if isinstance(frame, ir.For) and frame.var in reducing:
                kept, start = start_of(block, frames[depth:], reducing)
                starts[frame.var] = starts.get(frame.var, ()) + copy(nest(kept, (start,)))
                return replace(block, init=(), body=update)
        return replace(block, init=(), body=block.init + update)

    has_init = any(isinstance(stmt, ir.Block) and stmt.init for stmt in ir.statements(body))
    return visit(body, ()) if has_init else body
