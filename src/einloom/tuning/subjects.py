"""What is tuned: a program from any door, together with its arguments."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from einloom import driver, ir, storage
from einloom.calling.binding import bind
from einloom.calling.signature import Signature
from einloom.frontends.numpy import einsum, jit
from einloom.frontends.numpy.any_size import Shapes, fit, free_shapes
from einloom.frontends.numpy.jitted import Jitted
from einloom.frontends.numpy.program import TracedFunction, argument_name
from einloom.frontends.numpy.trace import History
from einloom.ir import limits
from einloom.ir.module import TRACES
from einloom.plan import has_nested
from einloom.storage.scipy_arrays import format_name, is_legacy_class
from einloom.tuning import reformatting
from einloom.tuning.conversion import Converting, Path, map_items, sparse_items, with_item
from einloom.tuning.format_choices import Formats, is_padded
from einloom.tuning.trials import Trial

Traces = Sequence[Any]  # as JSON


class SparseOperand(NamedTuple):
    """A sparse argument."""

    value: Any
    place: int  # among the function's parameters
    path: Path  # among the caller's arguments

    @property
    def format(self) -> ir.Format:
        return storage.view(self.value).format


def identity(func: ir.Func) -> str:
    """Equal for equal programs, whatever their name and wherever they were written."""
    return hashlib.sha256(str(replace(func, name="main")).encode()).hexdigest()[:16]


class Subject:
    """A function of a module, whose parameters are the caller's arguments."""

    def __init__(self, func: ir.Func, values: Sequence[Any], paths: dict[int, Path]) -> None:
        self.func, self.values = func, tuple(values)  # one for each of its arguments
        self.others: list[tuple[Any, ...]] = []  # those of more calls, which a trial makes too
        self.is_for_any_size = False
        self.operands: dict[str, SparseOperand] = {}
        for place, path in paths.items():
            name = func.params[place].name
            name = f"{name}_{place}" if name in self.operands else name
            self.operands[name] = SparseOperand(values[place], place, path)

    def add_call(self, args: tuple[Any, ...]) -> None:
        if len(args) != len(self.values):
            raise ir.ArgumentError(f"it has {len(args)} arguments, not {len(self.values)}")
        bind(Signature(self.func), (*args, *self.func.constants))
        self.others.append(args)

    @property
    def formats(self) -> Formats:
        return {name: operand.format for name, operand in self.operands.items()}

    def changed(self, formats: Formats) -> Formats:
        return {name: f for name, f in formats.items() if f != self.operands[name].format}

    @cached_property
    def depends_on_class(self) -> bool:
        """Whether the source means something else once SciPy's operands are SparseTensors."""
        return False

    @cached_property
    def _on_tensors(self) -> ir.Func | None:
        return self.func

    def sees_stored_zeros(self, name: str) -> bool:
        func = self._on_tensors or self.func
        param = func.params[self.operands[name].place]
        assert isinstance(param, ir.Tensor)
        return reformatting.sees_stored_zeros(func, param)

    def why_fixed(self, name: str) -> str | None:
        """Why the operand has to keep its format, if it has to."""
        param = self.parameter(name)
        if param in Signature(self.func).written:
            return "the program writes to it"
        assert param.format is not None
        if is_padded(param.format) or reformatting.follows_levels(self.func, param):
            return "the program's loops are written for that one"
        return None

    def parameter(self, name: str) -> ir.Tensor:
        param = self.func.params[self.operands[name].place]
        assert isinstance(param, ir.Tensor)
        return param

    def func_for(self, converted: dict[str, storage.SparseTensor]) -> ir.Func:
        """The function that takes these in place of the operands that were given."""
        func = self.func
        for name, tensor in converted.items():
            func = reformatting.with_format(func, self.parameter(name), tensor.format)
        return func

    def callable(self, func: ir.Func, formats: Formats, traces: Traces | None) -> Any:
        """Called like the source. `func` is the one for these formats."""
        function = self._function(func, traces)
        changed = {self.operands[name].path: f for name, f in self.changed(formats).items()}
        if not changed:
            return function
        source = self._function(self.func, None)
        return converting(function, changed, source, self.func, self.depends_on_class)

    def _function(self, func: ir.Func, traces: Traces | None) -> Callable[..., Any]:
        return driver.build(func.tuned_by(traces))[func.name]

    def spelling(self, name: str) -> str:
        """How the caller would write an operand."""
        first, *keys = self.operands[name].path
        return self._argument_names()[first] + "".join(f"[{key!r}]" for key in keys)

    def _argument_names(self) -> list[str]:
        return [param.name for param in self.func.arguments]

    def paste(self, func: ir.Func, trial: Trial) -> str:
        """Python that builds `func` as the trial did."""
        changed = self.changed(trial.formats)
        notes = [f"# with {name} declared as {format}" for name, format in changed.items()]
        return "\n".join([*notes, _building(f"module[{func.name!r}]", func, trial)])


