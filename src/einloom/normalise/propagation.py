"""Replaces scalars by their values, and so finds the loops that count and the affine subscripts.

Every assignment stays, and is still right; those that nothing reads any more are removed later.
"""

from dataclasses import replace

from einloom import ir
from einloom.analysis.conditions import choice, negation
from einloom.normalise.assumptions import Facts
from einloom.normalise.counting import Count, Known, count, is_steady, stepped_further_in
from einloom.normalise.unit_strides import looked_up_strides
from einloom.normalise.wrapping_integers import Indices, as_indices, map_in_context

# How deep a value may be and still be copied to its uses. Only integers can be subscripts.
_DEEPEST_INTEGER, _DEEPEST_FLOAT = 12, 2
_FEW_TRIPS = 4
# Each loop that is tried out doubles the time for those inside it.
_MOST_TRIED = 5


def propagate(func: ir.Func, facts: Facts) -> ir.Func:
    walker = _Propagation(ir.aliased_tensors(func.loops))
    params = tuple(
        walker.declare(param, {}, facts) if isinstance(param, ir.Tensor) else param
        for param in func.params
    )
    return replace(func, params=params, body=walker.body(func.loops, {}, facts))


class _Propagation:
    def __init__(self, aliased: set[ir.Tensor]) -> None:
        self._aliased = aliased
        self._arrays: dict[ir.Tensor, ir.Tensor] = {}

    def declare(self, tensor: ir.Tensor, known: Known, facts: Facts) -> ir.Tensor:
        """The same array, with indices for its extents."""
        extents = (ir.substitute(extent, known) for extent in tensor.shape)
        shape = tuple(map(Indices.under(facts).congruent, extents))
        self._arrays[tensor] = replace(tensor, shape=shape)
        return self._arrays[tensor]

    def body(self, body: ir.Body, known: Known, facts: Facts) -> ir.Body:
        """Brings `known` up to date as it goes."""
        return tuple(new for stmt in body for new in self._statement(stmt, known, facts))

    def _expr(self, expr: ir.Expr, known: Known, facts: Facts) -> ir.Expr:
        expr = ir.tensor_replacer(self._arrays)(ir.substitute(expr, known))
        return map_in_context(expr, facts, as_indices)

    def _statement(self, stmt: ir.Stmt, known: Known, facts: Facts) -> ir.Body:
        match stmt:
            case ir.Alloc(tensor) if tensor.rank:
                return (replace(stmt, tensor=self.declare(tensor, known, facts)),)
            case ir.View(_, base):
                return (replace(stmt, base=self._arrays[base]),)
            case ir.Check(condition):
                condition = self._expr(condition, known, facts)
                return () if condition is ir.TRUE else (replace(stmt, condition=condition),)
            case ir.Store(ir.Load(_, ()) as target, value):
                value = ir.substitute(value, known)
                _learn(known, target, value)
                return (replace(stmt, value=self._expr(value, {}, facts)),)
            case ir.Let(var, value):
                value = ir.substitute(value, known)
                _learn(known, var, value)
                return () if var in known else (replace(stmt, value=self._expr(value, {}, facts)),)
            case ir.IfElse():
                return self._branch(stmt, known, facts)
            case ir.While() if strides := looked_up_strides(stmt, known, self._aliased):
                return self._versions(stmt, strides, known, facts)
            case ir.While():
                return self._loop(stmt, known, facts)
        return (ir.map_own_exprs(stmt, lambda expr: self._expr(expr, known, facts)),)

    def _branch(self, stmt: ir.IfElse, known: Known, facts: Facts) -> ir.Body:
        written = _tested(ir.substitute(stmt.condition, known))
        condition = self._expr(written, {}, facts)
        if isinstance(condition, ir.Const):
            return self.body(stmt.then if condition.value else stmt.otherwise, known, facts)
        before = dict(known)
        starts = [_where(holds, before) for holds in (written, negation(written))]
        first, second = map(dict, starts)
        then = self.body(stmt.then, first, facts.given(condition))
        otherwise = self.body(stmt.otherwise, second, facts.given(negation(condition)))
        local = {inner.var for inner in then + otherwise if isinstance(inner, ir.Let)}
        known.clear()
        for name in [name for name in first if name in second]:
            a, b = first[name], second[name]
            is_kept = a is starts[0].get(name) and b is starts[1].get(name)
            merged = before[name] if is_kept else a if a is b else choice(written, a, b)
            if merged.variables.isdisjoint(local):
                _learn(known, name, merged)
        return (replace(stmt, condition=condition, then=then, otherwise=otherwise),)

    def _versions(
        self, loop: ir.While, strides: list[ir.Load], known: Known, facts: Facts
    ) -> ir.Body:
        ones: Known = {stride: ir.const(1, stride.dtype) for stride in strides}
        are_ones = ir.all_of(ir.prim("eq", *pair) for pair in ones.items())
        (copy,), special = ir.fresh_copy((loop,)), known | ones
        assert isinstance(copy, ir.While)
        unit, general = self._loop(copy, special, facts), self._loop(loop, known, facts)
        for name in [name for name, value in known.items() if special.get(name) is not value]:
            del known[name]
        return (ir.IfElse(are_ones, unit, general, location=loop.location),)

    def _nested_steps(self, loop: ir.While, unchanged: Known, facts: Facts) -> Known:
        """Tries out one iteration, to see how far its inner loops move each of their variables."""
        starts = {x: ir.Var(x.tensor.name) for x in stepped_further_in(loop)}
        inner = sum(isinstance(stmt, ir.While) for stmt in ir.statements(loop.body))
        if not starts or inner > _MOST_TRIED:
            return {}
        ends = unchanged | {x: ir.cast(start, x.dtype) for x, start in starts.items()}
        local = {*ir.defined_variables(self.body(loop.body, ends, facts)), *starts.values()}
        unwrapped = Indices.under(facts).unwrapped
        steps = {x: unwrapped(ends[x], x.dtype) - start for x, start in starts.items() if x in ends}
        return {x: step for x, step in steps.items() if is_steady(step, local)}

    def _loop(self, loop: ir.While, known: Known, facts: Facts) -> ir.Body:
        written = {tensor[()] for tensor in ir.written_tensors(loop.body) if not tensor.rank}
        unchanged = {name: value for name, value in known.items() if name not in written}
        counted = count(loop, known, unchanged, facts, self._nested_steps(loop, unchanged, facts))
        for name in written:
            known.pop(name, None)
        if counted is None:
            condition = self._expr(loop.condition, known, facts)
            body = self.body(loop.body, unchanged, facts.given(condition))
            return (replace(loop, condition=condition, body=body),)
        at = loop.location
        stmts: list[ir.Stmt] = [
            ir.Let(var, self._expr(value, {}, facts), location=at)
            for value, var in counted.before.items()
        ]
        if choices := _few_trips(counted, loop.body):
            test, *stops = choices
            sides = [
                self._written_out(loop.body, counted, stop, unchanged, facts.given(holds))
                for holds, stop in zip((test, negation(test)), stops, strict=True)
            ]
            body = (*sides[0], *sides[1])
            stmts.append(ir.IfElse(test, sides[0], sides[1], location=at))
        else:
            inside = facts.enter(counted.var, counted.domain)
            body = self.body(loop.body, unchanged | counted.during, inside)
            stmts.append(ir.For(counted.var, counted.domain, body, location=at))
        if not ir.leaves_loop(body):
            for stepped, value in counted.after.items():
                assert isinstance(stepped, ir.Load)
                stmts.append(ir.Store(stepped, value, location=at))
                _learn(known, stepped, value)
        return tuple(stmts)

    def _written_out(
        self, body: ir.Body, counted: Count, stop: ir.Expr, unchanged: Known, facts: Facts
    ) -> ir.Body:
        stmts: list[ir.Stmt] = []
        for trip in range(ir.constant(stop) or 0):
            fixed = ir.substituter({counted.var: ir.as_index(trip)})
            values = {name: fixed(value) for name, value in counted.during.items()}
            stmts += self.body(body, unchanged | values, facts)
        return tuple(stmts)


