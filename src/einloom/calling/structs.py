"""Calls of a C function as it is declared: a struct is a dict, and a workspace is bytes."""

import ctypes
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial
from operator import sub
from typing import Any

import numpy as np

from einloom import ir
from einloom.calling.binding import take_dense, take_scalar
from einloom.calling.signature import Item, Signature
from einloom.ir.interfaces import NULL, UNMOVED, Interface, MemberPath, Source
from einloom.storage.layout import Array


def call_as_declared(signature: Signature, function: Callable[..., Any], *args: object) -> Any:
    """`function` takes the kernel's own arguments."""
    func = signature.func
    assert func.fallback and func.fallback.interface
    interface = func.fallback.interface
    if len(args) != len(interface.parameters):
        names = ", ".join(each.name for each in interface.parameters)
        message = (
            f"{func.name}({names}) takes {len(interface.parameters)} arguments, not {len(args)}"
        )
        raise ir.ArgumentError(message, func.location)
    call, written = _Call(interface, args), signature.updated_positions
    try:
        flat, params = [], func.fallback.func.arguments
        for at, (position, members) in enumerate(interface.routes):
            value: Any = None if position is None else args[position]
            for name in members:
                value = value.get(name) if type(value) is dict else None
            if value is None:
                value = call.take(params[at], interface.sources[at], at in written)
            flat.append(value)
        call.check_moves()
    except ir.ArgumentError as error:
        raise ir.ArgumentError(f"{func.name}: {error.message}", func.location) from None
    result = function(*flat)
    for step in call.afterwards:
        step()
    return call.deliver(flat, result)


