"""Keeps LLVM from fusing a truncation into a masked store.

With AVX-512, LLVM 22 turns such a store into a scalar one if it finds that only one lane is active,
and forgets the truncation, so it writes past the element. Any pass may make the mask constant, and
the vectoriser writes masked stores of its own, so the fence goes in after them all.
"""

import itertools
import re

INTRINSIC = re.compile(r"llvm\.masked\.store\.v(\d+)i(8|16|32)\.")

_CALL = re.compile(rf"^(.*call void @{INTRINSIC.pattern}\w+\(<[^>]+> )(%[^,]+)", re.MULTILINE)


def fenced(text: str) -> str:
    """A module's text, with each masked store's value passed through a fence, which is free."""
    numbers, declarations = itertools.count(), set()

    def fence(call: re.Match[str]) -> str:
        start, lanes, bits, value = call[1], int(call[2]), int(call[3]), call[4]
        words, name = -(-lanes * bits // 32), f"%fenced.{next(numbers)}"
        padded = words * 32 // bits  # only floats can be fenced
        stored, whole, floats = (
            f"<{lanes} x i{bits}>",
            f"<{padded} x i{bits}>",
            f"<{words} x float>",
        )
        intrinsic = f"{floats} @llvm.arithmetic.fence.v{words}f32"
        if f"declare {intrinsic}" not in text:
            declarations.add(f"declare {intrinsic}({floats})")
        return f"""\
  {name}.whole = shufflevector {stored} {value}, {stored} zeroinitializer, {_picks(padded, lanes)}
  {name}.in = bitcast {whole} {name}.whole to {floats}
  {name}.out = call {intrinsic}({floats} {name}.in)
  {name}.bits = bitcast {floats} {name}.out to {whole}
  {name} = shufflevector {whole} {name}.bits, {whole} poison, {_picks(lanes, lanes)}
{start}{name}"""

    return "\n".join([_CALL.sub(fence, text), *sorted(declarations)])


def _picks(count: int, lanes: int) -> str:
    """A shuffle's first `lanes` in order, and then the first lane of its second operand."""
    return f"<{count} x i32> <{', '.join(f'i32 {min(at, lanes)}' for at in range(count))}>"
