"""Pointers that move between arrays, as two grids that swap roles at each time step do.

Every access names its tensor, so a statement that uses such a pointer is read once for each array.
"""

import copy
import math

from pycparser import c_ast

from einloom import ir
from einloom.frontends.c.context import Context
from einloom.frontends.c.unit import descendants, holds, names_in
from einloom.frontends.c.values import Cursor

_MOST_VERSIONS = 64
_LOOPS = (c_ast.For, c_ast.While, c_ast.DoWhile)
_BRANCHES = (c_ast.If, c_ast.Switch)
_GROUPS = (c_ast.Compound, c_ast.DeclList, c_ast.ExprList, c_ast.Label)


def reach(context: Context) -> dict[Cursor, tuple[object, ...]]:
    """What reading each pointer depends on. It only grows."""
    return {
        each: (
            max(len(each.tensors), not each.nulled),
            each.has_moved,
            bool(each.nulled),
            bool(each.which and each.tensor),
        )
        for each in context.cursors
        if context.is_open(each.home)
    }


def undecided(node: c_ast.Node, context: Context) -> list[Cursor]:
    """The pointers whose arrays are best told apart around this statement, and not inside it."""
    cursors = [x for x in context.cursors if x.which and not x.tensor and context.is_open(x.home)]
    if not cursors or isinstance(node, _GROUPS):
        return []
    names = set(names_in(node))
    if isinstance(node, _LOOPS + _BRANCHES):
        names -= _redirected(node)
        cursors = [x for x in cursors if not (x.is_shared and _may_move_any(node, context))]
    cursors = [each for each in cursors if _is_named(each, names, context)]
    if math.prod(len(each.tensors) for each in cursors) > _MOST_VERSIONS:
        raise ir.ParseError("too many pointers here move between arrays")
    return cursors


def simplified(node: c_ast.Node, context: Context, is_repeated: bool) -> list[c_ast.Node]:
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
            isinstance(context.frame.names.get(name), Cursor) and _chooses_by_name(choice)
        ):
            arms = (choice.iftrue, choice.iffalse)
            then, otherwise = (c_ast.Assignment("=", target, arm, node.coord) for arm in arms)
            return [c_ast.If(choice.cond, then, otherwise, node.coord)]
        case c_ast.If(cond=test) if _roves(_redirected(node) & {*names_in(test)}, context):
            # The test is read for each array first, as the branches then move the pointer.
            name, place = f"test_{node.coord.line}_{node.coord.column}", node.coord
            kind = c_ast.TypeDecl(name, [], None, c_ast.IdentifierType(["_Bool"], place), place)
            saved = c_ast.Decl(name, [], [], [], [], kind, test, None, place)
            branch = c_ast.If(c_ast.ID(name, place), node.iftrue, node.iffalse, place)
            return [c_ast.Compound([saved, branch], place)]
    return []


def _roves(names: set[str], context: Context) -> bool:
    return any(each.which and _is_named(each, names, context) for each in context.cursors)


def _is_named(cursor: Cursor, names: set[str], context: Context) -> bool:
    name = cursor.name
    return name in names and (cursor.is_shared or context.frame.names.get(name) is cursor)


def _redirected(node: c_ast.Node) -> set[str]:
    """The names that a plain `=` assigns to. Other assignments keep a pointer in its array."""
    plain = [x.lvalue for x in descendants(node) if isinstance(x, c_ast.Assignment) and x.op == "="]
    named = [each.field if isinstance(each, c_ast.StructRef) else each for each in plain]
    return {each.name for each in named if isinstance(each, c_ast.ID)}


def _may_move_any(node: c_ast.Node, context: Context) -> bool:
    """Whether it calls a function of the file, or assigns what may be a whole struct."""
    for inner in descendants(node):
        match inner:
            case c_ast.FuncCall(name=c_ast.ID(name=name)) if name in context.unit.functions:
                return True
            case c_ast.Assignment(op="=", lvalue=c_ast.ID() | c_ast.StructRef() | c_ast.UnaryOp()):
                if not holds(inner.rvalue, c_ast.BinaryOp, c_ast.Constant):
                    return True
    return False


def _chooses_by_name(node: c_ast.Node | None) -> bool:
    if not isinstance(node, c_ast.TernaryOp):
        return False
    arms = (node.iftrue, node.iffalse)
    named = [x.expr if isinstance(x, c_ast.UnaryOp) and x.op == "&" else x for x in arms]
    return all(isinstance(each, c_ast.ID | c_ast.StructRef) for each in named)
