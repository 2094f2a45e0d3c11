"""Functions from indices to indices, kept as data so that a trace can print and save them."""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from einloom import ir
from einloom.ir import index
from einloom.ir.records import record
from einloom.schedule.tree import Refusal

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: index.add,
    ast.Sub: operator.sub,
    ast.Mult: index.multiply,
    ast.FloorDiv: index.floordiv,
    ast.Mod: index.mod,
}


@record(repr=False)
class IndexMap:
    variables: tuple[ir.Var, ...]
    indices: tuple[ir.Expr, ...]
    separators: tuple[int, ...] = ()

    AXIS_SEPARATOR: ClassVar[str] = "axis_separator"

    @staticmethod
    def from_func(function: Callable[..., Any], ndim: int | None = None) -> IndexMap:
        """The map that a Python function of `ndim` indices computes."""
        try:
            return IndexMap.of(function, ndim)
        except Refusal as refusal:
            raise ir.ScheduleError(f"IndexMap.from_func {refusal.reason}") from None

    @staticmethod
    def of(given: Any, rank: int | None) -> IndexMap:
        if not callable(given):
            raise Refusal(f"needs a function such as `lambda i, j: (j, i)`, not {given!r}")
        if isinstance(given, IndexMap):
            if rank not in (None, len(given.variables)):
                raise Refusal(f"needs a map of {rank} indices, not {len(given.variables)}")
            return given
        parameters = inspect.signature(given).parameters.values()
        count = len(parameters) if rank is None else rank
        variables = tuple(ir.Var(f"i{n}") for n in range(count))
        last = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]  # `*rest, k`
        leading = count - len(last)
        try:
            results = given(
                *variables[:leading], **dict(zip(last, variables[leading:], strict=False))
            )
        except TypeError as error:
            raise Refusal(
                f"needs a map of {count} indices, made of + - * // and %: {error}"
            ) from None
        return IndexMap._from(
            variables, results if isinstance(results, tuple | list) else [results]
        )

    @staticmethod
    def _from(variables: tuple[ir.Var, ...], results: Sequence[Any]) -> IndexMap:
        indices: list[ir.Expr] = []
        separators = []
        for result in results:
            if isinstance(result, str) and result == IndexMap.AXIS_SEPARATOR:
                separators.append(len(indices))
            elif isinstance(result, ir.Expr) and result.variables <= set(variables):
                indices.append(result)
            elif hasattr(result, "__index__"):
                indices.append(ir.as_index(result))
            else:
                raise Refusal(
                    f"needs a map whose results depend only on its indices, not {result!r}"
                )
        return IndexMap(variables, tuple(indices), tuple(separators))

    @staticmethod
    def parse(text: str) -> IndexMap:
        """The inverse of `repr`. The text is never executed."""

        def value(node: ast.expr) -> Any:
            match node:
                case ast.Constant(int() | str() as constant):
                    return constant if isinstance(constant, str) else ir.as_index(constant)
                case ast.Name(name) if name in variables:
                    return variables[name]
                case ast.UnaryOp(ast.USub(), operand):
                    return -value(operand)
                case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](value(left), value(right))
            raise ValueError(f"{text!r} is not an index map")

        match ast.parse(text, mode="eval").body:
            case ast.Lambda(arguments, ast.List(results)):
                variables = {each.arg: ir.Var(each.arg) for each in arguments.args}
                return IndexMap._from(tuple(variables.values()), list(map(value, results)))
        raise ValueError(f"{text!r} is not an index map")

    def __call__(self, point: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
        there = ir.substituter(dict(zip(self.variables, point, strict=True)))
        return tuple(map(there, self.indices))

    def __repr__(self) -> str:
        results = list(map(repr, self.indices))
        for position in reversed(self.separators):
            results.insert(position, repr(self.AXIS_SEPARATOR))
        return f"lambda {', '.join(var.name for var in self.variables)}: [{', '.join(results)}]"
