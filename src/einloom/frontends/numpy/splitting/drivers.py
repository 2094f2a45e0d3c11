"""The Python that stands in for a split function. It keeps the user's variables and lines.

An exploring driver asks before each piece whether to run it, and keeps all variables in cells so
that a region can be found and run there. A settled driver just follows the decisions made so far.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, NamedTuple

from einloom.frontends.numpy.source import Definition, compiled
from einloom.frontends.numpy.splitting import syntax
from einloom.frontends.numpy.splitting.hoisting import TEMPORARY, joined
from einloom.frontends.numpy.splitting.pieces import Outline, Piece
from einloom.frontends.numpy.splitting.regions import CompiledRegion
from einloom.frontends.numpy.splitting.syntax import changed, template, with_blocks
from einloom.frontends.numpy.splitting.variables import NOTHING, binds, reads

if TYPE_CHECKING:
    from einloom.frontends.numpy.splitting.plans import SplitPlan

_ITSELF, _SOURCE = "_einloom_driver", "_einloom_source"

# Where a region can't serve, or lacks a variable, the user's own statements run.
_REGION = """
try:
    _einloom_r = {region}({inputs})
except NameError:
    _einloom_r = NotImplemented
if _einloom_r is NotImplemented:
    STATEMENTS
else:
    {use}
    _einloom_r = None
    FREE
"""


class Driver(NamedTuple):
    code: CodeType
    cells: Mapping[str, CellType]  # for what it refers to beyond the user's own closure

    def standing_for(self, function: FunctionType) -> FunctionType:
        own = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        cells = {**self.cells, **dict(own), _ITSELF: CellType(), _SOURCE: CellType(function)}
        closure = tuple(cells[name] for name in self.code.co_freevars)
        made = FunctionType(self.code, function.__globals__, None, function.__defaults__, closure)
        made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
        cells[_ITSELF].cell_contents = made
        return made


class _Writer:
    def __init__(self, plan: SplitPlan) -> None:
        self.plan, self.outline = plan, plan.outline
        self._held: dict[str, object] = {}

    def held(self, value: object, name: str = "") -> str:
        name = f"_einloom_{name or len(self._held)}"
        self._held[name] = value
        return name

    def driver(self, body: list[ast.stmt]) -> Driver:
        outline = self.outline
        original, owner = outline.definition
        (node,) = template("def _(): pass", original)
        assert isinstance(node, ast.FunctionDef)
        name, body = outline.code.co_name, [*outline.declarations, *body]
        definition = Definition(
            changed(node, name=name, args=_bare(original.args), body=body), owner
        )
        free = (*outline.code.co_freevars, *self._held, _ITSELF, _SOURCE)
        code = _with_own_functions(compiled(definition, outline.code, free), outline)
        return Driver(code, {name: CellType(value) for name, value in self._held.items()})

    def with_callees(self, piece: Piece, change: Callable[[ast.expr], ast.expr]) -> ast.stmt:
        """The piece, with what it calls changed wherever that may be a function of the user's."""

        def visit(node: ast.AST) -> ast.AST:
            if isinstance(node, (*syntax.SCOPES, ast.stmt, ast.GeneratorExp)):
                return node
            new = syntax.with_children(node, visit)
            if isinstance(new, ast.Call) and self.plan.may_be_helper(new.func):
                new.func = change(new.func)
            return new

        is_scope = isinstance(piece.node, syntax.SCOPES)
        return piece.node if is_scope else syntax.with_children(piece.node, visit)


def _expression(text: str, function: ast.expr) -> ast.expr:
    (statement,) = template(text, function, F=function)
    assert isinstance(statement, ast.Expr)
    return statement.value


def _bare(arguments: ast.arguments) -> ast.arguments:
    """Without defaults and annotations, which were evaluated when the function was defined."""

    def plain(node: ast.AST) -> ast.AST:
        return changed(node, annotation=None) if isinstance(node, ast.arg) else node

    unset = [None] * len(arguments.kwonlyargs)
    return changed(syntax.with_children(arguments, plain), defaults=[], kw_defaults=unset)


