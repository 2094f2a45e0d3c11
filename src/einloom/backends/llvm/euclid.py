"""The greatest common divisor: the one scalar operation that needs a loop."""

from einloom.backends.llvm.builder import LlvmBuilder, LlvmValue, mangled, vector_type

# A lane that has finished divides by 1, which keeps its remainder at 0.
_DEFINITION = """define internal {T} @{name}({T} %x, {T} %y) {{
entry:
  br label %test
test:
  %a = phi {T} [%x, %entry], [%kept, %step]
  %b = phi {T} [%y, %entry], [%rest, %step]
  %busy = icmp ne {T} %b, zeroinitializer
  %lanes = bitcast {mask} %busy to {bits}
  %any = icmp ne {bits} %lanes, 0
  br i1 %any, label %step, label %done
step:
  %divisor = select {mask} %busy, {T} %b, {T} {one}
  %rest = urem {T} %a, %divisor
  %kept = select {mask} %busy, {T} %b, {T} %a
  br label %test
done:
  ret {T} %a
}}"""


def gcd(builder: LlvmBuilder, a: LlvmValue, b: LlvmValue) -> LlvmValue:
    """Of unsigned numbers."""
    a, b = builder.broadcast(a, b)
    name, one = (
        f"gcd.{mangled(a.element, a.lanes)}",
        builder.splat(LlvmValue("1", a.element), a.lanes),
    )
    mask, bits = vector_type("i1", a.lanes), f"i{a.lanes or 1}"
    builder.declarations.add(
        _DEFINITION.format(T=a.type, name=name, mask=mask, bits=bits, one=one.name)
    )
    return builder.pinned(a.element, a.lanes, f"call {a.type} @{name}({a}, {b})")
