"""Conversions between scalar types, as NumPy's `astype` does them."""

from einloom import ir
from einloom.backends.llvm.builder import LlvmBuilder, LlvmValue, literal
from einloom.backends.llvm.types import value_type


def cast(builder: LlvmBuilder, value: LlvmValue, source: ir.DType, result: ir.DType) -> LlvmValue:
    element = value_type(result)
    if result.kind == "bool":
        differs = "fcmp une" if source.kind == "float" else "icmp ne"
        return builder.binary(differs, value, literal(ir.const(0, source)))
    if source.kind == "float" and result.is_integer:
        return _truncate(builder, value, source, result)
    if source.kind == "float":
        return builder.convert("fpext" if result.bits > source.bits else "fptrunc", value, element)
    if result.kind == "float" and source.kind == "bool":  # a mask then needs no narrowing
        return builder.select(value, *(literal(ir.const(each, result)) for each in (1, 0)))
    if result.kind == "float":
        return builder.convert("sitofp" if source.kind == "int" else "uitofp", value, element)
    if result.bits < source.bits:
        return builder.convert("trunc", value, element)
    return builder.convert("sext" if source.kind == "int" else "zext", value, element)


def _truncate(
    builder: LlvmBuilder, value: LlvmValue, source: ir.DType, result: ir.DType
) -> LlvmValue:
    """Through a wide signed type, so that a value out of range wraps as it does in NumPy."""

    def frozen(instruction: str, element: str) -> LlvmValue:
        whole = builder.convert(instruction, value, element)
        return builder.pure(element, whole.lanes, f"freeze {whole}", whole)

    wide = frozen("fptosi", "i32" if result.bits < 32 or result is ir.INT32 else "i64")
    if result is ir.DTYPES["uint64"]:
        huge = builder.binary("fcmp oge", value, literal(ir.const(2.0**63, source)))
        wide = builder.select(huge, frozen("fptoui", "i64"), wide)
    return builder.convert("trunc", wide, value_type(result))
