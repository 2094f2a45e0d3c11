"""The outermost function of an export whose C source takes structs or untyped memory.

It loads each member that the kernel uses, and afterwards stores the pointers that it has moved.
"""

from collections.abc import Sequence

from einloom import ir
from einloom.backends.cpu.codegen.kernel import KernelText
from einloom.backends.cpu.codegen.standalone.interface import Parameter
from einloom.backends.cpu.codegen.standalone.wrapper import Status
from einloom.ir.interfaces import NULL, UNMOVED, Interface, MemberPath, Source
from einloom.writers.c.spelling import type_name


def obstacle(interface: Interface) -> str | None:
    """Why C can't call the function."""
    paths = [each.path for each in interface.sources] + [x.member for x in interface.moves]
    for source in interface.sources:
        if source.kind in ("column", "rows"):
            return f"{interface.spelled(source.path.parent)} is an array of structs with pointers"
    for path in filter(None, paths):
        if any(step.offset is None for step in path.steps):
            return f"the place of {interface.spelled(path)} in its struct is not known"
    return None


def header_rows(interface: Interface, flat: Sequence[Parameter]) -> list[tuple[str, str]]:
    """Each parameter's type and description."""
    pairs = zip(interface.sources, flat, strict=False)
    written = {source.path.parameter for source, each in pairs if each.role == "updated"}
    written |= {move.member.parameter for move in interface.moves if move.member}
    rows = []
    for at, (name, number, points_to) in enumerate(interface.parameters):
        note = f"{name}: {'updated' if at in written else 'read'}, {points_to or 'untyped'}"
        pointer = f"{'const ' * (at not in written)}void *", note
        rows.append((type_name(number), name) if number else pointer)
    results = [each.dtype for each in flat if each.role == "result"]
    rows += [(f"{type_name(dtype)} *", "result: written") for dtype in results]
    returned = [move.dtype for move in interface.moves if move.member is None]
    return rows + [(f"{type_name(dtype)} **", "result: written") for dtype in returned]


def unpacking(
    symbol: str, inner: str, interface: Interface, flat: Sequence[Parameter], statuses: list[Status]
) -> KernelText:
    """`inner` takes the `flat` parameters. Status k means `statuses[k - 1]`."""
    code, count = _Code(interface), len(interface.parameters)
    types = ["ptr"] * len(header_rows(interface, flat))
    for source, each in zip(interface.sources, flat, strict=False):
        if source.kind == "number" and not source.path.steps:
            types[source.path.parameter] = each.type
    values = [code.argument(x, y.type) for x, y in zip(interface.sources, flat, strict=False)]
    for source, value in zip(interface.sources, values, strict=True):
        if source.alignment > 1:
            message = f"{interface.spelled(source.path)} is not aligned to {source.alignment} bytes"
            statuses.append(ir.Failure(ir.ArgumentError, message))
            word = code.value(f"ptrtoint ptr {value} to i64")
            low = code.value(f"and i64 {word}, {source.alignment - 1}")
            code.return_if(code.value(f"icmp ne i64 {low}, 0"), str(len(statuses)))
    passed = zip(flat, [*values, f"%arg{count}"], strict=False)
    status = code.value(f"call i32 @{inner}({', '.join(f'{x.type} {y}' for x, y in passed)})")
    code.return_if(code.value(f"icmp ne i32 {status}, 0"), status)
    pointers = {at: value for at, value in enumerate(values) if flat[at].type == "ptr"}
    for number, move in enumerate(interface.moves):
        place = code.address(move.member) if move.member else f"%arg{count}"
        code.store_move(values[-1], number, pointers, place)
    received = ", ".join(f"{type} %arg{number}" for number, type in enumerate(types))
    lines = [f"define i32 @{symbol}({received}) {{", *code.lines, "ret i32 0", "}", ""]
    return KernelText("\n".join(lines), set(), ())


class _Code:
    """The members of a null struct are zeros, as the function may test for null before using it."""

    def __init__(self, interface: Interface) -> None:
        self.lines = ["%zero = alloca i64", "store i64 0, ptr %zero", "%unused = alloca ptr"]
        self.lines.append(f"%moves = alloca [{2 * len(interface.moves)} x i64]")

    def value(self, instruction: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return f"%v{len(self.lines) - 1}"

    def argument(self, source: Source, type: str) -> str:
        if source.kind == "moves":
            return "%moves"
        if source.kind == "number" and source.path.steps:
            return self._load(type, self.address(source.path))
        return self._object(source.path)

    def address(self, member: MemberPath) -> str:
        struct = self._object(member.parent)
        inside = self.value(f"getelementptr i8, ptr {struct}, i64 {member.steps[-1].offset}")
        return self._if_null(struct, "null", inside)

    def _object(self, path: MemberPath) -> str:
        if not path.steps:
            return f"%arg{path.parameter}"
        address = self.address(path)
        return self._load("ptr", address) if path.steps[-1].is_pointer else address

    def _load(self, type: str, address: str) -> str:
        return self.value(f"load {type}, ptr {self._if_null(address, '%zero', address)}, align 1")

    def _if_null(self, pointer: str, then: str, otherwise: str) -> str:
        return self._select(f"icmp eq ptr {pointer}, null", then, otherwise)

    def _select(self, test: str, then: str, otherwise: str) -> str:
        return self.value(f"select i1 {self.value(test)}, ptr {then}, ptr {otherwise}")

    def return_if(self, condition: str, status: str) -> None:
        out, on = f"out{len(self.lines)}", f"on{len(self.lines)}"
        self.lines += [f"br i1 {condition}, label %{out}, label %{on}"]
        self.lines += [f"{out}:", f"ret i32 {status}", f"{on}:"]

    def store_move(self, moves: str, number: int, pointers: dict[int, str], place: str) -> None:
        position, offset = (
            self.value(f"load i64, ptr {self.value(f'getelementptr i64, ptr {moves}, i64 {at}')}")
            for at in (2 * number, 2 * number + 1)
        )
        start = "null"
        for at, pointer in pointers.items():
            start = self._select(f"icmp eq i64 {position}, {at}", pointer, start)
        moved = self.value(f"getelementptr i8, ptr {start}, i64 {offset}")
        moved = self._select(f"icmp eq i64 {position}, {NULL}", "null", moved)
        place = self._select(f"icmp eq i64 {position}, {UNMOVED}", "null", place)
        self.lines.append(
            f"store ptr {moved}, ptr {self._if_null(place, '%unused', place)}, align 1"
        )
