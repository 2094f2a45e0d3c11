"""Writes Python functions with control flow: on arrays, on scalars, and with side effects.

Each takes `x, y` (vectors of length `n`), `A` (n by n), `idx` (indices below n), an integer `k`, a
float `s`, a list `log` and a generator `rng`. Every loop ends, and no integer grows very fast.
"""

from contextlib import contextmanager

PARAMETERS = "x, y, A, idx, k, s, log, rng"


class Writer:
    """Statements that steer. A subclass has the simple ones, and the values."""

    def __init__(self, case, size):
        self.pick, self.chance, self.rng = case.pick, case.chance, case.rng
        self.left = size  # statements
        self.lines, self.depth, self.names = [], 1, 0
        self.counters = []  # each lies in range(n)
        self.loops = 0
        self.ints, self.reals = ["k"], ["s"]
        self.helpers, self.lists = [], []
        self.in_helper = False
        self.keeps_numbers = not isinstance(self, ArrayWriter) or self.chance(0.5)  # in its list

    def source(self):
        self.line("n = len(x)")
        self.begin()
        while self.left > 0:
            self.statement()
        self.line(f"return {self.results()}")
        return "\n".join([*self.helpers, f"def f({PARAMETERS}):", *self.lines, ""])

    def begin(self):
        for name, names, starts in (
            ("m", self.ints, ["0", "1", "-1", "n", "k + 1", "int(idx.sum())"]),
            ("t", self.reals, ["0", "0.0", "1.0", "s", "x.sum()", "y.dtype.type(2)"]),
        ):
            self.line(f"{name} = {self.pick(*starts)}")
            names.append(name)
        if self.chance(0.15):
            starts = ["[]", *["[0]", "[0] * n", "[k, 1, 2]"] * self.keeps_numbers]
            self.line(f"found = {self.pick(*starts)}")
            self.lists.append("found")

    def results(self):
        return ", ".join([*self.ints, *self.reals, *self.lists])

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def one_of(self, **weights):
        """Calls one of the methods that are named."""
        return getattr(self, self.rng.choices([*weights], [*weights.values()])[0])()

    @contextmanager
    def block(self, header):
        self.line(header)
        self.depth += 1
        yield
        self.depth -= 1

    def body(self):
        for _ in range(self.pick(1, 1, 2, 2, 3)):
            self.statement()
            if self.left <= 0:
                break

    def statement(self):
        self.left -= 1
        if self.depth > 4 or self.left < 0:
            return self.simple()
        return self.one_of(
            simple=10 if self.depth > 1 else 2,
            branch=3,
            jump=2 if self.loops else 0.5,
            for_loop=(6, 2, 0.5, 0)[self.loops],
            while_loop=(2, 0.6, 0, 0)[self.loops],
            helper=0.5 * (not self.in_helper),
        )

    def branch(self):
        with self.block(f"if {self.condition()}:"):
            self.body()
        for header in self.pick([], [], ["else:"], ["else:"], ["elif", "else:"], ["elif"]):
            with self.block(f"elif {self.condition()}:" if header == "elif" else header):
                self.body()

    def jump(self):
        if self.chance(0.07):
            return self.line(f"assert {self.condition()} or {self.condition()}, 'failed'")
        jumps = [f"return {self.results()}"] * 2 + ["raise ValueError(f'at {k}')"]
        with self.block(f"if {self.condition()}:"):
            if self.chance(0.3):
                self.simple()
            return self.line(self.pick(*jumps, *["break", "continue"] * 4 * bool(self.loops)))

    @contextmanager
    def loop(self, header, *counters):
        self.loops, self.counters = self.loops + 1, [*self.counters, *counters]
        with self.block(header):
            yield
        self.loops -= 1
        del self.counters[len(self.counters) - len(counters) :]
        if self.chance(0.1):
            with self.block("else:"):
                self.simple()

    def for_loop(self):
        i, outer = self.fresh("i"), self.pick(*self.counters or ["1"])
        ranges = ["n"] * 5 + ["1, n", "n - 1", "0, n, 2", "n - 1, -1, -1", "n - 1, 0, -3"]
        ranges += [f"{outer}, n", f"{outer} + 1, n", f"min({outer}, n)", "min(k, n)", "min(n, 2)"]
        ranges += ["min(m, n)", "n // 2"] + [f"idx[{outer}]"] * bool(self.counters)
        headers = [f"{i} in range({self.pick(*ranges)})"] * 8
        headers += [f"{i} in idx", f"{i} in reversed(range(n))", f"{i}, t in enumerate(x)"]
        headers += [f"{i}, t in zip(idx, y[1:])"]
        if self.chance(0.1):
            with self.loop(f"for _ in range({self.pick('12', '3', 'k % 16', '0')}):"):
                return self.body()
        with self.loop(f"for {self.pick(*headers)}:", i):
            return self.body()

    def while_loop(self):
        i = self.fresh("w")
        self.line(f"{i} = -1")
        test = self.pick(f"{i} < n - 1", f"{i} < n - 1 and ({self.condition()})", "True")
        with self.loop(f"while {test}:", i):
            self.line(f"{i} += 1")
            if test == "True":
                self.line(f"if {i} >= n: break")
            self.body()

    def helper(self):
        """A function of all the variables, or a closure that changes them."""
        name = self.fresh("g")
        outside = self.lines, self.depth, self.loops, self.lists
        self.in_helper, self.loops, self.lists = True, 0, []
        variables = self.results()
        if self.chance(0.4):
            with self.block(f"def {name}():"):
                self.line(f"nonlocal x, y, log, {variables}")
                self.body()
            call = f"{name}()"
        else:
            self.lines, self.depth = [], 0
            given = f"{PARAMETERS}, n, {variables}".split(", ") + self.counters
            call = f"{name}({', '.join(dict.fromkeys(given))})"
            with self.block(f"def {call}:"):
                self.body()
                self.line(f"return {variables}")
            self.helpers += self.lines
            call = f"{variables} = {call}"
        self.lines, self.depth, self.loops, self.lists = outside
        self.in_helper = False
        self.line(call)

    def condition(self, depth=0):
        if depth < 2 and self.chance(0.2):
            a, b = self.condition(depth + 1), self.condition(depth + 1)
            return self.pick(f"{a} and {b}", f"({a} or {b})", f"not ({a})")
        return self.test()

    def comparison(self):
        return self.pick("<", "<=", ">", ">=", "==", "!=")


