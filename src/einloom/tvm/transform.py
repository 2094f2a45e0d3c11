"""`tvm.transform`: passes over modules, their sequences, and the context that they run in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

from einloom import ir
from einloom.ir.records import record
from einloom.ir.stack import roomy

__all__ = ["Pass", "PassContext", "PrintIR", "Sequential", "module_pass"]

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("contexts", default=())


@dataclass
class PassContext:
    """It says which passes a Sequential runs. `build` heeds only the "tir.add_lower_pass" here."""

    opt_level: int = 2
    required_pass: Sequence[str] | None = None
    disabled_pass: Sequence[str] | None = None
    instruments: Sequence[Any] = ()  # each may have `run_before_pass` and `run_after_pass`
    config: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def current() -> PassContext:
        return next(reversed(_entered.get()), PassContext())

    def report(self, event: str, *facts: object) -> None:
        for each in self.instruments or ():
            if hasattr(each, event):
                getattr(each, event)(*facts)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])


class PassInfo(NamedTuple):
    opt_level: int
    name: str


@record
class Pass:
    info: PassInfo
    run: Callable[[ir.Module, PassContext], ir.Module]

    @roomy
    def __call__(self, mod: ir.Module) -> ir.Module:
        context, mod = PassContext.current(), ir.as_module(mod)
        context.report("run_before_pass", mod, self.info)
        mod = ir.as_module(self.run(mod, context))
        context.report("run_after_pass", mod, self.info)
        return mod


def Sequential(
    passes: Iterable[Pass] = (), opt_level: int = 0, name: str = "sequential", required: Any = None
) -> Pass:
    listed = list(passes)

    def run(mod: ir.Module, context: PassContext) -> ir.Module:
        for each in listed:
            level, own = each.info
            is_due = level <= context.opt_level or own in (context.required_pass or ())
            mod = each(mod) if is_due and own not in (context.disabled_pass or ()) else mod
        return mod

    return Pass(PassInfo(opt_level, name), run)


def decorated(
    method: str, lift: Callable[..., Any], given: Any, opt_level: int, name: str | None
) -> Any:
    """A pass of a function, or a maker of passes of a class with this method."""
    if given is None:
        return partial(decorated, method, lift, opt_level=opt_level, name=name)
    info = PassInfo(opt_level, name or getattr(given, "__name__", "pass"))
    if not isinstance(given, type):
        return Pass(info, lift(given))
    return lambda *args, **options: Pass(info, lift(getattr(given(*args, **options), method)))


def module_pass(
    pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Any = None
) -> Any:
    """Makes a pass of `function(mod, ctx)`, or of a class's `transform_module`."""
    return decorated("transform_module", lambda run: run, pass_func, opt_level, name)


def PrintIR(header: str = "") -> Pass:
    def run(mod: ir.Module, _: PassContext) -> ir.Module:
        print(f"PrintIR({header}):\n{mod.script()}")
        return mod

    return Pass(PassInfo(0, "PrintIR"), run)
