"""The operations of `einloom.linalg`. Called on real arrays, each jits itself."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from numbers import Integral
from typing import Any

from einloom import ir
from einloom.frontends.numpy import bodies
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.jitted import Jitted, jit
from einloom.frontends.numpy.operands import as_axes, as_sequence, as_value, converted
from einloom.frontends.numpy.table import creates
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import is_number
from einloom.ops.linalg import space
from einloom.ops.linalg.named import NAMED, named
from einloom.ops.linalg.structured import Structured
from einloom.ops.values import IndexMap, Value

Function = Callable[..., Any]


def _operation(row: Function) -> Function:
    """The public function: `row` inside a trace, and otherwise a compiled call of it."""

    @wraps(row)
    def public(*args: Any, **kwargs: Any) -> Any:
        return _compiled(public, getattr(kwargs.get("body"), "__code__", None))(*args, **kwargs)

    public.__module__ = "einloom.linalg"
    creates(public)(row)
    return public


@lru_cache(maxsize=1024)
def _compiled(public: Function, body: object) -> Jitted:
    """One for each body, so that unrelated calls don't make each other's sizes symbolic."""
    return jit(public, strict=True)


@_operation
def generic(*, ins: Any = (), outs: Any, maps: Any, iterators: Any, body: Function) -> Any:
    """Runs `body` at each point of one loop for each of `iterators`, and gives the new `outs`.

    Each of `maps` takes the loop variables, and gives the indices of one of `ins` and then `outs`.
    `body` takes those elements, and gives the outputs' new ones.
    """
    if not isinstance(iterators, list | tuple) or {*iterators} - {"parallel", "reduction"}:
        wanted = 'a list of "parallel" and "reduction"'
        raise current().error(f"generic: iterators must be {wanted}, not {iterators!r}")
    indexing = bodies.index_maps("generic", maps)
    return _apply("generic", _values(ins), _values(outs), indexing, len(iterators), body)


@_operation
def reduce(*, ins: Any, outs: Any, dimensions: Any, body: Function) -> Any:
    """Folds inputs of one shape along `dimensions`, into outputs that lack those dimensions.

    `body` takes an element of each input and then of each output, and gives the outputs' new ones.
    """
    inputs, outputs = _values(ins), _values(outs)
    if not inputs:
        raise current().error("reduce needs an input")
    kept = space.without(as_axes(_integers("dimensions", dimensions), inputs[0].rank))
    maps = [space.identity] * len(inputs) + [kept] * len(outputs)
    return _apply("reduce", inputs, outputs, maps, inputs[0].rank, body)


@_operation
def map(*, ins: Any = (), outs: Any, body: Function) -> Any:
    """`body` of the inputs' elements, in the shape and dtype of `outs`."""
    inputs, out = _values(ins), _only_output("map", outs)
    maps = [space.identity] * (len(inputs) + 1)
    return _apply("map", inputs, [out], maps, out.rank, body, arguments=len(inputs))


@_operation
def index(dimension: int) -> Array:
    """Inside a body, the variable of the loop with this number."""
    return bodies.loop_variable(*_integers("a loop's number", [dimension]))


@_operation
def broadcast(*operands: Any, ins: Any = (), outs: Any, dimensions: Any) -> Array:
    """The input, repeated along these `dimensions` of the output."""
    out = _only_output("broadcast", outs)
    source = space.without(as_axes(_integers("dimensions", dimensions), out.rank))
    return _copy("broadcast", _values(ins, *operands), out, source)


@_operation
def transpose(*operands: Any, ins: Any = (), outs: Any, permutation: Any) -> Array:
    """Dimension `d` of the output is dimension `permutation[d]` of the input."""
    out = _only_output("transpose", outs)
    order = as_axes(_integers("permutation", permutation), out.rank)
    source = space.picking(sorted(range(len(order)), key=order.__getitem__))
    return _copy("transpose", _values(ins, *operands), out, source)


@_operation
def contract(*operands: Any, ins: Any = (), outs: Any, maps: Any) -> Array:
    """Adds the product of two inputs to the output, where `maps` index the three."""
    indexing = bodies.index_maps("contract", maps), bodies.loop_count("contract", maps)
    return _named("contract", _listed(ins, *operands), outs, indexing=indexing)


def named_operation(name: str) -> Function:
    """The public function for a row of the table of named ops."""

    def plain(*operands: Any, ins: Any = (), outs: Any) -> Array:
        return _named(name, _listed(ins, *operands), outs)

    def sliding(
        *operands: Any, ins: Any = (), outs: Any, strides: Any = 1, dilations: Any = 1
    ) -> Array:
        steps = {
            what: _integers(what, given)
            * (len(NAMED[name].windows) if isinstance(given, Integral) else 1)
            for what, given in (("strides", strides), ("dilations", dilations))
        }
        return _named(name, _listed(ins, *operands), outs, **steps)

    row: Function = sliding if NAMED[name].windows else plain
    row.__name__ = row.__qualname__ = name
    row.__doc__ = f"MLIR's linalg.{name}, which gives the new value of its one output."
    return _operation(row)


def _integers(what: str, given: Any) -> tuple[int, ...]:
    try:
        return tuple(operator.index(each) for each in as_sequence(given))
    except TypeError:
        raise current().error(f"{what} must be given in integers, not as {given!r}") from None


def _named(name: str, ins: Sequence[Any], outs: Any, **attributes: Any) -> Array:
    out = _only_output(name, outs)
    inputs = [converted(each, out.dtype) if is_number(each) else as_value(each) for each in ins]
    return Array.of(named(current(), name, inputs, out, **attributes))


def _copy(name: str, ins: Sequence[Value], out: Value, source: IndexMap) -> Array:
    if len(ins) != 1:
        raise current().error(f"{name} takes 1 input, not {len(ins)}")
    op = Structured(current(), name, ins, [out], [source, space.identity], out.rank)
    return Array.of(*op.finish([ir.cast(op.elements[0], out.dtype)]))


def _apply(
    name: str,
    ins: Sequence[Value],
    outs: Sequence[Value],
    maps: Sequence[IndexMap],
    loops: int,
    body: Function,
    arguments: int | None = None,
) -> Any:
    if not outs:
        raise current().error(f"{name} needs an output")
    op = Structured(current(), name, ins, outs, maps, loops)
    values = bodies.evaluate(name, body, op.point, op.elements[:arguments], outs)
    results = tuple(Array.of(result) for result in op.finish(values))
    return results[0] if len(results) == 1 else results


def _listed(operands: Any, *first: Any) -> list[Any]:
    return [*first, *bodies.several(operands)]


def _values(operands: Any, *first: Any) -> list[Value]:
    return [as_value(operand) for operand in _listed(operands, *first)]


def _only_output(name: str, outs: Any) -> Value:
    outputs = _values(outs)
    if len(outputs) != 1:
        raise current().error(f"{name} takes 1 output, not {len(outputs)}")
    return outputs[0]
