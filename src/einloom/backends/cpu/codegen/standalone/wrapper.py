"""The function that C calls. It checks the arguments, separates them, and runs a kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from einloom import ir
from einloom.backends.cpu.codegen.exprs import Evaluator
from einloom.backends.cpu.codegen.frame import Frame, KernelUnit
from einloom.backends.cpu.codegen.intrinsics import ASK_FOR_TILES
from einloom.backends.cpu.codegen.kernel import KernelText
from einloom.backends.cpu.codegen.standalone.interface import Parameter
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.llvm.builder import LlvmValue, integer, literal
from einloom.backends.llvm.types import value_type
from einloom.calling.overlap import hazards, reach
from einloom.calling.signature import OUT_OF_MEMORY, Item, Signature
from einloom.ir.formats import is_one_list
from einloom.lower.expand import expand_ops
from einloom.storage.levels import layout_of
from einloom.storage.levels.layout import LevelTensors

DECLINED = -3  # never seen outside: the function as written runs instead

_NULL, _WORD = LlvmValue("null", "ptr"), "i64"


@dataclass(frozen=True)
class UnmetCondition:
    """Why a call is turned away before it starts. The header has the names for `condition`."""

    condition: ir.Expr


Status = ir.Failure | UnmetCondition


class Wrapper:
    """It is written from `take` to `run` and `finish`. With `declines`, any fault in the
    arguments gives DECLINED. Status k means `statuses[k - 1]`."""

    def __init__(
        self, flat: ir.Func, target: CpuTarget, statuses: list[Status], declines: bool = False
    ) -> None:
        self._flat, self._statuses, self._declines = flat, statuses, declines
        self._signature = Signature(flat)
        self._frame = Frame(KernelUnit(flat, target, "", set()))
        self._builder = self._frame.builder
        self._given: dict[Parameter, LlvmValue] = {}
        self._owners: dict[Item, str] = {}

    def take(self, parameters: Sequence[Parameter]) -> None:
        for number, each in enumerate(parameters):
            self._given[each] = LlvmValue(f"%arg{number}", each.type)
            self._owners |= dict.fromkeys(each.parts, each.name)
        failed = self._builder.effect("i32", 0, self._builder.call_text("einloom_ready", "i32"))
        self._exit_if_out_of_memory(self._builder.binary("icmp ne", failed, integer(0, "i32")))
        for each, value in self._given.items():
            if isinstance(each.item, ir.Var):
                self._take_scalar(each, value)
            elif each.format is None:
                self._frame.bound[each.parts[0]] = value
        for each, value in self._given.items():
            if each.format and each.role != "made":
                self._take_sparse(each, value)

    def supply(self, values: Mapping[Item, LlvmValue]) -> None:
        """What no caller gives."""
        self._frame.bound.update(values)

    def define(self, values: Mapping[ir.Var, ir.Expr]) -> None:
        self.supply({var: self._value(value) for var, value in values.items()})

    def test_for_null(self, pointers: Mapping[Item, Item]) -> None:
        """Sets each flag by its pointer."""
        for flag, pointer in pointers.items():
            address = self._builder.convert("ptrtoint", self._frame.bound[pointer], _WORD)
            self._frame.bound[flag] = self._builder.binary("icmp eq", address, integer(0))

    def ask_for_tiles(self) -> None:
        self._frame.unit.declarations.add("declare i64 @syscall(i64, ...)")
        call = f"call i64 (i64, ...) @syscall({', '.join(f'i64 {n}' for n in ASK_FOR_TILES)})"
        refused = self._builder.binary("icmp ne", self._builder.effect(_WORD, 0, call), integer(0))
        self._refuse_if(refused, ir.Failure(ir.Error, "the system doesn't let the process use AMX"))

    def check(self) -> None:
        reasons = dict(self._flat.reasons)
        sound = [ir.less(-1, n) for tensor in self._dense_arguments() for n in tensor.shape]
        for condition in (*self._flat.requires, *sound):
            if not self._is_certain(condition):
                self._require(condition, reasons.get(condition, UnmetCondition(condition)))

    def separate(self) -> None:
        """An array that is only read is copied if it overlaps one that is written."""
        tensors = [x for x in self._flat.params if x in self._owners and isinstance(x, ir.Tensor)]
        tensors += [x for x in self._dense_arguments() if x in self._flat.results]
        spans = {tensor: self._span(tensor, *reach(tensor)) for tensor in tensors}
        clashes: dict[ir.Tensor, list[LlvmValue]] = {}
        for pair, copied in hazards(self._signature, tensors):
            meet = self._meet(*[spans[tensor] for tensor in pair])
            if copied:
                clashes.setdefault(copied, []).append(meet)
            else:
                a, b = (self._owners[tensor] for tensor in pair)
                self._refuse_if(meet, ir.Failure(ir.ArgumentError, f"{a} overlaps {b}"))
        for tensor, meets in clashes.items():
            self._copy_if(reduce(partial(self._builder.binary, "or"), meets), tensor, spans[tensor])

    def decline_if_meeting(self, counts: Mapping[Item, ir.Expr]) -> None:
        """Takes two arrays, each with the number of its elements that are used."""
        spans = [self._span(array, ir.as_index(0), count) for array, count in counts.items()]
        self._frame.exit_if(self._meet(*spans), integer(DECLINED, "i32"))

    def run(self, kernel: KernelText, symbol: str) -> None:
        frame, builder = self._frame, self._builder
        late = self._signature.late_results
        caller, rows = self._result_table(late) if late else (_NULL, {})
        for each in self._given:
            if each.format and each.role == "made":
                frame.bound[each.parts[0]] = builder.slot(f"[{len(each.format.levels)} x i64]")
        passed = ", ".join(
            map(str, [caller, *[frame.bound[x] for x in self._signature.kernel_arguments]])
        )
        status = builder.effect("i32", 0, f"call i32 @{symbol}({passed})")
        failed = builder.binary("icmp ne", status, integer(0, "i32"))
        with builder.when(failed):
            for row in rows.values():
                builder.line(builder.call_text("free", "void", self._load(row, 0, "ptr")))
        renumbered = status
        for own, failure in enumerate(kernel.failures, 1):
            is_this = builder.binary("icmp eq", status, integer(own, "i32"))
            renumbered = builder.select(is_this, self._number(failure), renumbered)
        frame.exit_if(failed, renumbered)
        for each, struct in self._given.items():
            if each.role == "made":
                self._deliver(each, struct, rows)

    def finish(self, symbol: str) -> KernelText:
        received = ", ".join(map(str, self._given.values()))
        self._frame.finish(f"define i32 @{symbol}({received})")
        unit = self._frame.unit
        return KernelText("\n".join(unit.definitions), unit.declarations, ())

    def _take_scalar(self, each: Parameter, value: LlvmValue) -> None:
        raw, var = ir.Var("raw", each.dtype), each.parts[0]
        assert isinstance(var, ir.Var)
        if each.dtype is ir.BOOL:
            value = self._builder.binary("icmp ne", value, integer(0, "i8"))
        self._frame.bound[raw] = self._builder.convert("bitcast", value, value_type(raw.dtype))
        self.bind(var, ir.cast(raw, var.dtype))

    def _take_sparse(self, each: Parameter, struct: LlvmValue) -> None:
        """Each array's length follows from the shape and the positions above it."""
        source, format, arrays = each.item, each.format, each.arrays
        assert isinstance(source, ir.Tensor) and format is not None
        words = [self._named(self._load(struct, n, _WORD)) for n in range(source.rank + 1)]
        shape, nnz = tuple(words[:-1]), words[-1]
        for number, array in enumerate(arrays, len(words)):
            self._frame.bound[array] = self._load(struct, number, "ptr")
        blocks = format.block or (1,) * source.rank
        whole = [ir.equal(size % block, 0) for size, block in zip(shape, blocks, strict=True)]
        sound = ir.all_of([*[ir.less(-1, size) for size in shape], *whole])
        self._require(sound, ir.Failure(ir.ArgumentError, f"{source.name} has an impossible shape"))
        for extent, part, size in zip(source.shape, each.parts, shape, strict=False):
            for var in (extent, part):
                if isinstance(var, ir.Var) and var not in self._frame.bound:
                    self.bind(var, size)
        corrupt = ir.Failure(ir.ArgumentError, f"the positions of {source.name} don't fit its nnz")
        nodes, pending = ir.as_index(1), iter(arrays)
        extents = replace(source, shape=shape).level_extents
        for level, extent in zip(format.tree, extents, strict=True):
            if layout := layout_of(level):
                count = layout.position_count(nodes)
                given = self._measured(next(pending), count) if level.has_positions else None
                coordinates = next(pending)
                tensors = LevelTensors(nodes, extent, coordinates, given)
                size = layout.size(tensors) if level.traits.has_padding else self._reach(tensors)
                nodes = self._named(self._value(size))
                self._require(ir.less(-1, nodes), corrupt)
                self._measured(coordinates, nodes)
                continue
            if level.has_positions:
                positions = self._measured(next(pending), nodes + 1)
                nodes = self._named(self._value(ir.cast(positions[nodes], ir.INDEX)))
                self._require(ir.less(-1, nodes), corrupt)
            if level.has_coordinates:
                self._measured(next(pending), nodes)
            else:
                nodes *= extent
        self._require(ir.less(nodes - 1, nnz), corrupt)
        self._measured(next(pending), nodes)

    def _reach(self, level: LevelTensors) -> ir.Expr:
        """A struct doesn't say how long a level with gaps is, so its last parent ends it."""
        count = level.positions.shape[0]
        return ir.if_then_else(ir.less(0, count), level.position(count - 1), ir.as_index(0))

    def _measured(self, array: ir.Tensor, length: ir.Expr) -> ir.Tensor:
        assert isinstance(array.shape[0], ir.Var)
        self._frame.bound[array.shape[0]] = self._value(length)
        return array

    def bind(self, var: ir.Var, value: ir.Expr) -> None:
        """Its bounds are tested on `value`, as the compiler takes a variable's own on trust."""
        for limit, is_low in ((var.low, True), (var.high, False)):
            if limit is not None:
                bound = ir.const(limit, var.dtype)
                holds = ir.prim("le", *((bound, value) if is_low else (value, bound)))
                message = f"{var.name} is {'below' if is_low else 'above'} {limit}"
                self._require(holds, ir.Failure(ir.ArgumentError, message))
        self._frame.bound[var] = self._value(value)

    def _is_certain(self, condition: ir.Expr) -> bool:
        """Such a condition would only lengthen the list of statuses."""
        if isinstance(condition, ir.Prim) and condition.op == "eq":
            a, b = (
                self._frame.bound.get(x) if isinstance(x, ir.Var) else None for x in condition.args
            )
            if a is not None and a == b:
                return True
        return self._frame.bounds.simplify(condition) is ir.TRUE

    def _dense_arguments(self) -> list[ir.Tensor]:
        dense = [each for each in self._given if each.format is None]
        return [array for each in dense for array in each.arrays]

    def _span(self, tensor: Item, first: ir.Expr, count: ir.Expr) -> tuple[LlvmValue, LlvmValue]:
        """The address of the lowest element, and the number of bytes from there."""
        address = self._builder.convert("ptrtoint", self._frame.bound[tensor], _WORD)
        start = self._builder.binary("add", address, self._value(first * tensor.dtype.size))
        return start, self._value(ir.maximum(count, 0) * tensor.dtype.size)

    def _meet(self, *spans: tuple[LlvmValue, LlvmValue]) -> LlvmValue:
        binary = self._builder.binary
        (a, _), (b, _) = spans
        ends = [binary("add", *span) for span in spans]
        low, high = (
            self._builder.intrinsic("llvm.umax", a, b),
            self._builder.intrinsic("llvm.umin", *ends),
        )
        return binary("icmp ult", low, high)

    def _copy_if(
        self, condition: LlvmValue, tensor: ir.Tensor, span: tuple[LlvmValue, LlvmValue]
    ) -> None:
        frame, builder = self._frame, self._builder
        (start, size), given = span, frame.bound[tensor]
        ahead = builder.binary("sub", builder.convert("ptrtoint", given, _WORD), start)
        behind = builder.binary("sub", integer(0), ahead)
        chosen, held = builder.slot("ptr"), builder.slot("ptr", "null")
        frame.heap_slots.append(held)
        builder.line(f"store {given}, {chosen}")
        with builder.when(condition):
            copy = builder.effect("ptr", 0, builder.call_text("einloom_alloc", "ptr", size))
            self._exit_if_out_of_memory(builder.binary("icmp eq", copy, _NULL))
            lowest = builder.effect("ptr", 0, f"getelementptr i8, {given}, {behind}")
            builder.line(f"store {copy}, {held}")
            copied = (copy, lowest, size, literal(ir.FALSE))
            builder.line(builder.call_text("llvm.memcpy.p0.p0.i64", "void", *copied))
            first = builder.effect("ptr", 0, f"getelementptr i8, {copy}, {ahead}")
            builder.line(f"store {first}, {chosen}")
        frame.bound[tensor] = builder.effect("ptr", 0, f"load ptr, {chosen}")

    def _result_table(self, late: list[ir.Tensor]) -> tuple[LlvmValue, dict[ir.Tensor, LlvmValue]]:
        """A %Caller of `standalone.ll`, and the %Made of each result that the kernel allocates."""
        results, builder = self._flat.results, self._builder
        caller, table = builder.slot("[2 x ptr]"), builder.slot(f"[{3 * len(results)} x i64]")
        self._store(caller, LlvmValue("@einloom_make_result", "ptr"), table)
        rows = {result: self._word(table, 3 * results.index(result)) for result in late}
        for result, row in rows.items():
            self._store(row, _NULL, integer(0), integer(result.dtype.size))
        return caller, rows

    def _deliver(
        self, each: Parameter, struct: LlvmValue, rows: dict[ir.Tensor, LlvmValue]
    ) -> None:
        arrays = [self._load(rows[array], 0, "ptr") for array in each.arrays]
        length = self._load(rows[each.arrays[-1]], 1, _WORD)
        assert each.format is not None
        if is_one_list(each.format):  # a kernel that drops zeros leaves room at the end
            positions = ir.Tensor("positions", each.format.pos_type, (ir.Var("count"),))
            self._frame.bound[positions] = arrays[0]
            count = self._named(self._load(rows[each.arrays[0]], 1, _WORD))
            length = self._value(ir.cast(positions[count - 1], ir.INDEX))
        shape = self._frame.bound[each.parts[0]]
        extents = [self._load(shape, axis, _WORD) for axis in range(len(each.format.levels))]
        self._store(struct, *extents, length, *arrays)

    def _require(self, condition: ir.Expr, status: Status) -> None:
        if condition is not ir.TRUE:
            broken = self._builder.binary("xor", self._value(condition), literal(ir.TRUE))
            self._refuse_if(broken, status)

    def _refuse_if(self, condition: LlvmValue, status: Status) -> None:
        number = integer(DECLINED, "i32") if self._declines else self._number(status)
        self._frame.exit_if(condition, number)

    def _number(self, status: Status) -> LlvmValue:
        if isinstance(status, ir.Failure) and issubclass(status.error, MemoryError):
            return integer(OUT_OF_MEMORY, "i32")
        if status not in self._statuses:
            self._statuses.append(status)
        return integer(self._statuses.index(status) + 1, "i32")

    def _exit_if_out_of_memory(self, condition: LlvmValue) -> None:
        self._frame.exit_if(condition, integer(OUT_OF_MEMORY, "i32"))

    def _value(self, expr: ir.Expr) -> LlvmValue:
        alone = ir.Func("value", (), (), (ir.Let(ir.Var("x", expr.dtype), expr),), strict_fp=True)
        (expanded,) = ir.own_exprs(expand_ops(alone, self._frame.unit.target).loops[0])
        return Evaluator(self._frame)(expanded)

    def _named(self, value: LlvmValue) -> ir.Expr:
        self._frame.bound[var := ir.Var("word")] = value
        return var

    def _word(self, base: LlvmValue, number: int) -> LlvmValue:
        return self._builder.effect("ptr", 0, f"getelementptr i64, {base}, i64 {number}")

    def _load(self, base: LlvmValue, number: int, type: str) -> LlvmValue:
        return self._builder.effect(type, 0, f"load {type}, {self._word(base, number)}")

    def _store(self, base: LlvmValue, *words: LlvmValue) -> None:
        for number, word in enumerate(words):
            self._builder.line(f"store {word}, {self._word(base, number)}")


def either(symbol: str, first: str, second: str, parameters: Sequence[Parameter]) -> KernelText:
    """A function that calls `first`, and `second` if that declines."""
    passed = ", ".join(f"{each.type} %arg{number}" for number, each in enumerate(parameters))
    text = f"""define i32 @{symbol}({passed}) {{
%status = call i32 @{first}({passed})
%declined = icmp eq i32 %status, {DECLINED}
br i1 %declined, label %otherwise, label %done
otherwise:
%other = call i32 @{second}({passed})
ret i32 %other
done:
ret i32 %status
}}
"""
    return KernelText(text, set(), ())
