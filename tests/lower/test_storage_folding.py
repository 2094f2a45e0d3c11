"""The check that a temporary fits in memory."""

from einloom import ir
from einloom.backends.cpu import target
from einloom.lower.storage_folding import shrink_buffers


def test_a_size_made_of_many_maxima_is_checked_at_once():
    """A model's arena has such a size, when its images may have any."""
    m, n = ir.Var("m", low=2), ir.Var("n", low=2)
    size = sum((ir.maximum(m // d * n, n // (d + 1) * m) for d in range(2, 40)), ir.as_index(0))
    arena = ir.Tensor("arena", ir.dtype("uint8"), (size,))
    use = ir.Invoke("layer", (arena[0],), ("rw",))
    func = ir.Func("model", (m, n), (), (ir.Alloc(arena), use))
    assert arena in ir.allocated_tensors(shrink_buffers(func, target.host()).loops)
