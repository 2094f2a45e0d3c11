"""Sparse rows that are cut into pieces, with the loop over a row's pieces bound to blocks.

Only the data knows how many each row has. So a row's own team takes its first piece, and a kernel
before it takes all the others: it has a team for each stretch of as many entries, in which at most
one of those can start. That team finds its row by a search. It leaves any totals for the row's own
team to fold in, in order, so no step is atomic.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce

from einloom import analysis, ir
from einloom.backends.cuda.mapping.nodes import BLOCK_AXES, axis_of
from einloom.ir.code import Code, both, negation
from einloom.ir.index import split_terms
from einloom.ir.records import record
from einloom.schedule.legality import FOLDS, reorderable


def loops_over_pieces(func: ir.Func) -> set[ir.Var]:
    """Before sparse lowering, which hides that a loop's limits are positions, and so ascend."""
    bound = ir.find_all(func.loops, ir.For)
    return {
        loop.var
        for loop in bound
        if axis_of(loop) in BLOCK_AXES
        if any(isinstance(x, ir.Position) and x.path for x in ir.subexprs(loop.range.extent))
    }


def balanced(func: ir.Func, pieces: Collection[ir.Var]) -> ir.Func:
    def cut(body: ir.Body) -> ir.Body:
        parts: list[ir.Stmt] = []
        for stmt in body:
            if not axis_of(stmt):
                parts.append(ir.map_bodies(stmt, cut))
                continue
            paths = list(_paths(ir.transform((stmt,), _guarded), pieces))
            rows = _RowNest.of(paths[0], func) if len(paths) == 1 else None
            parts += rows.kernels() if rows else (stmt,)
        return tuple(parts)

    return replace(func, body=cut(func.loops)) if pieces else func


def _guarded(stmt: ir.Stmt) -> ir.Body:
    """The last block may have fewer rows. Its loop gets the length of the others', and a guard."""
    match stmt:
        case ir.For(var, ir.Range(start, ir.Prim("min", limits)), body, "thread"):
            most, rest = sorted(limits, key=lambda limit: not isinstance(limit, ir.Const))
            if isinstance(most, ir.Const):
                guarded = (ir.IfElse(ir.less(var, rest), body),)
                return (replace(stmt, domain=ir.Range(start, most), body=guarded),)
    return (stmt,)


def _paths(body: ir.Body, pieces: Collection[ir.Var]) -> Iterator[tuple[ir.Stmt, ...]]:
    for stmt in body:
        if isinstance(stmt, ir.For) and stmt.var in pieces:
            yield (stmt,)
        for inner in ir.bodies(stmt):
            yield from ((stmt, *path) for path in _paths(inner, pieces))


