"""The table of operations: how each is written, and what it means.

A row's form lists its custom syntax. Any word but these stands for itself:

    %x  %x*      an operand, or a list of them
    [x]          a list of operands and integers
    #x  +x  @x   an attribute, a bare integer, or a bare affine map
    T(x)  T(*)   the types of those operands, or one type that all operands have
    T  T*        a type, or the results' types
    function     `(operands) -> results`
    region       a region
    ?( ... ?)    optional, and there if its first word is
    =same  =element  =part  =mask    a result, whose type follows from the last one read
    =index  =bool                    a result of that type

Attribute dictionaries may stand anywhere. Generic syntax lists the operands in the form's order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from einloom.frontends.mlir.syntax import Operation
from einloom.ir.records import record

if TYPE_CHECKING:
    from einloom.frontends.mlir.parser import Parser
    from einloom.frontends.mlir.step import OpReader

Meaning = Callable[["OpReader"], Any]  # gives the result, a list of them, or None
M = TypeVar("M", bound=Meaning)


@record
class Row:
    form: str
    meaning: Meaning | None  # None for a terminator, or for what only stands at the top level
    terminates: bool = False
    # For syntax that a form can't describe. The form then only names the operands.
    parse: Callable[[Parser, Operation], None] | None = None
    order: str | None = None  # of the operands, where it is not the form's
    pure: bool = False  # on scalars it needs no statement, so it may be in a structured op's body


OPS: dict[str, Row] = {}


def define(names: str, form: str, meaning: Meaning | None = None, **options: Any) -> None:
    OPS.update(dict.fromkeys(names.split(), Row(form, meaning, **options)))


def op(names: str, form: str, **options: Any) -> Callable[[M], M]:
    def register(meaning: M) -> M:
        define(names, form, meaning, **options)
        return meaning

    return register


def terminator(names: str) -> None:
    define(names, "%values* ?( : T(values) ?)", terminates=True)
