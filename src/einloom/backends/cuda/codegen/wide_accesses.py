"""A vector loop of one store, with its neighbouring elements read and written 16 bytes at a time.

That needs every lane to run, and each address to be aligned. Each thread tests both for itself, so
one kernel serves any view of an array.
"""

from __future__ import annotations

from functools import reduce

from einloom import analysis, ir
from einloom.backends.cuda.codegen.exprs import ThreadEvaluator
from einloom.backends.cuda.codegen.frame import KernelFrame
from einloom.backends.llvm.builder import LlvmValue, integer, literal, vector_type
from einloom.backends.llvm.types import memory_type
from einloom.ir.records import record

_WIDEST = 16  # bytes


@record
class WideStore:
    frame: KernelFrame
    lanes: list[ir.ExprMap]  # each puts in the loop's value for one lane
    guard: ir.Expr
    store: ir.Store
    reads: list[ir.Load]  # those that are wide
    is_wide: bool  # the store is

    @staticmethod
    def of(loop: ir.For, frame: KernelFrame) -> WideStore | None:
        domain, body = loop.range, loop.body
        guards: list[ir.Expr] = []
        while len(body) == 1 and isinstance(branch := body[0], ir.IfElse) and not branch.otherwise:
            body, guards = branch.then, [*guards, branch.condition]
        count, guard = ir.constant(domain.extent), ir.all_of(guards)
        if count not in (2, 4, 8, 16) or len(body) != 1 or not isinstance(body[0], ir.Store):
            return None
        store = body[0]
        if not _is_plain(guard) or not _is_plain(domain.start):
            return None

        def is_contiguous(element: ir.Load) -> bool:
            rest = analysis.offset(element) - loop.var
            is_far = element.tensor not in frame.local
            return is_far and loop.var not in rest.variables and _is_plain(rest)

        reads = list(filter(is_contiguous, _certain_loads(store.value)))
        if not (reads or is_contiguous(store.target)):
            return None
        lanes = [ir.substituter({loop.var: domain.start + lane}) for lane in range(count or 0)]
        return WideStore(frame, lanes, guard, store, reads, is_contiguous(store.target))

    def is_possible(self) -> LlvmValue:
        builder, evaluate = self.frame.builder, ThreadEvaluator(self.frame)
        tests = [evaluate(lane(self.guard)) for lane in self.lanes]
        for element in self.reads + [self.store.target] * self.is_wide:
            address = builder.convert("ptrtoint", self._start(element), "i64")
            excess = builder.binary("and", address, integer(self._alignment(element) - 1))
            tests.append(builder.binary("icmp eq", excess, integer(0)))
        return reduce(lambda a, b: builder.binary("and", a, b), tests, literal(ir.TRUE))

    def emit(self) -> None:
        builder, target, count = self.frame.builder, self.store.target, len(self.lanes)
        plain, known = ThreadEvaluator(self.frame), {}
        for element in self.reads:
            type = memory_type(element.dtype)
            text = f"load {vector_type(type, count)}, {self._place(element)}"
            vector = builder.effect(type, count, text)
            for number, lane in enumerate(self.lanes):
                value = builder.pure(type, 0, f"extractelement {vector}, i64 {number}", vector)
                known[lane(element)] = plain.from_memory(value, element.dtype)
        evaluate = ThreadEvaluator(self.frame, known)
        values = [evaluate(lane(self.store.value)) for lane in self.lanes]
        if not self.is_wide:
            for lane, value in zip(self.lanes, values, strict=True):
                evaluate.write(evaluate.address(_in_lane(target, lane)), value)
            return
        vector = LlvmValue("poison", memory_type(target.dtype), count)
        for number, value in enumerate(map(evaluate.for_memory, values)):
            text = f"insertelement {vector}, {value}, i64 {number}"
            vector = builder.effect(vector.element, count, text)
        builder.line(f"store {vector}, {self._place(target)}")

    def _start(self, element: ir.Load) -> LlvmValue:
        return ThreadEvaluator(self.frame).address(_in_lane(element, self.lanes[0]))

    def _alignment(self, element: ir.Load) -> int:
        return min(len(self.lanes) * element.dtype.size, _WIDEST)

    def _place(self, element: ir.Load) -> str:
        return f"{self._start(element)}, align {self._alignment(element)}"


def _in_lane(element: ir.Load, lane: ir.ExprMap) -> ir.Load:
    return ir.Load(element.tensor, tuple(map(lane, element.indices)))


def _is_plain(expr: ir.Expr) -> bool:
    """Whether it can be evaluated ahead of any guard."""
    return not ir.loads(expr) and not ir.has_check(expr)


def _certain_loads(value: ir.Expr) -> list[ir.Load]:
    """Those that no lazy choice can skip."""
    found, pending = {value: None}, [value]
    while pending:
        node = pending.pop()
        operands = node.operands[:1] if isinstance(node, ir.If) else node.operands
        fresh = dict.fromkeys(each for each in operands if each not in found)
        found |= fresh
        pending += fresh
    return [node for node in found if isinstance(node, ir.Load)]
