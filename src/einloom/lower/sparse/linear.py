"""Whether a function gives the same answer for a parameter that is unsorted or has duplicates.

It does when it only walks the parameter's positions, and adds to dense tensors terms that are
linear in the value at each one. Anything that can't be shown to be of that form counts against.
"""

from einloom import ir
from einloom.ir.index import split_terms
from einloom.lower.sparse.paths import Path, looked_up, path_of

# An expression is linear in the entry that these loops select. With none, it reads no value.
Loops = frozenset[ir.Var]
_CONSTANT: Loops = frozenset()


class _DependsOnOrder(Exception):
    pass


def ignores_order(func: ir.Func, param: ir.Tensor) -> bool:
    if any(result.structure is param for result in func.results):
        return False
    if any(path.structure is param for path in looked_up(func.loops)):
        return False
    try:
        _Linearity(param, func.strict_fp).body(func.loops, _CONSTANT)
    except _DependsOnOrder:
        return False
    return True


class _Linearity:
    def __init__(self, param: ir.Tensor, strict_fp: bool) -> None:
        self.param, self.strict_fp = param, strict_fp
        self.positions: set[ir.Var] = set()  # named positions, which loop bounds may use
        self.made_in: dict[ir.Tensor, Loops] = {}  # temporaries that live within one entry's loops
        self.holds: dict[ir.Tensor, Loops] = {}
        self.memo: dict[ir.Expr, Loops] = {}

    def body(self, body: ir.Body, loops: Loops) -> None:
        """`loops` are the enclosing loops over the parameter's positions."""
        for stmt in body:
            self.memo.clear()
            inner = loops
            if isinstance(stmt, ir.Alloc) and loops:
                self.made_in[stmt.tensor] = loops
            elif isinstance(stmt, ir.Store | ir.Reduce):
                self._write(stmt, loops)
            elif not isinstance(stmt, ir.Prefetch):
                self._require(not any(map(self.degree, ir.own_exprs(stmt))))
                if isinstance(stmt, ir.For) and self._is_position(ir.own_exprs(stmt)):
                    inner = loops | {stmt.var}
                elif isinstance(stmt, ir.Let) and self._is_position((stmt.value,)):
                    self.positions.add(stmt.var)
            for nested in ir.bodies(stmt):
                self.body(nested, inner)

    def _is_position(self, exprs: tuple[ir.Expr, ...]) -> bool:
        return any(
            node in self.positions
            or (isinstance(node, ir.Position) and node.tensor.structure is self.param)
            for node in ir.subexprs(*exprs)
        )

    def _write(self, stmt: ir.Store | ir.Reduce, loops: Loops) -> None:
        values = (stmt.value,) if isinstance(stmt, ir.Store) else stmt.values
        target = ir.targets(stmt)[0]
        degree = _CONSTANT.union(*map(self.degree, values))
        self._require(not any(map(self.degree, target.indices)))
        adds = isinstance(stmt, ir.Reduce) and stmt.reducer.name == "add"
        if target.tensor in self.made_in:
            self._write_temporary(stmt, degree, loops, adds)
        elif target.tensor is self.param:  # scaling in place
            self._require(isinstance(stmt, ir.Store) and degree == self.degree(target))
        elif loops or degree or _reads_entries(stmt, self.param):
            self._require(adds and not target.tensor.is_sparse and not self.strict_fp)
            self._require(bool(degree) and degree >= loops)

    def _write_temporary(
        self, stmt: ir.Store | ir.Reduce, degree: Loops, loops: Loops, adds: bool
    ) -> None:
        for target in ir.targets(stmt):
            tensor = target.tensor
            if isinstance(stmt, ir.Store) and _is_zero(stmt.value):
                continue
            if degree:
                self._require(adds or isinstance(stmt, ir.Store))
            if loops != self.made_in[tensor]:  # it collects from several entries
                self._require(adds and degree >= loops - self.made_in[tensor])
            self._require(bool(self.holds.setdefault(tensor, degree)) == bool(degree))
            self.holds[tensor] = self.holds[tensor] | degree

    def degree(self, expr: ir.Expr) -> Loops:
        if expr not in self.memo:
            self.memo[expr] = self._degree(expr)
        return self.memo[expr]

    def _degree(self, expr: ir.Expr) -> Loops:
        degrees = [self.degree(operand) for operand in expr.operands]
        if not any(degrees):
            if isinstance(expr, ir.Load) and expr.tensor.structure is self.param:
                self._require(expr.tensor is self.param)
                return _selecting_loops(path_of(expr))
            return (
                self.holds.get(expr.tensor, _CONSTANT) if isinstance(expr, ir.Load) else _CONSTANT
            )
        match expr:
            case ir.Prim("mul") if not all(degrees):
                return degrees[0] | degrees[1]
            case ir.Prim("neg" | "conj" | "real" | "imag"):
                return degrees[0]
            case ir.Prim("div") if expr.dtype.is_inexact and not degrees[1]:
                return degrees[0]
            case ir.Prim("add" | "sub") if degrees[0] == degrees[1]:
                return degrees[0]
            case ir.If() | ir.Prim("select") if not degrees[0]:
                branches = {self.degree(b) for b in expr.operands[1:] if not _is_zero(b)}
                if len(branches) == 1:
                    return branches.pop()
            # Narrow integers and booleans would wrap or saturate if they were summed first.
            case ir.Cast(value, type, False) if type.is_inexact and (
                value.dtype.is_inexact or value.dtype.bits == 64
            ):
                return degrees[0]
        raise _DependsOnOrder

    @staticmethod
    def _require(condition: bool) -> None:
        if not condition:
            raise _DependsOnOrder


def _selecting_loops(path: Path) -> Loops:
    positions = [node.position for node in path.ancestry()]
    terms = [atom for at in positions if at is not None for atom, _ in split_terms(at)[0]]
    loops = frozenset(atom for atom in terms if isinstance(atom, ir.Var))
    if not loops:
        raise _DependsOnOrder
    return loops


def _reads_entries(stmt: ir.Stmt, param: ir.Tensor) -> bool:
    nodes = ir.subexprs(*ir.own_exprs(stmt))
    return any(isinstance(n, ir.Coordinate) and n.tensor.structure is param for n in nodes)


def _is_zero(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Const) and expr.value == 0
