"""Random NumPy programs: compiled code, the interpreter and NumPy must agree."""

import math
import random
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from numpy_oracle import assert_same, ints

import einloom as el
from einloom import target

SMALL_SIZES = (0, 1, 2, 3, 5, 7)
# One either side of the vector widths and register tiles, and primes.
SIZES = (0, 1, 2, 5, 7, 8, 9, 13, 15, 16, 17, 23, 31, 33, 47, 63, 64, 65, 67, 129)
DTYPES = ("float32",) * 5 + ("float64", "float64", "int32", "int64", "int8", "uint16", "bool")
RARE_DTYPES = ("float16", "complex64", "uint64")
MOST_ELEMENTS = 300_000

LAYOUTS = [
    *[np.copy] * 4,
    np.asfortranarray,
    lambda x: np.flip(np.flip(x).copy()),
    lambda x: np.repeat(x, 2, -1)[..., ::2],
    lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    lambda x: np.broadcast_to(x[:1], x.shape),
]

UNARY = ["-{}", "abs({})", "{} * 2", "({} > 0)", "np.maximum({}, 0)", "{} ** 2", "({} - s)"]
UNARY += ["{}.astype('float32')", "{}.astype('int32')", "np.flip({})", "np.clip({}, -2, 2)"]
BINARY = ["({} + {})", "({} - {})", "({} * {})", "np.minimum({}, {})", "({} <= {})"]
BINARY += ["np.where({0} > {1}, {0}, 1)", "({} // (abs({}) + 1))"]
REDUCTIONS = ["{}.sum({})", "{}.sum({})", "{}.max({}, initial=1)", "{}.min({})", "{}.any({})"]
REDUCTIONS += ["np.sum({0}, {1}, where={0} != 1)"]
# These round, so nothing that compares or sums comes after them.
ENDINGS = ["{}"] * 6 + ["np.tanh({})", "np.exp(-abs({} * 1.0))", "np.sqrt(abs({} * 1.0))", "{} / 3"]
ENDINGS += ["np.log(abs({} * 1.0) + 1)", "{}.mean()", "{}.astype('float64').var()"]


@dataclass
class Term:
    name: str
    axes: str  # a letter for each axis; equal letters have equal sizes


class Program:
    """A function of three arrays and a number, whose small whole values keep arithmetic exact."""

    def __init__(self, seed, sizes):
        self.rng, self.pool = random.Random(seed), sizes
        dtype = self.rng.choice(DTYPES)
        choices = [dtype] * 30 + [*DTYPES, *RARE_DTYPES]
        self.inputs = [(self.some("ijkl", 1, 3), self.rng.choice(choices)) for _ in "abc"]
        self.terms = [Term(name, axes) for name, (axes, _) in zip("abc", self.inputs, strict=True)]
        self.layouts = [self.rng.choice(LAYOUTS) for _ in "abc"]
        self.lines = []
        self.arguments = self.new_arguments()
        self.values = {"np": np, **dict(zip("abcs", self.arguments, strict=True))}
        length = self.rng.randint(1, 6)
        while len(self.lines) < length:
            self.attempt(
                *self.rng.choice([self.unary, self.binary, self.reduction, self.product])()
            )
        last = self.terms[-1].name
        returned = [self.rng.choice(ENDINGS).format(last), self.rng.choice(self.terms[:-1]).name]
        self.lines.append(f"return [{', '.join(returned[: self.rng.choice((1, 1, 2))])}]")
        self.source = "def f(a, b, c, s):\n    " + "\n    ".join(self.lines)
        exec(self.source, namespace := {"np": np})
        self.function = namespace["f"]

    def some(self, letters, least, most):
        return "".join(self.rng.sample(letters, self.rng.randint(least, min(most, len(letters)))))

    def new_arguments(self):
        sizes = dict.fromkeys("ijkl", MOST_ELEMENTS)
        while math.prod(max(size, 1) for size in sizes.values()) > MOST_ELEMENTS:
            sizes = {letter: self.rng.choice(self.pool) for letter in sizes}
        arrays = [
            layout(ints(*[sizes[letter] for letter in axes], dtype=dtype, seed=seed))
            for seed, (layout, (axes, dtype)) in enumerate(
                zip(self.layouts, self.inputs, strict=True)
            )
        ]
        return (*arrays, self.rng.randint(0, 3))

    def attempt(self, text, axes):
        try:
            value = np.asarray(eval(text, self.values))
        except (TypeError, ValueError):
            return
        if abs(value.astype(complex)).max(initial=0) <= (9 if value.dtype == "f2" else 200):
            name = f"t{len(self.lines)}"
            self.values[name] = value
            self.lines.append(f"{name} = {text}")
            self.terms.append(Term(name, axes))

    def operand(self):
        return self.rng.choice([self.terms[-1], self.rng.choice(self.terms)])

    def unary(self):
        x = self.operand()
        return self.rng.choice(UNARY).format(x.name), x.axes

    def binary(self):
        pair = self.operand(), self.rng.choice(self.terms)
        axes = "".join(dict.fromkeys(pair[0].axes + pair[1].axes))
        return self.rng.choice(BINARY).format(*[aligned(x, axes) for x in pair]), axes

    def reduction(self):
        x = self.operand()
        gone = self.some(x.axes, min(len(x.axes), 1), 2)
        kept, axes = "".join(a for a in x.axes if a not in gone), tuple(map(x.axes.index, gone))
        if len(axes) == 1 and self.rng.random() < 0.2:
            return f"{x.name}.argmax({axes[0]})", kept
        return self.rng.choice(REDUCTIONS).format(x.name, axes), kept

    def product(self):
        factors = [self.operand(), *self.rng.choices(self.terms, k=self.rng.choice((1, 1, 2)))]
        axes = self.some(sorted({letter for x in factors for letter in x.axes}), 0, 3)
        spec = ",".join(x.axes for x in factors) + "->" + axes
        return f"np.einsum({spec!r}, {', '.join(x.name for x in factors)})", axes


