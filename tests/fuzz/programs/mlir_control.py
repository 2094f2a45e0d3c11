"""Random mixtures of ops, views, loops and branches, written as MLIR and as Python side by side."""

from itertools import count

import numpy as np

import einloom as el

N = 6
TENSOR, MEMREF = f"tensor<{N}xi64>", f"memref<{N}xi64>"
CARRIED = f"{TENSOR}, {TENSOR}, i64"
OPERATORS = {"add": "+", "sub": "-", "mul": "*"}


class Writer:
    """Each step adds lines to both programs. `scope` lists the names that each kind has."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, count()
        self.mlir, self.python, self.depth = [], [], 0
        self.scope = {"t": ["t"], "m": ["m", "w"], "s": ["s"], "i": ["c0", "c1", "c4"]}

    def emit(self, mlir, python):
        self.mlir.append(mlir)
        self.python.append("    " * self.depth + python)

    def pick(self, kinds):
        return [self.rng.choice(self.scope[kind][-3:]) for kind in kinds]

    def fresh(self, kind):
        self.scope[kind].append(name := f"{kind}{next(self.numbers)}")
        return name

    def view(self):
        (memref,), start, step = self.pick("m"), self.rng.randrange(2), self.rng.choice([1, 2])
        name, type = f"v{next(self.numbers)}", f"memref<3xi64, strided<[{step}], offset: {start}>>"
        self.emit(
            f"%{name} = memref.subview %{memref}[{start}] [3] [{step}] : {MEMREF} to {type}",
            f"{name} = {memref}[{start}::{step}][:3]",
        )
        return name, type

    def on_views(self):
        (a, b, c), types = zip(*[self.view() for _ in range(3)], strict=True)
        name, symbol = self.rng.choice([*OPERATORS.items()])
        operands = f"ins(%{a}, %{b} : {types[0]}, {types[1]}) outs(%{c} : {types[2]})"
        self.emit(f"linalg.{name} {operands}", f"{c}[:] = {a} {symbol} {b}")

    def simple(self):
        name, symbol = self.rng.choice([*OPERATORS.items()])
        kind, mlir, python = self.rng.choice(
            [
                ("t", f"arith.{name}i %T, %U : {TENSOR}", f"T {symbol} U"),
                ("t", f"bufferization.to_tensor %M : {MEMREF} to {TENSOR}", "M.copy()"),
                ("t", f"tensor.insert %S into %T[%I] : {TENSOR}", "np.where(at == I, S, T)"),
                ("s", f"tensor.extract %T[%I] : {TENSOR}", "T[I]"),
                ("s", f"memref.load %M[%I] : {MEMREF}", "M[I]"),
                ("m", f"bufferization.to_buffer %T : {TENSOR} to {MEMREF}", "T.copy()"),
                ("", f"memref.store %S, %M[%I] : {MEMREF}", "M[I] = S"),
                ("", f"memref.copy %M, %W : {MEMREF} to {MEMREF}", "W[:] = M"),
                ("", f"linalg.fill ins(%S : i64) outs(%M : {MEMREF})", "M[:] = S"),
                ("", "vector.print punctuation <no_punctuation>", "pass"),
            ]
        )
        names = str.maketrans(dict(zip("TUMWSI", self.pick("ttmmsi"), strict=True)))
        result = kind and self.fresh(kind)
        self.emit(
            f"%{result} = " * bool(kind) + mlir.translate(names),
            f"{result} = " * bool(kind) + python.translate(names),
        )

    def region(self, results, arguments=()):
        outside = {kind: list(names) for kind, names in self.scope.items()}
        self.depth += 1
        for name in arguments:
            self.scope[name[0]].append(name)
        self.steps()
        t, u, s = self.pick("tts")
        self.emit(f"scf.yield %{t}, %{u}, %{s} : {CARRIED} }}", f"{results} = {t}, {u}, {s}")
        self.depth, self.scope = self.depth - 1, outside

    def compound(self):
        names = [f"{kind}{next(self.numbers)}" for kind in "ttsitts"]
        (t, u, s, i), results, starts = names[:4], ", ".join(names[4:]), self.pick("tts")
        defined = ", ".join(f"%{name}" for name in names[4:])
        if self.rng.random() < 0.6:
            carried = f"%{t} = %{starts[0]}, %{u} = %{starts[1]}, %{s} = %{starts[2]}"
            header = f"scf.for %{i} = %c1 to %c4 step %c1 iter_args({carried}) -> ({CARRIED}) {{"
            self.emit("", f"{results} = {', '.join(starts)}")
            self.emit(f"{defined} = {header}", f"for {i} in range(1, 4):")
            self.emit("", f"    {t}, {u}, {s} = {results}")
            self.region(results, names[:4])
        else:
            self.emit(f"%{i} = arith.cmpi slt, %{starts[2]}, %s : i64", f"{i} = {starts[2]} < s")
            self.emit(f"{defined} = scf.if %{i} -> ({CARRIED}) {{", f"if {i}:")
            self.region(results)
            self.emit("else {", "else:")
            self.region(results)
        for name in names[4:]:
            self.scope[name[0]].append(name)

    def steps(self):
        choices = [self.simple] * 5 + [self.on_views] + [self.compound] * 2 * (self.depth < 2)
        for _ in range(self.rng.randrange(0 if self.depth else 4, 7)):
            self.rng.choice(choices)()


def program(case):
    """The text, the same function in Python, and arguments."""
    writer = Writer(case.rng)
    writer.steps()
    returned = writer.pick("tts")
    text = "\n".join(
        [
            f"func.func @f(%t: {TENSOR}, %m: {MEMREF}, %w: {MEMREF}, %s: i64) -> ({CARRIED}) {{",
            *[f"%c{n} = arith.constant {n} : index" for n in (0, 1, 4)],
            *writer.mlir,
            f"return {', '.join(f'%{name}' for name in returned)} : {CARRIED} }}",
        ]
    )
    lines = ["def f(t, m, w, s):", *writer.python, f"return {', '.join(returned)}"]
    exec("\n    ".join(lines), names := {"np": np, "at": np.arange(N), "c0": 0, "c1": 1, "c4": 4})
    return text, names["f"], [*case.data.integers(-9, 10, (3, N)), np.int64(2)]


def check(case):
    text, reference, args = program(case)
    case.note(text)
    runners = [el.build, *[el.interpret] * case.chance(0.2)]
    for runner in runners:
        case.compare(runner(el.parse(text, "mlir")), reference, args)
