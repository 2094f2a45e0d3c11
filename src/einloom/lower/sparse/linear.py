"""Whether a function gives the same answer for a parameter that is unsorted or has duplicates.

It does when it only walks the parameter's positions, and adds to dense tensors terms that are
linear in the value at each one. Anything that can't be shown to be of that form counts against.
"""

from einloom import ir
from einloom.ir.index import split_terms
from einloom.lower.sparse.paths import Path, looked_up, path_of, paths_in

# An expression is linear in the entry that these loops select. With none, it reads no value.
Loops = frozenset[ir.Var]
_CONSTANT: Loops = frozenset()


class _DependsOnOrder(Exception):
    pass


def _require(condition: bool) -> None:
    if not condition:
        raise _DependsOnOrder


def ignores_order(func: ir.Func, param: ir.Tensor) -> bool:
    if any(result.structure is param for result in func.results):
        return False
    if any(path.structure is param for path in looked_up(func.loops)):
        return False
    try:
        _Linearity(param, func).body(func.loops, _CONSTANT)
    except _DependsOnOrder:
        return False
    return True


class _Linearity:
    def __init__(self, param: ir.Tensor, func: ir.Func) -> None:
        self.param, self.strict_fp = param, func.strict_fp
        self.bodies = {s.var: s.body for s in ir.find_all(func.loops, ir.For)}
        paths = [path for path in paths_in(ir.all_exprs(func.loops)) if path.structure is param]
        self.selectors = _CONSTANT.union(*map(_selecting, paths))
        self.made_in: dict[ir.Tensor, Loops] = {}  # temporaries that live within an entry's loops
        self.holds: dict[ir.Tensor, Loops] = {}  # what each of those is linear in
        self.memo: dict[ir.Expr, Loops] = {}

    def _walks_entries(self, loop: ir.For) -> bool:
        return loop.var in self.selectors or any(
            isinstance(node, ir.Position) and node.tensor.structure is self.param
            for node in ir.subexprs(*ir.own_exprs(loop))
        )

    def body(self, body: ir.Body, loops: Loops) -> None:
        """`loops` are the enclosing loops over the parameter's positions."""
        for stmt in body:
            self.memo.clear()
            if isinstance(stmt, ir.For) and (ir.stmts.ANY_ORDER, True) in stmt.annotations:
                continue
            if isinstance(stmt, ir.Alloc) and loops:
                self.made_in[stmt.tensor] = loops
            elif len(loops) == 1 and self._marks(stmt, *loops):
                pass
            elif isinstance(stmt, ir.Store | ir.Reduce):
                self._write(stmt, loops)
            elif not isinstance(stmt, ir.Prefetch):
                _require(not any(map(self._degree, ir.own_exprs(stmt))))
            opened = {stmt.var} if isinstance(stmt, ir.For) and self._walks_entries(stmt) else set()
            for nested in ir.bodies(stmt):
                self.body(nested, loops | opened)

    def _marks(self, stmt: ir.Stmt, var: ir.Var) -> bool:
        """A loop that only sets one constant, where its coordinates say, does so in any order."""
        if not (isinstance(stmt, ir.Store) and isinstance(stmt.value, ir.Const)):
            return False
        target, zero = stmt.target, ir.as_index(0)
        elsewise = ir.rewriter(lambda x: zero if isinstance(x, ir.Coordinate) else x)(target)
        is_plain = not target.tensor.is_sparse and not ir.loads(*target.indices)
        return is_plain and self.bodies[var] == (stmt,) and var not in elsewise.variables

    def _write(self, stmt: ir.Store | ir.Reduce, loops: Loops) -> None:
        values = (stmt.value,) if isinstance(stmt, ir.Store) else stmt.values
        degree = _CONSTANT.union(*map(self._degree, values))
        adds = isinstance(stmt, ir.Reduce) and stmt.reducer.name == "add" and not self.strict_fp
        for target in ir.targets(stmt):
            tensor = target.tensor
            _require(not any(map(self._degree, target.indices)))
            if tensor is self.param:  # scaling in place
                _require(isinstance(stmt, ir.Store) and degree == self._degree(target))
            elif tensor not in self.made_in:
                _require(bool(loops) or not degree)  # as where a While steps through the entries
                _require(not loops or (adds and degree >= loops and not tensor.is_sparse))
            elif not (isinstance(stmt, ir.Store) and ir.is_zero(stmt.value)):
                _require(not degree or adds or isinstance(stmt, ir.Store))
                several = loops - self.made_in[tensor]
                _require(not several or (adds and degree >= several))
                _require(bool(self.holds.setdefault(tensor, degree)) == bool(degree))
                self.holds[tensor] |= degree

    def _degree(self, expr: ir.Expr) -> Loops:
        if expr not in self.memo:
            degrees = [self._degree(operand) for operand in expr.operands]
            self.memo[expr] = self._combine(expr, degrees) if any(degrees) else self._read(expr)
        return self.memo[expr]

    def _read(self, expr: ir.Expr) -> Loops:
        if not isinstance(expr, ir.Load):
            return _CONSTANT
        if expr.tensor.structure is not self.param:
            return self.holds.get(expr.tensor, _CONSTANT)
        loops = _selecting(path_of(expr))
        _require(expr.tensor is self.param and bool(loops))
        return loops

    def _combine(self, expr: ir.Expr, degrees: list[Loops]) -> Loops:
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
                branches = {self._degree(b) for b in expr.operands[1:] if not ir.is_zero(b)}
                if len(branches) == 1:
                    return branches.pop()
            # Narrow integers and booleans would wrap or saturate if they were summed first.
            case ir.Cast(value, type, False) if type.is_inexact and (
                value.dtype.is_inexact or value.dtype.bits == 64
            ):
                return degrees[0]
        raise _DependsOnOrder


def _selecting(path: Path) -> Loops:
    """The variables that make up the positions along a path."""
    positions = [node.position for node in path.ancestry() if node.position is not None]
    atoms = (atom for position in positions for atom, _ in split_terms(position)[0])
    return frozenset(atom for atom in atoms if isinstance(atom, ir.Var))
