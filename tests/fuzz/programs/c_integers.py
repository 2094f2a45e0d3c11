"""Random programs against gcc, which also tells when one does something undefined."""

import numpy as np
from helpers.gcc_oracle import assert_alike, call_c, compile_c, compile_printed, copies, typed

import einloom as el
from einloom.ir.verify import verify

LENGTH = 240
TYPES = ["int", "int", "int", "unsigned", "long", "unsigned long", "short", "unsigned char"]


WATCHED = f"""
#include <setjmp.h>
static jmp_buf start;
static int ticks;
static void undefined(void) {{ longjmp(start, 1); }}
static long within(long i) {{ if (i < 0 || i >= {LENGTH}) undefined(); return i; }}
#define HANDLE(name) __attribute__((visibility("hidden"))) \\
  void handle_##name(void) __asm__("__ubsan_handle_" #name); \\
  void handle_##name(void) {{ undefined(); }}
HANDLE(add_overflow) HANDLE(sub_overflow) HANDLE(mul_overflow) HANDLE(negate_overflow)
HANDLE(divrem_overflow)
#define AT(i) within(i)
#define TICK if (++ticks > 3000) undefined();
#define WATCH(name, type) int watched_##name(type n, int m, unsigned *a, unsigned *b, int *x) {{ \\
  int fault = setjmp(start); ticks = 0; if (!fault) name(n, m, a, b, x); return fault; }}
"""
UNWATCHED = {"AT(i)": "(i)", "TICK": "", "WATCH(name, type)": ""}


