"""Structural equality: whether two programs differ only in names, and in what is derived."""

from dataclasses import replace
from difflib import unified_diff
from typing import Any

from einloom import ir
from einloom.frontends.script.arithmetic import in_normal_form
from einloom.ir.rewrite import access_like
from einloom.ir.stack import roomy
from einloom.normalise import folds
from einloom.plan import as_loops
from einloom.writers.script.printer import script_text


@roomy
def structural_equal(a: Any, b: Any, map_free_vars: bool = False) -> bool:
    """Whether two modules, or two functions, are the same program."""
    if isinstance(a, ir.Module) and isinstance(b, ir.Module):
        return set(a) == set(b) and all(structural_equal(a[name], b[name]) for name in a)
    if not (isinstance(a, ir.Func) and isinstance(b, ir.Func)):
        return bool(a == b)
    pool: dict[Any, Any] = {}
    first, second = (ir.without_calls(as_loops(func), implemented=True) for func in (a, b))
    return _Renamer(pool).func(first) == _Renamer(pool).func(second)


@roomy
def assert_structural_equal(a: Any, b: Any, map_free_vars: bool = False) -> None:
    """Raises ValueError, with the lines that differ, unless `structural_equal(a, b)`."""
    if not structural_equal(a, b):
        texts = (script_text(x) if isinstance(x, ir.Module | ir.Func) else repr(x) for x in (a, b))
        first, second = (text.splitlines() for text in texts)
        changes = "\n".join(unified_diff(first, second, "first", "second", lineterm=""))
        raise ir.ArgumentError(f"the programs are not structurally equal\n{changes}")


class _Renamer:
    """Gives each variable and buffer a stand-in from a shared pool, by the order of its first use.

    Expressions are interned, so equal functions then come out as equal objects.
    """

    def __init__(self, pool: dict[Any, Any]) -> None:
        self._pool = pool
        self._new: dict[Any, Any] = {ir.THREADS: ir.THREADS}
        self._expr = ir.rewriter(self._node)

    def _stand_in(self, old: Any, new: Any, *traits: Any) -> Any:
        self._new[old] = self._pool.setdefault((len(self._new), *traits), new)
        return self._new[old]

    def _var(self, var: ir.Var) -> ir.Var:
        made: ir.Var = self._new.get(var) or self._stand_in(var, ir.Var("", var.type), var.type)
        return made

    def _tensor(self, tensor: ir.Tensor) -> ir.Tensor:
        if tensor not in self._new:
            shape, steps = (tuple(map(self._expr, each)) for each in (tensor.shape, tensor.steps))
            pattern = tensor.pattern and self._tensor(tensor.pattern)
            memory = (tensor.scope, tensor.alignments, tensor.axis_separators)
            new = replace(tensor, name=str(len(self._new)), shape=shape, strides=steps)
            self._stand_in(tensor, new, tensor.dtype, shape, steps, tensor.format, pattern, memory)
        made: ir.Tensor = self._new[tensor]
        return made

    def _node(self, node: ir.Expr) -> ir.Expr:
        match node:
            case ir.Var():
                return self._var(node)
            case ir.Checked(value, limit, failure):
                return ir.Checked(value, limit, replace(failure, location=None))
            case ir.Load(tensor) | ir.Stored(tensor) | ir.Position(tensor) | ir.Coordinate(tensor):
                return access_like(node, self._tensor(tensor), node.operands)
            case ir.Prim("neg", (value,), ir.INDEX):
                return -value
        return in_normal_form(node)

    def _reducer(self, old: ir.Reducer) -> ir.Reducer:
        own = _Renamer(self._pool)
        operands = tuple(map(own._var, old.accumulators + old.items))
        key = (operands, tuple(map(own._expr, old.combine)), old.identity)
        reducer: ir.Reducer = self._pool.setdefault(key, old)
        return reducer

    def func(self, func: ir.Func) -> ir.Func:
        params = [self._var(p) if isinstance(p, ir.Var) else self._tensor(p) for p in func.params]
        results = tuple(map(self._tensor, func.results))
        attributes = {k: v for k, v in func.stated_attributes.items() if k != "global_symbol"}
        requires, body = tuple(map(self._expr, func.requires)), self._body(func.loops)
        renamed = ir.Func("", tuple(params), results, body, func.strict_fp, requires)
        return renamed.with_attr(attributes)

    def _body(self, body: ir.Body) -> ir.Body:
        """A buffer is the same wherever in a body it is allocated."""
        others = [self._statement(stmt) for stmt in body if not isinstance(stmt, ir.Alloc)]
        made = [self._tensor(stmt.tensor) for stmt in body if isinstance(stmt, ir.Alloc)]
        return (*map(ir.Alloc, sorted(made, key=lambda tensor: tensor.name)), *others)

    def _statement(self, stmt: ir.Stmt) -> ir.Stmt:
        # All are named before any use, as the terms of a sum are met in no particular order.
        match stmt := folds.recognised(stmt):
            case ir.For(var):
                stmt = replace(
                    stmt, var=self._var(var), grain=stmt.grain and self._expr(stmt.grain)
                )
            case ir.Let(var):
                stmt = replace(stmt, var=self._var(var))
            case ir.Block():
                axes = tuple(replace(axis, var=self._var(axis.var)) for axis in stmt.axes)
                stmt = replace(stmt, name="", axes=axes, complete=False)
            case ir.Reduce():
                stmt = replace(stmt, reducer=self._reducer(stmt.reducer))
            case ir.Check():
                stmt = replace(stmt, failure=replace(stmt.failure, location=None))
        return ir.map_bodies(ir.map_own_exprs(stmt, self._expr), self._body)
