"""Writes a random NumPy function a line at a time, keeping each line that NumPy accepts.

A line is a template, whose fields are the methods of `Fields`. Each program draws on only a few
families of templates, so that their members meet often.
"""

import re
from types import MappingProxyType

import numpy as np
from helpers.numpy_oracle import dense
from numpy.lib.stride_tricks import sliding_window_view

from fuzz import arrays
from fuzz.guards import twin_of

MAPS = [
    *["-{a}", "abs({a})", "{a} * 2", "{a} > 0", "np.maximum({a}, 0)", "{a} ** 2", "{a} - s"],
    *["{a} * s", "{a} % 5", "{a} // 3", "np.sign({a})", "np.clip({a}, -2, 2)", "~{a}", "{a} << 1"],
    *["{a}.astype({dtype})", "{a}.astype('int32').astype('uint8') >> 2", "{a}.real", "{a}.conj()"],
    *["{a} + {like}", "{a} - {like}", "{a} * {like}", "{like} * {a}", "{a} * {like} + {like}"] * 2,
    *["np.minimum({a}, {like})", "np.fmax({a}, {like})", "{a} <= {like}", "{a} != {like}"],
    *["np.where({a} > {like}, {a}, 1)", "np.where({like}, {a}, {like})", "{a} & {like}"],
    *["{a} // (abs({like}) + 1)", "np.logical_xor({a}, {like})", "np.nan_to_num({a})"],
    *["{a}[..., None] * {b}[{zeros}][:9]", "{a} + np.arange({a}.shape[-1]) % 4"],
]
REDUCTIONS = [
    *["{a}.sum({axes}{keep})"] * 4,
    *["{a}.max({axes}{keep})", "{a}.min({axes}, initial=1)", "{a}.any({axes})", "{a}.all({axes})"],
    *["{a}.argmax({axis}{keep})", "{a}.argmin({axis})", "{a}.argmax()", "np.ptp({a}, {axis})"],
    *["{a}.sum({axes}, where={like} != 1)", "{a}.max({axes}, where={like} > 0, initial=0)"],
    *["np.sign({a}).prod({axes})", "np.count_nonzero({a}, {axes})", "np.nansum({a}, {axes})"],
    *["{a} - {a}.max({axes}, keepdims=True)", "{a} * ({a}.sum({axes}, keepdims=True) % 3)"],
    *["({a} * {like}).sum({axes})", "np.bitwise_xor.reduce({a}, {axis})", "np.trace({a}, {n})"],
    *["np.subtract.reduce({a}, {axis})", "{a}.sum({axes}, {dtype}, initial=2)"],
]
PRODUCTS = [
    *["np.einsum({einsum})"] * 6,
    *["{a} @ {factor}"] * 4,
    *["{a}[..., :99, :] @ {a}.mT", "{a}.mT @ {a}[..., :99]"],
    *["np.maximum({a} @ {factor} + s, 0)", "np.dot({a}, {factor})"],
    *["({a}[..., None] + {factor}).min(-2)", "np.vecdot({a}, {like})", "np.kron({a}, i[:2])"],
    *["(({a}[..., None] - {factor}) ** 2).sum(-2)", "np.outer({a}[{zeros}], i[:40])"],
    "np.convolve({a}[{zeros}], {b}[{zeros}][:5], {valid})",
    "np.tensordot(windows({a}, (3, 2), (-2, -1)), {a}[..., :3, :2], ((-2, -1), (-2, -1)))",
    "windows(np.pad({a}, 1), 3, {axis})[{step}] @ {b}[{zeros}][:3]",
    "windows({a}, (2, 3), (-2, -1))[..., {step}, {step}, :, :].max((-2, -1))",
]
VIEWS = [
    *["{a}[{key}]"] * 6,
    *["{a}.transpose({order})"] * 2,
    *["{a}.T", "np.flip({a}, {axes})", "{a}.diagonal({n})", "{a}.ravel()", "np.rot90({a})"],
    *["{a}.reshape(-1, {a}.shape[-1])", "{a}.reshape({a}.shape[::-1])", "{a}.ravel('F')"],
    *["{a}.reshape({a}.shape[0], -1)", "{a}.reshape(*{a}.shape[:-1], -1, {count})", "{a}.copy()"],
    *["np.broadcast_to({a}, (2, *{a}.shape))", "windows({a}, {count}, {axis})"],
]
JOINS = [
    *["np.concatenate([{a}, {same}], {axis})", "np.stack([{a}, {same}], {axis})"],
    *["np.concatenate([{a}[{n}:], {same}[:{n}] * 2])", "np.append({a}, {b})"],
    *["np.roll({a}, {n}, {axis})", "np.roll({a}, {n})", "np.roll({a}, s, {axis}) - {a}"],
    *["np.pad({a}, ({count}, 1), {mode})", "np.pad({a}, (0, {count}), constant_values=2)"],
    *["np.tile({a}, 2)", "{a}.repeat({count}, {axis})", "np.triu({a}, {n})", "np.tril({a}, {n})"],
    *["np.delete({a}, {n}, {axis})", "np.insert({a}, {n}, 1, {axis})", "np.diag({a}, {n})"],
    *["np.array_split({a}, 3, {axis})[1]", "np.diff({a}, {count}, {axis})"],
    *["{a}[2:] + {a}[:-2] - {a}[1:-1]", "{a}[..., 1:] - {same}[..., :-1]"],
]
INDEXING = [
    *["{a}.cumsum({axis}) % 5", "{a}.cumsum() % 3", "np.maximum.accumulate({a}, {axis})"],
    *["{a}[{rows}]", "{a}[..., {columns}]", "{a}[{rows}, ..., {columns}]", "{a}[{rows}[0]]"],
    *["{a}.take(i, {axis}, mode='wrap')", "{a}.take(i, mode='clip')", "{a}[{a} > 0].sum()"],
    *["np.take_along_axis({a}, {a}.argmin(-1, keepdims=True), -1)", "{a}[{same} > 0].size"],
    *["np.bincount(abs(i))", "np.bincount(abs({a}.ravel()).astype(int), {same}.ravel() * 1.0, 3)"],
    *["np.searchsorted([-1, 0, 2], {a})", "np.isin({a}, [1, -2])", "np.zeros_like({a})"],
    "np.histogram({a} * 1.0, 4, (-2, 2))[0]",
]
# Each of these is the same whatever order ties take.
ORDERS = [
    *["np.sort({a}, {axis})", "np.sort({a}, {axis})[{key}]", "np.sort({a})[..., {n}]"],
    *["np.argsort({a}, {axis}, 'stable')", "{a}.argsort(stable=True)[..., :{count}]"],
    *["np.take_along_axis({a}, np.argsort({a})[..., -{count}:], -1)", "np.sort({a}, None)[:3]"],
    *["np.partition({a}, 1)[..., 1]", "np.sort(np.partition({a}, {n}, {axis}), None)"],
    *["np.median({a}, {axes}{keep}) * 2", "np.nanmedian({a}, {axis}) * 2"],
    *["np.quantile({a}, [0.25, 1], {axis}, method='nearest')", "np.isin({a}, {b})"],
    *["np.unique({a})", "np.unique({a}, return_inverse=True)[1]", "np.unique({a}, True)[1]"],
    *["np.unique({a}, return_counts=True)[1]", "np.histogram({a} * 1.0, [-2, 0, 1, 1, 3])[0]"],
]
SELECTIONS = [
    *["{a}[{same} > 0]", "{a}[np.arange(len({a})) % 3 > s]"],
    *["{a}[..., {a}[{zeros}] > 0]", "np.nonzero({a})[-1]", "np.argwhere({a} > 1)"],
    *["{a}[np.where({same} < 0)]", "{a}.repeat(abs({a}[{zeros}]).astype(int) % 3, -1)"],
    *["np.extract({same} > 0, {a})[::-1]", "np.delete({a}, {columns}, -1)"],
]
UPDATES = [
    *["{a}[{key}] {assign} s", "{a} {update} {like}", "{a}[...] = {like}", "{a}[{n}] = {same}[0]"],
    *["{a}[{shifted}] {assign} {same}[{shifted}]"] * 3,
    *["{a}[..., {shifted}] {assign} {same}[..., {shifted}] + {same}[..., {shifted}]"] * 2,
    *["{a}[{rows}] {assign} {same}[{rows}[::-1]]", "{a}[..., {columns}] = i"],
    *["{a}[{same} > 0] {assign} 2", "{a}[{a} > 1] -= {same}[{a} > 1]", "{a} {update} np.flip({a})"],
    # NumPy's `at` writes to read-only arrays too, so the first statement rules those out.
    "{a}[:0] = 0; np.add.at({a}, {rows}, {same}[{rows}] + 0)",
    "{a}[:0] = 0; np.maximum.at({a}, {rows}, 1)",
    *["np.add({same}, {like}, out={a}, where={like} > 0)", "np.fill_diagonal({a}, 2)"],
    "{a}.sort({axis})",
    "for k in range(11): {a}[...] = (np.roll({a}, 1, {axis}) + {like} + 1) % 4",
    "for k in range(1, len({a})): {a}[k] = np.maximum({a}[k - 1] - 1, {same}[k])",
]
VALUES = [MAPS, MAPS, REDUCTIONS, REDUCTIONS, PRODUCTS, PRODUCTS, VIEWS, JOINS, INDEXING]

