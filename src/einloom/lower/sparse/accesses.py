"""Turning statements that read sparse tensors into statements on plain arrays."""

from dataclasses import dataclass, field, replace

from einloom import ir
from einloom.ir.code import Code, widen
from einloom.lower.guards import sizes_a_buffer
from einloom.lower.sparse import overlap
from einloom.lower.sparse.arrays import Storage
from einloom.lower.sparse.marks import Marks, mark_invariants, probe_or_merge
from einloom.lower.sparse.merge import Merger, Support, merges_in
from einloom.lower.sparse.paths import Path, coordinate_of, defined_in, looked_up, path_of
from einloom.lower.sparse.prefetch import lower_prefetch, prefetch_segments, read_ahead
from einloom.lower.sparse.scope import Scope
from einloom.lower.sparse.search import Directory


def lower_accesses(body: ir.Body, storage: Storage) -> ir.Body:
    scope = Scope(Code(), storage)
    _AccessLowering().task(scope, body)
    return tuple(scope.code.stmts)


@dataclass
class _AccessLowering:
    """A statement may be written several times. Each copy gets variables of its own."""

    defined: set[ir.Var | ir.Tensor] = field(default_factory=set)
    marks: dict[ir.Var, Marks] = field(default_factory=dict)  # by the Merge that they serve
    scratch: list[ir.Tensor] = field(default_factory=list)  # to allocate once for this task
    lanes: set[ir.Var] = field(default_factory=set)  # the variables of vector loops

    def task(self, scope: Scope, body: ir.Body) -> None:
        outer, self.scratch = self.scratch, []
        with scope.code.aside() as stmts:
            self.body(scope, body)
        scope.code.add(*map(ir.Alloc, self.scratch), *stmts)
        self.scratch = outer

    def body(self, scope: Scope, body: ir.Body) -> None:
        for stmt in body:
            scope.next_statement()
            self._statement(scope, stmt)

    def _nested(self, scope: Scope, body: ir.Body) -> ir.Body:
        with scope.code.aside() as stmts:
            self.body(scope.nested(), body)
        return tuple(stmts)

    def _statement(self, scope: Scope, stmt: ir.Stmt) -> None:
        code = scope.code
        match stmt:
            case ir.For():
                self._loop(scope.nested(), stmt)
            case ir.IfElse(test, (ir.Reduce() as fold,), ()) if self._adds_past(test, fold):
                term = _past_holes(scope, test).flat(fold.values[0])
                chosen = ir.select(scope.flat(test), term, ir.const(0, term.dtype))
                (target,) = map(scope.flat, fold.targets)
                assert isinstance(target, ir.Load)
                code.add(replace(fold, targets=(target,), values=(chosen,)))
            case ir.IfElse(condition, then, otherwise):
                code.choose(
                    scope.flat(condition),
                    lambda: code.add(*self._nested(_past_holes(scope, condition), then)),
                    lambda: code.add(*self._nested(scope, otherwise)),
                )
            case ir.While(condition, body) if looked_up((ir.While(condition, ()),)):
                leave = ir.IfElse(condition, (), (ir.Break(),))
                code.add(ir.While(ir.TRUE, self._nested(scope, (leave, *body))))
            case ir.While(condition, body):
                condition = scope.flat(condition)
                code.add(replace(stmt, condition=condition, body=self._nested(scope, body)))
            case ir.Let(var, value):
                value = scope.flat(value)
                code.add(replace(stmt, var=self._variable(scope, var), value=value))
            case ir.Alloc(tensor):
                code.add(replace(stmt, tensor=self._tensor(scope, tensor)))
            case ir.View(tensor, base):
                code.add(ir.View(self._tensor(scope, tensor), scope.tensors.get(base, base)))
            case ir.Store() | ir.Reduce():
                _write(scope, stmt)
            case ir.Prefetch():
                lower_prefetch(scope, stmt)
            case _:
                code.add(ir.map_own_exprs(stmt, scope.flat))

    def _adds_past(self, test: ir.Expr, fold: ir.Reduce) -> bool:
        """Whether lanes at holes can work out a term as well, and add zero. That needs no masks."""
        if not _asks_for_hole(test) or self.lanes.isdisjoint(test.variables):
            return False
        target, exprs = fold.targets[0], ir.own_exprs(fold)
        is_own = not (target.tensor.is_sparse or ir.tensors_in(*target.indices))
        is_direct = not any(ir.loads(*load.indices) for load in ir.loads(*exprs))
        is_safe = is_direct and not any(map(ir.has_check, exprs)) and not looked_up((fold,))
        return fold.reducer.name == "add" and target.dtype.is_inexact and is_own and is_safe

    def _variable(self, scope: Scope, var: ir.Var) -> ir.Var:
        scope.known[var] = copy = replace(var) if var in self.defined else var
        self.defined.add(var)
        return copy

    def _tensor(self, scope: Scope, tensor: ir.Tensor) -> ir.Tensor:
        shape = tuple(map(scope.flat, tensor.shape))
        strides = tensor.strides and tuple(map(scope.flat, tensor.strides))
        if tensor in self.defined or (shape, strides) != (tensor.shape, tensor.strides):
            scope.tensors[tensor] = replace(tensor, shape=shape, strides=strides)
        self.defined.add(tensor)
        return scope.tensors.get(tensor, tensor)

    def _loop(self, scope: Scope, loop: ir.For) -> None:
        lookups, changing = scope.made_before(loop, looked_up(loop.body)), defined_in(loop)
        match loop.body:
            case (ir.Prefetch() as hint,):  # LLVM would read it again after each hint
                read_ahead(scope, hint, changing)
        for path in lookups:
            if scope.is_fixed(path, changing):
                scope.locate(path, early=True)
        if loop.kind == "vector" and any(not changing.isdisjoint(p.variables) for p in lookups):
            loop = replace(loop, kind="serial")
        _add_directories(scope, loop, lookups, changing)
        if loop.kind in ("serial", "unroll"):
            _add_followers(scope, loop, lookups, changing)
        if isinstance(loop.domain, ir.Merge):
            self._merge(scope, loop)
            return
        outer = self.marks
        self.marks = dict(outer)
        self.scratch += mark_invariants(scope, loop, self.marks)
        self._range(scope, loop, loop.domain)
        self.marks = outer

    def _merge(self, scope: Scope, loop: ir.For) -> None:
        with scope.code.when(scope.flat(Support.of(loop).entry)):
            merger = Merger(scope, loop, lambda inner: self.body(inner, loop.body))
            if loop.var in self.marks:
                probe_or_merge(merger, self.marks[loop.var])
            elif (counter := overlap.counter_of(merger)) is not None:
                overlap.count(merger, counter)
            else:
                merger.write()

    def _range(self, scope: Scope, loop: ir.For, logical: ir.Range) -> None:
        domain = ir.Range(scope.flat(logical.start), scope.flat(logical.stop))
        if ir.constant(domain.extent) == 1 and ir.constant(logical.extent) is None:
            scope.known[loop.var] = domain.start  # the one child of a singleton level
            _read_coordinate(scope, loop)
            self.body(scope, loop.body)
            return
        var = self._variable(scope, loop.var)
        self.lanes.update([loop.var] * (loop.kind == "vector"))
        with scope.code.aside() as body:
            if loop.kind != "vector":
                prefetch_segments(scope, loop)
                _read_coordinate(scope, loop)
            (self.task if loop.kind in ("parallel", "scatter") else self.body)(scope, loop.body)
        grain = loop.grain and scope.flat(loop.grain)
        flat = replace(loop, var=var, domain=domain, body=tuple(body), grain=grain)
        scope.code.add(_across_segments(flat, scope.storage))


