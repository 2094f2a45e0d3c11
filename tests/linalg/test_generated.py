"""Random generic ops, on which plain loops, our code and MLIR's runner must all agree."""

import itertools
import random

import numpy as np
import pytest
from linalg_oracle import in_loops
from mlir_tools import needs_mlir, run, verify
from numpy_oracle import assert_same, dense, ints, sparse_ints
from random_regions import RandomProgram

import einloom as el
from einloom import linalg

INDICES = [
    lambda a, b: a + 1,
    lambda a, b: 2 * a,
    lambda a, b: a + b,
    lambda a, b: a // 2,
    lambda a, b: (a + 2 * b) % 3,
    lambda a, b: 20 - a,
    lambda a, b: 1,
]
ITEMS = [
    lambda x, y: x * y,
    lambda x, y: x - y,
    lambda x, y: x,
    lambda x, y: np.where(x > y, x, -y),
]
UPDATES = [
    *[lambda total, item: total + item] * 3,
    lambda total, item: total - item,
    lambda total, item: item - total,
    lambda total, item: np.maximum(total, item),
    lambda total, item: np.where(item < total, item, total),
    lambda total, item: np.where(item != 1, total + item, total),
    lambda total, item: np.minimum(total + item, 5),
]
FORMATS = {1: ["csf"], 2: ["csr", "csc", "coo", "dcsr"], 3: ["csf", "coo"]}


class RandomOp:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.dtype = rng.choice(["float32", "float64", "int32", "int64"])
        self.extents = [rng.choice([1, 2, 3, 4, 5, 17]) for _ in range(rng.randint(1, 3))]
        self.sparsity = rng.choice([0, 0, 0.6])
        loops = range(len(self.extents))
        # The first input bounds the loops that the others might not.
        self.maps = [self.map(rng.sample(loops, len(loops)), odd=0)]
        for _ in range(rng.choice([2, 2, 3])):
            self.maps.append(self.map(rng.sample(loops, rng.randint(0, len(loops))), odd=0.25))
        self.args = list(map(self.operand, self.maps))
        steps = [(rng.choice(UPDATES), rng.choice(ITEMS)) for _ in self.maps[2:]]
        is_tangled = rng.random() < 0.3

        def body(x, y, *totals):
            new = [update(t, item(x, y)) for (update, item), t in zip(steps, totals, strict=True)]
            return (*new[:-1], np.maximum(new[-1], totals[0]) if is_tangled else new[-1])

        self.body = body

    def map(self, loops, odd):
        rng = self.random
        forms = [rng.choice(INDICES) if rng.random() < odd else lambda a, b: a for _ in loops]
        others = [rng.randrange(len(self.extents)) for _ in loops]
        parts = list(zip(forms, loops, others, strict=True))
        return lambda *point: tuple(form(point[a], point[b]) for form, a, b in parts)

    def operand(self, index):
        reached = [index(*point) for point in itertools.product(*map(range, self.extents))]
        shape = [max(each) + 1 for each in zip(*reached, strict=True)]
        seed = self.random.randrange(100)
        if shape and self.random.random() < self.sparsity:
            format = self.random.choice(FORMATS[len(shape)])
            return el.convert(sparse_ints(*shape, dtype=self.dtype, seed=seed), format)
        return ints(*shape, dtype=self.dtype, seed=seed)

    def jitted(self):
        maps, body, iterators = self.maps, self.body, ["parallel"] * len(self.extents)

        def op(x, y, *outs):
            new = linalg.generic(ins=[x, y], outs=outs, maps=maps, iterators=iterators, body=body)
            return new if len(outs) > 1 else (new,)

        return el.jit(op)

    def expected(self):
        return in_loops(self.extents, self.args[:2], self.args[2:], self.maps, self.body)


def sample(batch, count):
    return map(RandomOp, range(batch, count, 4))


@pytest.mark.parametrize("batch", range(4))
def test_compiled_code_agrees_with_loops(batch, exhaustive):
    for op in sample(batch, 2000 if exhaustive else 60):
        assert_same(op.jitted()(*op.args), op.expected())


def functions(batch, count):
    """Single ops of any maps, and then whole programs on sparse arrays of any format."""
    for op in sample(batch, count):
        yield op.jitted().trace(*op.args), op.args
    for program in map(RandomProgram, range(batch, count, 4)):
        yield program.func(), program.args


@needs_mlir
@pytest.mark.parametrize("batch", range(4))
def test_mlir_accepts_the_text(batch, exhaustive):
    verify(*[func.mlir() for func, _ in functions(batch, 2000 if exhaustive else 120)])


@pytest.mark.parametrize("batch", range(4))
def test_the_text_reads_back(batch, exhaustive):
    for func, args in functions(batch, 1000 if exhaustive else 60):
        again = el.parse(func.mlir(), "mlir")
        assert_same(el.interpret(again)(*args), el.interpret(func)(*args), tolerance=1)


@needs_mlir
@pytest.mark.parametrize("batch", range(4))
def test_mlirs_runner_agrees_with_us(batch, exhaustive):
    for op in sample(batch, 400 if exhaustive else 20):
        jitted = op.jitted()
        ours = list(map(dense, jitted(*op.args)))
        # MLIR's sparsifier takes only some bodies and loop orders, so it gets our loops.
        module = jitted.lower(*op.args) if op.sparsity else jitted.trace(*op.args)
        assert_same(run(module.mlir(), op.args, ours), ours)
