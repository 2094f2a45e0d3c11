"""The stand-in for an array: a view of a buffer, with NumPy's operators and aliasing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.constants import known_values
from einloom.frontends.numpy.control import effort
from einloom.frontends.numpy.dtypes import traced_dtype
from einloom.frontends.numpy.integers import unwrapped
from einloom.frontends.numpy.trace import ACTIVE, Allocation, Tracer, current, refusal
from einloom.frontends.numpy.traced_numbers import (
    Case,
    Traced,
    is_number,
    python_number,
    scalar,
)
from einloom.ir.records import record
from einloom.ops.values import ONE, ZERO, IndexMap, Shape, Value
from einloom.ops.views import MutableView
from einloom.storage import SparseTensor
from einloom.storage.scipy_arrays import scipy_class

_REFLECTED_BY_SCIPY = (np.add, np.subtract, np.multiply, np.matmul)


@record(eq=False, repr=False)
class Array(MutableView[Allocation], Traced, table.Classed):
    read_only: bool = False
    is_scalar: bool = False  # a NumPy scalar, which `+=` rebinds where it would change an array
    legacy: bool = False  # one of SciPy's `*_matrix` classes, or if dense an `np.matrix`
    owner: Tracer = field(default_factory=current)
    is_weak: bool = False  # a Python number that depends on data, such as `S.nnz`
    kind: str = ""  # SciPy's name for its format, if it is one of SciPy's
    cases: tuple[Case, ...] = ()

    __array_priority__ = 100.0

    @staticmethod
    def of(value: Value, *operands: object) -> Array:
        """A new array, or at rank 0 a NumPy scalar, computed from `operands`."""
        tensor = value.tensor
        buffer = Allocation(value, strides=tensor.steps if tensor else None)
        return Array(buffer, value.shape, is_scalar=not value.shape).like(*operands)

    def like(self, *operands: object) -> Array:
        """If it is sparse, in the class of the first sparse operand."""
        model = next((x for x in operands if type(x) is Array and x.is_sparse), None)
        if model is None or not model.kind or not self.is_sparse:
            return self
        return self.in_class(model.kind, model.legacy and self.ndim == 2)

    def in_class(self, kind: str, legacy: bool) -> Array:
        # `dataclasses.replace` would build what `__class__` pretends to be.
        fields: dict[str, Any] = {**vars(self), "kind": kind, "legacy": legacy}
        return Array(**fields)

    @property
    def has_own_rules(self) -> bool:
        return self.legacy or bool(self.kind)

    @property
    def value(self) -> Value:
        """What the array holds now."""
        if self.owner is not current():
            raise refusal("this traced array was made by another call; pass it as an argument")
        if self.buffer.is_stale:
            raise refusal(f"this array is used after a change in place, and {self.buffer.frozen}")
        self.buffer.note_read(self.owner.written)
        return self.read()

    def viewed(self, shape: Shape, source: IndexMap, read_only: bool = False) -> Array:
        # A NumPy scalar has no views: indexing it makes a new array.
        buffer = Allocation(self.value) if self.is_scalar else self.buffer
        return Array(buffer, shape, self.through(source), self.read_only or read_only).like(self)

    def snapshot(self, value: Value, origin: str, remake: Remake | None = None) -> Array:
        """A result that in NumPy may share this array's memory. It is good until either changes."""
        result = Array.of(value, self)
        result.buffer.frozen = f"it may share memory with another through {origin}; use .copy()"
        result.buffer.shadows = (self.buffer, self.buffer.value)
        result.buffer.remake = None if self.is_sparse or self.is_scalar else remake
        return result

    def assign(self, value: Value) -> None:
        """Writes a dense value through this view."""
        if self.is_sparse:
            raise refusal("the entries of a sparse array can't be assigned; build a new array")
        value = self.owner.broadcast(value.cast(self.buffer.value.dtype), self.extents)
        whole = Array(self.buffer, self.buffer.value.shape)
        if self.window is not None and not self.is_same_view(whole):
            self.scatter("assign", lambda point: point, value)
        else:
            self.replace_contents(
                self.owner.store(value, None, "assign") if value.format else value
            )

    def scatter(
        self, name: str, target: IndexMap, part: Value, reducer: ir.Reducer | None = None
    ) -> None:
        """Puts each element of `part` at its `target` in this view, or folds it in."""
        whole = Array(self.buffer, self.buffer.value.shape).value
        window, layout = self.through(target), None if self.buffer.param else self.buffer.strides
        self.replace_contents(self.owner.overwrite(whole, window, part, name, reducer, layout))

    def replace_contents(self, value: Value) -> None:
        if self.read_only or self.is_scalar:
            raise self.owner.error("the array that is assigned to is read-only")
        if self.buffer.frozen is not None:
            raise refusal(f"this array can't be changed in place: {self.buffer.frozen}")
        self.owner.write(self.buffer, value)
        if self.buffer.on_write is not None:
            self.buffer.on_write()

    def copy_into(
        self, out: object, name: str, casting: Any = "same_kind", where: Any = True
    ) -> Array:
        if type(out) is not Array:
            raise refusal(f"the out= of {name} must be an argument, or an array made while tracing")
        self.check_cast(out, name, casting)
        new = Array.of(self.value.cast(ir.dtype(out.dtype)))
        out.assign((new if where is True else table.call(np.where, where, new, out)).value)
        return out

    def check_cast(self, out: Array, name: str, casting: Any = "same_kind") -> None:
        if not np.can_cast(self.dtype, out.dtype, casting):
            raise self.owner.error(f"{name} gives {self.dtype}, which {out.dtype} can't hold")

    if TYPE_CHECKING:  # `add_operators` defines these, and the rest

        def __eq__(self, other: Any) -> Any: ...
        def __lt__(self, other: Any) -> Array: ...
        def __gt__(self, other: Any) -> Array: ...
        def __invert__(self) -> Array: ...
        def __and__(self, other: Any) -> Array: ...
        def __or__(self, other: Any) -> Array: ...
        def __add__(self, other: Any) -> Array: ...
        def __sub__(self, other: Any) -> Array: ...
        def __mul__(self, other: Any) -> Array: ...
        def __truediv__(self, other: Any) -> Array: ...

    @property
    def is_sparse(self) -> bool:
        return self.buffer.value.format is not None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees."""
        if self.kind:
            return scipy_class(self.kind, self.legacy)
        if self.is_sparse:
            return SparseTensor
        if self.legacy:
            return np.matrix
        return np.dtype(self.dtype).type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        return traced_dtype(self.buffer.value.dtype.numpy)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(scalar, self.extents))

    @property
    def ndim(self) -> int:
        return len(self.extents)

    def __getattr__(self, name: str) -> Any:
        # A SparseTensor's `max(axis)` is dense where SciPy's is sparse; one function serves both.
        densifies = name in ("toarray", "todense") and self.owner.sparse_class is SparseTensor
        known = self.is_sparse or hasattr(self.__class__, name) or densifies
        if name.startswith("_") or not known:
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if table.has_member(name) and name in table.ATTRIBUTES:
            return table.run(table.ATTRIBUTES[name], f".{name}", self)
        if name in table.METHODS:
            return partial(table.run, table.METHODS[name], f".{name}()", self)
        raise table.unsupported(f".{name} of a traced array")

    def __len__(self) -> int:
        if not self.extents:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in effort.rows(len(self)))

    def __getitem__(self, key: object) -> Any:
        return table.call(operator.getitem, self, key)

    def __setitem__(self, key: object, value: object) -> None:
        table.call(operator.setitem, self, key, value)

    def element(self) -> ir.Expr:
        """The value of an array of one element."""
        trace, value = self.owner, self.value
        if not all(trace.same_size(size, ONE) for size in self.extents):
            raise trace.error(f"an array of shape {trace.shape_text(self.extents)} is not a number")
        element = value.at((ZERO,) * self.ndim)
        if not ir.tensors_in(element):
            return element
        if not trace.depth and (known := known_values(value, pin_numbers=False)) is not None:
            return ir.const(known.item(), element.dtype)
        return element

    def item(self) -> Any:
        element = self.element()
        return python_number(element, type(np.zeros((), element.dtype.numpy).item()))

    def _number(self) -> Any:
        """For Python's own conversions, which need the value now."""
        if self.extents:
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        element = self.value.at(())
        if self.owner.is_known(element):
            return self.owner.pin(element)
        if (known := known_values(self.value)) is None:
            raise refusal("this number depends on an array's values, and is needed when compiling")
        return known.item()

    def __bool__(self) -> bool:
        return bool(self.item() if self.extents else self._number())

    def tolist(self) -> Any:
        if (known := known_values(self.value)) is None:
            raise table.unsupported(".tolist of a traced array")
        return known.tolist()

    def __hash__(self) -> int:
        if not self.is_scalar:
            raise TypeError(f"unhashable type: {self.__class__.__name__!r}")
        return hash(self._number())

    def __index__(self) -> int:
        return operator.index(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number()) if digits is None else table.call(np.round, self, digits)

    def __array__(self, *_: object, **__: object) -> Any:
        raise refusal(
            "a traced array reached code that isn't traced, and that needs its values\n"
            "  make that call outside the jitted function"
        )

    def __copy__(self, _: object = None) -> Array:
        return Array.of(self.value).in_class(self.kind, self.legacy)

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        if ACTIVE.get() and not (self.owner.history.standalone or self.owner.history.is_muted):
            raise refusal("the text of an array depends on its values, unknown when compiling")
        return f"<traced {self.dtype} array of shape {self.owner.shape_text(self.extents)}>"

    def __format__(self, _: str) -> str:
        return repr(self)


