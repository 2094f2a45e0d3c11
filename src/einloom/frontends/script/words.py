"""Everything that follows `T.` in a script. A word that is a statement gives the parser a note."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from einloom import ir
from einloom.frontends.script import arithmetic, buffers, intrinsics
from einloom.frontends.script.arithmetic import Scalar, index
from einloom.frontends.script.buffers import BufferType, Pointer
from einloom.frontends.script.maths import MATHS, TypeWord
from einloom.frontends.script.reducers import traced_reducer
from einloom.ir.records import record
from einloom.normalise import folds
from einloom.normalise.custom_folds import is_lawful
from einloom.writers.script.reads_and_writes import BufferRegion
from einloom.writers.script.vocabulary import ERRORS, LOOP_WORDS


@record
class Directive:
    """A word that the parser acts on, with its arguments checked and in the IR's terms."""

    word: str
    content: Any = None

    def __repr__(self) -> str:
        return f"T.{self.word}(...)"


@record
class LoopHeader:
    """A loop that still lacks its variable and its body."""

    domain: Callable[[ir.Var], ir.Range | ir.Merge]
    kind: ir.LoopKind = "serial"
    thread: str | None = None
    annotations: ir.Annotations = ()
    grain: ir.Expr | None = None
    value: Callable[[ir.Var], ir.Expr] = lambda var: var  # what the script's variable stands for


@record
class AxisBinding:
    """An axis of a block. Without a `domain`, it takes that of the loop that it is bound to."""

    kind: ir.AxisKind
    value: ir.Expr
    domain: ir.Range | None = None
    partial: bool = False


@record
class Handle:
    """A parameter that `match_buffer` has yet to describe."""

    name: str


def as_annotations(given: Mapping[str, Any] | None) -> ir.Annotations:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return as_annotations(value)
        if isinstance(value, list | tuple):
            return tuple(map(plain, value))
        if isinstance(value, Scalar) and isinstance(value.expr, ir.Const):
            return value.expr.value
        if not isinstance(value, bool | int | float | str):
            raise ir.ArgumentError(f"an annotation can't hold {value!r}")
        return value

    return tuple(sorted((str(key), plain(value)) for key, value in dict(given or {}).items()))


def _range(start: Any, stop: Any = None) -> ir.Range:
    if stop is None:
        start, stop = 0, start
    return ir.Range(index(start), index(stop))


def _loop(
    kind: ir.LoopKind,
    start: Any,
    stop: Any = None,
    thread: str | None = None,
    *,
    annotations: Mapping[str, Any] | None = None,
    grain: Any = None,
) -> LoopHeader:
    if isinstance(stop, str):
        stop, thread = None, stop
    if (kind == "thread") != isinstance(thread, str) or not isinstance(thread, str | None):
        raise ir.ArgumentError("a loop takes a start and a stop, and thread_binding also a thread")
    domain, least = _range(start, stop), None if grain is None else index(grain)
    return LoopHeader(lambda _: domain, kind, thread, as_annotations(annotations), least)


