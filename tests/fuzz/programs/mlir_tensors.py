"""Chains of MLIR's tensor, linalg and integer ops, against MLIR's runner or the same in NumPy."""

import numpy as np
from helpers import mlir_tools

import einloom as el
from fuzz import arrays


def _unsigned(function):
    return lambda x, y: function(x.view("u4"), y.view("u4")).view("i4")


def _divided(x, y):
    return (x - np.fmod(x, y)) // y


ARITHMETIC = {
    **{"addi": np.add, "subi": np.subtract, "muli": np.multiply, "xori": np.bitwise_xor},
    **{"andi": np.bitwise_and, "ori": np.bitwise_or, "maxsi": np.maximum, "minsi": np.minimum},
    **{"maxui": _unsigned(np.maximum), "minui": _unsigned(np.minimum)},
}
# These take a constant from 1 to 7.
BY_CONSTANT = {
    **{"divsi": _divided, "remsi": np.fmod, "floordivsi": np.floor_divide},
    **{"divui": _unsigned(np.floor_divide), "remui": _unsigned(np.remainder)},
    **{"shli": np.left_shift, "shrsi": np.right_shift, "shrui": _unsigned(np.right_shift)},
}
FOLDS = ["addi", "addi", "muli", "xori", "maxsi", "minsi", "ori"]