def _asks_for_hole(test: ir.Expr) -> bool:
    """Whether it only tests that a loop's position holds an entry."""
    if not (isinstance(test, ir.Stored) and test.path) or ir.loads(test):
        return False
    return path_of(test).kind.traits.has_holes and path_of(test).position is not None


def _past_holes(scope: Scope, condition: ir.Expr) -> Scope:
    """Under such a test, the value is read with no other."""
    for test in ir.conjuncts(condition):
        if isinstance(test, ir.Stored) and _asks_for_hole(test):
            node, scope = scope.locate(path_of(test)), scope.nested()
            scope.nodes[path_of(test)] = replace(node, present=ir.TRUE)
    return scope


def _across_segments(rows: ir.For, storage: Storage) -> ir.Stmt:
    """Where it doesn't matter which segment an entry is in, one loop runs through them all."""
    match rows.body:
        case (ir.For(_, ir.Range(start, stop), body, "serial" | "vector") as entries,):
            matters = rows.var in ir.used_variables(body) or sizes_a_buffer(rows)
            if matters or rows.kind != "serial" or ir.may_break(body):
                return rows
        case _:
            return rows
    first, last = rows.range.start, rows.range.stop
    for array in (each for tree in storage.trees.values() for each in tree.positions.values()):
        for edge in (load for load in ir.loads(start) if load.tensor is array):
            (at,) = edge.indices
            steps = not ir.loads(at) and rows.var not in (at - rows.var).variables
            if steps and (start, stop) == (widen(edge), widen(array[at + 1])):
                ends = (ir.substitute(start, {rows.var: row}) for row in (first, last))
                return ir.IfElse(ir.less(first, last), (replace(entries, domain=ir.Range(*ends)),))
    return rows


