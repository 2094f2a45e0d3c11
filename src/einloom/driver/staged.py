"""A function of arguments and weights, where what depends only on the weights is done once."""

from collections.abc import Callable, Sequence
from typing import Any

from einloom import ir
from einloom.driver.compiler import compile_function
from einloom.target import Target


class Staged:
    def __init__(self, func: ir.Func, target: str | Target) -> None:
        self._run = compile_function(func, target=target)

    def bind(self, constants: Sequence[Any]) -> Callable[..., Any]:
        """A function of the other parameters. It gives one result, or a tuple of any other number."""
        run, held = self._run, tuple(constants)

        def function(*args: Any) -> Any:
            result = run.call(*args, *held)
            return run(*args, *held) if result is NotImplemented else result

        return function


def compile_staged(func: ir.Func, target: str | Target = "native") -> Staged:
    return Staged(func, target)