class Remake(NamedTuple):
    """How NumPy itself would make an array from another, as a view or else as a copy."""

    function: Callable[..., Any]
    operand: Array
    sizes: Shape = ()


def plain(x: Any) -> Any:
    """An operand, or a sequence of them, without the rules of SciPy's classes or `np.matrix`."""
    if not table.has_own_rules(x):
        return x
    return x.in_class("", False) if type(x) is Array else type(x)(map(plain, x))


def is_matrix(x: object) -> bool:
    return type(x) is Array and x.legacy and not x.is_sparse


def is_single(value: object) -> bool:
    return is_number(value) or getattr(value, "ndim", None) == 0


def as_weak(number: Array) -> Array:
    return Array(number.buffer, (), is_scalar=True, is_weak=True)


def weak_class(x: Any) -> type | None:
    """The class of a Python number, which takes its dtype from what it meets."""
    if type(x) is Array and x.is_weak:
        return type(np.zeros((), x.value.dtype.numpy).item())
    return x.__class__ if is_number(x) else None


def binary(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    if ufunc in (np.equal, np.not_equal) and (b is None or isinstance(b, str)):
        return Array.of(Value.filled(ir.const(ufunc is np.not_equal, ir.BOOL), a.extents))
    if table.has_own_rules((a, b)):
        from einloom.frontends.numpy.classes import operate_by_class

        operation = partial(operate_by_class, ufunc, a, b)
        return current().library_call(ufunc.__name__, (a, b), operation)
    if ufunc is np.power and type(a) is Array and a.ndim and b.__class__ is int and b == 2:
        return table.call(np.square, a)  # as NumPy does, which shows in the dtype for bool
    if ufunc is np.power:
        from einloom.frontends.numpy.ops.ufuncs import power_operator

        result = power_operator(a, b)
    else:
        result = table.call(ufunc, a, b)
    if weak_class(a) and weak_class(b) and type(result) is Array:
        return as_weak(Array.of(unwrapped(ufunc, a, b, result.value)))
    return result


def _in_place(ufunc: np.ufunc, array: Array, other: Any) -> Any:
    if array.is_sparse and ufunc in (np.multiply, np.divide) and is_single(other):
        from einloom.frontends.numpy.lineage import before_scaling

        before_scaling(array)
        whole = Array(array.buffer, array.buffer.value.shape)
        if array.kind not in ("", "lil", "dok") and ufunc is np.divide:
            ufunc, other = np.multiply, 1.0 / other  # as SciPy rounds it
        scaled = table.call(ufunc, whole, other)
        scaled.check_cast(array, ufunc.__name__)
        array.replace_contents(scaled.value.cast(whole.value.dtype))
        return array
    result = binary(ufunc, array, other)
    # SciPy makes a new array for anything but scaling, even where a dense one is on the left.
    by_scipy = type(other) is Array and other.kind and ufunc in _REFLECTED_BY_SCIPY
    if array.is_scalar or array.is_sparse or by_scipy:
        return result
    return result.copy_into(array, ufunc.__name__)


def add_operators(cls: type, in_place: Callable[..., Any]) -> None:
    def method(function: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
        return lambda *operands: function(ufunc, *operands)

    arithmetic = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "truediv": np.divide,
        "floordiv": np.floor_divide,
        "mod": np.remainder,
        "divmod": np.divmod,
        "pow": np.power,
        "matmul": np.matmul,
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
        "lshift": np.left_shift,
        "rshift": np.right_shift,
    }
    comparisons = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
    comparisons |= {"eq": np.equal, "ne": np.not_equal}
    unary = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
    for name, ufunc in (arithmetic | comparisons).items():
        setattr(cls, f"__{name}__", method(binary, ufunc))
    for name, ufunc in arithmetic.items():
        setattr(cls, f"__r{name}__", method(lambda ufunc, b, a: binary(ufunc, a, b), ufunc))
        setattr(cls, f"__i{name}__", method(in_place, ufunc))
    for name, ufunc in unary.items():
        setattr(cls, f"__{name}__", method(table.call, ufunc))


add_operators(Array, _in_place)
