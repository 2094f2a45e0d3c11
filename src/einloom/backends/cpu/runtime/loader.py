"""Puts an object in this process's memory.

We do it ourselves: LLVM's linker keeps 9 KB of each object for good, and importing it takes longer
than all else that a kernel from the cache needs. Objects are Mach-O on macOS, and otherwise ELF.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterable, Mapping
from errno import ENOMEM
from functools import cache
from typing import Protocol

from einloom import platforms
from einloom.backends.cpu.runtime import elf
from einloom.backends.cpu.runtime.relocations import CPUS, RelocationRules
from einloom.ir.errors import Error, OutOfMemory

_LINK_BYTES = 16  # a jump, and then the cell that it goes through


class Library(Protocol):
    """Code in memory, which stays there for as long as this object lives."""

    def __getitem__(self, symbol: str) -> int: ...


def load(code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    """What the object needs beyond `imports` comes from this process."""
    try:
        return _Mapped(Image(read(code), mmap.PAGESIZE), exports, imports)
    except OSError as error:
        kind = OutOfMemory if error.errno == ENOMEM else Error
        raise kind(f"the system gives no memory for machine code: {error.strerror}") from None


def read(code: bytes) -> elf.Object:
    if code.startswith(elf.MAGIC):
        return elf.read(code)
    from einloom.backends.cpu.runtime import macho

    assert code.startswith(macho.MAGIC), "an object of a kind that no supported platform has"
    return macho.read(code)


def _rules_for(object: elf.Object) -> RelocationRules:
    if (cpu := CPUS.get(object.architecture)) is None:
        raise Error(f"machine code can only be loaded on {' and '.join(CPUS)}")
    kinds = {each.kind for section in object.sections.values() for each in section.relocations}
    if unknown := kinds - cpu.rules.keys():
        raise Error(f"can't load machine code that has an ELF relocation of type {min(unknown)}")
    return cpu


class Image:
    """Where each part of an object goes: code, constants and links, and then pages of variables."""

    def __init__(self, object: elf.Object, page_bytes: int) -> None:
        self._object, self._cpu = object, _rules_for(object)
        self._starts: dict[int, int] = {}
        self.size = 0
        self._place(writable=False)
        linked = {
            each.symbol
            for section in object.sections.values()
            for each in section.relocations
            if self._cpu.rules[each.kind].way != "direct"
        }
        self._links = {symbol: self._take(_LINK_BYTES, _LINK_BYTES) for symbol in sorted(linked)}
        self.constant_bytes = self._take(0, page_bytes)
        self._place(writable=True)

    def _place(self, writable: bool) -> None:
        for number, section in self._object.sections.items():
            if section.writable == writable:
                self._starts[number] = self._take(section.size, section.alignment)

    def _take(self, size: int, alignment: int) -> int:
        start = self.size + -self.size % alignment
        self.size = start + size
        return start

    def exports(self) -> dict[str, int]:
        """The offset of each symbol that others may use."""
        defined = (each for each in self._object.symbols if each.exported and each.section)
        return {each.name: self._starts[each.section] + each.offset for each in defined}

    def write(self, memory: memoryview | bytearray, base: int, find: Callable[[str], int]) -> None:
        """Fills zeroed memory that will be at `base`. `find` gives the addresses of imports."""

        def put(offset: int, content: bytes) -> None:
            memory[offset : offset + len(content)] = content

        def address(number: int) -> int:
            name, section, offset, _ = self._object.symbols[number]
            return base + self._starts[section] + offset if section else find(name)

        for symbol, start in self._links.items():
            put(start, self._cpu.jump + address(symbol).to_bytes(8, "little"))
        for number, section in self._object.sections.items():
            put(self._starts[number], section.content)
            for offset, kind, symbol, addend in section.relocations:
                size, encode, way = self._cpu.rules[kind]
                if way == "cell":
                    goal = base + self._links[symbol] + len(self._cpu.jump)
                elif way == "jump" and not self._object.symbols[symbol].section:
                    goal = base + self._links[symbol]
                else:
                    goal = address(symbol)
                place = self._starts[number] + offset
                old = int.from_bytes(section.content[offset : offset + size], "little")
                put(place, encode(old, goal + addend, base + place).to_bytes(size, "little"))


class _Mapped:
    def __init__(self, image: Image, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        self._memory = platforms.zeroed_pages(image.size)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        image.write(self._memory, base, lambda name: imports.get(name) or _in_process(name))
        platforms.make_executable(base, image.constant_bytes)
        offsets = image.exports()
        self._addresses = {name: base + offsets[name] for name in exports}

    def __getitem__(self, symbol: str) -> int:
        return self._addresses[symbol]


@cache
def _in_process(name: str) -> int:
    if address := platforms.symbol_address(name):
        return address
    raise Error(f"compiled code needs {name}, which no loaded library has")
