"""What the dependences allow, and how a refusal reads."""

from collections.abc import Callable, Sequence

from einloom import analysis, ir
from einloom.schedule.tree import Place, Refusal


def reorderable(reducer: ir.Reducer | None, func: ir.Func) -> bool:
    return reducer is not None and not reducer.keeps_order(func.strict_fp)


def forbid(
    func: ir.Func,
    outer: Sequence[ir.For],
    band: Sequence[ir.For],
    harmless: Callable[[analysis.Conflict], bool],
) -> None:
    for conflict in analysis.conflicts(outer, band):
        if not harmless(conflict):
            raise _refusal(conflict, func)


def check_kind(place: Place, loop: ir.For) -> None:
    """Refuses unless the iterations of `loop`, standing at `place`, can run as its kind says."""

    def harmless(conflict: analysis.Conflict) -> bool:
        if not reorderable(conflict.reducer, place.func):
            return False
        if loop.kind == "vector":  # the lanes are folded together first
            elements = (conflict.write.element, conflict.other.element)
            return all(loop.var not in element.variables for element in elements)
        return loop.kind == "scatter" and not conflict.write.element.tensor.is_sparse

    if loop.kind in ("serial", "unroll"):
        return
    if any(isinstance(stmt, ir.Break) for stmt in ir.statements(loop.body)):
        raise Refusal(f"can't apply to loop {loop.var.name}, which may end early", loop.location)
    for tensor in ir.written_tensors(loop.body):
        if loop.kind != "parallel" and is_assembled(tensor, place.func):
            raise Refusal(f"can't apply to a loop that adds entries to sparse {tensor.name}")
    forbid(place.func, place.outer_loops, [loop], harmless)


def is_assembled(tensor: ir.Tensor, func: ir.Func) -> bool:
    return tensor.is_sparse and tensor.pattern is None and tensor not in func.params


def _refusal(conflict: analysis.Conflict, func: ir.Func) -> Refusal:
    write, other = conflict.write, conflict.other
    subject = f'block "{write.block.name}"' if write.block else f"function {func.name}"
    loops = ", ".join(var.name for var in conflict.loops)
    detail = (
        f"one iteration of {loops} writes {write.element}, and another may "
        f"{'write' if other.writes else 'read'} the same element as {other.element}"
    )
    if conflict.reducer:
        why = "strict_fp fixes their order" if func.strict_fp else "rfactor would set them apart"
        detail = f"several iterations of {loops} fold into {write.element}; {why}"
    location = write.block.location if write.block else None
    return Refusal(f"could change the result of {subject}\n  {detail}", location)
