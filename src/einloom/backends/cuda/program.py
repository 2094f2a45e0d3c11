"""What a function is on a GPU: statements that the host runs, some of which launch kernels."""

from einloom import ir
from einloom.backends.binary import Binary
from einloom.ir.records import record


@record
class Launch(ir.Stmt):
    """The kernel takes the address of the status, and then `arguments`."""

    symbol: str
    arguments: tuple[ir.Var | ir.Tensor, ...]
    grid: tuple[ir.Expr, ...]  # nothing runs if one is less than 1
    block: tuple[int, ...]
    shared_bytes: int
    may_fail: bool


@record
class Release(ir.Stmt):
    """No later statement uses these tensors."""

    tensors: tuple[ir.Tensor, ...]


@record(kw_only=True)
class CudaBinary(Binary):
    """`code` is PTX."""

    host: ir.Func  # the flat signature, around the host's statements
    written: tuple[bool, ...]  # for each of its parameters