# These round, so nothing that compares or sums comes after them.
ENDINGS = ["np.tanh({a})", "np.exp(-abs({a} * 1.0))", "np.sqrt(abs({a} * 1.0))", "{a} / 3"]
ENDINGS += ["np.log(abs({a} * 1.0) + 1)", "abs({a}).mean({axes})", "{a}.astype('f8').var({axes})"]
ENDINGS += ["np.sin({a} * 1.0)", "np.linalg.norm({a}.astype('f8'), axis={axis})"]

NUMPY_ERRORS = (TypeError, ValueError, IndexError, ArithmeticError)
_MOST_ELEMENTS, _MOST_TERMS = 400_000, 3_000_000


class Unsuitable(Exception):
    """NumPy can run the line, but its result is too large, or is not exact."""


class Fields:
    """What a template's fields stand for. `a` and `b` are each one array throughout a line."""

    def __init__(self, case, shapes, permute="transpose"):
        self.permute = permute
        self.case, self.shapes, self.rng, self.pick = case, shapes, case.rng, case.pick
        self.first, self.second = (self.pick([*shapes][-1], self.pick(*shapes)), self.pick(*shapes))
        self.shape = shapes[self.first]
        self.rank = len(self.shape)

    def filled(self, template):
        return re.sub(r"(?:\{(\w)\}\[)?\{(\w+)\}", self._field, template)

    def _field(self, found):
        owner, name = found.groups()
        array = getattr(self, owner)() if owner else None
        text = ":" if name == "zeros" else getattr(self, name)()
        if name == "zeros":
            text = "0, " * (len(self.shapes[array]) - 1) + text
        return f"{array}[{text}" if owner else str(text)

    def a(self):
        return self.first

    def b(self):
        return self.second

    def same(self):
        return self.pick(*[name for name, shape in self.shapes.items() if shape == self.shape])

    def like(self):
        """Another array, turned so that it broadcasts against `a`."""
        for name in self.rng.sample([*self.shapes], len(self.shapes)):
            free, places = list(enumerate(self.shape)), []
            for size in self.shapes[name]:
                if fits := [each for each in free if each[1] == size]:
                    free.remove(chosen := self.pick(*fits))
                    places.append(chosen[0])
            if len(places) == len(self.shapes[name]) and name != self.first:
                order = np.argsort(places).tolist()
                turned = name if order == sorted(order) else f"{name}.{self.permute}({order})"
                key = [":" if axis in places else "None" for axis in range(self.rank)]
                return f"{turned}[{', '.join(key)}]" if places and free else turned
        return self.first

    def factor(self):
        """A vector or matrix that `a` can be multiplied by."""
        small = {name: shape for name, shape in self.shapes.items() if 0 < len(shape) < 3}
        small |= {f"{name}.T": shape[::-1] for name, shape in small.items() if len(shape) == 2}
        name = self.pick(*[name for name, shape in small.items() if shape[0] == self.shape[-1]])
        _check_size(np.prod(self.shape) * np.prod(small[name][1:]), _MOST_TERMS)
        return name

    def einsum(self):
        names = [self.first, *self.rng.choices([*self.shapes], k=self.pick(0, 1, 1, 1, 2))]
        sizes, terms = {}, []
        for name in names:
            terms.append("")
            for size in self.shapes[name]:
                known = [x for x in sizes if sizes[x] == size]
                known = [x for x in known if x not in terms[-1] or self.case.chance(0.1)]
                letter = self.pick(*known) if known else "ijklmnopqrstuvwxyz"[len(sizes)]
                sizes[letter], terms[-1] = size, terms[-1] + letter
        _check_size(np.prod([*sizes.values()], dtype=float), _MOST_TERMS)
        output = "".join(self.rng.sample([*sizes], min(self.pick(0, 1, 2, 2, 3), len(sizes))))
        return f"'{','.join(terms)}->{output}', {', '.join(names)}"

    def axis(self):
        return self.pick(*range(-self.rank, self.rank))

    def axes(self):
        some = tuple(self.rng.sample(range(self.rank), self.rng.randint(0, self.rank)))
        return self.pick(None, some, self.axis(), self.axis())

    def order(self):
        return self.rng.sample(range(self.rank), self.rank)

    def key(self):
        def part():
            ends = [self.pick("", "", self.n()) for _ in range(2)]
            span = "{}:{}:{}".format(*ends, self.pick("", "", 2, 3, -1, -2))
            return self.pick(":", span, span, "1:", ":-1", str(self.n()), "None")

        parts = [part() for _ in range(self.rng.randint(1, self.rank))]
        return ", ".join(["..."] * self.case.chance(0.3) + parts)

    def shifted(self):
        return self.pick("1:-1", ":-2", "2:", "-2:0:-1")

    def step(self):
        return self.pick(":", "::2")

    def rows(self):
        return f"(i * 7 % len({self.first}) - 1)"

    def columns(self):
        return f"i * 5 % {self.first}.shape[-1]"

    def n(self):
        return self.rng.randint(-3, 3)

    def count(self):
        return self.pick(1, 2, 2, 3, 4)

    def keep(self):
        return self.pick("", "", ", keepdims=True")

    def dtype(self):
        return repr(self.pick("float32", "float64", "int16", "int32", "int64", "bool"))

    def mode(self):
        return repr(self.pick("constant", "edge", "wrap", "reflect", "symmetric"))

    def valid(self):
        return repr(self.pick("valid", "same", "full"))

    def assign(self):
        return self.pick("=", "=", self.update())

    def update(self):
        return self.pick("+=", "-=", "*=")


