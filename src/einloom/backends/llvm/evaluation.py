"""Expressions as instructions. A back end adds its loads, its lanes and its maths library."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Generic, TypeVar

from einloom import analysis, ir
from einloom.backends.llvm import casts, euclid
from einloom.backends.llvm.builder import LlvmValue, integer, literal
from einloom.backends.llvm.frame import ScalarFrame
from einloom.backends.llvm.types import memory_type, value_type
from einloom.ir import index

F = TypeVar("F", bound=ScalarFrame)

# In operations: so many repay a test of whether any lane needs them, even if it is mispredicted.
_WORTH_A_BRANCH = 100
# What `lower.expand_ops` leaves for us, having ruled out the undefined cases: signed, unsigned.
_UNGUARDED = {
    "div": ("sdiv", "udiv"),
    "fmod": ("srem", "urem"),
    "shl": ("shl", "shl"),
    "shr": ("ashr", "lshr"),
}
LIBRARY_CALLS = ("sin", "cos", "tan", "fmod")  # too slow to run for a branch that isn't taken


def advance(
    frame: ScalarFrame, pointer: LlvmValue, dtype: ir.DType, offset: LlvmValue
) -> LlvmValue:
    text = f"getelementptr {memory_type(dtype)}, {pointer}, {offset}"
    return frame.builder.pure(pointer.element, offset.lanes, text, pointer, offset)


class ScalarEvaluator(ABC, Generic[F]):
    """Remembers each node's value, so it must not outlive a store."""

    def __init__(self, frame: F, known: Mapping[ir.Expr, LlvmValue] | None = None) -> None:
        self.frame = frame
        self.builder = frame.builder
        self._known = dict(known or {})

    def __call__(self, expr: ir.Expr) -> LlvmValue:
        value = self._known.get(expr)
        if value is None:
            value = self._known[expr] = self._evaluate(expr)
        return value

    def combined(self, reducer: ir.Reducer, operands: Sequence[LlvmValue]) -> list[LlvmValue]:
        """The next totals, from the totals and then the items."""
        known = zip(reducer.accumulators + reducer.items, operands, strict=True)
        return list(map(type(self)(self.frame, dict(known)), reducer.combine))

    @abstractmethod
    def _load(self, element: ir.Load) -> LlvmValue: ...

    @abstractmethod
    def _library_call(self, expr: ir.Prim, instruction: str, args: list[LlvmValue]) -> LlvmValue:
        """One of `LIBRARY_CALLS`, on floats."""

    def _evaluate(self, expr: ir.Expr) -> LlvmValue:
        builder = self.builder
        match expr:
            case ir.Const():
                return literal(expr)
            case ir.Var():
                return self._variable(expr)
            case ir.Load():
                return self._load(expr)
            case ir.Linear():
                return self._chain("add nsw", self._terms(expr))
            case ir.Product(factors):
                return self._chain("mul nsw", [self(factor) for factor in factors])
            case ir.Prim():
                return self._prim(expr)
            case ir.Cast(value, dtype, True):
                return builder.convert("bitcast", self(value), value_type(dtype))
            case ir.Cast(value, dtype):
                return casts.cast(builder, self(value), value.dtype, dtype)
            case ir.If():
                return self._choose(expr)
            case ir.Checked():
                return self._checked(expr)
        raise AssertionError(f"{type(expr).__name__} should have been lowered")

    def _variable(self, var: ir.Var) -> LlvmValue:
        return self.frame.lookup(var)

    def _checked(self, index: ir.Checked) -> LlvmValue:
        found = casts.cast(self.builder, self(index.value), index.value.dtype, ir.INDEX)
        self.fail_if(self.builder.binary("icmp uge", found, self(index.limit)), index.failure)
        return found

    def fail_if(self, wrong: LlvmValue, failure: ir.Failure) -> None:
        self.frame.exit_if(wrong, self.frame.status_of(failure))

    def _terms(self, value: ir.Expr) -> list[LlvmValue]:
        terms, offset = index.split_terms(value)
        parts = [integer(offset)] if offset else []
        for atom, weight in terms:
            part = self(atom)
            parts.append(
                part if weight == 1 else self.builder.binary("mul nsw", part, integer(weight))
            )
        return parts

    def _chain(self, instruction: str, parts: list[LlvmValue]) -> LlvmValue:
        """Combines outer values and scalars first, so that most of the work is hoisted."""
        parts = sorted(parts, key=lambda part: (part.lanes, part.depth))
        return reduce(lambda a, b: self.builder.binary(instruction, a, b), parts)

    def _prim(self, expr: ir.Prim) -> LlvmValue:
        builder, kind = self.builder, expr.args[-1].dtype.kind
        args = [self(arg) for arg in expr.args]
        instruction = ir.SCALAR_OPS[expr.op].instruction(kind)
        if expr.op == "select":
            return self._select(expr, args)
        if expr.op == "rounded":
            return args[0]
        if expr.op == "gcd":
            return euclid.gcd(builder, *args)
        if instruction is None and expr.op in ("floordiv", "mod"):
            return self._floor_divide(expr, *args)
        if instruction is None:
            instruction = _UNGUARDED[expr.op][kind == "uint"]
            if expr.op in ("div", "fmod"):
                a, b = builder.broadcast(*args)
                quick = self._quick_division(instruction, *args)
                return quick or builder.pinned(a.element, a.lanes, f"{instruction} {a}, {b.name}")
        if expr.op in LIBRARY_CALLS and kind == "float":
            return self._library_call(expr, instruction, args)
        if instruction.startswith("llvm."):
            return builder.intrinsic(instruction, *args)
        if len(args) == 1:
            return builder.pure(args[0].element, args[0].lanes, f"{instruction} {args[0]}", *args)
        return builder.binary(instruction, *args)

    def _select(self, expr: ir.Prim, args: list[LlvmValue]) -> LlvmValue:
        return self.builder.select(*args)

    def _quick_division(self, instruction: str, a: LlvmValue, b: LlvmValue) -> LlvmValue | None:
        return None

    def _floor_divide(self, expr: ir.Prim, x: LlvmValue, divisor: LlvmValue) -> LlvmValue:
        builder = self.builder
        constant = ir.constant(expr.args[1])
        if constant and constant > 0 and constant.bit_count() == 1:
            if expr.op == "mod":
                return builder.binary("and", x, integer(constant - 1))
            return builder.binary("ashr", x, integer(constant.bit_length() - 1))
        if constant is None:
            # Hoisted out of an empty loop, the division could meet a size of 0.
            divisor = builder.intrinsic("llvm.smax", divisor, integer(1))

        def divided(size: LlvmValue) -> LlvmValue:
            quick = self._quick_division("udiv", size, divisor)
            return quick or builder.binary("udiv", size, divisor)

        if self.frame.bounds.at_most(0, expr.args[0]):
            quotient = divided(x)
        else:
            sign = builder.binary("ashr", x, integer(63))
            quotient = builder.binary("xor", divided(builder.binary("xor", x, sign)), sign)
        if expr.op == "floordiv":
            return quotient
        return builder.binary("sub", x, builder.binary("mul", quotient, divisor))

    def _may_fault(self, expr: ir.Expr) -> bool:
        """Whether it has a load or a check that hasn't happened already."""
        accesses = (node for node in ir.subexprs(expr) if isinstance(node, ir.Load | ir.Checked))
        return any(node not in self._known for node in accesses)

    def _is_slow(self, expr: ir.Expr) -> bool:
        is_call = isinstance(expr, ir.Prim) and expr.op in LIBRARY_CALLS
        return expr.dtype.is_inexact and (is_call or analysis.operations(expr) >= _WORTH_A_BRANCH)

    def _choose(self, expr: ir.If) -> LlvmValue:
        holds = self(expr.condition)
        fails = self.builder.binary("xor", holds, literal(ir.TRUE))
        sides = [
            self._side(expr, side, taken)
            if self._is_slow(side) or self._may_fault(side)
            else self(side)
            for side, taken in ((expr.then, holds), (expr.otherwise, fails))
        ]
        return self.builder.select(holds, *sides)

    def _side(self, expr: ir.If, side: ir.Expr, taken: LlvmValue) -> LlvmValue:
        """Evaluated only where it is taken."""
        builder, type = self.builder, value_type(expr.dtype)
        slot = builder.slot(type, "zeroinitializer")
        with builder.when(taken):
            builder.line(f"store {self.__class__(self.frame, self._known)(side)}, {slot}")
        return builder.effect(type, 0, f"load {type}, {slot}")

    def _pointer(self, tensor: ir.Tensor, offset: ir.Expr) -> LlvmValue:
        """One step for each loop level, so that each is hoisted as far as it can go."""
        terms, constant = index.split_terms(offset)
        parts = sorted(self._terms(index.from_terms(dict(terms))), key=lambda part: part.depth)
        steps = [
            self._chain("add nsw", list(level))
            for _, level in itertools.groupby(parts, key=lambda part: part.depth)
        ]
        pointer = self.frame.lookup(tensor)
        for step in [*steps, integer(constant)] if constant else steps:
            pointer = advance(self.frame, pointer, tensor.dtype, step)
        return pointer
