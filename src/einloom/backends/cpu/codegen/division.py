"""Integer division of vectors, for which no CPU has an instruction. No divisor may trap."""

from einloom.backends.llvm.builder import LlvmBuilder, LlvmValue, integer, vector_type


def divide(builder: LlvmBuilder, instruction: str, a: LlvmValue, b: LlvmValue) -> LlvmValue | None:
    """`sdiv`, `udiv`, `srem` or `urem`. None where LLVM's own code is as good."""
    bits, is_signed = _bits(a), instruction[0] == "s"
    if b.lanes and bits < 64:
        quotient = _in_floats(builder, a, b, is_signed)
    elif b.lanes or not a.lanes or (b.name[0] != "%" and _is_easy(int(b.name), bits)):
        return None
    elif is_signed:
        signs = [builder.binary("ashr", x, integer(bits - 1, a.element)) for x in (a, b)]
        sizes = [_signed(builder, x, sign) for x, sign in zip((a, b), signs, strict=True)]
        quotient = _signed(builder, _by_reciprocal(builder, *sizes), builder.binary("xor", *signs))
    else:
        quotient = _by_reciprocal(builder, a, b)
    if instruction.endswith("div"):
        return quotient
    return builder.binary("sub", a, builder.binary("mul", quotient, b))


def _bits(value: LlvmValue) -> int:
    return int(value.element[1:])


def _is_easy(constant: int, bits: int) -> bool:
    return bits < 64 or abs(constant).bit_count() == 1


def _signed(builder: LlvmBuilder, value: LlvmValue, sign: LlvmValue) -> LlvmValue:
    """Negated where `sign` is all ones."""
    return builder.binary("sub", builder.binary("xor", value, sign), sign)


def _in_floats(builder: LlvmBuilder, a: LlvmValue, b: LlvmValue, is_signed: bool) -> LlvmValue:
    """With so many digits to spare, rounding never carries a quotient up to the next integer."""
    real, kind = "float" if _bits(a) <= 16 else "double", "s" if is_signed else "u"
    ratio = builder.binary("fdiv", *[builder.convert(f"{kind}itofp", x, real) for x in (a, b)])
    return builder.convert(f"fpto{kind}i", ratio, a.element)


def _by_reciprocal(builder: LlvmBuilder, a: LlvmValue, b: LlvmValue) -> LlvmValue:
    """Unsigned. The reciprocal is rounded down, so the first guess is at most 1 too small."""
    one = integer(1, a.element)
    # It leaves the loop, and so any test for a divisor of 0.
    reciprocal = builder.binary(
        "udiv", integer(-1, a.element), builder.intrinsic("llvm.umax", b, one)
    )
    guess = _high_product(builder, a, reciprocal)
    rest = builder.binary("sub", a, builder.binary("mul", guess, b))
    is_short = builder.convert("sext", builder.binary("icmp uge", rest, b), a.element)
    return builder.binary("sub", guess, is_short)


def _regrouped(builder: LlvmBuilder, value: LlvmValue, element: str) -> LlvmValue:
    lanes = value.lanes * _bits(value) // int(element[1:])
    value = builder.pure(value.element, value.lanes, f"freeze {value}", value)  # idle lanes
    return builder.pure(element, lanes, f"bitcast {value} to {vector_type(element, lanes)}", value)


def _high_product(builder: LlvmBuilder, a: LlvmValue, b: LlvmValue) -> LlvmValue:
    def halves(x: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
        return builder.binary("and", x, integer(0xFFFFFFFF)), builder.binary("lshr", x, integer(32))

    if _bits(a) == 32 and a.lanes and a.lanes % 4 == 0 and not b.lanes:
        # Even and odd lanes are multiplied apart, so none has to move across the register.
        pairs, factor = _regrouped(builder, a, "i64"), builder.convert("zext", b, "i64")
        even, odd = (builder.binary("mul", x, factor) for x in halves(pairs))
        both = builder.binary("or", halves(even)[1], builder.binary("and", odd, integer(-1 << 32)))
        return _regrouped(builder, both, "i32")
    if (bits := _bits(a)) < 64:
        wide = f"i{2 * bits}"
        product = builder.binary("mul", *[builder.convert("zext", x, wide) for x in (a, b)])
        high = builder.binary("lshr", product, integer(bits, wide))
        return builder.convert("trunc", high, a.element)

    def multiply_add(x: LlvmValue, y: LlvmValue, carry: LlvmValue) -> LlvmValue:
        return builder.binary("add", builder.binary("mul", x, y), carry)

    (a_low, a_high), (b_low, b_high) = halves(a), halves(builder.splat(b, a.lanes))
    _, carry = halves(builder.binary("mul", a_low, b_low))
    middle, first = halves(multiply_add(a_high, b_low, carry))
    _, second = halves(multiply_add(a_low, b_high, middle))
    return multiply_add(a_high, b_high, builder.binary("add", first, second))
