"""Watches the loops that are bound to a GPU, whose iterations the interpreter runs in order."""

from collections.abc import Callable
from typing import Any, NamedTuple

from einloom import ir
from einloom.interp.buffers import Dense, Point
from einloom.storage.layout import Array

_MISSING_BARRIER = "\n  if a barrier is missing between them, end the loop there and start another"


class _Turn(NamedTuple):
    run: object  # one for each time that the loop starts
    loop: ir.For
    value: int


class _Touch(NamedTuple):
    turns: tuple[_Turn, ...]
    way: str | ir.Reducer  # "reads", "writes", or how it folds


class Threads:
    """Those of one outermost bound loop. Two of them race if one writes what the other touches."""

    def __init__(self, root: ir.For) -> None:
        self.written = frozenset(ir.written_tensors(root.body))
        self.turns: tuple[_Turn, ...] = ()
        self.reducer: ir.Reducer | None = None  # of the fold that is being made
        self._fills: dict[object, list[tuple[ir.Tensor, tuple[list[int], ...], Array]]] = {}
        self._made: list[tuple[ir.Tensor, Point]] | None = None

    def take_turn(self, outer: tuple[_Turn, ...], run: object, loop: ir.For, value: int) -> None:
        self.turns = (*outer, _Turn(run, loop, value))

    def note(self, buffer: "Watched", at: Point, way: str) -> None:
        if way == "writes" and self._made is not None:
            self._made.append((buffer.tensor, at))
        touch = _Touch(self.turns, self.reducer or way)
        earlier = buffer.touches.setdefault(at, {})
        for other in earlier.values():
            if "writes" in (other.way, touch.way) or other.way is not touch.way:
                _check_apart(other, touch, f"{buffer.tensor.name}{list(at)}")
        # The first and the latest of each kind will do: any turn between is like one of them.
        earlier.setdefault((touch.way, "first"), touch)
        earlier[touch.way, "latest"] = touch

    def fill(
        self,
        loop: ir.For,
        values: dict[ir.Var, Any],
        buffers: dict[ir.Tensor, Any],
        run: Callable[[], None],
    ) -> None:
        """Where each thread would fill a shared buffer of its own alike, the later ones copy it."""
        written, others, outside = _footprint(loop)
        is_own = all(getattr(buffers.get(each), "is_new", False) for each in written)
        if self._made is not None or not (written and is_own and self.written.isdisjoint(others)):
            run()
        elif (key := (id(loop), *[values.get(var) for var in outside])) in self._fills:
            for tensor, points, items in self._fills[key]:
                buffers[tensor].array[points] = items
        else:
            made: list[tuple[ir.Tensor, tuple[int, ...]]] = []
            self._made = made
            run()
            self._made, self._fills[key] = None, []
            for tensor in {tensor for tensor, _ in made}:
                points = tuple(
                    map(list, zip(*[at for each, at in made if each is tensor], strict=True))
                )
                self._fills[key].append((tensor, points, buffers[tensor].array[points].copy()))


class Watched(Dense):
    def __init__(self, buffer: Dense, threads: Threads, is_new: bool) -> None:
        """It `is_new` if the thread that is running has made it."""
        vars(self).update(vars(buffer))
        self._threads, self.is_new = threads, is_new
        self.touches: dict[Point, dict[object, _Touch]] = {}

    def load(self, at: Point) -> Any:
        self._threads.note(self, at, "reads")
        return super().load(at)

    def store(self, at: Point, value: Any) -> None:
        self._threads.note(self, at, "writes")
        super().store(at, value)


@ir.remembered
def _footprint(loop: ir.Stmt) -> tuple[list[ir.Tensor], list[ir.Tensor], list[ir.Var]]:
    """The shared buffers that it only sets, if it sets nothing else; what it reads; its inputs."""
    inner, written = list(ir.statements((loop,))), ir.written_tensors((loop,))
    read = ir.tensors_in(*[expr for stmt in inner for expr in ir.read_exprs(stmt)])
    is_plain = all(isinstance(s, ir.For | ir.Block | ir.IfElse | ir.Store) for s in inner)
    is_fill = is_plain and all(each.scope.startswith("shared") for each in written)
    axes = {axis.var for s in inner if isinstance(s, ir.Block) for axis in s.axes}
    outside = ir.used_variables((loop,)) - ir.defined_variables((loop,)) - axes
    return written if is_fill else [], read, list(outside)


def _check_apart(first: _Touch, second: _Touch, element: str) -> None:
    for a, b in zip(first.turns, second.turns, strict=False):
        if a.run is not b.run:
            return
        if a.value != b.value:
            does = [
                way if isinstance(way, str) else "folds into" for way in (first.way, second.way)
            ]
            is_thread = str(a.loop.thread).startswith("threadIdx")
            raise ir.ScheduleError(
                f"loop {a.loop.var.name} on {a.loop.thread} has a race: iteration {a.value} "
                f"{does[0]} {element}, and iteration {b.value} {does[1]} it"
                + _MISSING_BARRIER
                * (is_thread and first.way != second.way),
                a.loop.location,
            )
