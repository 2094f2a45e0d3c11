"""How MLIR spells types, constants, affine maps and names."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from einloom import ir


def signless(dtype: ir.DType) -> str:
    """The type that arithmetic is done in. Each operation says if it is signed."""
    if dtype.kind == "complex":
        return f"complex<{signless(dtype.real)}>"
    letters = "i" if dtype.is_integer else f"{dtype.prefix}f"
    return "i1" if dtype is ir.BOOL else f"{letters}{dtype.bits}"


def element_type(dtype: ir.DType) -> str:
    return "u" * (dtype.kind == "uint") + signless(dtype)


def shaped_type(kind: str, tensor: ir.Tensor) -> str:
    """`kind` is "tensor" or "memref"."""
    sizes = (f"{size.value}x" if isinstance(size, ir.Const) else "?x" for size in tensor.shape)
    return f"{kind}<{''.join(sizes)}{element_type(tensor.dtype)}>"


def encoding(format: ir.Format) -> str:
    levels = []
    for level in format.tree:
        if level.interior and level.block == 1:
            continue  # MLIR takes no `mod 1`
        index = f"d{level.axis}"
        if level.traits.ratio:
            n, m = level.traits.ratio
            levels += [f"{index} floordiv {m} : dense", f"{index} mod {m} : structured[{n}, {m}]"]
            continue
        if level.block > 1:
            index += f" {'mod' if level.interior else 'floordiv'} {level.block}"
        # With "soa", each level has an array of coordinates to itself, as ours do.
        properties = ["nonunique"] * (not level.unique) + ["soa"] * level.is_only_child
        levels.append(f"{index} : {level.kind}" + (f"({listed(properties)})" if properties else ""))
    axes = listed(f"d{axis}" for axis in range(len(format.levels)))
    widths = f"posWidth = {format.pos_type.bits}, crdWidth = {format.crd_type.bits}"
    return f"#sparse_tensor.encoding<{{ map = ({axes}) -> ({listed(levels)}), {widths} }}>"


def literal(value: Any, dtype: ir.DType) -> str:
    """A number, or nested lists of them."""
    if isinstance(value, list):
        return f"[{listed(literal(item, dtype) for item in value)}]"
    if dtype.kind == "complex":
        return f"({literal(value.real, dtype.real)}, {literal(value.imag, dtype.real)})"
    if dtype.kind != "float":
        return str(value).lower()
    if not math.isfinite(value):
        return f"0x{np.array(value, dtype.numpy).view(f'uint{dtype.bits}').item():X}"
    digits, e, exponent = str(dtype.numpy.type(value)).partition("e")
    return digits + ".0" * ("." not in digits) + e + exponent


def is_affine_step(index: ir.Expr) -> bool:
    """Whether an affine map can compute this node from its operands."""
    match index:
        case ir.Prim("floordiv" | "mod", (_, ir.Const(divisor)), ir.INDEX):
            return bool(divisor > 0)
    return isinstance(index, ir.Linear | ir.Const)


def affine_atoms(*indices: ir.Expr) -> list[ir.Expr]:
    """What these indices are affine in."""
    found: list[ir.Expr] = []
    for index in indices:
        found += affine_atoms(*index.operands) if is_affine_step(index) else [index]
    return list(dict.fromkeys(found))


def affine_map(atoms: Sequence[ir.Expr], indices: Sequence[ir.Expr]) -> str:
    def text(index: ir.Expr) -> str:
        match index:
            case _ if index in atoms:
                return f"d{atoms.index(index)}"
            case ir.Linear(terms, offset):
                parts = [text(atom) + f" * {weight}" * (weight != 1) for atom, weight in terms]
                return " + ".join(parts) + f" {'+-'[offset < 0]} {abs(offset)}" * bool(offset)
            case ir.Prim(op, (inner, divisor)):
                dividend = text(inner) if inner in atoms else f"({text(inner)})"
                return f"({dividend} {op} {text(divisor)})"
        return str(ir.constant(index))

    return f"affine_map<({listed(map(text, atoms))}) -> ({listed(map(text, indices))})>"


def quoted(text: str) -> str:
    """A string in which no character of a user's can act as syntax."""
    encoded = text.encode(errors="backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%02X" % odd[0][0], encoded)
    return f'"{escaped.decode()}"'


def symbol(name: str) -> str:
    return "@" + (name if re.fullmatch(r"[A-Za-z_][\w.$]*", name, re.ASCII) else quoted(name))


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