def _with_own_functions(code: CodeType, outline: Outline) -> CodeType:
    """Nested functions keep their very code, which is what guards know them by."""
    own = {each: each for each in outline.code.co_consts if isinstance(each, CodeType)}
    constants = (own.get(c, c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_consts=tuple(constants), co_qualname=outline.code.co_qualname)


def _freeing(statements: Sequence[ast.stmt], like: ast.stmt) -> list[ast.stmt]:
    """Lets go of the temporaries that these have used up."""
    used = NOTHING.union(*map(reads, statements)) - NOTHING.union(*map(binds, statements))
    names = sorted(name for name in used if name.startswith(TEMPORARY))
    return template(f"{' = '.join(names)} = None", like) if names else []


def _statements(block: Sequence[Piece]) -> Iterator[Sequence[Piece]]:
    start = 0
    for piece in block:
        if piece.ends_statement:
            yield block[start : piece.place + 1]
            start = piece.place + 1


def exploring_driver(plan: SplitPlan) -> Driver:
    writer = _Writer(plan)
    plain, begin = writer.held(plan.is_plain, "plain"), writer.held(plan.begin, "begin")

    def block(pieces: Sequence[Piece]) -> list[ast.stmt]:
        written: list[ast.stmt] = []
        for statement in _statements(pieces):
            original = joined([each.node for each in statement])
            asking = [node for piece in statement for node in asked(piece)]
            text = f"if {plain}[{statement[-1].number}]:\n PLAIN\nelse:\n ASKING"
            written += template(text, statement[-1].node, PLAIN=original, ASKING=asking)
        return written

    def asked(piece: Piece) -> list[ast.stmt]:
        text = f"_einloom_run.callee({piece.number}, F)"
        node = writer.with_callees(piece, lambda function: _expression(text, function))
        run = [with_blocks(node, [*map(block, piece.blocks)]), *_freeing([piece.node], node)]
        text = f"if _einloom_run.reaches({piece.number}):\n RUN"
        if isinstance(node, ast.Return):
            text += "\nelse:\n return _einloom_run.result"
        return template(text, node, RUN=run)

    variables = ", ".join(sorted(_own_variables(plan.outline)))
    start = template(f"_einloom_run = {begin}(lambda: [{variables}])", plan.outline.body[0].node)
    return writer.driver(start + block(plan.outline.body))


def _own_variables(outline: Outline) -> frozenset[str]:
    mentioned = NOTHING.union(*(reads(p.node) | binds(p.node) for p in outline.body))
    temporaries = (name for name in outline.variables if name.startswith(TEMPORARY))
    return (outline.variables & mentioned).union(temporaries)


def settled_driver(plan: SplitPlan) -> Driver:
    writer = _Writer(plan)
    enter, notify = writer.held(plan.splitter.enter, "enter"), writer.held(plan.notify, "notify")
    itself = writer.held(plan, "plan")
    is_latest = f"not {itself}.due and {itself}.splitter.version == {plan.splitter.version}"

    # Another thread may decide meanwhile, and no region may be seen in part.
    seen = {piece: plan.region_of(piece) for piece in plan.outline.pieces}

    def block(pieces: Sequence[Piece]) -> list[ast.stmt]:
        written: list[ast.stmt] = []
        for (region, is_decided), group in groupby(pieces, state):
            run = [*group]
            if not is_decided and plan.is_unexplored(run):
                written += template(f"{notify}()", run[0].node)
            written += in_python(run) if region is None else call(region)
        return written

    def state(piece: Piece) -> tuple[CompiledRegion | None, bool]:
        region = seen[piece]
        if region is not None and all(seen[each] is region for each in region.pieces):
            return region, True
        return None, piece in plan.decisions

    def in_python(pieces: Sequence[Piece]) -> list[ast.stmt]:
        nodes = [with_blocks(entering(each), [*map(block, each.blocks)]) for each in pieces]
        return [new for node in joined(nodes) for new in (node, *_freeing([node], node))]

    def entering(piece: Piece) -> ast.stmt:
        def callee(function: ast.expr) -> ast.expr:
            if isinstance(function, ast.Name) and function.id == plan.own_name:
                if function.id not in plan.outline.variables:  # each outermost call checks it
                    return syntax.load(_ITSELF, function)
                owner = writer.held(plan.splitter.owner, "owner")
                return _expression(f"{_ITSELF} if F is {owner} else F", function)
            if not plan.enters(piece):
                return function
            recurs = isinstance(function, ast.Name) and plan in plan.callees.get(piece, ())
            shortcut = f"{_ITSELF} if F is {_SOURCE} and {is_latest} else " * recurs
            return _expression(f"{shortcut}{enter}(F)", function)

        return writer.with_callees(piece, callee)

    def call(region: CompiledRegion) -> list[ast.stmt]:
        statements, like = joined([each.node for each in region.pieces]), region.pieces[0].node
        use = (
            "return _einloom_r" if region.is_tail else f"[{', '.join(region.outputs)}] = _einloom_r"
        )
        text = _REGION.format(region=writer.held(region), inputs=", ".join(region.inputs), use=use)
        return template(text, like, STATEMENTS=statements, FREE=_freeing(statements, like))

    return writer.driver(block(plan.outline.body))