class ScalarWriter(Writer):
    """Loop nests as they are written for Numba."""

    def index(self):
        i = self.pick(*self.counters)
        usual = [i] * 12 + [f"{i} - 1", f"n - 1 - {i}", f"idx[{i}]", f"({i} + 1) % n", f"{i} // 2"]
        usual += ["0", "-1", "m % n", f"-{i}"]
        return self.pick(*usual)

    def element(self):
        if not self.counters:
            return self.pick(*self.reals)
        name = self.pick("x", "x", "y", "y", "A")
        rows = self.pick("A[{}, {}]", "A[{}, {}]", "A[{}][{}]")
        return rows.format(self.index(), self.index()) if name == "A" else f"{name}[{self.index()}]"

    def integer(self, depth=0):
        if depth > 1 or self.chance(0.5):
            return self.pick(*self.ints, *self.counters, "n", "1", "2", "3", "-5")
        a, b = self.integer(depth + 1), self.integer(depth + 1)
        return self.pick(
            *[f"({a} + {b})", f"({a} - {b})", f"({a} * {self.pick(2, -3, 1000003)})"] * 2,
            *[f"({a} // {self.pick(2, 3, -2, b)})", f"({a} % {self.pick(2, 7, -3, b)})"],
            *[f"({a} * {b} % 1009)", f"({a} {self.pick(*'&|^')} {b})", f"abs({a})", f"(-{a})"],
            *[f"({a} >> 1)", f"({a} << {self.pick(1, 20)})", f"min({a}, {b})", f"max({a}, {b})"],
            *[f"int({self.element()})", f"({a} if {self.test(2)} else {b})"],
            *[f"math.floor({self.element()} / 2)", f"int({self.test(2)})", f"(3, 1, 4)[{a} % 3]"],
        )

    def real(self, depth=0):
        if depth > 1 or self.chance(0.45):
            return self.pick(*[self.element()] * 5, *self.reals, "2", "0.5", self.integer(2))
        a, b = self.real(depth + 1), self.real(depth + 1)
        return self.pick(
            *[f"({a} + {b})", f"({a} - {b})", f"({a} * {self.element()} * 1.0)"] * 3,
            *[f"({a} / {self.pick(2, b)})", f"({a} % 5)", f"abs({a})", f"float({a})", f"(-{a})"],
            *[f"min({a}, {b})", f"max({a}, {b})", f"({a} if {self.test(2)} else {b})"],
            *[f"math.sqrt(abs({a}))", f"math.copysign(2, {a} + 0.25)", f"(float({a}) % 4) ** 2"],
        )

    def test(self, depth=1):
        integer, real = self.integer(depth), self.real(depth)
        return self.pick(
            *[f"{real} {self.comparison()} {self.pick('0', '1', self.real(2))}"] * 6,
            *[f"{integer} {self.comparison()} {self.integer(2)}"] * 2,
            *[f"{integer} % 3 == 0", f"0 <= {integer} < n", f"{integer} in (1, 2, 5)"],
        )

    def simple(self):
        stores, appends = 5 * bool(self.counters), 6 * len(self.lists)
        self.one_of(count=3, total=4, store=stores, swap=1, gather=0.5, append=appends, best=0.7)

    def best(self):
        value, test = self.real(1), self.pick("is None or", "is None or", "is not None and")
        if self.in_helper:
            return self.total()
        self.line(f"if best {test} {value} > {self.pick('best', 'best', '1')}: best = {value}")
        return self.line(self.pick("pass", "t = best or 1", "t += 0 if best is None else best"))

    def begin(self):
        super().begin()
        self.line("best = None")

    def count(self):
        op = self.pick("=", "=", "+=", "+=", "-=", "^=")
        self.line(f"{self.pick(*self.ints)} {op} {self.pick('1', self.integer(), self.integer())}")

    def total(self):
        name, value = self.pick(*self.reals), self.real()
        forms = [f"+= {value}"] * 3 + [f"= {value}", f"-= {value}", f"= max({name}, {value})"]
        self.line(f"{name} {self.pick(*forms, f'= {name} * 0.5 + {value}')}")

    def store(self):
        if self.chance(0.1):  # a read whose value goes unused isn't checked, so this one is kept
            i = self.pick(*self.counters)
            wild = self.pick(f"{i} + 1", f"{i} - 2", f"{i} - n - 1", "m", "k")
            return self.line(self.pick(f"x[{wild}] += 1", f"y[{i}] += int(x[{wild}] > 0)"))
        op = self.pick("=", f"= {self.element()} +", "+=", "-=")
        return self.line(f"{self.element()} {op} {self.bounded()}")

    def bounded(self):
        """NumPy leaves open what an array of integers makes of a number that it can't hold."""
        element = self.element() if self.counters else "1"
        return self.pick(element, element, f"{self.integer(1)} % 5", f"int({self.test(2)})", "2")

    def swap(self):
        pairs = [self.ints, self.reals] + [(self.element(), self.element())] * 2
        a, b = self.pick(*pairs)
        self.line(self.pick(*[f"{a}, {b} = {b}, {a}"] * 2, "k, m = m, (k + m) % 1000"))

    def gather(self):
        j = self.fresh("j")
        self.counters.append(j)
        item, keep = self.real(1), self.pick("", f" if {self.test()}")
        items = f"{item} for {j} in range(n){keep}"
        forms = [f"t = sum({items})", f"t += sum([{items}])", f"t = max(({items}), default=0.5)"]
        forms += [f"m += {self.pick('any', 'all')}({self.test()} for {j} in range(n))"]
        self.counters.pop()
        self.line(self.pick(*forms))

    def append(self):
        item, place = self.pick(*self.counters, "m", "t", "n", self.real(1)), self.integer(1)
        forms = [f"found.append({item})"] * 4 + [f"found += [{item}, 1]", "m = len(found)"]
        forms += ["if found: t = found.pop()", f"if found: found[{place} % len(found)] += 1"]
        forms += [f"if len(found) > 2: t += found[{self.pick(0, -2)}]", "t = sum(found)"]
        self.line(self.pick(*forms))


