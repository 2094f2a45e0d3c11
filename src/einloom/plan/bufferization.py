"""From values to memory: which tensors share a buffer."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir.regions import expressions
from einloom.plan.boxes import misses, written_box
from einloom.plan.copies import window
from einloom.plan.failures import all_or_nothing
from einloom.plan.patterns import same_levels
from einloom.plan.program import Program, Renaming, copy, is_map, presence


def continue_in_place(program: Program) -> Program:
    """An op that starts from a temporary's last use goes on in the same buffer."""
    readers = program.readers()
    renamed = Renaming()
    made = {op.outs[0].tensor for op in program.ops} - set(program.outputs)
    for op in reversed(program.ops):
        for out in op.outs:
            start = out.init
            if start in made and readers[start][-1] is op and may_overwrite(op, out, start):
                renamed[start] = renamed.get(out.tensor, out.tensor)
    return program.having(map(renamed.applied, program.ops))


def write_back(program: Program, params: Sequence[ir.Tensor]) -> Program:
    """Puts the last outputs into `params`: directly where nothing needs the old values."""
    count = len(program.outputs) - len(params)
    results, values = program.outputs[:count], program.outputs[count:]
    ops, late = list(program.ops), []
    for param, value in zip(params, values, strict=True):
        if value is param:
            continue
        shared = value in results or values.count(value) > 1 or param in values
        if not shared and _can_write_directly(ops, param, value):
            renamed = Renaming()
            renamed[value] = param
            ops = list(map(renamed.applied, ops))
            continue
        if value in params:
            saved = replace(value, name=f"old_{value.name}", strides=None)
            saved = replace(saved, pattern=value if value.is_sparse else None, trusted=True)
            ops.append(copy(value, saved, None))
            value = saved
        late.append(_copy_into(value, param))
    whole = [each for op in ops for each in all_or_nothing(op, params)]
    return Program((*whole, *late), results, program.strict_fp)


def _copy_into(value: ir.Tensor, param: ir.Tensor) -> ir.Generic:
    """A sparse parameter keeps its own pattern."""
    op = copy(param, param, None)
    return replace(op, name="update", values=(value[op.outs[0].at],))


def _can_write_directly(ops: list[ir.Generic], param: ir.Tensor, value: ir.Tensor) -> bool:
    writes = [(n, out) for n, op in enumerate(ops) for out in op.outs if out.tensor is value]
    alike = value.pattern is param and same_levels(value, param)
    if not writes or ((param.is_sparse or value.is_sparse) and not alike):
        return False
    first, out = writes[0]
    pieces = ops[first + 1 : writes[-1][0] + 1]
    if out.init is not param and any(ir.has_check(e) for op in pieces for e in expressions(op)):
        return False  # the new value is made in pieces, and a later one may fail
    for op in ops[first + 1 :]:
        if param in _values_read(op) or any(each.init is param for each in op.outs):
            return False
    return may_overwrite(ops[first], out, param)


def _values_read(op: ir.Generic) -> dict[ir.Tensor, set[tuple[ir.Expr, ...]]]:
    read: dict[ir.Tensor, set[tuple[ir.Expr, ...]]] = {}
    for load in ir.loads(*expressions(op)):
        read.setdefault(load.tensor, set()).add(load.indices)
    return read


def may_overwrite(op: ir.Generic, out: ir.Output, old: ir.Tensor) -> bool:
    """Whether `op` reads no element of `old` after it would have written over that element."""
    if any(other.init is old for other in op.outs if other is not out):
        return False
    read = _values_read(op).get(old)
    if read is None or (not op.axes and out.init is old and len(op.outs) == 1):
        return True
    if out.init is old and (box := written_box(op, out)) is not None:
        read = {indices for indices in read if not misses(op, indices, box)}
        if not read:
            return True
    if read != {out.at} or op.reducer or len(op.outs) > 1:
        return False
    if out.init is old:
        return _visits_once(op, out)
    # Anything less than one complete pass would be preceded by a pass that clears the output.
    return is_map(op) and op.where is presence(old, out.at)


def _visits_once(op: ir.Generic, out: ir.Output) -> bool:
    stepped = {found[0] for position in out.at if (found := window(position, op.axes)) is not None}
    return all(axis.var in stepped or ir.constant(axis.extent) == 1 for axis in op.axes)
