"""Functions, at either level, and the modules that name them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from einloom import hooks
from einloom.ir.errors import ArgumentError, Error, Failure, Location, ScheduleError
from einloom.ir.exprs import Expr, Prim, Tensor, Var
from einloom.ir.ops import Region
from einloom.ir.records import record
from einloom.ir.rewrite import subexprs
from einloom.ir.stack import roomy
from einloom.ir.stmts import Annotations, Body, Nested
from einloom.ir.walk import all_exprs, statements

if TYPE_CHECKING:
    from einloom.ir.interfaces import Interface

# Who wrote a function's loops. In a person's, an index may be out of range and a loop's kind may be
# wrong, until a pass has proved otherwise.
Origin = Literal["compiler", "proved", "unchecked"]

# The attribute under which text states a function's `traces`, as JSON.
TRACES = "einloom.traces"

_F = TypeVar("_F", bound="Func")


class _NoSuchFunction(ArgumentError, KeyError):
    pass


class _Printable:
    """What functions and modules share: their text in other languages."""

    @roomy
    def script(self) -> str:
        """As a TensorIR script, which parses back to an equal program.

        Structured ops are given as the loops that are planned for them.
        """
        return str(hooks.call("script_text", self))

    @roomy
    def mlir(self) -> str:
        """As MLIR: linalg on tensors for structured ops, and scf on memrefs for loops."""
        return str(hooks.call("module_text", as_module(self)))

    def show(self) -> None:
        """Prints the script, in colour in a terminal or a notebook."""
        hooks.call("show", self.script())

    def _repr_html_(self) -> str | None:
        try:
            return str(hooks.call("as_html", self.script()))
        except Error:  # it has steps in Python, so a notebook shows its repr
            return None


@record
class Fallback:
    """A C function as it was written, for the calls that overlap or break its twin's `requires`."""

    func: "Func"  # its arrays are flat, and every access is checked
    # On the twin's scalars and these arrays' lengths: the twin uses nothing past an array's end.
    in_bounds: Expr
    nested: frozenset[int] = frozenset()  # the positions of those declared as arrays of arrays
    # The positions of the pointers that it tests. In both forms, the first parameters after the
    # arguments say whether each is null. They are constants, False, unless a caller replaces them.
    nullable: tuple[int, ...] = ()
    # How the parameters that it declares give the arguments of both forms, if they aren't those.
    interface: "Interface | None" = None

    @cached_property
    def restricted(self) -> frozenset[int]:
        """The positions of the parameters that must not overlap another."""
        return frozenset(range(len(self.func.params))).difference(self.func.may_overlap)

    def null_flags(self, form: "Func") -> dict[Tensor | Var, Tensor | Var]:
        """Those parameters in either form, each with its pointer."""
        pointers = [form.params[position] for position in self.nullable]
        return dict(zip(form.params[len(form.arguments) :], pointers, strict=False))

    @cached_property
    def may_fuse(self) -> bool:
        """Whether its twin may fuse products. One that calls `fma` has chosen its own roundings."""
        nodes = subexprs(*all_exprs(self.func.loops))
        calls_fma = any(isinstance(node, Prim) and node.op == "fma" for node in nodes)
        return not (calls_fma or self.func.strict_fp)


