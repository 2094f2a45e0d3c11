"""Scalar expressions, and the tensors that they read. Both IRs share them.

Expressions are interned: equal ones are the same object, so `is` compares them, hashing is free
and a memo makes any pass linear in the size of the DAG. Build them with `ir.scalar` and
`ir.index`, which fold and normalise. The operators `+ - * // %` are index arithmetic.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from functools import cached_property
from typing import Any, ClassVar

from einloom import forks
from einloom.ir.dtypes import BOOL, INDEX, DType
from einloom.ir.errors import Failure
from einloom.ir.formats import Format
from einloom.ir.limits import RANK
from einloom.ir.records import record

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_interning = threading.RLock()
_recent: deque[Expr] = deque(maxlen=2048)  # a proof's passing terms are soon needed again
_NO_VARIABLES: frozenset[Var] = frozenset()
# A forked child would wait for ever for a lock that another thread held.
forks.in_child(lambda: globals().update(_interning=threading.RLock()))


def _finish(node: Expr) -> None:
    operands = node._operands()
    variables = frozenset((node,)) if isinstance(node, Var) else _NO_VARIABLES
    depth = 0
    for operand in operands:
        if not operand.variables <= variables:
            variables = variables | operand.variables if variables else operand.variables
        if operand.depth > depth:
            depth = operand.depth
    known = node.__dict__
    known["operands"], known["serial"] = operands, next(_serials)
    known["variables"], known["depth"] = variables, depth + 1


class Expr:
    operands: tuple[Expr, ...]
    serial: int  # order of creation, which sorts the terms of a sum
    variables: frozenset[Var]
    depth: int

    # A metaclass could do this too, but would make each `isinstance` three times as slow.
    def __new__(cls, *fields: Any) -> Any:
        # By text, -0.0 differs from 0.0 and NaN equals itself.
        key = (repr(fields[0]), fields[1]) if cls is Const else (cls, *fields)
        node = _interned.get(key)
        if node is None:
            node = object.__new__(cls)
            node.__dict__.update(zip(vars(cls)["__match_args__"], fields, strict=True))
            _finish(node)
            with _interning:
                node = _interned.setdefault(key, node)
            _recent.append(node)
        return node

    def __init_subclass__(cls) -> None:
        if "__new__" not in vars(cls):  # an interned node comes back whole
            cls.__init__ = object.__init__  # type: ignore[method-assign]

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy or a pickle is built by the constructor, so that it is interned too."""
        if self is THREADS:
            return "THREADS"
        return type(self), tuple(getattr(self, name) for name in vars(type(self))["__match_args__"])

    @property
    def dtype(self) -> DType:
        return INDEX

    def _operands(self) -> tuple[Expr, ...]:
        return ()

    def __add__(self, other: Expr | int) -> Expr:
        return index.add(self, other)

    def __sub__(self, other: Expr | int) -> Expr:
        return index.add(self, other, -1)

    def __rsub__(self, other: int) -> Expr:
        return index.add(other, self, -1)

    def __neg__(self) -> Expr:
        return index.add(0, self, -1)

    def __mul__(self, other: Expr | int) -> Expr:
        return index.multiply(self, other)

    def __floordiv__(self, other: Expr | int) -> Expr:
        return index.floordiv(self, other)

    def __mod__(self, other: Expr | int) -> Expr:
        return index.mod(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        from einloom.ir.printing import expr_text

        return expr_text(self)


class _Typed(Expr):
    type: DType

    @property
    def dtype(self) -> DType:
        return self.type


@record(eq=False, repr=False)
class Const(_Typed):
    value: Any  # a Python bool, int, float or complex that `type` holds exactly
    type: DType


@record(eq=False, repr=False)
class Var(_Typed):
    """A loop variable, an axis, a symbolic size or a scalar. Each Var is distinct."""

    name: str
    type: DType = INDEX
    low: int | None = None  # inclusive bounds that the compiler may rely on; calls are checked
    high: int | None = None
    hint: int | None = None  # a typical value, for cost models only

    def __new__(cls, *fields: Any, **named: Any) -> Any:
        return object.__new__(cls)

    def __post_init__(self) -> None:
        _finish(self)

    def admits(self, value: float) -> bool:
        return (self.low is None or value >= self.low) and (self.high is None or value <= self.high)


# The number of threads of this call. It is in scope everywhere.
THREADS = Var("threads", low=1, hint=4)


@record(eq=False, repr=False)
class Linear(Expr):
    """An index in normal form: `offset + sum(atom * coefficient)`. It never overflows."""

    terms: tuple[tuple[Expr, int], ...]
    offset: int

    def _operands(self) -> tuple[Expr, ...]:
        return tuple([atom for atom, _ in self.terms])

    def __reduce__(self) -> tuple[Any, ...]:
        return _resorted, (self.terms, self.offset)


def _resorted(terms: tuple[tuple[Expr, int], ...], offset: int) -> Linear:
    """Copies of the atoms are made in another order than the atoms were."""
    return Linear(tuple(sorted(terms, key=lambda term: term[0].serial)), offset)


@record(eq=False, repr=False)
class Product(Expr):
    """Two or more index atoms multiplied, such as a loop variable and a symbolic stride."""

    factors: tuple[Expr, ...]

    def _operands(self) -> tuple[Expr, ...]:
        return self.factors

    def __reduce__(self) -> tuple[Any, ...]:
        return _resorted_product, (self.factors,)


def _resorted_product(factors: tuple[Expr, ...]) -> Product:
    return Product(tuple(sorted(factors, key=lambda factor: factor.serial)))


@record(eq=False, repr=False)
class Prim(_Typed):
    """An operation of `SCALAR_OPS`. All operands are evaluated."""

    op: str
    args: tuple[Expr, ...]
    type: DType

    def _operands(self) -> tuple[Expr, ...]:
        return self.args


@record(eq=False, repr=False)
class Cast(_Typed):
    """NumPy's `astype`, or with `bitwise` its `view`."""

    value: Expr
    type: DType
    bitwise: bool

    def _operands(self) -> tuple[Expr, ...]:
        return (self.value,)


@record(eq=False, repr=False)
class If(Expr):
    """A lazy choice: the loads and checks of the other branch don't happen."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @cached_property
    def dtype(self) -> DType:
        return self.then.dtype

    def _operands(self) -> tuple[Expr, ...]:
        return (self.condition, self.then, self.otherwise)


@record(eq=False, repr=False)
class Checked(Expr):
    """An integer read from data, as an index. The call fails unless `0 <= value < limit`."""

    value: Expr
    limit: Expr
    failure: Failure

    def _operands(self) -> tuple[Expr, ...]:
        return (self.value, self.limit)


@record(eq=False, repr=False)
class Load(Expr):
    """An element, by one index for each axis. An unstored entry reads as zero."""

    tensor: Tensor
    indices: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def _operands(self) -> tuple[Expr, ...]:
        return self.indices


# The next three ask about a sparse tensor's storage tree. A `path` names a node of that tree by
# its coordinates, level by level from the root; see `Tensor.path`.


@record(eq=False, repr=False)
class Stored(Expr):
    """Whether the node at `path` exists. With a full path, whether that entry is stored."""

    tensor: Tensor
    path: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:
        return BOOL

    def _operands(self) -> tuple[Expr, ...]:
        return self.path


@record(eq=False, repr=False)
class Position(Expr):
    """Where the children of `path` start, or with `end` stop. A missing node has none."""

    tensor: Tensor
    path: tuple[Expr, ...]
    end: bool

    def _operands(self) -> tuple[Expr, ...]:
        return self.path


@record(eq=False, repr=False)
class Coordinate(Expr):
    """The coordinate of the child of `path` at `position`."""

    tensor: Tensor
    path: tuple[Expr, ...]
    position: Expr

    def _operands(self) -> tuple[Expr, ...]:
        return (*self.path, self.position)


@record(eq=False, repr=False)
class Tensor:
    """A value in structured ops, and a buffer in loops. Each Tensor is distinct."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    format: Format | None = None  # None for an ordinary strided array
    strides: tuple[Expr, ...] | None = None  # in elements; None is row-major
    # A sparse tensor with a `pattern` has that tensor's structure, and only values of its own.
    pattern: Tensor | None = None
    # False for a sparse parameter that may be corrupt, unsorted or hold duplicates (SciPy's).
    trusted: bool = True
    # For cost models only: the typical number of nodes on each level of a sparse tensor.
    level_sizes: tuple[int, ...] | None = None
    scope: str = "global"  # a name for a kind of memory; a CPU has only one
    # (axis, factor, offset): that axis of a temporary gets a stride of offset, modulo factor.
    alignments: tuple[tuple[int, int, int], ...] = ()
    axis_separators: tuple[int, ...] = ()  # where memory of several dimensions would split the axes

    MAX_RANK: ClassVar[int] = RANK.most

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_sparse(self) -> bool:
        return self.format is not None

    @property
    def structure(self) -> Tensor:
        """The tensor that owns this one's positions and coordinates."""
        return self.pattern.structure if self.pattern else self

    @cached_property
    def steps(self) -> tuple[Expr, ...]:
        """The strides, written out."""
        if self.strides is not None:
            return self.strides
        return tuple(index.product(self.shape[axis + 1 :]) for axis in range(self.rank))

    @property
    def is_gapless(self) -> bool:
        """Whether the strides are row-major for some order of the axes."""
        axes = zip(self.steps, self.shape, strict=True)
        pending = [(step, extent) for step, extent in axes if index.constant(extent) != 1]
        span = index.as_index(1)
        while axis := next(((step, extent) for step, extent in pending if step is span), None):
            pending.remove(axis)
            span *= axis[1]
        return not pending or index.constant(index.product(self.shape)) == 0

    @cached_property
    def level_extents(self) -> tuple[Expr, ...]:
        """How many coordinates each level of a sparse tensor can hold."""
        assert self.format is not None
        return tuple(map(index.as_index, self.format.extents(self.shape)))

    def path(self, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """The coordinates, level by level, of a sparse tensor's element."""
        assert self.format is not None
        return self.format.path(indices, self.shape)

    def __getitem__(self, indices: Expr | int | tuple[Expr | int, ...]) -> Load:
        each = indices if isinstance(indices, tuple) else (indices,)
        return Load(self, tuple(map(index.as_index, each)))

    def __repr__(self) -> str:
        return self.name


from einloom.ir import index  # noqa: E402  (the operators above need it, and it needs the nodes)
