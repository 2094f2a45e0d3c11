"""The arrays of a matrix whose entries SciPy holds in an order of its own, as after a product.

Ours are sorted instead. That can't show if the entries are only ever taken alike: mapped, used as
indices, added up, and put back. Their number is an extent that nothing else has, so the finished
program can be searched for any other use.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from einloom import ir
from einloom.ir import scopes

UNKNOWN_ORDER = "only SciPy knows in which order it holds the entries of this matrix"


@dataclass(eq=False)
class ShuffledEntries:
    count: ir.Expr
    location: ir.Location | None
    # The results of the procedures that list the entries, and that put them back.
    in_step: set[ir.Tensor] = field(default_factory=set)

    def checked(self, body: ir.Body, results: Sequence[ir.Tensor]) -> ir.Body:
        """A revision that changes nothing."""
        if any(map(self._is_listed, results)) or any(map(self._shows, ir.statements(body))):
            raise ir.TraceError(f"{UNKNOWN_ORDER}\n  call .sort_indices() first", self.location)
        return body

    def _is_listed(self, name: scopes.Name) -> bool:
        return isinstance(name, ir.Tensor) and self.count in ir.variables_in(*name.shape)

    def _shows(self, stmt: ir.Stmt) -> bool:
        if not isinstance(stmt, ir.Nested):
            return any(map(self._is_listed, (*scopes.own_names(stmt), *scopes.defined_by(stmt))))
        func = stmt.func
        if not isinstance(func.body, ir.Region):
            return self.count in func.params and self.in_step.isdisjoint(func.results)
        updates = any(self._is_listed(value) for _, value in func.body.updates)
        return updates or not all(map(self._takes_alike, func.body.ops))

    def _takes_alike(self, op: ir.Generic) -> bool:
        axes = [axis for axis in op.axes if axis.extent is self.count]
        numbers: set[ir.Expr] = {axis.var for axis in axes}
        if any(axis.kind == "scan" for axis in axes):
            return False
        last_wins = op.reducer is None or op.reducer.keeps_order(strict_fp=False)
        if last_wins and not all(numbers <= set(out.at) for out in op.outs):
            return False
        roots = (*op.values, op.where, *[out.tensor[out.at] for out in op.outs])
        return numbers.isdisjoint(roots) and all(
            (operand in numbers) == is_entry
            for node in ir.subexprs(*roots)
            for operand, is_entry in self._operands(node)
        )

    def _operands(self, node: ir.Expr) -> Iterator[tuple[ir.Expr, bool]]:
        """Each, and whether it is an index along the entries."""
        if isinstance(node, ir.Load):
            along = (self.count in extent.variables for extent in node.tensor.shape)
            return zip(node.indices, along, strict=True)
        return ((operand, False) for operand in node.operands)
