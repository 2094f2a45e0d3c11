"""One compiled specialisation of a function, and the generated Python that calls it."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from types import BuiltinFunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from einloom import ir, storage
from einloom.calling.overlap import arrays_of, overlapping
from einloom.frontends.numpy import float_errors
from einloom.frontends.numpy.bailouts import undoing
from einloom.frontends.numpy.parameters import changes_meaning, is_regular, regular_copy
from einloom.frontends.numpy.program import TracedFunction
from einloom.ir.errors import Bailout, Outgrown, Raised
from einloom.ops import capacity

Miss = Callable[[tuple[Any, ...], dict[str, Any], Any, Exception | None], Any]

# The whole of a call's path through Python. The native entry checks dtypes, shapes and strides.
_ENTRY = """
def make(call, miss):
    def entry({parameters}*extra, {keywords}**kwargs):
        try:
            fits = {guards}
            {fetches}
        except Exception:
            fits = False
        if fits:
            try:
                r0 = call({params})
            except FAILURES as error:
                fits = error
            else:
                if r0 is not NotImplemented:
                    {unpack}
                    return {returned}
        failure = fits if isinstance(fits, Exception) else None
        if miss is None:
            return NotImplemented if failure is None else Failed(failure)
        args = ({arguments}*extra,)
        if args and args[-1] is ABSENT:
            args = tuple(arg for arg in args if arg is not ABSENT)
        return miss(args, kwargs, {out}, failure)
    return entry
"""
_ONE_RESULT = re.compile(r"\(v0 := (r0|\w+\(r0\))\)")  # as it is, or as PyTorch's
_TYPE_GUARD = re.compile(r"type\(a(\d+)\) is (c[0-9a-f]+)")
_NAME_GUARD = re.compile(r"(c[0-9a-f]+)\['(\w+)'\] is (c[0-9a-f]+)")
_ABSENT = object()  # named parameters are cheaper than `*args`, and this default fails every check


class Failed(NamedTuple):
    """What `probe` gives for a call that fits, but that Python has to run."""

    error: Exception


class Variant:
    """`entry` serves the calls that fit exactly. `probe` also copies awkward arguments.

    With `has_python`, a call that NumPy would treat in a way of its own is left to NumPy.
    """

    def __init__(
        self,
        program: TracedFunction,
        miss: Miss,
        has_out: bool,
        has_python: bool,
        undoes_errors: bool,
    ) -> None:
        self._program, self._has_python = program, has_python
        results = program.func.results
        alone = len(results) == 1 and _ONE_RESULT.fullmatch(program.returned) is not None
        self.writes_out = has_out and alone and not results[0].is_sparse and results[0].rank > 0

        def compiled(func: ir.Func) -> Callable[..., Any]:
            call = _remedying(_compiled(replace(program, func=func)), program)
            is_hosted = isinstance(func, ir.HostedFunc) and program.conflicts
            return _refusing_overlap(call, [*program.conflicts]) if is_hosted else call

        self._call = undoing(compiled, program, undoes_errors, has_python=not program.has_tensors)
        namespace = {**program.constants, "ABSENT": _ABSENT, "Failed": Failed, "__name__": __name__}
        namespace["FAILURES"] = failures = Exception if undoes_errors else Bailout
        namespace |= {"settings": float_errors.settings, "are_quiet": float_errors.are_quiet}
        namespace["QUIET"] = float_errors.latest_quiet
        exec(compile(self._source(has_out), "<jit entry>", "exec"), namespace)
        make: Any = namespace["make"]
        self.entry = make(self._call, miss)
        self.exact_probe = make(self._call, None)
        self.probe = make(self._call_through_copies, None)
        self._fetch = make(_fetched, None)
        self.shortcut = self._shortcut(failures)

    def _shortcut(self, failures: type[Exception]) -> Callable[..., Any] | None:
        """`entry` in native code, if that has only to test identities and pass the arguments on.

        After a failure, `entry` repeats the call. So the kernel must change nothing.
        """
        from einloom.backends.cpu.runtime import native

        program, variable = self._program, float_errors.variable
        is_plain = [*program.sources] == [f"a{place}" for place in range(program.positional)]
        is_plain &= program.returned == "(v0 := r0)" and len(program.func.results) == 1
        is_pure = isinstance(self._call, BuiltinFunctionType) and not program.conflicts
        if not (is_plain and is_pure and variable) or program.bailouts:
            return None
        identities: list[native.Identity] = []
        for guard in program.guards:
            typed, named = _TYPE_GUARD.fullmatch(guard), _NAME_GUARD.fullmatch(guard)
            if typed:
                identities.append((None, int(typed[1]), program.constants[typed[2]]))
            elif named and type(names := program.constants[named[1]]) is dict:
                identities.append((names, sys.intern(named[2]), program.constants[named[3]]))
            elif guard != "not kwargs":
                return None
        setting, count = (variable, float_errors.latest_quiet), program.positional
        return native.shortcut(self._call, self.entry, failures, setting, count, identities)

    def inputs(self, *args: object) -> list[tuple[str, object]] | None:
        """Each array and number that a call would read, and where from. None if a guard fails."""
        program, found = self._program, self._fetch(*args)
        if type(found) is not Failed:
            return None
        sources = (program.lenders.get(source, source) for source in program.sources)
        return list(zip(sources, found.error.args, strict=False))

    def _source(self, has_out: bool) -> str:
        program = self._program
        fetched = {s: f"p{n}" for n, s in enumerate(program.sources) if not s.isidentifier()}
        params = [fetched.get(source, source) for source in program.sources]
        names = "".join(f"r{number}, " for number in range(len(program.func.results)))
        refuses_out = ["out is None"] if has_out and not self.writes_out else []
        quiet = ["(settings() is QUIET[0] or are_quiet())"] if self._has_python else []
        arguments = [f"a{place}" for place in range(program.positional)]
        fetches = "; ".join(f"{name} = {source}" for source, name in fetched.items())
        return _ENTRY.format(
            parameters="".join(f"{name}=ABSENT, " for name in arguments) + "/, " * bool(arguments),
            arguments="".join(f"{name}, " for name in arguments),
            keywords="out=None, " if has_out else "",
            guards=" and ".join(["not extra", *quiet, *program.guards, *refuses_out]),
            fetches=fetches and f"if fits: {fetches}",
            params=", ".join(params + ["out"] * self.writes_out),
            unpack=f"{names}= r0" if len(program.func.results) > 1 else "",
            returned=self._returned(),
            out="out" if has_out else "None",
        )

    def _returned(self) -> str:
        returned = self._program.returned
        if not self.writes_out:
            return returned
        return "r0" if returned == "(v0 := r0)" else f"{returned} if out is None else r0"

    def _call_through_copies(self, *given: Any) -> Any:
        """An `out` that the kernel can't write is left to the caller, who gets a new array."""
        result = self._call(*given)
        if result is not NotImplemented:
            return result
        params = given[: len(self._program.sources)]
        awkward = {
            n for n, param in enumerate(params) if self._is_dense(param) and not is_regular(param)
        }
        written = self._program.conflicts
        if any(self._is_dense(params[n]) and not params[n].flags.writeable for n in written):
            return NotImplemented
        awkward |= self._overlapping(params)
        if not awkward and len(params) == len(given):
            return NotImplemented
        staged = [self._copy(n, p) if n in awkward else p for n, p in enumerate(params)]
        result = self._call(*staged)
        if result is not NotImplemented:
            for number in awkward & written.keys():
                arrays_of(params[number])[-1][...] = arrays_of(staged[number])[-1]
        return result

    def _copy(self, number: int, param: Any) -> Any:
        """A copy in the layout that the kernel expects."""
        if storage.is_sparse(param):
            return param.copy() if hasattr(param, "copy") else storage.canonical(param)
        if not is_regular(param):
            return regular_copy(param)
        from einloom.calling.binding import strided_array

        copy = strided_array(param.shape, param.strides, param.dtype)
        copy[...] = param
        return copy

    def _overlapping(self, params: tuple[Any, ...]) -> set[int]:
        """The written parameters that overlap others, provided that copies give NumPy's answer."""
        found = set()
        for written, conflicts in self._program.conflicts.items():
            if not overlapping(params, written, exactly=False):
                continue
            others = overlapping(params, written)
            if self._has_python and any(_may_cross(params[written], params[n]) for n in others):
                raise Raised("NumPy may read elements that it has already overwritten")
            if clashes := conflicts.intersection(others):
                names = [self._program.func.params[n].name for n in (written, min(clashes))]
                raise (Raised if self._has_python else ir.ArgumentError)(
                    f"{names[0]} is changed in place, and overlaps {names[1]}, which is used "
                    "afterwards; pass a copy of one of them"
                )
            found.add(written)
        return found

    def _is_dense(self, param: object) -> bool:
        return isinstance(param, np.ndarray) and not changes_meaning(param, not self._has_python)


