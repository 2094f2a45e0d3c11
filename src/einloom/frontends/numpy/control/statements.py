"""What rewritten statements are made of. Each runs in a frame, and tells which jumps may follow."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, Protocol, TypeVar

import numpy as np

from einloom import ir
from einloom.analysis.conditions import negation
from einloom.frontends.numpy.control import loops
from einloom.frontends.numpy.control.branches import (
    Unreachable,
    end_path,
    joined_value,
    truth,
    unreachable,
)
from einloom.frontends.numpy.control.effort import TooDeep, burn_fuel
from einloom.frontends.numpy.control.jumps import ONWARD, CallFrame, Jump, Jumps
from einloom.frontends.numpy.control.objects import Unreadable
from einloom.frontends.numpy.control.rolling import Step
from einloom.frontends.numpy.control.sequences import Comprehension, Filtered, numbered
from einloom.frontends.numpy.journal import state_of
from einloom.frontends.numpy.operands import as_index
from einloom.frontends.numpy.trace import current, refuse
from einloom.ir.errors import Raised
from einloom.ir.records import record

T = TypeVar("T")

_MOST_RECURSIVE_CALLS = 64
_FREE_NESTING = 3  # as in `sum(sum(...) for ...)`, which is no recursion


@record
class Thunk:
    """A simple statement or an expression, as a closure over the function's variables."""

    closure: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        trace, cells = current(), self.closure.__closure__ or ()
        burn_fuel()
        for cell in cells:
            trace.journal.touch(cell)
        try:
            return self.closure(*args)
        except Unreadable as error:
            pairs = zip(self.closure.__code__.co_freevars, map(state_of, cells), strict=True)
            name = next((name for name, state in pairs if state is error.lost), "a variable")
            refused = self.at(partial(error.lost.refusal, name))
            raise refused.with_traceback(error.__traceback__) from None

    def at(self, action: Callable[[], T]) -> T:
        """Runs something from this line, which its errors and its ops then point to."""
        own = self.closure.__code__
        code = _AT.replace(
            co_filename=own.co_filename, co_firstlineno=own.co_firstlineno, co_name=own.co_name
        )
        result: T = FunctionType(code, self.closure.__globals__)(action)
        return result


_AT = (lambda action: action()).__code__


class Statement(Protocol):
    def run(self, frame: CallFrame) -> Jumps: ...


Block = Sequence[Statement]


def run(variables: FunctionType, block: Block) -> Any:
    """The body of a function. `variables` closes over its own."""
    trace, frame = current(), CallFrame(variables.__closure__ or ())
    if trace.calls.count(variables.__code__) >= _FREE_NESTING:
        # One that the data ends goes ever deeper into branches, where tracing is ever slower.
        trace.recursive_calls += max(1, trace.depth - _FREE_NESTING) ** 2
        if trace.recursive_calls > _MOST_RECURSIVE_CALLS and (trace.depth or not trace.is_strict):
            raise TooDeep("this recursion can't be compiled", trace.location())
    trace.calls.append(variables.__code__)
    try:
        _run(block, frame)
    except Exception as error:
        # In strict mode no splitter runs what comes before the error, so the kernel has to.
        is_outermost = len(trace.calls) == 1 and not trace.history.standalone
        has_started = isinstance(error, Unreachable) or trace.stmts or trace.written
        if is_outermost and trace.history.strict and has_started and end_path(error):
            return None
        raise
    finally:
        trace.calls.pop()
    return joined_value(frame.result, "what this function returns")


def _run(block: Block, frame: CallFrame) -> Jumps:
    for place, statement in enumerate(block):
        if (jumps := statement.run(frame)) != ONWARD:
            rest = block[place + 1 :]
            return frame.landed(jumps, Jump.NONE, partial(_run, rest, frame)) if rest else jumps
    return ONWARD


@record
class Simple:
    piece: Thunk

    def run(self, frame: CallFrame) -> Jumps:
        self.piece()
        return ONWARD


class Return(Simple):
    def run(self, frame: CallFrame) -> Jumps:
        current().journal.set(frame.result, self.piece())
        return frame.jump(Jump.RETURN)