def python_range(start: Any, stop: Any = None, step: Any = 1) -> LoopHeader:
    """With a step, the loop counts its turns."""
    if not (by := ir.constant(index(step))):
        raise ir.ArgumentError("the step of a range must be a constant other than 0")
    if by == 1:
        return _loop("serial", start, stop)
    span = _range(start, stop)
    distance = span.stop - span.start if by > 0 else span.start - span.stop
    turns = ir.Range.below((distance + (abs(by) - 1)) // abs(by))
    if ir.tensors_in(span.start):
        raise ir.ArgumentError("a range with a step can't start at an element; name that first")
    return LoopHeader(lambda _: turns, value=lambda turn: span.start + turn * by)


def _merge(stop: Any, support: Any, *, annotations: Mapping[str, Any] | None = None) -> LoopHeader:
    def domain(var: ir.Var) -> ir.Merge:
        return ir.Merge(index(stop), arithmetic.condition(support(Scalar(var))))

    return LoopHeader(domain, annotations=as_annotations(annotations))


def _axis(
    kind: ir.AxisKind, extent: Any, value: Any, dtype: Any = None, *, partial: bool = False
) -> AxisBinding:
    domain = _range(*extent) if isinstance(extent, tuple | list) else _range(extent)
    return AxisBinding(kind, index(value), domain, partial)


def _remap(kinds: str, values: Sequence[Any], dtype: Any = None) -> AxisBinding | list[AxisBinding]:
    if len(kinds) != len(values) or not set(kinds) <= {"S", "R"}:
        raise ir.ArgumentError(f"remap needs an S or an R for each of its {len(values)} loops")
    bindings = [
        AxisBinding("spatial" if kind == "S" else "reduce", index(value))
        for kind, value in zip(kinds, values, strict=True)
    ]
    return bindings[0] if len(bindings) == 1 else bindings


def _regions(*given: Any) -> list[BufferRegion]:
    flat = (each for part in given for each in (part if isinstance(part, list | tuple) else [part]))
    return list(map(buffers.region, flat))


def _match_buffer(source: Any, shape: Any = None, dtype: Any = None, **options: Any) -> Directive:
    if not isinstance(source, Handle):
        source = buffers.region(source)
        shape = [Scalar(span.extent) for span in source.spans] if shape is None else shape
        dtype = dtype or source.tensor.dtype
    return Directive("match_buffer", (source, BufferType(shape, dtype or "float32", **options)))


def _call_extern(*given: Any, dtype: Any = None, library: str | None = None) -> Directive:
    returns, name, *arguments = given if dtype is None else (dtype, *given)
    if not re.fullmatch(r"(?!einloom_)[A-Za-z_]\w*", str(name), re.ASCII):
        raise ir.ArgumentError(f"{name!r} is not the name of a C function")
    values = [a.element if isinstance(a, Pointer) else arithmetic.expression(a) for a in arguments]
    accesses = tuple(a.access if isinstance(a, Pointer) else "" for a in arguments)
    call = ir.Invoke(name, tuple(values), accesses, library=library and str(library))
    result = None if returns in ("", "void", "handle") else ir.dtype(returns)
    plain = [value.dtype for value, access in zip(values, accesses, strict=True) if not access]
    for type in filter(None, [result, *plain]):
        if type.kind == "complex" or type.is_half:
            raise ir.ArgumentError(f"a {type} can only reach a C function through a pointer")
    if any(pointer.tensor.is_sparse for pointer in call.pointers()):
        raise ir.ArgumentError("a sparse buffer has no one address")
    return Directive("call_extern", (call, result))


def _call_llvm_intrin(*given: Any, dtype: Any = None) -> Directive | intrinsics.VectorResult:
    returns, name, *operands = given if dtype is None else (dtype, *given)
    call = intrinsics.intrinsic_call(name, operands)
    if re.fullmatch(r"\w+x\d+", str(returns)) and not str(returns).startswith("complex"):
        return intrinsics.VectorResult(call, returns)
    result = None if returns in ("", "void", "handle") else ir.dtype(returns)
    if result and result.kind == "complex":
        raise ir.ArgumentError("no intrinsic gives a complex number")
    return Directive("call_extern", (call, result))


def _failure(message: str, error: str) -> ir.Failure:
    if error not in ERRORS:
        raise ir.ArgumentError(f"a check can't raise {error}; use one of {', '.join(ERRORS)}")
    return ir.Failure(ERRORS[error], str(message))


def _checked(value: Any, limit: Any, message: str, error: str = "BoundsError") -> Scalar:
    expr = arithmetic.expression(value)
    found = expr if expr.dtype.is_integer else index(value)
    return Scalar(ir.Checked(found, index(limit), _failure(message, error)))


def _check(condition: Any, message: str = "a check failed", error: str = "Error") -> ir.Check:
    return ir.Check(arithmetic.condition(condition), _failure(message, error))


def _node(buffer: Any, path: Sequence[Any], below: int) -> tuple[ir.Tensor, tuple[ir.Expr, ...]]:
    """A node of a sparse buffer's tree, with at least `below` levels under it."""
    tensor = buffers.sparse_tensor(buffer)
    if len(path) + below > len(tensor.level_extents):
        raise ir.ArgumentError(f"{tensor.name} has only {len(tensor.level_extents)} levels")
    return tensor, buffers.indices(path)


def _coordinate(buffer: Any, path: Sequence[Any], position: Any) -> Scalar:
    return Scalar(ir.Coordinate(*_node(buffer, path, 1), index(position)))


def _comm_reducer(
    combine: Callable[..., Any], identity: Sequence[Any], *, in_order: Sequence[Any] | None = None
) -> ir.Reducer:
    """`in_order` gives the types of the items, and says that their order must be kept."""
    starts = list(map(arithmetic.expression, identity))
    types = in_order and list(map(ir.dtype, in_order))
    reducer = traced_reducer(lambda totals, items: combine(*totals, *items), starts, types)
    return replace(reducer, ordered=in_order is not None or not is_lawful(reducer))


def _fold(reducer: ir.Reducer | str, targets: Sequence[Any], values: Sequence[Any]) -> ir.Reduce:
    elements = tuple(map(buffers.element, targets))
    if not isinstance(reducer, ir.Reducer):
        if reducer not in folds.NAMED:
            raise ir.ArgumentError(f"there is no reducer {reducer!r}; use {', '.join(folds.NAMED)}")
        reducer = ir.reducer(reducer, elements[0].dtype)
    types = [item.dtype for item in reducer.items]
    totals = [total.dtype for total in reducer.accumulators]
    if [each.dtype for each in elements] != totals or len(values) != len(types):
        raise ir.ArgumentError(f"this reducer folds values of types {types} into {totals}")
    return ir.Reduce(elements, reducer, tuple(map(arithmetic.converted, values, types)))


def _variable(dtype: Any = "int32", name: str = "") -> Scalar:
    return TypeWord(ir.dtype(dtype))()


_SPATIAL, _REDUCE = partial(_axis, "spatial"), partial(_axis, "reduce")

T = SimpleNamespace(
    **MATHS,
    **{word: partial(_loop, kind) for kind, word in LOOP_WORDS.items()},
    grid=lambda *extents: [_loop("serial", extent) for extent in extents],
    merge=_merge,
    Buffer=BufferType,
    Format=ir.Format,
    handle=Handle,
    var=_variable,
    meta_var=lambda value: Directive("meta_var", value),
    alloc_buffer=lambda *args, **options: Directive("alloc_buffer", BufferType(*args, **options)),
    match_buffer=_match_buffer,
    func_attr=lambda attributes: Directive("func_attr", as_annotations(attributes)),
    requires=lambda condition: Directive("requires", arithmetic.condition(condition)),
    block=lambda name="", no_realize=False: Directive("block", str(name)),
    # Labels decide nothing here, so TVM's other kinds of axis need no meaning of their own.
    axis=SimpleNamespace(
        **dict.fromkeys(("spatial", "S", "scan", "opaque"), _SPATIAL),
        **dict.fromkeys(("reduce", "R"), _REDUCE),
        remap=_remap,
    ),
    init=lambda *, hoisted=False: Directive("init", bool(hoisted)),
    where=lambda condition: Directive("where", arithmetic.condition(condition)),
    reads=lambda *regions: Directive("reads", _regions(*regions)),
    writes=lambda *regions: Directive("writes", _regions(*regions)),
    block_attr=lambda attributes: Directive("block_attr", as_annotations(attributes)),
    evaluate=lambda value: Directive("evaluate"),
    call_extern=_call_extern,
    call_pure_extern=_call_extern,
    call_llvm_intrin=_call_llvm_intrin,
    call_llvm_pure_intrin=_call_llvm_intrin,
    vload=intrinsics.vload,
    vstore=intrinsics.vstore,
    address_of=lambda element, access="rw": Pointer(buffers.element(element), access),
    prefetch=lambda element: ir.Prefetch(buffers.element(element)),
    check=_check,
    checked=_checked,
    comm_reducer=_comm_reducer,
    fold=_fold,
    stored=lambda buffer, path: Scalar(ir.Stored(*_node(buffer, path, 0))),
    start=lambda buffer, path: Scalar(ir.Position(*_node(buffer, path, 1), False)),
    stop=lambda buffer, path: Scalar(ir.Position(*_node(buffer, path, 1), True)),
    coordinate=_coordinate,
    threads=Scalar(ir.THREADS),
)
