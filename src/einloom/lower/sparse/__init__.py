"""From logical accesses to sparse tensors, to loops over their plain arrays.

First come the checks of the parameters (`validate`), then each output gets its arrays (`outputs`),
and last all that reads or updates a stored entry is turned into positions (`loops`).
"""

from dataclasses import replace

from einloom import ir
from einloom.ir.code import Code
from einloom.lower.sparse.accesses import lower_accesses
from einloom.lower.sparse.arrays import Storage, levels
from einloom.lower.sparse.linear import ignores_order
from einloom.lower.sparse.outputs import make_outputs
from einloom.lower.sparse.signature import flatten_params, flatten_result
from einloom.lower.sparse.unblock import is_blocked, unblock
from einloom.lower.sparse.validate import check_coordinates, check_positions
from einloom.target import Target


def lower_sparse(func: ir.Func, _: Target | None = None) -> ir.Func:
    temporaries = [stmt.tensor for stmt in ir.find_all(func.loops, ir.Alloc)]
    tensors = [each for each in (*func.params, *func.results) if isinstance(each, ir.Tensor)]
    sparse = [tensor for tensor in tensors + temporaries if tensor.is_sparse]
    if not sparse:
        return func
    source = func = replace(func, body=ir.transform(func.loops, _unfused))
    if any(map(is_blocked, sparse)):
        func = unblock(source)
    code, storage = Code(), Storage()
    pairs = zip(source.results, func.results, strict=True)
    storage.padded = {
        own for declared, own in pairs if declared.format and declared.format.has_padding
    }
    params, requires = flatten_params(source, func.params, storage)
    used = {each.structure for each in (*ir.used_tensors(func.loops), *func.results)}
    for number, param in enumerate(func.params):
        if isinstance(param, ir.Tensor) and param.is_sparse and param.structure in used:
            _admit(code, func, param, number, storage)
    make_outputs(code, func.loops, storage, [each for each in func.results if each.is_sparse])
    results: list[ir.Tensor] = []
    for declared, result in zip(source.results, func.results, strict=True):
        results += flatten_result(code, result, declared.shape, storage)
    body = lower_accesses(tuple(code.stmts), storage)
    return replace(func, params=params, results=tuple(results), body=body, requires=requires)


def _unfused(stmt: ir.Stmt) -> ir.Body:
    """Products of entries are rounded before a sparse total takes them, as they are in SciPy.

    With a fused multiply-add, `a * b - a * b` would leave its rounding error as an entry.
    """
    match stmt:
        case ir.Reduce((target,), _, (term,)) if target.tensor.is_sparse and term.dtype.is_inexact:
            if sum(load.tensor.is_sparse for load in ir.loads(term)) > 1:
                return (replace(stmt, values=(ir.prim("rounded", term),)),)
    return (stmt,)


def _admit(code: Code, func: ir.Func, param: ir.Tensor, number: int, storage: Storage) -> None:
    """Checks as much of a parameter as must be known before the work starts."""
    tree = storage.tree(param)
    if param.trusted:
        for level in range(len(levels(param))):
            tree.measure(code, level)
        return
    check_positions(code, tree, storage.values[param])
    tree.unchecked = not tree.format.has_layouts and ignores_order(func, param)
    if not tree.unchecked:
        check_coordinates(code, tree, number)