class _Call:
    def __init__(self, interface: Interface, args: Sequence[object]) -> None:
        self._interface, self._args = interface, args
        self._objects: dict[MemberPath, Any] = {MemberPath(at): arg for at, arg in enumerate(args)}
        # One object that is reached in two ways gets one stand-in, so that its overlap is seen.
        self._stand_ins: dict[object, Array] = {}
        self._rows: dict[MemberPath, tuple[Array, int]] = {}
        self.afterwards: list[Callable[[], None]] = []

    def take(self, param: Item, source: Source, is_written: bool) -> Any:
        path = source.path
        if source.kind == "moves":
            return np.empty(2 * len(self._interface.moves), np.int64)
        if source.kind == "spacing":
            return self._rows[path][1]
        if source.kind == "column":
            numbers = [self._number(each, param.dtype, path) for each in self._column(path)]
            return np.array(numbers, param.dtype.numpy)
        if source.kind == "rows":
            self._rows[path] = self._stacked(path, param.dtype, is_written)
            return self._rows[path][0]
        value = self._object(path)
        if value is None:
            is_missing = path.steps and self._object(path.parent) is None
            return param.dtype.numpy.type(0) if source.kind == "number" and is_missing else None
        if source.kind == "struct":
            return np.empty(1, param.dtype.numpy)
        if source.kind == "cell":
            return self._cell(path, param.dtype, is_written)
        return value if source.is_plain else self._memory(value, param.dtype, source, is_written)

    def _through_dicts(self, path: MemberPath) -> Any:
        """The usual case of `_object`, in a tenth of its time. None for any other."""
        value = self._args[path.parameter]
        for step in path.steps:
            value = value.get(step.name) if type(value) is dict else None
        return value

    def _name(self, path: MemberPath) -> str:
        return self._interface.spelled(path)

    def _object(self, path: MemberPath) -> Any:
        """None if the way there leads through a null pointer that the function tests for."""
        if (found := self._through_dicts(path)) is not None:
            return found
        if path not in self._objects:
            owner = self._object(path.parent)
            is_null = owner is None and self._may_be_null(path.parent)
            self._objects[path] = None if is_null else self._member(owner, path)
        return self._objects[path]

    def _may_be_null(self, path: MemberPath) -> bool:
        is_tested = any(x.kind == "struct" and x.path == path for x in self._interface.sources)
        return is_tested or (bool(path.steps) and self._object(path.parent) is None)

    def _member(self, owner: object, path: MemberPath) -> Any:
        name, struct = path.steps[-1].name, self._struct(owner, path.parent)
        try:
            return struct[name]
        except (KeyError, ValueError):
            raise ir.ArgumentError(f"{self._name(path.parent)} has no member {name!r}") from None

    def _struct(self, value: object, path: MemberPath) -> Any:
        """A pointer to the first of several is a pointer to that one."""
        if type(value) is dict:
            return value
        if isinstance(value, list | tuple) and value:
            value = value[0]
        elif isinstance(value, np.ndarray) and value.dtype.names and value.size:
            value = value[(0,) * value.ndim]
        if isinstance(value, Mapping) or (isinstance(value, np.void) and value.dtype.names):
            return value
        given = "None" if value is None else f"a {type(value).__name__}"
        raise ir.ArgumentError(f"{self._name(path)} is a struct, so it takes a dict, not {given}")

    def _changeable(self, path: MemberPath) -> Any:
        """The struct that has this member."""
        owner = self._struct(self._object(parent := path.parent), parent)
        is_record = isinstance(owner, np.void) and owner.flags.writeable
        if not (is_record or isinstance(owner, (dict, MutableMapping))):
            raise ir.ArgumentError(f"{self._name(path)} is written, but its struct is read-only")
        return owner

    def _number(self, value: object, dtype: ir.DType, path: MemberPath) -> Any:
        return take_scalar(ir.Var(self._name(path), dtype), value)

    def _cell(self, path: MemberPath, dtype: ir.DType, is_written: bool) -> Array:
        owner, name = self._struct(self._object(path.parent), path.parent), path.steps[-1].name
        fresh = np.array([self._number(self._object(path), dtype, path)])
        cell = self._stand_ins.setdefault((id(owner), name), fresh)
        self.afterwards.append(lambda: owner)  # which keeps its id its own
        if is_written:
            self._changeable(path)
            self.afterwards.append(lambda: owner.__setitem__(name, cell.item()))
        return cell

    def _memory(self, value: Any, dtype: ir.DType, source: Source, is_written: bool) -> Array:
        """The bytes of an array, or of structs, as elements of another type."""
        name, types = self._name(source.path), source.types
        if types and types[0].names and isinstance(value, Mapping | list | tuple):
            value = self._packed(value, types[0], source.path, is_written)
        array = np.asarray(value)
        if array is not value and array.base is None and (is_written or types is None):
            raise ir.ArgumentError(f"{name} must be an array, not a {type(value).__name__}")
        is_allowed = types is None or array.dtype in (types or [dtype.numpy])
        if array.dtype.hasobject or not is_allowed:
            wanted = " or ".join(map(str, types or [dtype]))
            raise ir.ArgumentError(f"{name} must have dtype {wanted}, not {array.dtype}")
        whole = np.ascontiguousarray(array)
        if whole.ctypes.data % source.alignment:
            raise ir.ArgumentError(f"{name} must be aligned to {source.alignment} bytes")
        if is_written and not array.flags.c_contiguous:
            if not array.flags.writeable:
                raise ir.ArgumentError(f"{name} is written, but the array is read-only")
            self.afterwards.append(partial(np.copyto, array, whole))
        return _reinterpreted(whole, dtype)

    def _packed(
        self, value: Any, struct: np.dtype[Any], path: MemberPath, is_written: bool
    ) -> Array:
        """A dict or a list of them, laid out as C has them."""
        structs = [value] if isinstance(value, Mapping) else value
        if (key := tuple(map(id, structs))) not in self._stand_ins:
            self._stand_ins[key] = np.zeros(len(structs), struct)
            _fill(self._stand_ins[key], structs, self._name(path))
        if is_written:
            self.afterwards.append(partial(_read_back, structs, self._stand_ins[key]))
        return self._stand_ins[key]

    def _column(self, path: MemberPath) -> list[Any]:
        structs = self._object(path.parent)
        if structs is None and self._may_be_null(path.parent):
            return []
        listed = structs if isinstance(structs, (list, tuple)) else [structs]
        name = path.steps[-1].name
        return [x[name] if type(x) is dict and name in x else self._member(x, path) for x in listed]

    def _stacked(self, path: MemberPath, dtype: ir.DType, is_written: bool) -> tuple[Array, int]:
        """One array that holds each struct's, and their spacing. A copy, unless they lie so."""
        rows, wanted = self._column(path), dtype.numpy
        for at, row in enumerate(rows):
            if is_written or type(row) is not np.ndarray or row.dtype is not wanted:
                rows[at] = take_dense(ir.Tensor(self._name(path), dtype, ()), row, is_written)
        if len({row.size for row in rows}) > 1:
            raise ir.ArgumentError(f"{self._name(path)} must have one length in all its structs")
        if not is_written and len(rows) == 1:
            return rows[0].ravel(), rows[0].size
        if not is_written and (spanned := _spanned(rows)):
            return spanned
        if is_written:
            others = [x for x in self._reachable() if not any(x is row for row in rows)] + rows
            if any(sum(np.shares_memory(row, x) for x in others) > bool(row.size) for row in rows):
                raise ir.ArgumentError(f"{self._name(path)} is written, and overlaps another array")
        stack = np.array([row.reshape(-1) for row in rows], dtype.numpy)
        for row, copy in zip(rows, stack if is_written else (), strict=False):
            self.afterwards.append(partial(np.copyto, row, copy.reshape(row.shape)))
        return stack.reshape(-1), stack.shape[-1]

    def _reachable(self) -> list[Array]:
        sources = self._interface.sources
        found = [self._object(each.path) for each in sources if each.kind == "array"]
        found += [x for each in sources if each.kind == "rows" for x in self._column(each.path)]
        return [each for each in found if isinstance(each, np.ndarray)]

    def check_moves(self) -> None:
        """The kernel takes each pointer that it assigns to for a variable of its own."""
        members = [move.member for move in self._interface.moves if move.member]
        present = [path for path in members if self._object(path.parent) is not None]
        places = {(id(self._changeable(path)), path.steps[-1].name) for path in present}
        if len(places) < len(present):
            raise ir.ArgumentError("a struct whose pointers are assigned to is given twice")

    def deliver(self, flat: list[Any], result: Any) -> Any:
        """A pointer becomes the rest of its array, from where it points."""
        report = flat[-1].tolist() if self._interface.moves else []
        for number, (member, dtype) in enumerate(self._interface.moves):
            position, offset = report[2 * number : 2 * number + 2]
            if position == UNMOVED:
                continue
            pointer = None if position == NULL else flat[position]
            if pointer is not None and (offset or np.asarray(pointer).dtype != dtype.numpy):
                pointer = _rest_of(np.ascontiguousarray(pointer).ravel(), offset, dtype)
            if member is None:
                result = pointer
            elif self._object(member.parent) is not None:
                self._changeable(member)[member.steps[-1].name] = pointer
        return result