class NestWriter(ScalarWriter):
    """Regular nests, such as the recipes interchange, vectorise and give threads."""

    def statement(self):
        self.left -= 1
        deeper = (99, 5, 0.7, 0)[self.loops] * (self.left >= -1)
        if not self.loops:
            return self.for_loop()
        return self.one_of(simple=5, branch=0.8 * (self.left > 0), for_loop=deeper, jump=0.1)

    def for_loop(self):
        i, outer = self.fresh("i"), self.pick(*self.counters or ["n - 1"])
        ranges = ["n"] * 6 + ["1, n", "n - 1", "n - 1, -1, -1", outer, f"{outer} + 1, n"]
        with self.loop(f"for {i} in range({self.pick(*ranges)}):", i):
            self.body()

    def index(self):
        i = self.pick(*self.counters, self.counters[-1])
        return self.pick(*[i] * 12, f"{i} - 1", f"n - 1 - {i}", f"idx[{i}]", "0")

    def real(self, depth=0):
        a, b = self.element(), self.pick(self.element(), self.element(), *self.reals, "2")
        return self.pick(a, a, f"{a} * {b}", f"{a} + {b}", f"abs({a} - {b})", f"min({a}, {b})")

    def integer(self, depth=0):
        return self.pick("1", "2", "k", *self.counters)

    def test(self, depth=1):
        return f"{self.element()} {self.comparison()} {self.pick('0', self.element(), *self.reals)}"

    def simple(self):
        self.one_of(count=1, total=4, store=6 * bool(self.counters), swap=0.3)

    def bounded(self):
        return self.pick(super().bounded(), f"{self.element()} * {self.element()} % 4")


