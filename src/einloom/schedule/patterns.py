"""A routine or an instruction, described once, and the names by which a trace finds it again."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from einloom import analysis, ir
from einloom.analysis.unification import assignment
from einloom.calling.externs import PACKAGES
from einloom.schedule.tree import range_of


class Pattern:
    """Loops that say what a routine computes, and the code to run in their place.

    Both are script functions with the same parameters. The implementation calls a function of
    `library` with `T.call_extern`, or an instruction with `T.call_llvm_intrin`; `features` are what
    the CPU needs for it. Its `T.requires` say when it applies, and elsewhere the loops run.
    """

    def __init__(
        self,
        description: ir.Func | ir.Module,
        implementation: ir.Func | ir.Module,
        *,
        name: str | None = None,
        library: str | os.PathLike[str] | None = None,
        features: Iterable[str] = (),
    ) -> None:
        self.description = _function(description, "description")
        self.implementation = _function(implementation, "implementation")
        self.name = self.description.name if name is None else name
        if not (isinstance(self.name, str) and self.name):
            raise ir.ArgumentError(f"the name of a pattern is a string, not {name!r}")
        self.library, self.features = _library(library), _features(features)
        meaning = _without_names(_plain(self.description))
        _check_description(meaning)
        code = _plain(self.implementation)
        _check_parameters(meaning, code)
        self.routine = ir.Routine(
            self.name, meaning, _linked(code, meaning, self.library), self.features
        )

    def __repr__(self) -> str:
        return f"<Pattern {self.name}>"


REGISTERED: dict[str, Pattern] = {}
_in_use: WeakValueDictionary[str, ir.Routine] = WeakValueDictionary()


def routine_of(pattern: object) -> ir.Routine | None:
    """A name is one that was registered, that a living schedule has used, or that is built in."""
    from einloom.schedule.builtin import built_in

    if isinstance(pattern, Pattern):
        _in_use[pattern.name] = pattern.routine
        return pattern.routine
    if not isinstance(pattern, str):
        return None
    if pattern not in REGISTERED and (routine := _in_use.get(pattern)):
        return routine
    found = REGISTERED.get(pattern) or built_in(pattern)
    return found.routine if found else None


def _function(source: object, role: str) -> ir.Func:
    func = source["main"] if isinstance(source, ir.Module) and len(source) == 1 else source
    if not isinstance(func, ir.Func) or isinstance(func.body, ir.Region) or func.fallback:
        raise ir.ArgumentError(f"the {role} of a pattern must be one function of a script")
    if any(isinstance(p, ir.Tensor) and p.is_sparse for p in func.params):
        message = f"the {role} of a pattern must take dense buffers and scalars"
        raise ir.ArgumentError(message, func.location)
    may_decline = role == "implementation"
    if func.results and not (
        may_decline and [(r.dtype, r.rank) for r in func.results] == [(ir.BOOL, 0)]
    ):
        message = f"the {role} of a pattern must return nothing{' or one bool' * may_decline}"
        raise ir.ArgumentError(message, func.location)
    return func


def _library(given: object) -> str | None:
    """A file is known by its whole path; any other name is for the system's loader to find."""
    if given is None or (isinstance(given, str) and given in PACKAGES):
        return given
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise ir.ArgumentError(f"library must be the path of a shared library, not {given!r}")
    return os.path.abspath(given) if Path(given).parent.name or Path(given).exists() else str(given)


def _features(given: object) -> tuple[str, ...]:
    listed = (
        tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    )
    if not all(isinstance(each, str) for each in listed):
        raise ir.ArgumentError(f'features must be names such as "avx512vnni", not {given!r}')
    return tuple(str(each).removeprefix("+") for each in listed)


