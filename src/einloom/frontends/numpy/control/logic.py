"""`and`, `or`, `not` and `if ... else`, which evaluate no more than Python would."""

from collections.abc import Callable
from typing import Any

from einloom import ir
from einloom.frontends.numpy.control.branches import as_bool, chosen, truth
from einloom.frontends.numpy.control.kinds import Maybe

Later = Callable[[], Any]


def boolean(x: Any) -> Any:
    return as_bool(truth(x))


def negated(x: Any) -> Any:
    condition = truth(x)
    return as_bool(ir.prim("not", condition) if isinstance(condition, ir.Expr) else not condition)


def both(first: Any, second: Later) -> Any:
    return chosen(truth(first), second, lambda: first)


def either(first: Any, second: Later) -> Any:
    if_true = first.value if type(first) is Maybe and not first.otherwise else first
    return chosen(truth(first), lambda: if_true, second)


def conditional(test: Any, then: Later, otherwise: Later) -> Any:
    return chosen(truth(test), then, otherwise)
