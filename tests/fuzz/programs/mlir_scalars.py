"""MLIR's scalar operations on extreme values, against their definitions in Python's own numbers.

Each value is worked out as it is made, so an operation that would be undefined is left out.
"""

import ctypes
import math
import operator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from helpers import mlir_tools

import einloom as el

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "index": 64}
FLOATS = {"f32": np.float32, "f64": np.float64}
SPECIAL = [0.0, -0.0] * 3 + [1.0, -1.0, 0.5, -0.5, 2.5, -3.0, math.inf, -math.inf, math.nan]
_pow = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(("pow", ctypes.CDLL(None)))


class Undefined(Exception):
    pass


def signed(number, bits):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _defined(holds, value):
    if not holds:
        raise Undefined
    return value()


def _divided(rounding, is_remainder=False):
    def divide(a, b, bits):
        holds = b and (a, b) != (-(1 << bits - 1), -1)
        quotient = _defined(holds, lambda: rounding(Fraction(a, b)))
        return a - quotient * b if is_remainder else quotient

    return divide


def _unsigned(function):
    return lambda a, b, bits: function(a % (1 << bits), b % (1 << bits), bits)


def _shift(function):
    return lambda a, b, bits: _defined(0 <= b < bits, lambda: function(a, b))


def _total(function):
    return lambda a, b, bits: function(a, b)


