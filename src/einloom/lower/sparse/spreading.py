"""A result whose levels have layouts of their own is assembled compressed, and then spread out."""

from dataclasses import replace

from einloom import ir
from einloom.ir.code import Code
from einloom.ir.errors import Misfit
from einloom.lower.sparse.arrays import Arrays, Storage


def compressed_twin(tensor: ir.Tensor) -> ir.Tensor:
    assert tensor.format is not None
    format = tensor.format.compressed()
    if tensor.format.tree[-1].traits.ratio:  # whose widths don't have to span the tensor
        format = replace(format, pos_bits=64, crd_bits=64)
    return replace(tensor, format=format)


def spread(
    code: Code, twin: ir.Tensor, tensor: ir.Tensor, storage: Storage, location: ir.Location | None
) -> None:
    source, values = storage.trees[twin], storage.values[twin]
    tree = Arrays(tensor, dict(source.positions), dict(source.coordinates), dict(source.sizes))
    storage.trees[tensor], storage.values[tensor] = tree, values

    def move(old: ir.Expr, new: ir.Expr) -> None:
        code.set(storage.values[tensor][new], values[old])

    for level, kind in enumerate(tree.format.tree):
        if (layout := tree.layout(level)) is None:
            continue
        message = f"a sparse result doesn't fit its format, which holds {layout.rule}"
        misfit = ir.Failure(Misfit, f"{message} along axis {kind.axis}", location)
        size = code.let("nodes", layout.room(code, source.level(level), misfit))
        if kind.traits.has_padding:
            tree.positions.pop(level)
            tree.allocate(code, {level: size}, range(level, level + 1))
            storage.allocate_values(code, tensor)
        else:
            tree.allocate_positions(code, level, size)
        layout.fill(code, tree.level(level), source.level(level), move)
