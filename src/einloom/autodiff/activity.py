"""Which values vary with the arguments that are being differentiated."""

from collections.abc import Iterable, Sequence

from einloom import ir
from einloom.autodiff.chain_rule import varying_nodes
from einloom.autodiff.steps import Step, made_by, read_by, steps_of
from einloom.ir.scopes import Name


def varies(value: ir.Operand | None, varying: set[Name]) -> bool:
    if isinstance(value, ir.Expr):
        return value in varying_nodes(value, varying)
    return value in varying


def spread(steps: Iterable[Step], varying: set[Name]) -> None:
    """Adds what the steps define from varying values."""
    for step in steps:
        match step:
            case ir.Generic(values=values, outs=outs):
                if any(varies(each, varying) for each in (*values, *[out.init for out in outs])):
                    varying.update(made_by(step))
            case ir.Let(var, value):
                _pass([value], [var], varying)
            case ir.Loop():
                _through_loop(step, varying)
            case ir.Cond(results=results):
                for body in ir.bodies(step):
                    spread(steps_of(body), varying)
                    if type(end := body[-1]) is ir.Yield:
                        _pass(end.values, results, varying)
            case _ if not varying.isdisjoint(read_by(step)):
                varying.update(made_by(step))


def _pass(values: Sequence[ir.Operand | None], names: Sequence[Name], varying: set[Name]) -> None:
    varying.update([n for value, n in zip(values, names, strict=True) if varies(value, varying)])


def _through_loop(loop: ir.Loop, varying: set[Name]) -> None:
    during, steps, count = [each.during for each in loop.carried], steps_of(loop.body), -1
    _pass([each.start for each in loop.carried], during, varying)
    while count < (count := len(varying.intersection(during))):
        spread(steps, varying)
        if type(end := loop.body[-1]) is ir.Yield:
            _pass(end.values, during, varying)
    if loop.counter:
        _pass(during, loop.results, varying)
    for leaving in exits(loop.body):
        _pass(leaving.values, loop.results, varying)


def exits(body: ir.Body) -> list[ir.Exit]:
    """Those that leave the loop whose body this is."""
    inner = [part for stmt in body if isinstance(stmt, ir.Cond) for part in ir.bodies(stmt)]
    return [s for s in body if isinstance(s, ir.Exit)] + [e for b in inner for e in exits(b)]
