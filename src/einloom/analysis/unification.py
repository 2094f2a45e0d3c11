"""Unifies a nest with a routine's description: the one matcher, behind `tensorize` and `match`.

Statement by statement, it pairs the arithmetic, then the loops, which gives the sizes, and then the
indices, which gives each operand as a window. Whether the order and the overlap of the two agree is
a question for the dependences, and is asked apart.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import permutations, product

from einloom import ir
from einloom.analysis.accesses import Site, Time, sites
from einloom.analysis.bounds import Bounds
from einloom.analysis.routine_operands import layout_fault, window_for
from einloom.analysis.terms import Matcher, Pairing
from einloom.ir.records import record

Values = Mapping[ir.Expr, ir.Expr]

# How far a failed attempt got. The reason that is given is that of the furthest.
SHAPE, ARITHMETIC, BOUNDS, INDICES, LAYOUT, DEPENDENCES = range(6)


class Mismatch(Exception):
    def __init__(self, progress: int, reason: str) -> None:
        self.progress, self.reason = progress, reason


@record
class Unified:
    scalars: Values = field(default_factory=dict)
    sizes: Values = field(default_factory=dict)
    windows: Mapping[ir.Tensor, ir.Window] = field(default_factory=dict)
    # For each statement: the description's elements with its own, and when the description runs it.
    elements: tuple[tuple[tuple[ir.Load, ir.Load], ...], ...] = ()
    times: tuple[Time, ...] = ()
    tiles: Mapping[ir.Var, int] = field(default_factory=dict)  # loops to be cut to a fixed extent

    def call(self, routine: ir.Routine, location: ir.Location | None) -> ir.MatchedCall:
        params, written = routine.description.params, ir.written_tensors(routine.description.loops)
        known = {**self.scalars, **self.sizes}
        operands = [
            (known[each], "", ())
            if isinstance(each, ir.Var)
            else (
                self.windows[each].origin,
                "rw" if each in written else "r",
                self.windows[each].moves,
            )
            for each in (*params, *routine.sizes)
        ]
        arguments, accesses, moves = zip(*operands, strict=True)
        return ir.MatchedCall(
            routine.name, arguments, accesses, routine=routine, moves=moves, location=location
        )


def unify(
    routine: ir.Routine, nest: Sequence[Site], bounds: Bounds, *, tiling: bool = False
) -> Iterator[Unified]:
    """Each way in which the statements are the description's. It ends by raising a Mismatch.

    With `tiling`, a loop may be longer than an extent that the description fixes.
    """
    search = _Unifier(routine, nest, bounds, tiling)
    if [len(site.loops) for site in search.wanted] == [len(site.loops) for site in nest]:
        yield from search.solutions()
    raise search.furthest


def assignment(stmt: ir.Stmt) -> tuple[ir.Expr, ir.Expr] | None:
    """The element that a statement sets, and its new value."""
    match stmt:
        case ir.Store(target, value):
            return target, value
        case ir.Reduce((target,), reducer, values):
            return target, reducer.apply((target,), values)[0]
    return None


class _Unifier:
    def __init__(
        self, routine: ir.Routine, nest: Sequence[Site], bounds: Bounds, tiling: bool
    ) -> None:
        self.routine, self.nest, self.bounds, self.tiling = routine, nest, bounds, tiling
        self.wanted = sites(routine.description.loops)
        self.furthest = Mismatch(SHAPE, "it has another number of loops or of statements")
        self.variables = frozenset(loop.var for site in nest for loop in site.loops)
        self.own = frozenset(loop.var for site in self.wanted for loop in site.loops)
        extents = [loop.range.extent for site in self.wanted for loop in site.loops]
        self.sizes = ir.variables_in(*extents) - self.own
        scalars = {p for p in routine.description.params if isinstance(p, ir.Var)} - self.sizes
        targets = {target for site in nest for target in ir.targets(site.stmt)}
        self.matcher = Matcher(
            scalars,
            lambda x: self.variables.isdisjoint(x.variables) and targets.isdisjoint(ir.loads(x)),
        )

    def fail(self, progress: int, reason: str) -> None:
        if progress > self.furthest.progress:
            self.furthest = Mismatch(progress, reason)

    def solutions(self) -> Iterator[Unified]:
        # The deepest statement goes first, as it shows the most of each operand.
        order = sorted(range(len(self.nest)), key=lambda number: -len(self.nest[number].loops))
        blank = Unified(elements=((),) * len(order), times=((),) * len(order))
        for found in self._statements(order, blank):
            if fault := layout_fault(found.call(self.routine, None), self.bounds):
                self.fail(LAYOUT, fault)
            else:
                yield found

    def _statements(self, order: Sequence[int], so_far: Unified) -> Iterator[Unified]:
        if not order:
            yield so_far
            return
        number = order[0]
        wanted, site = self.wanted[number], self.nest[number]
        ours, theirs = assignment(wanted.stmt), assignment(site.stmt)
        assert ours is not None
        if theirs is None:
            return
        if ours[0].dtype is theirs[0].dtype:
            self.fail(ARITHMETIC, f"it computes {theirs[1]}, and not {ours[1]}")
        else:
            self.fail(ARITHMETIC, f"it gives {theirs[0].dtype}, and not {ours[0].dtype}")
        for pairing in self.matcher.pair_all(ours, theirs, Pairing(scalars=so_far.scalars)):
            for loops in permutations(site.loops):
                for opposed in _reversals(loops, site.stmt, wanted):
                    if found := self._place(number, loops, opposed, pairing, so_far):
                        yield from self._statements(order[1:], found)

    def _place(
        self,
        number: int,
        loops: Sequence[ir.For],
        opposed: set[ir.Var],
        pairing: Pairing,
        so_far: Unified,
    ) -> Unified | None:
        """`loops` are the statement's own, in the description's order; `opposed` run against it."""
        wanted, site = self.wanted[number], self.nest[number]
        partners = dict(zip([loop.var for loop in loops], wanted.loops, strict=True))
        forward: dict[ir.Expr, ir.Expr] = {}  # the nest's variables, in terms of the description's
        for loop in site.loops:
            own = partners[loop.var]
            forward[loop.var] = ir.substitute(
                _at(loop, own.var - own.range.start, loop.var in opposed), forward
            )

        sizes, tiles = dict(so_far.sizes), dict(so_far.tiles)
        for loop, own in zip(loops, wanted.loops, strict=True):
            extent = ir.substitute(ir.substitute(loop.range.extent, forward), sizes)
            if not self._measure(
                ir.substitute(own.range.extent, sizes), extent, loop.var, sizes, tiles
            ):
                given, needed = loop.range.extent, own.range.extent
                self.fail(BOUNDS, f"loop {loop.var.name} runs {given} times, and not {needed}")
                return None
        resolve = ir.substituter(sizes)
        translate = ir.substituter({var: resolve(value) for var, value in forward.items()})
        for ours, theirs in pairing.indices:
            if resolve(ours) is not translate(theirs):
                self.fail(INDICES, f"it has {theirs} in place of {ours}")
                return None

        windows = dict(so_far.windows)
        for ours, theirs in sorted(pairing.elements, key=lambda pair: -len(pair[0].variables)):
            indices, element = tuple(map(resolve, ours.indices)), translate(theirs)
            assert isinstance(element, ir.Load)
            window = windows.get(ours.tensor) or window_for(indices, element, self.own)
            if window is None or window.at(indices) is not element:
                self.fail(INDICES, f"{theirs} is not indexed like {ours}")
                return None
            windows[ours.tensor] = window

        backward: dict[ir.Expr, ir.Expr] = {}
        for loop, own in zip(loops, wanted.loops, strict=True):
            span = loop.range
            done = span.stop - 1 - loop.var if loop.var in opposed else loop.var - span.start
            backward[own.var] = ir.substitute(resolve(own.range.start), backward) + done
        time = tuple(step if isinstance(step, int) else backward[step] for step in wanted.time)
        return replace(
            Unified(pairing.scalars, sizes, windows, tiles=tiles),
            elements=(*so_far.elements[:number], pairing.elements, *so_far.elements[number + 1 :]),
            times=(*so_far.times[:number], time, *so_far.times[number + 1 :]),
        )

    def _measure(
        self,
        wanted: ir.Expr,
        found: ir.Expr,
        var: ir.Var,
        sizes: dict[ir.Expr, ir.Expr],
        tiles: dict[ir.Var, int],
    ) -> bool:
        """Whether two extents are equal, if need be by setting a size or asking for a tile."""
        gap = found - wanted
        for size in sorted(gap.variables & self.sizes, key=lambda size: size.serial):
            weight = ir.constant(ir.coefficient(gap, size))
            value = size - gap * weight if weight in (1, -1) else size
            if value.variables.isdisjoint(self.own | self.sizes):
                sizes[size] = value
                return True
        if ir.constant(self.bounds.simplify(gap)) == 0:
            return True
        fixed = ir.constant(wanted) if self.tiling and self.own.isdisjoint(gap.variables) else None
        if not fixed or self.bounds.at_most(found, fixed - 1):
            return False
        return tiles.setdefault(var, fixed) == fixed


def _at(loop: ir.For, done: ir.Expr, from_the_end: bool) -> ir.Expr:
    return loop.range.stop - 1 - done if from_the_end else loop.range.start + done


def _reversals(loops: Sequence[ir.For], stmt: ir.Stmt, wanted: Site) -> Iterator[set[ir.Var]]:
    """Those of the loops that may run against their partners, going by how both walk memory."""
    choices = [
        [
            descends != _directions(own.var, wanted.stmt)[0]
            for descends in _directions(loop.var, stmt)
        ]
        for loop, own in zip(loops, wanted.loops, strict=True)
    ]
    for flags in product(*choices):
        yield {loop.var for loop, opposed in zip(loops, flags, strict=True) if opposed}


def _directions(var: ir.Var, stmt: ir.Stmt) -> list[bool]:
    """Whether the loop walks down through memory: in the target first, if the elements differ."""
    indices = [at for element in ir.loads(*ir.own_exprs(stmt)) for at in element.indices]
    slopes = filter(None, [ir.constant(ir.coefficient(at, var)) for at in indices])
    return list(dict.fromkeys(slope < 0 for slope in slopes)) or [False]
