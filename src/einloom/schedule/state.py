"""What a Schedule keeps: the functions, handles into them, and the history of its steps."""

from __future__ import annotations

import copy
import functools
import inspect
import numbers
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from itertools import chain
from random import Random
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from einloom import hooks, ir, plan
from einloom.ir.records import record
from einloom.ir.stack import roomy
from einloom.schedule import legality
from einloom.schedule.blocks import ROOT, root_of
from einloom.schedule.sparse import with_sparse_domains
from einloom.schedule.trace import PRIMITIVES, HandleName, Step, Trace, leaves, map_leaves
from einloom.schedule.tree import Place, Refusal, blocks_in, blocks_under, find


@record(repr=False)
class BlockHandle:
    function: str
    name: str

    def __repr__(self) -> str:
        return self.name


@record(repr=False)
class LoopHandle:
    function: str
    var: ir.Var

    def __repr__(self) -> str:
        return self.var.name


@record(eq=False, repr=False)
class ValueHandle:
    """A sampled number. It serves wherever a number does, and a trace names it."""

    value: int

    def __index__(self) -> int:
        return self.value

    def __mul__(self, other: Any) -> Any:
        return other * self.value

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return repr(self.value)


Handle = BlockHandle | LoopHandle | ValueHandle


@record
class State:
    functions: Mapping[str, ir.Func]
    # The present name of each block that a step renamed, so that its handles stay good.
    renamed: Mapping[BlockHandle, str] = field(default_factory=dict)

    @property
    def mod(self) -> ir.Module:
        return ir.Module(
            {
                name: func if isinstance(func, ir.MatchedFunc) else func.at_stage(ir.ScheduledFunc)
                for name, func in self.functions.items()
            }
        )


S = TypeVar("S", bound="Recorder")
P = ParamSpec("P")
R = TypeVar("R")


def step(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[S, P], R]:
    """Records the call in the history, or turns its refusal into a ScheduleError."""
    PRIMITIVES.add(method.__name__)

    @functools.wraps(method)
    @roomy
    def recorded(self: S, /, *args: P.args, **options: P.kwargs) -> R:
        before, call, self._settled = self._state, Step(method.__name__, args, options), {}
        try:
            result = method(self, *args, **options)
        except Refusal as refusal:
            self._state = before
            raise ir.ScheduleError(f"{call.call} {refusal.reason}", refusal.location) from None
        if self._settled:
            _, *given = inspect.signature(method).bind(self, *args, **options).arguments.items()
            args, options = (), {**dict(given), **self._settled}  # type: ignore[assignment]
        parts = (map_leaves(part, _plain) for part in (args, options, result))
        self._history.append((before, Step(method.__name__, *parts)))
        self._trace = None
        self._removed = self._removed and self._removed.difference(leaves(result))
        return result

    return recorded


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's own, and a buffer as its name."""
    if isinstance(value, ir.Tensor):
        return value.name
    return value.tolist() if hasattr(value, "tolist") else value


