"""A run of pieces as a function of its own, which a driver calls in their place."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from einloom import ir
from einloom.calling.overlap import overlapping
from einloom.frontends.numpy import float_errors
from einloom.frontends.numpy.lineage import STORAGE
from einloom.frontends.numpy.mistakes import finding
from einloom.frontends.numpy.program import TracedFunction
from einloom.frontends.numpy.source import Definition, compiled
from einloom.frontends.numpy.specialised import Specialised
from einloom.frontends.numpy.splitting import gains
from einloom.frontends.numpy.splitting.hoisting import joined
from einloom.frontends.numpy.splitting.kinds import kind_of_call
from einloom.frontends.numpy.splitting.pieces import Piece, outputs_of
from einloom.frontends.numpy.splitting.syntax import changed, template
from einloom.frontends.numpy.trace import History
from einloom.ir.errors import Bailout, Raised

if TYPE_CHECKING:
    from einloom.frontends.numpy.splitting.plans import SplitPlan

_MOST_TRACES = 8
_MOST_MISSES = 16  # in a row


class CompiledRegion(Specialised):
    """Gives the values of `outputs`, or NotImplemented, having done nothing, if Python must run.

    If its last piece is a `return`, it gives the function's result instead.
    """

    def __new__(
        cls, plan: SplitPlan, pieces: Sequence[Piece], bound: Mapping[str, object]
    ) -> CompiledRegion:
        return partial.__new__(cls, cls)

    def __init__(
        self, plan: SplitPlan, pieces: Sequence[Piece], bound: Mapping[str, object]
    ) -> None:
        outline, splitter = plan.outline, plan.splitter
        self.pieces, self._plan = pieces, plan
        self.is_tail = isinstance(pieces[-1].node, ast.Return)
        self.outputs = sorted(outputs_of(pieces))
        body = joined([each.node for each in pieces])
        self.inputs = sorted(outline.inputs(body, frozenset(self.outputs)) & bound.keys())
        if not self.is_tail:
            body += template(f"return ({_listed(self.outputs)})", pieces[-1].node)
        (node,) = template(f"def _({_listed(self.inputs)}): pass", outline.definition.node)
        assert isinstance(node, ast.FunctionDef)
        name = outline.code.co_name if outline.code.co_name.isidentifier() else "main"
        definition = Definition(changed(node, name=name, body=body), outline.definition.owner)
        function = FunctionType(compiled(definition, outline.code, ()), outline.globals)
        history = History(is_part=True, avoided=dict(splitter.avoided))
        history.reads_storage = not STORAGE.isdisjoint(outline.code.co_names)
        super().__init__(function, None, splitter.strict_fp, history, has_out=False)
        self._undoes_errors = pieces[0].is_guarded
        self._traces = self._misses = 0
        self._refused: set[Hashable] = set()  # the kinds of call that it couldn't be traced for
        self.program: TracedFunction | None = None  # the first that was compiled

    @property
    def has_tensors(self) -> bool:
        return self._has_tensors

    def traced(self, args: tuple[object, ...]) -> TracedFunction:
        program = self._suitable_program(args, {})
        if _writes_an_overlap(program, args) and not gains.bears_overlap(program):
            raise ir.TraceError("this changes an array of which another variable is a view")
        return program

    def gains(self, program: TracedFunction) -> bool:
        if program.is_librarys:
            return False
        # What SciPy lacks, or does to a SparseTensor, Python can't do instead.
        return self._has_sparse or gains.region_gains(program, self._undoes_errors)

    def start(self, program: TracedFunction) -> None:
        self._put_first(self._variant(program))
        self.program = program

    def _dispatch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, failure: Any = None
    ) -> Any:
        if self._misses < _MOST_MISSES:
            result, failure = self._served(args, kwargs, out, failure)
            if result is NotImplemented and failure is None and self._compiles_again(args):
                result, failure = self._served(args, kwargs, out)
            if result is not NotImplemented:
                self._misses = 0
                return result
        if failure is not None:
            self._plan.splitter.findings.add(finding(failure))
        if isinstance(failure, Bailout) and not isinstance(failure, Raised) and failure.location:
            self._plan.splitter.avoid(failure)
            self._misses = _MOST_MISSES
            self._plan.reconsider(self)
        self._misses += 1
        self._enter_by(self._first_call)  # so that a call which is served ends the row of misses
        if self._misses == _MOST_MISSES:
            self._plan.give_up(self)
        return NotImplemented

    def _compiles_again(self, args: tuple[object, ...]) -> bool:
        if self._traces >= _MOST_TRACES or not (float_errors.are_quiet() or self._has_tensors):
            return False
        if (kind := kind_of_call(args, {})) in self._refused:
            return False
        self._traces += 1
        try:
            program = self.traced(args)
            self._put_first(self._variant(program))
        except ir.TraceError:
            self._refused.add(kind)
            return False
        except Exception:  # Python then raises what is the user's to see
            return False
        self._traces -= self._has_sparse or gains.repays_compiling(program)
        return True

    def __repr__(self) -> str:
        return f"<region from line {self.pieces[0].node.lineno}>"


def _writes_an_overlap(program: TracedFunction, args: tuple[object, ...]) -> bool:
    places = {f"a{place}": place for place in range(len(args))}
    written = (places.get(program.sources[number]) for number in program.conflicts)
    return any(overlapping(args, place, exactly=False) for place in written if place is not None)


def _listed(names: Sequence[str]) -> str:
    return "".join(f"{name}, " for name in names)
