"""A loop as a function of the variables that it uses, so that it can be replaced alone."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

from pycparser import c_ast

from einloom import analysis, ir
from einloom.calling.overlap import pointer_pairs
from einloom.calling.signature import Signature
from einloom.frontends.c.pipeline import function_of
from einloom.frontends.c.unit import STEPS, TranslationUnit, changing_names, descendants, holds
from einloom.ir.interfaces import Source
from einloom.ir.records import record

Scope = dict[str, c_ast.Decl]
_LOOPS = (c_ast.For, c_ast.While, c_ast.DoWhile)


@record
class OutlinedLoop:
    func: ir.Func  # its location is the loop's
    arguments: tuple[str, ...]  # each as an expression in the loop's place
    pointers: tuple[str, ...]  # those through which the others are found, outermost first
    needs_braces: bool  # as the loop is all the body of another statement


@record
class SourceLoop:
    unit: TranslationUnit
    path: tuple[c_ast.Node, ...]  # from its function down to the loop
    scope: Scope

    @property
    def location(self) -> ir.Location | None:
        return self.unit.span(self.path[-1])

    @property
    def home(self) -> ir.Location:
        """Of its function."""
        place = self.unit.span(self.path[0].decl)
        assert place is not None
        return place

    @property
    def inner(self) -> list["SourceLoop"]:
        return list(_loops_under(self.unit, self.path, self.scope))

    def outlined(self) -> OutlinedLoop:
        """A ParseError says why it can't stand alone."""
        loop, place = self.path[-1], self.location
        if place is None or place.end is None or self.unit.is_from_macro(loop):
            raise ir.ParseError("a macro writes an end of this loop", place)
        if reason := self._obstacle():
            raise ir.ParseError(reason, place)
        changed = changing_names(loop)
        kept = [name for name in self._free if name in changed and self._is_live(name)]
        func = function_of(self.unit, self._definition(kept), strict_fp=False)
        assert func.fallback is not None
        pointers = chain(*pointer_pairs(Signature(func)))
        if func.state or any(analysis.elements_needed(func, x) is None for x in pointers):
            raise ir.ParseError("the elements that it uses aren't known before it starts", place)
        spelled = [f"(&{name})" if name in kept else name for name in self._free]
        if (interface := func.fallback.interface) is None:
            return OutlinedLoop(func, tuple(spelled), (), self._needs_braces)
        is_struct = [
            name not in kept and not isinstance(each.type, c_ast.PtrDecl | c_ast.ArrayDecl)
            for name, each in self._free.items()
        ]
        if interface.moves or not all(self._can_spell(x, is_struct) for x in interface.sources):
            raise ir.ParseError("it uses a struct in a way that can't be rewritten", place)
        routes = [_route(x, spelled, is_struct) for x in interface.sources]
        through = dict.fromkeys(pointer for route in routes for pointer in route[:-1])
        return OutlinedLoop(func, tuple(x[-1] for x in routes), tuple(through), self._needs_braces)

    @property
    def _needs_braces(self) -> bool:
        return not isinstance(self.path[-2], c_ast.Compound)

    @cached_property
    def _free(self) -> Scope:
        """What it uses from outside, with the sizes in their types, in the order of declaration."""
        found, pending = set[c_ast.Decl](), [self.path[-1]]
        while pending:
            used = {scope.get(x.name) for x, scope in _uses(pending.pop(), self.scope)}
            new = {each for each in self.scope.values() if each in used} - found
            found |= new
            pending += [each.type for each in new]
        return {name: each for name, each in self.scope.items() if each in found}

    def _obstacle(self) -> str | None:
        loop, function = self.path[-1], self.path[0]
        if holds(loop, c_ast.Return, c_ast.Goto, c_ast.Label):
            return "it holds a return, a goto or a label"
        sizes = {x.name for each in self._free.values() for x, _ in _uses(each.type, {})}
        if not sizes.isdisjoint(changing_names(function.body)):
            return "the size of one of its arrays is a variable that changes"
        for node in descendants(loop):
            match node:
                case c_ast.UnaryOp(op="sizeof", expr=c_ast.ID(name=name)) if name in self._free:
                    return f"it takes the size of {name}"
                case c_ast.Decl(storage=["static"], quals=quals) if "const" not in quals:
                    return "it declares a static variable"
                case c_ast.FuncCall(name=c_ast.ID(name=name)) if self._has_state(name, set()):
                    return f"it calls {name}, which uses variables that last between calls"
        return None

    def _has_state(self, name: str, seen: set[str]) -> bool:
        callee = self.unit.functions.get(name)
        if name in seen or not isinstance(callee, c_ast.FuncDef):
            return False
        seen.add(name)
        outer = _variables_of(self.unit)
        for node, scope in _uses(callee.body, outer | _parameters(callee)):
            found = scope.get(node.name)
            lasts = found and (found is outer.get(node.name) or "static" in found.storage)
            if (found and lasts and "const" not in found.quals) or self._has_state(node.name, seen):
                return True
        return False

    def _can_spell(self, source: Source, is_struct: Sequence[bool]) -> bool:
        """A struct that isn't behind a pointer is copied, so the loop mustn't change it."""
        name, declared = list(self._free.items())[source.path.parameter]
        if source.kind not in ("number", "array", "cell"):
            return False
        if not source.path.steps:
            return source.kind == "number" or not is_struct[source.path.parameter]
        if is_struct[source.path.parameter]:
            return not _may_change(self.path[-1], name)
        words = [x.names for x in descendants(declared) if isinstance(x, c_ast.IdentifierType)]
        return ["void"] not in words and not self._casts_to_struct

    @cached_property
    def _casts_to_struct(self) -> bool:
        """Then a path through the members might not be one that their declarations allow."""
        nodes = descendants(self.path[-1])
        casts = [x for x in nodes if isinstance(x, c_ast.Cast) and holds(x.to_type, c_ast.PtrDecl)]
        return any(holds(each.expr, c_ast.StructRef) for each in casts)

    def _is_live(self, name: str) -> bool:
        """Whether the value that the loop leaves in a variable may be read."""
        declared, body = self._free[name], self.path[0].body
        is_shared = "static" in declared.storage or declared is self.unit.declarations.get(name)
        taken = [x.expr for x in descendants(body) if isinstance(x, c_ast.UnaryOp) and x.op == "&"]
        if is_shared or holds(body, c_ast.Label) or any(_is_name(each, name) for each in taken):
            return True
        for parent, child in zip(self.path[1:], self.path[2:], strict=False):
            if isinstance(parent, c_ast.Compound):
                later = parent.block_items[parent.block_items.index(child) + 1 :]
                is_read = _reads_first(c_ast.Compound(later), name)
            elif isinstance(parent, _LOOPS):
                parts = parent.cond, parent.stmt, getattr(parent, "next", None)
                is_read = any(_reads_first(part, name) for part in parts if part)
            else:
                mentions = any(_is_name(each, name) for each in descendants(parent))
                is_read = mentions and not isinstance(parent, c_ast.If)
            if is_read:
                return True
        return False

    def _definition(self, kept: list[str]) -> c_ast.FuncDef:
        """A variable whose new value is needed is passed by its address."""
        function, loop = copy.copy(self.path[0]), self.path[-1]
        params, before, after = [], [], []
        for name, declared in self._free.items():
            params.append(param := copy.copy(declared))
            param.init, param.storage = None, []
            if name in kept:
                before.append(own := copy.copy(param))
                param.name, param.type = f"{name}_kept", c_ast.PtrDecl([], param.type)
                own.init = c_ast.UnaryOp("*", c_ast.ID(param.name, loop.coord), loop.coord)
                after.append(
                    c_ast.Assignment("=", own.init, c_ast.ID(name, loop.coord), loop.coord)
                )
        void = c_ast.Typename(None, [], None, c_ast.IdentifierType(["void"]))
        function.decl = copy.copy(function.decl)
        function.decl.type = c_ast.FuncDecl(c_ast.ParamList(params), void)
        function.decl.coord = loop.coord
        function.body = c_ast.Compound([*before, loop, *after], loop.coord)
        return function


