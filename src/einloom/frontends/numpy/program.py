"""Traces a function for one kind of call."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

from einloom import ir, storage
from einloom.frontends.numpy import guesses, lone_calls, ops  # noqa: F401  (`ops` fills the table)
from einloom.frontends.numpy.capture import Capture
from einloom.frontends.numpy.formulas import is_formula
from einloom.frontends.numpy.results import FormatSpec, Results, in_format
from einloom.frontends.numpy.trace import ACTIVE, History, Source, Tracer
from einloom.ir import scopes
from einloom.ir.errors import Bailout, Refused
from einloom.ir.measuring import check_limits
from einloom.ir.records import record
from einloom.storage.foreign import about_to_write


@record
class TracedFunction:
    """A Func, and the Python that connects it to a call `f(*args, **kwargs)`."""

    func: ir.Func
    positional: int  # the arguments are then `a0`, `a1`...
    guards: tuple[str, ...]  # all are true of a call that the Func can serve
    sources: tuple[Source, ...]  # one for each parameter
    returned: Source  # in terms of the results `r0`, `r1`...
    constants: Mapping[str, object]
    # For each written parameter, those whose values the function would see change if they overlap.
    conflicts: Mapping[int, frozenset[int]]
    fixed_widths: frozenset[ir.Tensor]
    lenders: Mapping[Source, Source]  # the guards set each of these names to a borrowed array
    suits_call: bool  # its plan is a good one for the call that was traced
    failures: frozenset[ir.Failure]  # what its checks may raise
    has_tensors: bool  # it takes a SparseTensor, so Python can't repeat a call
    checks_first: bool  # its indices were checked after writes, and now are before them
    has_control: bool  # a loop or a branch
    remedies: Mapping[str, Callable[[], None]]  # for each message of `Outgrown`
    examples: Mapping[ir.Expr, ir.Expr]  # the sizes and numbers of the call that was traced
    is_librarys: bool  # it is a single call, which NumPy or SciPy makes as fast
    swapped: int  # the elements of its arguments that are copied to another byte order

    @property
    def bailouts(self) -> set[type[Exception]]:
        return {each.error for each in self.failures if issubclass(each.error, Bailout)}


def trace_program(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History,
    format: FormatSpec,
    strict_fp: bool,
) -> TracedFunction:
    arguments = {f"a{place}": arg for place, arg in enumerate(args)}
    new_trace = partial(Tracer, history, strict_fp, {**arguments, "kwargs": kwargs})

    def traced(*, captures: bool) -> TracedFunction:
        (trace := new_trace()).captures = captures
        return _traced(trace, function, args, kwargs, format)

    if is_formula(function, (*args, *kwargs.values())):
        with suppress(ir.TraceError):
            return traced(captures=False)
    try:
        return traced(captures=True)
    except ir.TraceError:
        if history.standalone:  # a module may also come from Python's own run, with loops unrolled
            with suppress(ir.TraceError):
                return traced(captures=False)
        raise


def _traced(
    trace: Tracer,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    format: FormatSpec,
) -> TracedFunction:
    token = ACTIVE.set(trace)
    try:
        capture, results = Capture(trace), Results(trace, _definition(function))
        trace.callee = capture.callee
        trace.guard(
            f"kwargs.keys() == {{{', '.join(map(repr, kwargs))}}}" if kwargs else "not kwargs"
        )
        positional = [
            capture.translate(arg, f"a{place}", argument_name(function, place), argument=True)
            for place, arg in enumerate(args)
        ]
        keywords = {
            name: capture.translate(arg, f"kwargs[{name!r}]", name, argument=True)
            for name, arg in kwargs.items()
        }
        returned = capture.fixed(function)(*positional, **keywords)
        capture.check_unchanged(_definition(function))
        # Any other function may take another path in the next call.
        is_straight = not trace.captures or is_formula(function, (*args, *kwargs.values()), "len")
        is_librarys = is_straight and format is None and lone_calls.is_librarys(trace)
        text = results.whole(in_format(trace, returned, format))
        _end(trace)
        has_control = any(isinstance(stmt, ir.Control) for stmt in trace.stmts)
        checks_first = trace.indexes_after_writing and not has_control
        _place_checks(trace, results.tensors, checks_first)
        func = _function(trace, function, tuple(results.tensors))
    finally:
        ACTIVE.reset(token)
    suits_call = _guard_plan(trace, func)
    for param, source in trace.params.items():
        if param in trace.written and source in trace.lent_by_torch:
            trace.guard(f"{trace.constant(about_to_write)}({trace.lenders[source]})")
    lends_tensors = any(type(trace.arguments[x]) is storage.SparseTensor for x in trace.lenders)
    return TracedFunction(
        func,
        len(args),
        tuple(trace.guards),
        tuple(trace.params.values()),
        text,
        trace.constants,
        _conflicts(trace),
        frozenset(tensor for tensor, named in trace.named_formats.items() if named.pos_bits),
        trace.lenders,
        suits_call,
        frozenset(trace.failures),
        storage.SparseTensor in trace.history.sparse_classes and not lends_tensors,
        checks_first,
        has_control,
        trace.remedies,
        trace.examples,
        is_librarys,
        trace.swapped,
    )


def _guard_plan(trace: Tracer, func: ir.Func) -> bool:
    """Keeps an order of sums from the calls that it is bad for. Tells whether it suits this one."""
    if not (trace.size_sources and guesses.order_matters(trace.earlier_ops)):
        return True
    suits = guesses.suitability(check_limits(func), list(trace.size_sources))
    trace.guard(f"{trace.constant(suits)}({', '.join(trace.size_sources.values())})")
    return suits(*map(trace.example, trace.size_sources))


def _end(trace: Tracer) -> None:
    updates = []
    for buffer in trace.buffers:
        if buffer.param is not None and buffer.param in trace.written:
            tensor = buffer.value.tensor
            if tensor is None or tensor in trace.params:
                tensor = trace.materialise(buffer.value)
            updates.append((buffer.param, tensor))
    trace.end_run(updates)


def _place_checks(trace: Tracer, results: list[ir.Tensor], checks_first: bool) -> None:
    """NumPy checks what nothing reads, too."""
    errors = {each.error for each in trace.failures}
    in_formulas = (ir.BoundsError, ir.ArgumentError, Refused)
    if not any(issubclass(error, in_formulas) for error in errors):
        return
    from einloom.ops import checking

    body = checking.with_unread_checks(tuple(trace.stmts), results)
    trace.stmts[:] = checking.with_checks_first(body) if checks_first else body


def _function(trace: Tracer, function: object, results: tuple[ir.Tensor, ...]) -> ir.Func:
    name = getattr(function, "__name__", "")
    body = scopes.simplest(trace.statements(results))
    if trace.diagonals:
        from einloom.frontends.numpy.by_diagonals import forget_unused_copies

        forget_unused_copies(trace, body)
    func = ir.Func(
        name if name.isidentifier() else "main",
        tuple(trace.params),
        results,
        body,
        strict_fp=trace.strict_fp,
        requires=tuple(trace.requires),
        location=_definition(function),
    )
    if isinstance(func.body, ir.Region):
        return func
    from einloom.plan import control, host_steps, scalar_nests

    if host_steps.is_one_kernel(
        func, allocates=trace.history.on_gpu or not trace.history.standalone
    ):
        return func
    hosted = host_steps.with_kernels(control.lower_control(func))
    return scalar_nests.schedulable(hosted, "proved")


def _conflicts(trace: Tracer) -> dict[int, frozenset[int]]:
    place = {param: number for number, param in enumerate(trace.params)}
    return {
        place[written]: frozenset(
            place[other.param]
            for other in trace.buffers
            if other.param in place
            and (other.param in trace.written or written in other.read_after)
        )
        for written in trace.written
    }


def argument_name(function: object, place: int) -> str:
    code = code_of(function)
    place += inspect.ismethod(function)
    return code.co_varnames[place] if code and place < code.co_argcount else f"arg{place}"


def _definition(function: object) -> ir.Location | None:
    code = code_of(function)
    return ir.Location(code.co_filename, code.co_firstlineno) if code else None


def code_of(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)
