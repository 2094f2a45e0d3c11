"""Giving each sparse result and temporary its arrays, where the program first needs them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from einloom import ir
from einloom.ir.code import Code
from einloom.lower.sparse import compaction
from einloom.lower.sparse.adoption import adopt
from einloom.lower.sparse.arrays import GrowingArrays, Storage, last_sparse_level, levels
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.ordered import assemble_in_order, assemble_union, is_ordered, is_union
from einloom.lower.sparse.spreading import compressed_twin, spread
from einloom.lower.sparse.unordered import (
    assemble_by_counting,
    assemble_by_sorting,
    can_be_counted,
)


def make_outputs(code: Code, body: ir.Body, storage: Storage, results: list[ir.Tensor]) -> None:
    """Writes `body`, after which statements only set entries that are already stored."""
    pending = list(results)

    def provide(tensor: ir.Tensor) -> None:
        """For a tensor that follows a pattern, or that is read before anything is added to it."""
        if tensor not in pending:
            return
        pending.remove(tensor)
        if tensor.pattern is None:
            _assemble(code, _adds_nothing(tensor), storage)
        else:
            provide(tensor.structure)
            storage.allocate_values(code, tensor)

    def nested(inner: ir.Body) -> ir.Body:
        with code.aside() as stmts:
            make_outputs(code, inner, storage, [])
        return tuple(stmts)

    def is_spent(tensor: ir.Tensor, later: ir.Body) -> bool:
        wanted = {each.structure for each in (*results, *ir.used_tensors(later))}
        return tensor in ir.allocated_tensors(body) and tensor not in wanted

    for place, stmt in enumerate(body):
        if isinstance(stmt, ir.Alloc) and stmt.tensor.is_sparse:
            pending.append(stmt.tensor)
            continue
        assembled = [t for t in ir.written_tensors((stmt,)) if t in pending and t.pattern is None]
        pending[:] = [tensor for tensor in pending if tensor not in assembled]
        for tensor in ir.used_tensors((stmt,)) if pending else ():
            provide(tensor)
        nests = [AssemblyNest.of(stmt, tensor) for tensor in assembled]
        if nests and _carries_values(nests[0]):
            _assemble_values(code, nests[0], storage, partial(is_spent, later=body[place + 1 :]))
            continue
        for nest in nests:
            _assemble(code, _adds_identities(nest), storage)
        code.add(ir.map_bodies(stmt, nested))
    for tensor in results:
        provide(tensor)


def _assemble_values(
    code: Code, nest: AssemblyNest, storage: Storage, is_spent: Callable[[ir.Tensor], bool]
) -> None:
    """A nest that leaves out its zeros has them taken out afterwards, where that is cheaper."""
    if adopt(code, nest, storage, is_spent):
        return
    untested = compaction.keeping_zeros(nest)
    source = untested and compaction.copied_whole(untested)
    if source and is_spent(source):
        compaction.take_over(nest.tensor, source, storage)
    elif untested and is_union(untested):
        assemble_union(code, untested, storage, drops_zeros=True)
        return
    elif untested and compaction.ends_in_merge(nest):
        _assemble(code, untested, storage)
    else:
        _assemble(code, nest, storage)
        return
    compaction.drop_zeros(
        code, GrowingArrays(storage.tree(nest.tensor), storage.values[nest.tensor])
    )


def _assemble(code: Code, nest: AssemblyNest, storage: Storage, exactly: bool = False) -> None:
    if nest.tensor.format and nest.tensor.format.has_layouts:
        compressed = compressed_twin(nest.tensor)
        (root,) = ir.map_exprs((nest.root,), ir.tensor_replacer({nest.tensor: compressed}))
        _assemble(code, replace(nest, root=root, tensor=compressed), storage, exactly=True)
        spread(code, compressed, nest.tensor, storage, nest.write.location)
    elif is_union(nest) and not exactly:
        assemble_union(code, nest, storage, drops_zeros=False)
    elif is_ordered(nest):
        assemble_in_order(code, nest, storage)
    elif can_be_counted(nest):
        assemble_by_counting(code, nest, storage)
    else:
        assemble_by_sorting(code, nest, storage)


def _carries_values(nest: AssemblyNest) -> bool:
    """If not, the entries are added first, and the nest then runs as an update of them."""
    in_blocks = last_sparse_level(nest.tensor) < len(levels(nest.tensor)) - 1
    starts_at_zero = nest.identity is ir.const(0, nest.tensor.dtype)
    return len(ir.targets(nest.write)) == 1 and (starts_at_zero or not in_blocks)


def _adds_identities(nest: AssemblyNest) -> AssemblyNest:
    write, code = nest.write, Code()
    assert isinstance(write, ir.Reduce)
    pairs = zip(write.targets, write.reducer.identity, strict=True)
    target, identity = next(pair for pair in pairs if pair[0].tensor is nest.tensor)
    nest.run_by_element(code, (nest.root,), lambda: code.set(target, identity))
    return replace(nest, root=code.stmts[0])


def _adds_nothing(tensor: ir.Tensor) -> AssemblyNest:
    write = ir.Store(tensor[(0,) * tensor.rank], ir.const(0, tensor.dtype))
    return AssemblyNest.of(ir.IfElse(ir.FALSE, (write,)), tensor)