def outermost_loops(unit: TranslationUnit) -> Iterator[SourceLoop]:
    for function in unit.functions.values():
        if isinstance(function, c_ast.FuncDef):
            scope = _with(_variables_of(unit), _parameters(function))
            yield from _loops_under(unit, (function,), scope)


def _loops_under(
    unit: TranslationUnit, path: tuple[c_ast.Node, ...], scope: Scope
) -> Iterator[SourceLoop]:
    for child, inner in _children(path[-1], scope):
        if isinstance(child, _LOOPS):
            yield SourceLoop(unit, (*path, child), inner)
        else:
            yield from _loops_under(unit, (*path, child), inner)


def _variables_of(unit: TranslationUnit) -> Scope:
    """But for constant numbers, whose values are known."""
    return {
        name: node
        for name, node in unit.declarations.items()
        if _is_variable(node)
        and not ("const" in node.quals and node.init and isinstance(node.type, c_ast.TypeDecl))
    }


def _parameters(function: c_ast.FuncDef) -> Scope:
    listed = getattr(function.decl.type, "args", None)
    return {x.name: x for x in (listed.params if listed else ()) if _is_variable(x)}


def _is_variable(node: c_ast.Node) -> bool:
    is_named = isinstance(node, c_ast.Decl) and node.name is not None
    return is_named and not isinstance(node.type, c_ast.FuncDecl)