class ArrayWriter(Writer):
    """Whole vectors, under names that may share their memory."""

    vectors = ("x", "y", "u", "v")

    def begin(self):
        super().begin()
        self.line(f"u = {self.pick('x.copy()', 'x + 1', 'np.zeros_like(x)', 'x', 'x[::-1]')}")
        self.line(f"v = {self.pick('x * 2', 'np.ones(n, x.dtype)', 'u', 'u.copy()', 'y + x')}")

    def results(self):
        return f"{super().results()}, u, v"

    def vector(self, depth=0):
        if depth > 1 or self.chance(0.4):
            rows = [f"A[{i}]" for i in self.counters] + [f"A[:, {i}]" for i in self.counters]
            return self.pick(*self.vectors * 3, *rows, "u[::-1]", "v[idx]")
        a, b = self.vector(depth + 1), self.vector(depth + 1)
        return self.pick(
            *[f"({a} + {b})", f"({a} - {b})", f"({a} * {b} % 5)", f"np.maximum({a}, {b})"] * 2,
            *[f"np.where({a} > 0, {b}, 1)", f"np.roll({a}, 1)", f"(A @ {a} % 7)", f"{a}.copy()"],
            *[f"({a} + {self.pick('1', *self.counters)})", f"({a} if {self.test()} else {b})"],
        )

    def part(self):
        i = self.pick(*self.counters, "k % 4", "m % 5", "2")
        return self.pick(f":{i}", f"{i}:", f"{i} : {i} + 2", "1:-1", "::2", f"{i}::-1")

    def number(self):
        a, b = self.pick(*self.vectors), self.pick(*self.vectors)
        elements = [f"{a}[{i}]" for i in self.counters]
        return self.pick(
            *[f"{a}.sum()", f"{a} @ {b}", f"{a}.max(initial=0)", *elements * 2],
            *[f"{a}[{self.part()}].sum()", f"{a}[{b} > 0].sum()", f"float({a}.sum())"],
        )

    def test(self):
        a, i = self.pick(*self.vectors), self.pick(*self.counters, *self.ints)
        return self.pick(
            *[f"{self.number()} {self.comparison()} {self.pick('0', '3', *self.reals)}"] * 5,
            *[f"({a} > 2).any()", f"np.all({a} < 3)", f"{i} % 2", f"{i} {self.comparison()} 2"],
        )

    def simple(self):
        self.one_of(bind=6, update=6, trade=1, measure=3, append=4 * len(self.lists))

    def bind(self):
        self.line(f"{self.pick('u', 'v')} = {self.vector()}")

    def update(self):
        a, part, value = self.pick(*self.vectors), self.part(), self.vector(1)
        forms = [f"{a} += {value} % 3", f"{a} %= 4", f"{a}[:] = {value}", f"{a}[{part}] += 1"]
        forms += [f"{a}[{part}] = {value}[{part}]", f"{a}[{value} > 1] = 0", f"{a}[idx] = 2"]
        forms += [f"{a}[1:] = {a}[:-1]", f"np.minimum({value}, 2, out={a})"]
        for i in self.counters:
            forms += [
                f"A[{i}] = {value}.copy()",  # NumPy misses the overlap of a row and a column
                f"A[:, {i}] -= {value} % 2",
                f"{a}[{i}] = {self.number()}",
            ]
            forms += [f"A[[0, {i}]] = A[[{i}, 0]]", f"row = A[{i}]; row += 1"]
        self.line(self.pick(*forms))

    def trade(self):
        self.line(self.pick("u, v = v, u", "u, v = v, u", f"u, v = v, {self.vector()}"))

    def measure(self):
        a = self.pick(*self.vectors)
        forms = [f"t = {self.number()}", f"t += {self.number()}", f"s = float({self.number()})"]
        forms += ["m += 1", "k += 2", f"m += int(({a} > 0).sum())", f"m = len({a}[{self.part()}])"]
        self.line(self.pick(*forms))

    def append(self):
        items = ["float(t)", "m", "x.sum()"] if self.keeps_numbers else ["x + 1", "u.copy()", "v"]
        self.line(f"found.append({self.pick(*items)})")


