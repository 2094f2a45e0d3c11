"""Instructions in which each 32-bit lane sums a few products of narrow numbers."""

from typing import NamedTuple

from einloom import ir

_INT8, _UINT8, _INT16 = map(ir.dtype, ("int8", "uint8", "int16"))


class DotInstruction(NamedTuple):
    name: str  # of the built-in pattern for one such instruction
    intrinsic: str
    features: tuple[str, ...]  # any one will do
    lanes: int
    left: ir.DType  # the same terms for every lane
    right: ir.DType
    accumulates: bool = True
    is_offset: bool = False  # the instruction takes `left` as unsigned, so 128 is added to it
    # Of `left`, where pairs are summed in 16 bits, and those sums then by the intrinsic `widening`.
    ceiling: int | None = None
    widening: str | None = None

    @property
    def terms(self) -> int:
        return 32 // self.left.bits


def _x86(bits: int, pairs: str, bytes: str, feature: str) -> list[DotInstruction]:
    vnni = ("avx512vnni",) if bits == 512 else ("avxvnni", "avx512vnni")
    lanes, of_bytes, of_words = bits // 32, *(f"llvm.x86.avx512.{n}.{bits}" for n in _VNNI)
    return [
        DotInstruction(f"vpdpbusd_{bits}", of_bytes, vnni, lanes, _UINT8, _INT8),
        DotInstruction(f"vpdpbusd_signed_{bits}", of_bytes, vnni, lanes, _INT8, _INT8, True, True),
        DotInstruction(f"vpdpwssd_{bits}", of_words, vnni, lanes, _INT16, _INT16),
        DotInstruction(
            f"pmaddubsw_{bits}",
            bytes,
            (feature.replace("sse2", "ssse3"),),
            lanes,
            _UINT8,
            _INT8,
            False,
            ceiling=128,
            widening=pairs,
        ),
        DotInstruction(f"pmaddwd_{bits}", pairs, (feature,), lanes, _INT16, _INT16, False),
    ]


# The patterns for bfloat16 take a whole strip of so many columns, as they have to test its data.
BFLOAT16_STRIPS = {width: f"vdpbf16ps_{width}" for width in (64, 32, 16)}

_VNNI = ("vpdpbusd", "vpdpwssd")
_NEON = "llvm.aarch64.neon.{}.v4i32.v16i8"

# The widest first, and of one width the fastest.
DOT_INSTRUCTIONS = (
    *_x86(512, "llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512", "avx512bw"),
    *_x86(256, "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw", "avx2"),
    *_x86(128, "llvm.x86.sse2.pmadd.wd", "llvm.x86.ssse3.pmadd.ub.sw.128", "sse2"),
    DotInstruction("sdot_128", _NEON.format("sdot"), ("dotprod",), 4, _INT8, _INT8),
    DotInstruction("udot_128", _NEON.format("udot"), ("dotprod",), 4, _UINT8, _UINT8),
)