def _may_cross(a: object, b: object) -> bool:
    """See `overlaps`."""
    are_vectors = getattr(a, "ndim", 0) == getattr(b, "ndim", 0) == 1
    return are_vectors and getattr(a, "strides", None) != getattr(b, "strides", None)


def _fetched(*params: object) -> NoReturn:
    raise _Fetched(*params)


class _Fetched(Bailout):
    def __init__(self, *params: object) -> None:
        super().__init__("")
        self.args = params


def _remedying(call: Callable[..., Any], program: TracedFunction) -> Callable[..., Any]:
    """A call whose list has outgrown its memory leaves more for the next."""

    def call_or_grow(*params: Any) -> Any:
        try:
            return call(*params)
        except Outgrown as error:
            program.remedies[error.message]()
            raise

    return call_or_grow if program.remedies else call


def _refusing_overlap(call: Callable[..., Any], written: list[int]) -> Callable[..., Any]:
    """As one kernel's entry would. Each of several kernels sees only its own arguments."""

    def call_if_apart(*params: Any) -> Any:
        if any(overlapping(params, place, exactly=False) for place in written):
            return NotImplemented
        return call(*params)

    return call_if_apart


def _compiled(program: TracedFunction) -> Callable[..., Any]:
    """The call. A sparse result that outgrows its positions is made again with wider ones."""
    from einloom.driver import compile_function

    call: Callable[..., Any] = compile_function(program.func).call
    wide = capacity.with_wide_positions(program.func, program.fixed_widths)
    if wide is None:
        return call

    def call_or_widen(*params: Any) -> Any:
        try:
            return call(*params)
        except ir.LimitError as error:
            if isinstance(error, MemoryError | Bailout):
                raise
            return compile_function(wide).call(*params)

    return call_or_widen
