"""Visiting and rewriting statements."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from itertools import chain
from operator import is_not
from types import UnionType
from typing import TypeVar

from einloom.ir.control import Cond, Loop, Operand, Yield, operands
from einloom.ir.exprs import Expr, Load, Tensor, Var
from einloom.ir.ops import Region
from einloom.ir.rewrite import ExprMap, substituter, tensor_replacer, tensors_in, variables_in
from einloom.ir.stmts import (
    Alloc,
    Block,
    Body,
    Break,
    Check,
    For,
    IfElse,
    Invoke,
    Let,
    Merge,
    Nested,
    Prefetch,
    Range,
    Reduce,
    Stmt,
    Store,
    View,
    While,
)

_T = TypeVar("_T")
_Node = TypeVar("_Node", bound=Stmt | Expr)


def bodies(stmt: Stmt) -> tuple[Body, ...]:
    return tuple([getattr(stmt, name) for name in stmt.BODIES]) if stmt.BODIES else ()


def remembered(fact: Callable[[_Node], _T]) -> Callable[[_Node], _T]:
    """Works a fact out once for each statement or expression. A step leaves most of a function's as
    they are, so the next step's questions about the whole function cost little."""
    name = f"_{fact.__module__}.{fact.__name__}"

    @wraps(fact)
    def recall(node: _Node) -> _T:
        known: dict[str, _T] = node.__dict__
        if name not in known:
            known[name] = fact(node)
        return known[name]

    return recall


@remembered
def _nested(stmt: Stmt) -> Body:
    return tuple(chain.from_iterable(map(statements, bodies(stmt))))


@remembered
def _used(stmt: Stmt) -> tuple[Tensor, ...]:
    if not stmt.BODIES:
        return tuple(tensors_in(*own_exprs(stmt)))
    inner = chain.from_iterable(map(used_tensors, bodies(stmt)))
    return tuple(dict.fromkeys(chain(tensors_in(*own_exprs(stmt)), inner)))


@remembered
def _written(stmt: Stmt) -> tuple[Tensor, ...]:
    found = [each.tensor for each in targets(stmt)]
    for name in stmt.BODIES:
        found += chain.from_iterable(map(_written, getattr(stmt, name)))
    return tuple(dict.fromkeys(found))


def statements(body: Body) -> Iterator[Stmt]:
    """Each statement, before those nested in it."""
    found: list[Stmt] = []
    for stmt in body:
        found.append(stmt)
        if stmt.BODIES:
            found += _nested(stmt)
    return iter(found)


def find_all(body: Body, kind: type[_T]) -> list[_T]:
    """The statements of this class, at any depth."""
    return [stmt for stmt in statements(body) if isinstance(stmt, kind)]


def contains(body: Body, kind: type | UnionType) -> bool:
    return any(isinstance(stmt, kind) for stmt in statements(body))


def loop_depth(body: Body) -> int:
    depths = (isinstance(s, For) + loop_depth(inner) for s in body for inner in bodies(s))
    return max(depths, default=0)


def perfect_nest(loop: For) -> list[For]:
    """The loop, and each one below it that is all of the body of the one before."""
    band = [loop]
    while len(band[-1].body) == 1 and isinstance(inner := band[-1].body[0], For):
        band.append(inner)
    return band


