"""What rewritten statements are made of. Each runs in a frame, and tells which jumps may follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any, Protocol

import numpy as np

from einloom import ir
from einloom.analysis.conditions import negation
from einloom.frontends.numpy.control import loops
from einloom.frontends.numpy.control.branches import Unreachable, joined_value
from einloom.frontends.numpy.control.expressions import advancing, refuse
from einloom.frontends.numpy.control.jumps import ONWARD, Frame, Jump, Jumps
from einloom.frontends.numpy.control.kinds import Unsure
from einloom.frontends.numpy.control.sequences import numbered
from einloom.frontends.numpy.journal import state_of
from einloom.frontends.numpy.operands import as_index
from einloom.frontends.numpy.trace import current
from einloom.ir.errors import Raised

_MOST_RECURSIVE_CALLS = 64


@dataclass(frozen=True)
class Piece:
    """A simple statement or an expression, as a closure over the function's variables."""

    closure: FunctionType
    reads: tuple[str, ...]

    def __call__(self, *args: Any) -> Any:
        trace, closure = current(), self.closure
        loops.burn_fuel()
        cells = dict(zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True))
        for name, cell in cells.items():
            trace.journal.touch(cell)
            if name in self.reads and type(state := advancing(state_of(cell))) is Unsure:
                trace.check(state.is_bound, Raised, f"{name} has not been assigned")
                cell.cell_contents = state.value
        try:
            return closure(*args)
        except NameError as error:
            if (cell := cells.get(error.name or "")) and id(cell) in trace.lost:
                self.at(partial(joined_value, cell, error.name))
            raise

    def at(self, action: Callable[[], Any]) -> Any:
        """Runs something from this line, which its errors and its ops then point to."""
        own = self.closure.__code__
        code = _AT.replace(co_filename=own.co_filename, co_firstlineno=own.co_firstlineno)
        return FunctionType(code.replace(co_name=own.co_name), self.closure.__globals__)(action)


_AT = (lambda action: action()).__code__


class Statement(Protocol):
    def run(self, frame: Frame) -> Jumps: ...


Block = Sequence[Statement]


def run(variables: FunctionType, block: Block) -> Any:
    """The body of a function. `variables` closes over its own."""
    trace, frame = current(), Frame(variables.__closure__ or ())
    if variables.__code__ in trace.calls:
        trace.recursive_calls += 1
        if trace.recursive_calls > _MOST_RECURSIVE_CALLS and (trace.depth or not trace.is_strict):
            raise loops.TooLong("this recursion can't be compiled", trace.location())
    trace.calls.append(variables.__code__)
    try:
        _run(block, frame)
    finally:
        trace.calls.pop()
    return joined_value(frame.result, "what this function returns")


def _run(block: Block, frame: Frame) -> Jumps:
    for place, statement in enumerate(block):
        if (jumps := statement.run(frame)) != ONWARD:
            rest = block[place + 1 :]
            return frame.landed(jumps, Jump.NONE, partial(_run, rest, frame)) if rest else jumps
    return ONWARD


@dataclass(frozen=True)
class Simple:
    piece: Piece

    def run(self, frame: Frame) -> Jumps:
        self.piece()
        return ONWARD


class Return(Simple):
    def run(self, frame: Frame) -> Jumps:
        current().journal.set(frame.result, self.piece())
        return frame.jump(Jump.RETURN)


class Raise(Simple):
    """Where the kernel decides, it bails out, and Python gets there and builds the exception."""

    def run(self, frame: Frame) -> Jumps:
        if not current().depth:
            self.piece()
        self.unless(ir.FALSE)
        raise Unreachable("this always raises an exception", current().location())

    def unless(self, condition: ir.Expr) -> None:
        trace = current()
        self.piece.at(partial(trace.check, condition, Raised, "an exception was raised"))
        trace.bounds = trace.bounds.assume(condition)


class Break:
    def run(self, frame: Frame) -> Jumps:
        return frame.jump(Jump.BREAK)


class Continue:
    def run(self, frame: Frame) -> Jumps:
        return frame.jump(Jump.CONTINUE)


@dataclass(frozen=True)
class Compound:
    header: Piece
    body: Block
    otherwise: Block = ()

    def run(self, frame: Frame) -> Jumps:
        jumps: Jumps = self.header.at(partial(self._run, frame))
        return jumps

    def _run(self, frame: Frame) -> Jumps:
        raise NotImplementedError

    def _step(self, frame: Frame) -> Jumps:
        return frame.landed(_run(self.body, frame), Jump.CONTINUE)

    def _after_loop(self, frame: Frame, jumps: Jumps) -> Jumps:
        if not jumps:  # it never ends
            raise Unreachable("this loop has no end", current().location())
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
    def _run(self, frame: Frame) -> Jumps:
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
    def _run(self, frame: Frame) -> Jumps:
        def step(_: object) -> Jumps:
            return frame.choose(
                self.header(), partial(self._step, frame), partial(frame.jump, Jump.DONE)
            )

        return self._after_loop(frame, loops.uncounted(frame, step))


@dataclass(frozen=True, kw_only=True)
class For(Compound):
    target: Piece

    def _run(self, frame: Frame) -> Jumps:
        def step(item: Any) -> Jumps:
            self.target(item)
            return self._step(frame)

        items = advancing(self.header())
        if (known := numbered(items)) is None:
            return self._after_loop(frame, loops.in_turn(frame, ONWARD, items, step))
        jumps = loops.counted(frame, known.domain, lambda n: step(known.item(as_index(n))))
        return self._after_loop(frame, jumps)


class With(Compound):
    """Compiled code gives no floating-point warnings, so it can stand where they are put off."""

    def _run(self, frame: Frame) -> Jumps:
        if type(manager := self.header()) is not np.errstate:
            refuse("this with statement")
        with manager:
            if not {*np.geterr().values()} <= {"ignore", "warn"}:
                refuse("np.errstate that acts on floating-point errors")
            return _run(self.body, frame)
