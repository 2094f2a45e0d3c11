"""Each scalar operation against NumPy, element by element over awkward values."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
from helpers.mlir_programs import check, parse, printed

import einloom as el

INTEGERS = np.array([-128, -7, -2, -1, 1, 2, 3, 7, 127], "int8")
FLOATS = np.array([-np.inf, -2.5, -0.5, 0.0, 0.5, 1.5, 3.0, np.inf, np.nan], "float32")


def pairs(values):
    return [np.array(each) for each in zip(*itertools.product(values, values), strict=True)]


def unsigned(formula):
    return lambda a, b: formula(a.view("uint8"), b.view("uint8"))


def applied(rows, types, args):
    """One function with a result for each row, which is an operation and its result's type."""
    count = len(args[0])
    params = ", ".join(f"%{name}: tensor<{count}x{type}>" for name, type in types.items())
    results = ", ".join(f"tensor<{count}x{type}>" for _, type in rows)
    lines = [f"%r{n} = {text.replace('<', f'<{count}x')}" for n, (text, _) in enumerate(rows)]
    returned = ", ".join(f"%r{n}" for n in range(len(rows)))
    body = "\n".join([*lines, f"return {returned} : {results}"])
    return f"func.func @f({params}) -> ({results}) {{\n{body}\n}}"


def test_integer_arithmetic():
    formulas = {
        "addi": np.add,
        "subi": np.subtract,
        "muli": np.multiply,
        "divsi": lambda a, b: np.trunc(a / b).astype(int),
        "divui": unsigned(np.floor_divide),
        "floordivsi": lambda a, b: np.floor(a / b).astype(int),
        "ceildivsi": lambda a, b: np.ceil(a / b).astype(int),
        "ceildivui": unsigned(lambda a, b: np.ceil(a / b).astype(int)),
        "remsi": np.fmod,
        "remui": unsigned(np.mod),
        "maxsi": np.maximum,
        "minsi": np.minimum,
        "maxui": unsigned(np.maximum),
        "minui": unsigned(np.minimum),
        "andi": np.bitwise_and,
        "ori": np.bitwise_or,
        "xori": np.bitwise_xor,
        "shli": np.left_shift,
        "shrsi": np.right_shift,
        "shrui": unsigned(np.right_shift),
    }
    args = pairs(INTEGERS)
    rows = [(f"arith.{name} %a, %b : tensor<i8>", "i8") for name in formulas]
    expected = [formula(*args).astype("int8") for formula in formulas.values()]
    check(applied(rows, {"a": "i8", "b": "i8"}, args), args, expected)


ORDER = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def test_integer_comparisons():
    formulas = {"eq": np.equal, "ne": np.not_equal}
    formulas |= {f"s{name}": test for name, test in ORDER.items()}
    formulas |= {f"u{name}": unsigned(test) for name, test in ORDER.items()}
    args = pairs(INTEGERS)
    rows = [(f"arith.cmpi {name}, %a, %b : tensor<i8>", "i1") for name in formulas]
    check(applied(rows, {"a": "i8", "b": "i8"}, args), args, [f(*args) for f in formulas.values()])


def test_float_comparisons_and_extremes():
    a, b = args = pairs(FLOATS)
    nan, tests = np.isnan(a) | np.isnan(b), {**ORDER, "eq": np.equal, "ne": np.not_equal}
    expected = {f"o{name}": test(a, b) & ~nan for name, test in tests.items()}
    expected |= {f"u{name}": test(a, b) | nan for name, test in tests.items()}
    expected |= {"ord": ~nan, "uno": nan, "true": nan | True, "false": nan & False}
    extremes = {
        "maximumf": np.maximum,
        "minimumf": np.minimum,
        "maxnumf": np.fmax,
        "minnumf": np.fmin,
    }
    rows = [(f"arith.cmpf {name}, %a, %b : tensor<f32>", "i1") for name in expected]
    rows += [(f"arith.{name} %a, %b fastmath<none> : tensor<f32>", "f32") for name in extremes]
    text = applied(rows, {"a": "f32", "b": "f32"}, args).replace("<81xnone>", "<none>")
    check(text, args, [*expected.values(), *[f(a, b) for f in extremes.values()]])


