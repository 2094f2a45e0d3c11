"""Random script programs: pipelines of maps, stencils, reductions, updates and sparse products."""

import itertools
import textwrap

import numpy as np

import einloom as el

SPARSE_FORMATS = ["csr", "csr", "csc", "dcsr", "coo", "ell", "4:4"]


class Program:
    """All values are small whole numbers, so every order of a sum gives the same bits."""

    def __init__(self, random):
        self.random, self.names = random, itertools.count()
        self.symbolic = random.random() < 0.3
        least = 0 if self.symbolic else 1
        self.rows, self.columns = (random.choice([least, 2, 3, 4, 4, 5, 6]) for _ in "nm")
        if random.random() < 0.15:  # longer than a vector
            self.rows, self.columns = random.choice([(2, 9), (1, 17), (19, 2), (9, 3)])
        self.n, self.m = ("n", "m") if self.symbolic else (self.rows, self.columns)
        self.format = random.choice(SPARSE_FORMATS)
        self.kinds, self.allocations, self.lines = set(), [], []
        self.sources = ["A"]
        count = random.choice([1, 2, 2, 3, 3, 4])
        for number in range(count):
            if random.random() < 0.25:
                self.add(UPDATES, random.choice([self.sources[-1], "Out"]))
            target = "Out" if number == count - 1 else self.temporary(self.n, self.m)
            self.add(STAGES, target)
            self.sources.append(target)
        if random.random() < 0.2:
            self.add(UPDATES, "Out")

    def add(self, table, target):
        stage = self.random.choice(table)
        self.kinds.add(stage.__name__)
        stage(self, target)

    def source(self):
        return self.random.choice([self.sources[-1]] * 3 + self.sources)

    def temporary(self, *shape):
        name = f"T{next(self.names)}"
        self.allocations.append(
            f'{name} = T.alloc_buffer([{", ".join(map(str, shape))}], "float64")'
        )
        return name

    def nest(self, axes, body, init=None, ranges=None):
        """`axes` is a string such as "SSR", over i < n, j < m and k < m."""
        names, extents = "ijk"[: len(axes)], [self.n, self.m, self.m]
        loops = list(zip(names, ranges or extents, strict=False))
        if not ranges and self.random.random() < 0.2:
            self.random.shuffle(loops)
        lines = [f'with T.block("b{next(self.names)}"):']
        for name, kind, extent in zip(names, axes, extents, strict=False):
            kind = {"S": "spatial", "R": "reduce"}[kind]
            partial = ", partial=True" if ranges else ""
            lines.append(f"    v{name} = T.axis.{kind}({extent}, {name}{partial})")
        lines += ["    with T.init():", f"        {init}"] if init else []
        lines += textwrap.indent(body, "    ").splitlines()
        for name, span in reversed(loops):
            lines = [f"for {name} in range({span}):", *("    " + line for line in lines)]
        self.lines += lines

    @property
    def text(self):
        n, m = self.n, self.m
        buffers = {"A": f"{n}, {m}", "W": f"{m}, {m}", "Out": f"{n}, {m}", "S": f"{m}, {m}"}
        head = ["n = T.int64()", "m = T.int64()"] if self.symbolic else []
        for name, shape in buffers.items():
            form = f', format="{self.format}"' if name == "S" and self.is_sparse else ""
            head.append(f'{name} = T.match_buffer({name.lower()}, ({shape}), "float64"{form})')
        head.append(f'P = T.match_buffer(p, ({m},), "int64")')
        body = textwrap.indent("\n".join([*head, *self.allocations, *self.lines]), "    ")
        params = ", ".join(f"{name.lower()}: T.handle" for name in [*buffers, "P"])
        return f"@T.prim_func\ndef main({params}):\n{body}\n"

    @property
    def is_sparse(self):
        return any(kind.startswith("sparse") for kind in self.kinds)

    def arguments(self):
        rng, n, m = np.random.default_rng(self.random.getrandbits(32)), self.rows, self.columns
        a, w, out, s = (rng.integers(-3, 4, (k, m)).astype(float) for k in (n, m, n, m))
        s *= rng.random((m, m)) < 0.5
        return [
            a,
            w,
            out,
            el.convert(s, self.format) if self.is_sparse else s,
            rng.integers(0, max(m, 1), m),
        ]


