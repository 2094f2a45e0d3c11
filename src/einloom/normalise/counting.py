"""Works out how often a While runs, from the variables that it steps by a fixed amount."""

from functools import reduce

from einloom import analysis, ir
from einloom.ir.records import record
from einloom.normalise.assumptions import Facts
from einloom.normalise.wrapping_integers import Indices

Known = dict[ir.Expr, ir.Expr]  # the values of scalars, free of loads
_LARGEST_STEP = 1 << 31


@record
class Count:
    var: ir.Var
    domain: ir.Range
    before: dict[ir.Expr, ir.Var]  # what the bounds read from memory, once
    during: Known  # the stepped variables, at the start of an iteration
    after: Known  # and once the last has run


def count(
    loop: ir.While, known: Known, unchanged: Known, facts: Facts, nested: Known
) -> Count | None:
    """`known` holds at the loop's start, and `unchanged` throughout.

    `nested` has what an iteration adds to the variables that its inner loops step.
    """
    steps = _steps(loop.body, unchanged, facts) | nested
    condition = ir.substitute(loop.condition, unchanged)
    counter = next((load for load in ir.loads(condition) if load in steps), None)
    written = ir.written_tensors(loop.body)
    if not counter or any(x.tensor in written and x not in steps for x in ir.loads(condition)):
        return None

    before: dict[ir.Expr, ir.Var] = {}

    def held(index: ir.Expr) -> ir.Expr:
        for atom in analysis.atoms(index):
            if ir.loads(atom) and atom not in before:
                before[atom] = _variable_for(atom)
        return ir.substitute(index, before)

    indices, var = Indices.under(facts), ir.Var(counter.tensor.name)
    firsts = {x: known.get(x, x) for x in steps}
    starts = {x: held(indices.exact(v) or indices.congruent(v)) for x, v in firsts.items()}

    def values(done: ir.Expr) -> Known:
        return {x: ir.cast(starts[x] + step * done, x.dtype) for x, step in steps.items()}

    # Nothing that the test computes may wrap around, up to and including the time that it fails.
    owed: list[ir.Expr] = []

    def ensure(*gaps: ir.Expr) -> bool:
        owed.extend(gap for gap in gaps if var in gap.variables)
        return facts.ensure(*[gap for gap in gaps if var not in gap.variables])

    tests = ir.conjuncts(ir.substitute(condition, values(var)))
    each = [_trips(test, var, Indices(facts, ensure)) for test in tests]
    if not each or None in each:
        return None
    trips = held(facts.bounds.simplify(reduce(ir.minimum, filter(None, each))))
    done = facts.bounds.simplify(ir.maximum(trips, 0))
    if not facts.enter(var, ir.Range.below(done + 1)).ensure(*owed):
        return None
    start = starts[counter] if ir.constant(steps[counter]) == 1 else ir.as_index(0)
    return Count(
        var, ir.Range(start, _shifted(trips, start)), before, values(var - start), values(done)
    )


def _steps(body: ir.Body, unchanged: Known, facts: Facts) -> dict[ir.Expr, ir.Expr]:
    """What each iteration adds to each integer that it assigns to exactly once."""
    assigned = [target for stmt in ir.statements(body) for target in ir.targets(stmt)]
    steps: dict[ir.Expr, ir.Expr] = {}
    for stmt in body:
        if not isinstance(stmt, ir.Store) or stmt.target.indices:
            continue
        target, value = stmt.target, ir.substitute(stmt.value, unchanged)
        if target.dtype.is_integer and assigned.count(target) == 1 and ir.loads(value) == [target]:
            step = Indices.under(facts).congruent(value) - ir.cast(target, ir.INDEX)
            if is_steady(step, {inner.var for inner in body if isinstance(inner, ir.Let)}):
                steps[target] = step
    return steps


def is_steady(step: ir.Expr, local: set[ir.Var]) -> bool:
    """Whether a step is modest, and the same for each iteration, which defines `local`."""
    terms, offset = ir.index.split_terms(step)
    modest = all(abs(n) < _LARGEST_STEP for n in (offset, *dict(terms).values()))
    return modest and not ir.loads(step) and step.variables.isdisjoint(local)


def increment(stmt: ir.Stmt) -> ir.Expr | None:
    """What it adds to an integer scalar or takes from it, if that is all it does."""
    if not isinstance(stmt, ir.Store) or stmt.target.indices or not stmt.target.dtype.is_integer:
        return None
    match stmt.value:
        case ir.Prim("add" | "sub", (first, step)) if first is stmt.target:
            return step
        case ir.Linear() if stmt.target not in ir.loads(step := stmt.value - stmt.target):
            return step
    return None


def stepped_further_in(loop: ir.While) -> list[ir.Load]:
    """The integers that are only ever stepped, at least once by an inner loop."""
    stmts = list(ir.statements(loop.body))
    others = {target for stmt in stmts if increment(stmt) is None for target in ir.targets(stmt)}
    inner = (x for stmt in stmts if isinstance(stmt, ir.While) for x in stmt.body)
    targets = (ir.targets(stmt)[0] for stmt in inner if increment(stmt) is not None)
    return [target for target in dict.fromkeys(targets) if target not in others]


def _trips(test: ir.Expr, var: ir.Var, indices: Indices) -> ir.Expr | None:
    """The first value of `var` that fails the test; less than 1 if 0 does."""
    if not (isinstance(test, ir.Prim) and test.op in ("lt", "le", "ne")):
        return None
    a, b = map(indices.exact, test.args) if test.args[0].dtype.is_integer else (None, None)
    if a is None or b is None:
        return None
    slope = ir.coefficient(a - b, var)
    room = b - a + slope * var
    if var in room.variables | slope.variables or ir.loads(slope):
        return None
    if test.op != "ne":
        return (room - (test.op == "lt")) // slope + 1 if indices.ensure(1 - slope) else None
    if not (stride := ir.constant(slope)):
        return None
    room, stride = room * (1 if stride > 0 else -1), abs(stride)
    return room // stride if indices.ensure(-room, room % stride) else None


def _shifted(trips: ir.Expr, start: ir.Expr) -> ir.Expr:
    if isinstance(trips, ir.Prim) and trips.op == "min":
        return ir.minimum(*[_shifted(choice, start) for choice in trips.args])
    return trips + start


def _variable_for(atom: ir.Expr) -> ir.Var:
    name = f"{ir.loads(atom)[-1].tensor.name}_value"
    if isinstance(atom, ir.Cast) and atom.value.dtype.is_integer and atom.value.dtype.bits < 64:
        low, high = atom.value.dtype.limits
        return ir.Var(name, low=low, high=high)
    return ir.Var(name)
