"""One run of a function on stand-ins: the ops that it builds, and what those assume."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from einloom import ir
from einloom.frontends.numpy.counters import Counter, Retrace, Site, holds_throughout
from einloom.frontends.numpy.rolled import Repetition
from einloom.ir import limits, regions
from einloom.ops.builder import Builder
from einloom.ops.values import Shape, Value

# A source is a Python expression that fetches a value at each call, such as `a0['w']`.
Source = str

ACTIVE: ContextVar[Tracer | None] = ContextVar("trace", default=None)

_NOT_THE_USERS = (
    "einloom.frontends.",
    "einloom.ops.",
    "einloom.normalise.",
    "einloom.ir.",
    "numpy.",
    "scipy.",
)
# The operations that a call's entry can test cheaply. Anything else pins its variables.
_TESTABLE = {"add", "sub", "mul", "and", "or", "not", "eq", "ne", "lt", "le", "select"}


@dataclass(eq=False)
class Allocation:
    """The memory that an array and its views share. Writing to it replaces `value`."""

    value: Value
    param: ir.Tensor | None = None
    strides: Shape | None = None  # of NumPy's own array, where they are known
    frozen: str | None = None  # why it can't be written
    # The parameters that had been written when this one was last read.
    read_after: frozenset[ir.Tensor] = frozenset()
    # A buffer that this one may or may not be a view of, and what it held when this one was made.
    shadows: tuple[Allocation, Value] | None = None
    home: ir.Tensor | None = None  # where a loop last kept it

    @property
    def is_stale(self) -> bool:
        if self.shadows is None:
            return False
        origin, value = self.shadows
        return origin.value is not value or origin.is_stale

    def note_read(self, written: frozenset[ir.Tensor]) -> None:
        self.read_after = written
        if self.shadows is not None:
            self.shadows[0].note_read(written)


@dataclass
class History:
    """What earlier traces saw. A size or a captured number turns symbolic once it has changed."""

    first: dict[object, object] = field(default_factory=dict)
    changed: set[object] = field(default_factory=set)
    standalone: bool = False  # the module will be called without the guards of a jitted function
    free_shapes: dict[Source, Shape] = field(default_factory=dict)  # symbolic from the start
    close_hints: bool = False  # plan for sizes near this call's, not for the middle of their class

    def varies(self, key: object, value: object) -> bool:
        if self.first.setdefault(key, value) != value:
            self.changed.add(key)
        return key in self.changed


class Mark(NamedTuple):
    """How many of each a trace had at some moment."""

    ops: int = 0
    loops: int = 0
    counters: int = 0


class Tracer(Builder):
    """Each question about sizes or scalars is answered for this call, and becomes a requirement."""

    def __init__(self, history: History, strict_fp: bool, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.arguments = arguments  # those of this call, by the names that sources use
        self.history = history
        self.strict_fp = strict_fp
        self.params: dict[ir.Tensor | ir.Var, Source] = {}
        self.buffers: list[Allocation] = []  # of the parameters
        self.written: frozenset[ir.Tensor] = frozenset()
        self.examples: dict[ir.Expr, ir.Expr] = {}  # each Var's value in this call
        self.sizes: dict[int, ir.Var] = {}
        self.size_sources: dict[ir.Var, Source] = {}  # for those that are sizes of arguments
        # The arrays that are the same in every call.
        self.literals: dict[ir.Tensor, np.ndarray[Any, Any]] = {}
        self.measured = 0  # how many sizes have been found from an array's values
        self.requires: dict[ir.Expr, None] = {}
        self.guards: dict[str, None] = {}  # Python conditions over sources, in order
        self.constants: dict[str, object] = {}  # the objects that sources and guards name
        self.lenders: dict[Source, Source] = {}  # for a borrowed array, the other library's own
        self.lent_by_torch: set[Source] = set()
        self.returns_tensors = False  # an argument is one of PyTorch's
        self.first_sparse: Source | None = None
        self.sparse_class: type[Any] | None = None
        self.named_formats: dict[ir.Tensor, ir.Format] = {}  # the tensors that `format=` asked for
        self.containers: list[object] = []  # the copies of captured lists and dicts
        # How many steps a loop takes before it is rolled, if not 1. With None, all are unrolled.
        self.warm_ups: Mapping[Site, int] | None = None
        self.running: list[Site] = []
        self.loops: list[Repetition] = []
        self.carried: dict[ir.Tensor, Site] = {}
        self.counters: dict[ir.Var, Counter] = {}  # those that haven't ended
        self.counter_sites: dict[ir.Var, Site] = {}

    def emit(self, *args: Any, **kwargs: Any) -> Value:
        if len(self.ops) >= limits.TRACED_OPERATIONS.most:
            raise limits.TRACED_OPERATIONS.error("this function", self.location())
        return super().emit(*args, **kwargs)

    def constant(self, value: object) -> Source:
        name = f"c{id(value):x}"
        self.constants[name] = value
        return name

    def guard(self, condition: str) -> None:
        self.guards[condition] = None

    def variable(self, var: ir.Var, example: complex) -> ir.Var:
        self.examples[var] = ir.const(example, var.dtype)
        return var

    def counter(self, counter: Counter) -> ir.Var:
        var = ir.Var("step", counter.value.dtype)
        self.variable(var, self.example(counter.ends[0]) if counter.ends else 0)
        self.counters[var], self.counter_sites[var] = counter, counter.site
        return var

    def mark(self) -> Mark:
        return Mark(len(self.ops), len(self.loops), len(self.counters))

    def end_counters(self, mark: Mark, known: Mapping[ir.Expr, ir.Expr] | None = None) -> None:
        """Puts in the values of the counters since `mark`, in all that was built since then."""
        ops, loops, counters = mark
        values = dict(known or {})
        for var in list(self.counters)[counters:]:
            values[var] = ir.substitute(self.counters.pop(var).value, values)
        if values:
            change = ir.substituter(values)
            self.ops[ops:] = [regions.with_exprs(op, change) for op in self.ops[ops:]]
            self.loops[loops:] = [replace(it, trips=change(it.trips)) for it in self.loops[loops:]]

    def unroll_for(self, names: Iterable[ir.Var | ir.Tensor]) -> None:
        """Gives up on any loop that one of these belongs to."""
        for name in names:
            sites: Mapping[Any, Site] = self.counter_sites if type(name) is ir.Var else self.carried
            if name in sites:
                raise Retrace(sites[name])

    def example(self, expr: ir.Expr) -> Any:
        """The value in this call of an expression over sizes and scalars."""
        known = ir.substitute(expr, self.examples)
        assert isinstance(known, ir.Const)
        return known.value

    def pin(self, expr: ir.Expr) -> Any:
        """The example, which later calls must then repeat."""
        self.unroll_for(expr.variables)
        for var in sorted(expr.variables, key=lambda var: var.serial):
            # By their bits, NaN equals itself and the two zeros differ.
            bits = var.dtype.signed if var.dtype.kind == "float" else var.dtype
            value = np.array(self.example(var), var.dtype.numpy).view(bits.numpy).item()
            self.requires[ir.prim("eq", ir.bitcast(var, bits), ir.const(value, bits))] = None
        return self.example(expr)

    def holds(self, condition: ir.Expr) -> bool:
        condition = self.bounds.simplify(condition)
        if isinstance(condition, ir.Const):
            return bool(condition.value)
        self.unroll_for(condition.variables - self.counters.keys())
        for var in reversed(self.counters):
            if var in condition.variables:
                return holds_throughout(condition, var, self.counters[var], self.holds)
        if not all(map(_is_testable, ir.subexprs(condition))):
            return bool(self.pin(condition))
        answer = bool(self.example(condition))
        self.requires[condition if answer else ir.prim("not", condition)] = None
        return answer

    def same_size(self, a: ir.Expr, b: ir.Expr) -> bool:
        # Sizes that differ now lead to an error or to another test, so need no requirement.
        return a is b or (self.example(a) == self.example(b) and super().same_size(a, b))

    def location(self) -> ir.Location | None:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
            frame = frame.f_back
        return frame and ir.Location(frame.f_code.co_filename, frame.f_lineno)

    def shape_text(self, shape: Shape) -> str:
        return str(tuple(map(self.example, shape)))


def _is_testable(node: ir.Expr) -> bool:
    match node:
        case ir.Prim("floordiv" | "mod", (_, ir.Const(divisor)), ir.INDEX):
            return bool(divisor > 0)
        case ir.Prim(op) if op not in _TESTABLE:
            return False
    return node.dtype.kind != "complex" and not node.dtype.is_half


def current() -> Tracer:
    trace = ACTIVE.get()
    if trace is None:
        raise ir.TraceError(
            "a traced value is used outside the call that made it; return it from the function"
        )
    return trace


def refusal(message: str) -> ir.TraceError:
    """The error for code that can't be compiled, at the user's line."""
    return ir.TraceError(message, current().location())
