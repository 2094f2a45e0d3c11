"""Elements such as `x[at[i]]`, whose index is little more than what another array holds."""

from einloom import analysis, ir

_MOST_OPERATIONS = 4  # with more, an index is better worked out in vectors


def is_lookup(element: ir.Load, var: ir.Var) -> bool:
    moving = [index for index in element.indices if var in index.variables]
    reads = [each for each in ir.loads(*moving) if var in each.variables]
    is_lazy = any(isinstance(node, ir.If) for node in ir.subexprs(*element.indices))
    is_light = not is_lazy and analysis.operations(*moving) <= _MOST_OPERATIONS
    return is_light and len(reads) == 1 and reads[0].dtype.is_integer
