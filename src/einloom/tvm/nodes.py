"""Loops and blocks under TVM's spellings, as `Schedule.get` and `get_sref` give them."""

from dataclasses import fields

from einloom import ir
from einloom.ir.records import record
from einloom.schedule.tree import Place


class For(ir.For):
    @property
    def loop_var(self) -> ir.Var:
        return self.var

    @property
    def extent(self) -> int | ir.Expr:
        count = self.domain.stop - self.domain.start
        return int(count.value) if isinstance(count, ir.Const) else count


class Block(ir.Block):
    @property
    def name_hint(self) -> str:
        return self.name


@ir.remembered
def _spelled(stmt: ir.Stmt) -> ir.Stmt:
    kind = {ir.For: For, ir.Block: Block}.get(type(stmt))
    return kind(**{each.name: getattr(stmt, each.name) for each in fields(stmt)}) if kind else stmt


@record
class StmtSRef:
    _place: Place

    @property
    def stmt(self) -> ir.Stmt:
        return _spelled(self._place.stmt)

    @property
    def parent(self) -> "StmtSRef | None":
        depth = self._place.depth
        return StmtSRef(self._place.ancestor(depth - 1)) if depth else None
