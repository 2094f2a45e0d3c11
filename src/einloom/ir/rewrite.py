"""Visiting and rewriting expressions. Each node of a DAG is handled once."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, get_args

from einloom.ir import index, scalar
from einloom.ir.exprs import (
    Cast,
    Checked,
    Coordinate,
    Expr,
    If,
    Linear,
    Load,
    Position,
    Prim,
    Product,
    Stored,
    Tensor,
    Var,
)

ExprMap = Callable[[Expr], Expr]
Key = TypeVar("Key", bound=Expr)
Access = Load | Stored | Position | Coordinate

_ACCESSES = frozenset(get_args(Access))

_SHALLOW = 8  # above this depth, lists of nodes would take memory quadratic in a DAG's size


def subexprs(*roots: Expr) -> Collection[Expr]:
    """Each distinct node, operands first and from left to right."""
    found: dict[Expr, None] = {}
    for root in roots:
        if root.depth > _SHALLOW:
            _search(root, found)
        elif root not in found:
            found |= _below(root)
            found[root] = None
    return found.keys()


def _search(root: Expr, found: dict[Expr, None]) -> None:
    stack = [(root, False)]
    while stack:
        node, expanded = stack.pop()
        if node in found:
            continue
        if node.depth <= _SHALLOW:
            found |= _below(node)
        elif not expanded:
            stack.append((node, True))
            stack.extend([(operand, False) for operand in reversed(node.operands)])
            continue
        found[node] = None


def _below(node: Expr) -> dict[Expr, None]:
    """Kept on the node, as passes search the same small expressions again and again."""
    found: dict[Expr, None] | None = node.__dict__.get("_below")
    if found is None:
        found = {}
        for operand in node.operands:
            found |= _below(operand)
            found[operand] = None
        node.__dict__["_below"] = found
    return found


def loads(*roots: Expr) -> list[Load]:
    return [node for node in subexprs(*roots) if type(node) is Load]


def tensors_in(*roots: Expr) -> list[Tensor]:
    """The tensors whose values or structure these expressions read."""
    nodes: Collection[Any] = subexprs(*roots)
    return [*{node.tensor: None for node in nodes if type(node) in _ACCESSES}]


def variables_in(*roots: Expr) -> frozenset[Var]:
    return frozenset().union(*[root.variables for root in roots])


def has_check(expr: Expr) -> bool:
    """Whether evaluating it may fail the call."""
    return Checked in map(type, subexprs(expr))


def map_operands(node: Expr, change: ExprMap) -> Expr:
    """`node` with `change` applied to each operand, folded and normalised again."""
    if not (old := node.operands):
        return node
    new = tuple([change(operand) for operand in old])
    if new == old:
        return node
    match node:
        case Linear(terms, offset):
            weights = [weight for _, weight in terms]
            return index.weighted_sum([*zip(new, weights, strict=True), (offset, 1)])
        case Product():
            return index.product(new)
        case Prim(op):
            return scalar.prim(op, *new)
        case Cast(_, type, bitwise):
            return scalar.bitcast(new[0], type) if bitwise else scalar.cast(new[0], type)
        case If():
            return scalar.if_then_else(*new)
        case Checked(failure=failure):
            return Checked(new[0], new[1], failure)
    assert isinstance(node, Access)
    return access_like(node, node.tensor, new)


def access_like(like: Access, tensor: Tensor, operands: tuple[Expr, ...]) -> Expr:
    match like:
        case Load():
            return Load(tensor, operands)
        case Stored():
            return Stored(tensor, operands)
        case Position(end=end):
            return Position(tensor, operands, end)
        case Coordinate():
            return Coordinate(tensor, operands[:-1], operands[-1])


def rewriter(rule: ExprMap) -> ExprMap:
    """A memoised function that applies `rule` to each node, after its operands."""
    memo: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in memo:
            memo[node] = rule(map_operands(node, visit))
        return memo[node]

    return visit


def substituter(replacements: Mapping[Key, Expr]) -> ExprMap:
    """A memoised function that replaces whole nodes, all at once."""
    memo: dict[Expr, Expr] = dict(replacements.items())
    keys = [key.variables for key in replacements]
    # A node can contain a key only if it has that key's variables.
    relevant = frozenset().union(*keys) if all(keys) else None

    def visit(node: Expr) -> Expr:
        if relevant is not None and relevant.isdisjoint(node.variables):
            return node
        if node not in memo:
            memo[node] = map_operands(node, visit)
        return memo[node]

    return visit


def substitute(expr: Expr, replacements: Mapping[Key, Expr]) -> Expr:
    return substituter(replacements)(expr)


def tensor_replacer(replacements: Mapping[Tensor, Tensor]) -> ExprMap:
    """A memoised function that points each access at another tensor."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, Access) and node.tensor in replacements:
            return access_like(node, replacements[node.tensor], node.operands)
        return node

    return rewriter(rule)


def load_replacer(replacements: Mapping[Tensor, Callable[[tuple[Expr, ...]], Expr]]) -> ExprMap:
    """A memoised function that replaces each load of these tensors, given its indices."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor in replacements:
            return replacements[node.tensor](node.indices)
        return node

    return rewriter(rule)