def test_single_bits_are_signed_and_wrap():
    a, b = args = pairs(np.array([False, True]))
    rows = [
        ("arith.addi %a, %b : tensor<i1>", "i1"),
        ("arith.cmpi slt, %a, %b : tensor<i1>", "i1"),
        ("arith.cmpi ult, %a, %b : tensor<i1>", "i1"),
        ("arith.extsi %a : tensor<i1> to tensor<i32>", "i32"),
        ("arith.uitofp %a : tensor<i1> to tensor<f32>", "f32"),
    ]
    check(
        applied(rows, {"a": "i1", "b": "i1"}, args), args, [a ^ b, a & ~b, ~a & b, -1 * a, 1.0 * a]
    )


def test_casts():
    a, x = INTEGERS, np.linspace(0.25, 250.75, len(INTEGERS), dtype="float32")
    casts = {
        ("extsi %a", "i8", "i32"): a,
        ("extui %a", "i8", "i32"): a.view("uint8"),
        ("trunci %a", "i8", "i1"): a % 2,
        ("sitofp %a", "i8", "f16"): a,
        ("uitofp %a", "i8", "f64"): a.view("uint8"),
        ("index_cast %a", "i8", "index"): a,
        ("index_castui %a", "i8", "index"): a.view("uint8"),
        ("fptosi %x", "f32", "i16"): np.trunc(x),
        ("fptoui %x", "f32", "i8"): x.astype("uint8").view("int8"),
        ("truncf %x", "f32", "f16"): x.astype("float16"),
        ("bitcast %x", "f32", "i32"): x.view("int32"),
    }
    rows = [(f"arith.{op} : tensor<{old}> to tensor<{new}>", new) for op, old, new in casts]
    check(applied(rows, {"a": "i8", "x": "f32"}, [a, x]), [a, x], list(casts.values()))


@pytest.mark.parametrize("type", ["f16", "f64"])
def test_maths(type):
    same = (
        "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sinh cosh cbrt floor ceil trunc"
    )
    formulas = {name: getattr(np, name) for name in same.split()}
    formulas |= {"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "absf": np.abs}
    formulas |= {"roundeven": np.rint, "round": lambda x: np.floor(x + 0.5)}
    formulas |= {"rsqrt": lambda x: x**-0.5, "erf": np.vectorize(math.erf)}
    x = np.array([1e-3, 0.25, 0.5, 0.9], f"float{type[1:]}")
    text = applied(
        [(f"math.{name} %x : tensor<{type}>", type) for name in formulas], {"x": type}, [x]
    )
    for name, result in zip(formulas, el.build(parse(text))(x), strict=True):
        expected = formulas[name](x.astype("float64"))
        np.testing.assert_allclose(result, expected, rtol=8 * np.finfo(x.dtype).eps, err_msg=name)


def test_bfloat16_rounds_each_step(capsys):
    pytest.importorskip("ml_dtypes")
    text = """
    func.func @main() {
      %a = arith.constant dense<[256.0, 1.5]> : vector<2xbf16>
      %b = arith.constant dense<1.0> : vector<2xbf16>
      %once = arith.addf %a, %b : vector<2xbf16>
      %twice = arith.addf %once, %b : vector<2xbf16>
      vector.print %twice : vector<2xbf16>
      return
    }"""
    assert printed(text, capsys) == "( 256, 3.5 )\n"


def test_complex_numbers():
    formulas = {
        name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "conj")
    }
    lines = [f"%{name} = complex.{name} %w : complex<f64>" for name in formulas]
    types = ", ".join(["complex<f64>"] * len(formulas))
    text = f"""
    func.func @f(%z: complex<f64>, %y: f64) -> ({types}, f64) {{
      %k = complex.constant [0.5, -2.0] : complex<f64>
      %x = complex.re %z : complex<f64>
      %u = complex.create %x, %y : complex<f64>
      %w = complex.mul %u, %k : complex<f64>
      {chr(10).join(lines)}
      %angle = complex.angle %z : complex<f64>
      return {", ".join(f"%{name}" for name in formulas)}, %angle : {types}, f64
    }}"""
    w = (0.3 + 0.7j) * (0.5 - 2j)
    expected = [*[formula(w) for formula in formulas.values()], np.angle(0.3 - 1j)]
    np.testing.assert_allclose(el.build(parse(text))(0.3 - 1j, 0.7), expected, rtol=1e-14)