def _read_coordinate(scope: Scope, loop: ir.For) -> None:
    """Reads a position loop's coordinate once, rather than in each of the loops inside it."""
    if not ir.contains(loop.body, ir.For):
        return
    inside = defined_in(loop) - {loop.var}
    for expr in ir.subexprs(*ir.all_exprs(loop.body)):
        own = isinstance(expr, ir.Coordinate) and expr.position is loop.var
        if own and inside.isdisjoint(expr.variables):
            scope.known[expr] = scope.code.let("coordinate", scope.flat(expr))


def _add_directories(
    scope: Scope, loop: ir.For, lookups: list[Path], changing: frozenset[ir.Var]
) -> None:
    """Indexes each first level that the loops inside this one search again and again."""
    repeated = [p for p in lookups if p.level == 0 and p.variables & (changing - {loop.var})]
    merged = {path for merge in merges_in(loop.body) for path in Support.of(merge).paths}
    for path in repeated:
        if path not in merged and path.structure not in scope.directories:
            tensor = path.structure
            coordinates = scope.storage.tree(tensor).coordinates[0]
            scope.directories[tensor] = Directory(
                scope.code, coordinates, *scope.segment(path.parent), tensor.level_extents[0]
            )


def _add_followers(
    scope: Scope, loop: ir.For, lookups: list[Path], changing: frozenset[ir.Var]
) -> None:
    """Where the loop looks up rising coordinates in a segment, each search resumes the last."""
    key = coordinate_of(loop)
    if isinstance(key, ir.Coordinate) and scope.storage.tree(key.tensor).unchecked:
        return
    merged = Support.of(loop).paths if isinstance(loop.domain, ir.Merge) else []
    for path in lookups:
        steady = scope.is_fixed(path.parent, changing)
        if steady and path.coordinates[-1] is key and path not in merged:
            start, stop = scope.segment(path.parent, early=True)
            scope.followers[path] = scope.code.scalar("follower", start), stop


def _write(scope: Scope, stmt: ir.Store | ir.Reduce) -> None:
    """Sets stored entries only: by now, whatever adds entries has been rewritten."""
    sparse = [target for target in ir.targets(stmt) if target.tensor.is_sparse]
    nodes = {target: scope.locate(path_of(target)) for target in sparse}

    def place(target: ir.Load) -> ir.Load:
        if target in nodes:
            return scope.values(target.tensor)[nodes[target].start]
        flat = scope.flat(target)
        assert isinstance(flat, ir.Load)
        return flat

    targets = tuple(map(place, ir.targets(stmt)))
    if isinstance(stmt, ir.Store):
        stmt = replace(stmt, target=targets[0], value=scope.flat(stmt.value))
    else:
        stmt = replace(stmt, targets=targets, values=tuple(map(scope.flat, stmt.values)))
    with scope.code.when(ir.all_of(node.present for node in nodes.values())):
        scope.code.add(stmt)
