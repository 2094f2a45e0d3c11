"""Cuts a model's ops into layers, each of which is then planned and scheduled alone.

A layer is a weighted op and the maps that finish it, or else an op and all that only it needs.
"""

from collections.abc import Iterator, Set
from dataclasses import replace

from einloom import ir
from einloom.graph.layouts import distance, fastest
from einloom.graph.weights import free_variables
from einloom.ir.records import record
from einloom.ir.regions import inputs
from einloom.plan.deferral import demands
from einloom.plan.inline import inline
from einloom.plan.program import Program, Renaming, is_map, is_plain


def without_copies(program: Program) -> Program:
    """Readers look through the copies that a framework made to change a layout."""
    made = [
        out.tensor
        for op in program.ops
        for out in op.outs
        if not (is_map(op) and isinstance(op.values[0], ir.Load) and _is_direct(op.values[0]))
    ]
    return program.having(inline(replace(program, outputs=(*program.outputs, *made))).ops).pruned()


def _is_direct(element: ir.Load) -> bool:
    return not ir.tensors_in(*element.indices)


def cut(
    program: Program, heads: Set[ir.Tensor], fixed: Set[ir.Tensor], apart: Set[ir.Tensor]
) -> list[Program]:
    """In an order that can run. The ops that make `heads` begin layers; `apart`, stand alone."""
    ops = program.ops
    readers: dict[ir.Tensor, list[int]] = {tensor: [len(ops)] for tensor in program.outputs}
    for number, op in enumerate(ops):
        for tensor in inputs(op):
            readers.setdefault(tensor, []).append(number)

    last = {n: n for n, op in enumerate(ops) if op.outs[0].tensor in apart}  # of each op's layer
    for number in reversed(range(len(ops))):
        if ops[number].outs[0].tensor in heads:
            members = _with_epilogue(number, ops, readers, last.keys())
            last |= dict.fromkeys(members, members[-1])
    closed, conditions = {*last.values(), len(ops)}, demands(ops, program.outputs)
    for number, op in reversed(list(enumerate(ops))):
        if number not in last:
            (first, *others) = {
                last.get(n, n) for out in op.outs for n in readers.get(out.tensor, ())
            }
            is_folded = op.outs[0].tensor in fixed and first < len(ops)
            is_deferred = conditions[number] is not ir.TRUE
            joins = not others and (first not in closed or is_folded or is_deferred)
            last[number] = first if joins else number

    layers: dict[int, list[ir.Generic]] = {}
    for number, op in enumerate(ops):
        layers.setdefault(last[number], []).append(op)
    return [
        Program(tuple(layers[end]), tuple(out.tensor for out in ops[end].outs), program.strict_fp)
        for end in sorted(layers)
    ]


def _with_epilogue(
    head: int, ops: tuple[ir.Generic, ...], readers: dict[ir.Tensor, list[int]], taken: Set[int]
) -> list[int]:
    """The head, and the most maps after it of which only the last is needed elsewhere."""
    members, best = [head], 1
    made = {ops[head].outs[0].tensor}
    waiting = set(readers[ops[head].outs[0].tensor])
    while (number := min(waiting)) < len(ops) and number not in taken:
        if not _continues(ops[number], made):
            break
        members.append(number)
        waiting.remove(number)
        best = best if waiting else len(members)
        made.add(ops[number].outs[0].tensor)
        waiting.update(readers[ops[number].outs[0].tensor])
    return members[:best]


def _continues(op: ir.Generic, made: Set[ir.Tensor]) -> bool:
    """Whether the op maps each element that was made to one of its own, in the same direction."""
    out = op.outs[0]
    if not is_map(op) or op.where is not ir.TRUE or out.init in made:
        return False
    elements = [element for element in ir.loads(*op.values) if element.tensor in made]
    along = None if (dimension := fastest(out.tensor)) is None else out.at[dimension]
    return all(
        ir.product(element.tensor.shape) is ir.product(out.tensor.shape)
        and _is_direct(element)
        and (not isinstance(along, ir.Var) or distance(element, along, op) == 1)
        and (element is elements[0] or is_plain(replace(op, outs=(_as_output(element),))))
        for element in elements
    )


def _as_output(element: ir.Load) -> ir.Output:
    return ir.Output(element.tensor, element.indices)


@record
class Layer:
    """A function that is equal for equal layers, and what its tensors stand for in the model."""

    func: ir.Func
    tensors: tuple[ir.Tensor | ir.Var, ...]  # for its parameters, and then its results


def as_layer(part: Program, fixed: Set[ir.Tensor], requires: tuple[ir.Expr, ...]) -> Layer:
    made = {out.tensor: op.name for op in part.ops for out in op.outs}
    taken = list(dict.fromkeys(t for op in part.ops for t in inputs(op) if t not in made))
    sizes = tuple(dict.fromkeys(var for op in part.ops for var in free_variables(op)))
    renamed = Renaming()
    renamed |= {t: replace(t, name="weight" if t in fixed else "operand") for t in taken}
    renamed |= {tensor: replace(tensor, name=name) for tensor, name in made.items()}
    func = ir.Func(
        "layer",
        (*(renamed[tensor] for tensor in taken), *sizes),
        tuple(renamed[tensor] for tensor in part.outputs),
        ir.Region(tuple(map(renamed.applied, part.ops))),
        part.strict_fp,
        tuple(_about(sizes, requires)),
        fixed=tuple(renamed[tensor] for tensor in (*taken, *part.outputs) if tensor in fixed),
    )
    return Layer(func, (*taken, *sizes, *part.outputs))


def _about(sizes: tuple[ir.Var, ...], requires: tuple[ir.Expr, ...]) -> Iterator[ir.Expr]:
    return (fact for fact in requires if fact.variables <= set(sizes))
