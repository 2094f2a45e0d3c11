"""One run of a function on stand-ins: the ops that it builds, and what those assume."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from einloom import ir
from einloom.analysis.conditions import negation
from einloom.frontends.numpy.deciding import Decider
from einloom.frontends.numpy.journal import Allocation, Changes, Checkpoint, Journal, in_doubt
from einloom.ir import limits
from einloom.ir.errors import Bailout, Raised, Refused
from einloom.ops.values import IndexMap, Shape, Value, point_in
from einloom.storage import SparseTensor

# A source is a Python expression that fetches a value at each call, such as `a0['w']`.
Source = str

__all__ = ["ACTIVE", "Allocation", "History", "Source", "Tracer", "current", "refusal", "refuse"]

ACTIVE: ContextVar[Tracer | None] = ContextVar("trace", default=None)

_NOT_THE_USERS = (
    "einloom.frontends.",
    "einloom.ops.",
    "einloom.autodiff.",
    "einloom.normalise.",
    "einloom.ir.",
    "contextlib",
    "numpy.",
    "scipy.",
)


_HEAVY = 4  # how many maps take as long to compile as a reduction


@dataclass
class History:
    """What earlier traces saw. A size or a captured number turns symbolic once it has changed."""

    first: dict[object, object] = field(default_factory=dict)
    changed: set[object] = field(default_factory=set)
    standalone: bool = False  # the module will be called without the guards of a jitted function
    on_gpu: bool = False  # the arrays at hand are shadows, which hold nothing
    strict: bool = False  # what is refused can't run in Python instead
    free_shapes: dict[Source, Shape] = field(default_factory=dict)  # symbolic from the start
    close_hints: bool = False  # plan for sizes near this call's, not for the middle of their class
    is_tuned: bool = False  # a search chooses the formats, so each argument is one parameter
    is_muted: bool = False  # only its mistakes matter, so `print` and logging are passed over
    is_part: bool = False  # of a function that goes on in Python, with the results
    reads_storage: bool = False  # that function names a sparse matrix's arrays
    avoided: dict[ir.Location, str] = field(default_factory=dict)  # where calls bailed out, and why
    sparse_classes: set[type] = field(default_factory=set)  # of all the parameters so far

    @property
    def knows_formats(self) -> bool:
        """Whether the format that SciPy would give a result is sure to be the one traced."""
        names = (cls.__name__ for cls in self.sparse_classes)
        return all(name.startswith(("csr", "csc", "coo", "SparseTensor")) for name in names)

    def varies(self, key: object, value: object) -> bool:
        if self.first.setdefault(key, value) != value:
            self.changed.add(key)
        return key in self.changed


class LibraryCall(NamedTuple):
    name: str
    operands: tuple[Any, ...]
    result: Any
    work: int  # that it added to the trace


class Tracer(Decider):
    """Each question about sizes or scalars is answered for this call, and becomes a requirement.

    One about a number that only the running kernel knows is answered for a typical value, and
    becomes a check that bails out.
    """

    MOST_CALLS = 8  # that are kept in `calls_made`, which has one more if there were more

    def __init__(self, history: History, strict_fp: bool, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.arguments = arguments  # those of this call, by the names that sources use
        self.history = history
        self.calls_libraries = not history.standalone
        self.free_sizes = ir.variables_in(*(n for x in history.free_shapes.values() for n in x))
        self.strict_fp = strict_fp
        self.origins: dict[int, tuple[object, Source]] = {}  # by the ids of objects' stand-ins
        self.params: dict[ir.Tensor | ir.Var, Source] = {}
        self.buffers: list[Allocation] = []  # of the parameters
        self.written: frozenset[ir.Tensor] = frozenset()
        self.sizes: dict[int, ir.Var] = {}
        self.size_sources: dict[ir.Var, Source] = {}  # for those that are sizes of arguments
        # The arrays that are the same in every call.
        self.literals: dict[ir.Tensor, np.ndarray[Any, Any]] = {}
        self.measured = 0  # how many sizes have been found from an array's values
        self.guards: dict[str, None] = {}  # Python conditions over sources, in order
        self.constants: dict[str, object] = {}  # the objects that sources and guards name
        self.diagonals: dict[ir.Tensor, Value] = {}  # for a copy of a DIA array, the array itself
        self.lenders: dict[Source, Source] = {}  # for a borrowed array, the other library's own
        self.lent_by_torch: set[Source] = set()
        self.returns_tensors = False  # an argument is one of PyTorch's
        self.first_sparse: Source | None = None
        self.sparse_class: type[Any] | None = None
        self.named_formats: dict[ir.Tensor, ir.Format] = {}  # the tensors that `format=` asked for
        self.containers: dict[int, str] = {}  # the names of the copies of captured ones, by id
        self.captures = True  # functions are rewritten; otherwise Python runs their control flow
        self.journal = Journal()
        self.depth = 0  # of the loops and branches around, that the kernel will decide
        self.has_huge_integers = False  # one that a loop carries may be near the end of int64
        self.earlier_ops: list[ir.Generic] = []  # of the runs that have ended
        self.failures: set[ir.Failure] = set()  # what its checks may raise
        self.indexes_after_writing = False  # an index is checked after a write to a parameter
        self.swapped = 0  # the elements whose bytes each call must put in the machine's order
        self.work = 0  # how many statements and operations have been traced
        self.fuel = 0  # how many statements of Python have been run
        self.copies = 1  # of the statement at hand, as short loops around it are unrolled
        self.calls: list[CodeType] = []  # one for each function that is running
        self.recursive_calls = 0
        self.callee: Callable[[Any], Any] = lambda function: function  # what to call in its place
        self.capacities: dict[frozenset[Shape], ir.Var] = {}  # of lists, by their items' shapes
        self.remedies: dict[str, Callable[[], None]] = {}  # for each message of `Outgrown`
        self.latest_packing: tuple[Value, Value, ir.Stmt] | None = None  # a mask, places, maker
        self.calls_made: list[LibraryCall] = []  # by the user's own code
        self._is_in_library = False

    def library_call(self, name: str, operands: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        if self._is_in_library or len(self.calls_made) > self.MOST_CALLS:
            return make()
        before, self._is_in_library = self.work, True
        try:
            result = make()
        finally:
            self._is_in_library = False
        self.calls_made.append(LibraryCall(name, operands, result, self.work - before))
        return result

    def emit(self, *args: Any, **kwargs: Any) -> Value:
        if len(self.ops) >= limits.TRACED_OPERATIONS.most:
            raise limits.TRACED_OPERATIONS.error("this function", self.location())
        value = super().emit(*args, **kwargs)
        self.work += _HEAVY if self.ops[-1].reducer else 1
        return value

    def add(self, stmt: ir.Stmt) -> None:
        self.work += 2 * _HEAVY * isinstance(stmt, ir.Nested | ir.Loop)
        super().add(stmt)

    def end_run(self, updates: Sequence[tuple[ir.Tensor, ir.Tensor]] = ()) -> None:
        self.earlier_ops += self.ops
        super().end_run(updates)

    def failure(self, error: type[Exception], message: str) -> ir.Failure:
        """Where it can, Python repeats the call, for NumPy's own error after the same writes."""
        has_python = not (self.is_strict or SparseTensor in self.history.sparse_classes)
        if has_python and issubclass(error, ValueError | ArithmeticError):
            error = Refused if issubclass(error, ir.ArgumentError) else Raised
        self.indexes_after_writing |= error is ir.BoundsError and bool(self.written)
        self.failures.add(failure := super().failure(error, message))
        return failure

    def insist_on(self, shape: Shape, place: IndexMap) -> None:
        """The checks among these indices are made, even if no element is read through them."""
        point = point_in(shape)
        if checked := [index for index in place(point) if ir.has_check(index)]:
            out = ir.Output(ir.Tensor("index", ir.INDEX, shape), point)
            axes = tuple(map(ir.Axis, point, shape))
            self.ops.append(ir.Generic("index", axes, (ir.total(checked),), (out,)))

    def assert_that(self, condition: ir.Expr, error: type[Exception], message: str) -> None:
        """A check, which all that follows may rely on."""
        self.check(condition, error, message)
        self.bounds = self.bounds.assume(condition)

    def provided(
        self, condition: ir.Expr, value: ir.Expr, error: type[Exception], message: str
    ) -> ir.Expr:
        """A scalar, which the kernel has here unless the condition fails."""
        if self.decided(condition):
            return value
        return self.let("checked", ir.provided(condition, value, self.failure(error, message)))

    @property
    def is_strict(self) -> bool:
        return self.history.strict or self.history.standalone

    def write(self, buffer: Allocation, value: Value) -> None:
        for other in self.journal.aliases.get(buffer, ()):
            if other.param is not None:
                raise refusal(
                    f"this array is changed in place, and may be {other.param.name}, depending "
                    "on a branch or a loop; use .copy()"
                )
            self.journal.set(other, in_doubt(other.value))
        self.journal.set(buffer, value)
        if buffer.param is not None:
            self.written |= {buffer.param}

    @contextmanager
    def checkpoint(self) -> Iterator[Checkpoint]:
        """All that is traced inside is taken back if it raises."""
        self.journal.checkpoints.append(point := Checkpoint())
        ops, count, requires = [*self.ops], len(self.stmts), dict(self.requires)
        bounds, work, frozen = self.bounds, self.work, dict(self.journal.frozen)
        try:
            yield point
        except Exception:
            self.journal.undo(point)
            self.ops[:], self.stmts[count:], self.requires = ops, [], requires
            self.bounds, self.work, self.journal.frozen = bounds, work, frozen
            raise
        finally:
            self.journal.checkpoints.pop()

    @contextmanager
    def tentatively(self) -> Iterator[Changes]:
        """Traces a body that the kernel may skip. Its changes are taken back, and listed."""
        changes: Changes = {}
        limits.NESTING.check(self.depth, "this function", self.location())
        self.depth += 1
        try:
            with self.checkpoint() as point:
                yield changes
                changes |= self.journal.undo(point)
        finally:
            self.depth -= 1

    def constant(self, value: object) -> Source:
        name = f"c{id(value):x}"
        self.constants[name] = value
        return name

    def source_of(self, stand_in: object) -> Source | None:
        """Where each call finds the very object that this stands for, if it brings one."""
        return self.origins.get(id(stand_in), (None, None))[1]

    def guard(self, condition: str) -> None:
        self.guards[condition] = None

    def resolved(self, index: ir.Expr) -> ir.Expr:
        """With the sizes that number arguments are required to equal in place of those."""
        if index.variables.isdisjoint(self.params):
            return index
        pairs = [
            each.args for each in self.requires if isinstance(each, ir.Prim) and each.op == "eq"
        ]
        sizes = {*self.sizes.values(), *self.free_sizes}
        equal = {
            a: b for a, b in pairs if a in self.params and a not in sizes and b.variables <= sizes
        }
        return ir.substitute(index, equal)

    def named(self, number: ir.Expr) -> ir.Expr:
        """Without loads, as one of Python's numbers has to be."""
        return self.let("number", number) if ir.tensors_in(number) else number

    def pin(self, expr: ir.Expr) -> Any:
        """The example, which later calls must then repeat."""
        if not self.is_known(expr):
            raise refusal(
                "this number depends on an array's values or on a loop's step, and is needed "
                "when compiling"
            )
        for var in sorted(expr.variables, key=lambda var: var.serial):
            # By their bits, NaN equals itself and the two zeros differ.
            bits = var.dtype.signed if var.dtype.kind == "float" else var.dtype
            value = np.array(self.example(var), var.dtype.numpy).view(bits.numpy).item()
            self.requires[ir.prim("eq", ir.bitcast(var, bits), ir.const(value, bits))] = None
        return self.example(expr)

    def holds(self, condition: ir.Expr) -> bool:
        answer = self.decided(condition)
        if answer is None:
            if self.is_known(condition):
                return bool(self.pin(condition))
            if condition.variables <= {*self.examples, *self.counters}:
                raise refusal("this works otherwise in some steps of the loop than in others")
            answer = bool(self.example(condition))
            self.speculate(condition if answer else negation(condition))
        return answer

    def speculate(self, condition: ir.Expr) -> None:
        self.assert_that(
            condition, Bailout, "this was compiled for another case than the data gives"
        )

    def same_size(self, a: ir.Expr, b: ir.Expr) -> bool:
        if a is b:
            return True
        if self.is_known(a) and self.is_known(b):
            # Sizes that differ now lead to an error or to another test, so need no requirement.
            return self.example(a) == self.example(b) and super().same_size(a, b)
        answer = self.decided(ir.equal(a, b))
        if answer is None and 1 not in map(ir.constant, (a, b)):  # which would broadcast
            self.speculate(ir.equal(a, b))
            return True
        return bool(answer)

    def location(self) -> ir.Location | None:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
            frame = frame.f_back
        return frame and ir.Location(frame.f_code.co_filename, frame.f_lineno)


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


def refuse(what: str) -> NoReturn:
    raise refusal(f"{what} can't be compiled")
