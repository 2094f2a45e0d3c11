"""The statements of a program and their accesses, each in terms of the loops around it."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import field, replace
from functools import lru_cache
from itertools import count

from einloom import ir
from einloom.analysis.bounds import Bounds, recombine
from einloom.analysis.inits import hoist_inits
from einloom.ir.records import record

# An index that the loops alone don't fix.
ANYWHERE = ir.Var("...")
# Each call out of the function writes this, which keeps such calls in their order.
_WORLD = ir.Tensor("the_outside_world", ir.INDEX, (ir.as_index(1),))
_ANY_RANGE = ir.Range(-ANYWHERE, ANYWHERE)

# When an instance of a statement runs, in lexicographic order: the statement's place in the text
# alternates with the variable of each loop around it.
Time = tuple[int | ir.Expr, ...]


@record(eq=False)
class Site:
    """A statement with nothing nested in it. Its loops and guard read nothing that changes."""

    stmt: ir.Stmt
    key: Hashable  # the same wherever the statement is moved
    time: Time
    loops: tuple[ir.For, ...]
    guard: ir.Expr
    certain: bool  # it runs at every point that those allow, and not just at some
    block: ir.Block | None


@record(eq=False)
class Access:
    site: Site
    element: ir.Load
    guard: ir.Expr  # weaker than the site's for what a condition or a bound around it reads
    writes: bool = False
    reducer: ir.Reducer | None = None  # set when it folds into the element

    @property
    def tensor(self) -> ir.Tensor:
        return self.element.tensor

    @property
    def reads(self) -> bool:
        return not self.writes or self.reducer is not None


def accesses(body: ir.Body, of: Collection[ir.Tensor] | None = None) -> list[Access]:
    """In program order. Tensors that are allocated inside the statements of `body` are left out."""
    inner = [stmt for root in body for nested in ir.bodies(root) for stmt in ir.statements(nested)]
    private = {stmt.tensor for stmt in inner if isinstance(stmt, ir.Alloc)}
    return [
        access
        for site, scope in _SiteFinder(body).sites()
        for access in scope.accesses(site, of)
        if access.tensor not in private
    ]


def sites(body: ir.Body) -> list[Site]:
    return [site for site, _ in _SiteFinder(body).sites()]


def written(body: ir.Body) -> set[ir.Tensor]:
    """The tensors that `body` may change."""
    calls = ir.contains(body, ir.Invoke)
    return {*ir.written_tensors(body), *[_WORLD] * calls}


def used(body: ir.Body) -> set[ir.Tensor]:
    """The tensors whose values or structure `body` needs."""
    found = ir.used_tensors(body)
    return {*found, *(tensor.structure for tensor in found)}


def exposed(body: ir.Body) -> set[ir.Tensor]:
    """The tensors whose address an external function gets, so that their layout is fixed."""
    calls = ir.find_all(body, ir.Invoke)
    return {pointer.tensor for call in calls for pointer in call.pointers()}


@record
class _Surroundings:
    """What the statements around a site amount to."""

    changing: set[ir.Tensor]
    values: dict[ir.Expr, ir.Expr] = field(default_factory=dict)  # of axes and of Lets
    time: Time = ()
    loops: tuple[ir.For, ...] = ()
    guard: ir.Expr = ir.TRUE
    certain: bool = True
    block: ir.Block | None = None
    tested: tuple[tuple[ir.Load, ir.Expr], ...] = ()  # what those statements read, and when

    def fixed(self, expr: ir.Expr) -> ir.Expr:
        """In terms of the loops, or else ANYWHERE."""
        expr = ir.substitute(expr, self.values) if self.values else expr
        changes = any(element.tensor in self.changing for element in ir.loads(expr))
        return ANYWHERE if changes or ANYWHERE in expr.variables else expr

    def element(self, element: ir.Load) -> ir.Load:
        return ir.Load(element.tensor, tuple(map(self.fixed, element.indices)))

    def reading(self, *exprs: ir.Expr) -> "_Surroundings":
        found = tuple((self.element(element), self.guard) for element in ir.loads(*exprs))
        return replace(self, tested=tuple(dict.fromkeys(self.tested + found))) if found else self

    def assuming(self, condition: ir.Expr) -> "_Surroundings":
        parts = [self.fixed(part) for part in ir.conjuncts(condition)]
        guard = ir.all_of([self.guard, *(part for part in parts if part is not ANYWHERE)])
        certain = self.certain and ANYWHERE not in parts
        return replace(self.reading(condition), guard=guard, certain=certain) if parts else self

    def naming(self, variables: Sequence[ir.Var], values: Sequence[ir.Expr]) -> "_Surroundings":
        named: dict[ir.Expr, ir.Expr] = dict(zip(variables, map(self.fixed, values), strict=True))
        for var, value in named.items():
            if value is ANYWHERE and var.dtype is not ir.INDEX:
                named[var] = ir.cast(ANYWHERE, var.dtype)
        return replace(self, values={**self.values, **named})

    def inside(self, loop: ir.For, place: int) -> "_Surroundings":
        header = ir.own_exprs(loop)
        first, second = map(self.fixed, header)
        known = ANYWHERE not in (first, second)
        if (first, second) != header:
            loop = replace(loop, domain=type(loop.domain)(first, second) if known else _ANY_RANGE)
        return replace(
            self.reading(*header),
            time=(*self.time, place, loop.var),
            loops=(*self.loops, loop),
            certain=self.certain and known and isinstance(loop.domain, ir.Range),
        )

    def accesses(self, site: Site, of: Collection[ir.Tensor] | None) -> Iterator[Access]:
        stmt = site.stmt
        targets = ir.targets(stmt)
        for element, guard in self.tested:
            if of is None or element.tensor in of:
                yield Access(site, element, guard)
        reducer = stmt.reducer if isinstance(stmt, ir.Reduce) else None
        for writes, elements in ((False, ir.loads(*ir.read_exprs(stmt))), (True, targets)):
            for element in (each for each in elements if of is None or each.tensor in of):
                folds = reducer if writes else None
                yield Access(site, self.element(element), self.guard, writes, folds)
        if isinstance(stmt, ir.Invoke):
            changed = written((stmt,))
            for tensor in (t for t in (_WORLD, *exposed((stmt,))) if of is None or t in of):
                for writes in {False, tensor in changed}:
                    yield Access(site, tensor[(ANYWHERE,) * tensor.rank], self.guard, writes)


class _SiteFinder:
    def __init__(self, body: ir.Body) -> None:
        self.body, self.places = hoist_inits(body), count()
        self.seen: Counter[Hashable] = Counter()

    def sites(self) -> Iterator[tuple[Site, _Surroundings]]:
        breaks = ir.may_break(self.body)
        return self._visit(self.body, _Surroundings(written(self.body), certain=not breaks))

    def _visit(self, body: ir.Body, scope: _Surroundings) -> Iterator[tuple[Site, _Surroundings]]:
        for stmt in body:
            match stmt:
                case ir.For():
                    yield from self._visit(stmt.body, scope.inside(stmt, next(self.places)))
                case ir.Block(axes=axes, bindings=bindings):
                    inner = scope.assuming(stmt.where).reading(*bindings)
                    inner = inner.naming([axis.var for axis in axes], bindings)
                    yield from self._visit(stmt.body, replace(inner, block=stmt))
                case ir.IfElse(condition, then, otherwise):
                    yield from self._visit(then, scope.assuming(condition))
                    if otherwise:
                        yield from self._visit(otherwise, scope.assuming(ir.prim("not", condition)))
                case ir.While(condition):
                    turns = ir.For(ir.Var("turn"), ir.Range.below(ANYWHERE), ())
                    inner = scope.inside(turns, next(self.places)).reading(condition)
                    yield from self._visit(stmt.body, inner)
                case ir.MatchedCall():
                    yield from self._visit(stmt.meaning, scope)
                case ir.Prefetch():
                    pass
                case _:
                    yield self._site(stmt, scope), scope
            if isinstance(stmt, ir.Let):
                scope = scope.naming([stmt.var], [stmt.value])

    def _site(self, stmt: ir.Stmt, scope: _Surroundings) -> Site:
        identity = scope.block and scope.block.name, id(stmt)
        self.seen[identity] += 1
        key, time = (identity, self.seen[identity]), (*scope.time, next(self.places))
        certain = scope.certain and not isinstance(stmt, ir.Invoke)
        return Site(stmt, key, time, scope.loops, scope.guard, certain, scope.block)


def bounds_in(loops: Sequence[ir.For]) -> Bounds:
    return Bounds().enter(*loops)


def binder(block: ir.Block) -> ir.ExprMap:
    """Rewrites an expression of the block's axes as one of the loops."""
    return ir.substituter({a.var: b for a, b in zip(block.axes, block.bindings, strict=True)})


def axis_loops(axes: Sequence[ir.Axis]) -> list[ir.For]:
    """A loop over the whole of each axis, with the axis's own variable."""
    return [ir.For(axis.var, ir.Range.below(axis.extent), ()) for axis in axes]


@lru_cache(maxsize=4096)
@ir.remembered
def offset(element: ir.Load) -> ir.Expr:
    """How many elements from its start a dense tensor's element lies."""
    steps = zip(element.indices, element.tensor.steps, strict=True)
    return recombine(ir.total(index * step for index, step in steps))


def element_of(leaf: ir.Stored) -> ir.Load:
    """The element whose presence is asked about."""
    tensor = leaf.tensor
    assert tensor.format is not None
    at = tensor.format.point(leaf.path, tensor.shape)
    return tensor[tuple(map(recombine, at))]
