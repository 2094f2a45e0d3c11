"""A function's body as pieces: the smallest parts that can each be compiled or left to Python."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType, ModuleType

from einloom.frontends.numpy.source import Definition, definition_of
from einloom.frontends.numpy.splitting import syntax
from einloom.frontends.numpy.splitting.hoisting import TEMPORARY, Hoister, temporary_of
from einloom.frontends.numpy.splitting.syntax import LOOPS, Block, blocks_of, changed, own_nodes
from einloom.frontends.numpy.splitting.variables import (
    NOTHING,
    Names,
    binds,
    live_before,
    live_in_loop,
    reads,
)

# These see the variables of their caller's frame, where a driver has more and a region fewer.
_INTROSPECTING = {"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe"}
_ONLY_PYTHONS: dict[type, str] = {
    ast.Try: "a `try` statement",
    ast.TryStar: "a `try` statement",
    ast.ClassDef: "a class definition",
    ast.Yield: "a `yield`",
    ast.YieldFrom: "a `yield`",
}


@dataclass(eq=False)
class Piece:
    number: int
    node: ast.stmt  # an assignment to a temporary, or what those leave of a statement
    block: list[Piece] = field(repr=False)
    place: int  # in its block
    around: tuple[Piece, ...] = field(repr=False)  # the compound statements, from the outermost
    is_guarded: bool  # a `try` or a `with` may go on after it has raised
    blocks: list[list[Piece]] = field(default_factory=list)
    live_after: Names = NOTHING
    always_live: Names = NOTHING  # even after a `return` or an exception

    @property
    def ends_statement(self) -> bool:
        return temporary_of(self.node) is None

    @cached_property
    def loops(self) -> list[Piece]:
        return [each for each in self.around if isinstance(each.node, LOOPS)]

    def within(self) -> Iterator[Piece]:
        """It and those nested in it."""
        yield self
        for block in self.blocks:
            for piece in block:
                yield from piece.within()


class Outline:
    def __init__(self, function: FunctionType, definition: Definition) -> None:
        self.code, self.globals, self.definition = (
            function.__code__,
            function.__globals__,
            definition,
        )
        code, node = self.code, definition.node
        body = _body(node)
        declarations = [
            n for s in body for n in own_nodes(s) if type(n) in (ast.Global, ast.Nonlocal)
        ]
        self.declarations: list[ast.stmt] = declarations  # type: ignore[assignment]
        self._outer = frozenset(name for each in declarations for name in each.names)  # type: ignore[attr-defined]
        self.variables = frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
        nested = [n for s in body for n in ast.walk(s) if isinstance(n, ast.Nonlocal)]
        self._unsteady = {*code.co_freevars, *(name for each in nested for name in each.names)}
        self._closures = [n for s in body for n in own_nodes(s) if isinstance(n, syntax.SCOPES)]
        self._hoister = Hoister(self._is_steady)
        self.pieces: list[Piece] = []
        self.body = self._block([self._prepared(each) for each in body], (), False)
        self.variables |= {name for each in self.pieces if (name := temporary_of(each.node))}
        self._mark_live(self.body, NOTHING, NOTHING, _seen_from_outside(body))

    @staticmethod
    def of(function: FunctionType) -> Outline | None:
        """None if it has to run as it stands."""
        code = function.__code__
        definition = definition_of(code)
        if definition is None or _INTROSPECTING & {*code.co_names}:
            return None
        names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        private = f"_{(definition.owner or '').lstrip('_')}__"
        return None if any(n.startswith(private) for n in names) else Outline(function, definition)

    def _prepared(self, node: syntax.N) -> syntax.N:
        """Without what depends on where it stands, as it may be repeated or moved."""
        if isinstance(node, ast.Global | ast.Nonlocal):
            return ast.copy_location(ast.Pass(), node)  # type: ignore[return-value]
        if isinstance(node, syntax.SCOPES):
            return node
        is_super = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super"
        if is_super and "__class__" in self.variables and not node.args and self.code.co_argcount:  # type: ignore[attr-defined]
            names = ("__class__", self.code.co_varnames[0])
            return changed(node, args=[syntax.load(name, node) for name in names])
        return syntax.with_children(node, self._prepared)

    def _block(self, statements: Block, around: tuple[Piece, ...], is_guarded: bool) -> list[Piece]:
        block: list[Piece] = []
        for statement in statements:
            for node in self._hoister.split(statement):
                block.append(Piece(len(self.pieces), node, block, len(block), around, is_guarded))
                self.pieces.append(block[-1])
            guards = is_guarded or isinstance(statement, ast.Try | ast.TryStar | ast.With)
            inside = (*around, block[-1])
            block[-1].blocks = [self._block(b, inside, guards) for b in blocks_of(statement)]
        return block

    def _mark_live(self, block: list[Piece], live: Names, at_jumps: Names, always: Names) -> None:
        for piece in reversed(block):
            node, piece.live_after, piece.always_live = piece.node, live | always, always
            for place, inner in enumerate(piece.blocks):
                if isinstance(node, LOOPS) and place == 0:
                    between = live_in_loop(node, live, at_jumps)
                    self._mark_live(inner, between, between, always)
                elif isinstance(node, ast.Try | ast.TryStar | ast.With):
                    later = [*getattr(node, "handlers", ()), *getattr(node, "orelse", ())]
                    later += getattr(node, "finalbody", ())
                    needed = always.union(live, at_jumps, *map(reads, later))
                    self._mark_live(inner, live, at_jumps, needed)
                else:
                    self._mark_live(inner, live, at_jumps, always)
            live = live_before([node], live, at_jumps)

    def known(self, node: ast.expr) -> object:
        """What a global name, or a dotted one in a module, means now. Otherwise None."""
        if isinstance(node, ast.Attribute):
            module = self.known(node.value)
            return getattr(module, node.attr, None) if isinstance(module, ModuleType) else None
        if not isinstance(node, ast.Name) or node.id in self.variables:
            return None
        return self.globals.get(node.id, vars(builtins).get(node.id))

    def _is_steady(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Name) and node.id in self.variables:
            return node.id not in self._unsteady
        if isinstance(node, ast.Call):
            return self.known(node.func) is super
        value = self.known(node)
        return callable(value) or isinstance(value, ModuleType)

    def spelled(self, message: str) -> str:
        """With the user's own expression in place of each temporary."""
        values = {temporary_of(each.node): each.node for each in self.pieces}

        def source(name: re.Match[str]) -> str:
            return self.spelled(ast.unparse(values[name[0]]).partition(" = ")[2])

        return re.sub(rf"{TEMPORARY}\d+", source, message)

    def inputs(self, statements: Block, outputs: Names) -> Names:
        return live_before(statements, outputs) & self.variables

    def why_python(self, piece: Piece) -> str | None:
        """For a piece that no region may hold. The reason is empty if it has no work of its own."""
        nodes = [*own_nodes(piece.node)]
        for node in nodes:
            if type(node) in _ONLY_PYTHONS:
                return f"{_ONLY_PYTHONS[type(node)]} is Python's to run" * (not piece.blocks)
        if written := binds(piece.node) & self._outer:
            return f"the function changes {min(written)}, which is not its own" * (not piece.blocks)
        deletes = any(isinstance(n, ast.Name) and isinstance(n.ctx, ast.Del) for n in nodes)
        if deletes or _leaves_loop(piece.node) or (piece.blocks and self.feeds_closure(piece)):
            return ""
        return None

    def feeds_closure(self, piece: Piece) -> bool:
        """Whether it binds a variable that a function which already exists may read."""
        if not (shared := binds(piece.node) & {*self.code.co_cellvars}):
            return False
        outermost = [*piece.loops, piece][0]
        start, end = syntax.span_of(piece.node)
        limit = syntax.span_of(outermost.node)[1]
        return any(
            shared & reads(closure) and place < limit and not start <= place < end
            for closure in self._closures
            for place in syntax.span_of(closure)[:1]
        )


