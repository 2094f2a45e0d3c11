"""Writes one LLVM function as text.

Control flow is structured, so the open scopes are exactly the code that dominates the current
place. A pure instruction goes into the outermost scope that has its operands, once. That gives
common-subexpression elimination and loop-invariant code motion without running LLVM's passes.
"""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from einloom import ir
from einloom.backends.llvm.types import value_type


class LlvmValue(NamedTuple):
    name: str
    element: str  # the LLVM type of one lane
    lanes: int = 0  # 0 for a scalar
    depth: int = 0  # of the scope that defines it

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    def __str__(self) -> str:
        name, element, lanes, _ = self
        return f"<{lanes} x {element}> {name}" if lanes else f"{element} {name}"


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def mangled(element: str, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    short = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)
    return f"v{lanes}{short}" if lanes else short


def integer(value: int, element: str = "i64") -> LlvmValue:
    return LlvmValue(str(value), element)


def integers(values: Sequence[int], element: str) -> LlvmValue:
    return LlvmValue(
        f"<{', '.join(f'{element} {value}' for value in values)}>", element, len(values)
    )


def literal(constant: ir.Const) -> LlvmValue:
    value, dtype = constant.value, constant.dtype
    if dtype is ir.FLOAT16:
        text = f"0xH{int(np.float16(value).view(np.uint16)):04X}"
    elif dtype is ir.BFLOAT16:
        text = str(np.array(value, dtype.numpy).view(np.uint16))
    elif dtype.kind == "float":
        text = "0x" + struct.pack(">d", value).hex().upper()
    else:
        text = str(value).lower()
    return LlvmValue(text, value_type(dtype))


@dataclass
class _LlvmScope:
    lines: list[str] = field(default_factory=list)
    known: dict[str, LlvmValue] = field(default_factory=dict)


