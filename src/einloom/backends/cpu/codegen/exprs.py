"""Expressions. One that depends on the lane becomes a vector, and any other stays a scalar."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate

from einloom import analysis, ir
from einloom.backends.cpu.codegen import byte_tables, division, memory, near_gathers
from einloom.backends.cpu.codegen.frame import Frame, Lanes
from einloom.backends.llvm.builder import LlvmValue, integer, integers, literal, vector_type
from einloom.backends.llvm.evaluation import ScalarEvaluator
from einloom.backends.llvm.types import value_type
from einloom.ir import index
from einloom.lower.lookups import is_lookup
from einloom.lower.skipping import WORTH_SKIPPING


def _offsets_fit_32_bits(tensor: ir.Tensor, bounds: analysis.Bounds) -> bool:
    reaches = [step * size for step, size in zip(tensor.steps, tensor.shape, strict=True)]
    limit = (1 << 31) // max(len(reaches), 1)
    return all(bounds.at_most(r, limit) and bounds.at_most(-limit, r) for r in reaches)


class Evaluator(ScalarEvaluator[Frame]):
    def _variable(self, var: ir.Var) -> LlvmValue:
        lanes = self.frame.lanes
        if lanes is None or var is not lanes.var:
            return self.frame.lookup(var)
        return self.builder.binary(
            "add nsw", self(lanes.first), integers(range(lanes.count), "i64")
        )

    def _checked(self, index: ir.Checked) -> LlvmValue:
        match index.value:
            case ir.Prim("select", (test, _, usual)) if (
                usual.dtype is ir.INDEX and test is ir.less(usual, 0) and not self.frame.lanes
            ):
                return self._wrapped(index, self(usual))
            case ir.Cast(narrow, ir.INDEX, False) if narrow.dtype is ir.INT32 and self.frame.varies(
                narrow
            ):  # twice as many lanes fit a comparison
                builder, most = self.builder, integer(1 << 31)
                limit = builder.intrinsic("llvm.umin", self(index.limit), most)
                wrong = builder.binary(
                    "icmp uge", self(narrow), builder.convert("trunc", limit, "i32")
                )
                self.fail_if(wrong, index.failure)
                return self(index.value)
        return super()._checked(index)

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

    def _prim(self, expr: ir.Prim) -> LlvmValue:
        return self._leading_lanes(expr) or super()._prim(expr)

    def _quick_division(self, instruction: str, a: LlvmValue, b: LlvmValue) -> LlvmValue | None:
        return division.divide(self.builder, instruction, a, b)

    def _library_call(self, expr: ir.Prim, instruction: str, args: list[LlvmValue]) -> LlvmValue:
        builder = self.builder
        if expr.op == "fmod":
            a, b = builder.broadcast(*args)
            return builder.pinned(a.element, a.lanes, f"{instruction} {a}, {b.name}")
        # Without the fence, LLVM joins a sine and a cosine in one call ahead of both branches.
        angle = builder.intrinsic("llvm.arithmetic.fence", *args, stays=True)
        return builder.intrinsic(instruction, angle, stays=True)

    def _select(self, expr: ir.Prim, args: list[LlvmValue]) -> LlvmValue:
        builder = self.builder
        return (builder.select_bits if self._would_branch(expr, args) else builder.select)(*args)

    def _would_branch(self, select: ir.Prim, args: list[LlvmValue]) -> bool:
        """Before AVX-512, x86 chooses between two floats only by comparing floats."""
        target, condition = self.frame.unit.target, select.args[0]
        if target.architecture != "x86_64" or target.cheap_masks or any(x.lanes for x in args):
            return False
        compares_floats = isinstance(condition, ir.Prim) and condition.args[0].dtype is select.dtype
        return select.dtype in (ir.FLOAT32, ir.FLOAT64) and not compares_floats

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
            mask = self._within(lanes, mask)
        unmaskable = any(
            isinstance(node, ir.Load | ir.Checked) and not frame.varies(node)
            for node in ir.subexprs(*inside)
        )
        often_idle |= left is None and analysis.operations(*inside) >= WORTH_SKIPPING
        with ExitStack() as stack:
            if (unmaskable or often_idle) and (left is None or not frame.bounds.at_most(1, left)):
                stack.enter_context(builder.when(builder.any(mask)))
            leading = None if left is None else ir.constant(left)
            narrowed = replace(lanes, mask=mask, leading=leading, is_prefix=left is not None)
            stack.enter_context(frame.inside(frame.bounds, narrowed))
            yield

    def _within(self, lanes: Lanes, mask: LlvmValue) -> LlvmValue:
        """Before AVX-512, LLVM would pack masks of several registers into bytes, and back again."""
        builder, unit, outer = self.builder, self.frame.unit, lanes.mask
        assert outer is not None
        is_wide = mask.lanes > unit.target.lanes(ir.FLOAT32) and not unit.target.cheap_masks
        if lanes.is_prefix or not (is_wide and unit.func.handwritten):
            return builder.select(outer, mask, literal(ir.FALSE))
        words = (builder.convert("sext", each, "i32") for each in (outer, mask))
        both = builder.binary("and", *[memory._fenced(self.frame, each) for each in words])
        return builder.binary("icmp slt", both, integer(0, "i32"))

    def _side(self, expr: ir.If, side: ir.Expr, taken: LlvmValue) -> LlvmValue:
        frame, builder, element = self.frame, self.builder, value_type(expr.dtype)
        if not (frame.lanes and frame.varies(expr)):
            return super()._side(expr, side, taken)
        lanes = frame.lanes.count
        slot = builder.slot(type := vector_type(element, lanes), "zeroinitializer")
        # Between two arrays, most vectors need only one. A load with no lanes can be very slow.
        idle = bool(ir.loads(expr.then) and ir.loads(expr.otherwise)) or self._is_slow(side)
        condition = expr.condition if taken == self(expr.condition) else ir.TRUE
        narrowed = self.masked(condition, taken, [side], often_idle=idle)
        with narrowed if taken.lanes else builder.when(taken):
            value = Evaluator(frame, self._known)(side)
            builder.line(f"store {builder.splat(value, lanes)}, {slot}")
        return builder.effect(element, lanes, f"load {type}, {slot}")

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

        if (key := byte_tables.key_of(frame, element)) is not None:
            return byte_tables.load(frame, element.tensor, self(key))
        if lanes and self.looks_up(element):
            value = LlvmValue("zeroinitializer", value_type(element.dtype), lanes.count)
            for lane, (evaluate, own) in enumerate(self.lane_by_lane(element)):
                text = f"insertelement {value}, {(part := evaluate(own))}, i64 {lane}"
                value = self.builder.pure(value.element, value.lanes, text, value, part)
            return value

        def load() -> LlvmValue:
            return memory.load(frame, self.address(element))

        near = near_gathers.near_gather(frame, element)
        return near_gathers.load(frame, element, near, self, load) if near else load()

    def looks_up(self, element: ir.Load) -> bool:
        """Whether each lane had better read its own index than take it out of a vector."""
        frame, lanes = self.frame, self.frame.lanes
        if not (lanes and lanes.mask is None and frame.unit.func.handwritten) or lanes.narrow:
            return False
        in_memory = frame.on_stack.keys().isdisjoint(ir.tensors_in(element))
        is_direct = element.variables & lanes.varying == {lanes.var}
        return in_memory and is_direct and is_lookup(element, lanes.var)

    def lane_by_lane(self, element: ir.Load) -> Iterator[tuple[Evaluator, ir.Load]]:
        """Each lane's own element, to be evaluated as a scalar before the next is asked for."""
        frame, lanes = self.frame, self.frame.lanes
        assert lanes is not None
        checks = [x for x in ir.subexprs(*element.indices) if isinstance(x, ir.Checked)]
        for check in checks:
            self(check)  # for all the lanes at once
        unchecked = ir.rewriter(
            lambda x: ir.cast(x.value, ir.INDEX) if isinstance(x, ir.Checked) else x
        )
        indices = list(map(unchecked, element.indices))
        (looked_up,) = filter(frame.varies, ir.loads(*indices))
        with frame.inside(frame.bounds, None):
            scalar, type = Evaluator(frame), value_type(looked_up.dtype)
            for lane in range(lanes.count):
                at = ir.substituter({lanes.var: lanes.first + lane})
                pointer = self._pointer(looked_up.tensor, at(analysis.offset(looked_up)))
                # Or LLVM would take it out of the vector that was checked, which is slower.
                text = f"load volatile {type}, {pointer}, align 1"
                scalar._known[at(looked_up)] = self.builder.effect(type, 0, text)
                yield scalar, element.tensor[tuple(map(at, indices))]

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
        offset = analysis.offset(element)
        if lanes is None or not frame.varies(offset):
            return memory.Address(tensor, self._pointer(tensor, offset))
        start, step = self._ramp(offset)
        if step in memory.SHUFFLED_STEPS:
            start += min(step, 0) * (lanes.count - 1)
            room = frame.on_stack.get(tensor, 0) - lanes.count
            owned = abs(step) == 1 and room >= 0 and frame.bounds.within(start, room + 1)
            return memory.Address(tensor, self._pointer(tensor, start), lanes.count, step, owned)
        if lanes.mask is None and (each := self._evenly_spaced(tensor, offset)):
            return memory.Address(tensor, each[0], lanes.count, each=each)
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

    def _evenly_spaced(self, tensor: ir.Tensor, offset: ir.Expr) -> tuple[LlvmValue, ...]:
        """Each lane's pointer, if the stride is the same for all."""
        frame, lanes = self.frame, self.frame.lanes
        assert lanes is not None
        stride = ir.coefficient(offset, lanes.var)
        start = offset + (lanes.first - lanes.var) * stride
        if frame.varies(start) or frame.varies(stride) or tensor in frame.on_stack:
            return ()
        steps = [self(stride)] * (lanes.count - 1)

        def following(pointer: LlvmValue, step: LlvmValue) -> LlvmValue:
            return memory.advance(frame, pointer, tensor.dtype, step)

        return tuple(accumulate(steps, following, initial=self._pointer(tensor, start)))
