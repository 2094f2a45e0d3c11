"""Turns runs whose ops each read or write one element into plain statements."""

from collections.abc import Iterator, Sequence

from einloom import ir
from einloom.ir.regions import inputs
from einloom.ir.scopes import named_by, own_names, pruned


def as_statements(body: ir.Body, results: Sequence[ir.Tensor]) -> ir.Body:
    body = pruned(body, results)
    steps = [s for s in ir.statements(body) if isinstance(s, ir.Nested | ir.Host)]
    plain = {id(s): cells for s in steps if (cells := _cells_written(s)) is not None}
    in_memory = {*named_by(*results)}.union(*[own_names(s) for s in steps if id(s) not in plain])
    in_memory.update(ir.written_tensors(body))
    scalars: dict[ir.Expr, ir.Expr] = {}

    def rewritten(stmts: ir.Body) -> Iterator[ir.Stmt]:
        for stmt in stmts:
            if isinstance(stmt, ir.Nested) and id(stmt) in plain:
                yield from written_out(stmt.func.body, plain[id(stmt)])
            else:
                stmt = ir.map_own_exprs(stmt, ir.substituter(scalars))
                yield ir.map_bodies(stmt, lambda inner: tuple(rewritten(inner)))

    def written_out(run: object, cells: dict[ir.Tensor, ir.Tensor]) -> Iterator[ir.Stmt]:
        assert isinstance(run, ir.Region)
        in_cells = ir.tensor_replacer(cells)
        for op in run.ops:
            (out,) = op.outs
            target, value = (
                ir.substitute(in_cells(x), scalars) for x in (out.tensor[out.at], *op.values)
            )
            assert isinstance(target, ir.Load)
            if out.tensor not in cells:
                if out.tensor not in in_memory:
                    scalars[target] = name = ir.Var(out.tensor.name, value.dtype)
                    yield ir.Let(name, value, location=op.location)
                    continue
                yield ir.Alloc(out.tensor)
            yield ir.Store(target, value, location=op.location)

    return tuple(rewritten(body))


def is_scalar_op(op: ir.Generic) -> bool:
    is_dense = not any(tensor.is_sparse for tensor in (*inputs(op), op.outs[0].tensor))
    return is_dense and not op.axes and not op.reducer and len(op.outs) == 1 and op.where is ir.TRUE


def _cells_written(stmt: ir.Stmt) -> dict[ir.Tensor, ir.Tensor] | None:
    """The cell of each array that the run makes, if all its ops can work in place, in order."""
    if not (isinstance(stmt, ir.Nested) and isinstance(run := stmt.func.body, ir.Region)):
        return None
    cells: dict[ir.Tensor, ir.Tensor] = {}
    overwritten: set[ir.Tensor] = set()
    for op in run.ops:
        if not is_scalar_op(op) or not overwritten.isdisjoint(inputs(op)):
            return None
        (out,) = op.outs
        if isinstance(out.init, ir.Tensor):
            cells[out.tensor] = cells.get(out.init, out.init)
            overwritten.add(out.init)
        elif out.tensor.rank:
            return None
    latest = {(cell, value) for value, cell in cells.items() if value not in overwritten}
    is_kept = latest == {*run.updates} and cells.keys().isdisjoint(stmt.func.results)
    return cells if is_kept else None
