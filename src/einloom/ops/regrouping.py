"""Puts the parts of a `Chain` in place of its product, where the product's readers gain by it."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir import regions, scopes
from einloom.ir.records import record
from einloom.ir.sparsity import support
from einloom.ops.arranging import transposed
from einloom.ops.runs import Draft
from einloom.ops.sparse_chains import Chain
from einloom.ops.values import Value, point_in


@record
class Regrouping:
    chain: Chain
    product: ir.Tensor
    params: Container[ir.Tensor | ir.Var]
    ops: Sequence[ir.Generic]  # all that the program has, by the time that it is revised
    holds: Callable[[ir.Expr], bool]  # of the arguments' values

    def revised(self, body: ir.Body, results: Sequence[ir.Tensor]) -> ir.Body:
        for place, stmt in enumerate(body):
            if isinstance(stmt, ir.Nested) and isinstance(run := stmt.func.body, ir.Region):
                made = [op.outs[0].tensor for op in run.ops]
                if self.product in made and self._gains(stmt.func, run):
                    runs = self._split(run, made.index(self.product))
                    return scopes.pruned((*body[:place], *runs, *body[place + 1 :]), results)
        return body

    def _gains(self, func: ir.Func, run: ir.Region) -> bool:
        chain, makers = self.chain, {op.outs[0].tensor: op for op in run.ops}
        elements = [each.at(point_in(each.shape)) for each in chain.factors]
        if not {*func.params, *makers}.issuperset(ir.tensors_in(*elements)):
            return False
        copies = {self.product} | {
            made
            for made, op in makers.items()
            if regions.inputs(op) == [self.product] and not op.reducer
        }
        readers = [
            op
            for made, op in makers.items()
            if made not in copies and not copies.isdisjoint(regions.inputs(op))
        ]
        is_kept = not copies.isdisjoint(func.results)
        if not is_kept and all(op.reducer and not op.outs[0].tensor.is_sparse for op in readers):
            return False  # the planner orders such sums
        first, middle, last = map(self._pattern_behind, chain.factors)
        if first is None or middle is None or last is None:
            return False
        model = replace(chain, factors=(first, middle, last))
        is_masked = not is_kept and all(
            op.reducer is None and len(ir.conjuncts(op.where)) > 1 for op in readers
        )
        with chain.builder.drafting(Draft(chain.builder.bounds)):
            return self.holds(model.is_skewed()) and (is_masked or self.holds(model.stays_small()))

    def _pattern_behind(self, factor: Value) -> Value | None:
        """An argument's that is much like it. A wrong guess only costs time."""
        point = point_in(factor.shape)
        makers = {op.outs[0].tensor: op for op in self.ops if op.reducer is None}
        waiting = [factor.at(point)]
        for load in (load for each in waiting for load in ir.loads(each) if load.tensor.is_sparse):
            if load.indices not in (point, point[::-1]):
                continue
            shape = factor.shape if load.indices == point else factor.shape[::-1]
            if load.tensor in self.params and load.tensor.shape == shape:
                pattern = Value.of(load.tensor).pattern()
                return transposed(pattern, [load.indices.index(each) for each in point])
            op = makers.pop(load.tensor, None)
            if op and all(isinstance(index, ir.Var) for index in op.outs[0].at):
                moved = dict(zip(op.outs[0].at, load.indices, strict=True))
                waiting.append(ir.substitute(op.values[0], moved))
        return None

    def _split(self, run: ir.Region, place: int) -> ir.Body:
        builder, op = self.chain.builder, run.ops[place]
        with builder.drafting(Draft(builder.bounds, ops=[*run.ops[:place]])):
            (out,) = op.outs
            total = ir.prim("add", *(each.at(out.at) for each in self.chain.parts()))
            builder.emit("add", op.axes[:2], total, out, support(total))
            builder.ops += run.ops[place + 1 :]
            builder.end_run(run.updates)
            return tuple(builder.stmts)