def aligned(term, axes):
    """The term, transposed and widened to broadcast along `axes`."""
    order = [term.axes.index(letter) for letter in axes if letter in term.axes]
    index = "".join(":, " if letter in term.axes else "None, " for letter in axes)
    return f"np.transpose({term.name}, {order})[{index}...]"


def check(program, run, arguments):
    print(program.source, [(x.shape, x.dtype.name, x.strides) for x in arguments[:3]], sep="\n")
    try:
        want = program.function(*arguments)
    except ValueError:  # the minimum of nothing, say
        with pytest.raises(el.ArgumentError):
            run(*arguments)
    else:
        got = run(*arguments)
        assert_same(got if isinstance(got, tuple | list) else [got], want, tolerance=128)


def check_sparse(seed):
    """Storing some of the arguments sparsely changes no result."""
    program = Program(seed, SIZES)
    f = el.jit(program.function)
    formats = [program.rng.choice((None, "scipy", "csf", "coo", "rows")) for _ in "abc"]
    print(formats)
    for *arrays, number in (program.arguments, program.new_arguments()):
        arrays = [x * (x == 2) if kind else x for x, kind in zip(arrays, formats, strict=True)]
        held = list(map(stored_as, arrays, formats))
        check(program, lambda *_, held=held, s=number: f(*held, s), (*arrays, number))


def stored_as(x, kind):
    if kind == "scipy" and x.dtype != "f2":
        return sp.csc_array(x) if x.ndim == 2 else sp.coo_array(x)
    if kind in ("rows", "scipy"):
        return el.convert(x, el.Format(("dense",) * (x.ndim - 1) + ("compressed",)))
    return el.convert(x, kind) if kind else x


def seeds(batch, exhaustive):
    return range(1000 * batch, 1000 * batch + (60 if exhaustive else 4))


pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.parametrize("batch", range(6))]


def test_the_interpreter_and_compiled_code_on_small_shapes(batch, exhaustive):
    for seed in seeds(batch, exhaustive):
        program = Program(f"small {seed}", SMALL_SIZES)
        f = el.jit(program.function)
        for stage in (f.trace, f.lower):
            check(program, el.interpret(stage(*program.arguments)), program.arguments)
        check(program, f, program.arguments)


def test_fixed_and_then_symbolic_sizes(batch, exhaustive):
    for seed in seeds(batch, exhaustive):
        program = Program(f"native {seed}", SIZES)
        f = el.jit(program.function)
        for arguments in (program.arguments, program.new_arguments()):
            check(program, f, arguments)


def test_sparse_arguments(batch, exhaustive):
    for seed in seeds(batch, exhaustive):
        check_sparse(f"sparse {seed}")


def test_avx2(batch, exhaustive):
    if not target.host().has("avx2"):
        pytest.skip("this machine can't run AVX2 code")
    for seed in seeds(batch, exhaustive):
        program = Program(f"avx2 {seed}", SIZES)
        module = el.jit(program.function).trace(*program.arguments)
        check(program, el.build(module, target="haswell"), program.arguments)
