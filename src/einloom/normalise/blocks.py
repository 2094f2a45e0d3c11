"""Makes each assignment a Block that a schedule can name, and each accumulation a Reduce."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.normalise import folds
from einloom.normalise.signs import Signs

_PLAIN = ("add", "sub", "mul")


def with_blocks(func: ir.Func, *, fuses: bool) -> ir.Func:
    """With `fuses`, as in C, a product may go unrounded into a sum that no loop builds up."""
    return replace(func, body=_Blocks(func, fuses).body(func.loops, (), analysis.Bounds()))


class _Blocks:
    def __init__(self, func: ir.Func, fuses: bool) -> None:
        self._strict_fp, self._fuses, self._signs = func.strict_fp, fuses, Signs(func)
        self._names = ir.Names()
        self._depths: dict[ir.Tensor, int] = {}  # how many loops each local tensor is private to

    def body(self, body: ir.Body, loops: tuple[ir.For, ...], bounds: analysis.Bounds) -> ir.Body:
        return tuple(self._statement(stmt, loops, bounds) for stmt in body)

    def _statement(
        self, stmt: ir.Stmt, loops: tuple[ir.For, ...], bounds: analysis.Bounds
    ) -> ir.Stmt:
        match stmt:
            case ir.Store():
                return self._block(stmt, ir.TRUE, loops, bounds)
            case ir.IfElse(condition, (ir.Store() as store,), ()):
                return self._block(store, condition, loops, bounds)
            case ir.Alloc(tensor):
                self._depths[tensor] = len(loops)
            case ir.For():
                loops, bounds = (*loops, stmt), bounds.enter(stmt)
        return ir.map_bodies(stmt, lambda inner: self.body(inner, loops, bounds))

    def _block(
        self, store: ir.Store, guard: ir.Expr, loops: tuple[ir.For, ...], bounds: analysis.Bounds
    ) -> ir.Block:
        target = store.target
        shared = loops[self._depths.get(target.tensor, 0) :]
        repeating = {loop.var for loop in shared} - target.variables
        # Only a total that a loop builds up may be regrouped.
        may_fold = repeating or not target.dtype.is_inexact or (self._fuses and _is_plain(store))
        update = self._regrouped(store) if may_fold else store
        if repeating and target in ir.loads(guard) and (fold := self._running_best(store, guard)):
            update, guard = fold, ir.TRUE
        body: ir.Body = (update,)
        if guard is not ir.TRUE:
            body = (ir.IfElse(guard, body, location=store.location),)
        axes, bindings, values = [], [], {}
        for depth, loop in enumerate(loops):
            if (span := _span(loop.var, loops[: depth + 1], bounds)) is None:
                continue
            folded = isinstance(update, ir.Reduce) and loop.var in repeating
            var = ir.Var(f"v{loop.var.name}")
            axes.append(ir.Axis(var, span.extent, "reduce" if folded else "spatial"))
            bindings.append(loop.var - span.start)
            values[loop.var] = var + span.start
        body = ir.map_exprs(body, ir.substituter(values))
        name = self._names.fresh(target.tensor.name)
        return ir.Block(name, tuple(axes), tuple(bindings), body, location=store.location)

    def _regrouped(self, store: ir.Store) -> ir.Stmt:
        """A running best is free of its order if its ties can't be between 0.0 and -0.0."""
        best = folds.running_best(store)
        if best and not (
            best.reducer.name.startswith("first") and self._signs.is_unsigned(*best.values)
        ):
            return best
        return folds.regrouped(store, self._strict_fp)

    def _running_best(self, store: ir.Store, guard: ir.Expr) -> ir.Reduce | None:
        """`if (x > m) m = x` is the same fold as `m = x > m ? x : m`."""
        if store.value not in guard.operands or ir.has_check(store.target):
            return None
        chosen = replace(store, value=ir.select(guard, store.value, store.target))
        fold = self._regrouped(chosen)
        return fold if isinstance(fold, ir.Reduce) else None


def _is_plain(store: ir.Store) -> bool:
    value = store.value
    return isinstance(value, ir.Prim) and value.op in _PLAIN and store.target in value.args


def _span(var: ir.Var, loops: tuple[ir.For, ...], bounds: analysis.Bounds) -> ir.Range | None:
    """A range that holds all of a loop's values, and that no other loop changes."""
    start = ir.as_index(0) if bounds.at_most(0, var) else _extreme(-var, loops)
    last = _extreme(var, loops)
    return None if start is None or last is None else ir.Range(-start, last + 1)


def _extreme(index: ir.Expr, loops: tuple[ir.For, ...]) -> ir.Expr | None:
    """The greatest value that an index can take in these loops."""
    for loop in reversed(loops):
        for atom, weight in ir.index.split_terms(index)[0]:
            if isinstance(atom, ir.Prim) and atom.op == ("min" if weight > 0 else "max"):
                steadiest = min(atom.args, key=lambda choice: loop.var in choice.variables)
                index += (steadiest - atom) * weight if loop.var in atom.variables else 0
        if (greatest := analysis.at_extreme(index, [loop], greatest=True)) is None:
            return None
        index = greatest
    return index if all(var.hint for var in index.variables) else None