def _check_size(size, most):
    if size > most:
        raise Unsuitable


class Program:
    """A function of three arrays, a vector of indices `i` and a number `s`."""

    # What another array library would change.
    namespace = MappingProxyType({"np": np, "windows": sliding_window_view})
    errors, permute, maps, updates = NUMPY_ERRORS, "transpose", MAPS, UPDATES
    given = staticmethod(lambda argument: argument)

    def __init__(self, case, families, *, ranks=(1, 2, 2, 2, 3, 3, 4), prepare=None):
        """`prepare(place, array)` gives each of the three arrays its last form."""
        self.case, self.pool = case, arrays.size_pool(case)
        letters = "ijkl"[: max(*ranks, 3) if case.chance(0.3) else 3]
        self.axes = [case.rng.sample(letters, min(case.pick(*ranks), len(letters))) for _ in "abc"]
        if case.chance(0.4):
            self.axes[1] = self.axes[0]
        self.dtypes, self.prepare = arrays.dtypes(case, 3), prepare or (lambda _, array: array)
        self.layouts = case.rng.choices(arrays.LAYOUTS, k=3)
        self.arguments, self.lines, self.tolerance = self.new_arguments(), [], 0
        self.shapes = self.shapes_after([], self.arguments)
        length, families = case.pick(1, 2, 2, 3, 3, 4, 6), case.rng.choices(families, k=3)
        for attempt in range(60):
            if len(self.lines) < length:
                self.try_line(case.pick(*case.pick(*families, *[self.maps] * (attempt > 30))))

    def new_arguments(self):
        case = self.case
        sizes = arrays.sizes_for(case, sorted(set().union(*self.axes)), self.pool)
        made = [
            layout(arrays.values(case, [sizes[letter] for letter in axes], dtype))
            for axes, dtype, layout in zip(self.axes, self.dtypes, self.layouts, strict=True)
        ]
        indices = arrays.values(case, sizes[self.axes[0][0]], "int64")
        return [*map(self.prepare, range(3), made), indices, case.rng.randint(0, 3)]

    def try_line(self, template):
        target = "" if template in self.updates else f"t{len(self.lines)} = "
        try:
            line = target + Fields(self.case, self.shapes, self.permute).filled(template)
            self.shapes = self.shapes_after([*self.lines, line], self.arguments)
        except (Unsuitable, *self.errors, AttributeError, NotImplementedError, MemoryError):
            return
        self.lines.append(line)

    def shapes_after(self, lines, arguments, check_each=False):
        """Runs the lines, and gives the shapes of the arrays that are fit to be operands."""
        names = {name: self.given(twin_of(x)) for name, x in zip("abcis", arguments, strict=True)}
        for number, line in enumerate(lines, 1):
            with np.errstate(all="raise"):
                exec(line, dict(self.namespace), names)
            if check_each or number == len(lines):
                _check_exact(value for name, value in names.items() if name not in "isk")
            for name in re.findall(r"abs\((\w+)\)", line):  # a complex modulus is rounded
                if np.iscomplexobj(operand := dense(names[name])) and (abs(operand) % 1).any():
                    raise Unsuitable
        return {name: tuple(np.shape(value)) for name, value in names.items() if name not in "isk"}

    def function(self, endings=ENDINGS):
        case, names = self.case, [*self.shapes]
        results = [names[-1], *case.rng.sample(names[3:-1], len(names) > 4 and case.chance(0.4))]
        if endings and self.shapes[names[-1]] and case.chance(0.2):
            ending = Fields(case, {names[-1]: self.shapes[names[-1]]}).filled(case.pick(*endings))
            results[0], self.tolerance = ending, 128
        body = [*self.lines, f"return {', '.join(results)}"]
        case.note(source := "\n    ".join(["def f(a, b, c, i, s):", *body]))
        exec(source, namespace := dict(self.namespace))
        return namespace["f"]


def _check_exact(values):
    for value in values:
        _check_size(np.prod(np.shape(value), dtype=float), _MOST_ELEMENTS)
        array = dense(value)
        if array.dtype.kind not in "biufc" or array.ndim > 5:
            raise Unsuitable
        if array.dtype.kind == "c" and (array != array.round()).any():  # from `sign`
            raise Unsuitable
        largest = np.fmax.reduce(abs(array), None, float, initial=0)
        _check_size(largest, 9 if array.dtype == "float16" else 400)