class Raise(Simple):
    """Where the kernel decides, it bails out, and Python gets there and builds the exception."""

    def run(self, frame: CallFrame) -> Jumps:
        trace = current()
        if not (trace.depth or trace.history.strict):
            self.piece()
        raise self.piece.at(partial(unreachable, "this always raises an exception"))

    def unless(self, condition: ir.Expr) -> None:
        self.piece.at(partial(current().assert_that, condition, Raised, "an exception was raised"))


class Break:
    def run(self, frame: CallFrame) -> Jumps:
        return frame.jump(Jump.BREAK)


class Continue:
    def run(self, frame: CallFrame) -> Jumps:
        return frame.jump(Jump.CONTINUE)


@record
class Compound:
    header: Thunk
    body: Block
    otherwise: Block = ()

    def run(self, frame: CallFrame) -> Jumps:
        return self.header.at(partial(self._run, frame))

    def _run(self, frame: CallFrame) -> Jumps:
        raise NotImplementedError

    def _step(self, frame: CallFrame) -> Jumps:
        return frame.landed(_run(self.body, frame), Jump.CONTINUE)

    def _after_loop(self, frame: CallFrame, jumps: Jumps) -> Jumps:
        if not jumps:  # it never ends
            raise unreachable("this loop has no end")
        if not self.otherwise:
            return frame.landed(jumps, Jump.BREAK)
        broken = frozenset(jump for jump in jumps if jump >= Jump.BREAK)
        finished = partial(
            frame.landed, jumps - broken, Jump.DONE, partial(_run, self.otherwise, frame)
        )
        return frame.choose(
            frame.reaches(jumps, Jump.BREAK), partial(frame.landed, broken, Jump.BREAK), finished
        )


class If(Compound):
    def _run(self, frame: CallFrame) -> Jumps:
        condition, sides = self.header(), (self.body, self.otherwise)
        if isinstance(condition, ir.Expr):
            for side, other, is_spared in (
                (*sides, negation(condition)),
                (*sides[::-1], condition),
            ):
                # A side that only raises, and perhaps reports first, needn't be traced.
                if side and type(last := side[-1]) is Raise and {*map(type, side[:-1])} <= {Simple}:
                    last.unless(is_spared)
                    return _run(other, frame)
        return frame.choose(condition, *[partial(_run, side, frame) for side in sides])


class While(Compound):
    def _run(self, frame: CallFrame) -> Jumps:
        def step(_: object) -> Jumps:
            return frame.choose(
                self.header(), partial(self._step, frame), partial(frame.jump, Jump.DONE)
            )

        return self._after_loop(frame, loops.uncounted(frame, step))


@record(kw_only=True)
class For(Compound):
    target: Thunk

    def _run(self, frame: CallFrame) -> Jumps:
        def step(item: Any) -> Jumps:
            self.target(item)
            return self._step(frame)

        with current().journal.iteration():
            jumps = _through(frame, self.header(), step)
        return self._after_loop(frame, jumps)


def _through(frame: CallFrame, items: Any, step: Step) -> Jumps:
    def clause(found: Any) -> Jumps:
        if type(found) is Filtered:
            return frame.choose(truth(found.test), lambda: clause(found.rest()), lambda: ONWARD)
        return _through(frame, found, step) if type(found) is Comprehension else step(found)

    if type(items) is Comprehension:
        return _through(frame, items.items, lambda item: clause(items.step(item)))
    if (known := numbered(items)) is not None:
        return loops.counted(frame, known.domain, lambda n: step(known.item(as_index(n))))
    current().journal.iterating(items)
    return loops.in_turn(frame, ONWARD, items, step)


class With(Compound):
    """Compiled code gives no floating-point warnings, so it can stand where they are put off."""

    def _run(self, frame: CallFrame) -> Jumps:
        if type(manager := self.header()) is not np.errstate:
            refuse("this with statement")
        with manager:
            if not {*np.geterr().values()} <= {"ignore", "warn"}:
                refuse("np.errstate that acts on floating-point errors")
            return _run(self.body, frame)
