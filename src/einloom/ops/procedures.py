"""Operations that no structured op can say, such as a sort, written as loops with their schedule.

A procedure is as pure as an op is: it reads values, and defines new tensors.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from einloom import ir
from einloom.analysis import TASK_WORK, Bounds, estimate
from einloom.ir import scopes
from einloom.ir.code import Code
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Indices, Shape

_FEWEST_LANES = 4  # with fewer points than this, vectors aren't worth their masks
_STRIP = 64  # points that go through vectors together, and are the least that a thread takes


@contextmanager
def procedure(builder: RunBuilder, name: str, *results: ir.Tensor) -> Iterator[Code]:
    """The code must set every element of the results."""
    yield (code := Code())
    names = scopes.free_names(body := tuple(code.stmts)) | scopes.named_by(*results)
    params = tuple(each for each in names if each not in (*results, ir.THREADS))
    builder.add(ir.Nested(ir.ScheduledFunc(name, params, results, body, builder.strict_fp)))


@contextmanager
def points(code: Code, shape: Shape, work: ir.Expr | int) -> Iterator[Indices]:
    """Independent points, which take about `work` cycles each, shared among the threads."""
    count, flat = ir.product(shape), ir.Var("point")
    if ir.constant(count) == 1:
        yield (ir.as_index(0),) * len(shape)
        return
    with code.aside() as body:
        yield tuple(code.let("at", index) for index in ir.unflattened(flat, shape))
    grain = ir.ceildiv(TASK_WORK, ir.maximum(work, 1))
    kind: ir.LoopKind = "serial" if Bounds().at_most(count, grain) else "parallel"
    grain_if_shared = grain if kind == "parallel" else None
    code.add(ir.For(flat, ir.Range.below(count), tuple(body), kind, grain_if_shared))


def has_lanes(shape: Shape) -> bool:
    return any(estimate(size) >= _FEWEST_LANES for size in shape)


@contextmanager
def lanes(code: Code, shape: Shape, work: ir.Expr | int) -> Iterator[Indices]:
    """As `points`, and in vectors where it can be. All points must take the same steps."""
    if not has_lanes(shape):
        with points(code, shape, work) as point:
            yield point
        return
    sizes = list(map(estimate, shape))
    axis = max(range(len(shape)), key=lambda axis: (min(sizes[axis], _STRIP / 4), axis))
    strips = (*shape[:axis], ir.ceildiv(shape[axis], _STRIP), *shape[axis + 1 :])
    with points(code, strips, work * (_STRIP // _FEWEST_LANES)) as point:
        start = point[axis] * _STRIP
        with code.loop("lane", start, ir.minimum(start + _STRIP, shape[axis]), "vector") as lane:
            yield (*point[:axis], lane, *point[axis + 1 :])
