"""Operations that no structured op can say, such as a sort, written as loops with their schedule.

A procedure is as pure as an op is: it reads values, and defines new tensors.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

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
    builder.add(as_procedure(code, name, results, builder.strict_fp))


def as_procedure(
    code: Code, name: str, results: tuple[ir.Tensor, ...], strict_fp: bool = False
) -> ir.Nested:
    names = scopes.free_names(body := tuple(code.stmts)) | scopes.named_by(*results)
    params = tuple(each for each in names if each not in (*results, ir.THREADS))
    return ir.Nested(ir.ScheduledFunc(name, params, results, body, strict_fp))


@contextmanager
def points(code: Code, shape: Shape, work: ir.Expr | int | None) -> Iterator[Indices]:
    """Independent points. Threads share them, given about how many cycles each takes."""
    count, flat = ir.product(shape), ir.Var("point")
    if ir.constant(count) == 1:
        yield (ir.as_index(0),) * len(shape)
        return
    with code.aside() as body:
        yield tuple(code.let("at", index) for index in ir.unflattened(flat, shape))
    grain = count if work is None else ir.ceildiv(TASK_WORK, ir.maximum(work, 1))
    loop = ir.For(flat, ir.Range.below(count), tuple(body))
    code.add(
        loop if Bounds().at_most(count, grain) else replace(loop, kind="parallel", grain=grain)
    )


def has_lanes(shape: Shape) -> bool:
    return any(estimate(size) >= _FEWEST_LANES for size in shape)


@contextmanager
def lanes(code: Code, shape: Shape, work: ir.Expr, width: int = 0) -> Iterator[Indices]:
    """As `points`, and in vectors where it can be. All points must take the same steps.

    A `width` of several registers shares out the cost of the loops inside.
    """
    if not has_lanes(shape):
        with points(code, shape, work) as point:
            yield point
        return
    sizes = list(map(estimate, shape))
    axis = max(range(len(shape)), key=lambda axis: (min(sizes[axis], _STRIP / 4), axis))
    length = shape[axis]
    is_whole = width > 0 and Bounds().at_most(width, length)
    strip = width if is_whole else _STRIP
    strips = (*shape[:axis], ir.ceildiv(length, strip), *shape[axis + 1 :])
    with points(code, strips, work * (strip // _FEWEST_LANES)) as point:
        start, stop = point[axis] * strip, ir.minimum(point[axis] * strip + strip, length)
        if is_whole:  # the last repeats some points of the one before, and so needs no mask
            start = code.let("start", stop - strip)
        with code.loop("lane", start, start + strip if is_whole else stop, "vector") as lane:
            yield (*point[:axis], lane, *point[axis + 1 :])
