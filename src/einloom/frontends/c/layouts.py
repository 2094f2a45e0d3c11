"""Where the members of a struct lie, as on 64-bit Linux."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from einloom import ir
from einloom.frontends.c.values import (
    ArrayType,
    Member,
    StructType,
    Type,
    element_type,
    is_plain,
    layout,
    size_of,
)

_WIDEST = 16  # what `aligned` means with no number


class Field(NamedTuple):
    name: str
    type: Type
    attributes: str | None  # None if its place can't be told
    fault: ir.ParseError | None = None


def changes_layout(attributes: str) -> bool:
    return bool(re.search("packed|aligned", attributes))


def define(struct: StructType, fields: Sequence[Field], attributes: str | None) -> None:
    """From the first member whose place is in doubt, no offset is known, and nor is the size."""
    end: int | None = 0
    for each in fields:
        size, alignment = _size(each.type), _member_alignment(each, attributes)
        if end is None or alignment is None:
            offset = end = None
        else:
            offset = 0 if struct.is_union else _rounded_up(end, alignment)
            end = None if size is None else max(end, offset + size)
            struct.alignment = max(struct.alignment, alignment)
        struct.members[each.name] = Member(each.type, offset, each.fault)
    if not end or (asked := _asked_alignment(attributes)) is None:
        return
    struct.alignment = max(struct.alignment, asked)
    struct.size = _rounded_up(end, struct.alignment)
    struct.is_plain = all(is_plain(each.type) for each in fields)
    if struct.is_plain:
        dtypes = {layout(each.type)[0] for each in fields}
        size = min(struct.alignment, *(dtype.size for dtype in dtypes))
        is_uniform = len(dtypes) == 1 and all(dtype.size == size for dtype in dtypes)
        struct.unit = dtypes.pop() if is_uniform else ir.dtype(f"uint{8 * size}")


def numpy_type(type: Type) -> np.dtype[Any]:
    """Of a type that holds only numbers."""
    if isinstance(type, ArrayType):
        return np.dtype((numpy_type(type.element), (ir.constant(type.count or ir.FALSE) or 0,)))
    if not isinstance(type, StructType):
        return layout(type)[0].numpy
    members = type.members.values()
    parts: Any = {"names": list(type.members), "formats": [numpy_type(x.type) for x in members]}
    parts |= {"offsets": [x.offset for x in members], "itemsize": type.size}
    struct: np.dtype[Any] = np.dtype(parts)
    return struct


def _size(type: Type) -> int | None:
    try:
        return ir.constant(size_of(type))
    except ir.ParseError:
        return None


def _member_alignment(member: Field, around: str | None) -> int | None:
    element, asked = element_type(member.type), _asked_alignment(member.attributes)
    if around is None or member.attributes is None or asked is None or not _size(element):
        return None
    natural = element.alignment if isinstance(element, StructType) else _size(element) or 1
    return asked if "packed" in around + member.attributes else max(natural, asked)


def _asked_alignment(attributes: str | None) -> int | None:
    if attributes is None:
        return None
    asked = re.findall(r"aligned_*(?:\(([^)]*)\))?", attributes)
    if not all(re.fullmatch(r"([1-9]\d{0,5})?", number) for number in asked):
        return None
    return max((int(number or _WIDEST) for number in asked), default=1)


def _rounded_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
