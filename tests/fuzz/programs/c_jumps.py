"""Forward `goto` among loops, switches and variables that last between calls, against gcc."""

import numpy as np

from fuzz.programs.c_corners import LENGTH, compare_with_gcc


class _Writer:
    def __init__(self, case):
        self.case, self.labels = case, 0

    def block(self, depth, ahead, names, in_loop):
        """`ahead` has the labels that can be jumped to, and `names` the numbers that are set."""
        case, lines, names = self.case, [], list(names)
        own = [f"L{self.labels + n}" for n in range(case.pick(0, 0, 1, 1, 2, 3))]
        self.labels += len(own)
        outer = list(names)
        for _ in range(len(own) + 1):
            for _ in range(case.pick(1, 1, 2, 3)):
                lines.append(self.statement(depth, ahead + own, names, in_loop))
                if case.chance(0.15):
                    self.labels += 1
                    lines.append(f"unsigned v{self.labels} = {self.value(names)};")
                    names.append(f"v{self.labels}")
            if own:
                lines.append(f"{own.pop(0)}: ;")
                lines += [f"{name} = {self.value(outer)};" for name in names[len(outer) :]]
        return "{\n" + "\n".join(lines) + "\n}"

    def value(self, names):
        pick = self.case.pick
        a, b = (pick(*names, f"x[{pick(*names)} % 12]", "y[3]", "5") for _ in range(2))
        return pick(a, f"{a} {pick(*'+-^*')} {b}", f"next({a})", f"kept[{a} % 4]")

    def statement(self, depth, ahead, names, in_loop):
        case, pick = self.case, self.case.pick
        test = f"({self.value(names)}) % {pick(2, 3, 5)} {pick('==', '!=')} 0"
        jumps = [f"goto {label};" for label in ahead] * 2 + ["break;", "continue;"] * in_loop
        if jumps and case.chance(0.35):
            return pick(*[f"if ({test}) {pick(*jumps, 'return;')}"] * 6, pick(*jumps))
        if not depth or case.chance(0.5):
            target = pick("s", "total", "y[t % 12]", "y[s % 12]", "kept[s % 4]")
            return f"t = {self.value(names)}; {target} {pick('+=', '^=', '=')} t + 1;"
        i, form = f"i{depth}", case.rng.randrange(5)
        inside = [*names, i] if form < 2 else names
        body = self.block(depth - 1, ahead, inside, in_loop or form < 2)
        return [
            f"for (unsigned {i} = 0; {i} < {pick('n', '3')}; {i}++) {body}",
            f"{{ unsigned {i} = 0; do {body} while (++{i} < 3); }}",
            f"if ({test}) {body}",
            f"if ({test}) {pick(*jumps, ';')} else {body}",
            f"switch (s % 3) {{ case 0: {pick(*jumps, ';')} case 1: {body} break; default: s++; }}",
        ][form]


def check(case):
    body = _Writer(case).block(2, [], ["s", "total"], False)
    text = f"""unsigned total = 2; static unsigned kept[4] = {{[2] = 9}};
        static unsigned next(unsigned by) {{
          static const unsigned first = 3; if (by & 1) goto odd; by += first; odd: return by; }}
        void f(unsigned n, const unsigned *x, unsigned *y) {{
        static unsigned calls; unsigned s = calls++, t; y[0] += total + kept[1];\n{body}\n}}"""
    each_args = [
        [np.uint32(n), *case.data.integers(0, 9, (2, LENGTH), "uint32")] for n in (5, 0, 9)
    ]
    compare_with_gcc(case, text, each_args)
