"""A call that has returned, and whose cotangents may be asked for later.

The backward kernel computes what it needs of the call again, so that it fuses, and so that nothing
is kept but the inputs.
"""

import copy
import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NoReturn

import numpy as np

from einloom import ir
from einloom.calling.overlap import arrays_of
from einloom.frontends.numpy.capture import Inlined
from einloom.frontends.numpy.gradients import Differentiated, Function, bailed_out
from einloom.frontends.numpy.jitted import Jitted, jit
from einloom.frontends.numpy.program import code_of
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.trees import any_on_gpu

Arguments = tuple[object, ...]

_AN_ARGUMENT = re.compile(r"a[12](\[[^]]*\])+")  # and not what an object among them holds


class _Pass(Inlined):
    """Takes the function, its arguments, and for the backward pass the cotangents."""

    def __init__(self, name: str, chosen: Sequence[int]) -> None:
        self.__name__, self._chosen = name, chosen

    def inlined(self, translate: Callable[[Function], Function]) -> Function:
        def run(
            f: Function, args: Arguments, kwargs: dict[str, object], given: Arguments | None = None
        ) -> object:
            call = Differentiated(f, args, kwargs, self._chosen)
            if call.changes_arguments or current().written:
                raise refusal("a function that is differentiated later can't change its inputs")
            return call.result if given is None else call.pull_back(given)

        return run

    def __call__(
        self, f: Function, args: Arguments, kwargs: dict[str, object], *_: object
    ) -> NoReturn:
        bailed_out(f, args, kwargs)


@lru_cache(maxsize=256)
def _passes(name: str, code: Hashable, chosen: tuple[int, ...]) -> tuple[Jitted, Jitted]:
    """By its code, so that a lambda that is made for each call compiles once."""
    forward, backward = (jit(_Pass(name + end, chosen), strict=True) for end in ("", "_backward"))
    return forward, backward


class Recording:
    """The caller keeps the arguments from changing. What the function captures is checked here."""

    def __init__(
        self, f: Function, args: Arguments, kwargs: dict[str, object], chosen: Sequence[int]
    ) -> None:
        self._f, self._arguments = f, (args, kwargs)
        forward, self._backward = _passes(getattr(f, "__name__", "f"), code_of(f), tuple(chosen))
        self._result = forward(f, args, kwargs)
        is_on_gpu = any_on_gpu((args, kwargs))
        variants = forward._on_gpu.readers() if is_on_gpu else forward._variants
        fitting = (each for each in variants if each.inputs(f, args, kwargs) is not None)
        self._variant = next(fitting, None)
        self._captured = copy.deepcopy(self._now())

    def take_result(self) -> object:
        result, self._result = self._result, None
        return result

    def pull_back(
        self,
        cotangents: Sequence[object],
        arguments: tuple[Arguments, dict[str, object]] | None = None,
    ) -> list[object]:
        """`arguments` are equal to the call's own."""
        now = self._now()
        if now is None or not all(map(_are_equal, now, self._captured or ())):
            raise ir.ArgumentError(
                "something that the function reads has changed since the call, so its gradient "
                "would be wrong\n  pass that as an argument"
            )
        return list(self._backward(self._f, *(arguments or self._arguments), tuple(cotangents)))

    def _now(self) -> list[object] | None:
        inputs = self._variant.inputs(self._f, *self._arguments) if self._variant else None
        if inputs is None:
            return None
        return [value for source, value in inputs if not _AN_ARGUMENT.fullmatch(source)]


def _are_equal(a: object, b: object) -> bool:
    pairs = zip(*[arrays_of(x) or [np.asarray(x)] for x in (a, b)], strict=True)
    return all(x.tobytes() == y.tobytes() for x, y in pairs)
