"""Random programs of structured ops, on dense arrays and sparse ones of every format.

The arrays are tiny, but their sizes are symbolic and hinted to be anything up to huge, so the
planner makes the choices that it would for large data.
"""

import numpy as np

import einloom as el
from einloom import ir
from einloom.ir.verify import verify
from einloom.ops.builder import Builder
from einloom.ops.values import Value
from einloom.plan import plan

D, C, S = "dense", "compressed", "singleton"
LEVELS = {
    1: [(C,)],
    2: [(D, C), (D, C), (C, C), (C, S), (C, D), (D, D)],
    3: [(C, C, C), (C, S, S), (D, C, C), (C, D, C), (D, C, D), (C, S, D), (D, C, S)],
}
ZERO = ir.as_index(0)


class RandomProgram:
    def __init__(self, case):
        self.random = rng = case.rng
        self.data = case.data
        self.dtype = ir.dtype(rng.choice(["float64", "float64", "int32"]))
        self.builder, self.params, self.args = Builder(), [], []
        hints = rng.choice([(4, 4), (300, 20), (1000, 1000), (3000, 8)])
        self.lengths = {
            ir.Var(name, low=2, hint=hint): length
            for name, hint, length in zip("nm", hints, (4, 2), strict=True)
        }
        self.sizes = list(self.lengths)
        self.values = []
        self.operand(tuple(self.sizes))
        for _ in range(rng.randint(1, 5)):
            step = rng.choice([self.map, self.map, self.contract, self.contract, self.fold])
            self.values.append(step(self.viewed(rng.choice(self.values[-2:]))))

    def operand(self, shape):
        rng, rank = self.random, len(shape)
        known = [value for value in self.values if value.shape == shape]
        if known and rng.random() < 0.4:
            return rng.choice(known)
        if not all(extent in self.lengths for extent in shape):
            return Value.filled(ir.const(2, self.dtype), shape)
        lengths = [self.lengths[extent] for extent in shape]
        array = self.data.integers(-2, 3, lengths).astype(self.dtype.numpy)
        format = counts = None
        if rank in LEVELS and rng.random() < 0.6:
            block = [rng.choice([1, 2, 2]) for _ in shape] if rng.random() < 0.15 else None
            order = rng.sample(range(rank), rank)
            layout = el.Format(rng.choice(LEVELS[rank]), order, block=block)
            array = el.convert(array * (self.data.random(lengths) < 0.6), layout)
            format, counts = array.format, (rng.choice([3, 5000]),) * len(array.format.tree)
        tensor = ir.Tensor(f"x{len(self.params)}", self.dtype, shape, format, level_sizes=counts)
        self.params.append(tensor)
        self.args.append(array)
        self.values.append(Value.of(tensor))
        return self.values[-1]

    def viewed(self, value):
        rng, shape = self.random, value.shape
        kind = rng.choice(
            ["whole"] * 5 + ["turned", "turned", "reversed", "tail", "row", "diagonal"]
        )
        if not shape or kind == "whole":
            return value
        if kind == "turned":
            return value.view(shape[::-1], lambda at: at[::-1])
        if kind == "reversed":
            return value.view(shape, lambda at: (*at[:-1], shape[-1] - 1 - at[-1]))
        if kind == "tail" and shape[-1] in self.lengths:
            return value.view((*shape[:-1], shape[-1] // 2), lambda at: (*at[:-1], at[-1] * 2 + 1))
        if kind == "diagonal" and len(shape) > 1 and shape[0] is shape[1]:
            return value.view(shape[1:], lambda at: (at[0], *at))
        return value.view(shape[1:], lambda at: (ZERO, *at))

    def map(self, value):
        name = self.random.choice(["add", "sub", "mul", "mul", "mul", "max", "abs", "shift"])
        if name == "abs":
            return self.builder.elementwise(name, lambda x: ir.prim(name, x), [value])
        if name == "shift":
            one = ir.const(1, self.dtype)
            return self.builder.elementwise(name, lambda x: ir.prim("add", x, one), [value])
        other = self.operand(value.shape[self.random.choice([0, 0, 0, 1]) :])
        operands = self.random.sample([value, other], 2)
        return self.builder.elementwise(name, lambda x, y: ir.prim(name, x, y), operands)

    def contract(self, value):
        rng = self.random
        own = "abcd"[: value.rank]
        sizes = dict(zip(own, value.shape, strict=True)) | {"z": rng.choice(self.sizes)}
        operands = [(value, own)]
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            labels = rng.sample(list(sizes), min(rng.choice([1, 2, 2, 2, 3]), len(sizes)))
            operands.append((self.operand(tuple(sizes[a] for a in labels)), labels))
        used = list(dict.fromkeys(label for _, labels in operands for label in labels))
        output = rng.sample(used, min(rng.choice([0, 1, 2, 2, 2, 3]), len(used)))
        sparse = any(each.format for each, _ in operands) and output and rng.random() < 0.6
        sizes = {label: sizes[label] for label in used}
        return self.builder.contract("einsum", operands, output, sizes, sparse=bool(sparse))

    def fold(self, value):
        rng = self.random
        if not value.rank:
            return self.map(value)
        axes = sorted(rng.sample(range(value.rank), rng.randint(1, value.rank)))
        name = rng.choice(["add", "add", "add", "max", "min", "mul", "argmax", "argmin"])
        if name.startswith("arg"):
            return self.builder.locate(name, value, axes).cast(self.dtype)
        mask = self.operand(value.shape).cast(ir.BOOL) if rng.random() < 0.15 else None
        initial = ir.const(1, self.dtype) if mask or rng.random() < 0.15 else None
        return self.builder.reduce(name, ir.reducer(name, self.dtype), value, axes, mask, initial)

    def func(self):
        wanted = [self.values[-1], *self.random.sample(self.values, self.random.random() < 0.2)]
        results = tuple(map(self.builder.materialise, wanted))
        region = ir.Region(tuple(self.builder.ops))
        return ir.Func("f", tuple(self.params), results, region, self.random.random() < 0.1)


def assert_same(got, want):
    if isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, el.SparseTensor):
        assert (got.format, got.shape) == (want.format, want.shape)
        for level, kind in enumerate(want.format.levels):
            if kind != D:
                np.testing.assert_array_equal(got.coordinates(level), want.coordinates(level))
        assert_same(got.to_dense(), want.to_dense())
    else:
        np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)


def check_planned(case, runner=el.build):
    """Planning keeps values and patterns. At the hinted sizes, a dense value may not fit."""
    program = RandomProgram(case)
    case.note(func := program.func())
    planned = plan(func)
    verify(planned.func)
    assert planned.notes[-1].startswith("estimated cost")
    run, wanted = runner(planned.func), el.interpret(func)(*program.args)
    case.expect(run, program.args, wanted, tolerance=4096)
    assert_same(run(*program.args), wanted)