@pytest.mark.parametrize("i", [-7, 7])
def test_index_arithmetic_truncates_and_wraps(i):
    text = """
    func.func @f(%i: index) -> (index, index, index) {
      %two = arith.constant 2 : index
      %huge = arith.constant 0x4000000000000001 : index
      %q = arith.divsi %i, %two : index
      %r = arith.remsi %i, %two : index
      %p = arith.muli %i, %huge : index
      %pp = arith.muli %p, %huge : index
      return %q, %r, %pp : index, index, index
    }"""
    wrapped = (i * (2**62 + 1) ** 2 + 2**63) % 2**64 - 2**63
    check(text, [i], [int(i / 2), math.fmod(i, 2), wrapped])


@pytest.mark.parametrize(
    "literal,expected",
    [
        ("dense<[[1, -2], [255, 0x7f]]> : tensor<2x2xi8>", [[1, -2], [-1, 127]]),
        ("dense<2.5e-1> : tensor<3xf16>", [0.25] * 3),
        ("dense<[true, false]> : tensor<2xi1>", [True, False]),
        ('dense<"0x0000803F00000040"> : tensor<2xf32>', [1, 2]),
        ("dense<[0x7F800000, 1.]> : tensor<2xf32>", [np.inf, 1]),
        ("dense<[(1.0, -2.0)]> : tensor<1xcomplex<f32>>", [1 - 2j]),
        ("dense<> : tensor<0x2xf32>", np.zeros((0, 2))),
        ("sparse<[[0, 1], [1, 0]], [3, 4]> : tensor<2x2xi64>", [[0, 3], [4, 0]]),
        ("sparse<[[2], [0]], 1.5> : tensor<3xf64>", [1.5, 0, 1.5]),
    ],
)
def test_constants(literal, expected):
    type = literal.rpartition(" : ")[2]
    text = f"func.func @f() -> {type} {{ %c = arith.constant {literal} return %c : {type} }}"
    check(text, [], [np.array(expected)])


def test_weights_at_the_end_of_the_file():
    text = """
    func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
      %w = arith.constant dense_resource<weights> : tensor<2xf32> loc("model.py":3:1)
      %y = arith.mulf %x, %w : tensor<2xf32>
      return %y : tensor<2xf32>
    }
    {-# dialect_resources: { builtin: { weights: "0x040000000000803F00000040" } } #-}"""
    check(text, [np.array([3, 4], "float32")], [np.array([3, 8])])


def test_many_weights_take_little_more_memory_than_their_text():
    weights, type = np.arange(80_000, dtype="float32").reshape(4, -1), "tensor<20000xf32>"
    entries = [f'w{n}: "0x04000000{row.tobytes().hex()}"' for n, row in enumerate(weights)]
    text = f"""
    func.func @f() -> {type} {{
      %a = arith.constant dense_resource<w3> : {type}
      %b = arith.constant dense_resource<"w1"> : {type}
      %c = arith.mulf %a, %b : {type}
      return %c : {type}
    }}
    {{-# dialect_resources: {{ builtin: {{ {", ".join(entries)} }} }} #-}}"""
    np.testing.assert_array_equal(el.interpret(parse(text))(), weights[3] * weights[1])
    tracemalloc.start()
    parse(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(text)


def test_a_long_mask_has_eight_values_to_a_byte():
    """That is how `mlir-opt` respells it."""
    mask = np.arange(129) % 3 == 0
    for literal in (str(mask.tolist()).lower(), f'"0x{"499224" * 5}4900"'):
        constant = f"arith.constant dense<{literal}> : tensor<129xi1>"
        text = f"func.func @f() -> tensor<129xi1> {{ %c = {constant} return %c : tensor<129xi1> }}"
        check(text, [], [mask])


def test_a_result_never_shares_memory_with_a_constant():
    text = """
    func.func @f() -> tensor<2xi64> {
      %c = arith.constant dense<[1, 2]> : tensor<2xi64>
      vector.print str ""
      return %c : tensor<2xi64>
    }"""
    function = el.build(parse(text))
    function()[:] = 0
    assert function().tolist() == [1, 2]
