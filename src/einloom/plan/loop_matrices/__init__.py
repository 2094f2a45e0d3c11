"""Loops that multiply vectors by a matrix which doesn't change.

Such a loop can afford to look at the matrix, and to copy it into the storage that suits it.
"""

from collections.abc import Container, Iterator
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.code import Code
from einloom.ir.scopes import Name, defined_by, named_by, pruned, region_of, run_of
from einloom.plan.loop_matrices.bands import Bands
from einloom.plan.loop_matrices.fusion import Elementwise, is_alone, length_of, may_fail, split
from einloom.plan.loop_matrices.products import MatrixProduct, as_product
from einloom.plan.loop_matrices.steps import ProductCopies, Uses, one_pass, typical_entries
from einloom.plan.program import copy

_FEWEST_PRODUCTS, _MANY = 12, 1000
_FEWEST_ENTRIES = 2048

_Key = tuple[ir.Tensor, bool, ir.DType]


def with_sliced_matrices(func: ir.Func) -> ir.Func:
    """For a function whose control flow is plain statements."""
    if func.strict_fp or isinstance(func, ir.HostedFunc):
        return func
    cells = {*ir.written_tensors(func.loops)}.difference(func.params)

    def visit(body: ir.Body) -> ir.Body:
        done: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.For | ir.While):
                *ahead, stmt = _Loop(stmt, cells).rewritten()
                done += ahead
            done.append(ir.map_bodies(stmt, visit))
        return tuple(done)

    body = visit(func.loops)
    return func if body == func.loops else replace(func, body=pruned(body, func.results))


def _key(product: MatrixProduct) -> _Key:
    return product.matrix, product.is_transposed, product.result.dtype


def _ops(stmt: ir.Stmt) -> tuple[ir.Generic, ...]:
    return run.ops if (run := region_of(stmt)) else ()


def _products(
    stmt: ir.Stmt, changing: Container[Name], least: ir.Expr, most: ir.Expr
) -> Iterator[tuple[MatrixProduct, Uses]]:
    """Each in the statement, with how often it runs."""
    yield from ((each, Uses(least, most)) for each in map(as_product, _ops(stmt)) if each)
    is_sure, trips = False, ir.as_index(1 if isinstance(stmt, ir.IfElse) else _MANY)
    if isinstance(stmt, ir.For):
        extent = stmt.domain.stop - stmt.domain.start
        if not (ir.has_check(extent) or any(name in changing for name in named_by(extent))):
            is_sure, trips = not ir.leaves_loop(stmt.body), ir.maximum(extent, 0)
    least, most = (
        ir.minimum(n * ir.minimum(trips, _MANY), _MANY) for n in (least * int(is_sure), most)
    )
    for inner in (each for body in ir.bodies(stmt) for each in body):
        yield from _products(inner, changing, least, most)


class _Loop:
    """The outermost loop in which some matrices stay as they are."""

    def __init__(self, loop: ir.Stmt, cells: set[ir.Tensor]) -> None:
        self._loop, self._cells, self._ahead = loop, cells, Code()
        changing = {name for stmt in ir.statements((loop,)) for name in defined_by(stmt)}
        ops = [op for stmt in ir.statements((loop,)) for op in _ops(stmt)]
        changing.update(ir.written_tensors((loop,)), [out.tensor for op in ops for out in op.outs])
        found: dict[_Key, list[tuple[MatrixProduct, Uses]]] = {}
        for product, uses in _products(loop, changing, ir.as_index(1), ir.as_index(1)):
            is_large = typical_entries(product.matrix) >= _FEWEST_ENTRIES
            if is_large and changing.isdisjoint(named_by(product.matrix)):
                found.setdefault(_key(product), []).append((product, uses))
        self._copies: dict[_Key, ProductCopies] = {}
        for key, sites in found.items():
            uses = Uses(*(ir.total(each[end] for _, each in sites) for end in (0, 1)))
            if not Bounds().at_most(uses.most, _FEWEST_PRODUCTS - 1):
                self._copies[key] = ProductCopies(self._ahead, [each for each, _ in sites], uses)

    def rewritten(self) -> ir.Body:
        return (*self._ahead.stmts, *self._visit(self._loop, {})) if self._copies else (self._loop,)

    def _visit(self, stmt: ir.Stmt, used: dict[ProductCopies, None]) -> Iterator[ir.Stmt]:
        """Each trip of the innermost loop around a product asks if it is time to switch."""
        if isinstance(stmt, ir.Nested) and isinstance(run := stmt.func.body, ir.Region):
            yield from self._run(run, {*stmt.func.results}, used)
            return
        is_loop = isinstance(stmt, ir.For | ir.While)
        inner = {} if is_loop else used

        def visit_all(body: ir.Body) -> ir.Body:
            new = [part for each in body for part in self._visit(each, inner)]
            return (*[copies.switch() for copies in inner if is_loop], *new)

        yield ir.map_bodies(stmt, visit_all)

    def _run(
        self, run: ir.Region, wanted: set[ir.Tensor], used: dict[ProductCopies, None]
    ) -> Iterator[ir.Stmt]:
        found = (each for each in map(as_product, run.ops) if each and _key(each) in self._copies)
        product = next(found, None)
        first = product.op if product else next(filter(self._is_vector_op, run.ops), None)
        if first is None:
            yield from self._last(run, used)
            return
        # A call that fails must not leave an argument half written.
        is_safe = not (product or any(map(may_fail, run.ops)))
        parts = split(run, first, wanted, dict(run.updates) if is_safe else self._cells)
        yield from self._run(parts.before, wanted | parts.read, used)
        if product := as_product(parts.inside[0]):
            used[copies := self._copies[_key(product)]] = None
            yield copies.multiply(product, ops := Elementwise(parts, copies.bands.count))
        else:
            bands = Bands(first.axes[0].extent)
            yield one_pass(bands, ops := Elementwise(parts, bands.count))
        after = replace(parts.after, ops=(*ops.totals(), *parts.after.ops))
        yield from self._run(after, wanted, used)

    def _last(self, run: ir.Region, used: dict[ProductCopies, None]) -> Iterator[ir.Stmt]:
        """A vector that has to be copied into its cell goes in bands too."""
        made = {out.tensor for op in run.ops for out in op.outs}
        copies = {
            cell: op
            for cell, value in run.updates
            if is_alone((cell, value), run) and value not in made and not value.is_sparse
            if self._is_vector_op(op := copy(value, replace(value, strides=None), None))
        }
        yield run_of(run.ops, [each for each in run.updates if each[0] not in copies], False)
        if copies:
            updates = tuple((cell, op.outs[0].tensor) for cell, op in copies.items())
            yield from self._run(ir.Region(tuple(copies.values()), updates), set(), used)

    def _is_vector_op(self, op: ir.Generic) -> bool:
        return any(length_of(op) in matrix.shape for matrix, *_ in self._copies)
