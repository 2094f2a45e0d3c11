"""A stretch of a program that is being built, which can then be differentiated."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from einloom import ir
from einloom.autodiff.activity import spread
from einloom.autodiff.backward import sweep
from einloom.autodiff.cotangents import Cotangent, Cotangents
from einloom.autodiff.kept_zeros import Twins
from einloom.autodiff.steps import Step, made_by, ops_of, steps_of
from einloom.ir import scopes
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Value


class Tape:
    """Covers all that the builder is given from now until `recording` ends."""

    def __init__(self, builder: RunBuilder) -> None:
        self._builder, self._first = builder, len(builder.stmts)
        self._steps: list[Step] = []
        self.sources: list[ir.Tensor] = []

    def watch(self, value: Value) -> Value:
        """A copy to differentiate by. Other uses of the same array then count as constants."""
        self.sources.append(self._builder.materialise(value))
        return Value.of(self.sources[-1])

    @contextmanager
    def recording(self) -> Iterator[None]:
        outside = self._builder.watched
        self._builder.watched = outside.union(self.sources)
        try:
            yield
        finally:
            self._builder.watched = outside
        self._stop()

    def _stop(self) -> None:
        builder = self._builder
        twins = Twins(self._varying(self._recorded()))

        def with_twins(stmt: ir.Stmt) -> ir.Body:
            ops = [*twins.ops(ops_of(stmt))]
            return (scopes.run_of(ops, (), builder.strict_fp) if ops else stmt,)

        builder.stmts[self._first :] = ir.transform((*builder.stmts[self._first :],), with_twins)
        builder.ops[:] = twins.ops([*builder.ops])
        self._steps = self._recorded()

    def pull_back(self, results: Iterable[tuple[Value, Value]]) -> list[Value]:
        """Given results and their cotangents, builds the cotangent of each watched value."""
        cotangents = Cotangents(self._builder, self._varying(self._steps))
        for result, given in results:
            cotangents.seed(result, Cotangent(given.cast(result.dtype.working)))
        sources = {*self.sources}
        sweep(cotangents, [step for step in self._steps if sources.isdisjoint(made_by(step))])
        return [cotangents.total(source).cast(source.dtype) for source in self.sources]

    def _recorded(self) -> list[Step]:
        return [*steps_of(self._builder.stmts[self._first :]), *self._builder.ops]

    def _varying(self, steps: Sequence[Step]) -> set[scopes.Name]:
        varying: set[scopes.Name] = {*self.sources}
        spread(steps, varying)
        return varying