class LlvmBuilder:
    def __init__(self, declarations: set[str]) -> None:
        self.declarations = declarations
        self._entry: list[str] = []
        self._scopes = [_LlvmScope()]
        self._numbers = itertools.count()

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def label(self, purpose: str) -> str:
        return f"{purpose}{next(self._numbers)}"

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def fresh(self, element: str, lanes: int = 0) -> LlvmValue:
        return LlvmValue(f"%v{next(self._numbers)}", element, lanes, self.depth)

    def effect(self, element: str, lanes: int, instruction: str) -> LlvmValue:
        """An instruction that stays here and is never shared."""
        value = self.fresh(element, lanes)
        self.line(f"{value.name} = {instruction}")
        return value

    def pinned(self, element: str, lanes: int, instruction: str) -> LlvmValue:
        """An instruction that always gives the same value, but might fault if it ran earlier."""
        for scope in self._scopes:
            if instruction in scope.known:
                return scope.known[instruction]
        value = self._scopes[-1].known[instruction] = self.effect(element, lanes, instruction)
        return value

    def repeatable(self, element: str, lanes: int, instruction: str, epoch: int) -> LlvmValue:
        """An instruction that gives the same value in this scope until `epoch` changes."""
        known, key = self._scopes[-1].known, f"{instruction} ; {epoch}"
        if key not in known:
            known[key] = self.effect(element, lanes, instruction)
        return known[key]

    def first_test_of(self, condition: LlvmValue) -> bool:
        """False if the code that leads here has already tested the condition."""
        if any(condition.name in scope.known for scope in self._scopes):
            return False
        self._scopes[-1].known[condition.name] = condition
        return True

    def pure(self, element: str, lanes: int, instruction: str, *operands: LlvmValue) -> LlvmValue:
        depth = 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        scope = self._scopes[depth]
        value = scope.known.get(instruction)
        if value is None:
            value = LlvmValue(f"%v{next(self._numbers)}", element, lanes, depth)
            scope.known[instruction] = value
            scope.lines.append(f"{value.name} = {instruction}")
        return value

    def at_entry(self, element: str, instruction: str) -> LlvmValue:
        value = LlvmValue(f"%v{next(self._numbers)}", element)
        self._entry.append(f"{value.name} = {instruction}")
        return value

    def slot(self, type: str, initial: str | None = None) -> LlvmValue:
        """Memory on the stack, which LLVM turns into registers where it can."""
        slot = self.at_entry("ptr", f"alloca {type}, align {64 if type[0] == '[' else 8}")
        if initial is not None:
            self._entry.append(f"store {type} {initial}, {slot}")
        return slot

    def binary(self, instruction: str, a: LlvmValue, b: LlvmValue) -> LlvmValue:
        if a.lanes != b.lanes:
            a, b = self.broadcast(a, b)
        element = "i1" if instruction[1:4] == "cmp" else a.element
        return self.pure(element, a.lanes, f"{instruction} {a}, {b.name}", a, b)

    def convert(self, instruction: str, value: LlvmValue, element: str) -> LlvmValue:
        if value.element == element:
            return value
        text = f"{instruction} {value} to {vector_type(element, value.lanes)}"
        return self.pure(element, value.lanes, text, value)

    def select(self, condition: LlvmValue, then: LlvmValue, otherwise: LlvmValue) -> LlvmValue:
        lanes = max(condition.lanes, then.lanes, otherwise.lanes)
        a, b = self.splat(then, lanes), self.splat(otherwise, lanes)
        return self.pure(a.element, lanes, f"select {condition}, {a}, {b}", condition, a, b)

    def select_bits(self, condition: LlvmValue, then: LlvmValue, otherwise: LlvmValue) -> LlvmValue:
        """`select` of floats, as integers."""
        bits = {"float": "i32", "double": "i64"}[then.element]
        sides = (self.convert("bitcast", side, bits) for side in (then, otherwise))
        return self.convert("bitcast", self.opaque(self.select(condition, *sides)), then.element)

    def opaque(self, value: LlvmValue) -> LlvmValue:
        """The same integers, behind a hint that costs nothing and keeps LLVM from retyping them."""
        return self.intrinsic("llvm.expect", value, integer(0, value.element))

    def call_text(self, name: str, result: str, *args: LlvmValue) -> str:
        self.declarations.add(f"declare {result} @{name}({', '.join(arg.type for arg in args)})")
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def intrinsic(self, name: str, *args: LlvmValue, stays: bool = False) -> LlvmValue:
        """A pure intrinsic of one type throughout. It is hoisted, unless it `stays`."""
        args = self.broadcast(*args)
        element, lanes = args[0].element, args[0].lanes
        text = self.call_text(f"{name}.{mangled(element, lanes)}", args[0].type, *args)
        return (
            self.pinned(element, lanes, text) if stays else self.pure(element, lanes, text, *args)
        )

    def splat(self, value: LlvmValue, lanes: int) -> LlvmValue:
        if value.lanes or not lanes:
            return value
        if value.name[0] != "%":
            return LlvmValue(f"splat ({value})", value.element, lanes)
        type = vector_type(value.element, lanes)
        first = self.pure(
            value.element, lanes, f"insertelement {type} poison, {value}, i64 0", value
        )
        spread = f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(value.element, lanes, spread, first)

    def broadcast(self, *values: LlvmValue) -> tuple[LlvmValue, ...]:
        lanes = max([value.lanes for value in values])
        return tuple([self.splat(value, lanes) for value in values]) if lanes else values

    def shuffle(
        self, value: LlvmValue, picks: Sequence[int], second: LlvmValue | None = None
    ) -> LlvmValue:
        """The lanes at `picks`, counting through `value` and then `second`."""
        second = second or LlvmValue("poison", value.element, value.lanes)
        text = f"shufflevector {value}, {second}, {integers(picks, 'i32')}"
        return self.pure(value.element, len(picks), text, value, second)

    def any(self, mask: LlvmValue) -> LlvmValue:
        if not mask.lanes:
            return mask
        text = self.call_text(f"llvm.vector.reduce.or.v{mask.lanes}i1", "i1", mask)
        return self.pure("i1", 0, text, mask)

    def start(self, label: str) -> None:
        """Ends the current basic block by falling into a new one."""
        self.line(f"br label %{label}\n{label}:")

    def branch(self, test: LlvmValue, then: str, otherwise: str, *, is_rare: bool = False) -> None:
        """Ends the current basic block, and starts `then`."""
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' * is_rare
        self.line(f"br {test}, label %{then}, label %{otherwise}{weights}\n{then}:")

    def leave_if(self, condition: LlvmValue, destination: str) -> None:
        onward = self.label("on")
        self.line(f"br {condition}, label %{destination}, label %{onward}\n{onward}:")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may not run, or may repeat. Open it before writing the branch into it."""
        self._scopes.append(_LlvmScope())
        yield
        lines = self._scopes.pop().lines
        self._scopes[-1].lines += lines

    @contextmanager
    def when(self, condition: LlvmValue, *, is_rare: bool = False) -> Iterator[None]:
        then, after = self.label("then"), self.label("after")
        with self.scope():
            self.branch(condition, then, after, is_rare=is_rare)
            yield
            self.start(after)

    @contextmanager
    def either(
        self, condition: LlvmValue, *, is_rare: bool = False
    ) -> Iterator[Callable[[], None]]:
        """Starts the side where it holds, and gives a function that starts the other."""
        then, otherwise, after = self.label("then"), self.label("else"), self.label("after")
        # Each side is written before the branch into it, so what it hoists must land above both.
        with self.scope(), ExitStack() as side:

            def start_other() -> None:
                side.close()
                self.line(f"br label %{after}\n{otherwise}:")
                side.enter_context(self.scope())

            self.branch(condition, then, otherwise, is_rare=is_rare)
            side.enter_context(self.scope())
            yield start_other
            side.close()
            self.start(after)

    @contextmanager
    def counted_loop(
        self, start: LlvmValue, stop: LlvmValue, done: str, step: str = "1", *, rolled: bool = False
    ) -> Iterator[LlvmValue]:
        """LLVM won't unroll or vectorise one that is `rolled`."""
        before, body, latch = self.label("before"), self.label("loop"), self.label("latch")
        runs = self.binary("icmp slt", start, stop)
        with self.scope():
            counter, following = self.fresh("i64"), self.fresh("i64")
            self.branch(runs, before, done)
            self.start(body)
            sources = f"[{start.name}, %{before}], [{following.name}, %{latch}]"
            self.line(f"{counter.name} = phi i64 {sources}")
            yield counter
            self.start(latch)
            self.line(f"{following.name} = add nsw {counter}, {step}")
            again = self.binary("icmp slt", following, stop)
            hint = ", !llvm.loop !0" * rolled
            self.line(f"br {again}, label %{body}, label %{done}{hint}\n{done}:")
            if rolled:
                self.declarations.add('!0 = distinct !{!0, !{!"llvm.loop.disable_nonforced"}}')

    def finish(self, header: str) -> str:
        return "\n".join([f"{header} {{", *self._entry, *self._scopes[0].lines, "}", ""])
