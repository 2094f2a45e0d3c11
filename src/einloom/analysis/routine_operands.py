"""An operand of a routine as part of a tensor, and whether its layout suits the routine."""

from itertools import permutations

from einloom import ir
from einloom.analysis.accesses import exposed
from einloom.analysis.bounds import Bounds

# What a symbolic extent is taken to be, in judging whether a condition on strides can be met.
_USUAL_EXTENT = ir.as_index(61)


def window_for(
    indices: tuple[ir.Expr, ...], element: ir.Load, loops: frozenset[ir.Var]
) -> ir.Window | None:
    """The one that may hold `element` at `indices`, both being in terms of `loops`."""
    rank, moves = element.tensor.rank, []
    for axis, index in enumerate(indices):
        others = ir.variables_in(*indices[:axis], *indices[axis + 1 :])
        signs = {
            var: ir.constant(ir.coefficient(index, var)) for var in index.variables & loops - others
        }
        if own := [var for var, sign in signs.items() if sign in (1, -1)]:
            var = min(own, key=lambda var: var.serial)
            moves.append(
                tuple(
                    ir.coefficient(at, var) * ir.coefficient(index, var) for at in element.indices
                )
            )
        else:  # no loop has this axis to itself, so it stands for the same one of the tensor
            moves.append(tuple(ir.as_index(n - rank == axis - len(indices)) for n in range(rank)))
    back = tuple(-index for index in indices)
    window = ir.Window(ir.Window(element, tuple(moves)).at(back), tuple(moves))
    steps = [step for move in moves for step in move]
    steady = all(loops.isdisjoint(each.variables) for each in (window.origin, *steps))
    return window if steady and not (ir.loads(*steps) or element.tensor.is_sparse) else None


def layout_fault(call: ir.MatchedCall, bounds: Bounds) -> str | None:
    """Why the implementation can't take these operands, or would hardly ever be called."""
    implementation = call.routine.implementation
    values, addressed = call.values(implementation), exposed(implementation.loops)
    strides: set[ir.Expr] = set()
    for position, window in call.windows.items():
        param, name = implementation.params[position], window.origin.tensor.name
        assert isinstance(param, ir.Tensor)
        strides.update(var for var in param.strides or () if var not in param.shape)
        axes = [n for n, extent in enumerate(call.extents(position)) if ir.constant(extent) != 1]
        if any(ir.constant(window.strides[axis]) == 0 for axis in axes):
            return f"{name} doesn't change along every axis of {param.name}"
        if "w" in call.accesses[position] and not _is_one_to_one(
            window, call.extents(position), axes, bounds
        ):
            return f"several elements of {param.name} would be the same one of {name}"
        for axis in axes if param in addressed else ():
            if (needed := ir.substitute(param.steps[axis], values)) is not window.strides[axis]:
                given = window.strides[axis]
                return f"{name} has a stride of {given} where {param.name} needs {needed}"
    for stated, condition in call.requirements.items():
        if stated.variables <= strides:
            usual = {var: _USUAL_EXTENT for var in condition.variables if var.dtype is ir.INDEX}
            condition = ir.substitute(condition, usual)
        if bounds.simplify(condition) is ir.FALSE:
            here = ", ".join(f"{var} = {values[var]}" for var in values if var in stated.variables)
            return f"it is used only where {stated}, and here {here}"
    return None


def _is_one_to_one(
    window: ir.Window, extents: tuple[ir.Expr, ...], axes: list[int], bounds: Bounds
) -> bool:
    """Each axis moves an index that no later one does, or steps past all that they span."""

    def stands_out(axis: int, later: tuple[int, ...]) -> bool:
        for position, step in enumerate(window.moves[axis]):
            steps = [(window.moves[other][position], extents[other]) for other in later]
            alone = len(axes) == 1 and ir.constant(step) is None  # the call tests it for 0
            if alone or (ir.constant(step) and all(ir.constant(by) == 0 for by, _ in steps)):
                return True
            span = ir.total(by * (extent - 1) for by, extent in steps)
            if all(bounds.at_most(0, by) for by, _ in steps) and bounds.at_most(span + 1, step):
                return True
        return False

    return any(
        all(stands_out(axis, order[n + 1 :]) for n, axis in enumerate(order))
        for order in permutations(axes)
    )
