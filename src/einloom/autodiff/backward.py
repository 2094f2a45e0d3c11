"""The backward pass: each step's rule, from the last step to the first."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from einloom import ir
from einloom.autodiff.activity import spread
from einloom.autodiff.chain_rule import NoRule
from einloom.autodiff.cotangents import Cotangent, Cotangents, value_of
from einloom.autodiff.generics import pull_generic
from einloom.autodiff.loops import Reversal, State, binding_for, operand_of
from einloom.autodiff.steps import Step, made_by, passed_on, read_by, replay
from einloom.ir.scopes import Name
from einloom.ops.values import Value


def sweep(cotangents: Cotangents, steps: Sequence[Step]) -> None:
    for step in reversed(steps):
        if any(name in cotangents.known for name in made_by(step)):
            try:
                _pull(cotangents, step)
            except NoRule as what:
                subject = f"{step.name}: " if isinstance(step, ir.Generic) else ""
                message = f"{subject}there is no derivative of {what}"
                raise ir.TraceError(message, step.location) from None


def _pull(cotangents: Cotangents, step: Step) -> None:
    match step:
        case ir.Generic(outs=(out,)) if out.tensor in cotangents.builder.derivatives:
            _pull_stated(cotangents, out.tensor)
        case ir.Nested(ir.Func(results=(result,))) if result in cotangents.builder.derivatives:
            _pull_stated(cotangents, result)
        case ir.Generic():
            given = next(cotangents.known[n] for n in made_by(step) if n in cotangents.known)
            pull_generic(cotangents, step, given)
        case ir.Let(var, value):
            cotangents.seed(Value.filled(value), cotangents.known[var])
        case ir.Cond(sizes=()):
            _pull_branch(cotangents, step)
        case ir.Loop():
            _pull_loop(cotangents, step)
        case _:
            raise NoRule(step.func.name if isinstance(step, ir.Nested) else "this step")


def _pull_stated(cotangents: Cotangents, result: ir.Tensor) -> None:
    operands, pull_back = cotangents.builder.derivatives[result]
    given = cotangents.total(result) if result.is_sparse else cotangents.known[result].value
    _seed(cotangents, operands, pull_back(given, *map(Value.of, (result, *operands))))


def _outer_names(cotangents: Cotangents, stmt: ir.Stmt) -> list[Name]:
    return [n for n in read_by(stmt) if n in cotangents.varying and n.dtype.is_inexact]


def _seed(
    cotangents: Cotangents, operands: Iterable[ir.Operand | None], given: Iterable[Value | None]
) -> None:
    for operand, value in zip(operands, given, strict=True):
        if operand is not None and value is not None:
            cotangents.seed(value_of(operand), Cotangent(value))


def _through(
    outer: Cotangents, steps: list[Step], given: Sequence[Value | None], sums: dict[Name, Value]
) -> Cotangents:
    """Goes back through a body that has been built again. It adds to the sums so far."""
    inner = Cotangents(outer.builder, outer.varying)
    inner.known = {name: Cotangent(value) for name, value in sums.items()}
    spread(steps[:-1], inner.varying)
    _seed(inner, passed_on(steps), given)
    sweep(inner, steps[:-1])
    return inner


def _pull_branch(cotangents: Cotangents, branch: ir.Cond) -> None:
    builder, known, names = cotangents.builder, cotangents.known, _outer_names(cotangents, branch)
    given = [known[name].value if name in known else None for name in branch.results]
    sums = {name: known[name].value for name in names if name in known}
    sides = []
    for body in ir.bodies(branch):
        with builder.scope() as stmts:
            inner = _through(cotangents, replay(builder, body, {}), given, sums)
            totals = [inner.total(name) for name in names]
            builder.add(ir.Yield(tuple(operand_of(builder, total) for total in totals)))
        sides.append(tuple(stmts))
    results = tuple(map(binding_for, totals))
    builder.add(ir.Cond(branch.condition, sides[0], sides[1], results))
    known.update(zip(names, (Cotangent(value_of(each)) for each in results), strict=True))


def _pull_loop(cotangents: Cotangents, loop: ir.Loop) -> None:
    reversal, varying = Reversal(cotangents.builder, loop), cotangents.varying
    unstarted = tuple(ir.Carried(each.during, None) for each in loop.carried)
    names = _outer_names(cotangents, replace(loop, carried=unstarted))
    places = [
        place
        for place, (each, result) in enumerate(zip(loop.carried, loop.results, strict=True))
        if result.dtype.is_inexact and (each.during in varying or result in varying)
    ]

    def trip(number: ir.Expr, state: State, sums: State) -> State:
        during, steps = reversal.step(number, state)
        own = [during[place] for place in places]
        varying.update(b for a, b in zip(loop.carried, during, strict=True) if a.during in varying)
        given = dict(zip(places, sums[len(names) :], strict=True))
        seeds = [given.get(place) for place in range(len(passed_on(steps)))]
        inner = _through(cotangents, steps, seeds, dict(zip(names, sums, strict=False)))
        return [inner.total(name) for name in (*names, *own)]

    ends = [loop.results[place] for place in places]
    sums = reversal.backwards([cotangents.total(name) for name in (*names, *ends)], trip)
    cotangents.known.update(zip(names, map(Cotangent, sums), strict=False))
    _seed(cotangents, [loop.carried[place].start for place in places], sums[len(names) :])