class Recorder:
    _is_automatic = False  # recipes take its steps, so none may trade an answer for an error

    @roomy
    def __init__(self, source: ir.Module | ir.Func, *, seed: int | None = None) -> None:
        functions = ir.as_module(source).items()
        self._state = State({name: with_sparse_domains(plan.as_loops(f)) for name, f in functions})
        self._history: list[tuple[State, Step]] = []
        # Arguments of the present step that the trace must hold in another form than was given.
        self._settled: dict[str, Any] = {}
        self._removed: frozenset[Handle] = frozenset()
        self._trace: Trace | None = None
        self._working_on: str | None = None
        self._recent_root = 0
        self.seed(seed)

    @property
    def mod(self) -> ir.Module:
        """The functions as they now stand, which is how `build` compiles them."""
        return self._state.mod

    @property
    def state(self) -> State:
        """A snapshot, whose `mod` later steps leave alone."""
        return self._state

    @property
    def handle(self) -> int:
        """A number that identifies this schedule while it lives."""
        return id(self)

    def same_as(self, other: object) -> bool:
        return self is other

    def show(self, *args: Any, **options: Any) -> None:
        """Prints the module, and then the trace."""
        self.mod.show(*args, **options)
        self.trace.show()

    def copy(self) -> Self:
        """An independent schedule with the same steps so far. Handles serve for both."""
        twin = copy.copy(self)
        twin._history, twin._seed = list(self._history), self.fork_seed()
        return twin

    def seed(self, seed: int | None) -> None:
        """Makes the samples that follow repeatable. None or -1 takes a seed from the system."""
        if not (seed is None or isinstance(seed, numbers.Integral)):
            raise ir.ScheduleError(f"a seed must be a whole number or None, not {seed!r}")
        self._seed = Random().getrandbits(31) if seed in (None, -1) else int(seed or 0)

    def fork_seed(self) -> int:
        """A seed for another schedule, drawn from this one's."""
        return self._random().randrange(1, 1 << 31)

    def _random(self) -> Random:
        random = Random(self._seed)
        self._seed = random.getrandbits(63)
        return random

    def undo(self) -> None:
        """Takes back the last step that was not just a query or a sample."""
        changes = [n for n, (_, call) in enumerate(self._history) if not call.only_looks]
        if not changes:
            raise ir.ScheduleError("undo() has no step to take back")
        self._state, undone = self._history[changes[-1]][0], self._history[changes[-1] :]
        self._trace = None
        self._history[changes[-1] :] = [
            (self._state, call) for _, call in undone if call.primitive == "work_on"
        ]

    @property
    def trace(self) -> Trace:
        self._trace = self._trace or self._named_steps()
        return self._trace

    def _named_steps(self) -> Trace:
        names: dict[Handle, HandleName] = {}
        steps: list[Step] = []

        def named(value: Any) -> Any:
            if isinstance(value, ValueHandle) and value not in names:
                return value.value
            return names[value] if isinstance(value, Handle) else value

        def add(call: Step, state: State) -> None:
            for value in leaves([call.args, call.options]):
                if isinstance(value, BlockHandle | LoopHandle) and value not in names:
                    add(self._query_for(value, state), state)
            args, options = map_leaves(call.args, named), map_leaves(call.options, named)
            for value in filter(None, leaves(call.result)):
                letter = {BlockHandle: "b", LoopHandle: "l", ValueHandle: "v"}[type(value)]
                names.setdefault(value, HandleName(f"{letter}{len(names)}"))
            result = call.result and map_leaves(
                call.result, lambda x: names.get(x, HandleName("_"))
            )
            steps.append(Step(call.primitive, args, options, result))

        for state, call in self._history:
            add(call, state)
        return Trace(tuple(steps))

    def _query_for(self, handle: BlockHandle | LoopHandle, state: State) -> Step:
        """A step that gives a handle which came from a copy, or from a query since undone."""
        function, func = handle.function, state.functions[handle.function]
        if isinstance(handle, BlockHandle):
            return Step("get_block", [state.renamed.get(handle, handle.name), function], {}, handle)
        loop = find(func, handle.var)
        block = next(iter(blocks_under(loop) if loop else []), root_of(func))
        handles = [LoopHandle(function, each.var) for each in loops_of(block)]
        return Step("get_loops", [BlockHandle(function, block.block.name)], {}, handles)

    def get(self, rand_var_or_sref: Any) -> Any:
        """The loop, the block or the number itself, as it now stands."""
        given = rand_var_or_sref
        if isinstance(given, ValueHandle):
            return given.value
        return (given if hasattr(given, "stmt") else self.get_sref(given)).stmt

    def get_sref(self, rand_var_or_stmt: Any) -> Any:
        """Where a loop or a block stands now: its `stmt`, and the `parent` around that."""
        return hooks.call("StmtSRef", self._locate(rand_var_or_stmt))

    def _locate(self, key: Any) -> Place:
        """For recipes, which look far more often than their traces should show."""
        try:
            if isinstance(key, ir.For):
                key = LoopHandle(self._function_with(key.var), key.var)
            return self._place(key.name if isinstance(key, ir.Block) else key)
        except Refusal as refusal:
            raise ir.ScheduleError(f"get({key!r}) {refusal.reason}") from None

    def remove_rv(self, rand_var: Handle) -> None:
        """Makes the handle stale, until a query gives it again."""
        self._removed |= {rand_var}

    def _commit(self, func: ir.Func, place: Place, recheck: bool = False) -> str:
        """Puts `func` in the stead of the function that `place` is in, whose name it returns."""
        functions = self._state.functions
        name = self._name_of(place)
        func = legality.rechecked(func, place.func) if recheck else func
        self._state = replace(self._state, functions={**functions, name: func})
        return name

    def _name_of(self, place: Place) -> str:
        return next(name for name, func in self._state.functions.items() if func is place.func)

    def _loop(self, handle: LoopHandle) -> Place:
        if not isinstance(handle, LoopHandle):
            raise Refusal(f"needs a loop, not {_described(handle)}")
        return self._place(handle)

    def _block(self, handle: BlockHandle | str) -> Place:
        if not isinstance(handle, BlockHandle | str):
            raise Refusal(f"needs a block, not {_described(handle)}")
        return self._place(handle)

    def _inner(self, handle: BlockHandle | str) -> Place:
        """A block that is really there, and so can be moved or changed."""
        place = self._block(handle)
        if place.block.body is place.func.loops:
            raise Refusal("can't apply to the root block")
        return place

    def _together(self, *places: Place) -> list[Place]:
        if any(place.func is not places[0].func for place in places):
            raise Refusal("needs loops and blocks of one function")
        return list(places)

    def _function_with(self, key: str | ir.Var) -> str:
        functions = self._state.functions
        if self._working_on or len(functions) == 1:
            return self._working_on or next(iter(functions))
        holders = [name for name, func in functions.items() if find(func, key)]
        if len(holders) != 1 and "main" not in functions:
            raise Refusal(f"needs func_name or work_on to choose one of: {', '.join(functions)}")
        return holders[0] if len(holders) == 1 else "main"

    def _place(self, handle: Handle | str) -> Place:
        if isinstance(handle, str):
            return self._search(self._function_with(handle), handle)
        if not isinstance(handle, BlockHandle | LoopHandle):
            raise Refusal(f"needs a block or a loop, not {handle!r}")
        if handle in self._removed or handle.function not in self._state.functions:
            raise Refusal(f"got {handle}, which was removed or belongs to another schedule")
        if isinstance(handle, LoopHandle):
            return self._search(handle.function, handle.var)
        return self._search(handle.function, self._state.renamed.get(handle, handle.name))

    def _search(self, function: str, key: str | ir.Var) -> Place:
        func = self._state.functions[function]
        if isinstance(func, ir.HostedFunc):
            raise Refusal(f"can't reach into {function}, which Python runs between its kernels")
        # Steps come in runs on one nest, so starting there keeps long functions cheap.
        roots = func.loops
        near = min(self._recent_root, len(roots))
        if place := find(func, key, roots[near : near + 1]) or find(
            func, key, roots[near:] + roots[:near]
        ):
            order = chain(range(near, len(roots)), range(near))
            self._recent_root = next(n for n in order if roots[n] is place.path[0])
            return place
        if isinstance(key, ir.Var):
            raise Refusal(f"got loop {key.name}, which no longer exists; call get_loops again")
        if key == ROOT:
            return root_of(func)
        known = ", ".join(block.name for block in blocks_in(roots)) or "none"
        raise Refusal(f'finds no block "{key}"; the blocks are: {known}')


def loops_of(place: Place) -> list[ir.For]:
    """The loops around a block. The root has none, so it gives those that no block is in."""
    if place.block.name != ROOT or place.depth:
        return place.outer_loops
    loops = ir.find_all(place.block.body, ir.For)
    return [loop for loop in loops if not blocks_in(loop.body)]


def _described(value: Any) -> str:
    kind = {BlockHandle: "block ", LoopHandle: "loop "}.get(type(value), "")
    return f"{kind}{value!r}"
