"""What a plan for typical sizes costs at others, beside the plan that those would get."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.ir.regions import inputs, with_exprs, with_tensors
from einloom.plan import plan, sizes

_TOLERANCE = 1.5
_NEGLIGIBLE = 20_000  # points, which take about as long as a few calls


class Planned(NamedTuple):
    source: ir.Func
    ops: tuple[ir.Generic, ...]

    def suits(self, hints: Mapping[ir.Var, int]) -> bool:
        resizing = _Resizing(hints)
        excess = _points(map(resizing.op, self.ops)) - _NEGLIGIBLE
        return excess < 0 or excess < _TOLERANCE * _points(_planned(resizing.func(self.source)).ops)


def planned_kernels(func: ir.Func) -> list[Planned]:
    """The function, or each run of ops between its loops."""
    if isinstance(func.body, ir.Region):
        return [_planned(func)]
    runs = (stmt.func for stmt in ir.find_all(func.body, ir.Nested))
    return [each for run in runs for each in planned_kernels(run)]


def _planned(func: ir.Func) -> Planned:
    chosen = plan(func)
    steps = zip(chosen.steps, chosen.conditions, strict=True)
    return Planned(func, tuple(nest.op for (nest, _), needed in steps if needed is ir.TRUE))


def _points(ops: Iterable[ir.Generic]) -> float:
    return sum(sizes.points(op.axes, op.where) for op in ops)


class _Resizing:
    """Gives size variables other typical values."""

    def __init__(self, hints: Mapping[ir.Var, int]) -> None:
        self._change = ir.substituter({v: replace(v, hint=hint) for v, hint in hints.items()})
        self._tensors: dict[ir.Tensor, ir.Tensor] = {}

    def tensor(self, old: ir.Tensor) -> ir.Tensor:
        if old not in self._tensors:
            self._tensors[old] = replace(
                old,
                shape=tuple(map(self._change, old.shape)),
                strides=old.strides and tuple(map(self._change, old.strides)),
                pattern=old.pattern and self.tensor(old.pattern),
            )
        return self._tensors[old]

    def op(self, op: ir.Generic) -> ir.Generic:
        used = [*inputs(op), *(out.tensor for out in op.outs)]
        return with_exprs(with_tensors(op, {old: self.tensor(old) for old in used}), self._change)

    def func(self, func: ir.Func) -> ir.Func:
        assert isinstance(func.body, ir.Region)
        params = tuple(self.tensor(p) if isinstance(p, ir.Tensor) else p for p in func.params)
        updates = tuple((self.tensor(old), self.tensor(new)) for old, new in func.body.updates)
        body = replace(func.body, ops=tuple(map(self.op, func.body.ops)), updates=updates)
        return replace(
            func, params=params, results=tuple(map(self.tensor, func.results)), body=body
        )
