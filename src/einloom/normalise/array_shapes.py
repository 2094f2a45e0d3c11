"""Gives each array its final shape, and makes each access safe, by assumption or by a check."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from einloom import analysis, ir
from einloom.analysis.conditions import negation
from einloom.ir.records import record
from einloom.normalise.assumptions import LARGEST_SIZE, Facts
from einloom.normalise.delinearisation import find_rows, is_affine
from einloom.normalise.wrapping_integers import map_in_context

Guarded = set[tuple[str, ir.Location | None]]  # an array's name, and a statement that checks it


@record
class _ElementUse:
    element: ir.Load
    facts: Facts
    location: ir.Location | None


@record
class ShapedFunc:
    func: ir.Func
    guarded: Guarded
    in_bounds: ir.Expr  # no array is read past its end, given their lengths when flat


def shape_arrays(
    func: ir.Func, facts: Facts, copied: Mapping[ir.Tensor, int], finds_rows: bool
) -> ShapedFunc:
    """The length of each parameter, as `func` has it, counts its elements.

    Of the `copied` arrays, so many elements are used by their addresses.
    """
    accesses: dict[ir.Tensor, list[_ElementUse]] = defaultdict(list)

    def note(access: _ElementUse) -> ir.Expr:
        accesses[access.element.tensor].append(access)
        return access.element

    _map_accesses(func.loops, facts, note)
    guarded: Guarded = set()
    in_bounds, shaped, subscripts = [], {}, {}
    for array in _arrays(func):
        given, sites = array in func.params, accesses[array]
        if given:
            length = array.shape[0]
            assert isinstance(length, ir.Var)
            first = ir.Var(length.name, low=0, high=LARGEST_SIZE)
            facts.assumptions.given |= {length, first}
        if array in copied or not finds_rows:
            shaped[array] = replace(array, shape=(first,) if given else _count(array))
            indices: list[tuple[ir.Expr, ...]] = [(analysis.offset(s.element),) for s in sites]
            facts.ensure(copied.get(array, 0) - shaped[array].shape[0])
        else:
            shaped[array], indices = _layout(array, first if given else None, sites)
        subscripts[array] = iter(indices)
        if given and shaped[array].rank > 1:
            in_bounds += [s.facts.within(analysis.offset(s.element), length) for s in sites]

    def rewrite(access: _ElementUse) -> ir.Expr:
        array = access.element.tensor
        indices, tensor = next(subscripts[array]), shaped[array]
        if access.facts.assume(_fits(indices, tensor, access.facts)):
            return tensor[indices]
        guarded.add((array.name, access.location))
        return _checked(access.element, tensor, _out_of_bounds(tensor, access.location))

    body = _map_accesses(func.loops, facts, rewrite)
    return ShapedFunc(_with_arrays(func, body, shaped), guarded, ir.all_of(in_bounds))


def check_arrays(func: ir.Func, guarded: Guarded) -> ir.Func:
    """With flat arrays, and a check on every access."""
    flat = {
        array: replace(array, shape=(array.shape[0],) if array in func.params else _count(array))
        for array in _arrays(func)
    }

    def check(stmt: ir.Stmt) -> ir.Body:
        def rule(node: ir.Expr) -> ir.Expr:
            if not (isinstance(node, ir.Load) and node.indices):
                return node
            array = node.tensor
            failure = _out_of_bounds(array, stmt.location)
            if array in func.params and (array.name, stmt.location) not in guarded:
                message = f"{array.name} has too few elements for these sizes"
                failure = ir.Failure(ir.ArgumentError, message, stmt.location)
            return _checked(node, flat[array], failure)

        return (ir.map_own_exprs(stmt, ir.rewriter(rule)),)

    return _with_arrays(func, ir.transform(func.loops, check), flat)


def without_array_checks(func: ir.Func) -> ir.Func:
    """Undoes `check_arrays`, but that the arrays stay flat."""

    def rule(node: ir.Expr) -> ir.Expr:
        match node:
            case ir.Load(array, [ir.Checked(offset, limit)]) if limit is array.shape[0]:
                return array[offset]
        return node

    return replace(func, body=ir.map_exprs(func.loops, ir.rewriter(rule)))


def _arrays(func: ir.Func) -> list[ir.Tensor]:
    local = [stmt.tensor for stmt in ir.find_all(func.loops, ir.Alloc)]
    return [each for each in (*func.params, *local) if isinstance(each, ir.Tensor) and each.rank]


def _with_arrays(func: ir.Func, body: ir.Body, new: dict[ir.Tensor, ir.Tensor]) -> ir.Func:
    params = tuple(new[each] if isinstance(each, ir.Tensor) else each for each in func.params)
    return replace(func, params=params, body=ir.redeclared(body, new))


def _count(array: ir.Tensor) -> tuple[ir.Expr]:
    return (ir.product(array.shape),)


def _out_of_bounds(array: ir.Tensor, location: ir.Location | None) -> ir.Failure:
    return ir.Failure(ir.BoundsError, f"an index into {array.name} is out of range", location)


def _checked(element: ir.Load, flat: ir.Tensor, failure: ir.Failure) -> ir.Load:
    return flat[ir.Checked(analysis.offset(element), flat.shape[0], failure)]


def _fits(indices: tuple[ir.Expr, ...], tensor: ir.Tensor, facts: Facts) -> ir.Expr:
    if ir.loads(*indices):
        return ir.FALSE
    return ir.all_of(facts.within(*pair) for pair in zip(indices, tensor.shape, strict=True))


def _layout(
    array: ir.Tensor, first: ir.Var | None, sites: list[_ElementUse]
) -> tuple[ir.Tensor, list[tuple[ir.Expr, ...]]]:
    """The first shape that holds every access: as declared, with the rows that are found, or flat.

    `first` is the first extent of a parameter; that of a local array follows from its size.
    """

    def with_widths(widths: tuple[ir.Expr, ...]) -> ir.Tensor:
        same = widths == array.shape[1:]
        rows = array.shape[0] if same else _count(array)[0] // ir.product(widths)
        return replace(array, shape=(first or sites[0].facts.bounds.simplify(rows), *widths))

    def holds(tensor: ir.Tensor, indices: list[tuple[ir.Expr, ...]]) -> bool:
        pairs = zip(indices, sites, strict=True)
        return all(_fits(at, tensor, site.facts) is not ir.FALSE for at, site in pairs)

    if not sites:
        return replace(array, shape=(first or array.shape[0], *array.shape[1:])), []
    declared = [site.element.indices for site in sites]
    natural = all(is_affine(site.element.indices[-1], site.facts) for site in sites)
    if array.rank > 1 and natural and holds(tensor := with_widths(array.shape[1:]), declared):
        return tensor, declared
    offsets = [analysis.offset(site.element) for site in sites]
    if not ir.loads(*offsets):
        rows = find_rows([(at, site.facts) for at, site in zip(offsets, sites, strict=True)])
        if holds(tensor := with_widths(rows.widths), rows.indices):
            return tensor, rows.indices
    return with_widths(()), [(offset,) for offset in offsets]


def _map_accesses(body: ir.Body, facts: Facts, rule: Callable[[_ElementUse], ir.Expr]) -> ir.Body:
    """Applies `rule` to each element of an array, in an order that depends only on `body`."""

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        def change(node: ir.Expr, here: Facts) -> ir.Expr:
            if isinstance(node, ir.Load) and node.indices:
                return rule(_ElementUse(node, here, stmt.location))
            return node

        new = ir.map_own_exprs(stmt, lambda expr: map_in_context(expr, facts, change))
        match new:
            case ir.For(var, ir.Range() as domain, inner):
                return replace(new, body=_map_accesses(inner, facts.enter(var, domain), rule))
            case ir.While(condition, inner):
                return replace(new, body=_map_accesses(inner, facts.given(condition), rule))
            case ir.IfElse(condition, then, otherwise):
                then = _map_accesses(then, facts.given(condition), rule)
                otherwise = _map_accesses(otherwise, facts.given(negation(condition)), rule)
                return replace(new, then=then, otherwise=otherwise)
        return new

    return tuple(map(visit, body))
