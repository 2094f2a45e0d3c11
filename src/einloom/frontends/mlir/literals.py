"""Numbers and lists of them, as arrays of the type that follows them."""

import math
import re
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.frontends.mlir.lexer import STRING, Lexer
from einloom.frontends.mlir.syntax import ScalarType, ShapedType, Type, Typed
from einloom.storage.entries import Entries, check_coordinates
from einloom.storage.files import stored_as
from einloom.storage.layout import Array

NUMBER = re.compile(r"-?0x[0-9a-fA-F]{1,32}|-?[0-9]{1,400}(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?")
_ELEMENT = re.compile(rf"{NUMBER.pattern}|true|false")

# The text of a number, a pair of those for a complex one, a list of literals, or raw bytes.
Literal = Any


def literal(lexer: Lexer) -> Literal:
    if (text := lexer.match(_ELEMENT)) is not None:
        return text
    if lexer.sees("["):
        return lexer.enclosed("[", lambda: literal(lexer))
    if lexer.sees(STRING):
        return hexadecimal(lexer)
    if not lexer.sees("("):
        raise lexer.expected("a number or a list of them")
    return tuple(lexer.enclosed("(", lambda: lexer.need(NUMBER, "a number")))


def hexadecimal(lexer: Lexer) -> bytes:
    start = lexer.position
    try:
        return bytes.fromhex(lexer.string().removeprefix("0x"))
    except ValueError:
        raise lexer.error("this string must hold pairs of hexadecimal digits", start) from None


def scalar(text: Literal, type: ScalarType) -> Any:
    """Raises ValueError, as the others here do, for the caller to give a position."""
    dtype = type.dtype
    if dtype.kind == "complex" and isinstance(text, tuple) and len(text) == 2:
        parts = [scalar(part, ScalarType(type.name, dtype.real)) for part in text]
        return np.array(parts).view(dtype.numpy)[0]
    if not isinstance(text, str) or dtype.kind == "complex":
        raise ValueError(f"{text} is not a value of {type}")
    if dtype.kind == "float" and "x" not in text and text not in ("true", "false"):
        with np.errstate(over="ignore"):
            return dtype.numpy.type(float(text))
    if "." in text or (text in ("true", "false") and dtype is not ir.BOOL):
        raise ValueError(f"{text} is not a value of {type}")
    value = (
        {"true": 1, "false": 0}[text] if text.isalpha() else int(text, 16 if "x" in text else 10)
    )
    bits = 1 if dtype is ir.BOOL else dtype.bits
    if not -(1 << bits - 1) <= value < 1 << bits:
        raise ValueError(f"{text} is out of range for {type}")
    return np.array(value % (1 << bits), f"uint{dtype.bits}").view(dtype.numpy)[()]


def _array(given: Literal, type: ScalarType, shape: tuple[int, ...]) -> Array:
    """One of rank 0 stands for a value that is the same everywhere."""
    if isinstance(given, bytes):
        count = math.prod(shape)
        if type.dtype is ir.BOOL and len(given) == -(-count // 8) < count:  # eight to a byte
            bits = np.unpackbits(np.frombuffer(given, np.uint8), count=count, bitorder="little")
            return bits.view(bool).reshape(shape)
        if len(given) not in (type.dtype.size, type.dtype.size * count):
            raise ValueError(f"{len(given)} bytes can't be {count} values of {type}")
        data = np.frombuffer(given, np.uint8 if type.dtype is ir.BOOL else type.dtype.numpy)
        return data.astype(type.dtype.numpy).reshape(() if data.size == 1 else shape)
    if not isinstance(given, list):
        return np.array(scalar(given, type))
    rows = [given]
    for size in shape if given else (0,) if 0 in shape else shape:
        if any(not isinstance(row, list) or len(row) != size for row in rows):
            raise ValueError(f"the lists here don't have the shape {list(shape)}")
        rows = [item for row in rows for item in row]
    return np.array([scalar(item, type) for item in rows], type.dtype.numpy).reshape(shape)


def _static(type: Type) -> tuple[ShapedType, tuple[int, ...]]:
    if not isinstance(type, ShapedType) or type.shape is None or None in type.shape:
        raise ValueError(f"a constant needs a type with a static shape, not {type}")
    return type, tuple(size or 0 for size in type.shape)


def dense_elements(given: Literal, type: Type) -> Typed:
    type, shape = _static(type)
    return Typed(_array(given, type.element, shape), type)


def sparse_elements(places: Literal, values: Literal, type: Type) -> Typed:
    type, shape = _static(type)
    if not isinstance(places, list):
        places = [[places] * len(shape)]
    places = [place if isinstance(place, list) else [place] for place in places]
    points = _array(places, ScalarType("index", ir.INDEX), (len(places), len(shape)))
    data = np.broadcast_to(_array(values, type.element, (len(places),)), len(places))
    for axis, size in enumerate(shape):
        check_coordinates(points[:, axis], size, axis)
    listed: storage.SparseTensor = stored_as(Entries(shape, tuple(points.T), data), "coo")
    return Typed(listed, type)