class Program:
    def __init__(self, rng):
        self.random = rng
        self.counters, self.scalars, self.made = [], ["s", "t"], 0
        size, first, second = (self.pick(*TYPES) for _ in range(3))
        self.text = f"""
            void f({size} n, int m, unsigned *a, unsigned *b, int *x) {{
              {first} s = {self.pick("0", "1", "n")}; {second} t = {self.pick("0", "m")};
              {self.block(3)}
              x[0] = s; x[1] = t;
            }}
            WATCH(f, {size})
        """

    def pick(self, *choices):
        return self.random.choice(choices)

    def name_in_scope(self):
        return self.pick(*self.counters * 3, *self.scalars, "n", "m", "1", "2")

    def index(self):
        p, q = self.name_in_scope(), self.name_in_scope()
        small = self.random.randint(1, 4)
        return self.pick(
            *(p, p, f"{p} + {small}", f"{p} + {q}", f"{p} * m + {q}", f"{p} * 12 + {q}"),
            *(f"n - {p}", f"{p} - 1", f"{p} / {small}", f"({p} - {q}) % {small + 1} + 5"),
            *(f"{p} * (n + 1) + {q}", f"({p} >> 1) + ({q} & 3)", f"({p} < {q} ? {p} : {q})"),
            *(f"x[AT({p})]", f"({self.pick(*TYPES)})({p} - {q}) / 2 + 9", f"2 * {p} + 1"),
        )

    def element(self):
        return f"{self.pick('a', 'b')}[AT({self.index()})]"

    def value(self, depth=2):
        if depth == 0:
            return self.pick(self.element(), self.element(), f"({self.index()})", "3")
        a, b = self.value(depth - 1), self.value(depth - 1)
        return self.pick(
            f"({a} {self.pick(*'+-*^&|')} {b})",
            f"({a} {self.pick(*'/%')} ({b} | 1))",
            f"({self.pick(*TYPES)}){a}",
            f"({self.condition()} ? {a} : {b})",
            f"({a} >> {self.random.randint(0, 9)})",
            a,
        )

    def condition(self):
        sides = [self.pick(self.index(), self.name_in_scope()) for _ in range(2)]
        test = f"({sides[0]}) {self.pick('<', '<=', '>', '>=', '==', '!=')} ({sides[1]})"
        if self.random.random() < 0.25:
            return f"({test} {self.pick('&&', '||')} {self.condition()})"
        return self.pick(test, test, f"!({test})", f"{self.element()} % 3")

    def block(self, depth):
        declared = len(self.scalars)
        text = "\n".join(self.statement(depth) for _ in range(self.random.randint(1, 3)))
        del self.scalars[declared:]
        return f"{{\n{text}\n}}"

    def statement(self, depth):
        chance, scalar = self.random.random(), self.pick(*self.scalars)
        if depth and chance < (0.45 if self.counters else 0.8):
            return self.loop(depth)
        if depth and chance < 0.6:
            otherwise = self.pick("", f"else {self.block(depth - 1)}")
            return f"if ({self.condition()}) {self.block(depth - 1)} {otherwise}"
        if chance > 0.94 and self.counters:
            return f"if ({self.condition()}) {self.pick('break', 'continue', 'return')};"
        if chance > 0.86:
            self.made += 1
            text = f"{self.pick(*TYPES)} v{self.made} = {self.index()};"
            self.scalars.append(f"v{self.made}")
            return text
        return self.pick(
            f"{self.element()} {self.pick('=', '+=', '-=', '^=')} {self.value()};",
            f"{self.element()} += {self.value(1)};",
            self.pick(f"{scalar}++;", f"{scalar} += m;", f"{scalar} = {self.index()};"),
            self.pick(f"a[AT({scalar}++)] = n;", f"{scalar} ^= {self.element()} & 7;"),
        )

    def loop(self, depth):
        self.made += 1
        i, step = f"i{self.made}", self.pick("1", "1", "1", "2", "3", "m")
        low = self.pick("0", "0", "1", self.name_in_scope())
        high = self.pick("n", "m", "n - 1", "5", self.name_in_scope(), self.index())
        type = self.pick(*TYPES)
        header = self.pick(
            f"for ({type} {i} = {low}; {i} < {high}; {i}++)",
            f"for ({type} {i} = {low}; {i} {self.pick('<', '<=', '!=')} {high}; {i} += {step})",
            f"for ({type} {i} = {high}; {i} {self.pick('>', '>=')} {low}; {i} -= {step})",
            f"for ({type} {i} = {high}; {i}-- > {low};)",
            f"for ({type} {i} = {low}; {i} + 1 < {high} && {i} < 7; ++{i})",
            f"for ({type} {i} = 1; {i} < {high}; {i} *= 2)",
        )
        self.counters.append(i)
        body = self.block(depth - 1)
        self.counters.pop()
        return f"{header} {{ TICK {body} }}"


def arguments(rng):
    arrays = [rng.integers(0, 1 << 32, LENGTH, dtype="uint32") for _ in range(2)]
    return [*map(int, rng.integers(0, 9, 2)), *arrays, rng.integers(0, 12, LENGTH, dtype="int32")]


def laid_out(args, overlapping):
    n, m, a, b, x = copies(args)
    shared = np.append(a, b[0])
    return [n, m, shared[1:], shared[:-1], x] if overlapping else [n, m, a, b, x]


def check(case):
    case.note(text := Program(case.rng).text)
    watching = "-fsanitize=signed-integer-overflow,integer-divide-by-zero"
    watched = compile_c(WATCHED + text, "-w", watching).watched_f
    func = el.parse(text, "c", defines=UNWATCHED)["f"]
    verify(func)
    verify(func.fallback.func)
    runs, compared = [el.build(func)], False
    if case.chance(0.15):
        printed = compile_printed(func).f
        runs += [el.interpret(func), lambda *args: [call_c(printed, *args)][:0]]
    for overlapping in [False] * 5 + [True] * case.chance(0.3):
        args = typed(func, arguments(case.data))
        if call_c(watched, *(want := laid_out(args, overlapping))):
            continue
        for run in runs:
            if overlapping:
                run(*(got := laid_out(args, overlapping)))
                assert_alike(got, want)
            else:
                case.expect(run, args, None, want)
        compared = True
    return compared
