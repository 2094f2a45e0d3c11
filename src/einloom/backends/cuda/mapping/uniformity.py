"""What is the same for all the threads of a block."""

from collections.abc import Mapping

from einloom import ir
from einloom.backends.cuda.mapping.nodes import THREAD_AXES, axis_of


class Uniformity:
    """A "shared" buffer declared for each thread is `collective` if all would fill it alike.

    The block then keeps one copy, and fills it together. Each statement that does so is a *fill*.
    """

    def __init__(self, body: ir.Body, block: Mapping[str, int]) -> None:
        self._block, self._breaks = block, ir.may_break(body)
        self._written = set(ir.written_tensors(body))
        self._varying: set[ir.Var] = set()
        self.collective: set[ir.Tensor] = set()
        views = ir.find_all(body, ir.View)
        self._written.update(each for view in views for each in (view.tensor, view.base))
        for stmt in ir.statements(body):
            if isinstance(stmt, ir.For) and axis_of(stmt) in THREAD_AXES:
                self._varying.add(stmt.var)
                self.collective.update(filter(is_shared, ir.allocated_tensors(stmt.body)))
            elif isinstance(stmt, ir.For | ir.Let) and not self._agree(*ir.own_exprs(stmt)):
                self._varying.add(stmt.var)
        self.collective -= {view.base for view in views}
        self.fills: set[int] = set()  # by their ids
        while unlike := self.collective & self._written_apart(body, True):
            self.collective -= unlike
            self.fills.clear()

    def keeps_all(self, stmt: ir.Stmt) -> bool:
        """Whether threads that come to a loop or a branch together take the same steps in it."""
        if isinstance(stmt, ir.For) and (axis := axis_of(stmt)) in self._block:
            return ir.constant(stmt.range.extent) == self._block[str(axis)]
        return not self._breaks and self._agree(*ir.own_exprs(stmt))

    def _agree(self, *exprs: ir.Expr) -> bool:
        is_fixed = self._written.isdisjoint(ir.tensors_in(*exprs))
        return is_fixed and self._varying.isdisjoint(ir.variables_in(*exprs))

    def _written_apart(self, body: ir.Body, together: bool) -> set[ir.Tensor]:
        """Finds the fills, and gives the tensors that other statements write."""
        found: set[ir.Tensor] = set()
        for stmt in body:
            if together and self._is_fill(stmt):
                self.fills.add(id(stmt))
                continue
            found.update(target.tensor for target in ir.targets(stmt))
            for inner in ir.bodies(stmt):
                found |= self._written_apart(inner, together and self.keeps_all(stmt))
        return found

    def _is_fill(self, stmt: ir.Stmt) -> bool:
        written = set(ir.written_tensors((stmt,)))
        if not written or not written <= self.collective or ir.allocated_tensors((stmt,)):
            return False
        changing = self._written.intersection(ir.used_tensors((stmt,)))
        outside = ir.used_variables((stmt,)) - ir.defined_variables((stmt,))
        return changing <= self.collective and self._varying.isdisjoint(outside)


def is_shared(tensor: ir.Tensor) -> bool:
    return tensor.scope.startswith("shared")