def _building(source: str, func: ir.Func, trial: Trial) -> str:
    has_parts = has_nested(func) or func.constants or driver.pipeline.may_be_a_model(func)
    if len(trial.traces) == 1 and not has_parts:
        steps = trial.trace.replace(f", {func.name!r})", ")")  # it has only one function
        lines = [f"sch = el.Schedule({source})", steps, "tuned = el.build(sch)"]
        return "\n".join(filter(None, lines))
    # Its parts are scheduled one by one, which a single Schedule can't do.
    notes = [f"# {line}".rstrip() for line in trial.trace.splitlines()]
    traces = json.dumps(trial.traces, separators=(",", ":"))
    return "\n".join([*notes, f"tuned = el.build({source}.with_attr({TRACES!r}, {traces!r}))"])


def converting(
    tuned: Callable[..., Any],
    formats: Mapping[Path, ir.Format],
    source: Callable[..., Any],
    func: ir.Func,
    depends_on_class: bool,
) -> Converting:
    """`tuned`, for the callers of `source`, whose function is `func`."""
    results = [result.format for result in func.results if result.format]
    may_pad = reformatting.zeros_show_only_as_nan(func)
    convertible = [path for path, format in formats.items() if may_pad or not is_padded(format)]
    return Converting(tuned, formats, results, source, () if depends_on_class else convertible)


class _TracedSubject(Subject):
    """A Python function, which is traced again for each format."""

    def __init__(self, function: Jitted, args: tuple[Any, ...], any_size: bool) -> None:
        self._jitted, self._args = function, args
        self._shapes = free_shapes(function, args) if any_size else {}
        program = self._traced(args)
        found = {_source(path): path for path, _ in sparse_items(args)}
        paths = {n: found[source] for n, source in enumerate(program.sources) if source in found}
        super().__init__(program.func, _values(program, args), paths)

    def _traced(self, args: tuple[Any, ...]) -> TracedFunction:
        return self._jitted._program(args, {}, _history(self._shapes))

    def add_call(self, args: tuple[Any, ...]) -> None:
        fits = len(args) == len(self._args) and (not self._shapes or fit(self._shapes, args))
        if not fits or identity((program := self._traced(args)).func) != identity(self.func):
            advice = "" if self._shapes else "; for other sizes, tune for any size"
            raise ir.ArgumentError(f"its types, formats or shapes need another kernel{advice}")
        self.others.append(_values(program, args))

    @cached_property
    def _on_tensors(self) -> ir.Func | None:
        """The function for SparseTensors, unless it uses what only SciPy's arrays have."""
        twins = {name: storage.convert(x.value, x.format) for name, x in self.operands.items()}
        try:
            return self.func_for(twins) if twins else self.func
        except (ir.Error, AttributeError):
            return None

    @cached_property
    def depends_on_class(self) -> bool:
        classes: list[type] = [type(each.value) for each in self.operands.values()]
        if any(map(is_legacy_class, classes)) or self._on_tensors is None:
            return True
        return _operations(self._on_tensors) != _operations(self.func)

    def why_fixed(self, name: str) -> str | None:
        written = self.parameter(name) in Signature(self.func).written
        return "the program writes to it" if written else None

    def func_for(self, converted: dict[str, storage.SparseTensor]) -> ir.Func:
        args = self._args
        for name, tensor in converted.items():
            args = with_item(args, self.operands[name].path, tensor)
        return self._traced(args).func

    def _function(self, func: ir.Func, traces: Traces | None) -> Callable[..., Any]:
        if traces is None:
            return self._jitted
        return _Tuned(self._jitted, func.tuned_by(traces), self._shapes)

    def _argument_names(self) -> list[str]:
        return [argument_name(self._jitted.__wrapped__, n) for n in range(len(self._args))]

    def paste(self, func: ir.Func, trial: Trial) -> str:
        if self._shapes:  # no public call traces for any size
            notes = [f"# {line}".rstrip() for line in trial.trace.splitlines()]
            return "\n".join([*notes, "tuned = el.build(result.module)"])
        name, inner = func.name if func.name != "main" else "function", self._jitted.__wrapped__
        if isinstance(inner, partial) and inner.func is einsum:
            name = f"lambda *xs: el.einsum({inner.args[0]!r}, *xs)"
        options = {"format": self._jitted._format, "strict_fp": self._jitted._strict_fp}
        extras = "".join(f", {key}={x!r}" for key, x in options.items() if x)
        jitted = f"el.jit({name}{extras.replace('=Format', '=el.Format')})"
        return _building(
            f"{jitted}.trace({', '.join(self._argument_names())})['main']", func, trial
        )


def _history(shapes: Shapes, standalone: bool = False) -> History:
    """Only a function that compiles whole can be tuned, and for one call's sizes or for these."""
    return History(standalone=standalone, strict=True, is_tuned=True, free_shapes=shapes)


def _values(program: TracedFunction, args: tuple[Any, ...]) -> tuple[Any, ...]:
    names = {**program.constants, **{f"a{n}": arg for n, arg in enumerate(args)}, "kwargs": {}}
    names |= {own: storage.borrowed(eval(x, names)) for own, x in program.lenders.items()}
    return tuple(eval(source, names) for source in program.sources)


def _operations(func: ir.Func) -> str:
    """Its text, whether or not its operands have to be checked."""
    return str(func).replace(" @ unchecked", "")