_SIGNED = {"div": _divided(math.trunc), "ceildiv": _divided(math.ceil), "max": _total(max)}
_SIGNED |= {"rem": _divided(math.trunc, True), "min": _total(min), "shr": _shift(operator.rshift)}
RING = {f"{name}i": _total(getattr(operator, name)) for name in ("add", "sub", "mul")}
INTEGER = {f"{name}si": each for name, each in _SIGNED.items()}
INTEGER |= {f"{name}ui": _unsigned(each) for name, each in _SIGNED.items()}
INTEGER |= {f"{name}i": _total(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")}
INTEGER |= {"floordivsi": _divided(math.floor), "shli": _shift(operator.lshift)}
ORDER = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}


def _extreme(pick):
    return lambda a, b: (
        math.nan
        if math.isnan(a) or math.isnan(b)
        else pick(a, b, key=lambda x: (x, ~np.signbit(x)))
    )


def _exact(value):
    """Powers are compared only where no rounding can differ."""
    return _defined(value in (0, 1, -1) or not math.isfinite(value), lambda: value)


def _integer_power(x, n):
    sign = math.copysign(1, x) if n % 2 else 1
    _defined(abs(x) in (0, 1) or not math.isfinite(x), bool)
    return sign * _pow(abs(x), n)


FLOAT = {"arith.maximumf": _extreme(max), "arith.minimumf": _extreme(min), "arith.remf": np.fmod}
FLOAT |= {"arith.addf": np.add, "arith.subf": np.subtract, "arith.divf": np.divide}
FLOAT |= {"arith.mulf": np.multiply, "math.powf": lambda a, b: _exact(_pow(a, b))}
UNARY = {f"math.{name}": getattr(np, name) for name in ("floor", "ceil", "trunc", "sqrt")}
UNARY |= {"math.absf": np.abs, "math.roundeven": np.rint, "arith.negf": np.negative}


class Known(NamedTuple):
    name: str
    type: str
    values: list  # one for each point; an integer is signed


class Body:
    def __init__(self, case, count):
        self.case, self.count, self.lines, self.known, self.arguments = case, count, [], [], []

    def special(self, type):
        case = self.case
        if type in FLOATS:
            return FLOATS[type](case.pick(*SPECIAL))
        top = 1 << BITS[type] - 1
        large = case.pick(
            top, top, top // 2, 1 << BITS[type] // 2, 1 << 24, case.rng.randrange(top)
        )
        number = case.pick(case.rng.randint(-3, 9), 1000003, large + case.rng.randint(-2, 2))
        return signed(number * case.pick(1, 1, -1), BITS[type])

    def add(self, text, type, values):
        values = [FLOATS[type](x) if type in FLOATS else signed(x, BITS[type]) for x in values]
        self.known.append(Known(f"%v{len(self.known)}", type, values))
        self.lines.append(f"{self.known[-1].name} = {text}")
        return self.known[-1]

    def given(self, type, value):
        """As a constant or as an argument."""
        if self.case.chance(0.5) or type == "i1":
            bits = type in FLOATS and hex(np.array(value).view(f"u{value.itemsize}"))
            return self.add(f"arith.constant {bits or value} : {type}", type, [value] * self.count)
        plain, name = type.replace("index", "i64"), f"%a{len(self.arguments)}"
        self.arguments.append((name, plain, np.array(value, _dtype(plain))[()]))
        cast = "index_cast" if type == "index" else "bitcast"
        return self.add(f"arith.{cast} {name} : {plain} to {type}", type, [value] * self.count)

    def operand(self, type):
        found = [each for each in self.known if each.type == type]
        if found and self.case.chance(0.65):
            return self.case.pick(*found, *found[-1:] * 2)
        return self.given(type, self.special(type))

    def integer_step(self, type):
        case, a, b, bits = self.case, self.operand(type), self.operand(type), BITS[type]
        pairs = list(zip(a.values, b.values, strict=True))
        if case.chance(0.25):
            name = case.pick(*ORDER)
            sign = "" if name in ("eq", "ne") else case.pick("s", "s", "u")
            test = (_unsigned if sign == "u" else lambda same: same)(_total(ORDER[name]))
            text = f"arith.cmpi {sign}{name}, {a.name}, {b.name} : {type}"
            holds = self.add(text, "i1", [int(test(*pair, bits)) for pair in pairs])
            chosen = [pair[not each] for pair, each in zip(pairs, holds.values, strict=True)]
            return self.add(f"arith.select {holds.name}, {a.name}, {b.name} : {type}", type, chosen)
        name, function = case.pick(*case.pick(RING, INTEGER).items())
        values = [function(*pair, bits) for pair in pairs]
        return self.add(f"arith.{name} {a.name}, {b.name} : {type}", type, values)

    def float_step(self, type):
        case, a = self.case, self.operand(type)
        if case.chance(0.2):
            name, function = case.pick(*UNARY.items())
            return self.add(f"{name} {a.name} : {type}", type, list(map(function, a.values)))
        if case.chance(0.15):
            n = self.operand("i32")
            values = list(map(_integer_power, a.values, n.values))
            return self.add(f"math.fpowi {a.name}, {n.name} : {type}, i32", type, values)
        (name, function), b = case.pick(*FLOAT.items()), self.operand(type)
        values = list(map(function, a.values, b.values))
        return self.add(f"{name} {a.name}, {b.name} : {type}", type, values)

    def cast_step(self, type):
        a, sign = self.case.pick(*self.known), self.case.pick("s", "u")
        _defined(
            a.type != type and ("index" not in (a.type, type) or {a.type, type} <= {*BITS}), bool
        )
        values = a.values
        if a.type in BITS and sign == "u":
            values = [x % (1 << BITS[a.type]) for x in values]
        if a.type in FLOATS and type in FLOATS:
            name = "extf" if type == "f64" else "truncf"
        elif a.type in FLOATS:
            low = -(1 << BITS[type] - 1) if sign == "s" else 0
            fits = all(low - 1 < x < low + (1 << BITS[type]) for x in map(float, values))
            name, values = f"fpto{sign}i", _defined(fits, lambda: list(map(int, a.values)))
        elif type in FLOATS:
            wide = np.array(values, "uint64" if sign == "u" else "int64")
            name, values = f"{sign}itofp", wide.astype(FLOATS[type])
        elif "index" in (a.type, type):
            name = "index_cast" + "ui" * (sign == "u")
        else:
            name = "trunci" if BITS[type] < BITS[a.type] else f"ext{sign}i"
        return self.add(f"arith.{name} {a.name} : {a.type} to {type}", type, values)

    def grow(self):
        """Adds steps, and gives a few of their results."""
        case, results = self.case, []
        types = [case.pick("index", "index", *BITS, *FLOATS, *FLOATS) for _ in range(2)]
        while len(results) < 14:
            type = case.pick(*types, self.known[0].type)
            step = self.float_step if type in FLOATS else self.integer_step
            try:
                with np.errstate(all="ignore"):
                    results.append((self.cast_step if case.chance(0.2) else step)(type))
            except Undefined:
                continue
        return [self.storable(each) for each in results[1::3]]

    def storable(self, a):
        if a.type not in ("index", "i1"):
            return a
        cast = "index_cast" if a.type == "index" else "extsi"
        return self.add(f"arith.{cast} {a.name} : {a.type} to i64", "i64", a.values)


def _dtype(type):
    return np.dtype(FLOATS.get(type) or f"int{BITS[type]}")


def _generic(case):
    """The body of a linalg.generic, over its index and an input."""
    body, type = Body(case, case.pick(1, 5, 19, 40)), case.pick("i64", "i32", *FLOATS)
    data = np.array([body.special(type) for _ in range(body.count)], _dtype(type))
    body.arguments.append(("%data", f"tensor<{body.count}x{type}>", data))
    body.add("linalg.index 0 : index", "index", range(body.count))
    body.add(f"arith.bitcast %x : {type} to {type}", type, data.tolist())
    results = body.grow()
    tensors = [f"tensor<{body.count}x{each.type}>" for each in results]
    outs = ", ".join(f"%e{n}" for n in range(len(results)))
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (1 + len(results)))
    return (
        body,
        results,
        [
            f"%r:{len(results)} = linalg.generic",
            f'{{indexing_maps = [{maps}], iterator_types = ["parallel"]}}',
            f"ins(%data : {body.arguments[0][1]}) outs({outs} : {', '.join(tensors)}) {{",
            f"^body(%x: {type}, {', '.join(f'%o{n}: {x.type}' for n, x in enumerate(results))}):",
            *body.lines,
            f"linalg.yield {', '.join(x.name for x in results)}",
            f": {', '.join(x.type for x in results)}",
            f"}} -> ({', '.join(tensors)})",
        ],
    )


