"""What the text of a program says about how it reaches the nodes of a storage tree."""

from collections.abc import Iterable
from typing import NamedTuple

from einloom import ir
from einloom.ir.rewrite import Access
from einloom.lower.sparse.arrays import levels


class Path(NamedTuple):
    """A node, named by its coordinates. Tensors that share a pattern share their paths."""

    structure: ir.Tensor
    coordinates: tuple[ir.Expr, ...]

    @property
    def level(self) -> int:
        return len(self.coordinates) - 1

    @property
    def kind(self) -> ir.Level:
        return levels(self.structure)[self.level]

    @property
    def parent(self) -> "Path":
        return Path(self.structure, self.coordinates[:-1])

    @property
    def variables(self) -> frozenset[ir.Var]:
        return ir.variables_in(*self.coordinates)

    @property
    def position(self) -> ir.Expr | None:
        """The node's position, where its last coordinate was read from there."""
        last = self.coordinates[-1]
        if isinstance(last, ir.Coordinate) and path_of(last) == self.parent:
            return last.position
        return None

    def ancestry(self) -> list["Path"]:
        """From the root's child down to this node."""
        return [Path(self.structure, self.coordinates[: n + 1]) for n in range(self.level + 1)]


def path_of(access: Access) -> Path:
    tensor = access.tensor
    coordinates = tensor.path(access.indices) if isinstance(access, ir.Load) else access.path
    return Path(tensor.structure, coordinates)


def paths_in(exprs: Iterable[ir.Expr]) -> list[Path]:
    nodes = ir.subexprs(*exprs)
    return [path_of(n) for n in nodes if isinstance(n, Access) and n.tensor.is_sparse]


def looked_up(body: ir.Body) -> list[Path]:
    """The nodes that `body` finds by comparing coordinates, in a search or in a merge."""
    real = (stmt for stmt in ir.statements(body) if not isinstance(stmt, ir.Prefetch))
    paths = paths_in(expr for stmt in real for expr in ir.own_exprs(stmt))
    return list(dict.fromkeys(n for path in paths for n in path.ancestry() if needs_lookup(n)))


def needs_lookup(path: Path) -> bool:
    return not (path.kind.is_full or path.kind.traits.has_holes) and path.position is None


def defined_in(stmt: ir.Stmt) -> frozenset[ir.Var]:
    return frozenset(ir.defined_variables((stmt,)))


def coordinate_of(loop: ir.For) -> ir.Expr:
    """What the loop steps through: the coordinates of a level if it runs over their positions."""
    match loop.domain:
        case ir.Range(ir.Position(tensor, path, False), stop):
            if stop is ir.Position(tensor, path, True):
                return ir.Coordinate(tensor, path, loop.var)
    return loop.var