@record
class Func(_Printable):
    """A function as a door or the planner makes it. Each later stage is a subclass.

    Each entry of a parameter's shape and strides is a constant, a Var or an index of Vars.

    A call binds each Var to the scalar parameter, size or stride where it first stands alone,
    and checks everything else, `requires` included. Results are new tensors, distinct from each
    other and from the parameters; one of rank 0 is returned as a scalar.
    """

    name: str
    params: tuple[Tensor | Var, ...]
    results: tuple[Tensor, ...]
    body: Region | Body
    strict_fp: bool = False
    requires: tuple[Expr, ...] = ()
    location: Location | None = field(default=None, compare=False)
    attributes: Annotations = ()
    origin: Origin = "compiler"
    # The arrays that stand for the last parameters. The code doesn't depend on what they hold.
    constants: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    # The places among those of the arrays that the module's functions may change between calls.
    state: tuple[int, ...] = ()
    # In a layer of a model, the tensors that change only with its weights. Packing them is free.
    fixed: tuple[Tensor, ...] = ()
    # With one, each tensor parameter is a pointer: any array with enough elements will do.
    fallback: Fallback | None = field(default=None, compare=False, repr=False)
    # The positions of the parameters that may share memory. The code heeds that; none is copied.
    may_overlap: tuple[int, ...] = ()
    # The positions of those whose integers have no sign, so that a call may give unsigned ones.
    signless: tuple[int, ...] = field(default=(), compare=False, repr=False)
    # For some of `requires`, what it means in the source's terms when they don't hold.
    reasons: tuple[tuple[Expr, Failure], ...] = field(default=(), compare=False, repr=False)
    # Tuned schedules, each as `Trace.as_json` gives it, that take the place of automatic ones.
    traces: tuple[Mapping[str, Any], ...] | None = field(default=None, hash=False, repr=False)

    @property
    def arguments(self) -> tuple[Tensor | Var, ...]:
        """The parameters that a caller gives."""
        return self.params[: len(self.params) - len(self.constants)]

    @property
    def kernels(self) -> list["Func"]:
        """The functions that become machine code."""
        return [self]

    @property
    def handwritten(self) -> bool:
        return self.origin != "compiler"

    @property
    def trusted(self) -> bool:
        return self.origin != "unchecked"

    def assembles(self, tensor: Tensor) -> bool:
        """Whether the tensor is a sparse one to which this function adds the entries."""
        return tensor.is_sparse and tensor.pattern is None and tensor not in self.params

    def at_stage(self, stage: type[_F], **changes: Any) -> _F:
        return stage(**{each.name: getattr(self, each.name) for each in fields(Func)} | changes)

    @property
    def noalias(self) -> bool:
        """Whether it is an error for a written argument to overlap another."""
        return bool(dict(self.attributes).get("tir.noalias"))

    @property
    def symbol(self) -> str:
        """A second name by which a module finds it."""
        return str(dict(self.attributes).get("global_symbol", self.name))

    @property
    def stated_attributes(self) -> dict[str, Any]:
        """As a script states them, and as `with_attr` takes them."""
        if self.traces is None:
            return dict(self.attributes)
        import json

        return dict(sorted([*self.attributes, (TRACES, json.dumps(self.traces))]))

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> "Func":
        """A copy with one more attribute, or with each of a dictionary."""
        added = {key: value} if isinstance(key, str) else dict(key)
        func = self.tuned_by(_read_traces(added.pop(TRACES))) if TRACES in added else self
        return replace(func, attributes=tuple(sorted((dict(self.attributes) | added).items())))

    def tuned_by(self, traces: Iterable[Mapping[str, Any]] | None) -> "Func":
        return replace(self, traces=None if traces is None else tuple(traces))

    @property
    def loops(self) -> Body:
        assert not isinstance(self.body, Region), "this function has not been planned yet"
        return self.body

    @roomy
    def __str__(self) -> str:
        from einloom.ir.printing import func_text

        return func_text(self)


def _read_traces(text: str) -> list[Mapping[str, Any]]:
    import json

    try:
        return list(json.loads(text))
    except (TypeError, ValueError) as error:
        raise ScheduleError(f"the attribute {TRACES} is damaged: {error}") from None


@record
class HostedFunc(Func):
    """Python runs its body, which only passes values between Host steps and Nested kernels."""

    @property
    def kernels(self) -> list[Func]:
        return [stmt.func for stmt in statements(self.loops) if isinstance(stmt, Nested)]


@record
class MatchedFunc(Func):
    """Loops whose schedule `match` began. The nests that it didn't take are left to the recipes."""


@record
class ScheduledFunc(Func):
    """Loops and blocks that come from a Schedule, and so compile as they stand."""


@record
class FlatFunc(Func):
    """Plain loops over dense, real arrays: what code generation takes."""


class Module(Mapping[str, Func], _Printable):
    """Named functions. One is also found by its `global_symbol`, and the only one as "main"."""

    def __init__(
        self, functions: Mapping[str, Func], skipped: Mapping[str, Error] | None = None
    ) -> None:
        self.skipped = dict(skipped or {})  # a file's other functions, and why each can't be read
        self._functions: dict[str, Func] = {}
        for name, func in dict(functions).items():
            if not isinstance(func, Func):
                raise ArgumentError(f"{name} must be a function, not a {type(func).__name__}")
            self._functions[name] = func if func.name == name else replace(func, name=name)

    def __getitem__(self, name: str) -> Func:
        if name in self._functions:
            return self._functions[name]
        for func in self._functions.values():
            if name == func.symbol or (name == "main" and len(self) == 1):
                return func
        if name in self.skipped and name != "main":
            raise self.skipped[name].with_traceback(None)
        raise _NoSuchFunction(f"there is no function {name!r}, only {', '.join(map(repr, self))}")

    def __contains__(self, name: object) -> bool:
        return (name == "main" or name not in self.skipped) and super().__contains__(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.values()))


def as_module(source: object) -> Module:
    if isinstance(source, Func):
        return Module({source.name: source})
    if not isinstance(source, Module):
        raise ArgumentError(
            f"expected a Module or one of its functions, not {type(source).__name__}; "
            "a jitted function gives one through f.lower(*args)"
        )
    return source
