"""The state of one function being written: its variables, its active lanes and its way out."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from einloom import ir
from einloom.analysis import Bounds
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.llvm.builder import LlvmValue
from einloom.backends.llvm.frame import ScalarFrame
from einloom.ir.records import record


@dataclass
class KernelUnit:
    """What a kernel shares with the functions outlined from it."""

    func: ir.Func
    target: CpuTarget
    symbol: str
    mutable: set[ir.Tensor]
    polled: bool = False  # whether long loops let Python handle signals
    definitions: list[str] = field(default_factory=list)
    declarations: set[str] = field(default_factory=set)
    failures: dict[ir.Failure, int] = field(default_factory=dict)
    callees: dict[int, str] = field(default_factory=dict)  # the symbol of each kernel, by its id

    @cached_property
    def disjoint(self) -> dict[ir.Tensor, int]:
        """A number for each tensor that no other shares a written element with, where LLVM's own
        passes are going to run."""
        inner = list(ir.statements(self.func.loops)) if self.func.handwritten else []
        if not inner or self.func.may_overlap or any(isinstance(stmt, ir.View) for stmt in inner):
            return {}
        return {tensor: n for n, tensor in enumerate(ir.used_tensors(self.func.loops))}


@record
class Lanes:
    """Inside a vector loop, whose variable is `first` in lane 0 and counts up across the lanes."""

    var: ir.Var
    first: ir.Expr
    count: int
    varying: frozenset[ir.Var]  # `var`, and whatever else differs between lanes
    mask: LlvmValue | None = None
    leading: int | None = None  # how many, where the mask is known to be just the first lanes
    is_prefix: bool = False  # the mask is just the first lanes, however many
    narrow: bool = False  # gathers and scatters take 32-bit offsets, where an array allows


class Frame(ScalarFrame):
    def __init__(self, unit: KernelUnit, bounds: Bounds | None = None) -> None:
        super().__init__(unit.declarations, unit.failures, bounds or Bounds())
        self.unit = unit
        self.lanes: Lanes | None = None
        self.on_stack: dict[ir.Tensor, int] = {}  # with their element counts
        self.stack_bytes = 0
        self.stores: Counter[ir.Tensor] = Counter()
        self.heap_slots: list[LlvmValue] = []
        self.trips_left: LlvmValue | None = None  # until a `while` loop polls

    def lookup(self, name: ir.Var | ir.Tensor) -> LlvmValue:
        if name not in self.bound:
            assert name is ir.THREADS, f"{name.name} is not in scope"
            call = self.builder.call_text("einloom_threads", "i64")
            self.bound[name] = self.builder.at_entry("i64", call)
        return self.bound[name]

    def varies(self, expr: ir.Expr) -> bool:
        return self.lanes is not None and not self.lanes.varying.isdisjoint(expr.variables)

    @property
    def mask(self) -> LlvmValue | None:
        return self.lanes.mask if self.lanes else None

    @contextmanager
    def inside(self, bounds: Bounds, lanes: Lanes | None) -> Iterator[None]:
        outside = self.bounds, self.lanes
        self.bounds, self.lanes = bounds, lanes
        yield
        self.bounds, self.lanes = outside

    def free(self, slot: LlvmValue) -> None:
        builder = self.builder
        memory = builder.effect("ptr", 0, f"load ptr, {slot}")
        builder.line(builder.call_text("einloom_free", "void", memory))
        builder.line(f"store ptr null, {slot}")

    def finish(self, header: str) -> None:
        builder = self.builder
        builder.start("exit")
        for slot in self.heap_slots:
            self.free(slot)
        builder.line(f"ret {builder.effect('i32', 0, f'load i32, {self.status}')}")
        self.unit.definitions.append(builder.finish(header))
