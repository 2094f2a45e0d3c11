"""C whose statements run once or never, so that no dependence between iterations protects them."""

import numpy as np
from helpers.gcc_oracle import call_c, compile_c

import einloom as el
from fuzz.programs import steps

LENGTH = 48
BOUNDS = ["m % 2", "m & 1", "(m < 1 ? m : 1)", "(m > 2)", "1", "0", "m / 4", "m - 2"]
STEPS = [
    *steps.IMPERATIVE_STEPS,
    *[steps.vectorize] * 4,
    *[steps.parallel_scatter, steps.accumulate, steps.rfactor, steps.pack, steps.unroll],
]


class Program:
    def __init__(self, case):
        self.case, self.pick, self.last_target = case, case.pick, "s"
        self.text = f"""void f(int k, int m, int n, unsigned *a, unsigned *b, unsigned *x) {{
          unsigned s = 1, t = 2;
          {self.loop([])}
          x[0] = s; x[1] = t;
        }}"""

    def loop(self, outer):
        var = "ij"[len(outer)]
        loops, is_long = [*outer, var], self.case.chance(0.3)
        lines = [
            self.loop(loops) if not outer and self.case.chance(0.25) else self.statement(loops)
            for _ in range(self.pick(1, 2, 2, 3))
        ]
        body = "{\n" + "\n".join(lines) + "\n}"
        if is_long and self.case.chance(0.6):
            body = f"if ({var} == {self.pick('k', '0', 'n - 1')}) {body}"
        start = self.pick("0", "0", "0", "k", *outer)
        stop = "n" if is_long else f"{start} + ({self.pick(*BOUNDS)})"
        return f"for (int {var} = {start}; {var} < {stop}; {var}++) {body}"

    def statement(self, loops):
        var = self.pick(*loops)
        fixed = ["b[k]", "b[0]", "b[m]", "s", "s", "t"]
        target = self.pick(*fixed, f"a[{var}]", f"a[{var}]", f"b[{var}]")
        read = self.pick(*fixed, f"b[{var}]", f"a[{var} + 1]", "3")
        value = self.pick(read, f"x[{var}]", f"x[{var}]", f"x[{var}] * {read}")
        if self.last_target in fixed and self.case.chance(0.5):
            target, value = f"a[{var}]", self.last_target
        self.last_target = target
        return f"{target} {self.pick('=', '+=', '+=', '+=', '^=', '*=')} {value};"


def check(case):
    case.note(text := Program(case).text)
    source = el.parse(text, "c")
    ours = el.build(steps.scheduled(case, source, STEPS, 4) if case.chance(0.4) else source)
    theirs = compile_c(text).f
    theirs.restype = None
    for m in range(5):
        sizes = map(np.int32, [case.pick(0, 0, 1, 2), m, case.pick(0, 1, 2, 19)])
        arrays = case.data.integers(0, 1 << 32, (3, LENGTH), "uint32")
        case.compare(ours, lambda *args: call_c(theirs, *args), [*sizes, *arrays.copy()])
