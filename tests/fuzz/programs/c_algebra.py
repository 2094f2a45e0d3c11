"""C that is, or nearly is, a BLAS routine, against gcc: with `match` and without."""

import numpy as np
from helpers.gcc_oracle import call_c, compile_c

import einloom as el
from fuzz import arrays

_MARGIN = 3
_EXTENTS = {"i": "m", "j": "n", "p": "k"}
# Each names its result, and the operands of a product, with their indices.
_SHAPES = [
    *[("Cij", "Aip", "Bpj")] * 4,
    *[("Cij", "Aip", "Ajp"), ("Bij", "Aip", "Bpj"), ("Aij", "Aip", "Apj"), ("Cij", "xi", "yj")],
    *[("yi", "Aij", "xj"), ("yi", "Aij", "xj"), ("xi", "Aip", "xp"), ("y", "xj", "Aj")],
    *[("yj", "xj"), ("Cij", "Aij"), ("xj", "xj")],
]


class Kernel:
    def __init__(self, case):
        self.case, self.pick = case, case.pick
        self.real, self.is_flat = case.pick("float", "double"), case.chance(0.4)
        rows = "*{}" if self.is_flat else "{}[][lead]"
        params = [f"{self.real} {each}" for each in ["alpha", *map(rows.format, "ABC"), "*x", "*y"]]
        body = "\n".join(self.nest() for _ in range(case.pick(1, 1, 1, 2)))
        self.text = f"void f(int m, int n, int k, int lead, {', '.join(params)}) {{\n{body}\n}}\n"

    def element(self, term):
        name, rank = term[0], 2 if term[0].isupper() else 1
        at = [
            self.pick(*["{}"] * 14, "{} + 1", "2 + {}", "lead - 1 - {}").format(x) for x in term[1:]
        ]
        at = [*at, "1"][:rank] if len(at) < rank else at
        at = at[::-1] if self.case.chance(0.25) else at
        if rank == 2 and self.is_flat:
            return f"{name}[({at[0]}) * lead + {at[1]}]"
        return name + "".join(f"[{each}]" for each in at)

    def header(self, var, outer):
        start, stop = self.pick(*"00001"), _EXTENTS[var]
        if outer and self.case.chance(0.2):
            other = self.pick(*outer)
            start, stop = self.pick((start, other), (start, f"{other} + 1"), (f"{other} + 1", stop))
        if self.case.chance(0.1):
            return f"for (int {var} = {stop} - 1; {var} >= {start}; {var}--)"
        return f"for (int {var} = {start}; {var} < {stop}; {var}{self.pick(*['++'] * 9, ' += 2')})"

    def nest(self):
        shape = self.pick(*_SHAPES)
        target, *factors = map(self.element, shape)
        factors += self.pick([], [], ["alpha"], ["alpha"], ["2"], ["alpha", "-1"])
        term = " * ".join(self.case.rng.sample(factors, len(factors)))
        loops = [*dict.fromkeys(x for each in shape for x in each[1:])]
        if self.case.chance(0.3):
            self.case.rng.shuffle(loops)
        *outer, inner = [self.header(var, loops[:n]) for n, var in enumerate(loops)]
        update = self.pick("{0} += {1};", "{0} += {1};", "{0} -= {1};", "{0} = {1} + {0};")
        body = f"{inner} {update.format(target, term)}"
        if loops[-1] not in shape[0][1:]:
            summed = f"{self.real} s = 0; {inner} s += {term}; {target} {self.pick('=', '+=')} s;"
            body = self.pick(body, f"{target} {self.pick('= 0', '*= alpha')}; {body}", summed)
        return f"{' '.join(outer)} {{ {body} }}"

    def arguments(self):
        case, dtype = self.case, np.dtype(self.real[0])
        sizes = [case.pick(0, 1, 2, 5, 7, 9, 16, 17, 18, 33, 50) for _ in "mnk"]
        side = max(sizes) + _MARGIN
        shapes = [(side, side)] * 3 + [(side,)] * 2
        data = [np.sign(arrays.values(case, shape, dtype)) for shape in shapes]
        return [*map(np.int32, [*sizes, side]), dtype.type(case.pick(0, 1, 2, -1)), *data]


def _check(case, transformed):
    kernel = Kernel(case)
    case.note(kernel.text)
    ours, theirs = el.build(transformed(el.parse(kernel.text, "c"))), compile_c(kernel.text).f
    compared = False
    for _ in range(4):
        args = kernel.arguments()
        call_c(theirs, *(after := [each.copy() for each in args]))
        if all(abs(each).max() < 2000 for each in after):  # or else a recurrence has rounded
            case.expect(ours, args, None, after)
            compared = True
    return compared


def check(case):
    return _check(case, lambda module: module)


def check_matched(case):
    def matched(module):
        case.note(found := el.match(module, "cblas"))
        return found.schedule

    return _check(case, matched)
