"""C loops that meet their neighbours, search, look elements up, or step a counter across a nest."""

import numpy as np
from helpers.gcc_oracle import call_c, compile_c

import einloom as el

LENGTH, MOST = 1400, 150


class Program:
    def __init__(self, case):
        self.case, self.pick = case, case.pick
        self.type = type = self.pick("unsigned", "unsigned", "unsigned char", "unsigned long")
        parts = [self.neighbours, self.neighbours, self.search, self.counter, self.lookup]
        parts += [self.window, self.branches]
        loops = "\n".join(self.pick(*parts)() for _ in range(2))
        self.text = f"""void f(int n, int m, const int *at, {type} *a, {type} *b, {type} *x) {{
          {type} s = 1, t = 2, own[{MOST + 9}];
          int k = 4, step = at[0];
          for (int i = 0; i < {MOST + 9}; i++) own[i] = x[i];
          {loops}
          x[0] = s; x[1] = t; x[2] = k;
        }}"""

    def loop(self, *lines):
        header = self.pick(*["i = 4; i < n; i++"] * 3, "i = n; i > 3; i--", "i = 4; i < 99; i++")
        return f"for (int {header}) {{\n" + "\n".join(lines) + "\n}"

    def near(self):
        return f"{self.pick('a', 'b')}[i + {self.pick(-2, -1, -1, 0, 0, 0, 1, 1, 2)}]"

    def term(self):
        return self.pick(self.near(), self.near(), "x[i]", "x[i]", "s", "t", "i", "a[160 - i]")

    def assignment(self, *targets):
        value = f"{self.term()} {self.pick('+', '*', '^', '-')} {self.pick(self.term(), 'x[i]')}"
        return f"{self.pick(*targets)} {self.pick('=', '=', '+=', '*=')} {value};"

    def neighbours(self):
        lines = [
            self.assignment(*[self.near()] * 3, "s", "t") for _ in range(self.pick(1, 2, 3, 4))
        ]
        if self.case.chance(0.3):
            test = self.pick("i < m + 40", "n - i > 7", "i + i < n", "i >= n / 2")
            return self.loop(f"if ({test}) a[i] += x[i]; else b[i] ^= x[i + 1];")
        return self.loop(*lines)

    def window(self):
        low, high = self.pick("0", "6", "m + 5"), self.pick("n", "n - 3", "40", "m")
        above = self.pick(f"j >= {high}", f"j > {high} - 1", f"{high} - 1 <= j")
        test = f"j >= {low} && j < {high} && {self.pick('1', 'm > 1', 'n < 99 && m < 2')}"
        clamped = f"if ({above}) j = {high} - 1; if (j < {low}) j = {low}; v += x[j] * tap;"
        term = self.pick(clamped, clamped, f"if ({test}) v += x[j];", f"v += {test} ? x[j] : 3;")
        taps = (
            f"for (int tap = {self.pick(-2, 0, 1)}; tap < 2; tap++) {{ int j = i + tap; {term} }}"
        )
        return self.loop(
            f"{self.type} v = 0;", taps, self.pick("a[i] = v;", "a[i] += v;", "s += v;")
        )

    def branches(self):
        def branch(depth):
            value = self.pick("a[i]", "b[i]", "x[i]", "own[i]")
            if not depth or self.case.chance(0.25):
                return (
                    f"{self.pick('a[i]', 'a[i]', 'b[i]', 'own[i]')} {self.pick('=', '+=')} {value};"
                )
            other = self.pick("", f"else {{ {branch(depth - 1)} }}")
            return f"if ({value} % {self.pick(2, 3, 90)} == 1) {{ {branch(depth - 1)} }} {other}"

        return self.loop(branch(2), branch(2), self.pick("", "x[i] = own[i];"))

    def search(self):
        item = self.pick(
            "own[i]", "own[i]", "x[i]", "a[i + 1]", "(own[i] ^ own[i - 1])", "x[i + step]"
        )
        test = self.pick("v > s", "v >= s", "v % 64 == m", "v > s && v & 1", "v > s || v < t")
        effects = ["k = i;", "a[i + 2] = t;", "b[k++] = i;", "t = v / 9;", "break;", "continue;"]
        other = self.pick(
            "",
            "",
            "else if (v < t) t = v;",
            "else t = v < t ? v : t;",
            "else if (v % 128 == 1) break;",
        )
        found = f"if ({test}) {{ s = v; {self.pick(*effects)} }} {other}"
        return self.loop(f"{self.type} v = {item};", found)

    def counter(self):
        def inner():
            stop = self.pick("n", "n", "m", "m - 2", "7", "j", "n - j", "step + 1", "k % 5 + 6")
            move = self.pick("k++", "k++", "k += 2", "k += step", "if (i > 5) k++", "k += j & 1")
            return f"for (int i = 0; i < {stop}; i++) {{ a[k] += x[i] + j; {move}; }}"

        extras = ["", "", "k++;", "b[j] = k;", "if (m > 1) k += 3;", "if (x[j] & 1) k++;"]
        lines = [inner(), self.pick(*extras), self.pick("", inner())]
        return "k = m; for (int j = 0; j < m; j++) {\n" + "\n".join(lines) + "\n} k %= 9;"

    def lookup(self):
        index = self.pick(
            "at[i]", "at[i]", "at[i] + m", "99 - at[i - 1]", "i * step", "own[i] & 63"
        )
        return self.loop(
            self.pick(
                f"a[i] += b[{index}] * x[i];",
                f"s += b[{index}] ^ x[i];",
                f"a[{index}] = b[i] + x[i];",
                f"a[{index}] = x[i] * b[{index}];",
                f"a[{index}] = x[i] + a[i] + b[i];",
            )
        )


def check(case):
    case.note(text := (program := Program(case)).text)
    ours, theirs = el.build(el.parse(text, "c")), compile_c(text).f
    theirs.restype = None
    dtype = {"unsigned": "uint32", "unsigned char": "uint8", "unsigned long": "uint64"}[
        program.type
    ]
    for n in (case.pick(0, 4, 5, 36), case.pick(37, 68, 101), MOST):
        at = case.data.integers(0, 60, LENGTH, "int32")
        at[0] = case.pick(1, 1, 0, 2)
        arrays = case.data.integers(0, np.iinfo(dtype).max, (3, LENGTH), dtype)
        sizes = map(np.int32, [n, case.pick(0, 1, 2, 2)])
        case.compare(ours, lambda *args: call_c(theirs, *args), [*sizes, at, *arrays.copy()])
