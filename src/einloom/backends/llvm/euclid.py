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

# No CPU divides vectors of integers, but floats hold narrow ones exactly. Adding the shift rounds
# the quotient to the nearest whole number, which also takes fewer steps than rounding down.
_IN_FLOATS = """define internal {T} @{name}({T} %x, {T} %y) {{
entry:
  %first = uitofp {T} %x to {F}
  %second = uitofp {T} %y to {F}
  br label %test
test:
  %a = phi {F} [%first, %entry], [%kept, %step]
  %b = phi {F} [%second, %entry], [%next, %step]
  %busy = fcmp one {F} %b, zeroinitializer
  %lanes = bitcast {mask} %busy to {bits}
  %any = icmp ne {bits} %lanes, 0
  br i1 %any, label %step, label %done
step:
  %ratio = fdiv {F} %a, %b
  %shifted = fadd {F} %ratio, splat ({real} {shift})
  %quotient = fsub {F} %shifted, splat ({real} {shift})
  %product = fmul {F} %quotient, %b
  %rest = fsub {F} %a, %product
  %next = select {mask} %busy, {F} %rest, {F} %b
  %kept = select {mask} %busy, {F} %b, {F} %a
  br label %test
done:
  %negative = fcmp olt {F} %a, zeroinitializer
  %negated = fneg {F} %a
  %size = select {mask} %negative, {F} %negated, {F} %a
  %result = fptoui {F} %size to {T}
  ret {T} %result
}}"""
# Wide integers usually hold narrow values.
_NARROWING = """define internal {T} @{name}({T} %x, {T} %y) {{
  %both = or {T} %x, %y
  %large = icmp ugt {T} %both, splat (i64 4294967295)
  %lanes = bitcast {mask} %large to {bits}
  %any = icmp ne {bits} %lanes, 0
  br i1 %any, label %wide, label %narrow
wide:
  %slowly = call {T} @{wide}({T} %x, {T} %y)
  ret {T} %slowly
narrow:
  %a = trunc {T} %x to {N}
  %b = trunc {T} %y to {N}
  %quickly = call {N} @{narrow}({N} %a, {N} %b)
  %result = zext {N} %quickly to {T}
  ret {T} %result
}}"""


def gcd(builder: LlvmBuilder, a: LlvmValue, b: LlvmValue) -> LlvmValue:
    """Of unsigned numbers."""
    a, b = builder.broadcast(a, b)
    lanes = a.lanes

    def defined(text: str, kind: str, element: str, **others: object) -> str:
        name, mask = f"gcd.{kind}.{mangled(element, lanes)}", vector_type("i1", lanes)
        type, bits = vector_type(element, lanes), f"i{lanes or 1}"
        builder.declarations.add(text.format(T=type, name=name, mask=mask, bits=bits, **others))
        return name

    def in_floats(element: str) -> str:
        real, digits = ("double", 52) if element == "i32" else ("float", 23)
        type, shift = vector_type(real, lanes), 1.5 * 2**digits
        return defined(_IN_FLOATS, "floats", element, F=type, real=real, shift=shift)

    if lanes and a.element != "i64":
        name = in_floats(a.element)
    else:
        one = builder.splat(LlvmValue("1", a.element), lanes)
        name = defined(_DEFINITION, "plain", a.element, one=one.name)
        if lanes:
            narrow, type = in_floats("i32"), vector_type("i32", lanes)
            name = defined(_NARROWING, "any", a.element, wide=name, narrow=narrow, N=type)
    return builder.pinned(a.element, lanes, f"call {a.type} @{name}({a}, {b})")
