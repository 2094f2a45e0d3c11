"""A nest as loops and conditions around pieces, which steps can part or guard one by one."""

from collections.abc import Callable, Hashable, Iterator
from itertools import count

from einloom import analysis, ir
from einloom.ir.records import record
from einloom.schedule.tree import Refusal, blocks_in


@record
class BodyPiece:
    """A block, or statements that a variable, a buffer or a changing test holds together."""

    number: int
    body: ir.Body
    loops: tuple[ir.For, ...]  # outermost first

    @property
    def names(self) -> list[str]:
        return [block.name for block in blocks_in(self.body)]


def map_pieces(root: ir.For, change: Callable[[BodyPiece], ir.Body]) -> ir.Body:
    """Loops and conditions that are left with nothing in them go."""
    changing, numbers = analysis.written((root,)), count()

    def is_open(stmt: ir.Stmt) -> bool:
        plain = isinstance(stmt, ir.For) and isinstance(stmt.domain, ir.Range)
        return (
            (plain or isinstance(stmt, ir.IfElse))
            and changing.isdisjoint(ir.tensors_in(*ir.own_exprs(stmt)))
            and not ir.may_break((stmt,))
        )

    def visit(body: ir.Body, loops: tuple[ir.For, ...]) -> ir.Body:
        result: list[ir.Stmt] = []
        for run in _runs(body):
            if len(run) > 1 or not is_open(stmt := run[0]):
                result += change(BodyPiece(next(numbers), run, loops))
                continue
            inner = (*loops, stmt) if isinstance(stmt, ir.For) else loops
            stmt = ir.map_bodies(stmt, lambda nested: visit(nested, inner))  # noqa: B023
            result += [stmt] if any(ir.bodies(stmt)) else []
        return tuple(result)

    if not is_open(root):
        raise Refusal(f"needs the iterations of loop {root.var.name} to be known before it starts")
    return visit((root,), ())


def _runs(body: ir.Body) -> Iterator[ir.Body]:
    """The statements one at a time, but each declaration with all up to its last use."""
    start = reach = 0
    last_uses = ir.last_uses(body)
    for tensor, position in list(last_uses.items()):
        last_uses[tensor.structure] = max(position, last_uses.get(tensor.structure, 0))
    for position, stmt in enumerate(body):
        if isinstance(stmt, ir.Alloc):
            reach = max(reach, last_uses.get(stmt.tensor, 0))
        elif isinstance(stmt, ir.Let | ir.View | ir.Nested | ir.Host):
            reach = len(body) - 1
        if position >= reach:
            yield body[start : position + 1]
            start = position + 1


def pieces_of(root: ir.For) -> list[BodyPiece]:
    found: list[BodyPiece] = []

    def note(piece: BodyPiece) -> ir.Body:
        found.append(piece)
        return ()

    map_pieces(root, note)
    return found


def owners(root: ir.For) -> Callable[[analysis.Site], int]:
    """The number of the piece that each statement is in."""
    numbers: dict[Hashable, int] = {}
    for piece in pieces_of(root):
        numbers |= dict.fromkeys([*map(id, ir.statements(piece.body)), *piece.names], piece.number)
    return lambda site: numbers[site.block.name if site.block else id(site.stmt)]
