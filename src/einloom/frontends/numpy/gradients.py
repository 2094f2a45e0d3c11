"""`grad`, `value_and_grad` and `vjp`. Outside a trace, each jits itself."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import update_wrapper
from typing import NoReturn

from einloom import ir
from einloom.autodiff import Tape
from einloom.frontends.numpy import lineage
from einloom.frontends.numpy.arrays import Array, as_weak, weak_class
from einloom.frontends.numpy.capture import Inlined
from einloom.frontends.numpy.jitted import jit
from einloom.frontends.numpy.libraries import original
from einloom.frontends.numpy.operands import as_array
from einloom.frontends.numpy.program import argument_name, code_of
from einloom.frontends.numpy.table import creates
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.trees import leaves, leaves_like, rebuilt
from einloom.ops.values import Value

Function = Callable[..., object]
Argnums = int | Sequence[int]
PullBack = Callable[[object], tuple[object, ...]]


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of a function that returns a real number, by the arguments at `argnums`."""
    return jit(_Derived(_traced_grad, f, argnums), strict=True)


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """As `grad`, but the function gives the value of `f` and then the gradient."""
    return jit(_Derived(_traced_value_and_grad, f, argnums), strict=True)


def vjp(f: Function, *args: object) -> tuple[object, PullBack]:
    """`f(*args)`, and a function from a cotangent of that to a tuple of the arguments' ones."""
    from einloom.frontends.numpy.recordings import Recording

    args = copy.deepcopy(args)
    recording = Recording(f, args, {}, range(len(leaves(args))))
    result = recording.take_result()

    def pull_back(cotangent: object) -> tuple[object, ...]:
        return rebuilt(args, iter(recording.pull_back(leaves_like(result, cotangent))))

    return result, pull_back


class _Derived(Inlined):
    """What `jit` compiles for a gradient. It has no meaning in Python."""

    def __init__(
        self, rule: Callable[[Function, Argnums], Function], f: Function, argnums: Argnums
    ) -> None:
        if not callable(f):
            raise ir.ArgumentError(f"a gradient is taken of a function, not a {type(f).__name__}")
        update_wrapper(self, f, updated=())
        self._rule, self._f, self._argnums = rule, original(f), copy.copy(argnums)

    def inlined(self, translate: Callable[[Function], Function]) -> Function:
        return self._rule(translate(self._f), self._argnums)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        bailed_out(self._f, args, kwargs)


def bailed_out(f: Function, args: Sequence[object], kwargs: dict[str, object]) -> NoReturn:
    """For a call that only Python can finish. The function's own exception comes first."""
    f(*copy.deepcopy(args), **copy.deepcopy(kwargs))
    code = code_of(f)
    raise ir.TraceError(
        "this call goes where compiled code can't follow, so it has no gradient",
        code and ir.Location(code.co_filename, code.co_firstlineno),
    )


class Differentiated:
    """One traced call of a function, which is differentiated by some leaves of its arguments."""

    def __init__(
        self,
        f: Function,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        chosen: Sequence[int],
    ) -> None:
        trace = current()
        self._tape, items = Tape(trace), leaves((args, kwargs))
        names = [argument_name(f, n) for n, arg in enumerate(args) for _ in leaves(arg)]
        names += [name for name, arg in kwargs.items() for _ in leaves(arg)]
        self._models = [_real_array(items[place], names[place]) for place in chosen]
        for place, model in zip(chosen, self._models, strict=True):
            watched = _like(self._tape.watch(model.value), model)
            lineage.after("copy", [model], {}, watched)
            items[place] = as_weak(watched) if weak_class(items[place]) else watched
        args, kwargs = rebuilt((args, kwargs), iter(items))
        before = {x.buffer: x.buffer.value for x in items if type(x) is Array}
        # The outermost function would put off its errors until it runs, and give no result.
        trace.calls.append(Differentiated.__init__.__code__)
        try:
            with self._tape.recording():
                self.result = trace.callee(f)(*args, **kwargs)
                self._values = [_value(each) for each in leaves(self.result)]
        finally:
            trace.calls.pop()
        self.changes_arguments = any(held.value is not value for held, value in before.items())

    def pull_back(self, cotangents: Sequence[object]) -> list[Array]:
        """Takes one for each leaf of the result, or None, and gives one for each chosen leaf."""
        trace, pairs = current(), []
        for value, cotangent in zip(self._values, cotangents, strict=True):
            if cotangent is None or value is None or not value.dtype.is_inexact:
                continue
            given = as_array(cotangent).value
            if "complex" in (value.dtype.kind, given.dtype.kind):
                raise trace.error("a complex result has no gradient; return its parts")
            if given.rank != value.rank or not all(map(trace.same_size, given.shape, value.shape)):
                shapes = trace.shape_text(value.shape), trace.shape_text(given.shape)
                raise trace.error(
                    "a result of shape {} has a cotangent of shape {}".format(*shapes)
                )
            pairs.append((value, replace(given, shape=value.shape)))
        return list(map(_like, self._tape.pull_back(pairs), self._models))


def _value(result: object) -> Value | None:
    return None if result is None or isinstance(result, str) else as_array(result).value


def _like(value: Value, model: Array) -> Array:
    return Array.of(value).in_class(model.kind, model.legacy)


def _real_array(x: object, name: str) -> Array:
    array = as_array(x)
    if array.value.dtype.kind != "float":
        raise current().error(
            f"{name} holds {array.dtype}, and only real floating-point numbers have gradients"
        )
    return array


def _places(argnums: Argnums, count: int) -> list[int]:
    given = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(isinstance(place, int) and -count <= place < count for place in given):
        raise current().error(f"argnums is {argnums!r}, and there are {count} positional arguments")
    return [int(place) % count for place in given]


@creates(value_and_grad)
def _traced_value_and_grad(
    f: Function, argnums: Argnums = 0
) -> Callable[..., tuple[object, object]]:
    def both(*args: object, **kwargs: object) -> tuple[object, object]:
        places = _places(argnums, len(args))
        owners = [place for place, arg in enumerate(args) for _ in leaves(arg)]
        chosen = [n for n, x in enumerate(leaves(args)) if owners[n] in places and x is not None]
        call = Differentiated(f, args, kwargs, chosen)
        _check_scalar(call.result)
        given = dict(zip(chosen, call.pull_back([1.0]), strict=True))
        found = (given.get(number) for number, owner in enumerate(owners) if owner in places)
        each = {place: rebuilt(args[place], found) for place in sorted({*places})}
        gradients = tuple(each[place] for place in places)
        return call.result, gradients if isinstance(argnums, Sequence) else gradients[0]

    return both


def _check_scalar(result: object) -> None:
    trace = current()
    value = _value(result) if [*map(id, leaves(result))] == [id(result)] else None
    if value is None or value.shape or value.dtype.kind != "float":
        what = f"a {result.__class__.__name__}"
        if value is not None:
            what = f"{value.dtype} of shape {trace.shape_text(value.shape)}"
        raise trace.error(
            f"a gradient is of one real number, and the function returns {what}\n"
            "  sum it, or use einloom.vjp"
        )


@creates(grad)
def _traced_grad(f: Function, argnums: Argnums = 0) -> Function:
    both = _traced_value_and_grad(f, argnums)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]


@creates(vjp)
def _traced_vjp(f: Function, *args: object) -> tuple[object, PullBack]:
    call = Differentiated(f, args, {}, range(len(leaves(args))))

    def pull_back(given: object) -> tuple[object, ...]:
        return rebuilt(args, iter(call.pull_back(leaves_like(call.result, given))))

    return call.result, pull_back
