"""A nest that only copies arrays which are laid out already gives them to its result instead."""

from collections.abc import Callable

from einloom import ir
from einloom.ir.code import Code
from einloom.lower.sparse.arrays import Arrays, Storage
from einloom.lower.sparse.nests import AssemblyNest


def adopt(
    code: Code, nest: AssemblyNest, storage: Storage, is_spent: Callable[[ir.Tensor], bool]
) -> bool:
    """Tells whether it could. The coordinates and values must be of no further use."""
    root, tensor = nest.root, nest.tensor
    marked = [s for s in nest.loops if (ir.stmts.LAID_OUT, True) in s.annotations]
    if not marked or marked[0] is not root or not isinstance(nest.value, ir.Load):
        return False
    match nest.loops[-1].domain, ir.loads(nest.path[-1]):
        case ir.Range(ir.Load(starts)), [ir.Load(coordinates)]:
            values = nest.value.tensor
        case _:
            return False
    if not {coordinates, values}.isdisjoint(ir.allocated_tensors((root,))):
        return False  # nothing writes them, so they have shrunk into the nest
    tree = Arrays(tensor)
    if not (
        is_spent(coordinates) and is_spent(values) and coordinates.dtype is tree.format.crd_type
    ):
        return False
    tree.allocate(code, {}, range(1))
    tree.allocate_positions(code, 1, coordinates.shape[0])
    with code.each(tree.sizes[0] + 1) as at:
        code.set(tree.positions[1][at], starts[at])
    tree.coordinates[1] = coordinates
    tree.measure(code, 1)  # duplicates that were summed have left room at the end
    storage.trees[tensor], storage.values[tensor] = tree, values
    return True