def elementwise(p, out):
    p.nest("SS", f"{out}[vi, vj] = {p.source()}[vi, vj] * 2.0 - {p.source()}[vi, vj] + vj")


def mirror(p, out):
    p.nest("SS", f"{out}[vi, vj] = {p.source()}[vi, {p.m} - 1 - vj] + 1.0")


def gather(p, out):
    p.nest("SS", f"{out}[vi, vj] = {p.source()}[vi, P[vj]]")


def stencil(p, out):
    x = p.source()
    left = f"T.if_then_else(1 <= vj, {x}[vi, vj - 1], 0.0)"
    below = f"T.if_then_else(vi + 1 < {p.n}, {x}[vi + 1, vj], 0.0)"
    p.nest(
        "SS", f"{out}[vi, vj] = {x}[vi, vj] + {p.random.choice([left, below, left + '-' + below])}"
    )


def _fold(p, target, term):
    start = p.random.choice([0.0, 0.0, 3.0])
    update = p.random.choice(
        ["{0} + {1}"] * 4 + ["{0} - {1}", "T.max({0}, {1})", "{0} * 2.0 + {1}", "{0} + {1} + 1.0"]
    )
    return f"{target} = {update.format(target, term)}", f"{target} = {start}"


def product(p, out):
    p.nest("SSR", *_fold(p, f"{out}[vi, vj]", f"{p.source()}[vi, vk] * W[vk, vj]"))


def triangular_product(p, out):
    fold = _fold(p, f"{out}[vi, vj]", f"{p.source()}[vi, vk] * W[vk, vj]")
    p.nest("SSR", *fold, ranges=[p.n, p.m, p.random.choice(["j", "j + 1", f"j, {p.m}"])])


def normalise(p, out):
    x, total = p.source(), p.temporary(p.n)
    p.nest("SR", *_fold(p, f"{total}[vi]", f"{x}[vi, vj]"))
    p.nest("SS", f"{out}[vi, vj] = {x}[vi, vj] - {total}[vi]")


def mislabelled(p, out):
    labels = p.random.choice(["SSS", "SRR", "RSS"])
    p.nest("SS", f"{out}[vi, vj] = 1.0")
    p.nest(labels, *_fold(p, f"{out}[vi, vj]", f"{p.source()}[vi, vk]"))


def sparse_product(p, out):
    entry, target = p.random.choice(["S[vj, vk]", "S[vk, vj]"]), f"{out}[vi, vj]"
    p.nest("SSR", f"{target} += {entry} * {p.source()}[vi, vk]", f"{target} = 1.0")


def skewed_update(p, x):
    a, b, c, d = (p.random.randrange(2) for _ in range(4))
    body = f"{x}[vi + {a}, vj + {b}] = {x}[vi + {c}, vj + {d}] + W[vj, vj]"
    p.nest("SS", body, ranges=[f"{p.n} - 1", f"{p.m} - 1"])


def triangular_update(p, x):
    p.nest("SSS", f"{x}[vi, vj] = {x}[vi, vj] - {x}[vi, vk]", ranges=[p.n, p.m, "j"])


def accumulating_update(p, x):
    p.nest("SSR", f"{x}[vi, vj] += W[vk, vj]")


def scatter_update(p, x):
    p.nest("SS", f"{x}[vi, P[vj]] {p.random.choice(['=', '+='])} W[vj, 0] + vj")


def conditional_update(p, x):
    p.nest("SS", f"if {x}[vi, 0] < 1.0:\n    {x}[vi, vj] = W[0, vj]")


def loops_without_a_block(p, x):
    shift = p.random.choice(["", "- 1"])
    p.lines += [
        f"for i in range({p.n}):",
        f"    for j in range(1, {p.m}):",
        f"        {x}[i, j] = {x}[i, j {shift}] + 1.0",
    ]


STAGES = [
    *[elementwise, product, stencil, normalise, sparse_product] * 2,
    *[elementwise, product, mirror, gather, triangular_product, mislabelled],
]
UPDATES = [
    *[skewed_update, skewed_update, triangular_update, accumulating_update],
    *[scatter_update, conditional_update, loops_without_a_block],
]