@remembered
def own_exprs(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions of this statement, targets included, but not those of nested ones."""
    match stmt:
        case For(domain=Range(start, stop)):
            return (start, stop)
        case For(domain=Merge(stop, support)):
            return (stop, support)
        case Block():
            return (*stmt.bindings, stmt.where, *[axis.extent for axis in stmt.axes])
        case Store():
            return (stmt.target, stmt.value)
        case Reduce():
            return (*stmt.targets, *stmt.values)
        case Let():
            return (stmt.value,)
        case IfElse() | While() | Check() | Cond():
            return (stmt.condition,)
        case Prefetch():
            return (stmt.target,)
        case Invoke():
            passed = zip(stmt.arguments, stmt.accesses, strict=True)
            return (*targets(stmt), *[argument for argument, access in passed if access != "w"])
        case Alloc():
            return stmt.tensor.shape
        case Loop() | Yield():
            scalars = tuple(each for each in operands(stmt) if isinstance(each, Expr))
            match stmt:
                case Loop(counter=(_, Range(start, stop))):
                    return (start, stop, *scalars)
            return scalars
    return ()


def all_exprs(body: Body) -> list[Expr]:
    return [expr for stmt in statements(body) for expr in own_exprs(stmt)]


def targets(stmt: Stmt) -> tuple[Load, ...]:
    """The elements that this statement itself writes."""
    match stmt:
        case Store():
            return (stmt.target,)
        case Reduce():
            return stmt.targets
        case Nested(func):
            body = func.body
            written = dict(body.updates) if isinstance(body, Region) else written_tensors(body)
            return tuple(each[(0,) * each.rank] for each in written if each in func.params)
        case Invoke():
            return (*stmt.pointers("w"), *filter(None, [stmt.result]))
    return ()


def read_exprs(stmt: Stmt) -> tuple[Expr, ...]:
    """What this statement itself evaluates: of a target, only the indices."""
    written = targets(stmt)
    return (*own_exprs(stmt)[len(written) :], *[i for each in written for i in each.indices])


def written_tensors(body: Body) -> list[Tensor]:
    return list(dict.fromkeys(chain.from_iterable(map(_written, body))))


def used_tensors(body: Body) -> list[Tensor]:
    return list(dict.fromkeys(chain.from_iterable(map(_used, body))))


def last_uses(body: Body) -> dict[Tensor, int]:
    """For each tensor, the position of the last statement that uses it."""
    return {tensor: position for position, stmt in enumerate(body) for tensor in _used(stmt)}


def allocated_tensors(body: Body) -> set[Tensor]:
    return {stmt.tensor for stmt in find_all(body, Alloc)}


def aliased_tensors(body: Body) -> set[Tensor]:
    """Those that it gives another name, and those names."""
    views = find_all(body, View)
    return {tensor for view in views for tensor in (view.tensor, view.base)}


def used_variables(body: Body) -> frozenset[Var]:
    return variables_in(*all_exprs(body))


def defined_variables(body: Body) -> set[Var]:
    """Those of its loops and Lets, at any depth."""
    return {stmt.var for stmt in statements(body) if isinstance(stmt, For | Let)}


def may_break(body: Body) -> bool:
    return contains(body, Break)


def leaves_loop(body: Iterable[Stmt]) -> bool:
    """Whether it may break out of the loop that it stands in, and not just an inner one."""
    return any(
        isinstance(stmt, Break)
        or (isinstance(stmt, IfElse) and leaves_loop(stmt.then + stmt.otherwise))
        for stmt in body
    )


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    """The statement itself if nothing changes, so that what is remembered of it still serves."""
    changed = {}
    for name in stmt.BODIES:
        old = getattr(stmt, name)
        if len(new := change(old)) != len(old) or any(map(is_not, new, old)):
            changed[name] = new
    return stmt.with_fields(**changed) if changed else stmt


def map_own_exprs(stmt: Stmt, change: ExprMap) -> Stmt:
    """Applies `change` to `own_exprs`, but for an Alloc's shape. A target must stay a Load."""

    def target(element: Load) -> Load:
        changed = change(element)
        assert isinstance(changed, Load)
        return changed

    def scalar(operand: Operand) -> Operand:
        return change(operand) if isinstance(operand, Expr) else operand

    match stmt:
        case For(domain=Range(start, stop)):
            return stmt.with_fields(domain=Range(change(start), change(stop)))
        case For(domain=Merge(stop, support)):
            return stmt.with_fields(domain=Merge(change(stop), change(support)))
        case Block():
            return stmt.with_fields(
                axes=tuple(replace(axis, extent=change(axis.extent)) for axis in stmt.axes),
                bindings=tuple(map(change, stmt.bindings)),
                where=change(stmt.where),
            )
        case Store():
            return stmt.with_fields(target=target(stmt.target), value=change(stmt.value))
        case Reduce():
            return stmt.with_fields(
                targets=tuple(map(target, stmt.targets)),
                values=tuple(map(change, stmt.values)),
            )
        case Let():
            return stmt.with_fields(value=change(stmt.value))
        case IfElse() | While() | Check() | Cond():
            return stmt.with_fields(condition=change(stmt.condition))
        case Prefetch():
            return stmt.with_fields(target=target(stmt.target))
        case Invoke(_, arguments, _, result):
            result = result and target(result)
            return stmt.with_fields(arguments=tuple(map(change, arguments)), result=result)
        case Yield(values):
            return stmt.with_fields(values=tuple(each and scalar(each) for each in values))
        case Loop(counter, carried):
            if counter:
                counter = counter[0], Range(change(counter[1].start), change(counter[1].stop))
            carried = tuple(replace(c, start=c.start and scalar(c.start)) for c in carried)
            return stmt.with_fields(counter=counter, carried=carried)
    return stmt


def map_exprs(body: Body, change: ExprMap) -> Body:
    """Applies `change` to the expressions of each statement, nested ones included."""

    def visit(body: Body) -> Body:
        return tuple([map_bodies(map_own_exprs(stmt, change), visit) for stmt in body])

    return visit(body)


def transform(body: Body, rule: Callable[[Stmt], Body]) -> Body:
    """Replaces each statement by what `rule` makes of it, nested statements first."""

    def visit(body: Body) -> Body:
        return tuple([result for stmt in body for result in rule(map_bodies(stmt, visit))])

    return visit(body)


def redeclared(body: Body, tensors: Mapping[Tensor, Tensor]) -> Body:
    """With others allocated in place of these tensors. Their accesses are left to the caller."""

    def declare(stmt: Stmt) -> Body:
        if isinstance(stmt, Alloc) and stmt.tensor in tensors:
            return (replace(stmt, tensor=tensors[stmt.tensor]),)
        return (stmt,)

    return transform(body, declare)


def fresh_copy(body: Body, values: Mapping[Expr, Expr] | None = None) -> Body:
    """The same statements, with variables and buffers of their own, to stand beside these.

    `values` replace variables from outside them.
    """
    inner = list(statements(body))
    variables = {s.var: replace(s.var) for s in inner if isinstance(s, For | Let)}
    rename = substituter(dict([*variables.items(), *(values or {}).items()]))
    tensors = {
        s.tensor: replace(s.tensor, shape=tuple(map(rename, s.tensor.shape)))
        for s in inner
        if isinstance(s, Alloc)
    }
    retarget = tensor_replacer(tensors)

    def declare(stmt: Stmt) -> Body:
        if isinstance(stmt, For | Let):
            return (replace(stmt, var=variables[stmt.var]),)
        return (Alloc(tensors[stmt.tensor]) if isinstance(stmt, Alloc) else stmt,)

    return map_exprs(transform(body, declare), lambda expr: retarget(rename(expr)))
