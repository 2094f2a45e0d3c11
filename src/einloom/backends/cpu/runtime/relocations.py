"""How each CPU's instructions hold addresses: the relocations of small, movable code."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

# From the bytes at a place, the address that they should lead to, and the place's own address.
Encoder = Callable[[int, int, int], int]


class Rule(NamedTuple):
    size: int
    encode: Encoder
    # What the address is of: the symbol; a nearby cell that holds the symbol's address; or, if the
    # symbol may be far away, a nearby jump to it.
    way: Literal["direct", "cell", "jump"] = "direct"


class RelocationRules(NamedTuple):
    rules: dict[int, Rule]
    jump: bytes  # eight bytes of code that go to the address in the next eight


def _absolute(_: int, address: int, place: int) -> int:
    return address


def _signed(value: int, bits: int) -> int:
    assert -1 <= value >> (bits - 1) <= 0, "an address is out of its instruction's reach"
    return value % (1 << bits)


def _relative(bits: int, _: int, address: int, place: int) -> int:
    return _signed(address - place, bits)


def _branch(bits: int, shift: int, word: int, address: int, place: int) -> int:
    return word | _signed((address - place) >> 2, bits) << shift


def _page(word: int, address: int, place: int) -> int:
    pages = _signed((address >> 12) - (place >> 12), 21)
    return word | (pages & 3) << 29 | (pages >> 2) << 5


def _within_page(scale: int, word: int, address: int, place: int) -> int:
    return word | (address & 0xFFF) >> scale << 10


_NEAR, _FAR = partial(_relative, 32), partial(_relative, 64)

# The numbers are those of each CPU's supplement to the ELF standard.
CPUS = {
    "x86_64": RelocationRules(
        {
            1: Rule(8, _absolute),
            2: Rule(4, _NEAR),
            4: Rule(4, _NEAR, "jump"),
            24: Rule(8, _FAR),
            **dict.fromkeys((9, 41, 42), Rule(4, _NEAR, "cell")),
        },
        bytes.fromhex("ff2502000000 cccc"),  # jmp *2(%rip)
    ),
    "aarch64": RelocationRules(
        {
            257: Rule(8, _absolute),
            260: Rule(8, _FAR),
            261: Rule(4, _NEAR),
            275: Rule(4, _page),
            **{
                kind: Rule(4, partial(_within_page, scale))
                for kind, scale in {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}.items()
            },
            **dict.fromkeys((273, 280), Rule(4, partial(_branch, 19, 5))),
            **dict.fromkeys((282, 283), Rule(4, partial(_branch, 26, 0), "jump")),
            311: Rule(4, _page, "cell"),
            312: Rule(4, partial(_within_page, 3), "cell"),
        },
        bytes.fromhex("50000058 00021fd6"),  # ldr x16, 8; br x16
    ),
}
