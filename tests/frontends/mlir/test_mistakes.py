"""What is wrong, and where."""

import random
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers.mlir_programs import ENCODINGS

import einloom as el

PARAMS = "%x: tensor<4x3xf32>, %v: tensor<4xf32>, %m: memref<4xf32>, %a: f32, %i: index"
BODY = "{ ^bb0(%p: f32, %q: f32): linalg.yield %p : f32 } -> tensor<4xf32>"


def generic(first, second, labels='"parallel", "reduction"', body=BODY):
    traits = (
        f"indexing_maps = [affine_map<{first}>, affine_map<{second}>], iterator_types = [{labels}]"
    )
    operands = "ins(%x : tensor<4x3xf32>) outs(%v : tensor<4xf32>)"
    return f"%r = §linalg.generic {{{traits}}} {operands} {body}"


def encoded(levels):
    encoding = f"#sparse_tensor.encoding<§{{map = (i, j) -> ({levels})}}>"
    return f"%r = tensor.empty() : tensor<4x4xf32, {encoding}>"


# § marks the column that the error points at.
MISTAKES = [
    ("%r = arith.addf %a §%a : f32", "expected ','"),
    ("%r = arith.addf %a, §%i : f32", "%i has type index, where f32 is needed"),
    ("%r = arith.addf %a, §%b : f32", "%b is not defined"),
    ("%r = §arith.addi %a, %a : f32", "takes integers, not f32"),
    ("%r = §arith.adff %a, %a : f32", "did you mean 'arith.addf'"),
    ('%r = §"arith.addf"(%a) : (f32) -> f32', "can't take these 1 operands"),
    ('%r = §"arith.addf"(%a, %a) : (f32, f32) -> f64', "can't have type f64"),
    ("§%r, %s = arith.negf %a : f32", "1 results, not 2"),
    ("§%a = arith.negf %a : f32", "defined twice"),
    ("%r = §arith.extf %a : f32 to f16", "can't turn f32 into f16"),
    ("%r = §arith.cmpf below, %a, %a : f32", "predicate must be one of"),
    ("%r = arith.constant §300 : i8", "out of range for i8"),
    ("%r = arith.constant §dense<[1, 2]> : tensor<3xi32>", r"shape \[3\]"),
    ("%r = arith.constant §sparse<[[3]], [1]> : tensor<3xi32>", "out of range"),
    ("%r = tensor.empty() : tensor<4x§float>", "not a type"),
    ("%r = tensor.empty() : tensor<4xf32, §#missing>", "#missing is not defined"),
    ("%r = §tensor.empty() : tensor<?xf32>", "needs 1 sizes"),
    ("%r = §tensor.extract %x[%i] : tensor<4x3xf32>", "needs 2 indices"),
    ("%r = §tensor.cast %v : tensor<4xf32> to tensor<5xf32>", "can't have type tensor<5xf32>"),
    ("%r = §tensor.extract_slice %v[2] [3] [1] : tensor<4xf32> to tensor<3xf32>", "leaves axis 0"),
    ("§memref.store %i, %m[%i] : memref<4xf32>", "float32 is needed"),
    ("§call @g() : () -> ()", "no function @g"),
    ("§call @f() : () -> ()", "@f has the type"),
    ("%r = §linalg.index 0 : index", "no loop 0"),
    ("scf.for %j = %i to %i step %i { §scf.yield %a : f32 }", r"gives \(f32\), where \(\)"),
    (generic("(i, j) -> (i)", "(i, j) -> (i)"), "input 0 has 2 dimensions"),
    (generic("(i, j) -> (i, j)", "(i) -> (i)"), "disagree on the number of loops"),
    (generic("(i, j) -> (i, j)", "(i, j) -> (j)"), "sizes disagree"),
    (generic("(i, j) -> (i, j + 1)", "(i, j) -> (i)"), "no operand bounds the loop"),
    (generic("(i, j) -> (i + 1, j)", "(i, j) -> (i)"), "leaves axis 0"),
    (generic("(i, j) -> (i * j, j)", "(i, j) -> (i)"), "not affine"),
    (generic("(i, j) -> (i, j)", "(i, j) -> (i)", '"parallel"'), "1 iterator types"),
    (generic("(i, j) -> (i, j)", "(i, j) -> (i)", '"parallel", "serial"'), "'serial'"),
    (
        generic("(i, j) -> (i, j)", "(i, j) -> (i)", body=BODY.replace("%p : f32", "%i : index")),
        "yields index",
    ),
    ("%r = affine.apply affine_map<(i) -> (§k)>(%i)", "k is not among"),
    ("%r = affine.apply affine_map<(i) -> (i mod §0)>(%i)", "positive divisor"),
    (encoded("i : dense, i : compressed"), "not a permutation"),
    ("§gpu.barrier", "'gpu.barrier' is not supported"),
    ("%r = arith.constant 1.0 : §f8E5M2", "f8E5M2 is not supported"),
    (encoded("i : dense, j : hashed"), "'hashed' is not supported"),
    ("§^next:", "several blocks is not supported"),
    (
        "%r = §scf.for %j = %i to %i step %i iter_args(%n = %m) -> memref<4xf32> "
        "{ scf.yield %n : memref<4xf32> }",
        "not supported",
    ),
    (
        "§call @f(%x, %v, %m, %a, %i) "
        ": (tensor<4x3xf32>, tensor<4xf32>, memref<4xf32>, f32, index) -> ()",
        "itself is not supported",
    ),
]


