"""Types and attributes, which may hold each other."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from einloom import ir
from einloom.frontends.mlir import literals
from einloom.frontends.mlir.affine_maps import affine_map, affine_set
from einloom.frontends.mlir.encodings import encoding
from einloom.frontends.mlir.lexer import STRING, WORD, Lexer, T, unsupported
from einloom.frontends.mlir.syntax import (
    I1,
    INDEX,
    Encoding,
    FunctionType,
    ScalarType,
    ShapedType,
    Type,
    Typed,
)
from einloom.ir import limits
from einloom.ir.dtypes import BFLOAT16

ALIAS = re.compile(r"[#!][\w$.-]*\w", re.ASCII)
_SYMBOL = re.compile(r"@[\w$.-]+", re.ASCII)
_ELEMENTS = re.compile(r"(?:dense_resource|dense|sparse)(?=\s*<)")
_RESOURCE = re.compile(rf'[\s{{,]({WORD.pattern}|{STRING.pattern})\s*:\s*("0x)[0-9a-fA-F]*+')
_SIZE = re.compile(r"(?:[0-9]{1,18}|\?|\*)\s*x")
_UNKNOWN_SCALAR = re.compile(r"[su]?i[0-9]+|bf16|tf32|f[0-9]+\w*")
_OLD_LAYOUT = re.compile(r"offset\s*:\s*(?:\?|-?[0-9]+)\s*,\s*strides\s*:")
_STARTS_TYPE = re.compile(
    rf"[!(]|(?:tensor|memref|vector|complex|index|{_UNKNOWN_SCALAR.pattern})\b"
)

_SCALARS = {"index": INDEX, "i1": I1, "bf16": ScalarType("bf16", BFLOAT16)} | {
    f"{prefix}{bits}": ScalarType(f"{prefix}{bits}", ir.DTYPES[f"{kind}{bits}"])
    for prefix, kind in {"i": "int", "si": "int", "ui": "uint", "f": "float"}.items()
    for bits in (8, 16, 32, 64)
    if f"{kind}{bits}" in ir.DTYPES
}


def scalar_type(dtype: ir.DType) -> ScalarType:
    if dtype.kind == "complex":
        return ScalarType(f"complex<{scalar_type(dtype.real)}>", dtype)
    return next(type for type in _SCALARS.values() if type.dtype is dtype and type is not INDEX)


class AttributeParser(Lexer):
    """An attribute is read as Python's own value where it has one. An enumeration is its word."""

    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        self.aliases: dict[str, Any] = {}
        self._resources: dict[str, int] | None = None  # where the data of each starts

    def type(self) -> Type:
        start = self.position
        if self.sees("("):
            inputs = self.enclosed("(", self.type)
            self.expect("->")
            return FunctionType(tuple(inputs), tuple(self.result_types()))
        if self.sees("!"):
            named: Type = self._alias_or(lambda name: name.partition("<")[0])
            return named
        word = self.need(WORD, "a type")
        if word in ("tensor", "memref", "vector"):
            return self._angled(lambda: self._shaped(word))
        if word == "complex":
            part = self._angled(self.type)
            if part not in (_SCALARS["f32"], _SCALARS["f64"]):
                raise unsupported(f"complex<{part}>", self.location(start))
            return scalar_type(ir.DTYPES["complex64" if str(part) == "f32" else "complex128"])
        word = re.sub(r"(?<=i)0+(?=[1-9])", "", word)  # `i08` is `i8`
        if word not in _SCALARS and _UNKNOWN_SCALAR.fullmatch(word):
            raise unsupported(f"the type {word}", self.location(start))
        if word not in _SCALARS:
            raise self.error(f"{word!r} is not a type", start)
        return _SCALARS[word]

    def result_types(self) -> list[Type]:
        """What follows `->`."""
        return self.enclosed("(", self.annotated_type) if self.sees("(") else [self.type()]

    def annotated_type(self) -> Type:
        type = self.type()
        if self.sees("{"):
            self.skip_brackets()
        return type

    def _angled(self, inside: Callable[[], T]) -> T:
        with self.nested():
            self.expect("<")
            value = inside()
            self.expect(">")
        return value

    def _shaped(self, kind: str) -> ShapedType:
        start, sizes = self.position, list[str]()
        while size := self.match(_SIZE):
            sizes.append(size[:-1].strip())
        if len(sizes) > limits.RANK.most:
            raise limits.RANK.error("this type", self.location(start))
        if self.sees("["):
            raise unsupported("a scalable vector", self.location())
        if not isinstance(element := self.type(), ScalarType):
            raise unsupported(f"a {kind} of {element}", self.location(start))
        if ("*" in sizes and len(sizes) > 1) or (kind == "vector" and {"?", "*"} & {*sizes}):
            raise self.error(f"a {kind} can't have the shape {'x'.join(sizes)}", start)
        shape = None if "*" in sizes else tuple(None if n == "?" else int(n) for n in sizes)
        sparse = None
        while self.take(","):  # a memref's layout follows from how it was made
            extra = self.skip_brackets() if self.match(_OLD_LAYOUT) else self.attribute()
            sparse = extra if isinstance(extra, Encoding) and kind == "tensor" else sparse
        if sparse and (shape is None or len(shape) != len(sparse.format.levels)):
            rank = len(sparse.format.levels)
            raise self.error(f"the encoding is for {rank} dimensions, not {len(sizes)}", start)
        return ShapedType(kind, shape, element, sparse)

    def _alias_or(self, foreign: Callable[[str], Any]) -> Any:
        start, name = self.position, self.need(ALIAS, "a name")
        if name in self.aliases:
            return self.aliases[name]
        if name == "#sparse_tensor.encoding":
            return self._angled(lambda: encoding(self, self.attribute))
        if "." not in name and not self.sees("<"):
            raise self.error(f"{name} is not defined", start)
        return foreign(f"{name}<{self.skip_brackets()}" if self.sees("<") else name)

    def symbol(self) -> str:
        if name := self.match(_SYMBOL):
            return name[1:]
        self.expect("@")
        return self.string()

    def dictionary(self) -> dict[str, Any]:
        def entry() -> tuple[str, Any]:
            key = self.string() if self.sees(STRING) else self.need(WORD, "an attribute's name")
            return key, self.attribute() if self.take("=") else True

        return dict(self.enclosed("{", entry))

    def attribute(self) -> Any:
        if self.sees("["):
            return self.enclosed("[", self.attribute)
        if self.sees("{"):
            return self.dictionary()
        if self.sees(STRING):
            return self.string()
        if self.sees("@"):
            return self.symbol()
        if self.sees("#"):
            return self._alias_or(lambda text: text.rpartition("<")[2])
        if self.sees(_STARTS_TYPE):
            return self.type()
        if self.sees(_ELEMENTS):
            return self.elements()
        with self._faults_here():
            return self._number() if self.sees(literals.NUMBER) else self._keyword()

    def elements(self, type: Type | None = None) -> Typed:
        """`dense<...>` or the like, and then its type unless that is known."""
        with self._faults_here():
            word = self.need(_ELEMENTS, "dense<...>")
            part = self._resource if word == "dense_resource" else lambda: literals.literal(self)
            parts = self.enclosed("<", part)
            if type is None:
                self.expect(":")
                type = self.type()
            if len(parts) not in (0, 1 + (word == "sparse")):
                raise ValueError(f"{word}<...> can't have {len(parts)} parts")
            if word == "sparse":
                places, values = parts or ([], [])
                return literals.sparse_elements(places, values, type)
            return literals.dense_elements(parts[0] if parts else [], type)

    @contextmanager
    def _faults_here(self) -> Iterator[None]:
        start = self.position
        try:
            yield
        except ValueError as error:
            message = getattr(error, "message", str(error)).removeprefix("corrupt sparse array: ")
            raise self.error(message, start) from None

    def _number(self) -> Any:
        text = self.need(literals.NUMBER, "a number")
        if not self.take(":"):
            return literals.scalar(text, _SCALARS["f64" if "." in text else "i64"]).item()
        if not isinstance(type := self.type(), ScalarType):
            raise ValueError(f"a number can't be of type {type}; write dense<{text}>")
        return Typed(literals.scalar(text, type), type)

    def _keyword(self) -> Any:
        word = self.need(WORD, "an attribute")
        if word in ("true", "false"):
            return word == "true"
        if word in ("affine_map", "affine_set"):
            return self._angled(lambda: (affine_map if word == "affine_map" else affine_set)(self))
        if word == "array":
            return self._angled(self._array)
        return (
            self.skip_brackets() if self.sees("<") or (word == "loc" and self.sees("(")) else word
        )

    def _array(self) -> list[Any]:
        self.type()
        return self.separated(self.attribute) if self.take(":") else []

    def _resource(self) -> bytes:
        """Weights, which are kept at the end of the file, after four bytes of alignment."""
        name = self.string() if self.sees(STRING) else self.need(WORD, "the name of a resource")
        if self._resources is None:
            entries = _RESOURCE.finditer(self.text, self.position)
            self._resources = {found[1].strip('"'): found.start(2) for found in entries}
        if name not in self._resources:
            raise ValueError(f"the file doesn't hold the resource {name}")
        here = self.position
        self.advance(self._resources[name])
        data = literals.hexadecimal(self)
        self.advance(here)
        return data[4:]
