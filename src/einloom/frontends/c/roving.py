"""Pointers that move between arrays, as two grids that swap roles at each time step do.

Every access names its tensor, so a statement that uses such a pointer is read once for each array.
"""

import copy
import math

from pycparser import c_ast

from einloom import ir
from einloom.frontends.c.context import Activation
from einloom.frontends.c.unit import descendants, names_in
from einloom.frontends.c.values import Cursor

_MOST_VERSIONS = 64
_LOOPS = (c_ast.For, c_ast.While, c_ast.DoWhile)
_BRANCHES = (c_ast.If, c_ast.Switch)
_GROUPS = (c_ast.Compound, c_ast.DeclList, c_ast.ExprList, c_ast.Label)


def cursors_in(node: c_ast.Node, frame: Activation) -> list[Cursor]:
    names = dict.fromkeys(names_in(node))
    return [meaning for name in names if isinstance(meaning := frame.names.get(name), Cursor)]


def reach(cursors: list[Cursor]) -> list[tuple[int, bool, bool]]:
    """What reading a pointer depends on. It only grows."""
    return [
        (max(len(each.tensors), not each.nulled), each.has_moved, bool(each.nulled))
        for each in cursors
    ]


def undecided(node: c_ast.Node, frame: Activation) -> list[Cursor]:
    """The pointers whose arrays are best told apart around this statement, and not inside it."""
    if not any(isinstance(each, Cursor) and each.which for each in frame.names.values()):
        return []
    if isinstance(node, _GROUPS):
        return []
    changed = _redirected(node) if isinstance(node, _LOOPS + _BRANCHES) else ()
    cursors = [each for each in cursors_in(node, frame) if each.which and not each.tensor]
    cursors = [each for each in cursors if each.name not in changed]
    if math.prod(len(each.tensors) for each in cursors) > _MOST_VERSIONS:
        raise ir.ParseError("too many pointers here move between arrays")
    return cursors


def simplified(node: c_ast.Node, frame: Activation, is_repeated: bool) -> list[c_ast.Node]:
    """Statements that do the same, each giving one pointer one value; or none."""
    match node:
        case c_ast.ExprList(exprs=parts):
            return list(parts)
        case c_ast.Decl(name=name, init=init) if is_repeated or (
            isinstance(node.type, c_ast.PtrDecl) and _chooses_by_name(init)
        ):
            if init is None or isinstance(init, c_ast.InitList):
                raise ir.ParseError(f"{name} can't be declared from a pointer that changes arrays")
            bare = copy.copy(node)
            bare.init = None
            return [bare, c_ast.Assignment("=", c_ast.ID(name, node.coord), init, node.coord)]
        case c_ast.Assignment(op="=", lvalue=c_ast.ID(name=name) as target, rvalue=choice) if (
            isinstance(frame.names.get(name), Cursor) and _chooses_by_name(choice)
        ):
            arms = (choice.iftrue, choice.iffalse)
            then, otherwise = (c_ast.Assignment("=", target, arm, node.coord) for arm in arms)
            return [c_ast.If(choice.cond, then, otherwise, node.coord)]
    return []


def _redirected(node: c_ast.Node) -> set[str]:
    """The names that a plain `=` assigns to. Other assignments keep a pointer in its array."""
    plain = [x.lvalue for x in descendants(node) if isinstance(x, c_ast.Assignment) and x.op == "="]
    return {each.name for each in plain if isinstance(each, c_ast.ID)}


def _chooses_by_name(node: c_ast.Node | None) -> bool:
    return isinstance(node, c_ast.TernaryOp) and all(
        isinstance(arm, c_ast.ID) for arm in (node.iftrue, node.iffalse)
    )