def returns(piece: Piece) -> bool:
    return any(isinstance(each.node, ast.Return) for each in piece.within())


def outputs_of(pieces: Sequence[Piece]) -> Names:
    """The variables that they may bind, and that are needed afterwards."""
    last = pieces[-1]
    needed = last.always_live if isinstance(last.node, ast.Return) else last.live_after
    return needed & NOTHING.union(*(binds(each.node) for each in pieces))


def _body(node: ast.FunctionDef | ast.Lambda) -> list[ast.stmt]:
    """It ends in a `return`."""
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    if isinstance(node.body[-1], ast.Return):
        return node.body
    line, column = syntax.span_of(node.body[-1])[1]
    place = {"lineno": line, "end_lineno": line, "col_offset": column, "end_col_offset": column}
    return [*node.body, changed(ast.Return(None), **place)]


def _leaves_loop(statement: ast.stmt) -> bool:
    inner = [statement.orelse] if isinstance(statement, LOOPS) else blocks_of(statement)
    is_jump = isinstance(statement, ast.Break | ast.Continue)
    return is_jump or any(_leaves_loop(each) for block in inner for each in block)


def _seen_from_outside(body: Block) -> Names:
    """By closures, and by libraries that look a name up in the frame, as `df.query("@x")` does."""
    names: set[str] = set()
    for node in (node for statement in body for node in own_nodes(statement)):
        if isinstance(node, (*syntax.SCOPES, ast.GeneratorExp)):
            names |= reads(node)
        elif isinstance(node, ast.Assign | ast.Call):
            for value in node.args if isinstance(node, ast.Call) else [node.value]:
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    names.update(re.findall(r"\w+", value.value))
    return frozenset(names)