class WithEffects:
    """Mixes in what only Python can do."""

    def simple(self):
        if self.chance(0.55):
            return super().simple()
        return self.one_of(effect=6, handler=1.5 * (self.depth < 4))

    def effect(self):
        value = self.pick(*self.ints, *self.reals, *self.counters, "x.sum()")
        self.line(
            self.pick(
                *[f"log.append({value})", f"print({value})", "log.append(y.copy())"],
                *["m += int(rng.integers(3))", "x += rng.integers(-1, 2, n)", "rng.shuffle(y)"],
                *["m = len(log)", f"m = len(str({value}))", "y[:] = sorted(y.tolist())"],
                *["t = statistics.median_low([*x, 0])", "k += sum(map(int, x))", "log += [k]"],
                "if len(log) > 3: log.pop(0)",
            )
        )

    def handler(self):
        with self.block("try:"):
            self.body()
            self.line(self.pick("m = 6 // (k % 3)", "t = x[k % 16]", "assert x.sum() > 0", "pass"))
        with self.block(f"except {self.pick('Exception', 'IndexError', 'ZeroDivisionError')}:"):
            self.simple()
        if self.chance(0.3):
            with self.block("finally:"):
                self.effect()


class ScalarsWithEffects(WithEffects, ScalarWriter):
    pass


class ArraysWithEffects(WithEffects, ArrayWriter):
    pass