def _rest_of(array: Array, offset: int, dtype: ir.DType) -> Array:
    """From so many bytes on."""
    offset = offset if offset >= 0 else array.nbytes
    if array.dtype == dtype.numpy and not offset % array.itemsize:
        return array[offset // array.itemsize :]
    return _reinterpreted(array.view(np.uint8)[offset:], dtype)


def _reinterpreted(array: Array, dtype: ir.DType) -> Array:
    memory = array.reshape(-1).view(np.uint8)
    return memory[: memory.size - memory.size % dtype.size].view(dtype.numpy)


def _spanned(rows: list[Array]) -> tuple[Array, int] | None:
    """For rows that are evenly spaced in one array, as a model's layers are in its file."""
    if len(rows) < 2 or (base := rows[0].base) is None:
        return None
    first, starts = rows[0], []
    for row in rows:
        if not (row.base is base and row.flags.c_contiguous and row.dtype.isnative):
            return None
        starts.append(_address(row))
    spacing, rest = divmod(gap := starts[1] - starts[0], first.itemsize)
    if rest or spacing < first.size or {*map(sub, starts[1:], starts)} != {gap}:
        return None
    length = spacing * (len(rows) - 1) + first.size
    if type(base) is np.ndarray and base.flags.c_contiguous:  # five times as quick
        return np.ndarray(length, first.dtype, base, starts[0] - _address(base)), spacing
    return np.lib.stride_tricks.as_strided(first, (length,), (first.itemsize,)), spacing


def _address(array: Array) -> int:
    """Of a contiguous one. The second way takes three times as long."""
    if array.flags.writeable and array.size and array.dtype.kind in "iuf":
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data


def _fill(cells: Array, value: Any, name: str) -> None:
    """Sets a struct, a number or an array of either."""
    struct = cells.dtype
    if struct.names and cells.ndim and isinstance(value, list | tuple) and len(value) == len(cells):
        for at, each in enumerate(value):
            _fill(cells[at, ...], each, f"{name}[{at}]")
    elif struct.names and not cells.ndim and isinstance(value, Mapping):
        is_union = len(struct.names) > 1 and struct.fields[struct.names[1]][1] == 0  # type: ignore[index]
        for member in struct.names:
            if member in value:
                _fill(cells[member], value[member], f"{name}.{member}")
            elif not is_union:
                raise ir.ArgumentError(f"{name} has no member {member!r}")
    elif struct.names:
        raise ir.ArgumentError(f"{name} takes {f'{len(cells)} dicts' if cells.ndim else 'a dict'}")
    elif not cells.ndim:
        cells[()] = take_scalar(ir.Var(name, ir.dtype(struct)), value)
    elif (
        array := take_dense(ir.Tensor(name, ir.dtype(struct), ()), value, False)
    ).size == cells.size:
        cells[...] = array.reshape(cells.shape)
    else:
        raise ir.ArgumentError(f"{name} must have {cells.size} elements, not {array.size}")


def _read_back(value: Any, cells: Array) -> Any:
    """Updates what `_fill` was given, and gives what takes its place."""
    if cells.dtype.names and cells.ndim:
        for at, each in enumerate(value):
            _read_back(each, cells[at, ...])
    elif cells.dtype.names:
        value.update({x: _read_back(value[x], cells[x]) for x in cells.dtype.names if x in value})
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        value[...] = cells.reshape(value.shape)
    else:
        return cells.tolist()
    return value
