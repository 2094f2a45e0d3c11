"""What `explain` says about a plan."""

from collections.abc import Container, Iterator, Sequence

from einloom import ir
from einloom.ir.regions import inputs
from einloom.plan import sizes
from einloom.plan.conditions import parts
from einloom.plan.iteration import PlannedLoop, assembly, scatters
from einloom.plan.nests import Step
from einloom.plan.program import is_assembled

_ASSEMBLY = {
    "append": "appended in order",
    "workspace": "collected in a workspace",
    "sort": "sorted into place",
}


def describe(
    every_step: Sequence[Step], conditions: Sequence[ir.Expr], visible: Container[object]
) -> Iterator[str]:
    """`visible` holds the parameters and results; any other tensor is a temporary."""
    pairs = list(zip(every_step, conditions, strict=True))
    steps = [step for step, condition in pairs if condition is ir.TRUE]
    temporaries: dict[ir.Tensor, None] = {}
    for number, (nest, _) in enumerate(steps, 1):
        op = nest.op
        operands = ", ".join(f"{tensor.name} ({_layout(tensor)})" for tensor in inputs(op))
        yield f"kernel {number}: {op.name}" + (f" of {operands}" if operands else "")
        yield "  loops: " + (", ".join(map(_loop, nest.loops)) or "none")
        for out in op.outs:
            tensor, manner = out.tensor, ""
            if tensor.pattern:
                manner = f", on the pattern of {tensor.structure.name}"
            elif is_assembled(op):
                manner = ", " + _ASSEMBLY[assembly(out, nest.loops)]
            elif scatters(nest.loops):
                manner = ", by scatter"
            yield f"  writes: {tensor.name} ({_layout(tensor)}){manner}"
            if tensor not in visible:
                temporaries[tensor] = None
        yield f"  cost: about {nest.cost:.3g} steps"
    if behind := [nest for (nest, _), condition in pairs if condition is not ir.TRUE]:
        names = ", ".join(dict.fromkeys(nest.op.name for nest in behind))
        cost = sum(nest.cost for nest in behind)
        yield f"only if a rewritten sum fails its check: {names} as written, about {cost:.3g} steps"
    listed = (f"{t.name} ({_layout(t)}, about {sizes.entries(t):.3g} values)" for t in temporaries)
    yield "temporaries: " + (", ".join(listed) or "none")
    yield f"estimated cost: {sum(nest.cost for nest, _ in steps):.3g} steps"


def _layout(tensor: ir.Tensor) -> str:
    if tensor.format is None:
        return "dense"
    name = tensor.format.name or "/".join(tensor.format.levels)
    block = tensor.format.block
    return f"{name} in {'x'.join(map(str, block))} blocks" if block else name


def _loop(loop: PlannedLoop) -> str:
    name = loop.axis.var.name
    if loop.support is ir.TRUE:
        return f"{name} < {loop.axis.extent}"
    return f"{name} in {_support(loop.support)}"


def _support(support: ir.Expr, nested: bool = False) -> str:
    if isinstance(support, ir.Stored):
        return support.tensor.name
    if parts(support, "and"):
        text = " & ".join(_support(part, True) for part in ir.conjuncts(support))
    else:
        text = " | ".join(_support(part, True) for part in ir.disjuncts(support))
    return f"({text})" if nested else text
