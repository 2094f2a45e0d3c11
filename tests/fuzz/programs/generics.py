"""Random generic ops, on which plain loops, our code and MLIR's runner must all agree."""

import itertools

import numpy as np
from helpers.linalg_oracle import in_loops
from helpers.mlir_tools import run
from helpers.numpy_oracle import dense, ints, sparse_ints

import einloom as el
from einloom import linalg
from fuzz import arrays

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
EXTENTS = (1, 2, 3, 4, 5, 9, 17, 21)


class RandomOp:
    def __init__(self, case):
        self.case, self.random, rng = case, case.rng, case.rng
        self.dtype = rng.choice(["float32", "float64", "int32", "int64"])
        self.extents = [*arrays.sizes_for(case, range(rng.randint(1, 4)), EXTENTS, 700).values()]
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
            format = arrays.exact_format(self.case, len(shape))
            return el.convert(sparse_ints(*shape, dtype=self.dtype, seed=seed), format)
        return arrays.laid_out(self.case, ints(*shape, dtype=self.dtype, seed=seed))

    def jitted(self):
        maps, body, iterators = self.maps, self.body, ["parallel"] * len(self.extents)

        def op(x, y, *outs):
            new = linalg.generic(ins=[x, y], outs=outs, maps=maps, iterators=iterators, body=body)
            return new if len(outs) > 1 else (new,)

        return el.jit(op, strict=True)

    def expected(self):
        return in_loops(self.extents, self.args[:2], self.args[2:], self.maps, self.body)


def check(case):
    op = RandomOp(case)
    case.expect(op.jitted(), op.args, op.expected())


def check_as_mlir(case):
    op = RandomOp(case)
    case.note(text := op.jitted().trace(*op.args).mlir())
    case.expect(el.build(el.parse(text, "mlir")), op.args, op.expected())


def check_with_runner(case):
    op = RandomOp(case)
    jitted = op.jitted()
    # MLIR's sparsifier takes only some bodies and loop orders, so it gets our loops.
    case.note(text := (jitted.lower if op.sparsity else jitted.trace)(*op.args).mlir())
    case.expect(jitted, op.args, run(text, op.args, list(map(dense, op.args[2:]))))
