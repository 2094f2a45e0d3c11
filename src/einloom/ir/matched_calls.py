"""Calls that stand for loops: the same work, done by a library routine or an instruction."""

from dataclasses import field, replace
from functools import cached_property

from einloom.ir import index
from einloom.ir.exprs import Expr, Load, Tensor, Var
from einloom.ir.module import Func
from einloom.ir.records import record
from einloom.ir.rewrite import load_replacer, substitute, substituter, tensor_replacer
from einloom.ir.scalar import FALSE, TRUE, all_of, any_of, conjuncts, if_then_else, prim
from einloom.ir.stmts import Alloc, Body, IfElse, Invoke, Stmt, Store
from einloom.ir.walk import fresh_copy, map_exprs, transform

# For each axis of an operand, how far one step along it moves each index of the caller's tensor.
Moves = tuple[tuple[Expr, ...], ...]


@record
class Routine:
    """Two functions of plain loops that have the same parameters, and that do the same."""

    name: str
    description: Func
    implementation: Func
    features: tuple[str, ...] = ()  # what the CPU must have
    ceilings: tuple[tuple[int, int], ...] = ()  # a parameter's position, and the most it may hold

    @cached_property
    def sizes(self) -> tuple[Var, ...]:
        """The description's extents that are not parameters of their own."""
        params = self.description.params
        extents = [n for param in params if isinstance(param, Tensor) for n in param.shape]
        return tuple(dict.fromkeys(n for n in extents if isinstance(n, Var) and n not in params))


@record
class Window:
    """An operand, as part of one of the caller's tensors."""

    origin: Load
    moves: Moves

    def at(self, indices: tuple[Expr, ...]) -> Load:
        point = self.origin.indices
        for steps, move in zip(indices, self.moves, strict=True):
            point = tuple(at + steps * by for at, by in zip(point, move, strict=True))
        return Load(self.origin.tensor, point)

    @property
    def strides(self) -> tuple[Expr, ...]:
        steps = self.origin.tensor.steps
        return tuple(index.total(map(index.multiply, move, steps)) for move in self.moves)


@record
class MatchedCall(Invoke):
    """The arguments are a scalar or a window's origin for each parameter, and then the sizes.

    Dependences and the interpreter go by `meaning`, and only lowering looks at `expansion`.
    """

    routine: Routine = field(kw_only=True)
    moves: tuple[Moves, ...] = field(kw_only=True)  # for each parameter

    @cached_property
    def meaning(self) -> Body:
        """The loops that it stands for."""
        return self._inlined(self.routine.description)

    @property
    def windows(self) -> dict[int, Window]:
        """By the position of the parameter."""
        operands = enumerate(zip(self.arguments, self.accesses, self.moves, strict=False))
        return {
            n: Window(x, moves) for n, (x, way, moves) in operands if way and isinstance(x, Load)
        }

    def extents(self, position: int) -> tuple[Expr, ...]:
        param = self.routine.description.params[position]
        assert isinstance(param, Tensor)
        return tuple(map(substituter(self._given), param.shape))

    def values(self, func: Func) -> dict[Expr, Expr]:
        """Those of the scalars, sizes and strides of the description or the implementation."""
        pairs: list[tuple[Expr, Expr]] = []
        for position, param in enumerate(func.params):
            if isinstance(param, Var):
                pairs.append((param, self.arguments[position]))
            else:
                pairs += zip(param.shape, self.extents(position), strict=True)
                pairs += zip(param.strides or (), self.windows[position].strides, strict=False)
        return {name: value for name, value in reversed(pairs) if isinstance(name, Var)}

    @property
    def has_work(self) -> Expr:
        """No operand is empty. Until that is known, even the scalars may not be there to read."""
        return all_of(index.less(0, n) for position in self.windows for n in self.extents(position))

    @property
    def requirements(self) -> dict[Expr, Expr]:
        """Each condition that the routine states, and what that comes to for this call."""
        found: dict[Expr, Expr] = {}
        for func in (self.routine.description, self.routine.implementation):
            values = self.values(func)
            variables = [var for var in values if isinstance(var, Var)]
            limits = [index.less(var.low - 1, var) for var in variables if var.low is not None]
            limits += [index.less(var, var.high + 1) for var in variables if var.high is not None]
            found |= {
                need: substitute(need, values)
                for need in (*limits, *conjuncts(all_of(func.requires)))
            }
        return found

    def expansion(self, implementation: Func | None = None) -> Body:
        """The implementation where it applies, and otherwise the loops."""
        implementation = implementation or self.routine.implementation
        body = self._inlined(implementation)
        implied = {index.less(-1, n) for position in self.windows for n in self.extents(position)}
        needs = [need for need in self.requirements.values() if need not in implied]
        for position, window in self.windows.items():  # no two elements of a result are one
            for move, extent in zip(window.moves, self.extents(position), strict=True):
                if "w" in self.accesses[position] and index.constant(extent) != 1:
                    needs.append(any_of(prim("ne", by, index.as_index(0)) for by in move))
        applies = if_then_else(self.has_work, all_of(needs), FALSE)
        if not implementation.results:
            return body if applies is TRUE else (IfElse(applies, body, self.meaning),)
        (answer,) = implementation.results  # whether it has done the work
        done = Tensor("done", answer.dtype, ())
        tried = IfElse(applies, map_exprs(body, tensor_replacer({answer: done})))
        return (
            Alloc(done),
            Store(done[()], FALSE),
            tried,
            IfElse(prim("not", done[()]), self.meaning),
        )

    @property
    def _given(self) -> dict[Expr, Expr]:
        names = (*self.routine.description.params, *self.routine.sizes)
        pairs = zip(names, self.arguments, strict=True)
        return {name: value for name, value in pairs if isinstance(name, Var)}

    def _inlined(self, func: Func) -> Body:
        params = {n: param for n, param in enumerate(func.params) if isinstance(param, Tensor)}
        windows = {params[position]: window.at for position, window in self.windows.items()}

        def placed(stmt: Stmt) -> Body:
            return (replace(stmt, location=self.location),)

        body = fresh_copy(func.loops, self.values(func))
        return map_exprs(transform(body, placed), load_replacer(windows))


def without_calls(func: Func, *, implemented: bool = False) -> Func:
    """With each matched call as its loops, or as its implementation, for another language."""

    def spelled(stmt: Stmt) -> Body:
        if not isinstance(stmt, MatchedCall):
            return (stmt,)
        return stmt.expansion() if implemented else stmt.meaning

    return (
        replace(func, body=transform(func.body, spelled)) if isinstance(func.body, tuple) else func
    )
