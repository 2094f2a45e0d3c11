"""Reads a relocatable ELF object, as LLVM writes one for a 64-bit little-endian CPU."""

import struct
from typing import NamedTuple

MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian

_ARCHITECTURES = {62: "x86_64", 183: "aarch64"}
_HEADER = struct.Struct("<18xH20xQ12xHH")
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<IIQ8xQQIIQ8x", "<IBxHQ8x", "<QIIq"))
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8  # types of section
_WRITABLE, _IN_MEMORY = 1, 2  # their flags


class Relocation(NamedTuple):
    """A place in a section that is to hold the address of a symbol, in some form."""

    offset: int
    kind: int
    symbol: int  # by its place in `Object.symbols`
    addend: int


class Section(NamedTuple):
    content: bytes  # shorter than `size` if it ends in zeros
    size: int
    alignment: int
    writable: bool
    relocations: list[Relocation]


class Symbol(NamedTuple):
    name: str
    section: int  # a key of `Object.sections`, or 0 if something else must define it
    offset: int
    exported: bool


class Object(NamedTuple):
    architecture: str  # empty if it is none that we know
    sections: dict[int, Section]  # those that running code needs
    symbols: list[Symbol]


def read(code: bytes) -> Object:
    machine, start, count, names = _HEADER.unpack_from(code)
    headers = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))

    def content(number: int) -> bytes:
        _, type, _, offset, size, *_ = headers[number]
        return b"" if type == _ZEROS else code[offset : offset + size]

    def text(table: int, offset: int) -> str:
        first = headers[table][3] + offset
        return code[first : code.index(0, first)].decode()

    sections = {
        number: Section(content(number), size, max(alignment, 1), bool(flags & _WRITABLE), [])
        for number, (name, _, flags, _, size, _, _, alignment) in enumerate(headers)
        if flags & _IN_MEMORY and text(names, name) != ".eh_frame"  # nothing unwinds through us
    }
    symbols = []
    for number, (_, type, _, _, _, link, subject, _) in enumerate(headers):
        if type == _SYMBOL_TABLE:
            symbols = [
                Symbol(text(link, name), section, offset, traits >> 4 != 0)
                for name, traits, section, offset in _SYMBOL.iter_unpack(content(number))
            ]
        elif type == _RELOCATIONS and subject in sections:
            entries = _RELOCATION.iter_unpack(content(number))
            sections[subject].relocations.extend(map(Relocation._make, entries))
    return Object(_ARCHITECTURES.get(machine, ""), sections, symbols)
