"""What the code of one thread has, beyond flat loops."""

from functools import cached_property

from einloom import ir
from einloom.ir.records import record

THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
MOST_BLOCKS = dict(zip(BLOCK_AXES, ((1 << 31) - 1, 65535, 65535), strict=True))

# All of a block's shared memory.
SHARED = ir.Tensor("shared", ir.dtype("uint8"), (ir.Var("shared_bytes"),))

# Invoked with a value, a distance and a width: among that many neighbouring lanes, it gives the
# value of the one whose number differs in the distance's bit.
SHUFFLE = "gpu.shuffle"
# Invoked by a whole warp, with each lane's eight cells of a result and of its two factors.
MMA = "gpu_mma"


@record(kw_only=True)
class Strided(ir.For):
    stride: ir.Expr


@record
class Slice(ir.View):
    """A view that starts so many of the base's elements into it."""

    offset: ir.Expr


@record
class Atomic(ir.Reduce):
    """A fold into an element that other threads fold into too."""


@record
class Barrier(ir.Stmt):
    """Waits for so many neighbouring lanes of a warp, or with None for the block."""

    lanes: int | None = None


@record
class Kernel:
    body: ir.Body
    registers: dict[ir.Var, str]  # the variables that stand for `tid.x` and the like
    grid: tuple[ir.Expr, ...]
    block: tuple[int, ...]
    shared_bytes: int
    scratch: tuple[ir.Tensor, ...]  # for the host to allocate
    blocks: ir.Var  # their number, in the shapes of `scratch`

    @cached_property
    def may_fail(self) -> bool:
        return may_fail(self.body)


def may_fail(body: ir.Body) -> bool:
    checks = ir.contains(body, ir.Check)
    return checks or any(isinstance(x, ir.Checked) for x in ir.subexprs(*ir.all_exprs(body)))


def invokes(body: ir.Body, *functions: str) -> bool:
    return any(isinstance(s, ir.Invoke) and s.function in functions for s in ir.statements(body))


def axis_of(stmt: ir.Stmt) -> str | None:
    """The axis of the GPU that a loop is bound to. Virtual threads are serial loops."""
    axis = stmt.thread if isinstance(stmt, ir.For) and stmt.kind == "thread" else None
    return axis if axis in THREAD_AXES + BLOCK_AXES else None


def bound_loop(var: ir.Var, extent: ir.Expr | int, axis: str, body: ir.Body) -> ir.For:
    return ir.For(var, ir.Range.below(ir.as_index(extent)), body, "thread", thread=axis)


def whole_lanes(threads: int) -> int:
    """The next number that tiles a warp, or that warps tile."""
    return 1 << (threads - 1).bit_length() if threads <= 32 else -(-threads // 32) * 32
