"""Reads a Mach-O object, as LLVM writes one for macOS on Arm, in the terms of an ELF one."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from einloom.backends.cpu.runtime.elf import Object, Relocation, Section, Symbol
from einloom.ir.errors import Error

MAGIC = bytes.fromhex("cffaedfe 0c000001")  # 64 bits, little-endian, Arm

_HEADER, _COMMAND = struct.Struct("<16xI12x"), struct.Struct("<II")
_SECTION, _SYMBOL = struct.Struct("<16s16sQQIIIII12x"), struct.Struct("<IBBxxQ")
_SYMBOL_TABLE, _SEGMENT, _SEGMENT_BYTES = 0x2, 0x19, 72  # commands
_ZEROS = 1  # a type of section
_UNWINDING = (b"__compact_unwind", b"__eh_frame")  # nothing unwinds through us

# Mach-O's types of relocation, and ELF's for the same thing.
_UNSIGNED, _SUBTRACTOR, _WITHIN_PAGE, _ADDEND = 0, 1, 4, 10
_INSTRUCTIONS = {2: 283, 3: 275, 5: 311, 6: 312}
_ABSOLUTE, _RELATIVE_BY_SIZE = 257, {4: 261, 8: 260}
_ADDITION, _ACCESS_BY_SCALE = 277, (278, 284, 285, 286, 299)


class _Header(NamedTuple):
    name: bytes
    segment: bytes
    address: int
    size: int
    offset: int
    alignment_bits: int
    relocations_at: int
    relocation_count: int
    flags: int


def read(code: bytes) -> Object:
    headers: dict[int, _Header] = {}
    symbols: list[Symbol] = []
    for kind, body in _commands(code):
        if kind == _SEGMENT:
            rows = _SECTION.iter_unpack(body[_SEGMENT_BYTES:])
            headers = dict(enumerate(map(_Header._make, rows), 1))
        elif kind == _SYMBOL_TABLE:
            start, count, names = struct.unpack_from("<8xIII", body)
            table = code[start : start + count * _SYMBOL.size]
            for name, traits, section, address in _SYMBOL.iter_unpack(table):
                text = code[names + name : code.index(0, names + name)].decode()
                offset = address - headers[section].address if section else 0
                symbols.append(Symbol(text.removeprefix("_"), section, offset, bool(traits & 1)))
    sections = {}
    for number, header in headers.items():
        if header.name.rstrip(b"\0") not in _UNWINDING:
            is_zeros = header.flags & 0xFF == _ZEROS
            content = b"" if is_zeros else code[header.offset : header.offset + header.size]
            table = code[header.relocations_at :][: 8 * header.relocation_count]
            relocations = list(_relocations(table, content, number, symbols))
            writable, alignment = header.segment.startswith(b"__DATA"), 1 << header.alignment_bits
            sections[number] = Section(content, header.size, alignment, writable, relocations)
    return Object("aarch64", sections, symbols)


def _commands(code: bytes) -> Iterator[tuple[int, bytes]]:
    (count,), place = _HEADER.unpack_from(code), _HEADER.size
    for _ in range(count):
        kind, size = _COMMAND.unpack_from(code, place)
        yield kind, code[place : place + size]
        place += size


def _relocations(
    table: bytes, content: bytes, section: int, symbols: list[Symbol]
) -> Iterator[Relocation]:
    """Data holds its own addend. An instruction's, or what to subtract, is in the entry before."""
    addend, origin = 0, None
    for offset, bits in struct.iter_unpack("<II", table):
        symbol, size, kind = bits & 0xFFFFFF, 1 << (bits >> 25 & 3), bits >> 28
        held = int.from_bytes(content[offset : offset + size], "little", signed=True)
        if kind == _ADDEND:
            addend = (symbol ^ 0x800000) - 0x800000
            continue
        if not bits >> 27 & 1:
            raise Error("can't load machine code that has a Mach-O relocation without a symbol")
        if kind == _SUBTRACTOR and symbols[symbol].section == section:
            origin = symbols[symbol].offset
            continue
        if kind == _UNSIGNED and origin is not None:
            yield Relocation(offset, _RELATIVE_BY_SIZE[size], symbol, held + offset - origin)
        elif kind == _UNSIGNED and size == 8:
            yield Relocation(offset, _ABSOLUTE, symbol, held)
        elif kind == _WITHIN_PAGE:
            yield Relocation(offset, _within_page(held), symbol, addend)
        elif kind in _INSTRUCTIONS:
            yield Relocation(offset, _INSTRUCTIONS[kind], symbol, addend)
        else:
            raise Error(f"can't load machine code that has a Mach-O relocation of type {kind}")
        addend, origin = 0, None


def _within_page(instruction: int) -> int:
    """A load or a store counts its offset in elements, whose size only the instruction tells."""
    if instruction & 0x3B000000 != 0x39000000:
        return _ADDITION
    is_whole_vector = instruction & 0xC4800000 == 0x04800000
    return _ACCESS_BY_SCALE[4 if is_whole_vector else instruction >> 30 & 3]
