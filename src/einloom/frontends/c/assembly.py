"""Puts a function that has been read together: its statements, its parameters and its interface."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from einloom import ir
from einloom.frontends.c.parameters import UNSET, Parameters
from einloom.frontends.c.tables import StaticArray
from einloom.frontends.c.values import BYTE, Cursor, StructType, element_type, layout
from einloom.ir.interfaces import NULL, UNMOVED, Interface, MemberPath, Move, Source


@dataclass(frozen=True)
class Literal:
    """Each variable is a tensor of rank 0, and each loop a While. No access is checked yet."""

    func: ir.Func
    restricted: frozenset[int]  # the positions of the `restrict` parameters
    tables: tuple[StaticArray, ...]  # what its first arrays hold
    absent: dict[int, ir.Var]  # whether a pointer is null, by position; its next parameters
    variables: tuple[np.ndarray, ...]  # where each call finds the values of its last parameters
    interface: Interface | None  # None if the parameters are just as declared


def assembled(
    reader: Parameters, func: ir.Func, returned: Cursor | None, restricted: Collection[int]
) -> Literal:
    """`func` has the statements and the result. `restricted` counts the declared parameters."""
    stmts = (*reader.prologue, *func.loops)
    if sizes := _steady_integers(reader, stmts):
        stmts = ir.map_exprs(stmts, ir.substituter({x[0]: var for x, var in sizes.items()}))
    cursors = [x for x in reader.moved if x.tensors or x.nulled] + [*filter(None, [returned])]
    kept: set[object] = {reader.root(tensor) for cursor in cursors for tensor in cursor.tensors}
    used, asked = set(ir.used_tensors(stmts)), ir.used_variables(stmts)
    views = {view: base for view, base in reader.views.items() if view in used}
    kept |= {*used, *views.values(), *(x for x, flag in reader.absent.items() if flag in asked)}
    spaced = {reader.sources[x].path for x in reader.parameters if x in asked}
    kept |= {x for x, source in reader.sources.items() if source.path in spaced}
    params = [
        x for x in reader.parameters if x in kept or x in asked or _is_declared(reader.sources[x])
    ]
    sources = [reader.sources[each] for each in params]
    absent = {params.index(x): flag for x, flag in reader.absent.items() if flag in asked}
    if cursors:
        moves = ir.Tensor("moves", ir.INDEX, (ir.Var("moves_len", low=0),))
        stmts += tuple(_reports(reader, cursors, params, moves, func.location))
        params, sources = [*params, moves], [*sources, Source("moves", MemberPath(-1))]

    tables = {
        x: StaticArray(data, x in reader.state) for x, data in reader.tables.items() if x in kept
    }
    arrays = [*tables, *(each for each in reader.empty_arrays.values() if each in kept)]
    stmts = (*(ir.Alloc(each, location=func.location) for each in arrays), *stmts)
    retyped = _retyped(views, used, tables, params)
    for at, param in enumerate(params):
        if isinstance(param, ir.Tensor):
            seen = [view.dtype for view, base in views.items() if base is param]
            if param in reader.untyped and (param in used or not seen):
                seen.append(BYTE)
            sources[at] = _taking(sources[at], param, seen, param in reader.untyped)
            params[at] = retyped.get(param, param)
    stmts = _with_views(stmts, views, retyped)
    data = [x._replace(data=x.data.view(retyped.get(t, t).dtype.numpy)) for t, x in tables.items()]

    pointed = [Move(x.path, layout(x.target or BYTE)[0]) for x in cursors]
    interface = Interface(tuple(reader.declared), tuple(sources), tuple(pointed))
    return Literal(
        replace(func, params=(*params, *absent.values(), *sizes.values()), body=stmts),
        frozenset(n for n, x in enumerate(sources) if _is_among(x, restricted)),
        tuple(data),
        absent,
        tuple(reader.tables[x].view(x.dtype.numpy).reshape(()) for x in sizes),
        None if _is_direct(interface) else interface,
    )


def _steady_integers(reader: Parameters, stmts: ir.Body) -> dict[ir.Tensor, ir.Var]:
    """A global that only other functions change is a parameter, and so can be a size."""
    cells = [x for x in reader.tables if x in reader.state and x.dtype.is_integer]
    if not (cells := [x for x in cells if x.shape == (ir.as_index(1),)]):
        return {}
    elements = ir.loads(*ir.all_exprs(stmts))
    changing = {*ir.written_tensors(stmts), *reader.views.values()}
    return {
        cell: ir.Var(cell.name, cell.dtype)
        for cell in cells
        if cell not in changing and [x for x in elements if x.tensor is cell] == [cell[0]]
    }


def _is_declared(source: Source) -> bool:
    """Whether it stays although nothing uses it. A struct is no more than its members."""
    return not source.path.steps and source.kind != "struct"


def _is_among(source: Source, parameters: Collection[int]) -> bool:
    return source.kind == "array" and not source.path.steps and source.path.parameter in parameters


def _is_direct(interface: Interface) -> bool:
    plain = all(
        each.kind in ("number", "array") and each == Source(each.kind, each.path._replace(steps=()))
        for each in interface.sources
    )
    return plain and len(interface.sources) == len(interface.parameters)


def _retyped(
    views: dict[ir.Tensor, ir.Tensor],
    used: set[ir.Tensor],
    tables: dict[ir.Tensor, StaticArray],
    params: Collection[object],
) -> dict[ir.Tensor, ir.Tensor]:
    """Bytes that are only used as other types become an array of the narrowest of those."""
    retyped = {}
    for base in dict.fromkeys(views.values()):
        dtype = min((x.dtype for x in views if views[x] is base), key=lambda each: each.size)
        is_whole = base not in tables or not tables[base].data.size % dtype.size
        if base not in used and base.rank == base.dtype.size == 1 and is_whole:
            length = base.shape[0] // (1 if base in params else dtype.size)
            retyped[base] = replace(base, dtype=dtype, shape=(length,))
    return retyped


def _taking(source: Source, param: ir.Tensor, seen: list[ir.DType], is_void: bool) -> Source:
    """A `void *` takes an array of any type that it is used as, or bytes."""
    if not seen:
        return source
    alignment = max(source.alignment, *(dtype.size for dtype in seen))
    if is_void and any(dtype.size == 1 for dtype in seen):
        return replace(source, types=None, alignment=alignment)
    own = source.types or (param.dtype.numpy,)
    others = [dtype.numpy for dtype in seen] if is_void or len(own) > 1 else []
    return replace(source, types=(*own, *others), alignment=alignment)


def _with_views(
    stmts: ir.Body, views: dict[ir.Tensor, ir.Tensor], retyped: dict[ir.Tensor, ir.Tensor]
) -> ir.Body:
    """Each is declared after its base, and those of parameters first."""
    if not views:
        return stmts

    def views_of(base: ir.Tensor) -> list[ir.Stmt]:
        return [ir.View(view, retyped.get(base, base)) for view in views if views[view] is base]

    def rule(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Alloc):
            return (stmt,)
        return replace(stmt, tensor=retyped.get(stmt.tensor, stmt.tensor)), *views_of(stmt.tensor)

    local = ir.allocated_tensors(stmts)
    given = [
        x for base in dict.fromkeys(views.values()) if base not in local for x in views_of(base)
    ]
    return (*given, *ir.transform(stmts, rule))


def _reports(
    reader: Parameters,
    cursors: list[Cursor],
    params: list[ir.Tensor | ir.Var],
    moves: ir.Tensor,
    location: ir.Location | None,
) -> Iterator[ir.Stmt]:
    """Tells the caller where each pointer is left."""
    for number, cursor in enumerate(cursors):
        position, size = ir.as_index(UNMOVED), ir.as_index(1)
        for place, tensor in enumerate(cursor.tensors):
            source = reader.sources.get(root := reader.root(tensor))
            is_struct = isinstance(element_type(cursor.target), StructType)
            if is_struct or source is None or source.kind != "array":
                what = f"the member {cursor.name}" if cursor.path else "the result"
                message = f"{what} can only be left pointing into an argument's array of numbers"
                raise ir.ParseError(message, location)
            which = cursor.which if place else None
            is_here = ir.prim("eq", which, ir.const(place, ir.INT32)) if which else ir.TRUE
            position = ir.select(is_here, ir.as_index(params.index(root)), position)
            size = ir.select(is_here, ir.as_index(tensor.dtype.size), size)
        position = ir.select(ir.equal(cursor.offset, UNSET), ir.as_index(UNMOVED), position)
        position = ir.select(cursor.nulled or ir.FALSE, ir.as_index(NULL), position)
        yield ir.Store(moves[2 * number], position, location=location)
        yield ir.Store(moves[2 * number + 1], cursor.offset * size, location=location)
