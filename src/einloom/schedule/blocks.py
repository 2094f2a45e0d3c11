"""Queries about blocks, and the notes that they and loops can carry."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from einloom import analysis, ir
from einloom.schedule.tree import (
    Place,
    Refusal,
    blocks_under,
)

ROOT = "root"


def root_of(func: ir.Func) -> Place:
    """The whole body as a block, for a function that has none by that name."""
    return Place(func, (ir.Block(ROOT, (), (), func.loops),))


def related(place: Place, producers: bool) -> list[ir.Block]:
    """The blocks of the same scope that write what this one reads, or read what it writes."""
    scope = place.ancestor(place.scope_depth - 1) if place.scope_depth else root_of(place.func)
    blocks = [inner.block for inner in blocks_under(scope)]
    position = next((n for n, block in enumerate(blocks) if block is place.block), 0)

    def feeds(first: ir.Block, second: ir.Block) -> bool:
        return bool(analysis.written((first,)) & analysis.used((second,)))

    if producers:
        return [block for block in blocks[:position] if feeds(block, place.block)]
    return [block for block in blocks[position + 1 :] if feeds(place.block, block)]


def annotated(place: Place, key: str, value: Any) -> ir.Func:
    """A value of None removes the note."""
    stmt = place.stmt
    assert isinstance(stmt, ir.For | ir.Block)
    notes = dict(stmt.annotations)
    if not isinstance(key, str):
        raise Refusal(f"needs a string as the key, not {key!r}")
    if (key in notes) != (value is None):
        raise Refusal(f'finds {"a" if key in notes else "no"} note "{key}" there')
    notes[key] = None if value is None else _note(value)
    stmt = replace(stmt, annotations=tuple(sorted(n for n in notes.items() if n[1] is not None)))
    if isinstance(stmt, ir.Block) and stmt.name == ROOT and not place.depth:
        is_whole = stmt.body is place.func.loops or len(place.func.loops) == 1
        if is_whole and not stmt.axes:
            return replace(place.func, body=(stmt,) if stmt.annotations else stmt.body)
    return place.replaced((stmt,))


def _note(value: Any) -> Any:
    match value:
        case bool() | int() | float() | str():
            return value
        case Mapping():
            return tuple(sorted((str(key), _note(each)) for key, each in value.items()))
        case list() | tuple():
            return tuple(map(_note, value))
    if not hasattr(value, "__index__"):
        raise Refusal(f"needs a number, a string, or a list or dict of those, not {value!r}")
    return value.__index__()
