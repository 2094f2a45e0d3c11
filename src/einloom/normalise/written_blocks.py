"""What holds of the blocks that a user wrote, whatever their labels claim. Their loops stay."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from einloom import ir
from einloom.normalise import folds
from einloom.normalise.init_hoisting import Path, can_hoist_init, can_move_init


def with_regrouped_folds(func: ir.Func) -> ir.Func:
    """A chain of one operation along a reduce axis is a Reduce."""

    def regrouped(stmt: ir.Stmt) -> ir.Body:
        match stmt:
            case ir.Block(axes=axes, body=(ir.Store(_, ir.Prim(op)) as store,)):
                if op in (*folds.ASSOCIATIVE, "sub") and any(a.kind == "reduce" for a in axes):
                    return (replace(stmt, body=(folds.regrouped(store, func.strict_fp),)),)
        return (stmt,)

    return func if func.strict_fp else replace(func, body=ir.transform(func.loops, regrouped))


def with_settled_blocks(func: ir.Func, hoisted: Collection[str]) -> ir.Func:
    """Each init runs where its loops put it, or before them in the blocks named as `hoisted`."""

    def visit(body: ir.Body, path: Path) -> ir.Body:
        return tuple(settle(stmt, path) for stmt in body)

    def settle(stmt: ir.Stmt, path: Path) -> ir.Stmt:
        new = ir.map_bodies(stmt, lambda nested: visit(nested, (*path, stmt)))
        if not isinstance(new, ir.Block):
            return new
        if new.init and not (can_move_init if new.name in hoisted else can_hoist_init)(new, path):
            start = ir.IfElse(at_first_point(new.axes), new.init, location=new.location)
            new = replace(new, init=(), body=(start, *new.body))
        return replace(new, complete=_is_complete(new, path))

    return replace(func, body=visit(func.loops, ()))


def at_first_point(axes: Iterable[ir.Axis]) -> ir.Expr:
    return ir.all_of(ir.equal(axis.var, 0) for axis in axes if axis.kind == "reduce")


def _is_complete(block: ir.Block, path: Path) -> bool:
    """Each axis is a whole loop, and the spatial ones pair off with the axes of each output."""
    whole = {s.var: s.domain for s in path if isinstance(s, ir.For)}
    domains = [
        whole.get(binding) if isinstance(binding, ir.Var) else None for binding in block.bindings
    ]
    if (
        block.where is not ir.TRUE
        or not len(path) == len(block.axes) == len(set(block.bindings))
        or domains != [ir.Range.below(axis.extent) for axis in block.axes]
        or any(whole.keys() & e.variables for e in ir.all_exprs(block.init + block.body))
        or any(whole.keys() & axis.extent.variables for axis in block.axes)
    ):
        return False
    match block.body:
        case (ir.Store() as write,) if not block.init:
            axes = list(block.axes)
        case (ir.Reduce() as write,) | (ir.IfElse(_, (ir.Reduce() as write,), ()),):
            axes = [axis for axis in block.axes if axis.kind == "spatial"]
            starts = [stmt.target if isinstance(stmt, ir.Store) else None for stmt in block.init]
            if starts != list(write.targets):
                return False
        case _:
            return False
    outputs = ir.targets(write)
    inner = ir.statements(block.init + block.body)
    read = ir.tensors_in(*[e for s in inner for e in ir.read_exprs(s)])
    return all(out.tensor not in read and _covers(out, axes) for out in outputs)


def _covers(element: ir.Load, axes: list[ir.Axis]) -> bool:
    pairs = [(axis.var, axis.extent) for axis in axes if ir.constant(axis.extent) != 1]
    sizes = zip(element.indices, element.tensor.shape, strict=True)
    units = {ir.as_index(0), *[axis.var for axis in axes if ir.constant(axis.extent) == 1]}
    given = [(at, size) for at, size in sizes if not (ir.constant(size) == 1 and at in units)]
    return not element.tensor.is_sparse and len(given) == len(pairs) and set(given) == set(pairs)
