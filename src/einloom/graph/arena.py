"""Places many tensors in one block of memory."""

from collections.abc import Iterable, Mapping

from einloom import analysis, ir

_ALIGNMENT = 64

Offsets = dict[ir.Tensor, ir.Expr]  # in bytes


def _bytes(tensor: ir.Tensor) -> ir.Expr:
    size = ir.product(analysis.Bounds().simplify(ir.maximum(each, 0)) for each in tensor.shape)
    return ir.ceildiv(size * tensor.dtype.size, _ALIGNMENT) * _ALIGNMENT


def end_to_end(tensors: Iterable[ir.Tensor]) -> tuple[Offsets, ir.Expr]:
    """Each with bytes of its own, and their total."""
    return shared(dict.fromkeys(tensors, (0, 0)))


def shared(lives: Mapping[ir.Tensor, tuple[int, int]]) -> tuple[Offsets, ir.Expr]:
    """Tensors whose first to last steps don't meet take turns in a slot.

    A slot is as large as its largest tenant, so the plan holds for sizes that only a call knows.
    """
    sizes = {tensor: _bytes(tensor) for tensor in lives}
    slots: list[list[ir.Tensor]] = []
    room: list[float] = []
    for tensor in sorted(lives, key=lambda tensor: lives[tensor][0]):
        size = analysis.estimate(sizes[tensor])
        free = [n for n, slot in enumerate(slots) if lives[slot[-1]][1] < lives[tensor][0]]
        if free:
            best = min(free, key=lambda n: (max(size - room[n], 0), room[n]))
            slots[best].append(tensor)
            room[best] = max(room[best], size)
        else:
            slots.append([tensor])
            room.append(size)
    offsets, total = Offsets(), ir.as_index(0)
    for slot in slots:
        offsets |= dict.fromkeys(slot, total)
        largest = ir.as_index(0)
        for size_of_one in dict.fromkeys(sizes[tensor] for tensor in slot):
            largest = ir.maximum(largest, size_of_one)
        total += largest
    return offsets, total