def _plain(func: ir.Func) -> ir.Func:
    """Without blocks, with variables and tensors that nothing else has, and sizes as indices."""
    body = analysis.without_blocks(func.loops)
    tensors = [param for param in func.params if isinstance(param, ir.Tensor)]
    layouts = [entry for tensor in tensors for entry in (*tensor.shape, *tensor.steps)]
    limits = [x for stmt in ir.find_all(body, ir.For) for x in ir.own_exprs(stmt)]
    sizes = ir.variables_in(*layouts, *limits)
    given = {*func.params, *ir.variables_in(*layouts)}
    fresh: dict[object, ir.Var] = {}
    values: dict[ir.Expr, ir.Expr] = {}
    for var in sorted((v for v in given if isinstance(v, ir.Var)), key=lambda var: var.serial):
        fresh[var] = values[var] = replace(var)
        if var in sizes and var.dtype is not ir.INDEX:
            fresh[var] = ir.Var(var.name, high=(1 << var.dtype.bits - 1) - 1)
            values |= {var: ir.cast(fresh[var], var.dtype), ir.cast(var, ir.INDEX): fresh[var]}
    rename = ir.substituter(values)
    renewed = {
        tensor: replace(
            tensor,
            shape=tuple(map(rename, tensor.shape)),
            strides=tensor.strides and tuple(map(rename, tensor.strides)),
        )
        for tensor in tensors
    }
    return replace(
        func,
        params=tuple(renewed[p] if isinstance(p, ir.Tensor) else fresh[p] for p in func.params),
        body=ir.map_exprs(ir.fresh_copy(body, values), ir.tensor_replacer(renewed)),
        requires=tuple(map(rename, func.requires)),
    )


def _without_names(func: ir.Func) -> ir.Func:
    return replace(func, body=analysis.with_lets_inlined(func.loops))


def _check_description(func: ir.Func) -> None:
    stmts = list(ir.statements(func.loops))
    loops = [stmt for stmt in stmts if isinstance(stmt, ir.For)]
    for stmt in stmts:
        if not (isinstance(stmt, ir.For) or assignment(stmt)):
            message = "a description can only hold loops, and assignments to its own parameters"
            raise ir.ArgumentError(message, stmt.location or func.location)
    if not loops or ir.tensors_in(*[x for loop in loops for x in ir.own_exprs(loop)]):
        raise ir.ArgumentError("a description needs loops, over sizes or constants", func.location)
    counting = ir.variables_in(*[range_of(loop).extent for loop in loops])
    exprs = ir.all_exprs(func.loops)
    used = {*ir.tensors_in(*exprs), *ir.variables_in(*exprs)}
    for param in func.params:
        if param not in used:
            raise ir.ArgumentError(f"the description never uses {param.name}", func.location)
        extents = param.shape if isinstance(param, ir.Tensor) else ()
        for size in ir.variables_in(*extents) - counting:
            raise ir.ArgumentError(f"no loop of the description counts up to {size}", func.location)


def _check_parameters(description: ir.Func, implementation: ir.Func) -> None:
    def fault(detail: str) -> ir.ArgumentError:
        message = f"the implementation must have the description's parameters, but {detail}"
        return ir.ArgumentError(message, implementation.location)

    if len(description.params) != len(implementation.params):
        raise fault(f"has {len(implementation.params)} for {len(description.params)}")
    extents: list[tuple[str, ir.Expr, ir.Expr]] = []
    for ours, theirs in zip(description.params, implementation.params, strict=True):
        if (getattr(ours, "rank", None), ours.dtype) != (
            getattr(theirs, "rank", None),
            theirs.dtype,
        ):
            raise fault(f"{theirs.name} differs from {ours.name} in its type or its rank")
        shapes = [each.shape if isinstance(each, ir.Tensor) else (each,) for each in (ours, theirs)]
        extents += [(theirs.name, a, b) for a, b in zip(*shapes, strict=True)]
    sizes: dict[ir.Expr, ir.Expr] = {b: a for _, a, b in extents if isinstance(b, ir.Var)}
    for name, described, declared in extents:
        if ir.substitute(declared, sizes) is not described:
            raise fault(f"{name} has an extent of {declared} for {described}")


def _linked(implementation: ir.Func, description: ir.Func, library: str | None) -> ir.Func:
    """Its calls go to the library, and only read what the description only reads."""
    written = ir.written_tensors(description.loops)
    pairs = zip(description.params, implementation.params, strict=True)
    inputs = {theirs for ours, theirs in pairs if ours not in written}

    def link(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Invoke):
            ways = zip(stmt.arguments, stmt.accesses, strict=True)
            accesses = tuple(
                "r" if way == "rw" and isinstance(x, ir.Load) and x.tensor in inputs else way
                for x, way in ways
            )
            stmt = replace(stmt, accesses=accesses, library=library)
        for target in ir.targets(stmt):
            if target.tensor in inputs:
                message = f"the implementation writes {target.tensor}, and the description doesn't"
                raise ir.ArgumentError(message, stmt.location)
        return (stmt,)

    return replace(implementation, body=ir.transform(implementation.loops, link))
