"""Where a kernel's own buffers live: in registers, in shared memory, or in the host's scratch."""

from collections.abc import Collection

from einloom import analysis, ir
from einloom.backends.cuda.mapping.nodes import SHARED, Slice
from einloom.backends.cuda.mapping.uniformity import is_shared
from einloom.backends.cuda.target import CudaTarget

# The driver sets this much aside for every thread that the card can hold.
_LOCAL_BYTES = 2048
# Past this, a buffer that hasn't asked for shared memory would leave room for too few blocks.
_MODEST_SHARED_BYTES = 48 << 10
_SCRATCH_BYTES = 256 << 20
_ALIGNMENT = 16


def room_for(tensor: ir.Tensor, inner: Collection[ir.Var]) -> ir.Expr | None:
    """Enough elements, in terms of what is known before `inner` are."""
    sizes = []
    for extent in tensor.shape:
        if extent.variables.isdisjoint(inner) and not ir.loads(extent):
            sizes.append(ir.maximum(extent, 0))
        elif (most := analysis.Bounds().high(extent)) is not None and most <= 1 << 16:
            sizes.append(ir.as_index(max(most, 0)))
        else:
            return None
    return ir.product(sizes)


def is_local(tensor: ir.Tensor) -> bool:
    count = ir.constant(ir.product(tensor.shape))
    return count is not None and 0 <= count * tensor.dtype.size <= _LOCAL_BYTES


class Memory:
    """Each buffer has `copies` in a block, of which a thread uses number `copy`."""

    def __init__(self, target: CudaTarget, inner: Collection[ir.Var], block: ir.Expr) -> None:
        self._target, self._inner, self._block = target, inner, block
        self.shared_bytes = 0
        self._pools: list[tuple[ir.Tensor, ir.Expr]] = []
        self.blocks = ir.Var("blocks", low=1)

    def in_shared(self, alloc: ir.Alloc, copy: ir.Expr, copies: int) -> Slice | None:
        tensor, room = alloc.tensor, self._room(alloc)
        if (count := ir.constant(room)) is None:
            return None
        size, start = count * tensor.dtype.size, self.shared_bytes
        end = start + -(-size * copies // _ALIGNMENT) * _ALIGNMENT
        if end > _MODEST_SHARED_BYTES and not is_shared(tensor):
            return None
        if end > self._target.shared_bytes:
            raise ir.ScheduleError(
                f"with {tensor.name}, a block would need {end:,} bytes of shared memory, where "
                f"{self._target.name} has {self._target.shared_bytes:,}; use smaller tiles",
                alloc.location,
            )
        self.shared_bytes = end
        return Slice(tensor, SHARED, start + copy * size)

    def in_scratch(self, alloc: ir.Alloc, copy: ir.Expr, copies: int) -> Slice:
        tensor, room = alloc.tensor, self._room(alloc)
        pool = ir.Tensor(tensor.name, tensor.dtype, (self.blocks, ir.as_index(copies), room))
        self._pools.append((pool, room * (copies * tensor.dtype.size)))
        return Slice(tensor, pool, (self._block * copies + copy) * room)

    @property
    def scratch(self) -> tuple[ir.Tensor, ...]:
        return tuple(pool for pool, _ in self._pools)

    @property
    def most_blocks(self) -> ir.Expr:
        """As many as the scratch is affordable for."""
        each = ir.total(size for _, size in self._pools)
        return ir.maximum(ir.as_index(_SCRATCH_BYTES) // ir.maximum(each, 1), 1)

    def _room(self, alloc: ir.Alloc) -> ir.Expr:
        room = room_for(alloc.tensor, self._inner)
        assert room is not None, "the host runs the loops around such a buffer"
        return room
