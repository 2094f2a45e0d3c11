"""`#sparse_tensor.encoding`, in each of the spellings that it has had."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from einloom import ir
from einloom.frontends.mlir.affine_maps import declared_inputs, expression
from einloom.frontends.mlir.lexer import WORD, Lexer, unsupported
from einloom.frontends.mlir.syntax import AffineMap, Encoding

_FIELDS = {
    "map": "map",
    **dict.fromkeys(["lvlTypes", "dimLevelType"], "kinds"),
    **dict.fromkeys(["dimToLvl", "dimOrdering", "higherOrdering"], "order"),
    **dict.fromkeys(["posWidth", "pointerBitWidth"], "pos_bits"),
    **dict.fromkeys(["crdWidth", "indexBitWidth"], "crd_bits"),
    **dict.fromkeys(["explicitVal", "implicitVal"], "hint"),
}
_KINDS = re.compile(r"dense|batch|(loose_)?compressed|singleton|\d+:\d+")
_OLD_PROPERTIES = re.compile(r"([-_]n[uo])+$")


class _WrittenLevel(NamedTuple):
    kind: str
    axis: int
    block: int | None
    interior: bool


def encoding(lexer: Lexer, attribute: Callable[[], Any]) -> Encoding:
    location, fields = lexer.location(), dict[str, Any]()

    def field() -> None:
        if fields and lexer.sees("}"):  # after a trailing comma
            return
        start, name = lexer.position, lexer.need(WORD, "a field of the encoding")
        if name not in _FIELDS:
            raise unsupported(f"the field {name} of an encoding", lexer.location(start))
        lexer.expect("=")
        fields.update(_level_map(lexer) if name == "map" else {_FIELDS[name]: attribute()})

    lexer.enclosed("{", field)
    kinds = fields.get("kinds")
    if not (isinstance(kinds, list) and kinds and all(isinstance(kind, str) for kind in kinds)):
        raise ir.ParseError("an encoding needs a `map`, or a list of level types", location)
    dimensions = tuple(ir.Var("d") for _ in kinds)
    order = fields.get("order", AffineMap(dimensions, dimensions))
    if not isinstance(order, AffineMap) or len(order.results) != len(kinds):
        raise ir.ParseError(f"the ordering must be a map to {len(kinds)} levels", location)
    levels = [_level(*pair, order, location) for pair in zip(kinds, order.results, strict=True)]
    levels = _with_groups_joined(levels, location)
    grid, inner = levels[: len(order.inputs)], levels[len(order.inputs) :]
    cuts = {level.axis: level.block for level in grid if level.block}
    interiors = [_WrittenLevel("dense", axis, block, True) for axis, block in sorted(cuts.items())]
    if any(level.interior for level in grid) or sorted(inner, key=lambda n: n.axis) != interiors:
        raise unsupported("a block whose levels are not dense and innermost", location)
    try:
        format = ir.Format(
            [level.kind for level in grid],
            [level.axis for level in grid],
            pos_bits=fields.get("pos_bits") or None,
            crd_bits=fields.get("crd_bits") or None,
            block=[cuts.get(axis, 1) for axis in range(len(grid))] if cuts else None,
        )
    except ir.ArgumentError as error:
        raise ir.ParseError(error.message, location) from None
    return Encoding(format, tuple(level.axis for level in inner), fields.get("soa", False))


def _with_groups_joined(levels: list[_WrittenLevel], location: ir.Location) -> list[_WrittenLevel]:
    """MLIR writes n:m as a dense level of groups and a structured one within each."""
    if not any(":" in level.kind for level in levels):
        return levels
    match levels:
        case [*above, ("dense", axis, int(m), False), (kind, same, size, True)]:
            is_last = not any(":" in level.kind for level in above)
            if is_last and (axis, m) == (same, size) and kind.endswith(f":{m}"):
                return [*above, _WrittenLevel(kind, axis, None, False)]
    wanted = "`j floordiv m : dense, j mod m : structured[n, m]`"
    raise unsupported(f"a structured level that doesn't end the map as {wanted}", location)


def _level_map(lexer: Lexer) -> dict[str, Any]:
    inputs, variable = declared_inputs(lexer)
    kinds, properties = [], []  # the kinds imply all the properties but one

    def level() -> ir.Expr:
        index = expression(lexer, variable)
        lexer.expect(":")
        kinds.append(lexer.need(WORD, "a level type"))
        while lexer.sees("[") or lexer.sees("("):
            properties.append(lexer.skip_brackets())
            ratio = re.fullmatch(r"(\d+)\s*,\s*(\d+)", properties[-1])
            if kinds[-1] == "structured" and ratio:
                kinds[-1] = ":".join(ratio.groups())
        return index

    lexer.expect("->")
    order = AffineMap(inputs, tuple(lexer.enclosed("(", level)))
    return {"order": order, "kinds": kinds, "soa": any("soa" in each for each in properties)}


def _level(kind: str, index: ir.Expr, order: AffineMap, location: ir.Location) -> _WrittenLevel:
    kind = _OLD_PROPERTIES.sub("", kind)
    if not _KINDS.fullmatch(kind):
        raise unsupported(f"the level type {kind!r}", location)
    match index:
        case ir.Var():
            return _WrittenLevel(kind, order.inputs.index(index), None, False)
        case ir.Prim("floordiv" | "mod" as op, (ir.Var() as dimension, ir.Const(block))):
            return _WrittenLevel(kind, order.inputs.index(dimension), block, op == "mod")
    raise unsupported(f"a level indexed by {index}", location)