def _type(shape, element="i32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


class Writer:
    """Each step adds an op to the text, and works out its value."""

    def __init__(self, case, pool):
        self.case, self.pick, self.lines = case, case.pick, []
        shape = [*arrays.sizes_for(case, range(case.pick(1, 2, 2, 3)), pool, 3000).values()]
        self.args = [arrays.values(case, shape, "int32") for _ in "ab"]
        self.values = dict(zip(("%a", "%b"), self.args, strict=True))
        for _ in range(case.rng.randint(1, 6)):
            name = self.pick(*[*self.values][-2:])
            x = self.values[name]
            step = self.pick(*STEPS) if 0 < x.ndim < 5 and x.size < 5000 else Writer.arithmetic
            step(self, name, x)
        last, self.result = [*self.values.items()][-1]
        given, returned = _type(shape), _type(self.result.shape)
        head = f"func.func @f(%a: {given}, %b: {given}) -> {returned} {{"
        self.text = "\n  ".join([head, *self.lines, f"return {last} : {returned}"]) + "\n}\n"

    def emit(self, text, value=None):
        """In the text, `$T` is the type of the value."""
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {text.replace('$T', _type(np.shape(value)))}")
        if value is not None:
            self.values[name] = np.array(value, "int32")
        return name

    def like(self, x):
        return self.pick(*[each for each in self.values.items() if each[1].shape == x.shape])

    def filled(self, shape, number):
        return self.emit(f"arith.constant dense<{number}> : {_type(shape)}")

    def arithmetic(self, name, x):
        (other, y), op = self.like(x), self.pick(*ARITHMETIC, *BY_CONSTANT)
        if op in BY_CONSTANT:
            number = self.case.rng.randint(1, 7)
            other, y = self.filled(x.shape, number), np.full_like(x, number)
        self.emit(f"arith.{op} {name}, {other} : $T", (ARITHMETIC | BY_CONSTANT)[op](x, y))

    def choice(self, name, x):
        (other, y), test = self.like(x), self.pick("slt", "ult")
        holds = x < y if test == "slt" else x.view("u4") < y.view("u4")
        mask = self.emit(f"arith.cmpi {test}, {name}, {other} : {_type(x.shape)}")
        text = f"arith.select {mask}, {name}, {other} : {_type(x.shape, 'i1')}, $T"
        self.emit(text, np.where(holds, x, y))

    def narrowed(self, name, x):
        narrow, op = _type(x.shape, "i8"), self.pick("extsi", "extui")
        bytes = self.emit(f"arith.trunci {name} : {_type(x.shape)} to {narrow}")
        value = x.astype("i1" if op == "extsi" else "u1")
        self.emit(f"arith.{op} {bytes} : {narrow} to $T", value)

    def box(self, shape):
        starts = [self.pick(0, 0, self.case.rng.randrange(size)) for size in shape]
        steps = [self.pick(1, 1, 2) for _ in shape]
        most = [len(range(*each)) for each in zip(starts, shape, steps, strict=True)]
        sizes = [self.pick(each, self.case.rng.randint(1, each)) for each in most]
        key = [slice(a, a + n * s, s) for a, n, s in zip(starts, sizes, steps, strict=True)]
        return f"{starts} {sizes} {steps}", tuple(key)

    def sliced(self, name, x):
        text, key = self.box(x.shape)
        return self.emit(f"tensor.extract_slice {name}{text} : {_type(x.shape)} to $T", x[key])

    def inserted(self, name, x):
        (other, y), (text, key), value = self.like(x), self.box(x.shape), x.copy()
        value[key] = part = y[tuple(map(slice, x[key].shape))]
        corner = f"{[0] * x.ndim} {[*part.shape]} {[1] * x.ndim}"
        piece = self.emit(f"tensor.extract_slice {other}{corner} : {_type(x.shape)} to $T", part)
        self.emit(
            f"tensor.insert_slice {piece} into {name}{text} : {_type(part.shape)} into $T", value
        )

    def padded(self, name, x):
        low, high = ([self.pick(0, 0, 1, 2) for _ in x.shape] for _ in range(2))
        fill = self.emit("arith.constant 5 : i32")
        at = ", ".join(f"%i{n}: index" for n in range(x.ndim))
        body = f"{{ ^bb0({at}): tensor.yield {fill} : i32 }}"
        value = np.pad(x, [*zip(low, high, strict=True)], constant_values=5)
        self.emit(f"tensor.pad {name} low{low} high{high} {body} : {_type(x.shape)} to $T", value)

    def joined(self, name, x):
        (other, y), axis, type = self.like(x), self.pick(*range(x.ndim)), _type(x.shape)
        text = f"tensor.concat dim({axis}) {name}, {other} : ({type}, {type}) -> $T"
        self.emit(text, np.concatenate([x, y], axis))

    def reshaped(self, name, x):
        axis = self.pick(*range(x.ndim))
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]

        def groups(rank):
            return [[n, n + 1] if n == axis else [n + (n > axis)] for n in range(rank)]

        if after and self.case.chance(0.5):
            value = x.reshape(*before, -1, *after[1:])
            text = f"collapse_shape {name} {groups(value.ndim)}"
        else:
            factor = self.pick(*[n for n in (1, 2, 3, 4, 8) if size % n == 0])
            value = x.reshape(*before, -1, factor, *after)
            text = f"expand_shape {name} {groups(x.ndim)} output_shape {[*value.shape]}"
        self.emit(f"tensor.{text} : {_type(x.shape)} into $T", value)

    def structured(self, op, name, x, value, rest, start=None):
        empty = f"tensor.empty() : {_type(value.shape)}"
        out = self.emit(empty) if start is None else self.filled(value.shape, start)
        self.emit(f"linalg.{op} ins({name} : {_type(x.shape)}) outs({out} : $T) {rest}", value)

    def transposed(self, name, x):
        order = self.case.rng.sample(range(x.ndim), x.ndim)
        self.structured("transpose", name, x, x.transpose(order), f"permutation = {order}")

    def broadcast(self, name, x):
        axis = self.pick(*range(x.ndim + 1))
        value = np.stack([x] * self.pick(1, 3, 8), axis)
        self.structured("broadcast", name, x, value, f"dimensions = [{axis}]")

    def reduced(self, name, x):
        axes = sorted(self.case.rng.sample(range(x.ndim), self.pick(1, min(2, x.ndim))))
        op, start = self.pick(*FOLDS), self.pick(0, 1, -2)
        value = ARITHMETIC[op].reduce(x, tuple(axes), "int32", initial=start)
        self.structured(f"reduce {{ arith.{op} }}", name, x, value, f"dimensions = {axes}", start)

    def multiplied(self, name, x):
        if x.ndim != 2 or len(x) > 200:
            return self.reshaped(name, x)
        (other, y), type = self.like(x), _type(x.shape)
        self.structured("transpose", other, y, y.T, "permutation = [1, 0]")
        turned, value = [*self.values][-1], x @ y.T + 1
        inputs = f"{name}, {turned} : {type}, {_type(y.T.shape)}"
        out = self.filled(value.shape, 1)
        return self.emit(f"linalg.matmul ins({inputs}) outs({out} : $T) -> $T", value)


STEPS = [
    *[Writer.arithmetic, Writer.sliced, Writer.reshaped, Writer.reduced] * 2,
    *[Writer.choice, Writer.narrowed, Writer.inserted, Writer.padded, Writer.joined],
    *[Writer.transposed, Writer.broadcast, Writer.multiplied],
]


def check(case):
    writer = Writer(case, arrays.TILE_SIZES)
    case.note(writer.text)
    case.expect(el.build(el.parse(writer.text, "mlir")), writer.args, writer.result)


def check_with_runner(case):
    writer = Writer(case, arrays.SMALL_SIZES[1:])
    case.note(writer.text)
    wanted = mlir_tools.run(writer.text, writer.args, [writer.result], mlir_tools.DENSE_LOWERING)
    case.expect(el.build(el.parse(writer.text, "mlir")), writer.args, wanted)