def _with(scope: Scope, newer: Scope) -> Scope:
    return {name: each for name, each in scope.items() if name not in newer} | newer


def _children(node: c_ast.Node, scope: Scope) -> Iterator[tuple[c_ast.Node, Scope]]:
    """Each with the variables that it sees."""
    for child in [node.name] if isinstance(node, c_ast.StructRef) else node:
        declared = child.decls if isinstance(child, c_ast.DeclList) else [child]
        new = {each.name: each for each in declared if _is_variable(each)}
        if new and not isinstance(node, c_ast.Struct | c_ast.Union | c_ast.ParamList):
            scope = _with(scope, new)
        yield child, scope


def _uses(node: c_ast.Node, scope: Scope) -> Iterator[tuple[c_ast.ID, Scope]]:
    if isinstance(node, c_ast.ID):
        yield node, scope
    for child, inner in _children(node, scope):
        yield from _uses(child, inner)


def _is_name(node: c_ast.Node, name: str) -> bool:
    return isinstance(node, c_ast.ID) and node.name == name


def _sets(node: c_ast.Node | None, name: str) -> bool:
    match node:
        case c_ast.Assignment(op="=", lvalue=target):
            return _is_name(target, name)
        case c_ast.For(init=init):
            return _sets(init, name)
    return isinstance(node, c_ast.ExprList) and any(_sets(each, name) for each in node.exprs)


def _reads_first(node: c_ast.Node, name: str) -> bool:
    """Whether it may read the variable before it has assigned to it."""
    if isinstance(node, c_ast.Assignment) and _sets(node, name):
        return _reads_first(node.rvalue, name)
    for child in node:
        if _reads_first(child, name):
            return True
        is_first = isinstance(node, c_ast.For) and child is node.init
        if (is_first or isinstance(node, c_ast.Compound)) and _sets(child, name):
            return holds(node, c_ast.Case, c_ast.Default)
    return _is_name(node, name)


def _may_change(loop: c_ast.Node, name: str) -> bool:
    """Whether a struct or a member of it is assigned to, or may be through its address."""
    for node in descendants(loop):
        is_step = isinstance(node, c_ast.UnaryOp) and node.op in ("&", *STEPS)
        target = node.expr if is_step else getattr(node, "lvalue", None)
        while isinstance(target, c_ast.StructRef) and target.type == ".":
            target = target.name
        if _is_name(target, name):
            return True
    return False


def _route(source: Source, spelled: Sequence[str], is_struct: Sequence[bool]) -> list[str]:
    """Each pointer on the way to an argument, and then the argument."""
    text, is_pointer, route = (
        spelled[source.path.parameter],
        not is_struct[source.path.parameter],
        [],
    )
    for step in source.path.steps:
        route += [text] * is_pointer
        text, is_pointer = text + ("->" if is_pointer else ".") + step.name, step.is_pointer
    return [*route, f"(&{text})" if source.kind == "cell" else text]
