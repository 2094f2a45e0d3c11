"""Loops: statements on buffers, which schedules rearrange and `lower` makes flat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from einloom.ir.errors import Failure, Location
from einloom.ir.exprs import Expr, Load, Tensor, Var
from einloom.ir.index import as_index
from einloom.ir.ops import Axis
from einloom.ir.records import record
from einloom.ir.reducers import Reducer
from einloom.ir.scalar import TRUE

if TYPE_CHECKING:
    from einloom.ir.module import Func

# "scatter" is a parallel loop whose iterations fold into the same elements: each thread folds into
# its own copy, and the copies are combined in order.
# A "thread" loop is bound to an axis of a GPU: it is recorded, and can't be built for a CPU.
LoopKind = Literal["serial", "parallel", "scatter", "vector", "unroll", "thread"]

# Notes that change no result, sorted by key. A value is a bool, a number, a string, or a tuple.
Annotations = tuple[tuple[str, Any], ...]
# On a loop that copies compressed arrays into a sparse matrix: they are sorted, with no duplicates.
LAID_OUT = "laid_out"
# On a loop over a matrix's entries: they may come in any order, and duplicates add up.
ANY_ORDER = "any_order"
# On a loop that a pass has written whole, with its buffers where they belong: what `explain` says.
NOTE = "note"


@record
class Range:
    """From `start` up to `stop`. A loop over one sparse level is a range of its `Position`s."""

    start: Expr
    stop: Expr

    @staticmethod
    def below(stop: Expr) -> Range:
        return Range(as_index(0), stop)

    @property
    def extent(self) -> Expr:
        return self.stop - self.start


@record
class Merge:
    """The coordinates below `stop`, in order, for which `support` holds.

    `support` is an and/or tree. Each leaf that mentions the loop's variable is a `Stored` whose
    path ends in it; any other leaf is a condition that the loop doesn't change.
    """

    stop: Expr
    support: Expr

    @property
    def start(self) -> Expr:
        return as_index(0)


@record
class Stmt:
    location: Location | None = field(default=None, compare=False, kw_only=True)

    BODIES: ClassVar[tuple[str, ...]] = ()  # the fields that hold statements

    def __getstate__(self) -> dict[str, Any]:
        """Without the facts that are remembered of it."""
        known = vars(self)
        return {name: known[name] for name in self.__dataclass_fields__ if name in known}

    def with_fields(self, **changes: object) -> Self:
        """`dataclasses.replace`, at a fifth of its cost."""
        copy = object.__new__(type(self))
        known, copied = self.__dict__, copy.__dict__
        for name in self.__dataclass_fields__:
            if name in known:
                copied[name] = known[name]
        copied.update(changes)
        return copy


Body = tuple[Stmt, ...]


@record
class For(Stmt):
    var: Var  # identifies the loop: no two loops of a function share one
    domain: Range | Merge
    body: Body
    kind: LoopKind = "serial"
    # The fewest iterations of a parallel loop that are worth a task; None leaves it to an estimate.
    grain: Expr | None = None
    thread: str | None = None  # for a "thread" loop, such as "threadIdx.x"
    annotations: Annotations = ()

    BODIES = ("body",)

    @property
    def range(self) -> Range:
        """The domain of a loop that is known not to be a merge."""
        assert isinstance(self.domain, Range)
        return self.domain


@record
class Block(Stmt):
    """A named computation at one point of its axes, which `bindings` give in terms of the loops.

    The loops that only reduce axes use are its reduction loops. `init` runs once before them for
    each point of the other loops, even when they are empty.
    """

    name: str
    axes: tuple[Axis, ...]
    bindings: tuple[Expr, ...]
    body: Body
    init: Body = ()
    where: Expr = TRUE  # in terms of the loops; it trims partial tiles
    # Known by construction: the body is one Store or Reduce, perhaps under one IfElse if a Reduce,
    # and the block sets every (stored) element of its outputs, each at one point of the loops
    # that are not reduction loops.
    complete: bool = False
    annotations: Annotations = ()

    BODIES = ("init", "body")


@record
class Store(Stmt):
    """Sets an element. In a sparse tensor that has no `pattern` to follow, it adds the entry."""

    target: Load
    value: Expr


@record
class Reduce(Stmt):
    """Folds `values` into `targets`. An entry that this adds starts as the identity."""

    targets: tuple[Load, ...]
    reducer: Reducer
    values: tuple[Expr, ...]


@record
class Alloc(Stmt):
    """Makes a tensor, uninitialised or empty, for the rest of the enclosing body.

    Rank 0 gives a mutable scalar. A result whose size depends on the data is allocated this way
    after lowering, by the caller's allocator.
    """

    tensor: Tensor


@record
class View(Stmt):
    """Makes `tensor` another name for the memory of `base`, for the rest of the enclosing body."""

    tensor: Tensor
    base: Tensor


@record
class Let(Stmt):
    """Evaluates `value` now, and names it for the rest of the enclosing body."""

    var: Var
    value: Expr


@record
class IfElse(Stmt):
    condition: Expr
    then: Body
    otherwise: Body = ()
    is_rare: bool = False  # a hint that `then` should give way to the code around it

    BODIES = ("then", "otherwise")


@record
class While(Stmt):
    condition: Expr
    body: Body
    # What is certain: that it ends within one pass over some array, or as soon as a search does.
    length: Literal["unknown", "pass", "search"] = "unknown"

    BODIES = ("body",)


@record
class Break(Stmt):
    """Leaves the innermost While or serial For."""


@record
class Check(Stmt):
    """Ends the call with `failure` unless `condition` holds."""

    condition: Expr
    failure: Failure


@record
class Invoke(Stmt):
    """Calls a C function, and stores what it returns in `result`.

    An argument whose access is "r", "w" or "rw" is a Load that stands for its own address. Through
    it, the function may read or write any element of that tensor. The others are passed by value.
    """

    function: str
    arguments: tuple[Expr, ...]
    accesses: tuple[str, ...]
    result: Load | None = None
    library: str | None = None  # a path or a package; None is whatever the process has loaded
    # Only for an LLVM intrinsic: the vector, such as "int8x64", that each pointer stands for, or
    # "". A vector result is stored through the last argument.
    vectors: tuple[str, ...] = ()
    # A function of ours, such as a model's layer, that is compiled once however often it is called.
    kernel: Func | None = None

    @property
    def is_intrinsic(self) -> bool:
        return self.function.startswith("llvm.")

    def pointers(self, access: str = "") -> tuple[Load, ...]:
        """Those that allow this access, or all of them."""
        pairs = zip(self.arguments, self.accesses, strict=True)
        return tuple(a for a, given in pairs if given and access in given and isinstance(a, Load))


@record
class Nested(Stmt):
    """Runs a function whose parameters are this one's own variables and tensors.

    It defines the function's results for the rest of the enclosing body. This is how structured
    ops stand among loops: they are planned and scheduled by themselves, and then spliced in.
    """

    func: Func


@record
class Host(Stmt):
    """A step that Python takes between kernels, such as printing or reading a file.

    `action` takes an array or a scalar for each argument, and gives an array for each result. That
    binds the results, and the Vars in their shapes, until another Host binds them again.
    """

    action: Callable[..., Sequence[Any] | None]
    arguments: tuple[Tensor | Expr, ...]
    results: tuple[Tensor, ...] = ()


@record
class Prefetch(Stmt):
    """A hint that has no effect on the result. The element need not exist."""

    target: Load
