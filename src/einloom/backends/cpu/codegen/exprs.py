"""Expressions. One that depends on the lane becomes a vector, and any other stays a scalar."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce

from einloom import analysis, ir
from einloom.backends.cpu.codegen import casts, euclid, memory
from einloom.backends.cpu.codegen.abi import value_type
from einloom.backends.cpu.codegen.builder import LlvmValue, integer, integers, literal, vector_type
from einloom.backends.cpu.codegen.frame import Frame
from einloom.ir import index

# What `lower.expand_ops` leaves for us, having ruled out the undefined cases: signed, unsigned.
_UNGUARDED = {
    "div": ("sdiv", "udiv"),
    "fmod": ("srem", "urem"),
    "shl": ("shl", "shl"),
    "shr": ("ashr", "lshr"),
}
_LIBRARY_CALLS = ("sin", "cos", "tan", "fmod")  # too slow to run for a branch that isn't taken


def _offsets_fit_32_bits(tensor: ir.Tensor, bounds: analysis.Bounds) -> bool:
    reaches = [step * size for step, size in zip(tensor.steps, tensor.shape, strict=True)]
    limit = (1 << 31) // max(len(reaches), 1)
    return all(bounds.at_most(r, limit) and bounds.at_most(-limit, r) for r in reaches)


class Evaluator:
    """Remembers each node's value, so it must not outlive a store."""

    def __init__(self, frame: Frame, known: Mapping[ir.Expr, LlvmValue] | None = None) -> None:
        self.frame = frame
        self.builder = frame.builder
        self._known = dict(known or {})

    def __call__(self, expr: ir.Expr) -> LlvmValue:
        value = self._known.get(expr)
        if value is None:
            value = self._known[expr] = self._evaluate(expr)
        return value

    def _evaluate(self, expr: ir.Expr) -> LlvmValue:
        frame, builder = self.frame, self.builder
        match expr:
            case ir.Const():
                return literal(expr)
            case ir.Var():
                lanes = frame.lanes
                if lanes is None or expr is not lanes.var:
                    return frame.lookup(expr)
                steps = integers(range(lanes.count), "i64")
                return builder.binary("add nsw", self(lanes.first), steps)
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
            case ir.Checked(ir.Prim("select", (test, _, usual))) if (
                usual.dtype is ir.INDEX and test is ir.less(usual, 0) and not self.frame.lanes
            ):
                return self._wrapped(expr, self(usual))
            case ir.Checked(value, limit, failure):
                found = casts.cast(builder, self(value), value.dtype, ir.INDEX)
                self.fail_if(builder.binary("icmp uge", found, self(limit)), failure)
                return found
        raise AssertionError(f"{type(expr).__name__} should have been lowered")

    def _wrapped(self, index: ir.Checked, usual: LlvmValue) -> LlvmValue:
        """An index that counts from the end if negative. Few are, so one test serves the rest."""
        builder, limit, wrapped = self.builder, self(index.limit), self(index.value.operands[1])
        slot = builder.slot("i64")
        builder.line(f"store {usual}, {slot}")
        with builder.when(builder.binary("icmp uge", usual, limit), is_rare=True):
            is_negative = builder.binary("icmp slt", usual, integer(0))
            found = builder.select(is_negative, wrapped, usual)
            self.fail_if(builder.binary("icmp uge", found, limit), index.failure)
            builder.line(f"store {found}, {slot}")
        return builder.effect("i64", 0, f"load i64, {slot}")

    def fail_if(self, wrong: LlvmValue, failure: ir.Failure) -> None:
        frame = self.frame
        if wrong.lanes and frame.mask is not None:
            wrong = self.builder.select(frame.mask, wrong, literal(ir.FALSE))
        frame.exit_if(self.builder.any(wrong), frame.status_of(failure))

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
        if (mask := self._leading_lanes(expr)) is not None:
            return mask
        args = [self(arg) for arg in expr.args]
        instruction = ir.SCALAR_OPS[expr.op].instruction(kind)
        if expr.op == "select":
            return (builder.select_bits if self._would_branch(expr, args) else builder.select)(
                *args
            )
        if expr.op == "rounded":
            return args[0]
        if expr.op == "gcd":
            return euclid.gcd(builder, *args)
        if instruction is None and expr.op in ("floordiv", "mod"):
            return self._floor_divide(expr, *args)
        if instruction is None:
            a, b = builder.broadcast(*args)
            instruction = _UNGUARDED[expr.op][kind == "uint"]
            if expr.op in ("div", "fmod"):
                return builder.pinned(a.element, a.lanes, f"{instruction} {a}, {b.name}")
        if expr.op == "fmod" and kind == "float":
            a, b = builder.broadcast(*args)
            return builder.pinned(a.element, a.lanes, f"{instruction} {a}, {b.name}")
        if expr.op in _LIBRARY_CALLS and kind == "float":
            # Without the fence, LLVM joins a sine and a cosine in one call ahead of both branches.
            angle = builder.intrinsic("llvm.arithmetic.fence", *args, stays=True)
            return builder.intrinsic(instruction, angle, stays=True)
        if instruction.startswith("llvm."):
            return builder.intrinsic(instruction, *args)
        if len(args) == 1:
            return builder.pure(args[0].element, args[0].lanes, f"{instruction} {args[0]}", *args)
        return builder.binary(instruction, *args)

    def _would_branch(self, select: ir.Prim, args: list[LlvmValue]) -> bool:
        """Before AVX-512, x86 chooses between two floats only by comparing floats."""
        target, condition = self.frame.unit.target, select.args[0]
        if target.architecture != "x86_64" or target.cheap_masks or any(x.lanes for x in args):
            return False
        compares_floats = isinstance(condition, ir.Prim) and condition.args[0].dtype is select.dtype
        return select.dtype in (ir.FLOAT32, ir.FLOAT64) and not compares_floats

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
        if self.frame.bounds.at_most(0, expr.args[0]):
            quotient = builder.binary("udiv", x, divisor)
        else:
            sign = builder.binary("ashr", x, integer(63))
            flipped = builder.binary("udiv", builder.binary("xor", x, sign), divisor)
            quotient = builder.binary("xor", flipped, sign)
        if expr.op == "floordiv":
            return quotient
        return builder.binary("sub", x, builder.binary("mul", quotient, divisor))

    def _lanes_left(self, condition: ir.Expr) -> ir.Expr | None:
        """For a condition that holds in the first so many lanes, how many."""
        lanes, gap = self.frame.lanes, analysis.excess(condition)
        if lanes is None or gap is None or self.frame.varies(gap - lanes.var):
            return None
        return 1 - (gap - lanes.var + lanes.first)

    def _leading_lanes(self, condition: ir.Expr) -> LlvmValue | None:
        """Such a mask takes one narrow comparison, instead of several on 64-bit indices."""
        left, builder = self._lanes_left(condition), self.builder
        if left is None or self.frame.lanes is None:
            return None
        count = self.frame.lanes.count
        clamped = self(ir.maximum(ir.minimum(left, count), 0))
        narrow = builder.convert("trunc", clamped, "i32")
        return builder.binary("icmp slt", integers(range(count), "i32"), narrow)

    @contextmanager
    def masked(
        self,
        condition: ir.Expr,
        mask: LlvmValue,
        inside: list[ir.Expr],
        *,
        often_idle: bool = False,
    ) -> Iterator[None]:
        """Narrows the active lanes. Scalar accesses `inside` are skipped if no lane is left."""
        frame, builder, lanes = self.frame, self.builder, self.frame.lanes
        assert lanes is not None
        left = self._lanes_left(condition) if lanes.mask is None else None
        if lanes.mask is not None:
            mask = builder.select(lanes.mask, mask, literal(ir.FALSE))
        unmaskable = any(
            isinstance(node, ir.Load | ir.Checked) and not frame.varies(node)
            for node in ir.subexprs(*inside)
        )
        with ExitStack() as stack:
            if (unmaskable or often_idle) and (left is None or not frame.bounds.at_most(1, left)):
                stack.enter_context(builder.when(builder.any(mask)))
            leading = None if left is None else ir.constant(left)
            narrowed = replace(lanes, mask=mask, leading=leading, is_prefix=left is not None)
            stack.enter_context(frame.inside(frame.bounds, narrowed))
            yield

    def _may_fault(self, expr: ir.Expr) -> bool:
        """Whether it has a load or a check that hasn't happened already."""
        accesses = (node for node in ir.subexprs(expr) if isinstance(node, ir.Load | ir.Checked))
        return any(node not in self._known for node in accesses)

    def _choose(self, expr: ir.If) -> LlvmValue:
        frame, builder = self.frame, self.builder
        holds = self(expr.condition)
        lanes = frame.lanes.count if frame.lanes and frame.varies(expr) else 0
        element = value_type(expr.dtype)
        type = vector_type(element, lanes)
        branches = (
            (expr.then, expr.condition, holds),
            (expr.otherwise, ir.TRUE, builder.binary("xor", holds, literal(ir.TRUE))),
        )
        # Between two arrays, most vectors need only one. A load with no lanes can be very slow.
        idle = bool(ir.loads(expr.then) and ir.loads(expr.otherwise))
        results = []
        for branch, condition, taken in branches:
            is_slow = (
                isinstance(branch, ir.Prim)
                and branch.op in _LIBRARY_CALLS
                and branch.dtype.is_inexact
            )
            if not is_slow and not self._may_fault(branch):
                results.append(self(branch))
                continue
            slot = builder.slot(type, "zeroinitializer")
            narrowed = self.masked(condition, taken, [branch], often_idle=idle or is_slow)
            with narrowed if taken.lanes else builder.when(taken):
                value = Evaluator(frame, self._known)(branch)
                builder.line(f"store {builder.splat(value, lanes)}, {slot}")
            results.append(builder.effect(element, lanes, f"load {type}, {slot}"))
        return builder.select(holds, *results)

    def _load(self, element: ir.Load) -> LlvmValue:
        frame, lanes = self.frame, self.frame.lanes
        if lanes and element.tensor in frame.on_stack:
            start, step = self._ramp(analysis.offset(element))
            first = ir.constant(start)
            rows = frame.on_stack[element.tensor] // max(step, 1) - lanes.count
            if (
                first is not None
                and step > 1
                and step.bit_count() == 1
                and 0 <= first // step <= rows
            ):
                return memory.load_column(frame, element.tensor, first, step, lanes.count)
        return memory.load(frame, self.address(element))

    def share_rows(self, value: ir.Expr) -> None:
        """Reads a stencil's row once, and shifts it for all but the neighbours' end registers.

        That spares most of the loads that would straddle two cache lines.
        """
        frame, lanes = self.frame, self.frame.lanes
        if not (lanes and lanes.mask is None and frame.unit.func.handwritten):
            return
        nodes = list(ir.subexprs(value))
        if any(isinstance(node, ir.If) for node in nodes):
            return
        rows: dict[tuple[ir.Tensor, ir.Expr], dict[int, ir.Load]] = {}
        for node in nodes:
            if isinstance(node, ir.Load) and lanes.count > frame.unit.target.lanes(node.dtype):
                offset = analysis.offset(node)
                if self._ramp(offset)[1] == 1 and node.tensor not in frame.on_stack:
                    shift = index.split_terms(offset)[1]
                    rows.setdefault((node.tensor, offset - shift), {})[shift] = node
        for (tensor, _), row in rows.items():
            width, shifts = frame.unit.target.lanes(tensor.dtype), sorted(row)
            for shift in shifts:
                near = [other for other in shifts if abs(other - shift) < width / 2]
                centre = near[len(near) // 2]
                if centre != shift:
                    own = (
                        range(width) if shift < centre else range(lanes.count - width, lanes.count)
                    )
                    picks = [
                        lane if lane in own else lanes.count + lane + shift - centre
                        for lane in range(lanes.count)
                    ]
                    both = self(row[shift]), self(row[centre])
                    self._known[row[shift]] = self.builder.shuffle(both[0], picks, both[1])

    def _ramp(self, offset: ir.Expr) -> tuple[ir.Expr, int]:
        """The offset in lane 0, and its step from lane to lane; 0 if that is not constant."""
        lanes = self.frame.lanes
        assert lanes is not None
        step = ir.constant(ir.coefficient(offset, lanes.var)) or 0
        start = offset + (lanes.first - lanes.var) * step
        return start, 0 if self.frame.varies(start) else step

    def address(self, element: ir.Load) -> memory.Address:
        frame, tensor, lanes = self.frame, element.tensor, self.frame.lanes
        offset = analysis.recombine(analysis.offset(element))
        if lanes is None or not frame.varies(offset):
            return memory.Address(tensor, self._pointer(tensor, offset))
        start, step = self._ramp(offset)
        if step in memory.SHUFFLED_STEPS:
            start += min(step, 0) * (lanes.count - 1)
            room = frame.on_stack.get(tensor, 0) - lanes.count
            owned = abs(step) == 1 and room >= 0 and frame.bounds.within(start, room + 1)
            return memory.Address(tensor, self._pointer(tensor, start), lanes.count, step, owned)
        if lanes.narrow and _offsets_fit_32_bits(tensor, frame.bounds):
            whole = memory.narrowed(frame, self(offset))
            pointers = memory.advance(frame, frame.lookup(tensor), tensor.dtype, whole)
            return memory.Address(tensor, pointers, lanes.count)
        terms = index.split_terms(offset)[0]
        spread = index.from_terms({atom: weight for atom, weight in terms if frame.varies(atom)})
        base = self._pointer(tensor, offset - spread)
        return memory.Address(
            tensor, memory.advance(frame, base, tensor.dtype, self(spread)), lanes.count
        )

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
            pointer = memory.advance(self.frame, pointer, tensor.dtype, step)
        return pointer
