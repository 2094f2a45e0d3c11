"""Functions, at either level, and the modules that name them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from einloom.ir.errors import ArgumentError, Location
from einloom.ir.exprs import Expr, Tensor, Var
from einloom.ir.ops import Region
from einloom.ir.stmts import Annotations, Body, Nested
from einloom.ir.walk import statements


@dataclass(frozen=True)
class Func:
    """Each entry of a parameter's shape and strides is a constant, a Var or an index of Vars.

    A call binds each Var to the scalar parameter, size or stride where it first stands alone,
    and checks everything else, `requires` included. Results are new tensors, distinct from each
    other and from the parameters; one of rank 0 is returned as a scalar.
    """

    name: str
    params: tuple[Tensor | Var, ...]
    results: tuple[Tensor, ...]
    body: Region | Body
    strict_fp: bool = False
    requires: tuple[Expr, ...] = ()
    scheduled: bool = False  # it comes from a Schedule, so it compiles as it stands
    location: Location | None = field(default=None, compare=False)
    attributes: Annotations = ()
    # False until a pass has vouched for it: a user wrote these loops, so an index may be out of
    # range, and a loop's kind may be wrong.
    trusted: bool = True
    # The arrays that stand for the last parameters. The code doesn't depend on what they hold.
    constants: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    # Python runs the body, which only passes values between Host steps and Nested kernels.
    hosted: bool = False

    @property
    def arguments(self) -> tuple[Tensor | Var, ...]:
        """The parameters that a caller gives."""
        return self.params[: len(self.params) - len(self.constants)]

    @property
    def kernels(self) -> list["Func"]:
        """The functions that become machine code: this one, unless it is hosted."""
        if not self.hosted:
            return [self]
        return [stmt.func for stmt in statements(self.loops) if isinstance(stmt, Nested)]

    @property
    def noalias(self) -> bool:
        """Whether it is an error for a written argument to overlap another."""
        return bool(dict(self.attributes).get("tir.noalias"))

    @property
    def loops(self) -> Body:
        assert not isinstance(self.body, Region), "this function has not been planned yet"
        return self.body

    def __str__(self) -> str:
        from einloom.ir.printing import func_text

        return func_text(self)


class Module(Mapping[str, Func]):
    """Named functions."""

    def __init__(self, functions: Mapping[str, Func]) -> None:
        self._functions = dict(functions)

    def __getitem__(self, name: str) -> Func:
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.values()))


def as_module(source: object) -> Module:
    if isinstance(source, Func):
        return Module({source.name: source})
    if not isinstance(source, Module):
        raise ArgumentError(
            f"expected a Module or one of its functions, not {type(source).__name__}; "
            "a jitted function gives one through f.lower(*args)"
        )
    return source
