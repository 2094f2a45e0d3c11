"""The lines of one function, and the SSA values that are in scope."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from einloom import ir
from einloom.ir.records import record
from einloom.writers.mlir import spelling
from einloom.writers.mlir.spelling import listed


@record
class SSA:
    name: str
    type: str

    def __str__(self) -> str:
        return self.name


def declared(values: Iterable[SSA]) -> str:
    return listed(f"{value}: {value.type}" for value in values)


def typed(values: Sequence[SSA]) -> str:
    return f"{listed(values)} : {listed(value.type for value in values)}" if values else ""


def returning(values: Sequence[SSA]) -> str:
    types = listed(value.type for value in values)
    return f" -> ({types})" if len(values) > 1 else f" -> {types}" if values else ""


class MlirText:
    def __init__(self, aliases: dict[str, str]) -> None:
        self.tensors: dict[ir.Tensor, SSA] = {}
        self.variables: dict[ir.Expr, SSA] = {}
        self.sizes: dict[ir.Expr, tuple[SSA, int]] = {}  # the axis that each size Var measures
        self.computed = ChainMap[ir.Expr, SSA]()  # until memory changes
        self._aliases = aliases  # of the module's encodings
        self._opening: dict[str, SSA] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = count()
        self._names = ir.Names()

    def text(self) -> str:
        opening = [f"  {value} = {op}" for op, value in self._opening.items()]
        return "\n".join(opening + self._lines)

    def fresh(self, type: str, hint: str = "") -> SSA:
        base = re.sub(r"^\d|\W", "_", hint, flags=re.ASCII)
        return SSA(f"%{self._names.fresh(base) if base else next(self._numbers)}", type)

    def line(self, text: str) -> None:
        self._lines.append(("  " * self._depth + text).rstrip())

    def op(self, text: str, type: str, hint: str = "") -> SSA:
        result = self.fresh(type, hint)
        self.line(f"{result} = {text}")
        return result

    def convert(self, op: str, value: SSA, type: str) -> SSA:
        return self.op(f"{op} {value} : {value.type} to {type}", type)

    def label(self, arguments: Iterable[SSA]) -> None:
        """Opens the block of the current region."""
        self._lines.append(f"{'  ' * (self._depth - 1)}^bb0({declared(arguments)}):")

    @contextmanager
    def region(self, opening: str, closing: str = "}") -> Iterator[None]:
        self.line(opening)
        self._depth, self.computed = self._depth + 1, self.computed.new_child()
        yield
        self._depth, self.computed = self._depth - 1, self.computed.parents
        if closing:
            self.line(closing)

    def forget(self) -> None:
        for scope in self.computed.maps:
            scope.clear()

    def constant(self, value: ir.Const, type: str) -> SSA:
        dtype, hint = value.dtype, "cst"
        if dtype.kind == "complex":
            parts = [spelling.literal(x, dtype.real) for x in (value.value.real, value.value.imag)]
            real = spelling.signless(dtype.real)
            op = f"complex.constant [{listed(f'{part} : {real}' for part in parts)}] : {type}"
        else:
            text = spelling.literal(value.value, dtype)
            op = f"arith.constant {text}" + f" : {type}" * (dtype is not ir.BOOL)
            hint = text if dtype is ir.BOOL else f"c{text}" if type == "index" else hint
        return self.early(op, type, hint)

    def index(self, number: int) -> SSA:
        return self.constant(ir.const(number, ir.INDEX), "index")

    def variable(self, var: ir.Var) -> SSA:
        if var in self.variables:
            return self.variables[var]
        if var is ir.THREADS:
            return self.index(1)
        shaped, axis = self.sizes[var]
        dialect = shaped.type.partition("<")[0]
        op = f"{dialect}.dim {shaped}, {self.index(axis)} : {shaped.type}"
        return self.early(op, "index", var.name)

    def early(self, op: str, type: str, hint: str) -> SSA:
        """An op on the arguments alone. It opens the function, so any region can use it."""
        if op not in self._opening:
            self._opening[op] = self.fresh(type, hint)
        return self._opening[op]

    def bind(self, tensor: ir.Tensor, value: SSA) -> None:
        """Names a parameter, and the sizes in its shape."""
        self.tensors[tensor] = value
        for axis, size in enumerate(tensor.shape):
            self.sizes.setdefault(size, (value, axis))

    def tensor_type(self, tensor: ir.Tensor) -> str:
        plain = spelling.shaped_type("tensor", tensor)
        if tensor.format is None:
            return plain
        text = spelling.encoding(tensor.format)
        if text not in self._aliases:
            usual = tensor.format.name or ""
            name = f"#{usual if usual.isidentifier() else 'sparse'}"
            taken = name in self._aliases.values()
            self._aliases[text] = f"{name}{len(self._aliases)}" if taken else name
        return f"{plain[:-1]}, {self._aliases[text]}>"