@pytest.mark.parametrize("marked,message", MISTAKES)
def test_an_error_points_at_its_cause(marked, message):
    line, column = marked.replace("§", ""), marked.index("§") + 1
    with pytest.raises(el.ParseError, match=message) as caught:
        el.parse(f"func.func @f({PARAMS}) {{\n{line}\nreturn }}", "mlir")
    *_, shown, caret = [each for each in str(caught.value).splitlines() if "some index" not in each]
    assert shown.strip().startswith(f"<mlir>:2:{column} ") and shown.endswith(line)
    assert shown[len(caret) - 1 :] == line[column - 1 :] and caret.endswith("^")


def chain(count):
    calls = [
        f"func.func private @f{n}() {{ call @f{n + 1}() : () -> () return }}" for n in range(count)
    ]
    return "\n".join([*calls, f"func.func @f{count}() {{ return }}"])


DEEP = {
    "regions": "module { " * 5000,
    "lists": "#a = " + "[" * 5000,
    "elements": "#a = dense<" + "[" * 5000,
    "types": "!t = " + "(" * 5000,
    "parentheses": "#m = affine_map<(i) -> (" + "(" * 5000,
    "signs": "#m = affine_map<(i) -> (" + "-" * 5000,
    "divisions": "#m = affine_map<(i) -> (i" + " floordiv 2 mod 9" * 5000,
    "calls": chain(300),
    "rank": "!t = tensor<" + "1x" * 100 + "f32>",
}


@pytest.mark.parametrize("name", DEEP)
def test_nesting_has_a_limit(name):
    with pytest.raises(el.LimitError):
        el.parse(DEEP[name], "mlir")


def test_nesting_up_to_the_limit_compiles():
    loops = "".join(f"affine.for %i{n} = 0 to %n {{\n" for n in range(60))
    store = "memref.store %n, %m[] : memref<index>\n"
    text = f"func.func @f(%m: memref<index>, %n: index) {{ {loops} {store} {'}' * 60} return }}"
    el.build(el.parse(text, "mlir"))(m := np.array(0), 1)
    assert m == 1


def test_a_long_chain_of_scalars_compiles():
    sums = [f"%x{n + 1} = arith.addf %x{n}, %x0 : f64" for n in range(2000)]
    text = "\n".join(["func.func @f(%x0: f64) -> f64 {", *sums, "return %x2000 : f64 }"])
    assert el.build(el.parse(text, "mlir"))(1.0) == 2001


def test_no_damage_gives_an_internal_error(exhaustive):
    sources = [path.read_text() for path in sorted(Path(__file__).parent.glob("test_*.py"))]
    programs = [
        text for source in sources for text in re.findall(r'text = """(.*?)"""', source, re.S)
    ]
    rng = random.Random(0)
    for _ in range(30_000 if exhaustive else 600):
        tokens = re.findall(r"[%#@^!]?[\w.]+|\s+|.", rng.choice(programs))
        at = rng.randrange(len(tokens))
        similar = [each for each in tokens if each[0] == tokens[at][0] or each.isdigit()]
        tokens[at] = rng.choice(rng.choice([similar, similar, tokens, [""]]))
        with suppress(el.Error):
            el.parse(ENCODINGS + "".join(tokens), "mlir")


@pytest.mark.parametrize("runner", [el.build, el.interpret])
@pytest.mark.parametrize("count", [4, -1])
def test_a_size_that_doesnt_fit_is_blamed_on_its_op(runner, count):
    text = """func.func @f(%a: tensor<?xf32>, %n: index) -> tensor<?xf32> {
      %r = tensor.extract_slice %a[1][%n][2] : tensor<?xf32> to tensor<?xf32>
      return %r : tensor<?xf32> }"""
    with pytest.raises(el.ArgumentError, match=r"<mlir>:2:12 .*extract_slice"):
        runner(el.parse(text, "mlir"))(np.ones(5, "float32"), count)
