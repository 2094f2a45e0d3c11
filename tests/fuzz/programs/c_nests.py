"""Random affine loop nests in C. They wrap in unsigned integers, so any legal order is exact."""

import numpy as np
from helpers.gcc_oracle import call_c, compile_c

import einloom as el
from fuzz.programs.steps import IMPERATIVE_STEPS, scheduled

MARGIN = 2


class RandomNest:
    def __init__(self, rng):
        self.rng, self.scalars = rng, 0
        arrays = "unsigned a[n + 4][n + 4], unsigned b[n + 4][n + 4], unsigned v[n + 4]"
        self.offsets = self.rng.choice([[0], [0, 0, -1, 1], [0, 0, 0, 0, -2, 1]])
        timed = self.rng.random() < 0.25
        body = self.sweeps() if timed else self.loop([], [])
        self.text = f"void f(int n, {arrays}) {{\n{body}\n}}\n"

    def loop(self, outer, scalars):
        rng, var = self.rng, "ijk"[len(outer)]
        start, stop = rng.choice(["0", "0", "1"]), rng.choice(["n", "n", "n - 1"])
        if outer and rng.random() < 0.5:
            start = f"{rng.choice(outer)} + {rng.randrange(2)}"
        if outer and rng.random() < 0.4:
            stop = f"{rng.choice(outer)} + {rng.randrange(2)}"
        header = f"for (int {var} = {start}; {var} < {stop}; {var}++)"
        if rng.random() < 0.12:
            header = f"for (int {var} = {stop} - 1; {var} >= {start}; {var}--)"
        loops, scalars, lines = [*outer, var], list(scalars), []
        if rng.random() < 0.25:
            self.scalars += 1
            lines.append(f"unsigned s{self.scalars} = {self.element(loops)};")
            scalars.append(f"s{self.scalars}")
        for _ in range(rng.choice([1, 1, 2, 3])):
            nested = len(loops) < 3 and rng.random() < 0.65
            lines.append(self.loop(loops, scalars) if nested else self.statement(loops, scalars))
        return header + " {\n" + "\n".join(lines) + "\n}"

    def statement(self, loops, scalars):
        rng = self.rng
        if len(loops) == 3 and rng.random() < 0.6:
            i, j, k = rng.choice(["ijk", "ijk", "ikj", "jki"])
            x, y = rng.choices("ab", k=2)
            target = rng.choice([f"a{self.at(i, j, exact=True)}", *scalars])
            return f"{target} += {x}{self.at(i, k)} * {y}{self.at(*rng.choice([(k, j), (j, k)]))};"
        operands = [rng.choice([self.element(loops)] * 2 + scalars) for _ in range(2)]
        target = rng.choice([self.element(loops)] * 2 + scalars)
        test = rng.choice(
            [""] * 8 + [f"if ({loops[0]} < {loops[-1]} + 3) ", f"if ({operands[0]} & 4) "]
        )
        return f"{test}{target} {rng.choice(['=', '+=', '+='])} 3 * {operands[0]} + {operands[1]};"

    def sweeps(self):
        def sweep():
            x, y = self.rng.sample("ab", 2)
            reads = " + ".join(y + self.at("i", "j") for _ in range(3))
            loops = f"for (int i = {self.rng.randrange(2)}; i < n; i++) for (int j = 0; j < n; j++)"
            return f"{loops} {x}{self.at('i', 'j')} {self.rng.choice(['=', '+='])} 1 + {reads};"

        return "for (int t = 0; t < n / 4; t++) {\n" + sweep() + sweep() + "\n}"

    def at(self, *variables, exact=False):
        shifts = [0] if exact else self.offsets
        return "".join(f"[{var} + {MARGIN + self.rng.choice(shifts)}]" for var in variables)

    def element(self, loops):
        rng = self.rng
        if rng.random() < 0.25:
            return "v" + self.at(rng.choice(loops))
        plain = len(loops) > 1 and rng.random() < 0.6
        return rng.choice("ab") + self.at(*(loops[-2:] if plain else rng.choices(loops, k=2)))


def _check(case, transformed, sizes):
    case.note(text := RandomNest(case.rng).text)
    ours, theirs = el.build(transformed(el.parse(text, "c"))), compile_c(text).f
    theirs.restype = None
    for n in sizes:
        side = n + 2 * MARGIN
        shapes = [(side, side), (side, side), (side,)]
        arrays = [case.data.integers(0, 1 << 32, shape, "uint32") for shape in shapes]
        case.compare(ours, lambda *args: call_c(theirs, *args), [np.int32(n), *arrays])


def check_automatic(case):
    _check(case, lambda module: module, [case.pick(0, 1, 2), 9, case.pick(33, 70, 139)])


def check_scheduled(case):
    _check(case, lambda module: scheduled(case, module, IMPERATIVE_STEPS, 7), [0, 1, 6, 19])