def _few_trips(counted: Count, body: ir.Body) -> tuple[ir.Expr, ...] | None:
    """The test and the counts of `v < (c ? 2 : 1)`. Only written out does a trip know about `c`."""
    is_plain = all(
        isinstance(stmt, ir.Store | ir.IfElse)
        or (isinstance(stmt, ir.Alloc) and not stmt.tensor.rank)
        for stmt in ir.statements(body)
    )
    match counted.domain:
        case ir.Range(ir.Const(0), ir.Prim("select", (test, ir.Const(a), ir.Const(b))) as stop):
            if is_plain and max(a, b) <= _FEW_TRIPS and not ir.loads(test):
                return stop.args
    return None


def _tested(condition: ir.Expr) -> ir.Expr:
    """`(c ? 0 : 1) == 0` is `c`, as when a pointer's array was chosen by it."""
    match condition:
        case ir.Prim("eq", (ir.Prim("select", (test, a, b)), ir.Const() as wanted)):
            if isinstance(a, ir.Const) and isinstance(b, ir.Const):
                return choice(test, ir.prim("eq", a, wanted), ir.prim("eq", b, wanted))
    return condition


def _where(condition: ir.Expr, known: Known) -> Known:
    """Each value that was chosen by the condition is that choice."""
    if ir.loads(condition):
        return known
    opposite = negation(condition)

    def decided(value: ir.Expr) -> ir.Expr:
        match value:
            case ir.Prim("select", (test, a, b)) if test is condition or test is opposite:
                return a if test is condition else b
        return value

    return {name: decided(value) for name, value in known.items()}


def _learn(known: Known, name: ir.Expr, value: ir.Expr) -> None:
    deepest = _DEEPEST_FLOAT if value.dtype.is_inexact else _DEEPEST_INTEGER
    if value.depth <= deepest and not ir.loads(value) and not ir.real_factors(value):
        known[name] = value
    else:
        known.pop(name, None)