def _ends(case, body, type, is_unsigned):
    """Of a loop of a few trips or none, whose counter doesn't overflow."""
    modulus = 1 << BITS[type]
    while True:
        start, stop, step = (body.special(type) % modulus for _ in range(3))
        step = case.pick(1, 1, 3, step)
        stop = case.pick(stop, (start + step * case.rng.randint(0, 20) - case.pick(0, 1)) % modulus)
        if not is_unsigned:
            start, stop, step = (signed(n, BITS[type]) for n in (start, stop, step))
        top = modulus if is_unsigned else modulus // 2
        if 0 < step < modulus // 2 and stop - start < 40 * step and stop + step <= top:
            return start, stop, step


def _loop(case):
    """The body of an scf.for, each of whose trips fills the next element of the results."""
    body, type = Body(case, 1), case.pick("index", "index", "i64", "i32", "i8")
    is_unsigned = case.chance(0.3)
    ends = _ends(case, body, type, is_unsigned)
    body.count = len(range(*ends))
    start, stop, step = (body.given(type, signed(n, BITS[type])).name for n in ends)
    before, body.lines = body.lines, []
    body.add(
        f"arith.ori %i, %i : {type}"
        if type != "index"
        else "affine.apply affine_map<(i) -> (i)>(%i)",
        type,
        range(*ends),
    )
    results = body.grow()
    tensors = [f"tensor<{body.count + 1}x{each.type}>" for each in results]
    numbers = range(len(results))
    return (
        body,
        [x._replace(values=[*x.values, 0]) for x in results],
        [
            *before,
            "%first = arith.constant 0 : index\n%one = arith.constant 1 : index",
            f"%r:{len(results) + 1} = scf.for {'unsigned' * is_unsigned}",
            f"%i = {start} to {stop} step {step}",
            f"iter_args({', '.join(f'%t{n} = %e{n}' for n in numbers)}, %at = %first)",
            f"-> ({', '.join(tensors)}, index) : {type} {{",
            *body.lines,
            *[
                f"%u{n} = tensor.insert {results[n].name} into %t{n}[%at] : {tensors[n]}"
                for n in numbers
            ],
            "%next = arith.addi %at, %one : index",
            f"scf.yield {', '.join(f'%u{n}' for n in numbers)}, %next",
            f": {', '.join(tensors)}, index",
            "}",
        ],
    )


def _program(case):
    body, results, lines = case.pick(_generic, _generic, _loop)(case)
    wanted = [np.array(each.values, _dtype(each.type)) for each in results]
    tensors = [f"tensor<{len(each.values)}x{each.type}>" for each in results]
    params = ", ".join(f"{name}: {type}" for name, type, _ in body.arguments)
    text = "\n".join(
        [
            f"func.func @f({params}) -> ({', '.join(tensors)}) {{",
            *[
                f"%e{n} = arith.constant dense<0{'.0' * ('f' in t)}> : {t}"
                for n, t in enumerate(tensors)
            ],
            *lines,
            f"return {', '.join(f'%r#{n}' for n in range(len(results)))} : {', '.join(tensors)}",
            "}\n",
        ]
    )
    args = [value for *_, value in body.arguments]
    case.note(text, args)
    return text, args, wanted


def _assert_same_bits(got, wanted):
    for mine, right in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(mine, right, strict=True)
        np.testing.assert_array_equal(*[np.signbit(x) & (x == x) for x in (mine, right)], "signs")


def check(case):
    text, args, wanted = _program(case)
    module = el.parse(text, "mlir")
    if case.chance(0.25):
        module = el.parse(module.mlir(), "mlir")
    _assert_same_bits(el.build(module)(*args), wanted)


def check_with_runner(case):
    """MLIR's own runner agrees with the definitions above, and so it does on what we write."""
    text, args, wanted = _program(case)
    if case.chance(0.5):
        text = el.parse(text, "mlir").mlir()
    # That pass spells `maximumf` as a comparison, which takes the two zeros for equal.
    lowering = [each for each in mlir_tools.DENSE_LOWERING if each != "--arith-expand"]
    lowering.insert(-2, "--convert-arith-to-llvm")
    _assert_same_bits(mlir_tools.run(text, args, wanted, lowering), wanted)
