"""How primitives name a block's buffers, and put others in their place."""

from collections.abc import Callable
from typing import Any, Literal

from einloom import analysis, ir
from einloom.schedule.tree import Refusal, integer

Side = Literal["read", "write"]
Indices = tuple[ir.Expr, ...]

_MEMORIES = ("global", "local", "shared", "warp", "texture", "wmma", "m16n8k8", "metal", "amx")


def buffers_of(block: ir.Block, side: Side) -> list[ir.Tensor]:
    """In order of appearance. A reduction doesn't count as reading what its own init sets."""
    private = ir.allocated_tensors(block.init + block.body)
    found = ir.written_tensors(block.body + block.init)
    if side == "read":
        private.update(ir.written_tensors(block.init))
        found = []
        for stmt in ir.statements(block.body + block.init):
            read = (
                [stmt.value, *stmt.target.indices]
                if isinstance(stmt, ir.Store)
                else ir.own_exprs(stmt)
            )
            elements = ir.loads(*read)
            indices = ir.loads(*[index for element in elements for index in element.indices])
            found += [element.tensor for element in sorted(elements, key=indices.__contains__)]
    return [tensor for tensor in dict.fromkeys(found) if tensor not in private]


def buffer_of(block: ir.Block, key: Any, side: Side | None = None) -> tuple[ir.Tensor, Side]:
    """By its name, by its position on one side, or by a pair such as ("read", 0)."""
    if isinstance(key, tuple | list) and len(key) == 2 and key[0] in ("read", "write"):
        side, key = side or key[0], key[1]
    sides: list[Side] = [side] if side else ["read", "write"]
    for each in sides:
        for position, tensor in enumerate(buffers_of(block, each)):
            by_position = side and not isinstance(key, str | ir.Tensor) and integer(key) == position
            if by_position or key is tensor or key == tensor.name:
                return tensor, each
    known = [f"{s} {n} is {t.name}" for s in sides for n, t in enumerate(buffers_of(block, s))]
    raise Refusal(f'names no buffer of block "{block.name}": {", ".join(known) or "it has none"}')


def checked_scope(scope: Any) -> str:
    scope = "global" if isinstance(scope, str) and not scope else scope
    if not isinstance(scope, str) or scope.split(".")[0] not in _MEMORIES:
        raise Refusal(f'needs a storage scope such as "global", "shared" or "local", not {scope!r}')
    return scope


def check_dense(tensor: ir.Tensor, func: ir.Func) -> None:
    if tensor.is_sparse:
        raise Refusal(f"needs a dense buffer, and {tensor.name} is sparse")
    if tensor in analysis.exposed(func.loops):
        raise Refusal(f"can't apply to {tensor.name}, whose address an external function takes")


def redirected(
    body: ir.Body, old: ir.Tensor, new: ir.Tensor, move: Callable[[Indices], Indices] = tuple
) -> ir.Body:
    return ir.map_exprs(body, ir.load_replacer({old: lambda at: new[move(at)]}))
