"""A procedure that works row by row takes in the ops that make those rows, a band at a time.

What passes between them then stays in the cache, as for the nearest neighbours after a product.
"""

from collections import Counter
from dataclasses import replace

from einloom import ir
from einloom.analysis import estimate
from einloom.ir import regions, scopes

_BAND_BYTES = 1 << 21
_FEWEST_ROWS = 96  # enough to repay a product's packing of its other operand
_FEWEST_BANDS = 3

Rows = dict[ir.Tensor, int]  # the axis along which each is cut


def fuse_rows(func: ir.Func) -> ir.Func:
    stmts = list(ir.statements(func.loops))
    if isinstance(func, ir.HostedFunc) or not any(map(scopes.is_procedure, stmts)):
        return func
    readers = Counter([*func.results, *[name for s in stmts for name in scopes.own_names(s)]])

    def fused(body: ir.Body) -> ir.Body:
        done: list[ir.Stmt] = []
        for stmt in body:
            both = done and scopes.is_procedure(stmt) and _fused(done[-1], stmt, readers)
            done[-1:] = both or [*done[-1:], ir.map_bodies(stmt, fused)]
        return tuple(done)

    return replace(func, body=fused(func.loops))


def _fused(before: ir.Stmt, reader: ir.Nested, readers: Counter[scopes.Name]) -> ir.Body:
    match before, reader.func.loops:
        case (
            ir.Nested(ir.Func(body=ir.Region(ops, ()), results=made)),
            [ir.For(var, ir.Range(ir.Const(0), count)) as loop],
        ):
            pass
        case _:
            return ()
    loads = ir.loads(*ir.all_exprs(loop.body))
    cuts = {t: _axis_of(t, var, count, loads) for t in made if readers[t] == 1}
    rows = _cut_back(ops, {t: a for t, a in cuts.items() if a is not None}, {*made}, count)
    widest = max([estimate(ir.product(t.shape)) * t.dtype.size for t in rows], default=0)
    height = max(int(_BAND_BYTES * estimate(count) / max(widest, 1)), _FEWEST_ROWS)
    if estimate(count) < _FEWEST_BANDS * height or not rows:
        return ()
    band, size = ir.Var("band"), ir.Var("rows", low=1, high=height, hint=height)
    start = band * height
    parts = {tensor: _part(tensor, axis, size) for tensor, axis in rows.items()}

    def local(node: ir.Expr) -> ir.Expr:
        if not (isinstance(node, ir.Load) and node.tensor in parts):
            return node
        axis, at = rows[node.tensor], node.indices
        return parts[node.tensor][(*at[:axis], at[axis] - start, *at[axis + 1 :])]

    def in_band(op: ir.Generic) -> ir.Generic:
        (out,) = op.outs
        row = out.at[rows[out.tensor]]
        moved = regions.rewritten(op, ir.substituter({row: row + start}))
        return replace(
            regions.rewritten(moved, ir.rewriter(local)),
            axes=tuple(replace(a, extent=size) if a.var is row else a for a in op.axes),
            outs=(replace(out, tensor=parts[out.tensor]),),
        )

    strict_fp = reader.func.strict_fp
    inner = scopes.run_of([in_band(op) for op in ops if op.outs[0].tensor in rows], (), strict_fp)
    work = ir.map_exprs(loop.body, ir.rewriter(local))
    steps = (inner, replace(loop, domain=ir.Range(start, start + size), body=work))
    each = (ir.Let(size, ir.minimum(count - start, height)), *scopes.pruned(steps, ()))
    body = (ir.For(band, ir.Range.below(ir.ceildiv(count, height)), each),)
    params = tuple(name for name in scopes.free_names(body) if name not in reader.func.results)
    whole = scopes.run_of([op for op in ops if op.outs[0].tensor not in rows], (), strict_fp)
    fused = replace(reader, func=replace(reader.func, params=params, body=body))
    return (*scopes.pruned((whole,), [*made, *params]), fused)


def _axis_of(tensor: ir.Tensor, row: ir.Expr, count: ir.Expr, loads: list[ir.Load]) -> int | None:
    """The one along which it is read only at the row in hand."""
    own = [load for load in loads if load.tensor is tensor]
    axes = [n for n, size in enumerate(tensor.shape) if size is count and own]
    return next((n for n in axes if all(load.indices[n] is row for load in own)), None)


def _cut_back(
    ops: tuple[ir.Generic, ...], read: Rows, results: set[ir.Tensor], count: ir.Expr
) -> Rows:
    """The tensors of which each row is needed only for the same row of those that are `read`."""
    rows: Rows = {}
    wanted: dict[ir.Tensor, set[int | None]] = {t: {read.get(t)} for t in results}
    for op in reversed(ops):
        axis, *others = wanted.get(op.outs[0].tensor) or {None}
        row = None if axis is None or others else _row_of(op, axis, count)
        if row is not None and axis is not None:
            rows[op.outs[0].tensor] = axis
        loads = ir.loads(*regions.expressions(op))
        for tensor in regions.inputs(op):
            cut = None if row is None else _axis_of(tensor, row, count, loads)
            wanted.setdefault(tensor, set()).add(cut)
    return rows


def _row_of(op: ir.Generic, axis: int, count: ir.Expr) -> ir.Var | None:
    """The op's loop along that axis of its result, if each step makes one whole row."""
    out, *others = op.outs
    is_dense = not any(tensor.is_sparse for tensor in (out.tensor, *regions.inputs(op)))
    if others or isinstance(out.init, ir.Tensor) or not is_dense:
        return None
    rows = [a.var for a in op.axes if a.kind == "spatial" and a.extent is count]
    elsewhere = ir.variables_in(*out.at[:axis], *out.at[axis + 1 :])
    return next((row for row in rows if row is out.at[axis] and row not in elsewhere), None)


def _part(tensor: ir.Tensor, axis: int, size: ir.Expr) -> ir.Tensor:
    """With its axes in the same order in memory."""
    shape = (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    order = sorted(range(tensor.rank), key=lambda each: -estimate(tensor.steps[each]))
    return replace(tensor, shape=shape, strides=ir.packed_strides(shape, order))
