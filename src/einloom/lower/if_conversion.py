"""Takes loads and stores out of the branches in a vector loop, as masked accesses are slow."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from einloom import analysis, ir
from einloom.target import Target

_SIMPLE = ir.IfElse | ir.Store | ir.Reduce | ir.Alloc | ir.Let
_MOST_FLAGS = 6

# For the values of some flags, as a `goto` raises: the elements met on every way to those values.
_Paths = dict[frozenset[tuple[ir.Expr, ir.Expr]], frozenset[ir.Load]]


def convert_branches(func: ir.Func, target: Target) -> ir.Func:
    if func.may_overlap:
        return func
    aliased = ir.aliased_tensors(func.loops)
    unmeasured = set(func.arguments if func.fallback else ())  # C's callers give no lengths

    def visit(stmt: ir.Stmt, bounds: analysis.Bounds) -> ir.Stmt:
        if isinstance(stmt, ir.For) and func.handwritten:
            bounds = bounds.enter(stmt)
        loop = ir.map_bodies(stmt, lambda body: tuple(visit(each, bounds) for each in body))
        if not (isinstance(loop, ir.For) and loop.kind == "vector"):
            return loop
        if not any(isinstance(each, ir.IfElse) for each in loop.body):
            return loop
        is_whole = func.handwritten and _is_simple(loop.body)
        parts = [loop.body] if is_whole else [(each,) for each in loop.body]
        body = tuple(each for part in parts for each in _blended(part, loop.var, aliased))
        if is_whole and not target.cheap_masks:

            def exists(element: ir.Load) -> bool:
                pairs = zip(element.indices, element.tensor.shape, strict=True)
                return element.tensor not in unmeasured and all(bounds.within(*x) for x in pairs)

            body = _stored_once(body, loop.var, aliased, exists)
            body = _read_first(body, loop.var, aliased, exists)
        return loop if len(body) == len(loop.body) else replace(loop, body=body)

    return replace(func, body=tuple(visit(stmt, analysis.Bounds()) for stmt in func.loops))


def _is_simple(body: ir.Body) -> bool:
    return all(isinstance(each, _SIMPLE) for each in ir.statements(body))


def _movable(
    elements: Iterable[ir.Load], body: ir.Body, lane: ir.Var, aliased: set[ir.Tensor]
) -> list[ir.Load]:
    """Those that differ between the lanes, and whose places are known before the body."""
    local = ir.defined_variables(body)
    return [
        element
        for element in dict.fromkeys(elements)
        if lane in element.variables and local.isdisjoint(element.variables)
        if not (ir.loads(*element.indices) or ir.has_check(element) or element.tensor in aliased)
        if element.tensor not in ir.allocated_tensors(body)
    ]


def _blended(body: ir.Body, lane: ir.Var, aliased: set[ir.Tensor]) -> ir.Body:
    """No store is invented: another thread may own an element that a lane leaves alone."""
    branches = tuple(stmt for stmt in body if isinstance(stmt, ir.IfElse))
    if not (branches and _is_simple(body) and (certain := _on_every_path(body, ir.targets))):
        return body
    inner, used = list(ir.statements(body)), ir.loads(*ir.all_exprs(body))
    read = ir.loads(*[x for each in inner for x in ir.read_exprs(each)])
    read += [x for each in inner if isinstance(each, ir.Reduce) for x in each.targets]
    masked = (x for each in ir.statements(branches) for x in ir.targets(each) if x in certain)
    cells = {
        element: ir.Tensor("blended", element.dtype, ())[()]
        for element in _movable(masked, body, lane, aliased)
        if all(other is element for other in used if other.tensor is element.tensor)
    }
    before: list[ir.Stmt] = []
    for element, cell in cells.items():
        first = element if element in read else ir.const(0, element.dtype)
        before += [ir.Alloc(cell.tensor), ir.Store(cell, first)]
    after = [ir.Store(element, cell) for element, cell in cells.items()]
    return (*before, *ir.map_exprs(body, ir.substituter(cells)), *after)


def _stored_once(
    body: ir.Body, lane: ir.Var, aliased: set[ir.Tensor], exists: Callable[[ir.Load], bool]
) -> ir.Body:
    """An element that several paths set, though not all, has one masked store at the end."""
    inner, used = list(ir.statements(body)), ir.loads(*ir.all_exprs(body))
    branches = tuple(stmt for stmt in body if isinstance(stmt, ir.IfElse))
    masked = (x for each in ir.statements(branches) for x in ir.targets(each))
    certain = _on_every_path(body, _surely_read)
    for element in _movable(masked, body, lane, aliased):
        stores = sum(element in ir.targets(each) for each in inner)
        is_alone = all(other is element for other in used if other.tensor is element.tensor)
        step = ir.constant(ir.coefficient(analysis.offset(element), lane))
        if stores > 1 and is_alone and step == 1 and (element in certain or exists(element)):
            body = _through_cell(body, element)
    return body


def _through_cell(body: ir.Body, element: ir.Load) -> ir.Body:
    cell, changed = (ir.Tensor("kept", dtype, ())[()] for dtype in (element.dtype, ir.BOOL))

    def noted(stmt: ir.Stmt) -> ir.Body:
        return (stmt, ir.Store(changed, ir.TRUE)) if cell in ir.targets(stmt) else (stmt,)

    return (
        *(ir.Alloc(cell.tensor), ir.Store(cell, element)),
        *(ir.Alloc(changed.tensor), ir.Store(changed, ir.FALSE)),
        *ir.transform(ir.map_exprs(body, ir.substituter({element: cell})), noted),
        ir.IfElse(changed, (ir.Store(element, cell),)),
    )


def _read_first(
    body: ir.Body, lane: ir.Var, aliased: set[ir.Tensor], exists: Callable[[ir.Load], bool]
) -> ir.Body:
    """Where the data chooses the branch, all lanes read an element that is sure to be there."""
    branches = [x for x in body if isinstance(x, ir.IfElse) and ir.loads(x.condition)]
    inside = ir.loads(
        *ir.all_exprs(tuple(x for each in branches for x in each.then + each.otherwise))
    )
    masked = _movable(inside, body, lane, {*aliased, *ir.written_tensors(body)})
    certain = _on_every_path(body, _surely_read) if masked else frozenset()
    names: dict[ir.Expr, ir.Expr] = {}
    first: list[ir.Stmt] = []
    for element in masked:
        if element.tensor.is_sparse or element.dtype.kind == "complex":
            continue
        step = ir.constant(ir.coefficient(analysis.offset(element), lane))
        if step == 1 and (element in certain or exists(element)):
            names[element] = var = ir.Var(element.tensor.name, element.dtype)
            first.append(ir.Let(var, element))
    return (*first, *ir.map_exprs(body, ir.substituter(names)))


def _surely_read(stmt: ir.Stmt) -> list[ir.Load]:
    nodes = list(ir.subexprs(*ir.own_exprs(stmt)))
    return [] if any(isinstance(x, ir.If) for x in nodes) else ir.loads(*ir.own_exprs(stmt))


def _on_every_path(
    body: ir.Body, meets: Callable[[ir.Stmt], Iterable[ir.Load]]
) -> frozenset[ir.Load]:
    local = [each.tensor for each in ir.find_all(body, ir.Alloc)]
    flags = [x[()] for x in local if x.dtype is ir.BOOL and not x.rank][:_MOST_FLAGS]

    def after(body: ir.Body, paths: _Paths) -> _Paths:
        for stmt in body:
            reached = [(known, met.union(meets(stmt))) for known, met in paths.items()]
            if isinstance(stmt, ir.IfElse):
                tests = [ir.substitute(stmt.condition, dict(known)) for known, _ in reached]
                then, otherwise = (
                    dict(
                        path for path, test in zip(reached, tests, strict=True) if test is not never
                    )
                    for never in (ir.FALSE, ir.TRUE)
                )
                reached = [
                    *after(stmt.then, then).items(),
                    *after(stmt.otherwise, otherwise).items(),
                ]
            paths = {}
            for known, met in reached:
                known = frozenset(pair for pair in known if pair[0] not in ir.targets(stmt))
                if isinstance(stmt, ir.Store) and stmt.target in flags:
                    known |= (
                        {(stmt.target, stmt.value)} if isinstance(stmt.value, ir.Const) else set()
                    )
                paths[known] = paths.get(known, met) & met
        return paths

    return frozenset.intersection(*after(body, {frozenset(): frozenset()}).values())