def _source(path: Path) -> str:
    return f"a{path[0]}" + "".join(f"[{key!r}]" for key in path[1:])


class _OtherCall(Exception):
    """It is not of the kind that was tuned."""


class _Tuned(Jitted):
    """Has one variant, the tuned one. Calls of other kinds go to the function that it came from."""

    def __new__(cls, source: Jitted, *_: object) -> "_Tuned":
        return partial.__new__(cls, source)

    def __init__(self, source: Jitted, tuned: ir.Func, shapes: Shapes) -> None:
        super().__init__(source.__wrapped__, source._format, source._strict_fp, strict=True)
        self._source, self._tuned, self._shapes = source, tuned, shapes
        self._others: deque[object] = deque(maxlen=limits.VARIANTS.most)

    def _dispatch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, failure: Any = None
    ) -> Any:
        kind = tuple(map(_kind, (*args, *kwargs.values())))
        # The source reads a DIA array where it lies, and the tuned kernel would read a copy.
        has_diagonals = any(format_name(item) == "dia" for _, item in sparse_items(args))
        if kind not in self._others and not has_diagonals:
            try:
                return super()._dispatch(args, kwargs, out, failure)
            except _OtherCall:
                self._others.append(kind)  # so that it isn't traced each time
        return self._source._dispatch(args, kwargs, out)

    def _program(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], history: History
    ) -> TracedFunction:
        try:
            shapes = self._shapes if history is self._history and fit(self._shapes, args) else {}
            program = super()._program(args, kwargs, _history(shapes, history.standalone))
        except Exception:
            if history is self._history:
                raise _OtherCall from None
            raise
        if identity(program.func) == identity(self._tuned):
            # The traces are for the plan that was tuned, and other data could lead to another.
            own = dict(zip(program.func.results, self._tuned.results, strict=True))
            widths = frozenset(own.get(tensor, tensor) for tensor in program.fixed_widths)
            return replace(program, func=self._tuned, fixed_widths=widths)
        if history is self._history:
            raise _OtherCall
        return program

    def __reduce__(self) -> Any:
        return _Tuned, (self._source, self._tuned, self._shapes)


def _kind(arg: Any) -> object:
    if isinstance(arg, tuple | list | dict):
        return tuple(map(_kind, arg.values() if isinstance(arg, dict) else arg))
    if isinstance(arg, int | str):
        return arg
    parts = ("shape", "dtype", "strides", "format")
    return type(arg), *(str(getattr(arg, part, None)) for part in parts)


def subject_of(
    source: Any, args: tuple[Any, ...], any_size: bool = False, also: Iterable[Sequence[Any]] = ()
) -> Subject:
    """`also` has the arguments of more calls."""
    subject = _subject(source, map_items(storage.borrowed, args), any_size)
    subject.is_for_any_size = any_size
    if any_size:
        check_has_free_sizes(subject.func)
    for number, other in enumerate(also, 2):
        try:
            subject.add_call(map_items(storage.borrowed, tuple(other)))
        except ir.ArgumentError as error:
            raise ir.ArgumentError(
                f"call {number} doesn't fit the first: {error.message}"
            ) from None
    return subject


def check_has_free_sizes(func: ir.Func) -> None:
    shapes = [each.shape for each in func.arguments if isinstance(each, ir.Tensor)]
    if not any(size.variables for shape in shapes for size in shape):
        raise ir.ArgumentError(
            f"{func.name} fixes all its sizes, so it can't be for any size; "
            "in a file, declare them as `?` or as variables"
        )


def _subject(source: Any, args: tuple[Any, ...], any_size: bool) -> Subject:
    if isinstance(source, str):
        contraction = partial(einsum, source)
        contraction.__name__ = "einsum"  # type: ignore[attr-defined]
        source = contraction
    source = getattr(source, "mod", source)
    if not isinstance(source, ir.Module | ir.Func):
        if not callable(source) or isinstance(source, driver.Executable):
            raise ir.ArgumentError(
                "tune takes a function, an einsum string, a Module or one of its functions, "
                f"not {type(source).__name__}"
            )
        return _TracedSubject(source if type(source) is Jitted else jit(source), args, any_size)
    module = ir.as_module(source)
    if "main" not in module:
        raise ir.ArgumentError(f"there is no main; choose from {', '.join(module)} as module[name]")
    func = module["main"].tuned_by(None)
    if isinstance(func, ir.HostedFunc):
        raise ir.ArgumentError(f"{func.name} prints or reads files; tune a function that it calls")
    if not driver.pipeline.is_automatic(func, True):
        raise ir.ArgumentError(
            f"{func.name} is scheduled already; tune its source, and take your steps in `space`"
        )
    if len(args) != len(func.arguments):
        names = ", ".join(param.name for param in func.arguments)
        raise ir.ArgumentError(f"{func.name} takes ({names}), and has {len(args)} arguments")
    paths: dict[int, Path] = {
        n: (n,)
        for n, param in enumerate(func.arguments)
        if isinstance(param, ir.Tensor) and param.is_sparse and storage.is_sparse(args[n])
    }
    return Subject(func, args, paths)
