"""Undoes a memory plan: each stretch of a workspace becomes an array of its own, while it is live.

A compiler that prints C places its temporaries at fixed offsets in one array of bytes, and uses
each place again. Here a nest gets a typed array for each stretch that it uses, as a cache would.
Whatever is newer than the workspace is copied back before the workspace is used, and at the end.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from einloom import analysis, ir
from einloom.analysis.conditions import gaps_of, lazy_conjuncts, negation
from einloom.ir.records import record
from einloom.normalise.views import Views, element_at

Box = dict[ir.Var, range]
_ALL = range(-(1 << 62), 1 << 62)
_SPARSEST = 4  # bytes that are copied, for each that is used


@record
class _Use:
    element: ir.Load
    span: range  # in bytes, as all are here
    points: int
    is_certain: bool  # whether it is sure to reach both ends of its span
    is_write: bool
    fills: bool  # whether it sets all of its span


@dataclass
class _Cluster:
    """Uses by one statement whose spans overlap, in the order in which they stand."""

    span: range
    uses: list[_Use]

    @property
    def dtype(self) -> ir.DType | None:
        dtypes = {use.element.dtype for use in self.uses}
        return dtypes.pop() if len(dtypes) == 1 and self.span != _ALL else None

    @property
    def is_overwritten(self) -> bool:
        first = self.uses[0]
        alike = all(use.element is first.element for use in self.uses)
        return first.fills and first.span == self.span and alike

    def lies_in(self, piece: "_Piece") -> bool:
        return piece.array.dtype is self.dtype and _common(piece.span, self.span) == self.span

    @property
    def repays_copying(self) -> bool:
        used = sum(use.points * use.element.dtype.size for use in self.uses)
        return len(self.span) <= _SPARSEST * used and any(use.points > 1 for use in self.uses)


@record
class _Piece:
    """Bytes of the workspace whose present values are in an array that starts at `origin`."""

    span: range
    array: ir.Tensor
    origin: int
    is_dirty: bool


@dataclass
class _Cache:
    base: ir.Tensor
    size: int  # of what is sure to exist
    out: list[ir.Stmt]
    pieces: list[_Piece] = field(default_factory=list)
    reach: int = 0  # of the copies

    def make_room(self, clusters: list[_Cluster]) -> None:
        """For a whole statement, as one cluster may evict the piece that would serve another."""
        needing = [x for x in clusters if not (self._may_copy(x) and x.is_overwritten)]
        while missing := [x for x in needing if not any(x.lies_in(each) for each in self.pieces)]:
            for cluster in missing:
                self.flush(cluster.span)
            needing = [x for x in needing if not any(x is each for each in missing)]

    def _may_copy(self, cluster: _Cluster) -> bool:
        fits = cluster.dtype and cluster.span.start >= 0 and cluster.span.stop <= self.size
        return bool(fits) and cluster.repays_copying

    def place(self, cluster: _Cluster, location: ir.Location | None) -> _Piece | None:
        """Where the statement is to find these bytes. None for the workspace itself."""
        span, dtype, may_copy = cluster.span, cluster.dtype, self._may_copy(cluster)
        writes = any(use.is_write for use in cluster.uses)
        if not (may_copy and cluster.is_overwritten):
            for at, piece in enumerate(self.pieces):
                if cluster.lies_in(piece):
                    self.pieces[at] = replace(piece, is_dirty=piece.is_dirty or writes)
                    return piece
        if not (dtype and may_copy):
            return None
        array = ir.Tensor(self.base.name, dtype, (ir.as_index(len(span) // dtype.size),))
        self.out.append(ir.Alloc(array, location=location))
        self.reach = max(self.reach, span.stop)
        new = _Piece(span, array, span.start, writes)
        if cluster.is_overwritten:
            self._forget(span)
        else:
            self._copy(new, span, back=False)
        self.pieces.append(new)
        return new

    def flush(self, span: range) -> None:
        for piece in self.pieces:
            if piece.is_dirty and _common(piece.span, span):
                self._copy(piece, piece.span, back=True)
        self.pieces = [piece for piece in self.pieces if not _common(piece.span, span)]

    def _forget(self, span: range) -> None:
        """An element that loses only some of its bytes leaves the others in the workspace."""
        kept = [piece for piece in self.pieces if not _common(piece.span, span)]
        for piece in (piece for piece in self.pieces if _common(piece.span, span)):
            size, (first, last) = piece.array.dtype.size, (piece.span.start, piece.span.stop)
            low, high = span.start // size * size, -(-span.stop // size) * size
            for start, is_cut in ((low, low < span.start), (high - size, high > span.stop)):
                if is_cut and piece.is_dirty and start in piece.span:
                    self._copy(piece, range(start, start + size), back=True)
            kept += [replace(piece, span=x) for x in (range(first, low), range(high, last)) if x]
        self.pieces = kept

    def _copy(self, piece: _Piece, span: range, *, back: bool) -> None:
        own = piece.array[(span.start - piece.origin) // piece.array.dtype.size]
        shared = element_at(self.base, span.start // self.base.dtype.size)
        pointers = (shared, own) if back else (own, shared)
        self.out.append(ir.Invoke("memcpy", (*pointers, ir.as_index(len(span))), ("w", "r", "")))


def split_workspaces(func: ir.Func, views: Views) -> tuple[ir.Func, dict[ir.Tensor, int]]:
    """With the number of elements that the copies need of each workspace."""
    needed: dict[ir.Tensor, int] = {}
    body = func.loops
    for base in dict.fromkeys(views.values()):
        names = {base, *(view for view in views if views[view] is base)}
        is_sized = base in func.params or not ir.variables_in(*base.shape)
        if is_sized and all(name.dtype.size >= base.dtype.size for name in names):
            body = _split(body, base, names, needed)
    return replace(func, body=body), needed


def _split(
    body: ir.Body, base: ir.Tensor, names: set[ir.Tensor], needed: dict[ir.Tensor, int]
) -> ir.Body:
    each = [_clusters(list(_uses(stmt, names, {}, True))) for stmt in body]
    uses = [use for clusters in each for cluster in clusters for use in cluster.uses]
    is_plain = all(use.element.dtype.size == base.dtype.size for use in uses)
    if is_plain and all(len(x) < 2 and all(c.dtype for c in x) for x in each):
        return body
    count = ir.constant(ir.product(base.shape))
    ends = [use.span.stop for use in uses if use.is_certain]
    size = max(ends, default=0) if count is None else count * base.dtype.size
    cache = _Cache(base, size, [])
    for stmt, clusters in zip(body, each, strict=True):
        is_tangled = not all(x.dtype for x in clusters) or _has_phases(stmt, clusters)
        if is_tangled or ir.leaves_loop((stmt,)) or base in ir.allocated_tensors(_inner(stmt)):
            cache.flush(_ALL)
            cache.out.append(_entered(stmt, base, names, needed))
            continue
        elements: dict[ir.Expr, ir.Expr] = {}
        cache.make_room(clusters)
        for cluster in clusters:
            if piece := cache.place(cluster, stmt.location):
                first = piece.origin // piece.array.dtype.size
                moved = {use.element: analysis.offset(use.element) - first for use in cluster.uses}
                elements |= {element: piece.array[at] for element, at in moved.items()}
        cache.out += ir.map_exprs((stmt,), ir.substituter(elements)) if elements else (stmt,)
    cache.flush(_ALL)
    if cache.reach:
        needed[base] = max(needed.get(base, 0), cache.reach // base.dtype.size)
    return tuple(cache.out)


def _inner(stmt: ir.Stmt) -> ir.Body:
    return tuple(each for body in ir.bodies(stmt) for each in body)


def _has_phases(stmt: ir.Stmt, clusters: list[_Cluster]) -> bool:
    """Whether it is a branch, whose nests may not run, or one element stands in two places."""
    elements = [{use.element for use in cluster.uses} for cluster in clusters]
    is_shared = sum(map(len, elements)) > len(set().union(*elements))
    return is_shared or (
        bool(clusters) and isinstance(stmt, ir.IfElse) and ir.loop_depth((stmt,)) > 0
    )


def _entered(
    stmt: ir.Stmt, base: ir.Tensor, names: set[ir.Tensor], needed: dict[ir.Tensor, int]
) -> ir.Stmt:
    """With each body that holds several nests split by itself."""

    def change(body: ir.Body) -> ir.Body:
        nests = [each for each in body if ir.loop_depth((each,))]
        if len(nests) > 1 or (nests and isinstance(stmt, ir.IfElse)):
            return _split(body, base, names, needed)
        return tuple(_entered(each, base, names, needed) for each in body)

    return ir.map_bodies(stmt, change)


def _common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _clusters(uses: list[_Use]) -> list[_Cluster]:
    spans: list[range] = []
    for span in sorted({use.span for use in uses}, key=lambda span: span.start):
        if spans and span.start < spans[-1].stop:
            span = range(spans[-1].start, max(span.stop, spans.pop().stop))
        spans.append(span)
    grouped: dict[range, list[_Use]] = defaultdict(list)
    for use in uses:
        grouped[next(span for span in spans if use.span.start in span)].append(use)
    return [_Cluster(span, members) for span, members in grouped.items()]


def _uses(stmt: ir.Stmt, names: set[ir.Tensor], box: Box, is_certain: bool) -> Iterator[_Use]:
    """The box holds the loops around it that have constant bounds, narrowed by its guards."""
    if names.isdisjoint(ir.used_tensors((stmt,))):
        return
    for expr in ir.read_exprs(stmt):
        yield from _reads(expr, names, box, is_certain, set())
    for target in ir.targets(stmt):
        if target.tensor in names:
            yield _use(target, box, is_certain, is_write=True)
    inner: list[tuple[Box, bool]] = [(box, False)] * len(ir.bodies(stmt))
    match stmt:
        case ir.For(var, ir.Range(ir.Const(start), ir.Const(stop)), body) if start < stop:
            inner = [(box | {var: range(start, stop)}, not ir.leaves_loop(body))]
        case ir.IfElse(condition):
            inner = [_narrowed(box, holds) for holds in (condition, negation(condition))]
    for body, (narrower, is_exact) in zip(ir.bodies(stmt), inner, strict=True):
        for each in body:
            yield from _uses(each, names, narrower, is_certain and is_exact)


def _reads(
    expr: ir.Expr, names: set[ir.Tensor], box: Box, is_certain: bool, seen: set[ir.Expr]
) -> Iterator[_Use]:
    if expr in seen:
        return
    seen.add(expr)
    if isinstance(expr, ir.Load) and expr.tensor in names:
        yield _use(expr, box, is_certain, is_write=False)
    if not isinstance(expr, ir.If):
        for operand in expr.operands:
            yield from _reads(operand, names, box, is_certain, seen)
        return
    yield from _reads(expr.condition, names, box, is_certain, seen)
    for holds, value in ((expr.condition, expr.then), (negation(expr.condition), expr.otherwise)):
        narrower, is_exact = _narrowed(box, holds)
        yield from _reads(value, names, narrower, is_certain and is_exact, set())


def _narrowed(box: Box, condition: ir.Expr) -> tuple[Box, bool]:
    """And whether the condition holds at every point of that box."""
    box, is_exact = dict(box), True
    for part in lazy_conjuncts(condition):
        gaps = [] if ir.loads(part) else gaps_of(part)
        is_exact &= bool(gaps)
        for gap in gaps:
            span = None
            match ir.index.split_terms(gap):
                case (((ir.Var() as var, 1 | -1 as sign),), offset) if var in box:
                    limit = range(_ALL.start, 1 - offset) if sign > 0 else range(offset, _ALL.stop)
                    if span := _common(box[var], limit):
                        box[var] = span
            is_exact &= bool(span)
    return box, is_exact


def _use(element: ir.Load, box: Box, is_certain: bool, *, is_write: bool) -> _Use:
    at, size = analysis.offset(element), element.dtype.size
    ends = {var: (ir.as_index(span.start), ir.as_index(span[-1])) for var, span in box.items()}
    low, high = analysis.Bounds(ends).low(at), analysis.Bounds(ends).high(at)
    if low is None or high is None or ir.loads(at) or not at.variables <= box.keys():
        return _Use(element, _ALL, 1, False, is_write, False)
    terms = ir.index.split_terms(at)[0]
    steps = sorted((abs(n), len(box[x])) for x, n in terms if isinstance(x, ir.Var))
    is_certain &= len(steps) == len(terms)
    strides = [math.prod(count for _, count in steps[:n]) for n in range(len(steps))]
    fills = is_write and is_certain and strides == [step for step, _ in steps]
    points = math.prod(map(len, box.values()))
    return _Use(element, range(low * size, (high + 1) * size), points, is_certain, is_write, fills)
