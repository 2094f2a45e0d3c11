"""Scalar expressions, as ops of the arith, math and complex dialects."""

from collections.abc import Sequence

from einloom import ir
from einloom.analysis import element_of
from einloom.lower.expand import expanded
from einloom.ops.formulas import ieee
from einloom.writers.mlir import spelling
from einloom.writers.mlir.code import SSA, MlirText, typed
from einloom.writers.mlir.spelling import element_type, listed, signless

# For each operation, the op for each group of kinds.
_OPS: dict[str, dict[str, str]] = {
    "add": {"b": "arith.ori", "iu": "arith.addi", "f": "arith.addf", "c": "complex.add"},
    "sub": {"iu": "arith.subi", "f": "arith.subf", "c": "complex.sub"},
    "mul": {"b": "arith.andi", "iu": "arith.muli", "f": "arith.mulf", "c": "complex.mul"},
    "div": {"i": "arith.divsi", "u": "arith.divui", "f": "arith.divf", "c": "complex.div"},
    "fmod": {"i": "arith.remsi", "u": "arith.remui", "f": "arith.remf"},
    "floordiv": {"i": "arith.floordivsi"},
    "pow": {"f": "math.powf", "c": "complex.pow"},
    "max": {"b": "arith.ori", "i": "arith.maxsi", "u": "arith.maxui", "f": "arith.maximumf"},
    "min": {"b": "arith.andi", "i": "arith.minsi", "u": "arith.minui", "f": "arith.minimumf"},
    "shl": {"iu": "arith.shli"},
    "shr": {"i": "arith.shrsi", "u": "arith.shrui"},
    "eq": {"biu": "arith.cmpi eq,", "f": "arith.cmpf oeq,", "c": "complex.eq"},
    "ne": {"biu": "arith.cmpi ne,", "f": "arith.cmpf une,", "c": "complex.neq"},
    "lt": {"bu": "arith.cmpi ult,", "i": "arith.cmpi slt,", "f": "arith.cmpf olt,"},
    "le": {"bu": "arith.cmpi ule,", "i": "arith.cmpi sle,", "f": "arith.cmpf ole,"},
    "select": {"biufc": "arith.select"},
    "popcount": {"u": "math.ctpop"},
    "neg": {"f": "arith.negf", "c": "complex.neg"},
    "abs": {"f": "math.absf", "c": "complex.abs"},
    "rint": {"f": "math.roundeven"},
    "real": {"c": "complex.re"},
    "imag": {"c": "complex.im"},
    "conj": {"c": "complex.conj"},
    "complex": {"f": "complex.create"},
    **{name: {"biu": f"arith.{name}i"} for name in ("and", "or", "xor")},
    **{
        name: {"f": f"math.{name}", "c": f"complex.{name}"}
        for name in ("sqrt", "exp", "log", "tanh")
    },
    "muladd": {"f": "math.fma"},
    **{
        name: {"f": f"math.{name}"}
        for name in (
            *("copysign", "atan2", "fma", "floor", "ceil", "trunc", "erf", "cbrt", "sinh", "cosh"),
            *("sin", "cos", "tan", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
            *("exp2", "expm1", "log2", "log10", "log1p"),
        )
    },
}
# These are total for us, where MLIR leaves some right operands undefined.
_PARTIAL = ("div", "fmod", "floordiv", "shl", "shr")


def evaluate(code: MlirText, expr: ir.Expr, type: str | None = None) -> SSA:
    """The value of `expr` as `type`, which by default is that of a tensor's elements."""
    return _value(code, ir.rewriter(_legal)(expr), type or element_type(expr.dtype))


def indices(code: MlirText, at: Sequence[ir.Expr]) -> str:
    return listed([evaluate(code, index, "index") for index in at])


def sizes(code: MlirText, each: Sequence[ir.Expr]) -> str:
    """For the ops that take a constant as an attribute, and any other size as an operand."""
    return listed(
        [s.value if isinstance(s, ir.Const) else evaluate(code, s, "index") for s in each]
    )


def dynamic_sizes(code: MlirText, tensor: ir.Tensor) -> str:
    return indices(code, [size for size in tensor.shape if not isinstance(size, ir.Const)])


def check(code: MlirText, condition: ir.Expr, message: str) -> None:
    code.line(f"cf.assert {evaluate(code, condition)}, {spelling.quoted(message)}")


def _op_for(node: ir.Prim) -> str | None:
    kind = node.args[-1].dtype.kind[0]
    return next((op for kinds, op in _OPS.get(node.op, {}).items() if kind in kinds), None)


def _legal(node: ir.Expr) -> ir.Expr:
    """The node, in terms of operations that MLIR has and defines."""
    if isinstance(node, ir.Cast):
        return node if node.bitwise else _simple_cast(node.value, node.type)
    if not isinstance(node, ir.Prim) or spelling.is_affine_step(node):
        return node
    if (bare := ieee.plain(node)) is not node:
        return bare
    if node.op == "pow" and node.args[1] is ir.const(0.5, node.type) and node.type.kind == "float":
        return ir.prim("sqrt", node.args[0])
    if _op_for(node) is None:
        return _ordering(node) if node.args[0].dtype.kind == "complex" else expanded(node)
    if node.op in _PARTIAL and node.type.is_integer:
        right = ir.constant(node.args[1]) or 0
        is_safe = right > 0 and (not node.op.startswith("sh") or right < node.type.bits)
        return node if is_safe else expanded(node)
    return node


def _ordering(node: ir.Prim) -> ir.Expr:
    """Complex numbers go by their real parts, and then by their imaginary ones."""
    a, b = node.args
    if node.op in ("max", "min"):
        pair = (b, a) if node.op == "max" else (a, b)
        return ir.select(
            ir.any_of([_ordering(ir.Prim("le", pair, ir.BOOL)), ir.prim("ne", a, a)]), a, b
        )
    real, imag = ([ir.prim(part, each) for each in (a, b)] for part in ("real", "imag"))
    return ir.select(ir.prim("eq", *real), ir.prim(node.op, *imag), ir.prim("lt", *real))


def _simple_cast(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    source = value.dtype
    if dtype is ir.BOOL:
        return ir.prim("ne", value, ir.const(0, source))
    if "complex" in (source.kind, dtype.kind):
        is_complex = source.kind == "complex"
        parts = (
            [ir.prim("real", value), ir.prim("imag", value)] if is_complex else [value, ir.FALSE]
        )
        real, imag = (_simple_cast(part, dtype.real) for part in parts)
        return ir.prim("complex", real, imag) if dtype.kind == "complex" else real
    if source.kind == "float" and dtype.is_integer and dtype.bits < 64 and dtype is not ir.INT32:
        value = ir.cast(value, ir.INT64)  # so that what is out of range wraps
    return ir.cast(value, dtype)


def _value(code: MlirText, expr: ir.Expr, type: str) -> SSA:
    if isinstance(expr, ir.Const):
        value = code.constant(expr, type if type == "index" else signless(expr.dtype))
    elif type == "index" and isinstance(expr, ir.Cast) and expr.value.dtype.kind == "int":
        value = _natural(code, expr.value)  # which `index_cast` widens
    else:
        value = _natural(code, expr)
    if value.type == type:
        return value
    op = (
        "arith.index_cast"
        if "index" in (value.type, type)
        else "builtin.unrealized_conversion_cast"
    )
    return code.convert(op, value, type)


def _natural(code: MlirText, expr: ir.Expr) -> SSA:
    """The value, in whichever type it comes out. An int64 may come as an index."""
    if expr not in code.computed:
        code.computed[expr] = _compute(code, expr)
    return code.computed[expr]


def _compute(code: MlirText, expr: ir.Expr) -> SSA:
    match expr:
        case ir.Var():
            return code.variable(expr)
        case _ if spelling.is_affine_step(expr):
            atoms = spelling.affine_atoms(expr)
            operands = listed([_value(code, atom, "index") for atom in atoms])
            return code.op(
                f"affine.apply {spelling.affine_map(atoms, [expr])}({operands})", "index"
            )
        case ir.Product((first, *rest)):
            return _prim(code, ir.Prim("mul", (first, ir.product(rest)), ir.INDEX))
        case ir.Prim("mod", (a, b)):  # by a positive index, as any other has been expanded
            whole = ir.Prim("mul", (ir.Prim("floordiv", (a, b), ir.INDEX), b), ir.INDEX)
            return _prim(code, ir.Prim("sub", (a, whole), ir.INDEX))
        case ir.Prim():
            return _prim(code, expr)
        case ir.Cast():
            return _cast(code, expr)
        case ir.If():
            return _choice(code, expr)
        case ir.Checked(value, limit, failure):
            index, top = (_value(code, ir.cast(each, ir.INDEX), "index") for each in (value, limit))
            inside = code.op(f"arith.cmpi ult, {index}, {top} : index", "i1")
            code.line(f"cf.assert {inside}, {spelling.quoted(failure.message)}")
            return index
        case ir.Stored():
            answers = (code.constant(each, "i1") for each in (ir.TRUE, ir.FALSE))
            return by_presence(code, _natural(code, element_of(expr)), *answers)
    assert isinstance(expr, ir.Load)
    shaped = code.tensors[expr.tensor]
    op = "memref.load" if shaped.type.startswith("memref") else "tensor.extract"
    at = listed([_value(code, index, "index") for index in expr.indices])
    return code.op(f"{op} {shaped}[{at}] : {shaped.type}", held_type(shaped, expr.dtype))


def held_type(shaped: SSA, dtype: ir.DType) -> str:
    """Narrow coordinates are unsigned for us, and signless in the arrays that MLIR hands out."""
    return element_type(dtype) if element_type(dtype) in shaped.type else signless(dtype)


def _prim(code: MlirText, node: ir.Prim) -> SSA:
    shared = node.args[node.op == "select" :]
    types = [_natural(code, arg).type for arg in shared if not isinstance(arg, ir.Const)]
    type = "index" if "index" in types else signless(shared[0].dtype)
    operands = [_value(code, arg, "i1" if arg.dtype is ir.BOOL else type) for arg in node.args]
    result = type if node.type is shared[0].dtype else signless(node.type)
    spelled = result if node.op == "complex" else type
    return code.op(f"{_op_for(node)} {listed(operands)} : {spelled}", result)


def _cast(code: MlirText, node: ir.Cast) -> SSA:
    source, dtype = node.value.dtype, node.type
    value, type = _value(code, node.value, signless(source)), signless(dtype)
    sign = "s" if (dtype if source.kind == "float" else source).kind == "int" else "u"
    if value.type == type:
        return value
    if node.bitwise:
        op = "bitcast"
    elif dtype.kind == source.kind == "float":
        op = "extf" if dtype.bits > source.bits else "truncf"
    elif "float" in (dtype.kind, source.kind):
        op = f"{sign}itofp" if dtype.kind == "float" else f"fpto{sign}i"
    else:
        op = "trunci" if dtype.bits < source.bits else f"ext{sign}i"
    return code.convert(f"arith.{op}", value, type)


def _choice(code: MlirText, node: ir.If) -> SSA:
    reads = (n for n in ir.subexprs(*node.operands[1:]) if isinstance(n, ir.Load | ir.Checked))
    if all(read in code.computed for read in reads):
        return _prim(code, ir.Prim("select", node.operands, node.dtype))
    condition = _value(code, node.condition, "i1")
    result = code.fresh(signless(node.dtype))
    with code.region(f"{result} = scf.if {condition} -> ({result.type}) {{", closing=""):
        code.line(f"scf.yield {_value(code, node.then, result.type)} : {result.type}")
    with code.region("} else {"):
        code.line(f"scf.yield {_value(code, node.otherwise, result.type)} : {result.type}")
    return result


def by_presence(code: MlirText, element: SSA, present: SSA | None, absent: SSA) -> SSA:
    """One value where a sparse element is stored, by default its own, and another where not."""
    result, argument = code.fresh(absent.type), code.fresh(element.type)
    code.line(f"{result} = sparse_tensor.unary {typed([element])} to {result.type}")
    with code.region("present = {", closing=""):
        code.label([argument])
        code.line(f"sparse_tensor.yield {typed([present or argument])}")
    with code.region("} absent = {"):
        code.line(f"sparse_tensor.yield {typed([absent])}")
    return result
