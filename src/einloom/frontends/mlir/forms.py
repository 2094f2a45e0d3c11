"""Reads an operation by the form in its row of the table."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from einloom.frontends.mlir.affine_maps import affine_map
from einloom.frontends.mlir.attributes import scalar_type
from einloom.frontends.mlir.syntax import I1, INDEX, Operation, ScalarType, ShapedType, Type
from einloom.frontends.mlir.table import Row

if TYPE_CHECKING:
    from einloom.frontends.mlir.parser import Parser

_FLAGS = re.compile(r"(?:fastmath|overflow)\s*<[\w\s,]*>|(?:exact|nneg)\b")


def operand_groups(row: Row) -> tuple[list[str], list[bool]]:
    """The names of a row's operands in generic order, and whether each may be any number."""
    names, is_list, is_optional = [], [], False
    for word in (row.order or row.form).split():
        is_optional = word == "?(" or (is_optional and word != "?)")
        if word[0] in "%[" and len(word) > 1:
            names.append(word.strip("%*[]"))
            is_list.append(is_optional or word[-1] in "*]")
    return names, is_list


def read_form(parser: Parser, op: Operation, form: str, before_region: bool = False) -> None:
    words, last, skipping = form.split(), None, False
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if skipping or word == "?)":
            skipping = word != "?)"
            continue
        while parser.match(_FLAGS):
            pass
        if not word.startswith("#"):
            parser.attributes_of(op, before_region or "region" in words)
        if word == "?(":
            skipping = not parser.sees(following)
        elif word.startswith("=") and word != "=":
            op.types.append(_derived(parser, word, last))
        else:
            last = _read_word(parser, op, word) or last
    parser.attributes_of(op, before_region)


def _read_word(parser: Parser, op: Operation, word: str) -> Type | None:
    """Gives the type that it read, if any."""
    name = word.strip("%#+@*[]")
    if word.startswith("%"):
        op.operands[name] = parser.uses() if word.endswith("*") else [parser.use()]
    elif word.startswith("#"):
        op.attributes[name] = parser.attribute()
    elif word.startswith(("+", "@")):
        op.attributes[name] = parser.integer() if word[0] == "+" else affine_map(parser)
    elif word.startswith("[") and name:
        parser.mixed(op, name)
    elif word == "region":
        op.regions.append(parser.region())
    elif word == "function":
        op.types = parser.function_type([use for uses in op.operands.values() for use in uses])
    elif word == "T":
        return parser.type()
    elif word == "T*":
        op.types += (
            parser.enclosed("(", parser.type) if parser.sees("(") else parser.separated(parser.type)
        )
    elif word == "T(*)":
        type = parser.type()
        for uses in op.operands.values():
            parser.check_types(uses, [type] * len(uses))
        return type
    elif word.startswith("T("):
        uses = op.operands.get(word[2:-1], [])
        types = parser.types_of(uses)
        return types[-1] if types else None
    else:
        parser.expect(word)
    return None


def _derived(parser: Parser, rule: str, type: Type | None) -> Type:
    match rule, type:
        case "=index", _:
            return INDEX
        case "=bool", _:
            return I1
        case "=same", ScalarType() | ShapedType() | str():
            return type
        case "=element", ShapedType(element=element):
            return element
        case "=mask" | "=part", ShapedType(element=element):
            part = _derived(parser, rule, element)
            assert isinstance(part, ScalarType)
            return replace(type, element=part)
        case "=mask", ScalarType():
            return I1
        case "=part", ScalarType(dtype=dtype):
            return scalar_type(dtype.real)
    raise parser.error(f"the operation before this can't take {type}")
