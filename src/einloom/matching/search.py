"""`match`: gives each statement, the deepest first, the pattern that covers most of its loops."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from einloom import analysis, ir, plan
from einloom.analysis.terms import unfused
from einloom.analysis.unification import ARITHMETIC, DEPENDENCES, assignment
from einloom.ir.records import record
from einloom.ir.stack import roomy
from einloom.matching.candidates import Rejection, candidates
from einloom.matching.steps import carry_out, prepare
from einloom.schedule import BlockHandle, Schedule, builtin
from einloom.schedule.patterns import Pattern
from einloom.schedule.tree import blocks_in, find

_BY_LINE = attrgetter("line")


@record
class Match:
    pattern: str
    line: int
    function: str
    loops: tuple[str, ...]  # those that the call covers

    def __str__(self) -> str:
        return f"{self.pattern} for loop{'s' * (len(self.loops) > 1)} {', '.join(self.loops)}"


@record
class Miss:
    line: int
    reason: str
    function: str

    def __str__(self) -> str:
        return f"no match: {self.reason}"


@record
class Matching:
    schedule: Schedule
    matches: list[Match]
    misses: list[Miss]

    @property
    def _findings(self) -> list[Match | Miss]:
        findings: list[Match | Miss] = [*self.matches, *self.misses]
        return sorted(findings, key=_BY_LINE)

    def __str__(self) -> str:
        return "\n".join(f"line {each.line}: {each}" for each in self._findings)


@roomy
def match(
    source: ir.Module | ir.Func, patterns: str | Pattern | Iterable[str | Pattern] = "cblas"
) -> Matching:
    """Finds the nests that compute what a pattern describes, and schedules calls in their place.

    `patterns` holds Patterns, and names of built-in sets such as "cblas" and "vnni".
    """
    module, chosen = ir.as_module(source), _patterns(patterns)
    functions = {name: _in_blocks(_loops(func)) for name, func in module.items()}
    search = _Matcher(Schedule(ir.Module(functions)), chosen)
    for name, func in functions.items():
        if isinstance(func, ir.HostedFunc):
            search.misses.append(Miss(_line(func), "Python runs this between its kernels", name))
        else:
            search.in_function(name)
    matches, misses = search.matches, dict.fromkeys(search.misses)
    return Matching(search.sch, sorted(matches, key=_BY_LINE), sorted(misses, key=_BY_LINE))


def _loops(func: ir.Func) -> ir.Func:
    """A model's activations stay out of the next layer's product, which they would disguise."""
    is_model = func.constants and isinstance(func.body, ir.Region)
    return plan.plan(func, plainly=True).func if is_model else plan.as_loops(func)


def _patterns(given: object) -> list[Pattern]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    found: list[Pattern] = []
    for each in listed:
        if isinstance(each, Pattern):
            found.append(each)
        elif isinstance(each, str) and each in builtin.SETS:
            found += builtin.patterns(each)
        elif isinstance(each, str) and (single := builtin.built_in(each)):
            found.append(single)
        else:
            sets = ", ".join(map(repr, builtin.SETS))
            raise ir.ArgumentError(f"{each!r} is neither a Pattern nor one of {sets}")
    return found


def _in_blocks(func: ir.Func) -> ir.Func:
    """Steps know a statement by its block, so each assignment in a loop gets one."""
    taken = {block.name for block in blocks_in(func.loops)}

    def visit(body: ir.Body) -> ir.Body:
        return tuple(map(named, body))

    def named(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.Block) and not ir.contains(stmt.body, ir.For):
            return stmt
        if not isinstance(stmt, ir.Store | ir.Reduce):
            return ir.map_bodies(stmt, visit)
        stem = name = ir.targets(stmt)[0].tensor.name
        while name in taken:
            name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
        taken.add(name)
        return ir.Block(name, (), (), (stmt,), location=stmt.location)

    body = func.loops if func.trusted else analysis.with_lets_inlined(func.loops)
    stage = ir.ScheduledFunc if isinstance(func, ir.ScheduledFunc) else ir.MatchedFunc
    return func.at_stage(stage, body=visit(body))


class _Matcher:
    def __init__(self, sch: Schedule, patterns: Sequence[Pattern]) -> None:
        self.sch, self.patterns = sch, patterns
        self.matches: list[Match] = []
        self.misses: list[Miss] = []

    def in_function(self, name: str) -> None:
        func = self.sch.mod[name]
        leaves = [block for block in blocks_in(func.loops) if not blocks_in(block.body)]
        places = [self.sch._locate(BlockHandle(name, block.name)) for block in leaves]
        looped = [p for p in places if any(isinstance(s, ir.For | ir.While) for s in p.path)]
        missed = {}
        for place in sorted(looped, key=lambda place: -len(place.outer_loops)):
            if find(self.sch.mod[name], place.block.name):
                missed[place.block] = self._cover(BlockHandle(name, place.block.name), place.block)
        left = {block.name for block in blocks_in(self.sch.mod[name].loops)}
        reasons = {block: why for block, why in missed.items() if why and block.name in left}
        # Beside other findings, a statement that only fills an array needs no excuse.
        worded = [block for block in reasons if ir.loads(*_operands(block))]
        for block in worded if worded or len(reasons) < len(missed) else reasons:
            self.misses.append(Miss(_line(block, func), reasons[block], name))

    def _cover(self, handle: BlockHandle, block: ir.Block) -> str | None:
        """Makes the best match that can be made, or says why there is none."""
        prepared, rejections = self.sch.copy(), list[Rejection]()
        with suppress(ir.ScheduleError):
            prepare(prepared, handle)
        with analysis.watching_budget() as exhausted:
            for each in candidates(prepared._locate(handle), self.patterns, rejections):
                trial, name = prepared.copy(), each.pattern.name
                try:
                    carry_out(trial, handle, each)
                except ir.ScheduleError as error:
                    why = " ".join(error.message.partition(") ")[2].split())
                    rejections.append(Rejection(DEPENDENCES, len(each.loops), name, why))
                    continue
                loops = tuple(var.name for var in each.loops)
                line = _line(block, trial.mod[handle.function])
                self.sch = trial
                self.matches.append(Match(name, line, handle.function, loops))
                return None
        if exhausted:
            return "isl ran out of budget on its dependences, so the loops are left alone"
        return _reason(block, rejections)


def _reason(block: ir.Block, rejections: Sequence[Rejection]) -> str:
    if not rejections:
        return "no pattern fits in the counted loops around it"
    best = max(rejections, key=lambda each: (each.progress, not each.pattern, each.loops))
    (site, *_) = analysis.sites(analysis.without_blocks((replace(block, init=()),)))
    if best.progress <= ARITHMETIC and best.pattern:
        if not (parts := assignment(site.stmt)):
            return "it is not one assignment to one element"
        return f"no pattern computes {parts[0]} = {unfused(parts[1])} on {parts[0].dtype}"
    return f"it is not {best.pattern}: {best.reason}" if best.pattern else best.reason


def _operands(block: ir.Block) -> list[ir.Expr]:
    stmts = ir.statements(block.body)
    return [x for s in stmts for x in ir.own_exprs(s)[isinstance(s, ir.Store) :]]


def _line(*sources: ir.Block | ir.Func) -> int:
    stmts = [s for each in sources[:1] if isinstance(each, ir.Block) for s in each.body]
    return next((each.location.line for each in (*stmts, *sources) if each.location), 0)