@record
class _RowNest:
    path: tuple[ir.Stmt, ...]  # from the kernel's root down to `pieces`
    loops: list[ir.For]  # over the rows
    between: list[ir.For]  # the others around `pieces`
    pieces: ir.For
    start: ir.Expr
    stop: ir.Expr
    length: int  # of a piece
    exists: ir.Expr  # the row does, as do all before it
    entries: ir.Expr  # there are at most so many
    totals: dict[tuple[ir.Tensor, ...], ir.Reducer]

    @staticmethod
    def of(path: tuple[ir.Stmt, ...], func: ir.Func) -> "_RowNest | None":
        *around, pieces = path
        assert isinstance(pieces, ir.For)
        if not (ends := _ends(pieces)) or not all(map(_is_one_way, around)):
            return None
        start, stop, length = ends
        outer = [stmt for stmt in around if isinstance(stmt, ir.For)]
        count = sum(loop.var in start.variables for loop in outer)
        loops, between = outer[:count], outer[count:]
        if not loops or not all(map(axis_of, loops)):
            return None
        inner, row = ir.defined_variables(path[:1]), _number(loops)
        if not all(_is_known(loop.range.stop, inner) for loop in outer[1:]):
            return None
        first, last = (_parent(end) for end in (start, stop))
        if first is None or (first - row).variables & inner or last is not first + 1:
            return None
        tests = [s.condition for s in around if isinstance(s, ir.IfElse)]
        guards = [x for x in ir.conjuncts(ir.all_of(tests)) if x.variables & row.variables]
        totals, entries = _totals(path, func), _most_entries(pieces, start, inner)
        if totals is None or entries is None or not all(_is_limit(x, row, inner) for x in guards):
            return None
        exists = ir.all_of(guards)
        return _RowNest(path, loops, between, pieces, start, stop, length, exists, entries, totals)

    def kernels(self) -> ir.Body:
        slots = ir.ceildiv(self.entries, self.length)
        shape = (slots, *[loop.range.stop for loop in self.between])
        carries = {
            total: ir.Tensor(f"{total.name}_carry", total.dtype, (*shape, *total.shape))
            for group in self.totals
            for total in group
        }
        later = self._later_pieces(slots, carries)
        return (*map(ir.Alloc, carries.values()), *later, *self._first_pieces(carries))

    def _first_pieces(self, carries: dict[ir.Tensor, ir.Tensor]) -> ir.Body:
        code, count = Code(), self.pieces.range.stop
        with code.when(ir.less(0, count)):
            code.add(ir.Let(self.pieces.var, ir.as_index(0)), *self.pieces.body)
        for group, reducer in self.totals.items():
            with code.loop("piece", 1, count) as piece, _cells(code, group[0]) as at:
                place = self._place(self.start // self.length + piece) + at
                items = tuple(carries[total][place] for total in group)
                code.add(ir.Reduce(tuple(total[at] for total in group), reducer, items))
        return self._around(tuple(code.stmts), self.path[:-1], keeps_all=True)

    def _later_pieces(self, slots: ir.Expr, carries: dict[ir.Tensor, ir.Tensor]) -> ir.Body:
        counters = [ir.Var("stretch") for _ in self.loops]
        sizes = [loop.range.stop for loop in self.loops]
        slot, code, work = ir.flattened(counters, sizes), Code(), Code()
        piece = work.let("piece", slot - self.start // self.length)
        with work.when(both(ir.less(0, piece), ir.less(piece, self.pieces.range.stop))):
            for group, reducer in self.totals.items():
                with _cells(work, group[0]) as at:
                    for total, identity in zip(group, reducer.identity, strict=True):
                        work.set(total[at], identity)
            work.add(ir.Let(self.pieces.var, piece), *self.pieces.body)
            for total, carry in carries.items():
                with _cells(work, total) as at:
                    work.set(carry[self._place(slot) + at], total[at])
        row = self._row_of(code, slot * self.length)
        with code.when(both(ir.less(row, ir.product(sizes)), ir.less(slot, slots))):
            body = self._around(tuple(work.stmts), self.path[:-1], keeps_all=False)
            code.add(*ir.fresh_copy(body, self._counters(row)))
        shared = set(ir.written_tensors(self.pieces.body)) - ir.allocated_tensors(self.path[:1])
        notes = (FOLDS,) if shared and FOLDS in self.pieces.annotations else ()
        body, sizes[0] = tuple(code.stmts), ir.ceildiv(slots, ir.product(sizes[1:]))
        for loop, var, size in reversed(list(zip(self.loops, counters, sizes, strict=True))):
            new = replace(loop, var=var, domain=ir.Range.below(size), body=body)
            body = (replace(new, annotations=tuple(dict.fromkeys(notes + loop.annotations))),)
        return body

    def _row_of(self, code: Code, entry: ir.Expr) -> ir.Expr:
        """The first that ends after the entry, or doesn't exist."""
        low = code.scalar("low", 0)
        high = code.scalar("high", ir.product(loop.range.stop for loop in self.loops))
        with code.repeat(ir.less(low, high), "search"):
            middle = code.let("middle", (low + high) // 2)
            is_past = both(self.exists, negation(ir.less(entry, self.stop)))
            is_past = code.let("is_past", ir.substitute(is_past, self._counters(middle)))
            code.choose(
                is_past, partial(code.set, low, middle + 1), partial(code.set, high, middle)
            )
        return code.let("row", low)

    def _counters(self, row: ir.Expr) -> dict[ir.Expr, ir.Expr]:
        found: dict[ir.Expr, ir.Expr] = {}
        for loop in self.loops[:0:-1]:
            found[loop.var], row = row % loop.range.stop, row // loop.range.stop
        return found | {self.loops[0].var: row}

    def _place(self, slot: ir.Expr) -> tuple[ir.Expr, ...]:
        return (slot, *[loop.var for loop in self.between])

    def _around(self, body: ir.Body, path: Sequence[ir.Stmt], keeps_all: bool) -> ir.Body:
        """The kernel with this in place of the pieces; or else only what they need of one row."""
        child: ir.Stmt = self.pieces
        for stmt in reversed(path):
            siblings = ir.bodies(stmt)[0]
            at = next(n for n, each in enumerate(siblings) if each is child)
            before = (s for s in siblings[:at] if keeps_all or isinstance(s, ir.Let | ir.Alloc))
            body, child = (*before, *body, *(siblings[at + 1 :] if keeps_all else ())), stmt
            if keeps_all or all(stmt is not loop for loop in self.loops):
                body = (stmt.with_fields(**{stmt.BODIES[0]: body}),)
        return body


def _ends(pieces: ir.For) -> tuple[ir.Expr, ir.Expr, int] | None:
    """The row's first position, the one after its last, and the length of a piece."""
    match pieces.range:
        case ir.Range(ir.Const(0), ir.Prim("floordiv", (span, ir.Const(int(length))))):
            terms, offset = split_terms(span)
            ends = {weight: atom for atom, weight in terms}
            if len(terms) == 2 and ends.keys() == {1, -1} and offset == length - 1:
                return ends[-1], ends[1], length
    return None


def _parent(position: ir.Expr) -> ir.Expr | None:
    """Where it is read, in its level's array."""
    element = position.value if isinstance(position, ir.Cast) else position
    return element.indices[0] if isinstance(element, ir.Load) else None


def _number(loops: Sequence[ir.For]) -> ir.Expr:
    return ir.flattened([loop.var for loop in loops], [loop.range.stop for loop in loops])


def _is_one_way(stmt: ir.Stmt) -> bool:
    if isinstance(stmt, ir.For):
        return ir.constant(stmt.range.start) == 0 and not ir.may_break(stmt.body)
    return isinstance(stmt, ir.IfElse) and not stmt.otherwise


def _is_known(size: ir.Expr, inner: Collection[ir.Var]) -> bool:
    """To the host."""
    return size.variables.isdisjoint(inner) and not ir.loads(size)


def _is_limit(guard: ir.Expr, row: ir.Expr, inner: Collection[ir.Var]) -> bool:
    match guard:
        case ir.Prim("lt", (a, b)) if a.dtype is ir.INDEX:
            return (a - b - row).variables.isdisjoint(inner)
    return False


def _most_entries(pieces: ir.For, start: ir.Expr, inner: Collection[ir.Var]) -> ir.Expr | None:
    """The length of an array that has an element for each position."""
    lengths = [
        element.tensor.shape[0]
        for element in ir.loads(*ir.all_exprs(analysis.with_lets_inlined(pieces.body)))
        if element.tensor.rank == 1 and (start, 1) in split_terms(element.indices[0])[0]
    ]
    known = [n for n in lengths if _is_known(n, inner)]
    return reduce(ir.maximum, known) if known else None


def _totals(
    path: tuple[ir.Stmt, ...], func: ir.Func
) -> dict[tuple[ir.Tensor, ...], ir.Reducer] | None:
    """The row's buffers that the pieces fold into. None if they share anything else with it."""
    root, work = path[:1], path[-1:]
    own, inside = ir.allocated_tensors(root), {id(stmt) for stmt in ir.statements(work)}
    written = set(ir.written_tensors(work)) - ir.allocated_tensors(work)
    others = [stmt for stmt in ir.statements(root) if id(stmt) not in inside]
    touched = set(ir.tensors_in(*[x for stmt in others for x in ir.own_exprs(stmt)]))
    changed = {target.tensor for stmt in others for target in ir.targets(stmt)}
    totals: dict[tuple[ir.Tensor, ...], ir.Reducer] = {}
    steering = [stmt for stmt in others if isinstance(stmt, ir.Let)] + list(path)
    used = [x for stmt in steering for x in ir.own_exprs(stmt)]
    for stmt in ir.statements(work):
        if isinstance(stmt, ir.Reduce) and stmt.targets[0].tensor in written & own:
            group = tuple(target.tensor for target in stmt.targets)
            is_alike = all(target.indices == stmt.targets[0].indices for target in stmt.targets)
            if totals.setdefault(group, stmt.reducer) is not stmt.reducer or not is_alike:
                return None
            used += ir.read_exprs(stmt)
        else:
            used += ir.own_exprs(stmt)
    folded = [total for group in totals for total in group]
    has_turns = any(isinstance(stmt, ir.For) and not axis_of(stmt) for stmt in path)
    is_apart = (
        (changed | written & own).isdisjoint(ir.tensors_in(*used))
        and not (written - own and (has_turns or touched & (written - own)))
        and len(set(folded)) == len(folded)
        and all(ir.constant(ir.product(total.shape)) is not None for total in folded)
        and not any(isinstance(stmt, ir.View | ir.Check) for stmt in others)
    )
    return totals if is_apart and all(reorderable(x, func) for x in totals.values()) else None


@contextmanager
def _cells(code: Code, tensor: ir.Tensor) -> Iterator[tuple[ir.Expr, ...]]:
    with ExitStack() as loops:
        yield tuple(loops.enter_context(code.loop("cell", 0, size)) for size in tensor.shape)
