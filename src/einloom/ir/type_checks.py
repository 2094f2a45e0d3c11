"""The rules that an expression or a write obeys, wherever it stands."""

from einloom.ir.dtypes import BOOL, INDEX, DType
from einloom.ir.exprs import (
    Cast,
    Checked,
    Const,
    Coordinate,
    Expr,
    If,
    Linear,
    Load,
    Position,
    Prim,
    Product,
    Stored,
    Var,
)
from einloom.ir.reducers import Reducer
from einloom.ir.scalar_ops import SCALAR_OPS


class MalformedIR(AssertionError):
    """A fault in the compiler itself, never in a user's program."""


def expect(holds: object, fault: str, *subjects: object) -> None:
    if not holds:
        raise MalformedIR(fault.format(*subjects))


def expect_type(type: DType, *exprs: Expr) -> None:
    for expr in exprs:
        expect(expr.dtype is type, "{} is {}, where {} is needed", expr, expr.dtype, type)


def check_node(node: Expr) -> None:
    match node:
        case Const(value, type):
            expected = {"b": bool, "f": float, "c": complex}.get(type.kind[0], int)
            expect(isinstance(value, expected), "the constant {} is not a {}", node, type)
        case Linear() | Product():
            expect_type(INDEX, *node.operands)
        case Prim():
            _check_prim(node)
        case Cast(value, type, True):
            expect(value.dtype.bits == type.bits, "{} changes the number of bits", node)
        case If(condition, then, otherwise):
            expect_type(BOOL, condition)
            expect_type(then.dtype, otherwise)
        case Checked(value, limit):
            expect(value.dtype.is_integer, "{} checks something other than an integer", node)
            expect_type(INDEX, limit)
        case Load(tensor, indices):
            expect(len(indices) == tensor.rank, "{} needs {} indices", node, tensor.rank)
            expect_type(INDEX, *indices)
        case Stored(tensor, path) | Position(tensor, path) | Coordinate(tensor, path):
            levels = len(tensor.format.tree) if tensor.format else -1
            depth = len(path) + (not isinstance(node, Stored))
            expect(depth <= levels, "{} asks about a level that {} lacks", node, tensor)
            expect_type(INDEX, *node.operands)


def _check_prim(node: Prim) -> None:
    op = SCALAR_OPS.get(node.op)
    if op is None or len(node.args) != op.arity:
        raise MalformedIR(f"there is no operation {node.op} of {len(node.args)} operands")
    type = node.args[-1].dtype
    expect(type.kind[0] in op.kinds, "{} is not defined on {}", node, type)
    expect_type(BOOL if node.op == "select" else type, node.args[0])
    expect_type(type, *node.args[1:])
    if op.result == "complex":
        expect(node.type.kind == "complex" and node.type.real is type, "{} is mistyped", node)
    else:
        expect_type({"same": type, "bool": BOOL, "real": type.real}[op.result], node)


def check_write(
    targets: tuple[Load, ...], reducer: Reducer | None, values: tuple[Expr, ...]
) -> None:
    if reducer is not None:
        fits = [item.dtype for item in reducer.items] == [value.dtype for value in values]
        expect(fits, "the reducer {} doesn't take {}", reducer.name, values)
    written = values if reducer is None else reducer.combine
    expect(len(targets) == len(written), "{} are written to {}", written, targets)
    for target, value in zip(targets, written, strict=True):
        expect_type(target.dtype, value)


def check_support(support: Expr, var: Var) -> None:
    if isinstance(support, Prim) and support.op in ("and", "or"):
        for branch in support.args:
            check_support(branch, var)
    elif var in support.variables:
        ends_in_var = isinstance(support, Stored) and support.path[-1] is var
        expect(ends_in_var, "a merge over {} can't follow {}", var, support)
