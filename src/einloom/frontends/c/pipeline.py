"""From a file's text to its kernels: the steps, in order."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from pycparser import c_ast

from einloom import ir
from einloom.analysis.conditions import negation
from einloom.frontends.c.assembly import Literal
from einloom.frontends.c.fusing import with_fused_products
from einloom.frontends.c.reader import read_function
from einloom.frontends.c.tables import with_constants
from einloom.frontends.c.tokens import preprocess, skippable
from einloom.frontends.c.unit import TranslationUnit, descendants
from einloom.ir import limits
from einloom.ir.measuring import check_limits
from einloom.ir.recursion import with_room
from einloom.normalise.raw_loops import normalised


def parse(
    text: str,
    file: str,
    *,
    strict_fp: bool = False,
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
) -> ir.Module:
    """Each function that can be compiled. The module keeps the reason for each that can't."""
    unit = unit_of(text, file, defines, include_dirs)
    functions: dict[str, ir.Func] = {}
    skipped: dict[str, ir.ParseError] = {}
    for name, node in unit.functions.items():
        try:
            if isinstance(node, ir.ParseError):
                raise node
            if name == "main":
                raise ir.ParseError("main is a program, and not a kernel", unit.location(node.decl))
            functions[name] = function_of(unit, node, strict_fp)
        except ir.ParseError as error:
            skipped[name] = error
    # Helpers that only take numbers are not what the file was loaded for.
    if not any(isinstance(p, ir.Tensor) for func in functions.values() for p in func.params):
        for name, reason in skipped.items():
            if _takes_arrays(unit.functions[name]) and name != "main":
                raise reason
    if not functions:
        faults = [*[skipped[name] for name in skipped if name != "main"], *unit.faults.values()]
        nothing = ir.ParseError("there is no function here", ir.Location(file, 1, 1))
        raise next(iter([*faults, *skipped.values()]), nothing)
    helpers = _inlined_helpers(unit, functions)
    return ir.Module({name: f for name, f in functions.items() if name not in helpers}, skipped)


def unit_of(
    text: str, file: str, defines: object = None, include_dirs: object = ()
) -> TranslationUnit:
    return TranslationUnit(preprocess(text, file, _macros(defines), _folders(include_dirs)))


def _inlined_helpers(unit: TranslationUnit, functions: dict[str, ir.Func]) -> set[str]:
    """The static functions of numbers alone that these functions call."""
    nodes = [node for name in functions if isinstance(node := unit.functions[name], c_ast.FuncDef)]
    calls = [
        each for node in nodes for each in descendants(node) if isinstance(each, c_ast.FuncCall)
    ]
    private = [x.decl.name for x in nodes if "static" in x.decl.storage and not _takes_arrays(x)]
    return {call.name.name for call in calls}.intersection(private)


def _macros(defines: object) -> Mapping[str, object]:
    defines = {} if defines is None else defines
    if not isinstance(defines, Mapping):
        raise ir.ArgumentError(f"defines must map names to values, not be {defines!r}")
    for name in defines:
        if not (isinstance(name, str) and name.partition("(")[0].isidentifier()):
            raise ir.ArgumentError(f"{name!r} in defines is not the name of a macro")
    return defines


def _folders(include_dirs: object) -> list[str]:
    folders = [include_dirs]
    if isinstance(include_dirs, Iterable) and not isinstance(include_dirs, str):
        folders = [*include_dirs]
    if not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise ir.ArgumentError(f"include_dirs must list folders, not be {include_dirs!r}")
    return list(map(str, folders))


def _takes_arrays(node: c_ast.FuncDef | ir.ParseError) -> bool:
    return isinstance(node, ir.ParseError) or any(
        isinstance(inner, c_ast.ArrayDecl | c_ast.PtrDecl) for inner in descendants(node.decl)
    )


def function_of(unit: TranslationUnit, node: c_ast.FuncDef, strict_fp: bool) -> ir.Func:
    name = node.decl.name
    with skippable():
        limits.NESTING.check(_nesting(node), name, unit.location(node.decl))
        return with_room(
            lambda: _kernel(read_function(unit, node, strict_fp)), name, unit.location(node.decl)
        )


def _nesting(function: c_ast.FuncDef) -> int:
    deepest, pending = 0, [(function, 0)]
    while pending:
        node, depth = pending.pop()
        depth += isinstance(node, c_ast.For | c_ast.While | c_ast.DoWhile | c_ast.If)
        deepest = max(deepest, depth)
        pending += [(child, depth) for child in node]
    return deepest


def _kernel(literal: Literal) -> ir.Func:
    """The form that suits schedules, and behind it the function as written, for other calls."""
    func = normalised(check_limits(literal.func), "raw")
    assert func.fallback is not None
    written, in_bounds = func.fallback.func, func.fallback.in_bounds
    func = _with_needed_pointers(func, literal.absent.values())
    params = enumerate(literal.func.params)
    nested = frozenset(n for n, each in params if isinstance(each, ir.Tensor) and each.rank > 1)
    given = (False,) * len(literal.absent) + literal.variables
    state = tuple(range(len(literal.absent), len(given)))
    func, written = (
        with_constants(replace(each, constants=given, state=state), literal.tables)
        for each in (func, written)
    )
    arrays = {n for n, each in enumerate(written.arguments) if isinstance(each, ir.Tensor)}
    original = replace(written, may_overlap=tuple(sorted(arrays - literal.restricted)))
    fallback = ir.Fallback(original, in_bounds, nested, tuple(literal.absent), literal.interface)
    return with_fused_products(replace(func, fallback=fallback))


def _with_needed_pointers(func: ir.Func, null_flags: Collection[ir.Var]) -> ir.Func:
    """Assumes that a pointer is not null if all the loops need that, as after `if (!p) return`.

    Its array's size is then certain, which schedules need. With a null one there is little to run.
    """
    needed: dict[ir.Expr, ir.Expr] = {}
    body = func.loops
    while len(busy := [stmt for stmt in body if ir.loop_depth((stmt,))]) == 1:
        if not isinstance(branch := busy[0], ir.IfElse):
            break
        sides = {branch.condition: branch.then, negation(branch.condition): branch.otherwise}
        (holds, body), *others = [side for side in sides.items() if ir.loop_depth(side[1])]
        if others:
            break
        needed |= {flag: ir.FALSE for flag in null_flags if negation(flag) in ir.conjuncts(holds)}
    if not needed:
        return func

    def decided(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.IfElse) and isinstance(stmt.condition, ir.Const):
            return stmt.then if stmt.condition.value else stmt.otherwise
        return (stmt,)

    present = ir.substituter(needed)
    requires = (*map(negation, needed), *map(present, func.requires))
    return replace(
        func,
        body=ir.transform(ir.map_exprs(func.loops, present), decided),
        requires=tuple(each for each in requires if each is not ir.TRUE),
    )
