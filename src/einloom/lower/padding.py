"""Register tiles are computed whole, even at an edge, when nothing reads the cells past it.

That takes the guards out of the innermost loops. Operands that may not exist past the edge are
read under a mask, or from the tile's first row instead.
"""

from dataclasses import replace

from einloom import analysis, ir
from einloom.lower.guards import Leaf, is_register_loop, leaves
from einloom.target import Target


def pad_tiles(body: ir.Body, target: Target) -> ir.Body:
    padded: dict[int, ir.Body] = {}
    body = tuple(
        ir.map_bodies(s, lambda side: pad_tiles(side, target)) if isinstance(s, ir.IfElse) else s
        for s in body
    )
    _plan(body, analysis.Bounds(), target, padded)
    return _apply(body, padded) if padded else body


def _plan(
    body: ir.Body, bounds: analysis.Bounds, target: Target, padded: dict[int, ir.Body]
) -> None:
    tiles = {s.tensor for s in body if isinstance(s, ir.Alloc) and not s.tensor.is_sparse}
    scope = list(leaves(body)) if tiles else []
    for leaf in scope:
        cells = ir.targets(leaf.stmt)
        if leaf.guards and cells and all(cell.tensor in tiles for cell in cells):
            result = _Padder(leaf, scope, bounds, target).padded()
            if result is not None:
                padded[id(leaf.stmt)] = result
    for stmt in body:
        if isinstance(stmt, ir.For):
            _plan(stmt.body, bounds.enter(stmt), target, padded)


def _apply(body: ir.Body, padded: dict[int, ir.Body]) -> ir.Body:
    result: list[ir.Stmt] = []
    for stmt in body:
        core = stmt
        while isinstance(core, ir.IfElse) and len(core.then) == 1 and not core.otherwise:
            core = core.then[0]
        if id(core) in padded:
            result += padded[id(core)]
        else:
            result.append(
                replace(stmt, body=_apply(stmt.body, padded)) if isinstance(stmt, ir.For) else stmt
            )
    return tuple(result)


class _Padder:
    def __init__(
        self, leaf: Leaf, scope: list[Leaf], bounds: analysis.Bounds, target: Target
    ) -> None:
        self.leaf, self.scope, self.cells = leaf, scope, ir.targets(leaf.stmt)
        self.registers = [loop for loop in leaf.loops if is_register_loop(loop, target)]
        self.variables = {loop.var for loop in self.registers}
        self.bounds = bounds.enter(*leaf.loops)

    def padded(self) -> ir.Body | None:
        stmt, guards = self.leaf.stmt, self.leaf.guards
        if any(self._fragile(expr) for expr in (*ir.own_exprs(stmt), *guards)):
            return None
        weakened = {g: weak for g in guards if (weak := self._weakened(g)) is not None}
        if not weakened:
            return None
        names: dict[ir.Expr, ir.Var] = {}

        def protect(node: ir.Expr) -> ir.Expr:
            if not isinstance(node, ir.Load) or self._always_exists(node):
                return node
            return self._protected(node, [g for g in weakened if self._shares(g, node)], names)

        stmt = ir.map_own_exprs(stmt, ir.rewriter(protect))
        body: ir.Body = (*(ir.Let(var, value) for value, var in names.items()), stmt)
        for guard in reversed(guards):
            body = (ir.IfElse(weakened.get(guard, guard), body),)
        return body

    def _fragile(self, expr: ir.Expr) -> bool:
        """Whether evaluating it past the edge takes more than protecting its plain loads."""
        return any(
            self.variables & node.variables
            and (
                isinstance(node, ir.If | ir.Checked | ir.Stored | ir.Position | ir.Coordinate)
                or (isinstance(node, ir.Load) and expr in self.leaf.guards)
                or (isinstance(node, ir.Load) and node.tensor.is_sparse)
                or (isinstance(node, ir.Load) and any(map(self._gathers, node.indices)))
            )
            for node in ir.subexprs(expr)
        )

    def _gathers(self, index: ir.Expr) -> bool:
        return any(self.variables & element.variables for element in ir.loads(index))

    def _weakened(self, guard: ir.Expr) -> ir.Expr | None:
        """The guard at the tile's first cell, if the cells that it rules out are never read."""
        gap = analysis.excess(guard)
        if gap is None or not self.variables & gap.variables:
            return None
        first = analysis.at_extreme(gap, self.registers, greatest=False)
        if first is None or not all(self._unread(guard, cell) for cell in self.cells):
            return None
        return ir.less(first, 1)

    def _unread(self, guard: ir.Expr, cell: ir.Load) -> bool:
        inner = {loop.var for loop in self.leaf.loops}
        if not inner & guard.variables <= set(cell.indices) or not self._always_exists(cell):
            return False
        for other in self.scope:
            own = ir.targets(other.stmt)
            exprs = [*ir.all_exprs((other.stmt,))[len(own) :], *other.guards]
            for element in ir.loads(*exprs):
                if element.tensor is cell.tensor:
                    same_cell = zip(cell.indices, element.indices, strict=True)
                    renamed = ir.substitute(guard, {a: b for a, b in same_cell if a in inner})
                    if renamed not in other.guards:
                        return False
        return True

    def _always_exists(self, element: ir.Load) -> bool:
        pairs = zip(element.indices, element.tensor.shape, strict=True)
        return all(self.bounds.within(i, size) for i, size in pairs if self.variables & i.variables)

    def _shares(self, guard: ir.Expr, element: ir.Load) -> bool:
        return bool(self.variables & guard.variables & element.variables)

    def _protected(
        self, element: ir.Load, guards: list[ir.Expr], names: dict[ir.Expr, ir.Var]
    ) -> ir.Expr:
        vectors = {loop.var for loop in self.registers if loop.kind == "vector"}
        masks = [guard for guard in guards if vectors & guard.variables]
        clamped: dict[ir.Expr, ir.Expr] = {
            loop.var: ir.select(
                ir.all_of(g for g in guards if loop.var in g.variables and g not in masks),
                loop.var,
                loop.domain.start,
            )
            for loop in self.registers
            if isinstance(loop.domain, ir.Range)
        }
        for atom in (atom for index in element.indices for atom in analysis.atoms(index)):
            # An index that reads memory is the same in every lane, so it stays outside the mask.
            if masks and ir.tensors_in(atom) and not self.variables & atom.variables:
                clamped[atom] = names.setdefault(atom, ir.Var("index"))
        safe = ir.substitute(element, clamped)
        return ir.if_then_else(ir.all_of(masks), safe, ir.const(0, element.dtype))
