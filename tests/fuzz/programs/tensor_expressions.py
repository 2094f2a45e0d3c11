"""Pipelines of tensor expressions, beside the same in NumPy, under random schedules."""

import numpy as np

import einloom as el
from einloom import te
from fuzz import arrays
from fuzz.programs.steps import scheduled


class Pipeline:
    """Each stage takes an n by m tensor and its value, and gives another such pair."""

    def __init__(self, case):
        self.case, self.dtype, self.count = case, case.pick("float32", "float64", "int32"), 0
        pool = case.pick(arrays.SMALL_SIZES[1:], arrays.TILE_SIZES)
        n, m = self.sizes = case.pick(*pool), case.pick(*pool)
        self.n, self.m = (te.var("n"), te.var("m")) if case.chance(0.25) else self.sizes
        self.args = [arrays.values(case, shape, self.dtype) for shape in [(n, m), (m, m)]]
        self.W = te.placeholder((self.m, self.m), self.dtype, "W")
        self.stages = [(te.placeholder((self.n, self.m), self.dtype, "A"), self.args[0])]
        for _ in range(case.pick(1, 1, 2, 2, 3)):
            case.note((stage := case.pick(*STAGES)).__name__)
            self.stages.append(stage(self, *self.stages[-1]))
        self.func = te.create_prim_func([self.stages[0][0], self.W, self.stages[-1][0]])

    def compute(self, formula, shape=None):
        self.count += 1
        return te.compute(shape or (self.n, self.m), formula, name=f"T{self.count}")

    def residual(self, X, x):
        Y, y = self.case.pick(*self.stages)
        return self.compute(lambda i, j: te.max(X[i, j], 0) - Y[i, j]), np.maximum(x, 0) - y

    def mirrored(self, X, x):
        return self.compute(lambda i, j: X[self.n - 1 - i, j // 2]), x[::-1, self.columns() // 2]

    def rolled(self, X, x):
        return self.compute(lambda i, j: X[i, (j + 3) % self.m] + 1), np.roll(x, -3, 1) + 1

    def columns(self):
        return np.arange(self.sizes[1])

    def product(self, X, x):
        k = te.reduce_axis((0, self.m), "k")
        return self.compute(lambda i, j: te.sum(X[i, k] * self.W[k, j], k)), x @ self.args[1]

    def tropical(self, X, x):
        k, value = te.reduce_axis((0, self.m), "k"), (x[:, None] + self.args[1]).min(2)
        return self.compute(lambda i, j: te.min(X[i, k] + self.W[j, k], k)), value

    def running(self, X, x):
        k, value = te.reduce_axis((0, self.m), "k"), x.cumsum(1, self.dtype) + x
        return self.compute(lambda i, j: te.sum(X[i, k], k, where=k <= j, init=X[i, j])), value

    def centred(self, X, x):
        k = te.reduce_axis((0, self.n), "k")
        top = self.compute(lambda j: te.max(X[k, j], k), (self.m,))
        return self.compute(lambda i, j: X[i, j] - top[j]), x - x.max(0)

    def blurred(self, X, x):
        def inside(i, j):
            return te.if_then_else(te.all(i >= 1, i <= self.n, j < self.m), X[i - 1, j], 0)

        padded = self.compute(inside, (self.n + 2, self.m + 1))
        r, s = te.reduce_axis((-1, 2), "r"), te.reduce_axis((0, 2), "s")
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((1, 1), (0, 1))), (3, 2))
        value = windows.sum((2, 3), self.dtype)
        return self.compute(lambda i, j: te.sum(padded[i + r + 1, j + s], [r, s])), value


STAGES = [
    *[Pipeline.residual, Pipeline.product] * 2,
    *[Pipeline.mirrored, Pipeline.rolled, Pipeline.tropical, Pipeline.running],
    *[Pipeline.centred, Pipeline.blurred],
]


def check(case):
    pipeline = Pipeline(case)
    wanted = pipeline.stages[-1][1]
    if abs(wanted).max() > 1 << 18:
        return False
    source = scheduled(case, pipeline.func) if case.chance(0.8) else pipeline.func
    args = [*pipeline.args, np.full_like(wanted, 77, order="C")]
    return case.expect(el.build(source), args, None, [*pipeline.args, wanted])
