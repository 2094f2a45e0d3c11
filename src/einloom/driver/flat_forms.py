"""A C function's forms for the calls whose rows overlap, or whose strides are negative."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from einloom import ir
from einloom.ir.stack import roomy

if TYPE_CHECKING:
    from einloom.driver.callables import Compiled

_CALLS_REMEMBERED = 256


class FlatForms:
    """Each is compiled when first needed. A call that none suits gives NotImplemented."""

    def __init__(self, twin: ir.Func, compile: "Callable[[ir.Func], Compiled]") -> None:
        @cache
        def form(negated: tuple[int, ...]) -> Callable[..., Any]:
            from einloom.normalise.raw_loops import without_rows

            return compile(roomy(without_rows)(twin, negated)).call

        params = list(enumerate(twin.arguments))
        self._form, self._served = form, set[tuple[int, ...]]()
        self._sizes = [at for at, x in params if isinstance(x, ir.Var) and x.dtype is ir.INDEX]
        self._has_rows = any(isinstance(x, ir.Tensor) and x.rank > 1 for _, x in params)

    def __call__(self, args: Sequence[Any]) -> Any:
        negated = tuple(at for at in self._sizes if args[at] < 0)
        if not (negated or self._has_rows):
            return NotImplemented
        result = self._form(negated)(*[-x if at in negated else x for at, x in enumerate(args)])
        if result is not NotImplemented:
            if len(self._served) >= _CALLS_REMEMBERED:
                self._served.clear()
            self._served.add(self._key(args))
        return result

    def again(self, args: Sequence[Any]) -> Any:
        """Only a call like one that it has served, which saves testing the twin's assumptions."""
        is_known = self._served and all(type(args[at]) is int for at in self._sizes)
        return self(args) if is_known and self._key(args) in self._served else NotImplemented

    def _key(self, args: Sequence[Any]) -> tuple[int, ...]:
        return *[args[at] for at in self._sizes], *[getattr(x, "size", 1) for x in args]
